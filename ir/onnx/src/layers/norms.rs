//! Normalisations. Statistics are taken in f32 at least, whatever `stash_type` allows.

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::{Function, Pooling, Reduction, SPATIAL, Window};
use wavefuse_ir::{Builder, DType, NodeId};

use super::{broadcasting, count, norm_order};
use crate::{Node, Obstacle, Operator, Output, Outputs};

pub const OPERATORS: &[Operator] = &[
    Operator::new("BatchNormalization", "epsilon momentum spatial training_mode", batch),
    Operator::single("GroupNormalization", "epsilon num_groups stash_type", group),
    Operator::single("InstanceNormalization", "epsilon", instance).since(6),
    Operator::single("LRN", "alpha beta bias size", local_response).since(1),
    Operator::new("LayerNormalization", "axis epsilon stash_type", layer),
    Operator::single("LpNormalization", "axis p", unit_length).since(1),
    Operator::single("MeanVarianceNormalization", "axes epsilon", mean_variance),
    Operator::single("RMSNormalization", "axis epsilon stash_type", root_mean_square),
];

fn epsilon(node: &Node) -> Result<f64, Obstacle> {
    node.float("epsilon", 1e-5)
}

/// The first input in the type that its statistics are taken in, and the type that they are given in.
fn stashed(graph: &mut Builder, node: &Node) -> Result<(NodeId, DType), Obstacle> {
    let (x, stash) = (node.input(0)?, node.dtype("stash_type")?.unwrap_or(DType::F32));
    Ok((graph.cast(x, graph.ty(x).dtype.max(stash).widened())?, stash))
}

/// The mean and the variance. Both are exact where all elements are equal, so that those are normalised to 0.
fn moments(graph: &mut Builder, x: NodeId, axes: &[i64], keep_axes: bool) -> Result<[NodeId; 2], Obstacle> {
    let x = graph.cast(x, graph.ty(x).dtype.widened())?;
    let variance = graph.reduce(Reduction::Variance { correction: 0 }, x, axes, keep_axes)?;
    let mut along = graph.axes_among("mean", x, axes, graph.ty(x).rank())?;
    along.sort();
    let mean = graph.reduce(Reduction::Mean, x, axes, false)?;
    let mean = graph.formula([mean, x], |[mean, x]| mean.exact_for_constant_rows(x, &along).0)?;
    Ok([if keep_axes { graph.unsqueeze(mean, axes)? } else { mean }, variance])
}

fn batch(graph: &mut Builder, node: &Node) -> Outputs {
    // The statistics may be in f64 where the input is not, and must not be rounded to its type.
    let dtype = graph.ty(node.input(0)?).dtype;
    let has_f64 = node.inputs().iter().any(|&input| graph.ty(input).dtype == DType::F64);
    let x = graph.cast(node.input(0)?, if has_f64 { DType::F64 } else { dtype })?;
    let normalized = |graph: &mut Builder, statistics| {
        let affine = [Some(node.input(1)?), Some(node.input(2)?)];
        let normal = graph.batch_norm(x, statistics, affine, epsilon(node)?)?;
        Ok::<_, Obstacle>(graph.cast(normal, dtype)?)
    };
    let (running, momentum) = ([node.input(3)?, node.input(4)?], node.float("momentum", 0.9)?);
    if !node.flag("spatial", true)? {
        return Err(Obstacle::new("`spatial` is 0; only statistics for whole channels are implemented"));
    }
    if !node.flag("training_mode", false)? {
        return Ok(vec![normalized(graph, running)?]);
    }
    let axes = Vec::from_iter((0..graph.ty(x).rank() as i64).filter(|&axis| axis != 1));
    let current = moments(graph, x, &axes, false)?;
    let mut outputs = vec![normalized(graph, current)?];
    for (old, new) in running.into_iter().zip(current) {
        let old = node.conform(graph, old, &graph.shape(new))?;
        outputs.push(graph.formula([old, new], |[old, new]| {
            (old.cast(new.ty().dtype) * momentum + new * (1.0 - momentum)).cast(old.ty().dtype)
        })?);
    }
    Ok(outputs)
}

fn instance(graph: &mut Builder, node: &Node) -> Output {
    let (x, affine) = (node.input(0)?, [Some(node.input(1)?), Some(node.input(2)?)]);
    Ok(graph.group_norm(x, &graph.channels(node.op_type(), x)?, affine, epsilon(node)?)?)
}

fn group(graph: &mut Builder, node: &Node) -> Output {
    let (x, _) = stashed(graph, node)?;
    let groups = count(graph, "num_groups", node.required("num_groups", Node::optional_int)?)?;
    let channels = graph.channels(node.op_type(), x)?;
    // Before opset 21 the scale and the bias have an element for each group.
    let [scale, bias] = [1, 2].map(|position| match node.input(position)? {
        vector if graph.ty(vector).rank() == 1 && node.opset < 21 => {
            Ok(graph.repeat_evenly(vector, 0, &channels)?)
        }
        vector => Ok::<_, Obstacle>(vector),
    });
    let normal = graph.group_norm(x, &groups, [Some(scale?), Some(bias?)], epsilon(node)?)?;
    Ok(graph.cast(normal, graph.ty(node.input(0)?).dtype)?)
}

