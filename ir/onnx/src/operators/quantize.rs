//! Linear quantisation to integers of 8 bits and more, and products of such integers.

use wavefuse_ir::ops::{Function, Reduction};
use wavefuse_ir::{Builder, DType, Expr, NodeId};

use super::{Operator, Output, Outputs, widened, with_number};
use crate::{Node, Obstacle};

pub const OPERATORS: &[Operator] = &[
    Operator::single("DequantizeLinear", "axis block_size output_dtype", dequantize_linear),
    Operator::new("DynamicQuantizeLinear", "", dynamic_quantize_linear),
    Operator::single("MatMulInteger", "", |graph, node| integer_product(graph, node, [0, 2], [1, 3])),
    Operator::single("QLinearMatMul", "", quantized_product),
    Operator::single("QuantizeLinear", "axis block_size output_dtype precision saturate", quantize_linear),
];

/// A scale or zero point, for the whole tensor, along an axis or by blocks, at each element of `x`.
fn spread(graph: &mut Builder, node: &Node, parameter: NodeId, x: NodeId) -> Output {
    let (axis, block, shape) = (node.int("axis", 1)?, node.int("block_size", 0)?, graph.shape(x));
    if block == 0 && graph.ty(parameter).elements().as_constant() == Some(1) {
        return Ok(graph.reshape(parameter, &[])?);
    }
    let axis = graph.axis(node.op_type(), x, axis)?;
    let select = |items: &[Expr], along: Expr| match block {
        ..=0 => vec![items[axis].clone()],
        _ => [&items[..axis], &[along], &items[axis + 1..]].concat(),
    };
    let parameter = node.conform(graph, parameter, &select(&shape, shape[axis].div_ceil(block.max(1))))?;
    Ok(graph.view(parameter, &shape, None, |index| select(index, &index[axis] / block.max(1)))?)
}

/// The scale and the zero point for the first input.
fn parameters(graph: &mut Builder, node: &Node) -> Result<(NodeId, Option<NodeId>), Obstacle> {
    let x = node.input(0)?;
    let zero = node.optional(2).map(|zero| spread(graph, node, zero, x)).transpose()?;
    Ok((spread(graph, node, node.input(1)?, x)?, zero))
}

/// Rounds `steps`, moves them by the zero point, and holds them to the range of `dtype`, as casts do.
fn quantized(graph: &mut Builder, node: &Node, steps: NodeId, zero: Option<NodeId>, dtype: DType) -> Output {
    let steps = widened(graph, steps)?;
    let mut whole = graph.function(Function::Round, &[steps])?;
    if let Some(zero) = zero {
        let zero = graph.cast(zero, graph.ty(whole).dtype)?;
        whole = node.apply(graph, Function::Add, &[whole, zero])?;
    }
    Ok(graph.cast(whole, dtype)?)
}

/// `x - zero`, in i32.
fn centered(graph: &mut Builder, node: &Node, x: NodeId, zero: Option<NodeId>) -> Output {
    if !graph.ty(x).dtype.is_integer() {
        return Err(graph.refusal(node.op_type(), "integers", &[x]).into());
    }
    let x = graph.cast(x, DType::I32)?;
    let Some(zero) = zero else { return Ok(x) };
    let zero = graph.cast(zero, DType::I32)?;
    node.apply(graph, Function::Subtract, &[x, zero])
}

fn quantize_linear(graph: &mut Builder, node: &Node) -> Output {
    let (scale, zero) = parameters(graph, node)?;
    // This only bears on 8-bit floats.
    node.int("saturate", 1)?;
    let dtype = node.dtype("output_dtype")?.or(zero.map(|zero| graph.ty(zero).dtype)).unwrap_or(DType::U8);
    // From opset 23 on, ONNX has the quotient rounded to the scale's type, though 16 bits can move it by a level.
    let scale_dtype = graph.ty(scale).dtype;
    let precision =
        node.dtype("precision")?.unwrap_or(if node.opset < 23 { scale_dtype.widened() } else { scale_dtype });
    let precision = if precision.is_float() { precision } else { DType::F64 };
    let operands = [graph.cast(node.input(0)?, precision)?, graph.cast(scale, precision)?];
    let steps = node.apply(graph, Function::Divide, &operands)?;
    quantized(graph, node, steps, zero, dtype)
}

