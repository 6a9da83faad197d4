//! Matrix products.

use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, NodeId};

use super::{Operator, Output, with_number};
use crate::Node;

pub const OPERATORS: &[Operator] = &[
    Operator::single("Gemm", "alpha beta transA transB", gemm),
    Operator::single("GroupedMatMul", "transB", grouped),
    Operator::single("MatMul", "", |graph, node| node.matmul(graph, node.input(0)?, node.input(1)?)),
];

/// An input, with its last two axes exchanged if the attribute says so.
fn oriented(graph: &mut Builder, node: &Node, number: usize, attribute: &str) -> Output {
    let x = node.input(number)?;
    Ok(if node.flag(attribute, false)? && graph.ty(x).rank() > 1 { graph.transpose(x, -2, -1)? } else { x })
}

fn gemm(graph: &mut Builder, node: &Node) -> Output {
    let (left, right) = (oriented(graph, node, 0, "transA")?, oriented(graph, node, 1, "transB")?);
    if graph.ty(right).rank() != 2 {
        return Err(graph.refusal("Gemm", "a matrix on the right", &[left, right]).into());
    }
    let (alpha, beta, dtype) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?, graph.ty(left).dtype);
    let working = match alpha.fract() == 0.0 && beta.fract() == 0.0 {
        _ if dtype.is_float() => dtype,
        true => dtype,
        false => DType::F64,
    };
    let scaled = |graph: &mut Builder, x: NodeId, factor: f64| {
        let x = graph.cast(x, working)?;
        if factor == 1.0 { Ok(x) } else { with_number(graph, Function::Multiply, x, factor) }
    };
    let product = node.matmul(graph, left, right)?;
    let mut result = scaled(graph, product, alpha)?;
    if let Some(addend) = node.optional(2).filter(|_| beta != 0.0) {
        let addend = scaled(graph, addend, beta)?;
        let addend = node.broadcast(graph, addend, &graph.shape(result))?;
        result = graph.function(Function::Add, &[result, addend])?;
    }
    Ok(graph.cast(result, dtype)?)
}

/// Multiplies each row by every group's matrix, and picks: gathering matrices would take far more memory.
fn grouped(graph: &mut Builder, node: &Node) -> Output {
    let (rows, weights, groups) = (node.input(0)?, oriented(graph, node, 1, "transB")?, node.input(2)?);
    if [rows, weights, groups].map(|x| graph.ty(x).rank()) != [2, 3, 2] {
        return Err(graph.refusal("GroupedMatMul", "ranks of 2, 3 and 2", &[rows, weights, groups]).into());
    }
    let by_group = node.matmul(graph, rows, weights)?;
    let mut by_row = graph.transpose(by_group, 0, 1)?;
    if let Some(bias) = node.optional(3) {
        by_row = node.apply(graph, Function::Add, &[by_row, bias])?;
    }
    let groups =
        node.conform(graph, groups, &[graph.shape(rows).remove(0), graph.shape(groups).remove(1)])?;
    let groups = graph.unsqueeze(groups, &[2])?;
    Ok(graph.take_along_axis(by_row, groups, 1)?)
}
