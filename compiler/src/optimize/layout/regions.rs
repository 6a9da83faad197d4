//! Finds a graph's convolutions, and the parts of it in which a layout is worth choosing.
//!
//! A *region* is a set of nodes that maps, views, reductions and convolutions connect. Any other node takes and gives
//! its tensors as they were written, so each region can choose alone.

use std::collections::HashMap;

use petgraph::unionfind::UnionFind;
use wavefuse_ir::index::element_count;
use wavefuse_ir::{Expr, Graph, Node, NodeId, Op};

use super::phases::Phases;
use crate::formula::sharing::sample;

/// A GEMM `weights @ windows`, with the shape `[batch.., filters, places]`.
#[derive(Clone)]
pub struct Convolution {
    /// The axes of the batch along which the weights change, and those along which they do not.
    pub group_axes: Vec<usize>,
    pub item_axes: Vec<usize>,
    /// Whether the weights are known at load, so that packing them costs a run nothing.
    pub has_known_weights: bool,
    /// Whether its result goes to an output with the channels first, and to no other convolution.
    pub ends_as_written: bool,
}

pub struct Regions {
    /// For each node: whether its region gains by following the layout of what it reads.
    follows: Vec<bool>,
    /// For each node: whether it is known at load, or is a view of one that is.
    shows_weights: Vec<bool>,
    convolutions: Vec<Option<Convolution>>,
    /// For the result of each transposed convolution that is to run as an ordinary one.
    phases: HashMap<NodeId, Phases>,
}

/// What a region holds.
#[derive(Clone, Copy, Default)]
struct Contents {
    has_windows: bool,
    /// Whether it reads the transpose of a tensor that it does not compute, and the transpose of one that it does.
    transposes_given: bool,
    transposes_own: bool,
}

impl Regions {
    pub fn of(graph: &Graph, is_for_gpu: bool) -> Regions {
        let known = graph.known_at_load();
        let mut convolutions = find_convolutions(graph, &known);
        mark_ends(graph, &mut convolutions);
        let candidates = graph.nodes().filter(|_| is_for_gpu);
        let phases: HashMap<_, _> =
            candidates.filter_map(|(id, _)| Some((id, Phases::of(graph, id, &known)?))).collect();

        let connected = |id: NodeId| match &graph[id].op {
            Op::Contract { right, .. } if convolutions[id.index()].is_some() => vec![*right],
            op @ (Op::Map(..) | Op::View { .. } | Op::Reduce { .. }) => op.operands(),
            _ => Vec::new(),
        };
        // Equal constants are one node, which must not connect all their users.
        let is_data = |id: &NodeId| !known[id.index()] && !matches!(graph[*id].op, Op::Fill(_) | Op::Iota(_));
        let mut regions = UnionFind::new(known.len());
        for (id, _) in graph.nodes() {
            for operand in connected(id).into_iter().filter(is_data) {
                regions.union(id.index(), operand.index());
            }
        }
        let mut contents = vec![Contents::default(); known.len()];
        for (id, node) in graph.nodes() {
            let contents = &mut contents[regions.find_mut(id.index())];
            contents.has_windows |= has_windows(graph, node, false) || phases.contains_key(&id);
            match node.op {
                Op::Contract { right, .. } if convolutions[id.index()].is_some() => {
                    contents.has_windows |= has_windows(graph, &graph[right], true);
                }
                Op::View { source, .. } if is_transpose(graph, node) => match connected(source).is_empty() {
                    true => contents.transposes_given = true,
                    false => contents.transposes_own = true,
                },
                _ => {}
            }
        }
        // Following moves a transpose from a region's start to its end, which only pays if it cancels another there.
        let follows = |index: usize| {
            let Contents { has_windows, transposes_given, transposes_own } =
                contents[regions.find_mut(index)];
            !known[index] && (has_windows || transposes_given && transposes_own)
        };
        let shows_weights = graph.nodes().map(|(id, _)| known[shown(graph, id).index()]).collect();
        Regions { follows: (0..known.len()).map(follows).collect(), shows_weights, convolutions, phases }
    }

    pub fn follows(&self, id: NodeId) -> bool {
        self.follows[id.index()]
    }

    pub fn shows_weights(&self, id: NodeId) -> bool {
        self.shows_weights[id.index()]
    }

    pub fn phases(&self, id: NodeId) -> Option<&Phases> {
        self.phases.get(&id)
    }

    pub fn convolution(&self, id: NodeId) -> Option<&Convolution> {
        self.convolutions[id.index()].as_ref()
    }
}

