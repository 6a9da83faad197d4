//! Chooses the order in which tensors are stored, region by region. Around convolutions, that is with the channels last.
//!
//! A convolution is written as an implicit GEMM, `weights @ windows`, where `windows` is a view of the image. That
//! gives channels first (NCHW), where each lane gathers the elements of a window one by one. Transposed, as
//! `windows.T @ weights.T` with the channel as the depth's fastest part, it gives channels last (NHWC), and both
//! operands are read in whole vectors. Maps and reductions are then stored in the order of what they read, and
//! every node is shown to its users through a view, so the graph means what it did.

mod convolution;
mod groups;
mod order;
mod phases;
mod regions;
mod sub_pixel;
mod transposed;

use std::collections::HashSet;

use order::{Digit, Location, Order};
use regions::Regions;
use wavefuse_ir::index::axes;
use wavefuse_ir::{Builder, Expr, Graph, GraphError, MapOp, Node, NodeId, Op, ReduceOp, Target};

use super::rewrite;
use crate::permissions::Permissions;

type Built = Result<NodeId, GraphError>;

/// The same graph, with its tensors in the layouts that suit it. One graph serves all the `targets`.
pub fn choose(graph: Graph, permissions: Permissions, targets: &[&Target]) -> Graph {
    if permissions.channels_last { reordered(&graph, targets).unwrap_or(graph) } else { graph }
}

/// The graph with new layouts, if any of its regions gains by one.
fn reordered(graph: &Graph, targets: &[&Target]) -> Option<Graph> {
    let gpus = Vec::from_iter(targets.iter().filter(|target| target.has_lanes()));
    let has_matrix_units = !gpus.is_empty() && gpus.iter().all(|gpu| gpu.matrix.is_some());
    let regions = Regions::of(graph, !gpus.is_empty());
    // With one place in each image, as in a squeeze-and-excite block, both layouts are the same, and only the
    // transposed form makes one GEMM of the whole batch.
    let has_one_place = |id: NodeId| graph[id].ty.shape.last() == Some(&1.into());
    let may_change =
        |id: NodeId| regions.follows(id) || regions.convolution(id).is_some() && has_one_place(id);
    graph.nodes().find(|&(id, _)| may_change(id))?;

    let mut reorderer = Reorderer { builder: rewrite::builder_for(graph).ok()?, chosen: HashSet::new() };
    let mut built: Vec<NodeId> = Vec::new();
    for (id, Node { op, ty }) in graph.nodes() {
        let node = Node { op: op.with_operands(|operand| built[operand.index()]), ty: ty.clone() };
        reorderer.builder.stand_for(graph, id);
        let changed = match (&node.op, regions.convolution(id)) {
            _ if !may_change(id) => None,
            (&Op::Contract { left, right }, Some(convolution)) => Some(
                convolution::lay_out(
                    &mut reorderer.builder,
                    convolution,
                    [left, right],
                    ty,
                    has_matrix_units,
                )
                .and_then(|(stored, order)| reorderer.show(stored, &order, &ty.shape)),
            ),
            (Op::Map(map, operands), _) => {
                let are_known = Vec::from_iter(op.operands().into_iter().map(|it| regions.shows_weights(it)));
                reorderer.map(*map, operands, &are_known, &ty.shape)
            }
            (Op::Reduce { op, source, axes }, _) => match regions.phases(id) {
                Some(phases) => Some(reorderer.by_phases(phases, &built, ty)),
                None => reorderer.reduce(*op, *source, axes, &ty.shape),
            },
            (Op::View { .. }, _) => Some(add_view(&mut reorderer.builder, node.clone())),
            _ => None,
        };
        // A node whose new form is past one of the graph's limits, such as that on rank, stays as it was written.
        built.push(changed.and_then(Result::ok).or_else(|| reorderer.builder.add(node).ok())?);
    }
    let outputs = graph.signature().outputs.iter().zip(graph.outputs());
    Some(reorderer.builder.finish_open(outputs.map(|(output, id)| (output.name.as_str(), built[id.index()]))))
}

struct Reorderer {
    builder: Builder,
    /// The stored nodes whose order a convolution decided, directly or through the nodes between.
    chosen: HashSet<NodeId>,
}

