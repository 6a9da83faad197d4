//! Operators that move elements by position. Their extents may be symbolic.

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::{Operator, Output, Outputs};
use crate::node::fixed;
use crate::{Node, Obstacle};

/// Exporters write a bound of this size or more for "the end".
const FAR: i64 = 1 << 30;

pub const OPERATORS: &[Operator] = &[
    Operator::single("Concat", "axis", |graph, node| {
        node.concat(graph, &node.inputs(), node.required("axis", Node::optional_int)?)
    }),
    Operator::single("Expand", "", expand),
    Operator::single("Flatten", "axis", flatten),
    Operator::single("Reshape", "allowzero", reshape),
    Operator::single("Slice", "starts ends axes", slice),
    Operator::new("Split", "axis split num_outputs", split),
    Operator::single("Squeeze", "axes", squeeze),
    Operator::single("Tile", "", tile),
    Operator::single("Transpose", "perm", |graph, node| {
        let x = node.input(0)?;
        let reversed = (0..graph.ty(x).rank() as i64).rev().collect();
        Ok(graph.permute(x, &node.ints("perm")?.unwrap_or(reversed))?)
    }),
    Operator::single("Trilu", "upper", triangle),
    Operator::single("Unsqueeze", "axes", |graph, node| {
        let axes = node.moved_ints(graph, "axes", 13, 1)?.ok_or("it needs axes")?;
        Ok(graph.unsqueeze(node.input(0)?, &axes)?)
    }),
];

fn expand(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    let shape = node.common_shape(&[&graph.shape(x), &node.sizes(graph, node.input(1)?)?]);
    let asked = graph.fill(Scalar::from_bool(false), &node.sizes(graph, node.input(1)?)?)?;
    node.broadcast(graph, asked, &shape)?;
    node.broadcast(graph, x, &shape)
}

fn flatten(graph: &mut Builder, node: &Node) -> Output {
    let (x, axis) = (node.input(0)?, node.int("axis", 1)?);
    let shape = graph.shape(x);
    let axis = if axis == shape.len() as i64 { shape.len() } else { graph.axis("Flatten", x, axis)? };
    Ok(graph.reshape(x, &[element_count(&shape[..axis]), element_count(&shape[axis..])])?)
}

fn reshape(graph: &mut Builder, node: &Node) -> Output {
    let (x, mut shape) = (node.input(0)?, node.sizes(graph, node.input(1)?)?);
    if !node.flag("allowzero", false)? {
        for (axis, extent) in shape.iter_mut().enumerate() {
            let own = graph.ty(x).shape.get(axis).cloned();
            if extent.as_constant() == Some(0) {
                *extent = own.ok_or("a 0 in its shape has no extent to copy")?;
            } else if extent.as_constant().is_none() && own.as_ref() != Some(extent) {
                // It may be 0 only where copying would give 0 too.
                graph.require(&*extent - own.map_or(1.into(), |own| own.minimum(1)), || {
                    format!("{} needs {extent} not to be 0, which would copy an extent", node.place())
                })?;
            }
        }
    }
    Ok(graph.reshape(x, &shape)?)
}

fn squeeze(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    let mut shape = graph.shape(x);
    let Some(axes) =
        node.moved_ints(graph, "axes", 13, 1)?.filter(|axes| node.opset >= 13 || !axes.is_empty())
    else {
        // The rank of the result depends on whether a symbol is 1, so none may be.
        for extent in shape.iter().filter(|extent| extent.as_constant().is_none()) {
            graph.require(extent - 2, || format!("a Squeeze without axes needs {extent} to be 2 or more"))?;
        }
        shape.retain(|extent| extent.as_constant() != Some(1));
        return Ok(graph.reshape(x, &shape)?);
    };
    for &axis in &axes {
        shape[graph.axis("Squeeze", x, axis)?] = 1.into();
    }
    let x = node.conform(graph, x, &shape)?;
    Ok(graph.squeeze(x, &axes)?)
}

fn tile(graph: &mut Builder, node: &Node) -> Output {
    let (x, repeats) = (node.input(0)?, node.sizes(graph, node.input(1)?)?);
    let source = graph.shape(x);
    if repeats.len() != source.len() {
        return Err(graph.refusal("Tile", format!("a tensor of rank {}", repeats.len()), &[x]).into());
    }
    let shape = Vec::from_iter(source.iter().zip(repeats).map(|(extent, times)| extent * times));
    Ok(graph
        .view(x, &shape, None, |index| index.iter().zip(&source).map(|(at, extent)| at % extent).collect())?)
}

fn triangle(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    let (ty, row) = (graph.ty(x).clone(), graph.axis("Trilu", x, -2)?);
    let offset = graph.iota(DType::I64, &ty.shape[row..], |index| &index[1] - &index[0])?;
    let diagonal = match node.optional(1) {
        Some(diagonal) => graph.reshape(diagonal, &[])?,
        None => graph.fill(Scalar::zero(DType::I64), &[])?,
    };
    let keeps = if node.flag("upper", true)? { Function::GreaterEqual } else { Function::LessEqual };
    let operands = [graph.function(keeps, &[offset, diagonal])?, x, graph.fill(Scalar::zero(ty.dtype), &[])?];
    Ok(graph.function(Function::Select, &operands)?)
}

