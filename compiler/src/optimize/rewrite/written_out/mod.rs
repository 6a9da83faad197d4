//! Norms, softmaxes and GELU that a front end wrote out operator by operator.
//!
//! In f16 or bf16 each of those operators rounds, and a square overflows from 256 on. So a recognised form is worked
//! in f32 and rounded once, as the operator library's function is. In f32 and f64 it keeps its operators, divisions
//! included. In every type, the layer norm of a constant row becomes exactly 0, and a log-softmax keeps its small
//! logarithms.
//!
//! These rules run once, on the graph, before the e-graph is built. The wider form is chosen for its accuracy, and
//! extraction by cost would never take it.

mod constant_rows;
mod decided;
mod gelu;
mod log_softmax;
mod rows;

use std::collections::HashMap;

use wavefuse_ir::index::{Atom, axes};
use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, DType, Expr, Graph, GraphError, MapOp, Node, NodeId, Op, ReduceOp, TensorType};

use constant_rows::Statistics;
use rows::Rows;

/// The most operators in one form. The longest that exporters write has about 30, with its views and casts.
const MAX_STEPS: usize = 64;

/// A written-out function.
struct Form {
    kind: Kind,
    /// Its argument.
    x: NodeId,
    /// Its nodes in order, so the result is the last. Whatever else they read is an operand of the function.
    steps: Vec<NodeId>,
}

#[derive(Clone, Copy)]
enum Kind {
    Norm,
    /// A softmax or its logarithm. If the row's greatest element is subtracted, the sum is from 1 to the row's length.
    Softmax {
        subtracts_peak: bool,
    },
    Gelu,
}

/// The graph with each written-out form restated, and with work on broadcast tensors done before
/// they are broadcast. A step of a form that has other users too keeps its written value for them.
pub fn restate(graph: &Graph) -> Graph {
    // A graph that would grow past its limits stays as it was written.
    rebuild(graph).unwrap_or_else(|_| graph.clone())
}

