//! The graph's and the kernel's verifiers refuse what is malformed.

use wavefuse_compiler::kernel::{
    Address, Binary, BufferArgument, Instruction, KernelBuilder, Memory, Type, Value,
};
use wavefuse_ir::{Builder, DType, Expr, MapOp, Node, Op, Target, TensorType};

#[test]
fn malformed_nodes_are_refused() {
    let mut builder = Builder::new("f");
    let ty = |extent: i64| TensorType::new(DType::F32, [extent]);
    let x = builder.input("x", ty(4), false).unwrap();
    let mut error = |op, ty| builder.add(Node { op, ty }).unwrap_err().to_string();
    assert!(error(Op::Map(MapOp::Neg, vec![x]), ty(5)).contains("cannot have the type f32[5]"));
    assert!(error(Op::Map(MapOp::Not, vec![x]), ty(4)).contains("integers or bools"));
    assert!(error(Op::Map(MapOp::Neg, vec![wavefuse_ir::NodeId::new(9)]), ty(4)).contains("not before it"));
    assert!(error(Op::Iota(Expr::variable(1, 4)), ty(4)).contains("not one of its axes"));

    let unbound = builder.iota(DType::I64, &[Expr::symbol("n")], |at| at[0].clone()).unwrap();
    assert!(builder.finish([("y", unbound)]).unwrap_err().to_string().contains("`n`"));
}

/// The verdict on a kernel that stores what `body` gives.
fn verdict(target: &str, is_written: bool, body: impl FnOnce(&mut KernelBuilder) -> Value) -> String {
    let target = Target::named(target).unwrap();
    let mut code = KernelBuilder::new(target, 1, vec![BufferArgument { dtype: DType::I32, is_written }]);
    let (offset, value) = (code.integer(DType::I32, 0), body(&mut code));
    code.store(Address { memory: Memory::Buffer(0), offset, displacement: 0, alignment_bytes: 4 }, value);
    code.finish("k").verify(target).err().unwrap_or("well formed".into())
}

#[test]
fn malformed_kernels_are_refused() {
    let one = |code: &mut KernelBuilder| code.integer(DType::I32, 1);
    assert_eq!(verdict("cpu", true, one), "well formed");
    assert!(verdict("cpu", false, one).contains("is not allowed"));

    let mixed = |code: &mut KernelBuilder| {
        let (wide, narrow) = (code.integer(DType::I64, 1), one(code));
        code.binary(Binary::Add, wide, narrow)
    };
    assert!(verdict("cpu", true, mixed).contains("cannot give i32"));

    let escaping = |code: &mut KernelBuilder| {
        let condition = code.integer(DType::Bool, 1);
        code.begin_if();
        let inner = one(code);
        code.end_if(condition, &[]);
        inner
    };
    assert!(verdict("cpu", true, escaping).contains("not visible"));

    let far_shuffle = |code: &mut KernelBuilder| {
        let own = one(code);
        code.define(Type::scalar(DType::I32), Instruction::ShuffleXor(own, 32))
    };
    assert_eq!(verdict("gfx942", true, far_shuffle), "well formed");
    assert!(verdict("gfx1152", true, far_shuffle).contains("cannot give"));
}
