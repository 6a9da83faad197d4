//! Branches and loops. A graph has neither, so a branch is chosen and a loop is unrolled.

use wavefuse_ir::ops::{Function, Subscript};
use wavefuse_ir::{Builder, DType, Expr, GraphError, NodeId, Op, Scalar};

use super::{Operator, Output, Values};
use crate::node::fixed;
use crate::scope::Value;
use crate::{Node, Obstacle, proto};

/// The most times that a loop's body is repeated.
const MAX_STEPS: usize = 1 << 16;

const SCAN: &str =
    "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions";

pub const OPERATORS: &[Operator] = &[
    Operator::general("If", "then_branch else_branch", branch),
    Operator::general("Loop", "body", repeat),
    Operator::general("Scan", SCAN, scan).since(9),
];

pub fn tensor(value: &Value) -> Output {
    if let Value::Tensor(id) = value {
        Ok(*id)
    } else {
        Err("a tensor is needed, not a sequence or an optional".into())
    }
}

/// A number of steps that may be written out.
pub fn unrolled(steps: i64) -> Result<usize, Obstacle> {
    GraphError::limit("it is unrolled, and the number of its steps", steps.max(0) as usize, MAX_STEPS)?;
    Ok(steps.max(0) as usize)
}

fn branch(graph: &mut Builder, node: &Node) -> Values {
    let (given, condition) = (node.input(0)?, graph.reshape(node.input(0)?, &[])?);
    let [then, otherwise] = ["then_branch", "else_branch"].map(|name| node.required(name, Node::subgraph));
    let bodies = [then?, otherwise?];
    let is_decided = node.is_known(graph, given) && node.integer(graph, given).is_ok();
    if !is_decided && let Some(selected) = both_branches(graph, node, condition, bodies) {
        return Ok(selected);
    }
    node.call(graph, bodies[usize::from(node.integer(graph, given)? == 0)], Vec::new())
}

/// Both can run if their results have the same types, and neither has an index that could fail.
fn both_branches<'a>(
    graph: &mut Builder,
    node: &Node<'a>,
    condition: NodeId,
    bodies: [&'a proto::Graph; 2],
) -> Option<Vec<Value>> {
    let first = graph.node_count();
    let [yes, no] = bodies.map(|body| node.call(graph, body, Vec::new()).ok());
    let can_fail = |at| matches!(graph.node(NodeId::new(at)).op, Op::Gather { .. } | Op::Scatter { .. });
    if (first..graph.node_count()).any(can_fail) {
        return None;
    }
    let select = |pair| match pair {
        (Value::Tensor(yes), Value::Tensor(no)) if graph.ty(yes) == graph.ty(no) => {
            graph.function(Function::Select, &[condition, yes, no]).ok().map(Value::Tensor)
        }
        _ => None,
    };
    yes?.into_iter().zip(no?).map(select).collect()
}

/// Stacks each of the outputs that every step gave. Of no steps, a `trial` step shows the types.
fn stacked(
    graph: &mut Builder,
    node: &Node,
    steps: &[Vec<Value>],
    number: usize,
    axis: i64,
    is_trial: bool,
) -> Output {
    let parts = steps.iter().map(|step| Ok(graph.unsqueeze(tensor(&step[number])?, &[axis])?));
    let parts = parts.collect::<Result<Vec<NodeId>, Obstacle>>()?;
    let whole = node.concat(graph, &parts, axis)?;
    let nothing = Subscript::Range { start: None, end: Some(0.into()), step: 1 };
    Ok(if is_trial { graph.slice_axis(whole, axis, nothing)? } else { whole })
}

/// A step's outputs after the first `count`, which stay.
fn split_off(outputs: &mut Vec<Value>, count: usize) -> Values {
    if outputs.len() < count {
        return Err("its body has too few outputs".into());
    }
    Ok(outputs.split_off(count))
}

