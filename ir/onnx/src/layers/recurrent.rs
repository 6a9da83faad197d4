//! Recurrences. A graph has no loops, so their steps are written out, and the length must be fixed.

use wavefuse_ir::ops::{Built, Function, Reduction, Tracer};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::attention::{join_heads, split_heads};
use super::{broadcasting, count, counted, item, part, shape_of};
use crate::node::fixed;
use crate::operators::unrolled;
use crate::{Node, Obstacle, Operator, Outputs};

macro_rules! attributes {
    ($more:literal) => {
        concat!("activations clip direction=forward|reverse|bidirectional hidden_size layout", $more)
    };
}

pub const OPERATORS: &[Operator] = &[
    Operator::new("GRU", attributes!(" linear_before_reset"), |graph, node| network(graph, node, &GRU)),
    Operator::new("LSTM", attributes!(" input_forget"), |graph, node| network(graph, node, &LSTM)),
    Operator::new(
        "LinearAttention",
        "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta v_num_heads",
        linear_attention,
    ),
    Operator::new("RNN", attributes!(""), |graph, node| network(graph, node, &RNN)),
];

/// The results of all steps along a new axis. Each has the type of `like`, which matters if there are none.
fn stacked(graph: &mut Builder, results: &[NodeId], axis: usize, like: NodeId) -> Built {
    if !results.is_empty() {
        return graph.stack(results, axis as i64);
    }
    let one = graph.unsqueeze(like, &[axis as i64])?;
    part(graph, one, axis as i64, [0.into(), 0.into()])
}

/// A kind of recurrent network.
struct Kind {
    gates: i64,
    states: usize,
    activations: &'static [&'static str],
    /// The next states, from the input's share of the gates and the states.
    step: fn(&mut Builder, &Cell<'_>, NodeId, &[NodeId]) -> Outputs,
}

const RNN: Kind = Kind { gates: 1, states: 1, activations: &["Tanh"], step: plain_step };
const GRU: Kind = Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gated_step };
const LSTM: Kind = Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: memory_step };

/// What one direction's steps share.
struct Cell<'a> {
    node: &'a Node<'a>,
    /// `[hidden, gates * hidden]`.
    weight: NodeId,
    bias: NodeId,
    peepholes: Option<NodeId>,
    hidden: Expr,
    activations: &'a [Function],
    clip: Option<f64>,
}

impl Cell<'_> {
    /// The columns of so many gates, from the `first`.
    fn gates(&self, graph: &mut Builder, x: NodeId, first: i64, count: i64) -> Built {
        part(graph, x, -1, [&self.hidden * first, &self.hidden * (first + count)])
    }

    /// The share that `state` has in these gates.
    fn recur(&self, graph: &mut Builder, state: NodeId, first: i64, count: i64) -> Built {
        let (weight, bias) =
            (self.gates(graph, self.weight, first, count)?, self.gates(graph, self.bias, first, count)?);
        let product = graph.matmul(state, weight)?;
        graph.function(Function::Add, &[product, bias])
    }

    fn gate<'t>(&self, x: Tracer<'t>, number: i64) -> Tracer<'t> {
        x.then(|graph, x| self.gates(graph, x, number, 1))
    }

    fn activate<'t>(&self, number: usize, x: Tracer<'t>) -> Tracer<'t> {
        let x = self.clip.map_or(x, |clip| x.max(-clip).min(clip));
        x.then(|graph, x| graph.function(self.activations[number], &[x]))
    }
}

fn plain_step(graph: &mut Builder, cell: &Cell<'_>, input: NodeId, states: &[NodeId]) -> Outputs {
    let recurred = cell.recur(graph, states[0], 0, 1)?;
    Ok(vec![graph.formula([input, recurred], |[input, recurred]| cell.activate(0, input + recurred))?])
}