/// The view of `count` elements along `axis`, from `first` on.
fn run_of(graph: &mut Builder, x: NodeId, axis: usize, [first, count]: [Expr; 2], step: i64) -> Output {
    let mut shape = graph.shape(x);
    shape[axis] = count;
    Ok(graph.view(x, &shape, None, |index| {
        [&index[..axis], &[first + &index[axis] * step], &index[axis + 1..]].concat()
    })?)
}

fn slice(graph: &mut Builder, node: &Node) -> Output {
    let mut x = node.input(0)?;
    let bounds = |name: &str, number: usize| match node.opset {
        ..10 => Ok(node.required(name, Node::ints)?.into_iter().map(Expr::from).collect()),
        _ => node.sizes(graph, node.input(number)?),
    };
    let (starts, ends) = (bounds("starts", 1)?, bounds("ends", 2)?);
    let axes = node.moved_ints(graph, "axes", 10, 3)?.unwrap_or((0..starts.len() as i64).collect());
    let steps = node.moved_ints(graph, "steps", 10, 4)?.unwrap_or(vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err("it needs as many starts, ends, axes and steps, and no step of 0".into());
    }
    for (((start, end), axis), step) in starts.iter().zip(&ends).zip(axes).zip(steps) {
        let axis = graph.axis("Slice", x, axis)?;
        let extent = graph.shape(x).swap_remove(axis);
        let (mut first, mut end) = (absolute(graph, start, &extent)?, absolute(graph, end, &extent)?);
        if step < 0 {
            // A start before the axis means its first element. -1 is only before an empty one.
            first = if start.as_constant() == Some(-1) { first } else { first.maximum(0) };
            (x, first, end) = (graph.flip(x, &[axis as i64])?, &extent - 1 - first, &extent - 1 - end);
        }
        let length = overlap(&first, &end, &extent);
        let step = step.saturating_abs().min(extent.high().max(1));
        x = run_of(graph, x, axis, [first.maximum(0), length.div_ceil(step)], step)?;
    }
    Ok(x)
}

/// A bound counted from the start of the axis, though it may lie outside.
fn absolute(graph: &mut Builder, bound: &Expr, extent: &Expr) -> Result<Expr, Obstacle> {
    if let Some(far) = bound.as_constant().filter(|bound| !(-FAR..FAR).contains(bound))
        && extent.low() < far.saturating_abs()
    {
        let distance = far.saturating_abs().min(1 << 60);
        graph.require(-extent.clone() + (distance - 1), || {
            format!("a Slice needs {extent} to be below {distance}")
        })?;
        return Ok(if far < 0 { (-1).into() } else { extent.clone() });
    }
    // Which end a symbolic bound counts from must not change from run to run.
    let is_from_end = bound.low() < 0 && bound.high() <= 0;
    let (sign, least) =
        if is_from_end { ("negative", -bound.clone() - 1) } else { ("0 or more", bound.clone()) };
    graph.require(least, || format!("a Slice needs its bound {bound} to be {sign}"))?;
    Ok(if is_from_end { bound + extent } else { bound.clone() })
}

/// How much of `start..end` lies in `0..extent`, written with as few minima as can be proved enough.
fn overlap(start: &Expr, end: &Expr, extent: &Expr) -> Expr {
    let mut limits: Vec<Expr> = Vec::new();
    for limit in [extent.clone(), end.clone(), extent - start, end - start] {
        if !limits.iter().any(|kept| kept.is_at_most(&limit)) {
            limits.retain(|kept| !limit.is_at_most(kept));
            limits.push(limit);
        }
    }
    let least = limits[1..].iter().fold(limits[0].clone(), |least, limit| least.minimum(limit));
    if limits.iter().all(|limit| limit == extent || limit.is_non_negative()) {
        least
    } else {
        least.maximum(0)
    }
}

fn split(graph: &mut Builder, node: &Node) -> Outputs {
    let (x, count) = (node.input(0)?, node.output_count() as i64);
    let axis = graph.axis("Split", x, node.int("axis", 0)?)?;
    let lengths = match node.opset {
        ..13 => node.ints("split")?.map(|lengths| lengths.into_iter().map(Expr::from).collect()),
        _ => node.optional(1).map(|lengths| node.sizes(graph, lengths)).transpose()?,
    };
    let extent = graph.shape(x).swap_remove(axis);
    let lengths = lengths.unwrap_or_else(|| {
        let length = extent.div_ceil(count);
        let rest = |number: i64| &extent - &length * number;
        let part = |number| match fixed(&rest(number)) {
            Ok(rest) => length.minimum(rest.max(0)),
            Err(_) => {
                if number + 1 < count {
                    length.clone()
                } else {
                    rest(number)
                }
            }
        };
        (0..count).map(part).collect()
    });
    if lengths.len() as i64 != count || node.int("num_outputs", count)? != count {
        return Err(format!("it has {count} outputs, but splits into another number").into());
    }
    split_into(graph, x, axis, lengths)
}

/// The parts of `x` with these lengths along `axis`.
pub fn split_into(graph: &mut Builder, x: NodeId, axis: usize, lengths: Vec<Expr>) -> Outputs {
    let (ty, total) = (graph.ty(x).clone(), lengths.iter().cloned().sum::<Expr>());
    for excess in [&total - &ty.shape[axis], &ty.shape[axis] - &total] {
        graph.require(excess, || format!("parts that add up to {total} must fill axis {axis} of {ty}"))?;
    }
    let mut first = Expr::from(0);
    let part = |length: Expr| {
        let next = &first + &length;
        run_of(graph, x, axis, [std::mem::replace(&mut first, next), length], 1)
    };
    lengths.into_iter().map(part).collect()
}
