//! Reductions, and the softmaxes.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::ops::{Built, Function, Literal, Operand, Reduction};
use wavefuse_ir::{Builder, DType, Expr, NodeId, ReduceOp};

use super::{Operator, Output, widened, widest};
use crate::{Node, Obstacle};

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const POSITION: &str = "axis keepdims select_last_index";

pub const OPERATORS: &[Operator] = &[
    Operator::single("ArgMax", POSITION, |graph, node| position(graph, node, Reduction::ArgMax)),
    Operator::single("ArgMin", POSITION, |graph, node| position(graph, node, Reduction::ArgMin)),
    Operator::single("Hardmax", "axis", hardmax),
    Operator::single("LogSoftmax", "axis", |graph, node| {
        Ok(graph.log_softmax(node.input(0)?, &row(graph, node)?)?)
    }),
    Operator::single("Softmax", "axis", |graph, node| {
        let axes = row(graph, node)?;
        Ok(softmax(graph, node.input(0)?, &axes)?)
    }),
    Operator::single("ReduceL1", REDUCE, |graph, node| sum_of(graph, node, Function::Abs)),
    Operator::single("ReduceL2", REDUCE, |graph, node| {
        let (axes, keep_axes) = (axes(graph, node)?, node.flag("keepdims", true)?);
        in_floats(graph, node.input(0)?, |graph, x| {
            Ok(graph.lp_norm(node.op_type(), x, 2.0, &axes, keep_axes)?)
        })
    }),
    Operator::single("ReduceLogSum", REDUCE, |graph, node| {
        in_floats(graph, node.input(0)?, |graph, x| {
            let terms = widened(graph, x)?;
            let total = reduce(graph, node, Reduction::Sum, terms)?;
            Ok(graph.function(Function::Log, &[total])?)
        })
    }),
    Operator::single("ReduceLogSumExp", REDUCE, |graph, node| {
        in_floats(graph, node.input(0)?, |graph, x| reduce(graph, node, Reduction::LogSumExp, x))
    }),
    Operator::single("ReduceMax", REDUCE, |graph, node| reduce(graph, node, Reduction::Max, node.input(0)?)),
    Operator::single("ReduceMean", REDUCE, mean),
    Operator::single("ReduceMin", REDUCE, |graph, node| reduce(graph, node, Reduction::Min, node.input(0)?)),
    Operator::single("ReduceProd", REDUCE, |graph, node| {
        reduce(graph, node, Reduction::Product, node.input(0)?)
    }),
    Operator::single("ReduceSum", REDUCE, |graph, node| reduce(graph, node, Reduction::Sum, node.input(0)?)),
    Operator::single("ReduceSumSquare", REDUCE, |graph, node| sum_of(graph, node, Function::Square)),
];

fn axes(graph: &Builder, node: &Node) -> Result<Vec<i64>, Obstacle> {
    let moved = if node.op_type() == "ReduceSum" { 13 } else { 18 };
    let axes = node.moved_ints(graph, "axes", moved, 1)?.unwrap_or_default();
    let is_all = !node.flag("noop_with_empty_axes", false)? && axes.is_empty();
    Ok(if is_all { (0..graph.ty(node.input(0)?).rank() as i64).collect() } else { axes })
}

fn reduce(graph: &mut Builder, node: &Node, reduction: Reduction, x: NodeId) -> Output {
    Ok(graph.reduce(reduction, x, &axes(graph, node)?, node.flag("keepdims", true)?)?)
}

/// Applies `step` to `x` as floats, and casts the result back.
fn in_floats(graph: &mut Builder, x: NodeId, step: impl FnOnce(&mut Builder, NodeId) -> Output) -> Output {
    let dtype = graph.ty(x).dtype;
    let floats = graph.cast(x, if dtype.is_float() { dtype } else { DType::F64 })?;
    let result = step(graph, floats)?;
    Ok(graph.cast(result, dtype)?)
}

/// `sum(function(x))`, rounded once.
fn sum_of(graph: &mut Builder, node: &Node, function: Function) -> Output {
    let x = widened(graph, node.input(0)?)?;
    let terms = graph.function(function, &[x])?;
    let total = reduce(graph, node, Reduction::Sum, terms)?;
    Ok(graph.cast(total, graph.ty(node.input(0)?).dtype)?)
}

