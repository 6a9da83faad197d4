//! Arithmetic, comparisons, logic and casts.

use wavefuse_ir::ops::Function::{self, *};
use wavefuse_ir::{Builder, DType, NodeId, Op, Scalar};

use super::{Operator, Output, Outputs, widened, widest, with_number};
use crate::Node;

const ROUNDING: &str = "to saturate round_mode";

pub const OPERATORS: &[Operator] = &[
    Operator::function("Abs", Abs),
    Operator::function("Acos", Acos),
    Operator::function("Acosh", Acosh),
    Operator::function("Add", Add),
    Operator::function("And", And),
    Operator::function("Asin", Asin),
    Operator::function("Asinh", Asinh),
    Operator::function("Atan", Atan),
    Operator::function("Atanh", Atanh),
    Operator::function("BitwiseAnd", And),
    Operator::function("BitwiseNot", Invert),
    Operator::function("BitwiseOr", Or),
    Operator::function("BitwiseXor", Xor),
    Operator::function("Ceil", Ceil),
    Operator::function("Cos", Cos),
    Operator::function("Cosh", Cosh),
    Operator::function("Div", Divide),
    Operator::function("Equal", Equal),
    Operator::function("Erf", Erf),
    Operator::function("Exp", Exp),
    Operator::function("Expm1", Expm1),
    Operator::function("Floor", Floor),
    Operator::function("Greater", Greater),
    Operator::function("GreaterOrEqual", GreaterEqual),
    Operator::function("IsNaN", IsNan),
    Operator::function("Less", Less),
    Operator::function("LessOrEqual", LessEqual),
    Operator::function("Log", Log),
    Operator::function("Log1p", Log1p),
    Operator::function("Mul", Multiply),
    Operator::function("Neg", Negative),
    Operator::function("Not", Invert).since(1),
    Operator::function("Or", Or),
    Operator::function("Reciprocal", Reciprocal),
    Operator::function("Round", Round),
    Operator::function("Sign", Sign),
    Operator::function("Sin", Sin),
    Operator::function("Sinh", Sinh),
    Operator::function("Sqrt", Sqrt),
    Operator::function("Sub", Subtract),
    Operator::function("Tan", Tan),
    Operator::function("Tanh", Tanh),
    Operator::function("Where", Select),
    Operator::function("Xor", Xor),
    Operator::single("BitCast", "to", bit_cast),
    Operator::single("BitShift", "direction=LEFT|RIGHT", bit_shift),
    Operator::single("Cast", ROUNDING, |graph, node| cast(graph, node, node.required("to", Node::dtype)?)),
    Operator::single("CastLike", ROUNDING, |graph, node| cast(graph, node, graph.ty(node.input(1)?).dtype)),
    Operator::single("Clip", "min max", clip),
    Operator::new("Dropout", "ratio seed", dropout),
    Operator::general("Identity", "", |_, node| Ok(vec![node.value(0).clone()])),
    Operator::single("IsInf", "detect_negative detect_positive", is_inf),
    Operator::single("Max", "", |graph, node| combine(graph, node, Maximum)),
    Operator::single("Mean", "", mean),
    Operator::single("Min", "", |graph, node| combine(graph, node, Minimum)),
    Operator::single("Mod", "fmod", |graph, node| {
        let function = if node.flag("fmod", false)? { Rem } else { Modulo };
        node.apply(graph, function, &[node.input(0)?, node.input(1)?])
    }),
    Operator::single("Pow", "", pow),
    Operator::single("Sum", "", sum),
];

fn cast(graph: &mut Builder, node: &Node, dtype: DType) -> Output {
    // These only bear on 8-bit floats.
    node.int("saturate", 1)?;
    node.string("round_mode", "up")?;
    Ok(graph.cast(node.input(0)?, dtype)?)
}

fn bit_cast(graph: &mut Builder, node: &Node) -> Output {
    let (x, to) = (node.input(0)?, node.required("to", Node::dtype)?);
    let from = graph.ty(x).dtype;
    if from != to && (from.bytes() != to.bytes() || from.is_float() || to.is_float()) {
        return Err(format!("only integers of one width are supported, not {from} to {to}").into());
    }
    Ok(graph.cast(x, to)?)
}

fn bit_shift(graph: &mut Builder, node: &Node) -> Output {
    let function = match node.string("direction", "")? {
        "LEFT" => ShiftLeft,
        "RIGHT" => ShiftRight,
        _ => return Err("it needs the attribute `direction`".into()),
    };
    node.apply(graph, function, &[node.input(0)?, node.input(1)?])
}

