//! The operators that are layers of a neural network. Each reads its attributes, and composes functions of
//! the operator library.

mod attention;
mod convolution;
mod loss;
mod movement;
mod norms;
mod order;
mod pool;
mod recurrent;
mod resize;
mod sample;
mod signal;
mod window;

use wavefuse_ir::ops::{Built, Subscript, Tracer};
use wavefuse_ir::{Builder, Expr, NodeId};

use crate::{Node, Obstacle, Operator};

pub(crate) const OPERATORS: &[&[Operator]] = &[
    attention::OPERATORS,
    convolution::OPERATORS,
    loss::OPERATORS,
    movement::OPERATORS,
    norms::OPERATORS,
    order::OPERATORS,
    pool::OPERATORS,
    recurrent::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    signal::OPERATORS,
];

/// The shape of a tensor that must have `N` axes.
fn shape_of<const N: usize>(graph: &Builder, node: &Node, x: NodeId) -> Result<[Expr; N], Obstacle> {
    let refusal = |_| graph.refusal(node.op_type(), format!("a tensor of rank {N}"), &[x]).into();
    graph.shape(x).try_into().map_err(refusal)
}

/// The distinct axes of `x` that are named, or all of them.
fn axes_or_all(
    graph: &Builder,
    node: &Node,
    x: NodeId,
    axes: Option<Vec<i64>>,
) -> Result<Vec<usize>, Obstacle> {
    let rank = graph.ty(x).rank();
    Ok(graph.axes_among(node.op_type(), x, &axes.unwrap_or_else(|| (0..rank as i64).collect()), rank)?)
}

/// Refuses a list that does not have `count` items.
fn counted<T>(name: &str, items: Vec<T>, count: usize) -> Result<Vec<T>, Obstacle> {
    if items.len() != count {
        return Err(Obstacle::new(format!("`{name}` has {} values, but needs {count}", items.len())));
    }
    Ok(items)
}

/// An attribute that counts something, and so is 1 or more.
fn count(graph: &mut Builder, name: &str, value: i64) -> Result<Expr, Obstacle> {
    graph.require_positive(&value.into(), || format!("`{name}` cannot be {value}"))?;
    Ok(value.into())
}

fn norm_order(node: &Node) -> Result<f64, Obstacle> {
    match node.int("p", 2)? {
        order @ 1.. => Ok(order as f64),
        order => Err(format!("`p` cannot be {order}").into()),
    }
}

/// A formula of operands that broadcast together.
fn broadcasting<const N: usize>(
    graph: &mut Builder,
    node: &Node,
    operands: [NodeId; N],
    formula: impl for<'a> FnOnce([Tracer<'a>; N]) -> Tracer<'a>,
) -> Built {
    let operands = graph.broadcast_together(node.op_type(), &operands)?;
    graph.formula(std::array::from_fn(|k| operands[k]), formula)
}

/// `x[start..end]` along an axis.
fn part(graph: &mut Builder, x: NodeId, axis: i64, [start, end]: [Expr; 2]) -> Built {
    graph.slice_axis(x, axis, Subscript::Range { start: Some(start), end: Some(end), step: 1 })
}

/// `x[position]` along an axis, which goes.
fn item(graph: &mut Builder, x: NodeId, axis: i64, position: usize) -> Built {
    graph.slice_axis(x, axis, Subscript::At((position as i64).into()))
}

/// Amounts of padding for one axis of `x` alone.
fn along(graph: &Builder, x: NodeId, axis: usize, before: Expr, after: Expr) -> Vec<(Expr, Expr)> {
    let mut amounts = vec![(0.into(), 0.into()); graph.ty(x).rank()];
    amounts[axis] = (before, after);
    amounts
}
