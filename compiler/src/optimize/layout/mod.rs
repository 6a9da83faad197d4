//! Chooses the order in which the tensors between convolutions are stored: with their channels last.
//!
//! A convolution is written as an implicit GEMM, `weights @ windows`, where `windows` is a view of the image. That
//! gives channels first (NCHW), where each lane gathers the elements of a window one by one. Transposed, as
//! `windows.T @ weights.T` with the channel as the depth's fastest part, it gives channels last (NHWC), and both
//! operands are read in whole vectors. The maps and reductions that follow keep the layout of what they read, and
//! every node is shown to its users through a view, so the graph means what it did.

use std::cmp::Reverse;
use std::collections::HashSet;

use wavefuse_ir::index::{Atom, axes, flatten};
use wavefuse_ir::{Builder, Expr, Graph, GraphError, MapOp, Node, NodeId, Op, Scalar, TensorType};

use super::rewrite;
use crate::permissions::Permissions;

type Built = Result<NodeId, GraphError>;

/// The most elements of one channel's window for which the depth is reordered. It bounds the search for the
/// window's size, and allows filters of nearly 32 by 32.
const MAX_WINDOW: i64 = 1024;
/// How many views may lie between a node and the stored one that it shows. The builder merges most views of views,
/// so chains are short: padded ones stay apart.
const MAX_VIEWS: usize = 3;

/// The same graph, with its tensors in the layouts that suit it.
pub fn choose(graph: Graph, permissions: Permissions) -> Graph {
    if permissions.channels_last { channels_last(&graph).unwrap_or(graph) } else { graph }
}

/// The graph with channels last, if it has a convolution that feeds another.
fn channels_last(graph: &Graph) -> Option<Graph> {
    let known = graph.known_at_load();
    // Whether a GEMM has one matrix of weights on its left, for the whole batch, and none on its right.
    let has_weights = |id: NodeId| {
        let Op::Contract { left, right } = graph[id].op else { return false };
        let (ty, rank) = (&graph[left].ty, graph[left].ty.rank());
        let Some(batch) = rank.checked_sub(2) else { return false };
        let is_matrix = match &graph[left].op {
            _ if ty.shape[..batch].iter().all(|extent| *extent == 1.into()) => known[left.index()],
            Op::View { source, index, fill: None } if rank == graph[right].ty.rank() => {
                let is_shared = |axis| !index.iter().any(|at| at.uses_variable(axis));
                known[source.index()] && (0..batch as u32).all(is_shared)
            }
            _ => false,
        };
        is_matrix && rank >= graph[right].ty.rank() && !known[right.index()]
    };
    let mut feeds_gemm = HashSet::new();
    for (id, node) in graph.nodes().rev() {
        match &node.op {
            Op::Contract { right, .. } if has_weights(id) => {
                feeds_gemm.insert(*right);
            }
            Op::Map(..) | Op::View { .. } | Op::Reduce { .. } if feeds_gemm.contains(&id) => {
                feeds_gemm.extend(node.op.operands());
            }
            _ => {}
        }
    }
    let starts =
        |id| has_weights(id) && feeds_gemm.contains(&id) && is_windowed(&graph[graph[id].op.operands()[1]]);
    graph.nodes().find(|&(id, _)| starts(id))?;

    let mut reorderer = Reorderer { builder: rewrite::builder_for(graph).ok()?, reordered: HashSet::new() };
    let mut built: Vec<NodeId> = Vec::new();
    for (id, Node { op, ty }) in graph.nodes() {
        let node = Node { op: op.with_operands(|operand| built[operand.index()]), ty: ty.clone() };
        reorderer.builder.stand_for(graph, id);
        let added = match node.op {
            Op::Contract { left, right }
                if starts(id) || has_weights(id) && reorderer.strides(right).is_some() =>
            {
                reorderer.transposed_gemm(left, right, ty)
            }
            _ => reorderer.following(node),
        };
        // A form that is past one of the graph's limits is no improvement.
        built.push(added.ok()?);
    }
    let outputs = graph.signature().outputs.iter().zip(graph.outputs());
    Some(reorderer.builder.finish_open(outputs.map(|(output, id)| (output.name.as_str(), built[id.index()]))))
}

/// Whether a matrix is a view of sliding windows: its rows and its columns both move along one axis of its source.
fn is_windowed(Node { op, ty }: &Node) -> bool {
    let last = ty.rank() as u32 - 1;
    matches!(op, Op::View { index, .. } if index.iter().any(|at| at.uses_variable(last - 1) && at.uses_variable(last)))
}

struct Reorderer {
    builder: Builder,
    /// The nodes that are stored in an order of our choosing.
    reordered: HashSet<NodeId>,
}