fn dequantize_linear(graph: &mut Builder, node: &Node) -> Output {
    let (scale, zero) = parameters(graph, node)?;
    let dtype = node.dtype("output_dtype")?.unwrap_or(graph.ty(scale).dtype);
    let steps = centered(graph, node, node.input(0)?, zero)?;
    let operands = [graph.cast(steps, dtype.widened())?, graph.cast(scale, dtype.widened())?];
    let product = node.apply(graph, Function::Multiply, &operands)?;
    Ok(graph.cast(product, dtype)?)
}

fn dynamic_quantize_linear(graph: &mut Builder, node: &Node) -> Outputs {
    let x = node.input(0)?;
    let axes = Vec::from_iter(0..graph.ty(x).rank() as i64);
    let (low, high) =
        (graph.reduce(Reduction::Min, x, &axes, false)?, graph.reduce(Reduction::Max, x, &axes, false)?);
    let low = with_number(graph, Function::Minimum, low, 0.0)?;
    let scale = graph.float_formula(node.op_type(), [low, high], |[low, high]| {
        let range = high.max(0.0) - low;
        (range / 255.0).unless(range.equal(0.0), 1.0)
    })?;
    let zero = graph.formula([low, scale], |[low, scale]| (-low / scale).round().cast(DType::U8))?;
    let steps = graph.function(Function::Divide, &[x, scale])?;
    Ok(vec![quantized(graph, node, steps, Some(zero), DType::U8)?, scale, zero])
}

/// A vector of parameters for the left side of a product has one for each row.
fn by_row(graph: &mut Builder, parameter: NodeId) -> Output {
    let ty = graph.ty(parameter);
    Ok(match (ty.rank(), ty.elements().as_constant()) {
        (_, Some(1)) => graph.reshape(parameter, &[])?,
        (1, _) => graph.unsqueeze(parameter, &[1])?,
        _ => parameter,
    })
}

/// The product in i32. Each side is the numbers of the inputs that are its matrix and its zero point.
fn integer_product(graph: &mut Builder, node: &Node, left: [usize; 2], right: [usize; 2]) -> Output {
    let left_zero = node.optional(left[1]).map(|zero| by_row(graph, zero)).transpose()?;
    let left = centered(graph, node, node.input(left[0])?, left_zero)?;
    let right = centered(graph, node, node.input(right[0])?, node.optional(right[1]))?;
    node.matmul(graph, left, right)
}

fn quantized_product(graph: &mut Builder, node: &Node) -> Output {
    let sums = integer_product(graph, node, [0, 2], [3, 5])?;
    let scales = [by_row(graph, node.input(1)?)?, node.input(4)?, node.input(6)?];
    requantized(graph, node, sums, scales, node.input(7)?)
}

/// Quantises the integer `sums` of a GEMM or convolution, given the scales of its two operands and of its result.
///
/// ONNX's reference and onnxruntime multiply by one factor in f32, and so does this, to give their results.
/// But that factor is rounded, which can move a quotient off an exact tie, so ties are found without it.
pub fn requantized(
    graph: &mut Builder,
    node: &Node,
    sums: NodeId,
    scales: [NodeId; 3],
    zero: NodeId,
) -> Output {
    let mut input_and_output_scales = |dtype: DType| {
        let [left, right, output] = scales.map(|scale| graph.cast(scale, dtype));
        Ok::<_, Obstacle>([node.apply(graph, Function::Multiply, &[left?, right?])?, output?])
    };
    let (rounded, exact) = (input_and_output_scales(DType::F32)?, input_and_output_scales(DType::F64)?);
    let factor = node.apply(graph, Function::Divide, &rounded)?;
    let shape = node.common_shape(&[&graph.shape(sums), &graph.shape(factor)]);
    let mut operands = [sums, factor, exact[0], exact[1]];
    for operand in &mut operands {
        *operand = node.broadcast(graph, *operand, &shape)?;
    }
    let steps = graph.formula(operands, |[sums, factor, input_scale, output_scale]| {
        let steps = sums.cast(DType::F32) * factor;
        let halfway = steps.floor() + 0.5;
        let is_tie = (sums.cast(DType::F64) * input_scale).equal(halfway.cast(DType::F64) * output_scale);
        steps.unless(is_tie, halfway)
    })?;
    quantized(graph, node, steps, Some(zero), graph.ty(zero).dtype)
}
