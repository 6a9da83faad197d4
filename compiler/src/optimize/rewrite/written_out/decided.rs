//! Removes the tests of positions that always hold. Exporters give a padding mask an axis of queries by
//! `(arange(length) >= 0) & mask`, and an attention would then read a whole matrix where one row would do.

use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, DType, Expr, MapOp, NodeId, Op, Scalar, TensorType};

use crate::formula::masks::is_exact_position;

/// What stands for a node, if it is such a test, or the "and" of such a test and another. Exact.
pub fn simplified(builder: &mut Builder, op: &Op, ty: &TensorType) -> Option<Built> {
    let Op::Map(map, operands) = op else { return None };
    let holds = Scalar::one(DType::Bool);
    match (map, &operands[..]) {
        (MapOp::Less | MapOp::LessEqual, &[low, high]) => {
            let margin = position(builder, high)? - position(builder, low)? - i64::from(*map == MapOp::Less);
            margin.is_non_negative().then(|| builder.fill(holds, &ty.shape))
        }
        (MapOp::And, &[test, other] | &[other, test]) if builder.node(test).op == Op::Fill(holds) => {
            Some(Ok(other))
        }
        _ => None,
    }
}

/// The elements of a node of integers as an expression, if they are positions or one number, and do not wrap.
fn position(builder: &Builder, id: NodeId) -> Option<Expr> {
    let node = builder.node(id);
    let position = match &node.op {
        _ if !matches!(node.ty.dtype, DType::I32 | DType::I64) => return None,
        Op::Iota(position) => position.clone(),
        Op::Fill(number) => i64::from(i32::try_from(number.to_i128()).ok()?).into(),
        _ => return None,
    };
    is_exact_position(&position, node.ty.dtype).then_some(position)
}
