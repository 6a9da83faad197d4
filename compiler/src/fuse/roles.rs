//! Sorts a graph's nodes into those that are in memory from the start, those that cost so little that every
//! kernel works them out for itself, and work, which exactly one kernel does.

use rustc_hash::FxHashSet;
use wavefuse_ir::graph::MAX_INDEX_SIZE;
use wavefuse_ir::index::{axes, flatten};
use wavefuse_ir::{DType, Expr, Graph, MapOp, NodeId, Op};

use crate::formula::repair::Repair;

/// A longer chain of free nodes is cut by making one of them work, which bounds a kernel's index.
const MAX_FREE_VIEWS: u8 = 2;
/// The sizes of indices multiply along a chain, so a view with a larger one is work, which fusion may refuse.
const MAX_FREE_INDEX_SIZE: usize = MAX_INDEX_SIZE / 3;
/// A mask that depends on positions alone, such as a causal one, is free if it takes no more operations than
/// this: two comparisons and their `&` cost less than loading it would.
const MAX_FREE_TESTS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An input or a constant.
    Given,
    /// A view, a widening cast, or a value that needs no memory, such as a mask of positions.
    Free,
    /// Work on weights alone, which runs at load.
    Prepare,
    /// Work in each run.
    Run,
}

pub struct Roles {
    /// For each output, the node whose elements it holds.
    pub outputs: Vec<NodeId>,
    roles: Vec<Role>,
    /// For each node: the one in memory that it is, or that it shows through free nodes.
    origins: Vec<Option<NodeId>>,
    /// For each node that is not free: the work that reads it, directly or through free nodes.
    consumers: Vec<Vec<NodeId>>,
    uses: Vec<usize>,
    is_output: Vec<bool>,
}

impl Roles {
    /// A view that `is_stored` is work, as the kernel before it can write it.
    pub fn new(graph: &Graph, is_stored: impl Fn(NodeId) -> bool) -> Self {
        let count = graph.nodes().len();
        let (mut uses, mut is_output) = (vec![0; count], vec![false; count]);
        let outputs =
            Vec::from_iter(graph.outputs().iter().map(|&id| reshaped_scatter(graph, id).unwrap_or(id)));
        for output in &outputs {
            is_output[output.index()] = true;
        }
        for operand in graph.nodes().flat_map(|(_, node)| node.op.operands()) {
            uses[operand.index()] += 1;
        }
        let mut this =
            Self { outputs, roles: vec![], origins: vec![], consumers: vec![vec![]; count], uses, is_output };

        let (mut free_views, mut reads_data) = (vec![0; count], vec![false; count]);
        let repairs = graph.nodes().filter_map(|(id, _)| Repair::of(|id| &graph[id], id));
        let of_repairs = FxHashSet::from_iter(repairs.flat_map(|repair| repair.nodes(graph)));
        let mut free_tests = vec![0; count];
        for ((id, node), is_known) in graph.nodes().zip(graph.known_at_load()) {
            let operands = node.op.operands();
            let views = operands.iter().map(|operand| free_views[operand.index()]).fold(0, u8::max);
            let tests: u8 = operands.iter().map(|operand| free_tests[operand.index()]).sum();
            reads_data[id.index()] = operands.iter().any(|operand| reads_data[operand.index()]);
            let is_free = match node.op {
                Op::Fill(_) | Op::Iota(_) => true,
                // Equal layers have these in common, and they are far too large to store.
                Op::View { .. } if of_repairs.contains(&id) => true,
                Op::View { ref index, .. } => {
                    views < MAX_FREE_VIEWS
                        && !is_stored(id)
                        && index.iter().map(Expr::size).sum::<usize>() <= MAX_FREE_INDEX_SIZE
                }
                Op::Map(MapOp::Cast(dtype), _) => dtype.bytes() > graph[operands[0]].ty.dtype.bytes(),
                Op::Map(..) if node.ty.dtype == DType::Bool => {
                    tests < MAX_FREE_TESTS && this.origins_of(&operands).is_empty()
                }
                _ => false,
            };
            let role = match node.op {
                Op::Input(_) | Op::Const(_) => Role::Given,
                // An output is written in each run, best by the kernel that has its elements at hand.
                _ if this.is_output[id.index()] && (is_free || !is_known) => Role::Run,
                _ if is_free => Role::Free,
                // A mask made from positions is cheaper to work out again than to keep.
                _ if is_known && reads_data[id.index()] => Role::Prepare,
                _ => Role::Run,
            };
            this.roles.push(role);
            match role {
                Role::Given => reads_data[id.index()] = true,
                Role::Free => {
                    free_views[id.index()] = views + u8::from(matches!(node.op, Op::View { .. }));
                    free_tests[id.index()] = tests + u8::from(matches!(node.op, Op::Map(..)));
                }
                Role::Prepare | Role::Run => {
                    for origin in this.origins_of(&operands) {
                        this.consumers[origin.index()].push(id);
                    }
                }
            }
            this.origins.push(if role == Role::Free { this.origins_of(&operands).pop() } else { Some(id) });
        }
        this.promote_work_for_prepare(graph);
        this
    }

    /// Moves to load time whatever work at load reads: a mask made from positions, or an output.
    fn promote_work_for_prepare(&mut self, graph: &Graph) {
        for (id, node) in graph.nodes().rev() {
            if self.of(id) == Role::Prepare {
                for origin in self.origins_of(&node.op.operands()) {
                    if self.of(origin) == Role::Run {
                        self.roles[origin.index()] = Role::Prepare;
                    }
                }
            }
        }
    }

    pub fn of(&self, id: NodeId) -> Role {
        self.roles[id.index()]
    }

    /// The nodes in memory that `operands` are, or show through free nodes, each once.
    pub fn origins_of(&self, operands: &[NodeId]) -> Vec<NodeId> {
        let mut origins: Vec<NodeId> =
            operands.iter().filter_map(|operand| self.origins[operand.index()]).collect();
        origins.sort();
        origins.dedup();
        origins
    }

    pub fn consumers(&self, id: NodeId) -> &[NodeId] {
        &self.consumers[id.index()]
    }

    pub fn is_output(&self, id: NodeId) -> bool {
        self.is_output[id.index()]
    }

    /// Whether one operand of one node is all that uses it.
    pub fn has_one_use(&self, id: NodeId) -> bool {
        self.uses[id.index()] == 1 && !self.is_output(id)
    }
}

/// The scatter of which a node is a mere reshape. No view fuses behind a scatter, so if such an output were written as
/// itself, that would take a copy, and could not be done in place.
fn reshaped_scatter(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let Op::View { source, ref index, fill: None } = graph[id].op else { return None };
    let (ty, scatter) = (&graph[id].ty, &graph[source]);
    let is_reshape = || {
        ty.elements() == scatter.ty.elements()
            && flatten(index, &scatter.ty.shape) == flatten(&axes(&ty.shape), &ty.shape)
    };
    (matches!(scatter.op, Op::Scatter { .. }) && is_reshape()).then_some(source)
}
