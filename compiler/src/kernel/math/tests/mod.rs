//! Every operator against [`MapOp::apply`]: compiled for the CPU, and in a model of each vendor's GPUs.

mod fma;
mod model;

use test_support::accuracy::{FLOATS, LIMITS, check, float_operands, operands};
use wavefuse_ir::{DType, MapOp, Scalar, Target};

use crate::codegen::cranelift::execute::{Processor, map_kernel, run};
use crate::kernel::{Instruction, Kernel, KernelBuilder, Statement, Type, Value};

const SAMPLES: usize = 20_000;

fn gpus() -> [&'static Target; 2] {
    ["gfx942", "sm_90"].map(|name| Target::named(name).unwrap())
}

/// Widens, applies `op` and narrows. An operand for which `constants` has a value is that value.
fn kernel(
    target: &'static Target,
    op: MapOp,
    inputs: &[Type],
    constants: &[Option<Scalar>],
    as_wide: bool,
) -> Kernel {
    let dtypes: Vec<DType> = inputs.iter().map(|ty| ty.dtype).collect();
    let dtype = op.result_dtype(&dtypes).unwrap();
    let stored = if as_wide { dtype.widened() } else { dtype };
    map_kernel(target, inputs, stored, |builder, loaded| {
        let widen = |(position, &value): (usize, &Value)| {
            let constant = constants.get(position).copied().flatten();
            let value = constant.map_or(value, |constant| builder.constant(constant));
            builder.widen(value)
        };
        let operands: Vec<Value> = loaded.iter().enumerate().map(widen).collect();
        let result = builder.map(op, dtypes[dtypes.len() - 1], &operands);
        let result = builder.splat(result, inputs.iter().map(|ty| ty.width).max().unwrap());
        builder.narrow(result, stored)
    })
}

fn types_of(columns: &[Vec<Scalar>], width: usize) -> Vec<Type> {
    columns.iter().map(|column| Type { dtype: column[0].dtype(), width }).collect()
}

/// The stored results, which the widened ones that a fused operator would see must equal.
fn on_cpu(op: MapOp, columns: &[Vec<Scalar>], width: usize, processor: Processor) -> Vec<Scalar> {
    let results = |as_wide| {
        run(&kernel(&Target::CPU, op, &types_of(columns, width), &[], as_wide), processor, columns, width)
    };
    let stored = results(false);
    if stored[0].dtype() != stored[0].dtype().widened() {
        check(MapOp::Cast(stored[0].dtype().widened()), std::slice::from_ref(&stored), &results(true), false);
    }
    stored
}

fn on_gpu(op: MapOp, columns: &[Vec<Scalar>], target: &'static Target) -> Vec<Scalar> {
    model::run(&kernel(target, op, &types_of(columns, 1), &[], false), target, columns)
}

#[test]
fn exact_operators_match_the_reference() {
    use MapOp::*;
    let unary = [Neg, Abs, Not, Floor, Ceil, Trunc, Round, Sqrt];
    let binary = [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight];
    let others = [Equal, NotEqual, Less, LessEqual, Select, Fma];
    for op in unary.into_iter().chain(binary).chain(others).chain(DType::ALL.iter().map(|&to| Cast(to))) {
        for &dtype in DType::ALL {
            let dtypes = if op == Select { vec![DType::Bool, dtype, dtype] } else { vec![dtype; op.arity()] };
            if op.result_dtype(&dtypes).is_ok() && !(op == Pow && dtype.is_float()) {
                let columns = operands(&dtypes, 1000);
                for width in [1, 4, 8] {
                    check(op, &columns, &on_cpu(op, &columns, width, Processor::Host), false);
                }
                check(op, &columns, &on_gpu(op, &columns, gpus()[0]), true);
            }
        }
    }
}

#[test]
fn an_operand_may_be_a_scalar_or_a_constant() {
    use MapOp::*;
    for op in [Div, Rem, Pow, Min, Max, ShiftLeft, ShiftRight] {
        for dtype in [DType::I8, DType::U32, DType::I32, DType::I64, DType::U64, DType::BF16, DType::F32] {
            let cases = [-1, 0, 1, 2, 3, 7, 40].into_iter().flat_map(|value| [(0, value), (1, value)]);
            for (position, value) in cases.filter(|_| op.result_dtype(&[dtype; 2]).is_ok()) {
                let (mut columns, constant) = (operands(&[dtype], 100), Scalar::from_i128(dtype, value));
                columns.insert(position, vec![constant; columns[0].len()]);
                let mut inputs = types_of(&columns, 4);
                inputs[position].width = 1;
                let constants = [0, 1].map(|operand| (operand == position).then_some(constant));
                for constants in [&constants[..], &[]] {
                    let kernel = kernel(&Target::CPU, op, &inputs, constants, false);
                    check(op, &columns, &run(&kernel, Processor::Host, &columns, 4), false);
                }
            }
        }
    }
}