/// The GEMMs that have an image on their right, and on their left weights that a batch shares. Weights that come
/// with each run are told from other tensors by not being the result of a GEMM.
fn find_convolutions(graph: &Graph, known: &[bool]) -> Vec<Option<Convolution>> {
    let mut follows_gemm: Vec<bool> = Vec::new();
    let mut convolutions = Vec::new();
    for (id, Node { op, ty }) in graph.nodes() {
        let inherits = op.operands().iter().any(|operand| follows_gemm[operand.index()]);
        follows_gemm.push(!known[id.index()] && (inherits || matches!(op, Op::Contract { .. })));
        let (&Op::Contract { left, right }, Some(batch @ 1..)) = (op, ty.rank().checked_sub(2)) else {
            convolutions.push(None);
            continue;
        };
        let (group_axes, item_axes): (Vec<_>, Vec<_>) =
            (0..batch).partition(|&axis| varies_along(&graph[left], axis));
        let has_one_image = ty.shape[graph[right].ty.rank() - 2..batch].iter().all(|n| *n == 1.into());
        let has_image_axes = [right, shown(graph, right)].iter().any(|&id| graph[id].ty.rank() > 2);
        let is_image = has_one_image && has_image_axes && !known[right.index()];
        let are_weights = !item_axes.is_empty() && !follows_gemm[left.index()];
        let has_known_weights = known[shown(graph, left).index()];
        let convolution = Convolution { group_axes, item_axes, has_known_weights, ends_as_written: false };
        convolutions.push((is_image && are_weights).then_some(convolution));
    }
    convolutions
}

/// Sets [`Convolution::ends_as_written`].
fn mark_ends(graph: &Graph, convolutions: &mut [Option<Convolution>]) {
    let (mut reaches_output, mut feeds) = (vec![false; convolutions.len()], vec![false; convolutions.len()]);
    for output in graph.outputs() {
        reaches_output[output.index()] = true;
    }
    for (id, node) in graph.nodes().rev() {
        let own = (reaches_output[id.index()], feeds[id.index()]);
        let (operands, (reaches, is_fed)) = match (&node.op, &mut convolutions[id.index()]) {
            (Op::Contract { right, .. }, Some(convolution)) => {
                convolution.ends_as_written = own.0 && !own.1;
                (vec![*right], (false, true))
            }
            (Op::Map(_, operands), _) => (operands.clone(), own),
            (Op::View { source, .. }, _) => (vec![*source], (own.0 && !is_transpose(graph, node), own.1)),
            (Op::Reduce { source, .. }, _) => (vec![*source], (false, own.1)),
            _ => continue,
        };
        for operand in operands {
            reaches_output[operand.index()] |= reaches;
            feeds[operand.index()] |= is_fed;
        }
    }
}

/// The source of a view, or any other node itself.
fn shown(graph: &Graph, id: NodeId) -> NodeId {
    if let Op::View { source, .. } = graph[id].op { source } else { id }
}

pub fn varies_along(Node { op, ty }: &Node, axis: usize) -> bool {
    match op {
        Op::View { index, .. } => index.iter().any(|at| at.uses_variable(axis as u32)),
        _ => ty.shape[axis] != 1.into(),
    }
}

/// Whether it is a view of windows, in which two axes move along one of its source. A reshape does that too, and
/// is told apart by taking each element once. So is a window as long as its stride, unless a convolution reads it.
fn has_windows(graph: &Graph, Node { op, ty }: &Node, is_convolved: bool) -> bool {
    let Op::View { source, index, .. } = op else { return false };
    let rank = ty.rank() as u32;
    let movers = |at: &Expr| (0..rank).filter(|&axis| at.uses_variable(axis)).count();
    let overlaps = || {
        let varying = (0..ty.rank()).filter(|&axis| index.iter().any(|at| at.uses_variable(axis as u32)));
        let shown = element_count(&Vec::from_iter(varying.map(|axis| ty.shape[axis].clone())));
        sample(&shown, &[]) > sample(&graph[*source].ty.elements(), &[])
    };
    index.iter().any(|at| movers(at) > 1) && (is_convolved || overlaps())
}

/// Whether it is a view, but no broadcast, whose rows are not those of its source.
fn is_transpose(graph: &Graph, node: &Node) -> bool {
    let Op::View { source, index, .. } = &node.op else { return false };
    let long_axes = |shape: &[Expr]| Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis].high() > 1));
    let (own, sources) = (long_axes(&node.ty.shape), long_axes(&graph[*source].ty.shape));
    let (Some(&last), Some(&fastest)) = (own.last(), sources.last()) else { return false };
    own.iter().all(|&axis| varies_along(node, axis)) && !index[fastest].uses_variable(last as u32)
}
