//! The losses of classifiers.

use wavefuse_ir::ops::{Function, Literal, Reduction};
use wavefuse_ir::{Builder, DType, NodeId, Scalar};

use crate::{Node, Operator, Output, Outputs};

const ATTRIBUTES: &str = "ignore_index reduction=none|sum|mean";

pub const OPERATORS: &[Operator] = &[
    Operator::single("NegativeLogLikelihoodLoss", ATTRIBUTES, |graph, node| {
        loss(graph, node, node.input(0)?)
    }),
    Operator::new("SoftmaxCrossEntropyLoss", ATTRIBUTES, cross_entropy),
];

fn cross_entropy(graph: &mut Builder, node: &Node) -> Outputs {
    let dtype = graph.ty(node.input(0)?).dtype;
    let scores = graph.cast(node.input(0)?, dtype.widened())?;
    let logarithms = graph.log_softmax(scores, &[1])?;
    Ok(vec![loss(graph, node, logarithms)?, graph.cast(logarithms, dtype)?])
}

fn loss(graph: &mut Builder, node: &Node, logarithms: NodeId) -> Output {
    let (dtype, mut shape) = (graph.ty(node.input(0)?).dtype, graph.shape(logarithms));
    shape.remove(graph.axis(node.op_type(), logarithms, 1)?);
    let labels = node.conform(graph, node.input(1)?, &shape)?;
    let labels = graph.cast(labels, DType::I64)?;
    let is_ignored = match node.optional_int("ignore_index")? {
        Some(label) => {
            let label = graph.literal(&Literal::Integer(label.into()), DType::I64)?;
            graph.function(Function::Equal, &[labels, label])?
        }
        None => graph.fill(Scalar::zero(DType::Bool), &shape)?,
    };
    // The label that is ignored need not be a class.
    let labels =
        graph.formula([labels, is_ignored], |[labels, is_ignored]| labels.unless(is_ignored, 0.0))?;
    let weights = match node.optional(2) {
        Some(weights) => graph.gather(weights, labels, 0)?,
        None => graph.fill(Scalar::one(dtype), &shape)?,
    };
    let labels = graph.unsqueeze(labels, &[1])?;
    let picked = graph.take_along_axis(logarithms, labels, 1)?;
    let picked = graph.squeeze(picked, &[1])?;

    let (reduction, axes) = (node.string("reduction", "mean")?, Vec::from_iter(0..shape.len() as i64));
    let sum = |graph: &mut Builder, x| graph.reduce(Reduction::Sum, x, &axes, false);
    Ok(graph.formula([picked, weights, is_ignored], |[picked, weights, is_ignored]| {
        let losses = (-picked.widened() * weights.widened()).unless(is_ignored, 0.0);
        let reduced = match reduction {
            "none" => losses,
            "sum" => losses.then(sum),
            _ => losses.then(sum) / weights.widened().unless(is_ignored, 0.0).then(sum),
        };
        reduced.cast(dtype)
    })?)
}