/// The axes from the attribute's to the last.
fn last_axes(graph: &Builder, node: &Node, x: NodeId) -> Result<Vec<i64>, Obstacle> {
    let first = graph.axis(node.op_type(), x, node.int("axis", -1)?)?;
    Ok((first as i64..graph.ty(x).rank() as i64).collect())
}

/// Scales and shifts by the inputs after the first, and rounds to their type.
fn affine(graph: &mut Builder, node: &Node, mut x: NodeId, bias: Option<NodeId>) -> Output {
    let scale = node.input(1)?;
    x = graph.cast(x, graph.ty(x).dtype.max(graph.ty(scale).dtype))?;
    for (function, operand) in
        [(Function::Multiply, scale)].into_iter().chain(bias.map(|bias| (Function::Add, bias)))
    {
        let operand = graph.cast(operand, graph.ty(x).dtype)?;
        x = node.apply(graph, function, &[x, operand])?;
    }
    Ok(graph.cast(x, graph.ty(scale).dtype)?)
}

fn layer(graph: &mut Builder, node: &Node) -> Outputs {
    let ((x, stash), epsilon) = (stashed(graph, node)?, epsilon(node)?);
    let axes = last_axes(graph, node, x)?;
    let (normal, [mean, variance]) =
        (graph.layer_norm(x, [None, None], &axes, epsilon)?, moments(graph, x, &axes, true)?);
    let reciprocal = graph.formula([variance], |[variance]| (variance + epsilon).rsqrt().cast(stash))?;
    Ok(vec![affine(graph, node, normal, node.optional(2))?, graph.cast(mean, stash)?, reciprocal])
}

fn root_mean_square(graph: &mut Builder, node: &Node) -> Output {
    let (x, _) = stashed(graph, node)?;
    let (axes, epsilon) = (last_axes(graph, node, x)?, epsilon(node)?);
    // ONNX divides by the root. A 16-bit result hides the rounding of the library's cheaper reciprocal.
    let normal = if graph.ty(node.input(1)?).dtype.bytes() == 2 {
        graph.rms_norm(x, [None, None], &axes, epsilon)?
    } else {
        let squares = graph.function(Function::Square, &[x])?;
        let mean = graph.reduce(Reduction::Mean, squares, &axes, false)?;
        let root = graph.formula([mean], |[mean]| (mean + epsilon).sqrt())?;
        let root = graph.unsqueeze(root, &axes)?;
        graph.function(Function::Divide, &[x, root])?
    };
    affine(graph, node, normal, None)
}

fn mean_variance(graph: &mut Builder, node: &Node) -> Output {
    let (x, epsilon, axes) =
        (node.input(0)?, node.float("epsilon", 1e-9)?, node.ints("axes")?.unwrap_or(vec![0, 2, 3]));
    let axes = if axes.is_empty() { (0..graph.ty(x).rank() as i64).collect() } else { axes };
    let [mean, variance] = moments(graph, x, &axes, true)?;
    let deviation = graph.formula([variance], |[variance]| variance.sqrt() + epsilon)?;
    Ok(broadcasting(graph, node, [x, mean, deviation], |[x, mean, deviation]| {
        ((x.widened() - mean) / deviation).cast(x.ty().dtype)
    })?)
}

fn unit_length(graph: &mut Builder, node: &Node) -> Output {
    Ok(graph.lp_normalize(node.op_type(), node.input(0)?, norm_order(node)?, &[node.int("axis", -1)?])?)
}

fn local_response(graph: &mut Builder, node: &Node) -> Output {
    let (x, size) = (node.input(0)?, node.required("size", Node::optional_int)?);
    let (alpha, beta, bias) =
        (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    let (channels, shape, mut window) =
        (graph.channels(node.op_type(), x)?, graph.shape(x), Window::new(size));
    window.split_padding(&(&window.size - 1), false);
    let mean_nearby = |graph: &mut Builder, x| {
        let image =
            graph.reshape(x, &[shape[0].clone(), 1.into(), channels, element_count(&shape[SPATIAL..])])?;
        let means = graph.pool(Pooling::Mean { counts_padding: true }, image, &[window, Window::new(1)])?;
        graph.reshape(means, &shape)
    };
    Ok(graph.float_formula(node.op_type(), [x], |[x]| {
        let base = bias + alpha * (x * x).then(mean_nearby);
        // The default power takes two roots, at a tenth of the cost.
        x / if beta == 0.75 { base.sqrt() * base.sqrt().sqrt() } else { base.pow(beta) }
    })?)
}