impl Reorderer {
    /// A view of a convolution's result, in the shape that was written.
    fn show(&mut self, stored: NodeId, order: &Order, shape: &[Expr]) -> Built {
        self.chosen.insert(Location::of(&self.builder, stored).stored);
        order.restore(&mut self.builder, stored, shape)
    }

    /// The order in which to store work on these operands, and whether it is a chosen one.
    ///
    /// Where they differ, a chosen order goes first, and of those the latest, as the work may become that kernel's
    /// epilogue. Of the others, the written order goes first.
    fn leader(&self, operands: &[NodeId]) -> Option<(Order, bool)> {
        let candidates = operands.iter().filter_map(|&operand| {
            let location = Location::of(&self.builder, operand);
            let is_data = !matches!(self.builder.node(location.stored).op, Op::Fill(_) | Op::Iota(_));
            let order = location.order().filter(|_| is_data)?;
            Some((self.chosen.get(&location.stored).copied(), order))
        });
        let (chosen, order) = candidates.max_by_key(|(chosen, order)| (*chosen, order.is_written()))?;
        Some((order, chosen.is_some()))
    }

    /// Adds `op`, whose operands are arranged in `order` already, and shows it in the shape that was written.
    fn store(&mut self, op: Op, order: &Order, is_chosen: bool, shape: &[Expr]) -> Built {
        let stored = self.builder.apply(op)?;
        self.chosen.extend(is_chosen.then_some(stored));
        order.restore(&mut self.builder, stored, shape)
    }

    fn map(&mut self, map: MapOp, operands: &[NodeId], are_known: &[bool], shape: &[Expr]) -> Option<Built> {
        let (order, is_chosen) = self.leader(operands)?;
        let arranged = operands.iter().zip(are_known).map(|(&operand, &is_known)| {
            let arranged = order.arrange(&mut self.builder, operand)?;
            if order.is_written() {
                Ok(arranged)
            } else {
                convolution::pack_filters(&mut self.builder, arranged, is_known)
            }
        });
        let arranged = arranged.collect::<Result<Vec<_>, _>>();
        Some(arranged.and_then(|arranged| self.store(Op::Map(map, arranged), &order, is_chosen, shape)))
    }

    /// The reduced axes stay where they lie, so that work on the whole source can share the kernel.
    fn reduce(&mut self, op: ReduceOp, source: NodeId, reduced: &[usize], shape: &[Expr]) -> Option<Built> {
        let (order, is_chosen) = self.leader(&[source])?;
        let is_reduced = |digit: &Digit| reduced.contains(&digit.axis);
        let axes = Vec::from_iter((0..order.0.len()).filter(|&place| is_reduced(&order.0[place])));
        let renumbered = |digit: &Digit| {
            let axis = digit.axis - reduced.iter().filter(|&&axis| axis < digit.axis).count();
            Digit { axis, ..digit.clone() }
        };
        let kept = Order(order.0.iter().filter(|digit| !is_reduced(digit)).map(renumbered).collect());
        let source = order.arrange(&mut self.builder, source);
        Some(source.and_then(|source| self.store(Op::Reduce { op, source, axes }, &kept, is_chosen, shape)))
    }
}

/// Adds a view. The builder keeps a padded one apart from the view beneath it, but through a mere permutation of
/// axes the edges stay the same, so here it goes straight to the stored node.
fn add_view(builder: &mut Builder, mut node: Node) -> Built {
    if let Op::View { source, index, fill: Some(_) } = &mut node.op
        && let Node { op: Op::View { source: stored, index: inner, fill: None }, ty } = builder.node(*source)
    {
        let (own, stored_shape) = (axes(&ty.shape), &builder.ty(*stored).shape);
        let mut unused = Vec::from_iter(0..own.len());
        let mut take_axis = |(at, extent): (&Expr, &Expr)| {
            let place = unused.iter().position(|&axis| own[axis] == *at && ty.shape[axis] == *extent)?;
            Some(index[unused.remove(place)].clone())
        };
        let permuted: Option<Vec<Expr>> = inner.iter().zip(stored_shape).map(&mut take_axis).collect();
        if let Some(permuted) = permuted.filter(|_| unused.is_empty()) {
            (*source, *index) = (*stored, permuted);
        }
    }
    builder.add(node)
}
