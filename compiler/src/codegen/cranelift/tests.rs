//! Every instruction at every type and width that the verifier accepts, against the reference.

use test_support::accuracy::{check, operands};
use wavefuse_ir::{DType, MapOp, Scalar, Target};

use super::execute::{Processor, address, bytes_of, map_kernel, run, run_on_bytes};
use crate::kernel::{
    Binary, BufferArgument, Comparison, Instruction, Kernel, KernelBuilder, Type, Unary, Value,
};

macro_rules! meanings {
    ($kind:ident: $($name:ident)*) => { [$(($kind::$name, MapOp::$name)),*] };
}

/// The graph's operator that means the same, wherever the kernel's has a meaning.
pub const UNARY: [(Unary, MapOp); 8] = meanings!(Unary: Neg Abs Not Floor Ceil Trunc Round Sqrt);
pub const BINARY: [(Binary, MapOp); 12] =
    meanings!(Binary: Add Sub Mul Div Rem Min Max And Or Xor ShiftLeft ShiftRight);
pub const COMPARISONS: [(Comparison, MapOp); 4] = meanings!(Comparison: Equal NotEqual Less LessEqual);

const SHAPES: [(usize, Processor); 7] = {
    use Processor::*;
    [(1, Host), (2, Host), (4, Host), (8, Host), (16, Host), (1, Old), (8, Old)]
};

/// The results of `body` at each width.
fn results(
    columns: &[Vec<Scalar>],
    output: DType,
    body: impl Fn(&mut KernelBuilder, &[Value]) -> Value,
) -> impl Iterator<Item = Vec<Scalar>> {
    SHAPES.into_iter().map(move |(width, processor)| {
        let inputs: Vec<Type> =
            columns.iter().map(|column| Type { dtype: column[0].dtype(), width }).collect();
        run(&map_kernel(&Target::CPU, &inputs, output, &body), processor, columns, width)
    })
}

/// Checks `instruction` against `op`, if the verifier takes it for these columns.
fn check_if_accepted(
    op: MapOp,
    columns: &[Vec<Scalar>],
    instruction: impl Fn(&[Value]) -> Instruction,
) -> usize {
    let dtypes: Vec<DType> = columns.iter().map(|column| column[0].dtype()).collect();
    let Ok(output) = op.result_dtype(&dtypes) else { return 0 };
    let mut probe =
        KernelBuilder::new(&Target::CPU, 1, vec![BufferArgument { dtype: output, is_written: true }]);
    let zeros: Vec<Value> = dtypes.iter().map(|&dtype| probe.constant(Scalar::zero(dtype))).collect();
    let (offset, result) =
        (probe.integer(DType::I32, 0), probe.define(Type::scalar(output), instruction(&zeros)));
    probe.store(address(0, offset, 0), result);
    if probe.finish("probe").verify(&Target::CPU).is_err() {
        return 0;
    }
    let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
        builder.define(builder.type_of(loaded[0]).with_dtype(output), instruction(loaded))
    };
    for results in results(columns, output, body) {
        check(op, columns, &results, false);
    }
    1
}

#[test]
fn operators_match_the_reference() {
    let mut checked = 0;
    for &dtype in DType::ALL {
        let [one, two] = [1, 2].map(|arity| operands(&vec![dtype; arity], 200));
        for (unary, op) in UNARY {
            checked += check_if_accepted(op, &one, |x| Instruction::Unary(unary, x[0]));
        }
        for (binary, op) in BINARY {
            let mut columns = two.clone();
            for second in &mut columns[1] {
                let value = match second.to_i128() {
                    count if matches!(op, MapOp::ShiftLeft | MapOp::ShiftRight) => {
                        count & (8 * dtype.bytes() as i128 - 1)
                    }
                    0 | -1 if matches!(op, MapOp::Div | MapOp::Rem) && dtype.is_integer() => 5,
                    _ => continue,
                };
                *second = Scalar::from_i128(dtype, value);
            }
            checked += check_if_accepted(op, &columns, |x| Instruction::Binary(binary, x[0], x[1]));
        }
        for (comparison, op) in COMPARISONS {
            checked += check_if_accepted(op, &two, |x| Instruction::Compare(comparison, x[0], x[1]));
        }
        for &to in DType::ALL {
            checked += check_if_accepted(MapOp::Cast(to), &one, |x| Instruction::Convert(x[0]));
        }
        let three = operands(&[DType::Bool, dtype, dtype], 200);
        checked += check_if_accepted(MapOp::Select, &three, |x| Instruction::Select(x[0], x[1], x[2]));
    }
    // Unary, binary, comparisons, conversions and selects.
    assert_eq!(checked, 23 + 63 + 24 + 84 + 13);
}