fn gated_step(graph: &mut Builder, cell: &Cell<'_>, input: NodeId, states: &[NodeId]) -> Outputs {
    let resets_product = cell.node.flag("linear_before_reset", false)?;
    let recurred = cell.recur(graph, states[0], 0, 2 + i64::from(resets_product))?;
    Ok(vec![graph.formula([input, recurred, states[0]], |[input, recurred, state]| {
        let [update, reset] = [0, 1].map(|k| cell.activate(0, cell.gate(input, k) + cell.gate(recurred, k)));
        let remembered = match resets_product {
            true => reset * cell.gate(recurred, 2),
            false => (reset * state).then(|graph, state| cell.recur(graph, state, 2, 1)),
        };
        (1.0 - update) * cell.activate(1, cell.gate(input, 2) + remembered) + update * state
    })?])
}

fn memory_step(graph: &mut Builder, cell: &Cell<'_>, input: NodeId, states: &[NodeId]) -> Outputs {
    let (is_coupled, recurred) =
        (cell.node.flag("input_forget", false)?, cell.recur(graph, states[0], 0, 4)?);
    let sums = graph.function(Function::Add, &[input, recurred])?;
    // The gates are in the order input, output, forget, cell.
    let opening = |graph: &mut Builder, number: i64, memory: NodeId| {
        let mut sum = cell.gates(graph, sums, number, 1)?;
        if let Some(peepholes) = cell.peepholes {
            let peephole = cell.gates(graph, peepholes, number, 1)?;
            sum = broadcasting(graph, cell.node, [sum, peephole, memory], |[sum, peephole, memory]| {
                sum + peephole * memory
            })?;
        }
        graph.formula([sum], |[sum]| cell.activate(0, sum))
    };
    let operands = [sums, opening(graph, 0, states[1])?, opening(graph, 2, states[1])?, states[1]];
    let memory = graph.formula(operands, |[sums, admit, keep, memory]| {
        (if is_coupled { 1.0 - admit } else { keep }) * memory + admit * cell.activate(1, cell.gate(sums, 3))
    })?;
    let (output, shown) = (opening(graph, 1, memory)?, graph.function(cell.activations[2], &[memory])?);
    Ok(vec![graph.function(Function::Multiply, &[output, shown])?, memory])
}

fn activations(node: &Node, kind: &Kind, directions: usize) -> Result<Vec<Function>, Obstacle> {
    let mut names = node.strings("activations")?.unwrap_or_else(|| kind.activations.repeat(directions));
    names.truncate(directions * kind.activations.len());
    let function = |name: &str| {
        let known = [Function::Sigmoid, Function::Tanh, Function::Relu, Function::Softplus];
        let found = known.into_iter().find(|function| function.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Obstacle::new(format!("the activation `{name}` is not implemented")))
    };
    counted("activations", names, directions * kind.activations.len())?.into_iter().map(function).collect()
}