impl Reorderer {
    /// How far a step along an axis of `id` goes in memory, if it is a view of a reordered node.
    fn strides(&self, mut id: NodeId) -> Option<impl Fn(usize, i64) -> u64 + use<>> {
        let mut at = axes(&self.builder.ty(id).shape);
        for _ in 0..MAX_VIEWS {
            let Op::View { source, index, .. } = &self.builder.node(id).op else { break };
            (id, at) = (*source, index.iter().map(|inner| inner.at(&at)).collect());
        }
        let offset = self.reordered.contains(&id).then(|| flatten(&at, &self.builder.ty(id).shape))?;
        Some(move |axis: usize, step: i64| {
            let after = |step: i64| {
                offset.evaluate_with(&|leaf| match leaf {
                    Atom::Variable(id, _) => step * i64::from(*id as usize == axis),
                    _ => Expr::from(leaf.clone()).estimate() as i64,
                })
            };
            after(step).abs_diff(after(0))
        })
    }

    /// The axes of `id` from the slowest to the fastest, if it shows a reordered node and is no broadcast.
    fn order(&self, id: NodeId) -> Option<Vec<usize>> {
        let (stride, shape) = (self.strides(id)?, &self.builder.ty(id).shape);
        let key = |&axis: &usize| Reverse(if shape[axis].high() > 1 { stride(axis, 1) } else { u64::MAX });
        let mut order = Vec::from_iter(0..shape.len());
        order.sort_by_key(key);
        order.iter().all(|axis| key(axis).0 > 0).then_some(order)
    }

    fn permuted(&mut self, id: NodeId, order: &[usize]) -> Built {
        self.builder.permute(id, &Vec::from_iter(order.iter().map(|&axis| axis as i64)))
    }

    /// A view of `stored` that has its axes back from this order.
    fn restored(&mut self, stored: NodeId, order: &[usize]) -> Built {
        self.reordered.insert(stored);
        let mut inverse = Vec::from_iter(0..order.len());
        inverse.sort_by_key(|&position| order[position]);
        self.permuted(stored, &inverse)
    }

    /// Adds a node. A map or reduction is stored in the order of what it reads.
    fn following(&mut self, Node { op, ty }: Node) -> Built {
        match (&op, op.operands().into_iter().find_map(|operand| self.order(operand))) {
            (Op::Map(map, operands), Some(order)) => {
                let operands = operands.iter().map(|&operand| self.permuted(operand, &order));
                let operands = operands.collect::<Result<Vec<_>, _>>()?;
                let stored = self.builder.map(*map, &operands)?;
                self.restored(stored, &order)
            }
            (&Op::Reduce { op, source, ref axes }, Some(mut kept)) => {
                kept.retain(|axis| !axes.contains(axis));
                let source = self.permuted(source, &[&kept[..], axes].concat())?;
                let axes = Vec::from_iter(kept.len()..kept.len() + axes.len());
                let stored = self.builder.apply(Op::Reduce { op, source, axes })?;
                self.restored(stored, &kept)
            }
            _ => self.builder.add(Node { op, ty }),
        }
    }

    /// `weights @ windows`, stored as `windows.T @ weights.T`.
    fn transposed_gemm(&mut self, weights: NodeId, windows: NodeId, ty: &TensorType) -> Built {
        let [batch @ .., filters, places] = &ty.shape[..] else { unreachable!("it is a matrix") };
        // The windows may lack the axes of a batch of one.
        let (axis, own) = (batch.len(), self.builder.ty(windows).rank() - 2);
        let depth = self.builder.ty(windows).shape[own].clone();
        // The window's size is the step along the depth that leads to the next channel, the neighbour in memory.
        let window = self.strides(windows).and_then(|stride| {
            (1..depth.high().min(MAX_WINDOW))
                .find(|&step| depth.is_multiple_of(step) && stride(own, step) == 1)
        });
        let (window, channels) = window.map_or((1, depth.clone()), |window| (window, &depth / window));
        // The depth was written as [channels, window], and becomes [window, channels].
        let old_depth = |at: &Expr| {
            let (place_in_window, channel) = (at / &channels, at % &channels);
            channel * window + place_in_window
        };

        let rows = [batch, &[places.clone(), depth.clone()]].concat();
        let left = self.builder.view(windows, &rows, None, |at| {
            [&at[..own], &[old_depth(&at[axis + 1]), at[axis].clone()]].concat()
        })?;
        let (source, index) = match &self.builder.node(weights).op {
            Op::View { source, index, fill: None } => (*source, index.clone()),
            _ => (weights, axes(&self.builder.ty(weights).shape)),
        };
        let matrix = [filters.clone(), depth.clone()];
        let mut packed = self.builder.view(source, &matrix, None, |at| {
            let at = [vec![0.into(); axis], vec![at[0].clone(), old_depth(&at[1])]].concat();
            index.iter().map(|inner| inner.at(&at)).collect()
        })?;
        if window > 1 {
            // Multiplying by 1 has the reordered weights stored: a view never is, but work on weights is, at load.
            let one = self.builder.fill(Scalar::from_i128(self.builder.ty(source).dtype, 1), &matrix)?;
            packed = self.builder.map(MapOp::Mul, &[packed, one])?;
        }
        let right = self.permuted(packed, &[1, 0])?;
        let ty = TensorType::new(ty.dtype, [batch, &[places.clone(), filters.clone()]].concat());
        let stored = self.builder.add(Node { op: Op::Contract { left, right }, ty })?;
        self.restored(stored, &Vec::from_iter((0..axis).chain([axis + 1, axis])))
    }
}
