//! Convolutions: plain, transposed, on integers, and with a state.

use wavefuse_ir::graph::verify_shape;
use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::{Function, SPATIAL, Window};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::window::{self, window_attributes};
use super::{broadcasting, count, counted, part, shape_of};
use crate::node::fixed;
use crate::operators::{requantized, widened};
use crate::{Node, Obstacle, Operator, Output, Outputs};

pub const OPERATORS: &[Operator] = &[
    Operator::new("CausalConvWithState", "activation=none|silu|swish dilation", causal),
    Operator::single("Col2Im", "dilations pads strides", columns_to_image),
    Operator::single("Conv", window_attributes!("group"), plain).since(1),
    Operator::single("ConvInteger", window_attributes!("group"), integer),
    Operator::single("ConvTranspose", window_attributes!("group output_padding output_shape"), transposed)
        .since(1),
    Operator::single("QLinearConv", window_attributes!("group"), quantized),
];

fn convolve(graph: &mut Builder, node: &Node, [x, weight]: [NodeId; 2], bias: Option<NodeId>) -> Output {
    let windows = window::windows(graph, node, x, Some(weight))?;
    Ok(graph.convolution([x, weight], bias, &windows, node.int("group", 1)?)?)
}

fn plain(graph: &mut Builder, node: &Node) -> Output {
    convolve(graph, node, [node.input(0)?, node.input(1)?], node.optional(2))
}

fn transposed(graph: &mut Builder, node: &Node) -> Output {
    let (x, weight, mode) = (node.input(0)?, node.input(1)?, node.string("auto_pad", "NOTSET")?);
    let (mut windows, counts) =
        (window::windows(graph, node, x, Some(weight))?, graph.spatial_extents(node.op_type(), x)?);
    let extra = window::list(node, "output_padding", counts.len(), 0)?;
    // Some exporters put the batch and the channels in front.
    let shape = node.ints("output_shape")?.map(|mut shape| {
        shape.drain(..if shape.len() == SPATIAL + counts.len() { SPATIAL } else { 0 });
        counted("output_shape", shape, counts.len())
    });
    let shape = shape.transpose()?;
    for (k, window) in windows.iter_mut().enumerate() {
        let same = mode.starts_with("SAME").then(|| &counts[k] * window.stride);
        if let Some(extent) = shape.as_ref().map(|shape| Expr::from(shape[k])).or(same) {
            let surplus = window.covered(&counts[k]) + &window.padding[0] + &window.padding[1] - extent;
            window.split_padding(&(&surplus + extra[k]).maximum(0), mode != "SAME_UPPER");
            window.padding[1] = surplus - &window.padding[0];
        } else {
            window.padding[1] = &window.padding[1] - extra[k];
        }
    }
    Ok(graph.transposed_convolution([x, weight], node.optional(2), &windows, node.int("group", 1)?)?)
}

/// One number, or one for each position along the axis that has `later` axes after it.
fn leading(graph: &mut Builder, numbers: NodeId, later: usize) -> Output {
    Ok(graph.reshape(numbers, &[vec![graph.ty(numbers).elements()], vec![1.into(); later]].concat())?)
}

/// The sums in i32, for the input and the weight at these positions, each less the zero point at the other.
fn integer_sums(
    graph: &mut Builder,
    node: &Node,
    positions: [[usize; 2]; 2],
    bias: Option<NodeId>,
) -> Output {
    let [x, weight] = positions.map(|[values, zero]| {
        let values = graph.cast(node.input(values)?, DType::I32)?;
        let Some(zero) = node.optional(zero) else { return Ok(values) };
        let zero = leading(graph, zero, graph.ty(values).rank().saturating_sub(1))?;
        Ok::<_, Obstacle>(broadcasting(graph, node, [values, zero], |[values, zero]| {
            values - zero.cast(DType::I32)
        })?)
    });
    convolve(graph, node, [x?, weight?], bias)
}

fn integer(graph: &mut Builder, node: &Node) -> Output {
    integer_sums(graph, node, [[0, 2], [1, 3]], None)
}

fn quantized(graph: &mut Builder, node: &Node) -> Output {
    let sums = integer_sums(graph, node, [[0, 2], [3, 5]], node.optional(8))?;
    let weight_scale = leading(graph, node.input(4)?, graph.ty(sums).rank() - SPATIAL)?;
    requantized(graph, node, sums, [node.input(1)?, weight_scale, node.input(6)?], node.input(7)?)
}

fn causal(graph: &mut Builder, node: &Node) -> Outputs {
    let (x, weight, bias) = (node.input(0)?, node.input(1)?, node.optional(2));
    let ([batch, channels, length], [filters, _, size]) =
        (shape_of(graph, node, x)?, shape_of(graph, node, weight)?);
    let window = Window { dilation: node.int("dilation", 1)?, ..Window::new(size) };
    count(graph, "dilation", window.dilation)?;
    let (is_activated, history) =
        (node.string("activation", "none")? != "none", [batch, channels, window.span() - 1]);
    let past = match node.optional(3) {
        Some(past) => node.conform(graph, past, &history)?,
        None => graph.fill(Scalar::zero(graph.ty(x).dtype), &history)?,
    };
    let samples = graph.concat(&[past, x], 2)?;
    let present = part(graph, samples, 2, [length.clone(), &length + &history[2]])?;
    // With one window more than is wanted, there is one even for no new samples.
    let window = Window { padding: [0.into(), i64::from(length.low() < 1).into()], ..window };
    let groups = fixed(&filters)?;
    let operands = [widened(graph, samples)?, widened(graph, weight)?];
    let sums = graph.convolution(operands, bias, &[window], groups.max(1))?;
    let sums = part(graph, sums, 2, [0.into(), length])?;
    let output = if is_activated { graph.function(Function::Silu, &[sums])? } else { sums };
    Ok(vec![graph.cast(output, graph.ty(x).dtype)?, present])
}

fn columns_to_image(graph: &mut Builder, node: &Node) -> Output {
    let (x, extents) = (node.input(0)?, node.sizes(graph, node.input(1)?)?);
    let sizes = counted("block_shape", node.sizes(graph, node.input(2)?)?, extents.len())?;
    verify_shape(&sizes)?;
    let ([batch, depth, _], windows) = (shape_of(graph, node, x)?, window::explicit(node, sizes.clone())?);
    let leading = [batch, depth / element_count(&sizes)];
    let image = graph.fill(Scalar::zero(graph.ty(x).dtype), &[&leading[..], &extents].concat())?;
    let counts = graph.window_counts(node.op_type(), image, &windows)?;
    let x = graph.reshape(x, &[&leading[..], &sizes, &counts].concat())?;
    Ok(graph.fold(x, &windows, &extents)?)
}
