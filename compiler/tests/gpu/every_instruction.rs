//! LLVM ends the process on what it cannot compile, so it must compile all that the verifier accepts.

use wavefuse_compiler::codegen::generate;
use wavefuse_compiler::kernel::{
    Address, Binary, BufferArgument, Comparison, Instruction, Kernel, KernelBuilder, MAX_WIDTH, Type, Unary,
    Value,
};
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Scalar, Target};

use crate::code_object::CodeObject;
use crate::{address, lane, one_of_each_family, target};

#[derive(Clone, Copy)]
enum Case {
    Constant,
    Unary(Unary),
    Binary(Binary),
    MultiplyAdd,
    Compare(Comparison),
    Select,
    Convert(DType),
    Bitcast(DType),
    Splat,
    Build,
    Shuffle(u32),
    Shared,
    Branch,
    Loop(DType),
}

fn cases() -> Vec<Case> {
    use {Binary::*, Comparison::*, Unary::*};
    let hardware = [HardwareExp2, HardwareLog2, HardwareReciprocal, HardwareRsqrt];
    let unary = [Neg, Abs, Not, Floor, Ceil, Trunc, Round, Sqrt].into_iter().chain(hardware);
    let binary = [Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, CopySign];
    [Case::Constant, Case::MultiplyAdd, Case::Select, Case::Splat, Case::Build, Case::Shared, Case::Branch]
        .into_iter()
        .chain([DType::I32, DType::I64].map(Case::Loop))
        .chain(unary.map(Case::Unary))
        .chain(binary.map(Case::Binary))
        .chain([Equal, NotEqual, Less, LessEqual].map(Case::Compare))
        .chain(DType::ALL.iter().flat_map(|&dtype| [Case::Convert(dtype), Case::Bitcast(dtype)]))
        .chain([1, 2, 3, 4, 8, 15, 16, 31, 32, 63].map(Case::Shuffle))
        .collect()
}

/// A kernel that stores the result of each case, on operands of its own, so that none is optimised away.
/// AMD GPUs compute on uniform values in another unit, with other instructions.
fn kernel(target: &'static Target, ty: Type, cases: &[Case], is_uniform: bool) -> Kernel {
    let outputs = DType::ALL.iter().map(|&dtype| BufferArgument { dtype, is_written: true });
    let inputs = [ty.dtype, DType::Bool].map(|dtype| BufferArgument { dtype, is_written: false });
    let (input, flags) = (DType::ALL.len(), DType::ALL.len() + 1);
    let mut b = KernelBuilder::new(target, 256, outputs.chain(inputs).collect());
    let index =
        if is_uniform { b.define(Type::scalar(DType::I64), Instruction::Workgroup(1)) } else { lane(&mut b) };
    let stride = b.integer(b.type_of(index).dtype, 1 << 14);
    let offset = b.binary(Binary::Mul, index, stride);
    for (number, case) in cases.iter().enumerate() {
        // A block to a case keeps LLVM from interleaving them, which is slow and takes many registers.
        let (chosen, this) = (b.argument(1), b.integer(DType::I64, number as i64));
        let is_chosen = b.compare(Comparison::Less, this, chosen);
        b.begin_if();
        let load = |b: &mut KernelBuilder, buffer, slot: usize, ty: Type| {
            b.load(address(b, buffer, offset, (3 * number + slot) * MAX_WIDTH, ty), ty.width)
        };
        let [x, y, z] = [0, 1, 2].map(|slot| load(&mut b, input, slot, ty));
        let result = match *case {
            Case::Constant => b.define(ty, Instruction::Constant(Scalar::highest(ty.dtype))),
            Case::Unary(op) => b.unary(op, x),
            Case::Binary(op) => b.binary(op, x, y),
            Case::MultiplyAdd => b.multiply_add(x, y, z),
            Case::Compare(comparison) => b.compare(comparison, x, y),
            Case::Select => {
                let condition = load(&mut b, flags, 0, ty.with_dtype(DType::Bool));
                b.select(condition, x, y)
            }
            Case::Convert(dtype) => b.define(ty.with_dtype(dtype), Instruction::Convert(x)),
            Case::Bitcast(dtype) => b.define(ty.with_dtype(dtype), Instruction::Bitcast(x)),
            Case::Splat => {
                let last = b.extract(x, ty.width - 1);
                b.splat(last, ty.width)
            }
            Case::Build => {
                let reversed: Vec<Value> = (0..ty.width).rev().map(|element| b.extract(x, element)).collect();
                b.build(&reversed)
            }
            Case::Shuffle(mask) => b.define(ty, Instruction::ShuffleXor(x, mask)),
            Case::Shared => {
                let (memory, offset) = (b.shared(ty.dtype, 512), lane(&mut b));
                let place = Address { memory, offset, displacement: 0, alignment_bytes: ty.dtype.bytes() };
                b.store(place, x);
                b.barrier();
                b.load(Address { displacement: 32, ..place }, ty.width)
            }
            Case::Branch => {
                let condition = load(&mut b, flags, 0, Type::scalar(DType::Bool));
                b.begin_if();
                let then = load(&mut b, input, 3, ty);
                b.end_if(condition, &[(then, x)])[0]
            }
            Case::Loop(dtype) => {
                let count = b.argument(0);
                let count = b.convert(count, dtype);
                let open = b.begin_loop(count, &[x, y]);
                let swapped = [open.current[1], open.current[0]];
                b.end_loop(open, &swapped)[0]
            }
        };
        let stored = b.type_of(result);
        let output = DType::ALL.iter().position(|&dtype| dtype == stored.dtype).unwrap();
        b.store(address(&b, output, offset, number * MAX_WIDTH, stored), result);
        b.end_if(is_chosen, &[]);
    }
    b.finish(&format!("{}_{ty}", if is_uniform { "uniform" } else { "varying" }))
}

fn compile_everything(target: &'static Target) {
    let (mut kernels, mut accepted) = (Vec::new(), 0);
    for &dtype in DType::ALL {
        for width in (0..=MAX_WIDTH.ilog2()).map(|exponent| 1 << exponent) {
            let ty = Type { dtype, width };
            let mut cases = cases();
            cases.retain(|&case| kernel(target, ty, &[case], false).verify(target).is_ok());
            accepted += cases.len();
            kernels.push(kernel(target, ty, &cases, false));
            if width <= 2 && target.vendor == Vendor::Amd {
                kernels.push(kernel(target, ty, &cases, true));
            }
        }
    }
    assert!(accepted > 1700, "the verifier accepted only {accepted} cases");
    let code = generate(&kernels, target).unwrap();
    for module in code.modules {
        if target.vendor == Vendor::Amd {
            assert_eq!(CodeObject::read(&module).faults(), [""; 0]);
        } else {
            let ptx = String::from_utf8(module).unwrap();
            assert!(
                !ptx.contains(".extern") && !ptx.contains(".local"),
                "{target} calls a library or spills"
            );
        }
    }
}

#[test]
fn on_a_chip_of_each_family() {
    one_of_each_family().into_iter().for_each(compile_everything);
    compile_everything(target("gfx950"));
}

#[test]
fn on_every_generic() {
    Target::ALL.iter().filter(|target| target.is_generic()).for_each(compile_everything);
}