fn mean(graph: &mut Builder, node: &Node) -> Output {
    let (x, ty) = (node.input(0)?, graph.ty(node.input(0)?).clone());
    if !ty.dtype.is_integer() {
        return reduce(graph, node, Reduction::Mean, x);
    }
    let (axes, keep_axes) = (axes(graph, node)?, node.flag("keepdims", true)?);
    let along = graph.axes_among(node.op_type(), x, &axes, ty.rank())?;
    let count = element_count(&Vec::from_iter(along.into_iter().map(|axis| ty.shape[axis].clone())));
    let (sum, wide) =
        (|graph: &mut Builder, x| graph.reduce(Reduction::Sum, x, &axes, keep_axes), widest(ty.dtype));
    // No float holds every integer, and their sum may overflow. So each is divided first, and keeps its remainder.
    Ok(graph.formula([x], |[x]| {
        let (x, divisor) = (x.cast(wide), x.iota(wide, |_| count.clone()));
        let (quotients, remainders) = ((x / divisor).then(sum), (x % divisor).then(sum));
        let divisor = quotients.iota(wide, |_| count.clone());
        let (whole, rest) = (quotients + remainders / divisor, remainders % divisor);
        // The mean is cut towards zero, so a rest of the other sign takes one step away.
        let is_above = 0.0.beside(whole).less(whole) & rest.less(0.0);
        let is_below = whole.less(0.0) & 0.0.beside(rest).less(rest);
        whole.unless(is_above, whole - 1.0).unless(is_below, whole + 1.0).cast(ty.dtype)
    })?)
}

fn position(graph: &mut Builder, node: &Node, extreme: Reduction) -> Output {
    let (x, axis, keep) = (node.input(0)?, node.int("axis", 0)?, node.flag("keepdims", true)?);
    if !node.flag("select_last_index", false)? {
        return Ok(graph.reduce(extreme, x, &[axis], keep)?);
    }
    let last = &graph.shape(x)[graph.axis(node.op_type(), x, axis)?] - 1;
    let (last, flipped) = (graph.literal(&Literal::from(last), DType::I64)?, graph.flip(x, &[axis])?);
    let from_end = graph.reduce(extreme, flipped, &[axis], keep)?;
    Ok(graph.function(Function::Subtract, &[last, from_end])?)
}

/// The axes of a softmax's row. Before opset 13, they are all from `axis` on.
fn row(graph: &Builder, node: &Node) -> Result<Vec<i64>, Obstacle> {
    let (x, is_flattened) = (node.input(0)?, node.opset < 13);
    let axis = graph.axis(node.op_type(), x, node.int("axis", if is_flattened { 1 } else { -1 })?)? as i64;
    Ok((axis..if is_flattened { graph.ty(x).rank() as i64 } else { axis + 1 }).collect())
}

/// ONNX defines it by five operators, each of which rounds. In f16 its tests can tell, so it is written so.
fn softmax(graph: &mut Builder, x: NodeId, axes: &[i64]) -> Built {
    if graph.ty(x).dtype != DType::F16 {
        return graph.softmax(x, axes);
    }
    let (shape, axes) = (graph.shape(x), Vec::from_iter(axes.iter().map(|&axis| axis as usize)));
    graph.formula([x], |[x]| {
        let weights = (x - x.reduce(ReduceOp::Max, &axes).spread(&axes, &shape)).exp().widened();
        let total = weights.reduce(ReduceOp::Sum, &axes);
        // The sum of a long row may be too great for f16.
        let total = total.unless(total.less(half::f16::MAX.to_f64()), total.cast(DType::F16).widened());
        (weights * (1.0 / total).spread(&axes, &shape)).cast(DType::F16)
    })
}

fn hardmax(graph: &mut Builder, node: &Node) -> Output {
    let (x, axes) = (node.input(0)?, row(graph, node)?);
    let ty = graph.ty(x).clone();
    let along = |items: &[Expr]| Vec::from_iter(axes.iter().map(|&axis| items[axis as usize].clone()));
    if element_count(&along(&ty.shape)).high() == 0 {
        return Ok(x);
    }
    let own = graph.iota(DType::I64, &ty.shape, |index| flatten(&along(index), &along(&ty.shape)))?;
    let peak = graph.reduce(Reduction::ArgMax, x, &axes, true)?;
    let is_peak = graph.function(Function::Equal, &[own, peak])?;
    Ok(graph.cast(is_peak, ty.dtype)?)
}