fn repeat(graph: &mut Builder, node: &Node) -> Values {
    let body = node.required("body", Node::subgraph)?;
    let limit = node.optional(0).map_or(Ok(i64::MAX), |limit| node.integer(graph, limit))?;
    let is_conditional = node.optional(1).is_some();
    let condition = node.optional(1).map_or_else(|| graph.fill(Scalar::from_bool(true), &[]), Ok)?;
    let mut state = [&[Value::Tensor(condition)], node.values().get(2..).unwrap_or_default()].concat();
    let step = |graph: &mut Builder, number: usize, state: &[Value]| {
        let number = graph.fill(Scalar::from_i128(DType::I64, number as i128), &[])?;
        let mut next = node.call(graph, body, [&[Value::Tensor(number)], state].concat())?;
        split_off(&mut next, state.len()).map(|outputs| (next, outputs))
    };
    let mut steps = Vec::new();
    while (steps.len() as i64) < limit && (!is_conditional || node.integer(graph, tensor(&state[0])?)? != 0) {
        unrolled(if is_conditional { steps.len() as i64 + 1 } else { limit })?;
        let (next, outputs) = step(graph, steps.len(), &state)?;
        state = next;
        steps.push(outputs);
    }
    let is_trial = steps.is_empty();
    if is_trial && body.output.len() > state.len() {
        steps.push(step(graph, 0, &state)?.1);
    }
    for number in 0..steps.first().map_or(0, Vec::len) {
        state.push(Value::Tensor(stacked(graph, node, &steps, number, 0, is_trial)?));
    }
    Ok(state.split_off(1))
}

fn scan(graph: &mut Builder, node: &Node) -> Values {
    let (body, mut state) = (node.required("body", Node::subgraph)?, node.values());
    let count = usize::try_from(node.required("num_scan_inputs", Node::optional_int)?).unwrap_or(0);
    if !(1..=state.len()).contains(&count) {
        return Err("`num_scan_inputs` must count some of its inputs".into());
    }
    let scanned = state.split_off(state.len() - count);
    let setting = |name: &str, number: usize| match node.ints(name)? {
        Some(values) => {
            values.get(number).copied().ok_or_else(|| Obstacle::new(format!("`{name}` is too short")))
        }
        None => Ok(0),
    };
    // Each input with its steps along the first axis, in the order in which they are taken.
    let mut inputs: Vec<NodeId> = Vec::new();
    for (number, input) in scanned.iter().enumerate() {
        let input = tensor(input)?;
        let axis = graph.axis("Scan", input, setting("scan_input_axes", number)?)? as i64;
        let others = (0..graph.ty(input).rank() as i64).filter(|&other| other != axis);
        let input = graph.permute(input, &Vec::from_iter([axis].into_iter().chain(others)))?;
        let input =
            if setting("scan_input_directions", number)? != 0 { graph.flip(input, &[0])? } else { input };
        let length = graph.shape(*inputs.first().unwrap_or(&input)).swap_remove(0);
        inputs.push(node.conform(graph, input, &[&[length], &graph.shape(input)[1..]].concat())?);
    }
    let length = fixed(&graph.shape(inputs[0])[0])?;
    unrolled(length)?;
    let mut steps = Vec::new();
    for time in 0..length.max(1) {
        let mut arguments = state.clone();
        for &input in &inputs {
            arguments.push(Value::Tensor(match length {
                0 => graph.fill(Scalar::zero(graph.ty(input).dtype), &graph.shape(input)[1..])?,
                _ => graph.slice_axis(input, 0, Subscript::At(Expr::from(time)))?,
            }));
        }
        let mut next = node.call(graph, body, arguments)?;
        steps.push(split_off(&mut next, state.len())?);
        state = if length == 0 { state } else { next };
    }
    for number in 0..steps[0].len() {
        let axis = setting("scan_output_axes", number)?;
        let output = stacked(graph, node, &steps, number, axis, length == 0)?;
        let is_reversed = setting("scan_output_directions", number)? != 0;
        state.push(Value::Tensor(if is_reversed { graph.flip(output, &[axis])? } else { output }));
    }
    Ok(state)
}
