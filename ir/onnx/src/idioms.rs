//! Norms, softmaxes and GELU as exporters write them out, restated as the operator library writes them.
//!
//! Each rule looks at one element-wise node, just after it was added, and changes only rounding.

use wavefuse_ir::index::{Atom, axes};
use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, Expr, MapOp, NodeId, Op, ReduceOp, Scalar};

/// The node, or a cheaper or more accurate one with its meaning.
pub fn restated(graph: &mut Builder, id: NodeId) -> Built {
    let rules = [before_broadcast, softmax, log_softmax, inverse_root, scaled_erf];
    rules.into_iter().find_map(|rule| rule(graph, id)).unwrap_or(Ok(id))
}

fn operands<const N: usize>(graph: &Builder, id: NodeId, op: MapOp) -> Option<[NodeId; N]> {
    match &graph.node(id).op {
        Op::Map(own, operands) if *own == op => operands[..].try_into().ok(),
        _ => None,
    }
}

/// The source and index of a view that only adds axes or repeats along them.
fn broadcast_of(graph: &Builder, id: NodeId) -> Option<(NodeId, Vec<Expr>)> {
    let Op::View { source, index, fill: None } = &graph.node(id).op else { return None };
    let moving =
        index.iter().zip(&graph.ty(*source).shape).filter(|(_, extent)| extent.as_constant() != Some(1));
    let axes = moving.map(|(at, extent)| match at.as_atom()? {
        Atom::Variable(axis, own) if own == extent => Some(*axis),
        _ => None,
    });
    axes.collect::<Option<Vec<_>>>()?.is_sorted_by(|a, b| a < b).then(|| (*source, index.clone()))
}

/// Work on a row's statistics is done before they get their axes back, once for the row.
fn before_broadcast(graph: &mut Builder, id: NodeId) -> Option<Built> {
    let Op::Map(op, operands) = graph.node(id).op.clone() else { return None };
    let (first, index) = operands.iter().find_map(|&operand| broadcast_of(graph, operand))?;
    let (inner, outer) = (graph.shape(first), graph.shape(id));
    let sources = operands.iter().map(|&operand| match graph.node(operand).op {
        Op::Fill(value) => graph.fill(value, &inner).ok(),
        _ => broadcast_of(graph, operand)
            .filter(|(x, own)| *own == index && graph.ty(*x).shape == inner)
            .map(|it| it.0),
    });
    let sources = sources.collect::<Option<Vec<_>>>()?;
    Some(graph.map(op, &sources).and_then(|mapped| graph.view(mapped, &outer, None, |_| index)))
}

/// The axes along which `total` reduces `x`, if `spread` repeats a value of its shape along them.
fn row_axes(graph: &Builder, spread: NodeId, total: NodeId, op: ReduceOp, x: NodeId) -> Option<Vec<i64>> {
    let Op::Reduce { op: own, source, axes: along } = &graph.node(total).op else { return None };
    let kept = axes(&graph.shape(x)).into_iter().enumerate().filter(|(axis, _)| !along.contains(axis));
    let is_row = (*own, *source) == (op, x) && kept.map(|(_, at)| at).eq(broadcast_of(graph, spread)?.1);
    is_row.then(|| along.iter().map(|&axis| axis as i64).collect())
}

/// `x` and the axes, if `weights` is `exp(x - max(x))` and `total` its sum along the same axes.
fn normalized(graph: &Builder, weights: NodeId, spread: NodeId, total: NodeId) -> Option<(NodeId, Vec<i64>)> {
    let [shifted] = operands(graph, weights, MapOp::Exp)?;
    let [x, peak] = operands(graph, shifted, MapOp::Sub)?;
    let along = row_axes(graph, peak, broadcast_of(graph, peak)?.0, ReduceOp::Max, x)?;
    (row_axes(graph, spread, total, ReduceOp::Sum, weights)? == along).then_some((x, along))
}

fn softmax(graph: &mut Builder, id: NodeId) -> Option<Built> {
    let [weights, spread] = operands(graph, id, MapOp::Div)?;
    let (x, along) = normalized(graph, weights, spread, broadcast_of(graph, spread)?.0)?;
    Some(crate::operators::softmax(graph, x, &along))
}

fn log_softmax(graph: &mut Builder, id: NodeId) -> Option<Built> {
    let [shifted, spread] = operands(graph, id, MapOp::Sub)?;
    let [total] = operands(graph, broadcast_of(graph, spread)?.0, MapOp::Log)?;
    let weights = *graph.node(total).op.operands().first()?;
    let (x, along) = normalized(graph, weights, spread, total)?;
    (operands(graph, weights, MapOp::Exp)? == [shifted]).then(|| graph.log_softmax(x, &along))
}

/// A row is multiplied by `rsqrt`, not divided by `sqrt`. Neither overflows unless the other does.
fn inverse_root(graph: &mut Builder, id: NodeId) -> Option<Built> {
    let [x, spread] = operands(graph, id, MapOp::Div).filter(|_| graph.ty(id).dtype.bytes() >= 4)?;
    let (root, index) = broadcast_of(graph, spread)?;
    let (square, shape) = (operands::<1>(graph, root, MapOp::Sqrt)?, graph.shape(id));
    let factor =
        graph.map(MapOp::Rsqrt, &square).and_then(|inverse| graph.view(inverse, &shape, None, |_| index));
    Some(factor.and_then(|factor| graph.map(MapOp::Mul, &[x, factor])))
}

/// GELU's `erf(x / sqrt(2))` needs no division.
fn scaled_erf(graph: &mut Builder, id: NodeId) -> Option<Built> {
    let [quotient] = operands(graph, id, MapOp::Erf).filter(|_| graph.ty(id).dtype.bytes() >= 4)?;
    let [x, divisor] = operands(graph, quotient, MapOp::Div)?;
    let Op::Fill(divisor) = graph.node(divisor).op else { return None };
    let factor = Scalar::from_f64(divisor.dtype(), 1.0 / divisor.to_f64()).to_f64();
    (factor as f32).is_normal().then(|| graph.formula([x], |[x]| (x * factor).erf()))
}
