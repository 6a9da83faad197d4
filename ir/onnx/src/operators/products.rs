//! Matrix products.

use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, NodeId, Scalar};

use super::{Operator, Output, widened, widest};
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
    let addend = node.optional(2).filter(|_| beta != 0.0);
    if alpha == 1.0 && addend.is_none() {
        return node.matmul(graph, left, right);
    }
    // The sums may be out of the type's range until they are scaled and added to, so only the result is rounded.
    let has_fraction = alpha.fract() != 0.0 || (addend.is_some() && beta.fract() != 0.0);
    let sums = if dtype.is_integer() && has_fraction {
        let operands = [graph.cast(left, widest(dtype))?, graph.cast(right, widest(dtype))?];
        let sums = node.matmul(graph, operands[0], operands[1])?;
        graph.cast(sums, DType::F64)?
    } else {
        node.matmul_to(graph, [left, right], dtype.widened())?
    };
    let mut result = scaled(graph, sums, alpha)?;
    if let Some(addend) = addend {
        let addend = graph.cast(addend, graph.ty(sums).dtype)?;
        let addend = scaled(graph, addend, beta)?;
        let addend = node.broadcast(graph, addend, &graph.shape(result))?;
        result = graph.function(Function::Add, &[result, addend])?;
    }
    Ok(graph.cast(result, dtype)?)
}

/// `x * factor`. For integers the factor is whole, and wraps as they do, so that -1 subtracts unsigned ones.
fn scaled(graph: &mut Builder, x: NodeId, factor: f64) -> Output {
    if factor == 1.0 {
        return Ok(x);
    }
    let factor = match graph.ty(x).dtype {
        dtype if dtype.is_float() => Scalar::from_f64(dtype, factor),
        dtype => Scalar::from_i128(dtype, factor as i128),
    };
    let factor = graph.fill(factor, &[])?;
    Ok(graph.function(Function::Multiply, &[x, factor])?)
}

/// Multiplies each row by every group's matrix, and picks: gathering matrices would take far more memory.
fn grouped(graph: &mut Builder, node: &Node) -> Output {
    let (rows, weights, groups) = (node.input(0)?, oriented(graph, node, 1, "transB")?, node.input(2)?);
    if [rows, weights, groups].map(|x| graph.ty(x).rank()) != [2, 3, 2] {
        return Err(graph.refusal("GroupedMatMul", "ranks of 2, 3 and 2", &[rows, weights, groups]).into());
    }
    let (dtype, bias) = (graph.ty(rows).dtype, node.optional(3));
    let by_group =
        node.matmul_to(graph, [rows, weights], if bias.is_some() { dtype.widened() } else { dtype })?;
    let mut by_row = graph.transpose(by_group, 0, 1)?;
    if let Some(bias) = bias {
        let bias = widened(graph, bias)?;
        by_row = node.apply(graph, Function::Add, &[by_row, bias])?;
        by_row = graph.cast(by_row, dtype)?;
    }
    let groups =
        node.conform(graph, groups, &[graph.shape(rows).remove(0), graph.shape(groups).remove(1)])?;
    let groups = graph.unsqueeze(groups, &[2])?;
    Ok(graph.take_along_axis(by_row, groups, 1)?)
}
