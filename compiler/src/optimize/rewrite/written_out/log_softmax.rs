//! Gives a written-out log-softmax the operator library's formula, in every type.
//!
//! `log(sum(exp(x - max(x))))` loses every term that is small beside the peak's own 1, so a probability near 1 gets the
//! logarithm 0. The operator library leaves that 1 out of the sum and takes `log1p`, and ONNX's tests ask the same of
//! this form.

use wavefuse_ir::index::axes;
use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, MapOp, NodeId, Op, ReduceOp};

use super::{is_broadcast, row_index};

/// The operator library's log-softmax if the node is `d - log(sum(exp(d)))` with `d = x - max(x)`, and else the node
/// itself.
pub fn restated(builder: &mut Builder, result: NodeId) -> Built {
    match argument_and_axes(builder, result) {
        Some((x, axes)) => builder.log_softmax(x, &Vec::from_iter(axes.into_iter().map(|axis| axis as i64))),
        None => Ok(result),
    }
}

fn argument_and_axes(builder: &Builder, result: NodeId) -> Option<(NodeId, Vec<usize>)> {
    let operands = |id: NodeId, wanted: MapOp| match &builder.node(id).op {
        Op::Map(op, operands) if *op == wanted => Some(operands.as_slice()),
        _ => None,
    };
    let &[shifted, log_total] = operands(result, MapOp::Sub)? else { return None };
    let &[x, peak] = operands(shifted, MapOp::Sub)? else { return None };
    let (exponentials, summed) = reduction_of_row(builder, log_total, &[MapOp::Log], ReduceOp::Sum)?;
    let (compared, compared_axes) = reduction_of_row(builder, peak, &[], ReduceOp::Max)?;
    let is_match =
        operands(exponentials, MapOp::Exp)? == [shifted] && compared == x && compared_axes == summed;
    is_match.then(|| (x, summed.to_vec()))
}

/// If each element of `spread` is the unary `maps` of a reduction of its own row: what is reduced, and along which axes.
fn reduction_of_row<'a>(
    builder: &'a Builder,
    spread: NodeId,
    mut maps: &[MapOp],
    reduction: ReduceOp,
) -> Option<(NodeId, &'a [usize])> {
    let shape = &builder.ty(spread).shape;
    let (mut id, mut position) = (spread, axes(shape));
    loop {
        match &builder.node(id).op {
            view @ Op::View { source, index, .. } if is_broadcast(view, builder.ty(*source)) => {
                (id, position) = (*source, index.iter().map(|at| at.at(&position)).collect());
            }
            Op::Map(op, operands) if maps.first() == Some(op) => (id, maps) = (operands[0], &maps[1..]),
            Op::Reduce { op, source, axes } if *op == reduction && maps.is_empty() => {
                return (position == row_index(shape, axes)).then_some((*source, axes));
            }
            _ => return None,
        }
    }
}