#[test]
fn every_16_bit_float_widens_and_every_tie_rounds_once() {
    for half in [DType::F16, DType::BF16] {
        let all: Vec<Scalar> = (0..1 << 16).map(|bits| Scalar::from_bits(half, bits)).collect();
        for wide in [DType::F32, DType::F64] {
            let midpoints = all.windows(2).map(|pair| (pair[0].to_f64() + pair[1].to_f64()) / 2.0);
            let points = midpoints.chain(all.iter().map(|x| x.to_f64())).chain([65520.0]);
            let neighbours = |x: f64| {
                [-1, 0, 1].map(|step| {
                    Scalar::from_bits(wide, Scalar::from_f64(wide, x).bits().wrapping_add_signed(step))
                })
            };
            for (to, column) in [(wide, all.clone()), (half, points.flat_map(neighbours).collect())] {
                let (op, columns) = (MapOp::Cast(to), [column]);
                check(op, &columns, &on_cpu(op, &columns, 8, Processor::Host), false);
            }
        }
    }
}

#[test]
fn functions_keep_their_limits_on_the_cpu() {
    for (op, _) in LIMITS {
        for dtype in FLOATS {
            let columns = float_operands(op, dtype, SAMPLES);
            let results = on_cpu(op, &columns, 8, Processor::Host);
            let errors = [&results, &on_cpu(op, &columns, 4, Processor::Old)]
                .map(|results| check(op, &columns, results, false));
            println!(
                "{op} of {dtype}: {:.2} ULP, and {:.2} without a fused multiply-add",
                errors[0], errors[1]
            );
            let is_same = |(a, b): (&Scalar, Scalar)| *a == b || (a.to_f64().is_nan() && b.to_f64().is_nan());
            let one_by_one = on_cpu(op, &columns, 1, Processor::Host);
            assert!(results.iter().zip(one_by_one).all(is_same), "{op} of {dtype} depends on the width");
        }
    }
}

#[test]
fn functions_keep_their_limits_on_the_worst_gpus() {
    for (op, _) in LIMITS {
        for dtype in FLOATS {
            let columns = float_operands(op, dtype, SAMPLES);
            let [amd, nvidia] = gpus().map(|target| check(op, &columns, &on_gpu(op, &columns, target), true));
            println!("{op} of {dtype}: {amd:.2} ULP for AMD, {nvidia:.2} for NVIDIA");
        }
    }
}

#[test]
fn whole_powers_are_exact() {
    for (dtype, limit) in [(DType::F32, 2f64.powi(24)), (DType::F64, 2f64.powi(53))] {
        let pairs =
            (-200..200).flat_map(|base| (1..53).map(move |power| (f64::from(base), f64::from(power))));
        let pairs = pairs.filter(|&(base, power)| base.powf(power).abs() <= limit);
        let pairs = pairs.chain((-149..128).map(|power| (2.0, f64::from(power))));
        let scalar = |x: f64| Scalar::from_f64(dtype, x);
        let columns: [Vec<_>; 2] =
            <(Vec<_>, Vec<_>)>::into(pairs.map(|(a, b)| (scalar(a), scalar(b))).unzip());
        for results in
            [on_cpu(MapOp::Pow, &columns, 1, Processor::Host), on_gpu(MapOp::Pow, &columns, gpus()[1])]
        {
            for ((&base, &power), result) in columns[0].iter().zip(&columns[1]).zip(results) {
                assert_eq!(result, MapOp::Pow.apply(&[base, power]), "{base} to the {power} in {dtype}");
            }
        }
    }
}

/// The instructions of a [`map_kernel`] that are neither free nor part of its loads and stores.
fn cost(kernel: &Kernel) -> usize {
    let counts = |statement: &&Statement| match statement {
        Statement::Define(value, instruction) => {
            use {crate::kernel::Unary::*, Instruction::*};
            let is_free = matches!(instruction, Constant(_) | Load(_) | Bitcast(_) | Unary(Abs | Neg, _));
            !is_free && kernel.type_of(*value).dtype != DType::I64
        }
        _ => false,
    };
    kernel.body.iter().filter(counts).count()
}

#[test]
fn a_stored_value_is_not_converted_again() {
    for target in [&Target::CPU, gpus()[0]] {
        for &dtype in DType::ALL {
            let copy = |builder: &mut KernelBuilder, loaded: &[Value]| {
                let wide = builder.widen(loaded[0]);
                builder.narrow(wide, dtype)
            };
            assert_eq!(cost(&map_kernel(target, &[Type::scalar(dtype)], dtype, copy)), 0);
        }
    }
    // Two widenings, the sum, and one narrowing.
    assert_eq!(cost(&kernel(gpus()[0], MapOp::Add, &[Type::scalar(DType::BF16); 2], &[], false)), 4);
}

#[test]
fn functions_of_f32_are_short_on_gpus() {
    use MapOp::*;
    for (op, most) in [(Exp, [9, 9]), (Log, [6, 23]), (Rsqrt, [6, 6]), (Tanh, [15, 15]), (Erf, [16, 16])] {
        let costs = gpus().map(|target| cost(&kernel(target, op, &[Type::scalar(DType::F32)], &[], false)));
        assert_eq!(costs, most, "{op}");
    }
}

#[test]
fn the_manual_states_the_limits() {
    let manual = include_str!("../../../../../docs/numerics.md");
    for (op, [cpu, gpu, double]) in LIMITS {
        assert!(manual.contains(&format!("| `{op}` | {cpu} | {gpu} | {double} |")), "{op}");
    }
}