fn clip(graph: &mut Builder, node: &Node) -> Output {
    let mut x = node.input(0)?;
    for (number, name, default, function) in [(1, "min", f32::MIN, Maximum), (2, "max", f32::MAX, Minimum)] {
        if node.opset < 11 {
            x = with_number(graph, function, x, node.float(name, default)?)?;
        } else if let Some(bound) = node.optional(number) {
            x = node.apply(graph, function, &[x, bound])?;
        }
    }
    Ok(x)
}

fn dropout(graph: &mut Builder, node: &Node) -> Outputs {
    let (x, ratio) = (node.input(0)?, node.optional(1));
    // These only bear on training.
    node.float("ratio", 0.5)?;
    node.int("seed", 0)?;
    if let Some(is_training) = node.optional(2)
        && node.integer(graph, is_training)? != 0
        && ratio.map(|ratio| node.numbers(graph, ratio)).transpose()? != Some(vec![0.0])
    {
        return Err("random dropout, as in training, is not supported".into());
    }
    let mask = if node.opset < 10 { graph.ty(x).dtype } else { DType::Bool };
    Ok(vec![x, graph.fill(Scalar::one(mask), &graph.shape(x))?])
}

fn is_inf(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => Ok(graph.function(IsInf, &[x])?),
        (true, false) => with_number(graph, Equal, x, f64::NEG_INFINITY),
        (false, true) => with_number(graph, Equal, x, f64::INFINITY),
        (false, false) => Ok(graph.fill(Scalar::from_bool(false), &graph.shape(x))?),
    }
}

fn combine(graph: &mut Builder, node: &Node, function: Function) -> Output {
    let first = node.input(0)?;
    node.inputs()[1..].iter().try_fold(first, |so_far, &x| node.apply(graph, function, &[so_far, x]))
}

/// The sum of the inputs, in the widened type.
fn widened_total(graph: &mut Builder, node: &Node) -> Output {
    let mut total = widened(graph, node.input(0)?)?;
    for &x in &node.inputs()[1..] {
        let x = widened(graph, x)?;
        total = node.apply(graph, Add, &[total, x])?;
    }
    Ok(total)
}

fn sum(graph: &mut Builder, node: &Node) -> Output {
    // One addition rounds only once, in any type.
    if node.inputs().len() <= 2 {
        return combine(graph, node, Add);
    }
    let total = widened_total(graph, node)?;
    Ok(graph.cast(total, graph.ty(node.input(0)?).dtype)?)
}

fn mean(graph: &mut Builder, node: &Node) -> Output {
    let total = widened_total(graph, node)?;
    let mean = with_number(graph, Divide, total, node.inputs().len() as f64)?;
    Ok(graph.cast(mean, graph.ty(node.input(0)?).dtype)?)
}

/// The exponent may have another type than the base, whose type the result has.
fn pow(graph: &mut Builder, node: &Node) -> Output {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let (dtype, other) = (graph.ty(base).dtype, graph.ty(exponent).dtype);
    let working = match (dtype.is_float(), other.is_float()) {
        _ if dtype == other => dtype,
        (true, _) if is_exact_in(graph, exponent, dtype.widened()) => dtype.widened(),
        (false, false) => widest(other),
        _ => DType::F64,
    };
    let operands = [graph.cast(base, working)?, graph.cast(exponent, working)?];
    let mut power = node.apply(graph, Pow, &operands)?;
    // An f64 above 2^53 is even, so there the sign must come from the integer itself.
    if working.is_float() && other.is_integer() && !is_exact_in(graph, exponent, working) {
        let is_odd = graph.formula([exponent], |[exponent]| (exponent & 1.0).equal(1.0))?;
        let signed = node.apply(graph, CopySign, &[power, operands[0]])?;
        power = node.apply(graph, Select, &[is_odd, signed, power])?;
    }
    Ok(graph.cast(power, dtype)?)
}

/// Whether `float`, which is f32 or f64, has every value that `x` can take.
fn is_exact_in(graph: &Builder, x: NodeId, float: DType) -> bool {
    let dtype = graph.ty(x).dtype;
    match graph.node(x).op {
        Op::Fill(value) => {
            let converted = value.cast(float);
            converted.cast(dtype) == value && converted.to_i128() == value.to_i128()
        }
        _ => dtype == float || dtype.bytes() < float.bytes(),
    }
}