fn network(graph: &mut Builder, node: &Node, kind: &Kind) -> Outputs {
    let (is_batch_first, direction) = (node.flag("layout", false)?, node.string("direction", "forward")?);
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let (activations, dtype) = (activations(node, kind, directions)?, graph.ty(node.input(0)?).dtype);
    // They do not count as read if there are no steps.
    _ = (node.flag("linear_before_reset", false)?, node.flag("input_forget", false)?);
    let swapped = |graph: &mut Builder, x| if is_batch_first { graph.transpose(x, 0, 1) } else { Ok(x) };
    let x = swapped(graph, node.input(0)?)?;
    let ([length, batch, width], [.., hidden]) =
        (shape_of(graph, node, x)?, shape_of::<3>(graph, node, node.input(2)?)?);
    let hidden = node.optional_int("hidden_size")?.map_or(hidden, Expr::from);
    let (x, steps, gates) =
        (graph.cast(x, dtype.widened())?, unrolled(fixed(&length)?)?, &hidden * kind.gates);
    let lengths =
        node.optional(4).map(|lengths| graph.reshape(lengths, &[batch.clone(), 1.into()])).transpose()?;

    let mut results = vec![Vec::new(); 1 + kind.states];
    for (side, activations) in activations.chunks(kind.activations.len()).enumerate() {
        // This direction's part of an input, or zeros.
        let own = |graph: &mut Builder, input: Option<NodeId>, shape: &[Expr]| {
            let Some(input) = input else { return Ok(graph.fill(Scalar::zero(dtype.widened()), shape)?) };
            let input = node.conform(graph, input, &[&[(directions as i64).into()], shape].concat())?;
            let input = item(graph, input, 0, side)?;
            Ok::<_, Obstacle>(graph.cast(input, dtype.widened())?)
        };
        let input_weight = own(graph, Some(node.input(1)?), &[gates.clone(), width.clone()])?;
        let weight = own(graph, node.optional(2), &[gates.clone(), hidden.clone()])?;
        let biases = own(graph, node.optional(3), &[&gates * 2])?;
        let cell = Cell {
            node,
            weight: graph.transpose(weight, 0, 1)?,
            bias: part(graph, biases, 0, [gates.clone(), &gates * 2])?,
            peepholes: node.optional(7).map(|all| own(graph, Some(all), &[&hidden * 3])).transpose()?,
            hidden: hidden.clone(),
            activations,
            clip: node.optional_float("clip")?,
        };
        let inputs = Cell {
            weight: graph.transpose(input_weight, 0, 1)?,
            bias: biases,
            hidden: hidden.clone(),
            ..cell
        }
        .recur(graph, x, 0, kind.gates)?;
        let initial = |position| {
            let state = node.optional(position).map(|state| swapped(graph, state)).transpose()?;
            own(graph, state, &[batch.clone(), hidden.clone()])
        };
        let mut states = (5..5 + kind.states).map(initial).collect::<Outputs>()?;

        let mut outputs = vec![states[0]; steps];
        for turn in 0..steps {
            let time = if side == 1 || direction == "reverse" { steps - 1 - turn } else { turn };
            let input = item(graph, inputs, 0, time)?;
            let mut next = (kind.step)(graph, &cell, input, &states)?;
            outputs[time] = next[0];
            if let Some(lengths) = lengths {
                let is_over = graph.formula([lengths], |[lengths]| lengths.less_equal(time as f64))?;
                outputs[time] =
                    broadcasting(graph, node, [next[0], is_over], |[x, is_over]| x.unless(is_over, 0.0))?;
                for (next, &state) in next.iter_mut().zip(&states) {
                    *next = graph.function(Function::Select, &[is_over, state, *next])?;
                }
            }
            states = next;
        }
        results[0].push(stacked(graph, &outputs, usize::from(is_batch_first), states[0])?);
        results[1..].iter_mut().zip(states).for_each(|(sides, state)| sides.push(state));
    }
    let joined = |(number, sides): (usize, &Vec<NodeId>)| {
        let all = graph.stack(sides, i64::from(number == 0) + i64::from(is_batch_first))?;
        Ok(graph.cast(all, dtype)?)
    };
    results.iter().enumerate().map(joined).collect()
}