#[test]
fn elements_move_unchanged() {
    for &dtype in DType::ALL {
        let columns = operands(&[dtype], 50);
        let constant = Scalar::from_i128(dtype, -3);
        let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
            let width = builder.type_of(loaded[0]).width;
            let elements: Vec<Value> = (0..width).rev().map(|k| builder.extract(loaded[0], k)).collect();
            builder.build(&elements)
        };
        for (reversed, (width, _)) in results(&columns, dtype, body).zip(SHAPES) {
            assert!(
                columns[0].chunks(width).flat_map(|vector| vector.iter().rev()).eq(&reversed),
                "{dtype}x{width}"
            );
        }
        let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
            let first = builder.extract(loaded[0], 0);
            builder.splat(first, builder.type_of(loaded[0]).width)
        };
        for (repeated, (width, _)) in results(&columns, dtype, body).zip(SHAPES) {
            assert!(
                columns[0].chunks(width).flat_map(|vector| vec![vector[0]; width]).eq(repeated),
                "{dtype}x{width}"
            );
        }
        let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
            builder.define(builder.type_of(loaded[0]), Instruction::Constant(constant))
        };
        assert!(results(&columns, dtype, body).flatten().all(|element| element == constant));
    }
}

#[test]
fn a_bitcast_changes_how_a_value_extends() {
    for &from in DType::ALL.iter().filter(|&&from| from != DType::Bool) {
        for &to in DType::ALL.iter().filter(|to| to.bytes() == from.bytes() && **to != DType::Bool) {
            let (columns, output) = (operands(&[from], 50), if to.is_integer() { DType::I64 } else { to });
            let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
                let value = builder.bitcast(loaded[0], to);
                builder.convert(value, output)
            };
            let same_bits = columns[0].iter().map(|x| Scalar::from_bits(to, x.bits()));
            let expected: Vec<Scalar> =
                same_bits.map(|x| if to == output { x } else { x.cast(output) }).collect();
            assert!(results(&columns, output, body).all(|results| results == expected), "{from} to {to}");
        }
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    for (width, processor) in SHAPES {
        let kernel =
            map_kernel(&Target::CPU, &[Type { dtype: DType::Bool, width }], DType::Bool, |_, x| x[0]);
        let output = run_on_bytes(
            &kernel,
            processor,
            &[(0..=255).collect(), vec![7; 256]],
            &[],
            0..256 / width as i64,
        );
        assert_eq!(output, [vec![0], vec![1; 255]].concat());
    }
}

fn buffers(dtype: DType, count: usize) -> Vec<BufferArgument> {
    (1..=count).map(|number| BufferArgument { dtype, is_written: number == count }).collect()
}

fn integers(dtype: DType, values: impl IntoIterator<Item = i128>) -> Vec<u8> {
    bytes_of(&values.into_iter().map(|value| Scalar::from_i128(dtype, value)).collect::<Vec<_>>())
}

#[test]
fn loops_branches_and_accesses_keep_their_order() {
    // Each workgroup takes Fibonacci steps on its element and the next, through memory and carried values.
    let mut builder = KernelBuilder::new(&Target::CPU, 1, buffers(DType::I64, 1));
    let workgroup = builder.define(Type::scalar(DType::I64), Instruction::Workgroup(0));
    let (count, two) = (builder.argument(0), builder.integer(DType::I64, 2));
    let [here, next] = [0, 1].map(|displacement| address(0, workgroup, displacement));
    let initial = [here, next].map(|place| builder.load(place, 1));
    builder.store(here, two);
    let open = builder.begin_loop(count, &initial);
    let (is_late, [a, b]) =
        (builder.compare(Comparison::Less, two, open.counter), [0, 1].map(|k| open.current[k]));
    builder.begin_if();
    let stored = builder.load(here, 1);
    let scaled = builder.binary(Binary::Mul, a, stored);
    let a = builder.end_if(is_late, &[(scaled, a)])[0];
    let sum = builder.binary(Binary::Add, a, b);
    let last = builder.end_loop(open, &[b, sum]);
    builder.store(next, last[1]);
    builder.store(here, last[0]);
    let kernel = builder.finish("steps");
    kernel.verify(&Target::CPU).unwrap();
    for (count, workgroups) in [(-1, 0..3), (0, 0..3), (1, 1..3), (6, 0..3), (6, 2..2)] {
        let mut expected = [3, 5, 7, 11];
        for k in workgroups.clone().map(|k| k as usize) {
            let step = |(a, b), round| (b, if round > 2 { 2 * a + b } else { a + b });
            (expected[k], expected[k + 1]) = (0..count).fold((expected[k], expected[k + 1]), step);
        }
        let output = run_on_bytes(
            &kernel,
            Processor::Host,
            &[integers(DType::I64, [3, 5, 7, 11])],
            &[count],
            workgroups,
        );
        assert_eq!(output, integers(DType::I64, expected));
    }
}

