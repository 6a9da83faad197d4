//! Padding, cropping, and moving blocks of pixels to and from the channels.

use wavefuse_ir::ops::{Border, Function, Literal};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Op, Scalar};

use super::{axes_or_all, count, counted, shape_of};
use crate::{Node, Operator, Output};

pub const OPERATORS: &[Operator] = &[
    Operator::single("CenterCropPad", "axes", center),
    Operator::single("DepthToSpace", "blocksize mode=DCR|CRD", |graph, node| blocks(graph, node, true))
        .since(1),
    Operator::single("Pad", "mode=constant|reflect|edge|wrap pads value", pad).since(2),
    Operator::single("SpaceToDepth", "blocksize mode=DCR|CRD", |graph, node| blocks(graph, node, false))
        .since(1),
];

fn pad(graph: &mut Builder, node: &Node) -> Output {
    let (x, dtype) = (node.input(0)?, graph.ty(node.input(0)?).dtype);
    let (pads, value) = match node.ints("pads")? {
        Some(pads) => (pads.into_iter().map(Expr::from).collect(), None),
        None => (
            node.sizes(graph, node.input(1)?)?,
            node.optional(2).filter(|&value| !graph.ty(value).is_empty()),
        ),
    };
    let default = graph.fill(Scalar::from_f64(dtype, node.float("value", 0.0)?), &[])?;
    let axes = node.optional(3).map(|axes| node.integers(graph, axes)).transpose()?;
    let axes = axes_or_all(graph, node, x, axes)?;
    let pads = counted("pads", pads, 2 * axes.len())?;
    let mut amounts = vec![(0.into(), 0.into()); graph.ty(x).rank()];
    for (k, &axis) in axes.iter().enumerate() {
        amounts[axis] = (pads[k].clone(), pads[axes.len() + k].clone());
    }
    Ok(match Border::named(node.string("mode", "constant")?) {
        Some(border) => graph.extend(x, &amounts, border)?,
        None => pad_with(graph, x, &amounts, value.unwrap_or(default))?,
    })
}

/// Pads with a value that may only be known in a run.
fn pad_with(graph: &mut Builder, x: NodeId, amounts: &[(Expr, Expr)], value: NodeId) -> Output {
    let value = graph.reshape(value, &[])?;
    if let Op::Fill(fill) = graph.node(value).op {
        let is_float = fill.dtype().is_float();
        let fill = if is_float { Literal::Float(fill.to_f64()) } else { Literal::Integer(fill.to_i128()) };
        return Ok(graph.pad(x, amounts, &fill)?);
    }
    let inside = graph.fill(Scalar::one(DType::Bool), &graph.shape(x))?;
    let [inside, x] = [inside, x].map(|x| graph.pad(x, amounts, &Literal::Integer(0)));
    Ok(graph.function(Function::Select, &[inside?, x?, value])?)
}

fn center(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    let axes = axes_or_all(graph, node, x, node.ints("axes")?)?;
    let mut amounts = vec![(0.into(), 0.into()); graph.ty(x).rank()];
    for (extent, &axis) in counted("shape", node.sizes(graph, node.input(1)?)?, axes.len())?.iter().zip(&axes)
    {
        let growth = extent - &graph.ty(x).shape[axis];
        let before = growth.maximum(0) / 2 - (-growth.clone()).maximum(0) / 2;
        amounts[axis] = (before.clone(), growth - before);
    }
    Ok(graph.pad(x, &amounts, &Literal::Integer(0))?)
}

fn blocks(graph: &mut Builder, node: &Node, is_to_space: bool) -> Output {
    let (x, is_depth_first) = (node.input(0)?, node.string("mode", "DCR")? == "DCR");
    let side = count(graph, "blocksize", node.required("blocksize", Node::optional_int)?)?;
    let ([batch, channels, height, width], area) = (shape_of(graph, node, x)?, &side * &side);
    let (split, order, shape) = if is_to_space {
        let depth = channels / &area;
        let shape = [batch.clone(), depth.clone(), &height * &side, &width * &side];
        match is_depth_first {
            true => ([batch, side.clone(), side, depth, height, width], [0, 3, 4, 1, 5, 2], shape),
            false => ([batch, depth, side.clone(), side, height, width], [0, 1, 4, 2, 5, 3], shape),
        }
    } else {
        let (height, width) = (height / &side, width / &side);
        let shape = [batch.clone(), &channels * area, height.clone(), width.clone()];
        let order = if is_depth_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        ([batch, channels, height, side.clone(), width, side], order, shape)
    };
    let x = graph.reshape(x, &split)?;
    let x = graph.permute(x, &order)?;
    Ok(graph.reshape(x, &shape)?)
}