fn linear_attention(graph: &mut Builder, node: &Node) -> Outputs {
    let [query_heads, key_heads] =
        ["q_num_heads", "kv_num_heads"].map(|name| count(graph, name, node.int(name, 0)?));
    let (query_heads, key_heads, rule) =
        (query_heads?, key_heads?, node.string("update_rule", "gated_delta")?);
    let heads = match node.int("v_num_heads", 0)? {
        0 => key_heads.clone(),
        heads => count(graph, "v_num_heads", heads)?,
    };
    // The size of a chunk is a hint that changes no result.
    node.optional_int("chunk_size")?;
    let ([batch, length, packed], output_heads) =
        (shape_of(graph, node, node.input(0)?)?, query_heads.maximum(&heads));
    // An input as `[batch, wanted heads, length, width]`.
    let read = |graph: &mut Builder, position: usize, own: &Expr, wanted: &Expr| {
        let [.., packed] = shape_of::<3>(graph, node, node.input(position)?)?;
        let x =
            node.conform(graph, node.input(position)?, &[batch.clone(), length.clone(), packed.clone()])?;
        let x = split_heads(graph, node, x, &own.minimum(packed.maximum(1)))?;
        let x = graph.repeat_evenly(x, 1, wanted)?;
        Ok::<_, Obstacle>(graph.cast(x, DType::F32)?)
    };
    let query = read(graph, 0, &query_heads, &output_heads)?;
    let (key, value) = (read(graph, 1, &key_heads, &heads)?, read(graph, 2, &heads, &heads)?);
    let decay = rule.contains("gated").then(|| read(graph, 4, &heads, &heads)).transpose()?;
    let rate = rule.contains("delta").then(|| read(graph, 5, &heads, &heads)).transpose()?;

    let (shape, past) =
        ([batch.clone(), heads, packed / query_heads, graph.ty(value).shape[3].clone()], node.optional(3));
    let (dtype, zeros) = (graph.ty(node.input(0)?).dtype, graph.fill(Scalar::zero(DType::F32), &shape)?);
    let state_dtype = past.map_or(dtype, |past| graph.ty(past).dtype);
    let state = node.conform(graph, past.unwrap_or(zeros), &shape)?;
    let mut states = vec![graph.cast(state, DType::F32)?];
    for time in 0..unrolled(fixed(&length)?)? {
        // This step's vectors, as columns or as rows of the state.
        let now =
            |graph: &mut Builder, x, axis| item(graph, x, 2, time).and_then(|x| graph.unsqueeze(x, &[axis]));
        let (mut state, key, mut update) = (states[time], now(graph, key, 3)?, now(graph, value, 2)?);
        if let Some(decay) = decay {
            let decay = now(graph, decay, 3)?;
            state = broadcasting(graph, node, [state, decay], |[state, decay]| state * decay.exp())?;
        }
        if let Some(rate) = rate {
            let operands = [now(graph, rate, 3)?, update, recalled(graph, state, key, true)?];
            update =
                broadcasting(graph, node, operands, |[rate, value, recalled]| rate * (value - recalled))?;
        }
        states.push(broadcasting(graph, node, [state, key, update], |[state, key, update]| {
            state + key * update
        })?);
    }

    let (present, history) = (states[states.len() - 1], stacked(graph, &states[1..], 1, zeros)?);
    let recall = |(time, &state): (usize, &NodeId)| {
        let (state, query) = (graph.repeat_evenly(state, 1, &output_heads)?, item(graph, query, 2, time)?);
        let query = graph.unsqueeze(query, &[3])?;
        recalled(graph, state, query, false)
    };
    let outputs = states[1..].iter().enumerate().map(recall).collect::<Result<Vec<_>, _>>()?;
    let like = graph.fill(Scalar::zero(DType::F32), &[batch, output_heads, shape[3].clone()])?;
    let (output, scale) = (stacked(graph, &outputs, 2, like)?, node.float("scale", 0.0)?);
    let output = graph.formula([output], |[x]| {
        if scale == 0.0 { x * x.iota(DType::F32, |_| shape[2].clone()).rsqrt() } else { x * scale }
            .cast(dtype)
    })?;
    Ok(vec![
        join_heads(graph, node, output)?,
        graph.cast(present, state_dtype)?,
        graph.cast(history, state_dtype)?,
    ])
}

/// The rows of each head's state, weighted by a column and summed.
fn recalled(graph: &mut Builder, state: NodeId, column: NodeId, keep_axis: bool) -> Built {
    let weighted = graph.function(Function::Multiply, &[state, column])?;
    graph.reduce(Reduction::Sum, weighted, &[2], keep_axis)
}
