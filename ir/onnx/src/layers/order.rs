//! Running totals, the largest elements, and sums in Einstein's notation.

use wavefuse_ir::ops::Literal;
use wavefuse_ir::{Builder, ReduceOp};

use super::along;
use crate::node::fixed;
use crate::{Node, Operator, Output, Outputs};

pub const OPERATORS: &[Operator] = &[
    Operator::single("CumProd", "exclusive reverse", |graph, node| scan(graph, node, ReduceOp::Product)),
    Operator::single("CumSum", "exclusive reverse", |graph, node| scan(graph, node, ReduceOp::Sum)),
    Operator::single("Einsum", "equation", einsum),
    Operator::single("LogCumSumExp", "axis", log_scan),
    Operator::new("TopK", "axis k largest sorted", top_k).since(1),
];

fn scan(graph: &mut Builder, node: &Node, op: ReduceOp) -> Output {
    let axis = node.integer(graph, node.input(1)?)?;
    Ok(graph.scan(op, node.input(0)?, axis, node.flag("exclusive", false)?, node.flag("reverse", false)?)?)
}

/// No one shift suits every prefix, so each element takes in ever longer ones, two logarithms at a time.
fn log_scan(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    let (axis, dtype) = (graph.axis(node.op_type(), x, node.int("axis", 0)?)?, graph.ty(x).dtype);
    let length = fixed(&graph.ty(x).shape[axis])?;
    let mut totals = graph.cast(x, dtype.widened())?;
    for distance in (0..i64::BITS - 1).map(|bits| 1 << bits).take_while(|&distance| distance < length) {
        let amounts = along(graph, x, axis, distance.into(), (-distance).into());
        let earlier = graph.pad(totals, &amounts, &Literal::Float(f64::NEG_INFINITY))?;
        totals = graph.formula([totals, earlier], |[a, b]| {
            a.max(b) + (-(a - b).abs()).unless(a.equal(b), 0.0).exp().log1p()
        })?;
    }
    Ok(graph.cast(totals, dtype)?)
}

fn top_k(graph: &mut Builder, node: &Node) -> Outputs {
    let count = match node.optional_int("k")? {
        Some(count) => count.into(),
        None => node.size(graph, node.input(1)?)?,
    };
    // Where any order will do, the sorted one does too.
    node.flag("sorted", true)?;
    Ok(graph.top_k(node.input(0)?, &count, node.int("axis", -1)?, node.flag("largest", true)?)?.into())
}

fn einsum(graph: &mut Builder, node: &Node) -> Output {
    Ok(graph.einsum(node.string("equation", "")?, &node.inputs())?)
}
