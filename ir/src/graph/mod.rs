//! The graph: a pure computation on tensors, as an arena of nodes in which operands come first.

mod build;
mod text;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use build::{Builder, MAX_INDEX_SIZE};
pub use verify::{GraphError, verify_shape};

use crate::origin::{Origin, Uncompared};
use crate::{Expr, MapOp, ReduceOp, Scalar, Signature, Tensor, TensorType};

/// The most nodes that a graph may have.
pub const MAX_NODES: usize = 1 << 20;
/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most terms that a shape may have when its extents are multiplied out.
pub const MAX_SHAPE_TERMS: usize = 1 << 10;
/// The greatest [depth](Expr::depth) of an extent or index.
pub const MAX_EXPRESSION_DEPTH: usize = 128;

/// A node's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// The node at this place.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The place, for tables that have an entry for each node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a node computes. In its expressions, variable `k` is the position along the node's axis `k`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Op {
    /// The signature's input of this number.
    Input(usize),
    /// Data that is part of the graph.
    Const(Arc<Tensor>),
    /// One value everywhere.
    Fill(Scalar),
    /// An expression of position and symbols, cast from i64.
    Iota(Expr),
    /// An operator on elements at the same position. The operands have the node's shape.
    Map(MapOp, Vec<NodeId>),
    /// The element of `source` at `index`. That lies inside the source, unless there is a `fill` to
    /// stand for what lies outside.
    View { source: NodeId, index: Vec<Expr>, fill: Option<Scalar> },
    /// Combines the elements along `axes`, which are sorted and are not in the result.
    Reduce { op: ReduceOp, source: NodeId, axes: Vec<usize> },
    /// `[batch.., rows.., k]` times `[batch.., k, n]` is `[batch.., rows.., n]`, summed in the widened
    /// type. The node has the operands' type or the widened one.
    Contract { left: NodeId, right: NodeId },
    /// The element of `source` at the node's own position, but along `axis` at the one that `indices`
    /// holds there. A negative one counts from the end; one outside the axis fails the run. The node has
    /// the shape of `indices`, as `source` has on its other axes.
    Gather { source: NodeId, indices: NodeId, axis: usize },
    /// `target` with each element of `updates`, in order, put at its own position, but along `axis` at
    /// the one that `indices` holds (as for `Gather`), and combined with what is there or replacing it.
    Scatter { target: NodeId, indices: NodeId, updates: NodeId, axis: usize, combine: Option<ReduceOp> },
    /// Each element combined with all before it along `axis`, in the widened type.
    Scan { op: ReduceOp, source: NodeId, axis: usize },
    /// The positions along `axis`, as i64, that put `source` in order. Equal elements keep their order
    /// either way, `-0` equals `+0`, and NaNs are equal and above everything else.
    Sort { source: NodeId, axis: usize, descending: bool },
}

impl Op {
    /// The nodes that it reads, in the order of its fields.
    pub fn operands(&self) -> Vec<NodeId> {
        match self {
            Op::Input(_) | Op::Const(_) | Op::Fill(_) | Op::Iota(_) => Vec::new(),
            Op::Map(_, operands) => operands.clone(),
            Op::View { source, .. } | Op::Reduce { source, .. } => vec![*source],
            Op::Scan { source, .. } | Op::Sort { source, .. } => vec![*source],
            Op::Contract { left, right } => vec![*left, *right],
            Op::Gather { source, indices, .. } => vec![*source, *indices],
            Op::Scatter { target, indices, updates, .. } => vec![*target, *indices, *updates],
        }
    }

    /// The same operation on other nodes; `replace` sees the operands in order.
    pub fn with_operands(&self, mut replace: impl FnMut(NodeId) -> NodeId) -> Op {
        let mut op = self.clone();
        let operands = match &mut op {
            Op::Input(_) | Op::Const(_) | Op::Fill(_) | Op::Iota(_) => Vec::new(),
            Op::Map(_, operands) => operands.iter_mut().collect(),
            Op::View { source, .. } | Op::Reduce { source, .. } => vec![source],
            Op::Scan { source, .. } | Op::Sort { source, .. } => vec![source],
            Op::Contract { left, right } => vec![left, right],
            Op::Gather { source, indices, .. } => vec![source, indices],
            Op::Scatter { target, indices, updates, .. } => vec![target, indices, updates],
        };
        for operand in operands {
            *operand = replace(*operand);
        }
        op
    }

