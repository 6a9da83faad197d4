//! Sequences and optionals within a model. Their lengths and positions are known at import.

use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::control::{tensor, unrolled};
use super::movement::split_into;
use super::{Operator, Outputs, Values};
use crate::node::fixed;
use crate::proto::AttributeType;
use crate::scope::Value;
use crate::{Node, Obstacle};

pub const OPERATORS: &[Operator] = &[
    Operator::single("ConcatFromSequence", "axis new_axis", |graph, node| {
        let (axis, mut parts) = (node.required("axis", Node::optional_int)?, sequence(node)?);
        if node.flag("new_axis", false)? {
            parts = parts.into_iter().map(|part| graph.unsqueeze(part, &[axis])).collect::<Result<_, _>>()?;
        }
        node.concat(graph, &parts, axis)
    }),
    Operator::general("Optional", "type", |_, node| {
        node.attribute("type", AttributeType::Type)?;
        Ok(vec![node.value(0).clone()])
    }),
    Operator::general("OptionalGetElement", "", |_, node| match node.value(0) {
        Value::Absent => Err("its optional is empty".into()),
        value => Ok(vec![value.clone()]),
    }),
    Operator::single("OptionalHasElement", "", |graph, node| {
        Ok(graph.fill(Scalar::from_bool(*node.value(0) != Value::Absent), &[])?)
    }),
    Operator::single("SequenceAt", "", |graph, node| {
        let items = sequence(node)?;
        Ok(items[position(node.integer(graph, node.input(1)?)?, items.len(), items.len())?])
    }),
    Operator::general("SequenceConstruct", "", |_, node| Ok(vec![Value::Sequence(node.inputs())])),
    Operator::general("SequenceEmpty", "dtype", |_, node| {
        node.dtype("dtype").map(|_| vec![Value::Sequence(Vec::new())])
    }),
    Operator::general("SequenceErase", "", |graph, node| {
        let mut items = sequence(node)?;
        let asked = node.optional(1).map_or(Ok(-1), |asked| node.integer(graph, asked))?;
        items.remove(position(asked, items.len(), items.len())?);
        Ok(vec![Value::Sequence(items)])
    }),
    Operator::general("SequenceInsert", "", |graph, node| {
        let mut items = sequence(node)?;
        let asked = node.optional(2).map_or(Ok(items.len() as i64), |asked| node.integer(graph, asked))?;
        items.insert(position(asked, items.len(), items.len() + 1)?, node.input(1)?);
        Ok(vec![Value::Sequence(items)])
    }),
    Operator::single("SequenceLength", "", |graph, node| {
        Ok(graph.fill(Scalar::from_i128(DType::I64, sequence(node)?.len() as i128), &[])?)
    }),
    Operator::general("SequenceMap", "body", map),
    Operator::general("SplitToSequence", "axis keepdims", |graph, node| {
        Ok(vec![Value::Sequence(split(graph, node)?)])
    }),
];

fn sequence(node: &Node) -> Outputs {
    if let Value::Sequence(items) = node.value(0) {
        Ok(items.clone())
    } else {
        Err("it needs a sequence".into())
    }
}

/// A position that may count from the end of `length` items, and must lie below `limit`.
fn position(asked: i64, length: usize, limit: usize) -> Result<usize, Obstacle> {
    let position = usize::try_from(if asked < 0 { asked + length as i64 } else { asked }).ok();
    Ok(position
        .filter(|&at| at < limit)
        .ok_or_else(|| format!("a sequence of {length} has no position {asked}"))?)
}

fn map(graph: &mut Builder, node: &Node) -> Values {
    let (body, length) = (node.required("body", Node::subgraph)?, sequence(node)?.len());
    let mut outputs: Vec<Vec<NodeId>> = vec![Vec::new(); body.output.len()];
    let inputs = node.values();
    for at in 0..length {
        let argument = |input: &Value| match input {
            Value::Sequence(items) if items.len() == length => Ok(Value::Tensor(items[at])),
            other => tensor(other).map(Value::Tensor),
        };
        let results = node.call(graph, body, inputs.iter().map(argument).collect::<Values>()?)?;
        for (output, result) in outputs.iter_mut().zip(&results) {
            output.push(tensor(result)?);
        }
    }
    Ok(outputs.into_iter().map(Value::Sequence).collect())
}

fn split(graph: &mut Builder, node: &Node) -> Outputs {
    let (x, asked, keeps_axis) = (node.input(0)?, node.optional(1), node.flag("keepdims", true)?);
    let axis = graph.axis("SplitToSequence", x, node.int("axis", 0)?)?;
    if let Some(lengths) = asked.filter(|&lengths| graph.ty(lengths).rank() > 0) {
        return split_into(graph, x, axis, node.sizes(graph, lengths)?);
    }
    let (extent, length) =
        (fixed(&graph.shape(x)[axis])?, asked.map_or(Ok(1), |asked| node.integer(graph, asked))?);
    if length < 1 {
        return Err("its parts need a length of 1 or more".into());
    }
    unrolled(extent / length)?;
    let lengths = (0..extent).step_by(length as usize).map(|first| Expr::from(length.min(extent - first)));
    let parts = split_into(graph, x, axis, lengths.collect())?;
    if keeps_axis || asked.is_some() {
        return Ok(parts);
    }
    parts.into_iter().map(|part| Ok(graph.squeeze(part, &[axis as i64])?)).collect()
}