#[test]
fn an_offset_is_extended_before_it_is_displaced() {
    for (dtype, offset) in [
        (DType::I32, -5),
        (DType::I32, i32::MAX.into()),
        (DType::U32, u32::MAX.into()),
        (DType::I64, 1 << 40),
    ] {
        let mut builder = KernelBuilder::new(&Target::CPU, 1, buffers(DType::I32, 1));
        let argument = builder.argument(0);
        let place = address(0, builder.convert(argument, dtype), 1 - offset);
        let value = builder.integer(DType::I32, 9);
        builder.store(place, value);
        let output = run_on_bytes(&builder.finish("far"), Processor::Host, &[vec![0; 12]], &[offset], 0..1);
        assert_eq!(output, integers(DType::I32, [0, 9, 0]));
    }
}

/// Sums the outer products of `rows` scalars and `columns` vectors of four, as a GEMM does.
fn outer_products(rows: i64, columns: i64) -> Kernel {
    let mut builder = KernelBuilder::new(&Target::CPU, 1, buffers(DType::F32, 3));
    let (count, zero) = (builder.argument(0), builder.integer(DType::F32, 0));
    let (zero, start) = (builder.splat(zero, 4), builder.integer(DType::I32, 0));
    let open = builder.begin_loop(count, &vec![zero; (rows * columns) as usize]);
    let mut load_all = |buffer: usize, count: i64, width: usize| -> Vec<Value> {
        let stride = builder.integer(DType::I64, count * width as i64);
        let offset = builder.binary(Binary::Mul, open.counter, stride);
        (0..count).map(|k| builder.load(address(buffer, offset, k * width as i64), width)).collect()
    };
    let (left, right) = (load_all(0, rows, 1), load_all(1, columns, 4));
    let pairs = left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b)));
    let next: Vec<Value> =
        pairs.zip(&open.current).map(|((a, b), &sum)| builder.multiply_add(a, b, sum)).collect();
    for (k, sum) in builder.end_loop(open, &next).into_iter().enumerate() {
        builder.store(address(2, start, 4 * k as i64), sum);
    }
    builder.finish("outer_products")
}

#[test]
fn a_frame_of_many_pages_needs_no_library() {
    let (rows, columns) = (40, 20);
    let inputs =
        [0..2 * rows, 0..8 * columns, 0..4 * rows * columns].map(|values| integers(DType::F32, values));
    let output = run_on_bytes(&outer_products(40, 20), Processor::Host, &inputs, &[2], 0..1);
    let row = |i: i128| (0..4 * columns).map(move |j| i * j + (rows + i) * (4 * columns + j));
    assert_eq!(output, integers(DType::F32, (0..rows).flat_map(row)));
}

#[test]
fn multiply_adds_accumulate_whatever_their_operands() {
    for dtype in [DType::F32, DType::F64] {
        let column = |step: i128| (0..32).map(|k| Scalar::from_i128(dtype, k * step % 7 - 3)).collect();
        let columns: [Vec<Scalar>; 2] = [column(1), column(3)];
        // A factor that is loaded, constant, negated or the sum itself, on either side.
        let body = |builder: &mut KernelBuilder, loaded: &[Value]| {
            let (x, rounds, three) = (loaded[0], builder.integer(DType::I32, 2), builder.integer(dtype, 3));
            let (width, negated) = (builder.type_of(x).width, builder.unary(Unary::Neg, x));
            let open = builder.begin_loop(rounds, &[loaded[1]]);
            let sum = builder.multiply_add(open.current[0], x, open.current[0]);
            let sum = builder.multiply_add(x, three, sum);
            let first = builder.load(address(0, open.counter, 0), width);
            let sum = builder.multiply_add(first, x, sum);
            let second = builder.load(address(1, open.counter, 0), width);
            let sum = builder.multiply_add(x, second, sum);
            let sum = builder.multiply_add(negated, x, sum);
            builder.end_loop(open, &[sum])[0]
        };
        for (results, (width, _)) in results(&columns, dtype, body).zip(SHAPES) {
            let at = |column: usize, row: usize| columns[column][row].to_f64();
            for (row, result) in results.iter().enumerate() {
                let x = at(0, row);
                let round = |sum: f64, k: usize| sum * x + sum + x * (3.0 + at(0, k) + at(1, k) - x);
                assert_eq!(
                    result.to_f64(),
                    (row % width..row % width + 2).fold(at(1, row), round),
                    "{dtype}x{width}"
                );
            }
        }
    }
}

#[test]
fn twelve_accumulators_stay_in_registers() {
    if !super::features(&Target::CPU).contains(&"fma".into()) {
        return eprintln!("skipped: this reads the code of an x86 processor with FMA");
    }
    for (rows, columns) in [(4, 3), (6, 2)] {
        let text = super::assembly(&outer_products(rows, columns), &Target::CPU).unwrap();
        let body = text.split("block").find(|block| block.contains("vfmadd")).unwrap();
        println!("{body}");
        assert_eq!(body.matches("vfmadd231").count(), 12, "{text}");
        assert!(!body.contains("rsp") && !body.contains("movdqa"), "{text}");
    }
}
