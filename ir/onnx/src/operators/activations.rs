//! Activation functions, which ONNX defines by other operators.

use wavefuse_ir::ops::{Function, Operand, Tracer};
use wavefuse_ir::{Builder, DType, NodeId, Scalar};

use super::{Operator, Output, widened, widest};
use crate::Node;

const APPROXIMATE: &str = "approximate=none|tanh";

pub const OPERATORS: &[Operator] = &[
    Operator::function("Relu", Function::Relu),
    Operator::function("Sigmoid", Function::Sigmoid),
    Operator::function("Softplus", Function::Softplus),
    Operator::single("Celu", "alpha", |graph, node| {
        let alpha = node.float("alpha", 1.0)?;
        formula(graph, node, |x| x.unless(x.less(0.0), alpha * (x / alpha).expm1()))
    }),
    Operator::single("Elu", "alpha", |graph, node| {
        let alpha = node.float("alpha", 1.0)?;
        formula(graph, node, |x| x.unless(x.less(0.0), alpha * x.expm1()))
    }),
    Operator::single("GeGLU", APPROXIMATE, |graph, node| gated(graph, node, gelu)),
    Operator::single("Gelu", APPROXIMATE, |graph, node| gelu(graph, node, node.input(0)?)),
    Operator::single("HardSigmoid", "alpha beta", |graph, node| {
        let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
        formula(graph, node, |x| hard_sigmoid(x, alpha, beta))
    }),
    Operator::single("HardSwish", "", |graph, node| {
        formula(graph, node, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5))
    }),
    Operator::single("LeakyRelu", "alpha", |graph, node| {
        let alpha = node.float("alpha", 0.01)?;
        formula(graph, node, |x| x.unless(x.less(0.0), alpha * x))
    }),
    Operator::single("Mish", "", |graph, node| {
        formula(graph, node, |x| x * x.then(|graph, x| graph.function(Function::Softplus, &[x])).tanh())
    }),
    Operator::single("PRelu", "", |graph, node| {
        let x = node.input(0)?;
        let slope = node.broadcast(graph, node.input(1)?, &graph.shape(x))?;
        Ok(graph.formula([x, slope], |[x, slope]| x.unless(x.less(0.0), slope * x))?)
    }),
    Operator::single("Selu", "alpha gamma", |graph, node| {
        let alpha = node.float("alpha", 1.673_263_2)?;
        let gamma = node.float("gamma", 1.050_701)?;
        formula(graph, node, |x| gamma * x.unless(x.less(0.0), alpha * x.expm1()))
    }),
    Operator::single("Shrink", "bias lambd", shrink),
    Operator::single("Softsign", "", |graph, node| formula(graph, node, |x| x / (1.0 + x.abs()))),
    Operator::single("SwiGLU", "alpha", |graph, node| gated(graph, node, swish)),
    Operator::single("Swish", "alpha", |graph, node| swish(graph, node, node.input(0)?)),
    Operator::single("ThresholdedRelu", "alpha", |graph, node| {
        let alpha = node.float("alpha", 1.0)?;
        formula(graph, node, |x| 0.0.beside(x).unless(alpha.beside(x).less(x), x))
    }),
];

fn formula(
    graph: &mut Builder,
    node: &Node,
    formula: impl for<'a> FnOnce(Tracer<'a>) -> Tracer<'a>,
) -> Output {
    Ok(graph.float_formula(node.op_type(), [node.input(0)?], |[x]| formula(x))?)
}

fn hard_sigmoid(x: Tracer<'_>, alpha: f64, beta: f64) -> Tracer<'_> {
    (alpha * x + beta).min(1.0).max(0.0)
}

fn gelu(graph: &mut Builder, node: &Node, x: NodeId) -> Output {
    let is_exact = node.string("approximate", "none")? == "none";
    Ok(graph.function(if is_exact { Function::Gelu } else { Function::GeluTanh }, &[x])?)
}

fn swish(graph: &mut Builder, node: &Node, x: NodeId) -> Output {
    let alpha = node.float("alpha", 1.0)?;
    if alpha == 1.0 {
        return Ok(graph.function(Function::Silu, &[x])?);
    }
    Ok(graph.float_formula(node.op_type(), [x], |[x]| x / (1.0 + (-alpha * x).exp()))?)
}

/// The first input's activation times the second input.
fn gated(graph: &mut Builder, node: &Node, activation: fn(&mut Builder, &Node, NodeId) -> Output) -> Output {
    let ty = graph.ty(node.input(0)?).clone();
    let (gate, value) = (widened(graph, node.input(0)?)?, widened(graph, node.input(1)?)?);
    let operands = [activation(graph, node, gate)?, node.conform(graph, value, &ty.shape)?];
    let product = graph.function(Function::Multiply, &operands)?;
    Ok(graph.cast(product, ty.dtype)?)
}

fn shrink(graph: &mut Builder, node: &Node) -> Output {
    let (bias, limit) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    Ok(graph.formula([node.input(0)?], |[x]| {
        let dtype = x.ty().dtype;
        // The attributes need not be values of the input's type, so they meet it in a wider one.
        let (compared, [lowered, raised]) = if dtype.is_float() {
            (x.widened(), [x.widened() - bias, x.widened() + bias])
        } else {
            (x.cast(DType::F64), [-bias, bias].map(|addend| truncated_sum(x.cast(widest(dtype)), addend)))
        };
        let is_above = limit.beside(compared).less(compared);
        0.0.beside(lowered).unless(is_above, lowered).unless(compared.less(-limit), raised).cast(dtype)
    })?)
}

/// An integer plus any number, cut towards zero. No float holds every integer, so it is worked out without one.
fn truncated_sum(x: Tracer<'_>, addend: f64) -> Tracer<'_> {
    let ty = x.ty();
    let sum = x + x.then(|graph, _| graph.fill(Scalar::from_i128(ty.dtype, addend as i128), &ty.shape));
    // The fraction counts only where it leads towards zero.
    match addend.fract() {
        fraction if fraction > 0.0 => sum.unless(sum.less(0.0), sum + 1.0),
        fraction if fraction < 0.0 => sum.unless(0.0.beside(sum).less(sum), sum - 1.0),
        _ => sum,
    }
}