fn rebuild(graph: &Graph) -> Result<Graph, GraphError> {
    let mut rebuilt = Rebuilt { builder: super::builder_for(graph)?, nodes: Vec::new(), is_changed: false };
    let (rows, mut is_gelu) = (Rows::new(graph), Vec::new());
    for (id, Node { op, ty }) in graph.nodes() {
        let gelu = gelu::ending_at(graph, id, &is_gelu);
        is_gelu.push(gelu.is_some());
        rebuilt.builder.stand_for(graph, id);
        let new = match gelu.or_else(|| rows.ending_at(id)) {
            Some(form) => rebuilt.add_form(graph, &form)?,
            None => rebuilt.add(op.with_operands(|operand| rebuilt.nodes[operand.index()]), ty.clone())?,
        };
        rebuilt.nodes.push(new);
    }
    if !rebuilt.is_changed {
        return Ok(graph.clone());
    }
    let names = graph.signature().outputs.iter().map(|output| output.name.as_str());
    let outputs = graph.outputs().iter().map(|output| rebuilt.nodes[output.index()]);
    Ok(rebuilt.builder.finish_open(names.zip(outputs)))
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether a node is a view that only adds axes to `source`, or repeats it along them.
fn is_broadcast(view: &Op, source: &TensorType) -> bool {
    let Op::View { index, fill: None, .. } = view else { return false };
    let varying = index.iter().zip(&source.shape).filter(|(_, extent)| extent.as_constant() != Some(1));
    let axes = varying.map(|(position, extent)| match position.as_atom()? {
        Atom::Variable(axis, own_extent) if own_extent == extent => Some(*axis),
        _ => None,
    });
    axes.collect::<Option<Vec<_>>>().is_some_and(|axes| axes.is_sorted_by(|a, b| a < b))
}

/// For each element of a tensor of this shape, the index of its row in a reduction along the `reduced` axes.
fn row_index(shape: &[Expr], reduced: &[usize]) -> Vec<Expr> {
    let positions = axes(shape).into_iter().enumerate();
    positions.filter(|(axis, _)| !reduced.contains(axis)).map(|(_, position)| position).collect()
}

/// The new graph, so far.
struct Rebuilt {
    builder: Builder,
    /// What stands for each node of the written graph.
    nodes: Vec<NodeId>,
    is_changed: bool,
}

impl Rebuilt {
    /// Adds a form's steps in f32 or wider, and rounds the result to the type that it had.
    fn add_form(&mut self, graph: &Graph, form: &Form) -> Built {
        self.is_changed = true;
        let result = form.steps[form.steps.len() - 1];
        let (dtype, wide_dtype) = (graph[result].ty.dtype, graph[result].ty.dtype.widened());
        let mut statistics = Statistics::new(self.cast(self.nodes[form.x.index()], wide_dtype)?);
        let mut wide: HashMap<NodeId, NodeId> = HashMap::new();
        for &step in &form.steps {
            let Node { op, ty } = &graph[step];
            self.builder.stand_for(graph, step);
            for operand in op.operands() {
                if !form.steps.contains(&operand) {
                    wide.insert(operand, self.cast(self.nodes[operand.index()], wide_dtype)?);
                }
            }
            let op = match op.with_operands(|operand| wide[&operand]) {
                Op::Map(MapOp::Cast(_), source) => Op::Map(MapOp::Cast(wide_dtype), source),
                Op::Map(MapOp::Div, pair) if is_half(dtype) => match self.reciprocal(pair[1], form.kind)? {
                    Some(factor) => Op::Map(MapOp::Mul, vec![pair[0], factor]),
                    None => Op::Map(MapOp::Div, pair),
                },
                other => other,
            };
            let mut added = self.add(op, TensorType::new(wide_dtype, &ty.shape))?;
            if matches!(form.kind, Kind::Norm) {
                added = statistics.exact(&mut self.builder, added)?;
            }
            wide.insert(step, added);
        }
        let restated = log_softmax::restated(&mut self.builder, wide[&result])?;
        self.cast(restated, dtype)
    }

    /// The reciprocal of a divisor that many elements share, where it cannot leave the range of f32. A multiplication is
    /// much cheaper than a division, and its error is thousands of times smaller than the rounding to 16 bits.
    fn reciprocal(&mut self, divisor: NodeId, kind: Kind) -> Result<Option<NodeId>, GraphError> {
        let Node { op, ty } = self.builder.node(divisor).clone();
        match (op, kind) {
            (Op::View { source, index, fill: None }, _) => {
                let source = self.reciprocal(source, kind)?;
                source.map(|source| self.add(Op::View { source, index, fill: None }, ty)).transpose()
            }
            (Op::Map(MapOp::Sqrt, variance), Kind::Norm) => {
                self.add(Op::Map(MapOp::Rsqrt, variance), ty).map(Some)
            }
            (Op::Reduce { op: ReduceOp::Sum, .. }, Kind::Softmax { subtracts_peak: true })
            | (Op::Fill(_), Kind::Gelu) => {
                self.builder.formula([divisor], |[divisor]| 1.0 / divisor).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn cast(&mut self, source: NodeId, dtype: DType) -> Built {
        let ty = TensorType::new(dtype, &self.builder.ty(source).shape);
        self.add(Op::Map(MapOp::Cast(dtype), vec![source]), ty)
    }

    fn add(&mut self, op: Op, ty: TensorType) -> Built {
        match decided::simplified(&mut self.builder, &op, &ty).or_else(|| self.before_broadcast(&op, &ty)) {
            Some(simpler) => {
                self.is_changed = true;
                simpler
            }
            None => self.builder.add(Node { op, ty }),
        }
    }

    /// A map of numbers, and of tensors that are all repeated alike, is worked out before they are repeated: once for
    /// each row's statistic, or for each element of a mask. Exact.
    fn before_broadcast(&mut self, op: &Op, ty: &TensorType) -> Option<Built> {
        let Op::Map(map, operands) = op else { return None };
        let builder = &mut self.builder;
        let repeated = |operand: NodeId| match &builder.node(operand).op {
            view @ Op::View { source, index, .. } if is_broadcast(view, builder.ty(*source)) => {
                let is_smaller = builder.ty(*source).elements() != ty.elements();
                is_smaller.then(|| (builder.shape(*source), index.clone()))
            }
            _ => None,
        };
        let repetition = operands.iter().find_map(|&operand| repeated(operand))?;
        let is_number = |operand: NodeId| matches!(builder.node(operand).op, Op::Fill(_));
        if !operands
            .iter()
            .all(|&operand| is_number(operand) || repeated(operand).as_ref() == Some(&repetition))
        {
            return None;
        }
        let (shape, index) = repetition;
        let sources = operands.iter().map(|&operand| match builder.node(operand).op {
            Op::View { source, .. } => Ok(source),
            Op::Fill(value) => builder.fill(value, &shape),
            _ => unreachable!("each operand is a view or a number"),
        });
        let mapped = sources.collect::<Result<Vec<_>, _>>().and_then(|sources| builder.map(*map, &sources));
        Some(mapped.and_then(|mapped| builder.view(mapped, &ty.shape, None, |_| index)))
    }
}