    /// The index expressions in it.
    pub fn expressions(&self) -> &[Expr] {
        match self {
            Op::Iota(value) => std::slice::from_ref(value),
            Op::View { index, .. } => index,
            _ => &[],
        }
    }
}

/// An operation and the type of its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// The type of the result.
    pub ty: TensorType,
}

impl Node {
    /// The symbols in its type and expressions.
    pub fn symbols(&self) -> BTreeSet<Arc<str>> {
        self.ty.shape.iter().chain(self.op.expressions()).flat_map(Expr::symbols).collect()
    }

    /// The same node with the symbols that `values` names replaced.
    pub fn with_symbols(&self, values: &BTreeMap<Arc<str>, Expr>) -> Node {
        let mut op = self.op.clone();
        match &mut op {
            Op::Iota(value) => *value = value.with_symbols(values),
            Op::View { index, .. } => {
                for at in index {
                    *at = at.with_symbols(values);
                }
            }
            _ => {}
        }
        Node { op, ty: self.ty.with_symbols(values) }
    }
}

/// A function from tensors to tensors. A [`Builder`] makes it; every node but an input has a user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    signature: Signature,
    nodes: Vec<Node>,
    outputs: Vec<NodeId>,
    /// One for each node, or none at all.
    provenance: Uncompared<Vec<Provenance>>,
}

/// Where a node comes from. Of equal nodes, which are one, it is where the first does.
#[derive(Clone, Debug, Default)]
struct Provenance {
    origin: Option<Origin>,
    /// In a graph that a pass has made, the node of the written graph that it stands for.
    written: Option<NodeId>,
}

impl Graph {
    /// The graph that was taken apart into these, if it is well formed.
    pub fn from_parts(
        signature: Signature,
        nodes: Vec<Node>,
        outputs: Vec<NodeId>,
    ) -> Result<Self, GraphError> {
        let graph = Graph { signature, nodes, outputs, ..Graph::default() };
        graph.verify().map(|()| graph)
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The node of each of the signature's outputs.
    pub fn outputs(&self) -> &[NodeId] {
        &self.outputs
    }

    /// Every node, after its operands.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId::new(index), node))
    }

    /// Where in the user's model a node was written, if that is known.
    pub fn origin(&self, id: NodeId) -> Option<&Origin> {
        self.provenance.0.get(id.index())?.origin.as_ref()
    }

    /// The node of the graph as it was written that a node stands for, after any number of passes.
    pub fn written(&self, id: NodeId) -> NodeId {
        self.provenance.0.get(id.index()).and_then(|provenance| provenance.written).unwrap_or(id)
    }

    /// Takes the origins of a program that was compiled from it.
    pub fn take_origins(&mut self, program: &crate::Program) {
        let origins = program.origins.0.iter().cloned().chain(std::iter::repeat(None)).take(self.nodes.len());
        self.provenance.0 = origins.map(|origin| Provenance { origin, written: None }).collect();
        self.signature.take_origins(&program.signature);
    }

    /// The tensor of each constant node, in order.
    pub fn constants(&self) -> impl Iterator<Item = &Arc<Tensor>> + Clone {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Const(tensor) => Some(tensor),
            _ => None,
        })
    }

    /// For each node, whether it is known once the weights are, before any run.
    pub fn known_at_load(&self) -> Vec<bool> {
        let symbols = self.signature.symbols_bound_by(|input| input.is_weight);
        let mut known: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let from_weights = match node.op {
                Op::Input(input) => self.signature.inputs[input].is_weight,
                _ => node.op.operands().iter().all(|operand| known[operand.index()]),
            };
            known.push(from_weights && node.symbols().is_subset(&symbols));
        }
        known
    }

    /// The same graph with the symbols that `values` names replaced.
    pub fn with_symbols(&self, values: &BTreeMap<Arc<str>, Expr>) -> Result<Graph, GraphError> {
        let mut builder = Builder::replacing(&self.signature);
        let declare = |input: &crate::Parameter| {
            builder.input(&input.name, input.ty.with_symbols(values), input.is_weight)
        };
        let inputs = self.signature.inputs.iter().map(declare).collect::<Result<Vec<_>, _>>()?;
        let outputs = builder.inline(self, &inputs, values)?;
        builder.finish(self.signature.outputs.iter().map(|output| output.name.as_str()).zip(outputs))
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
