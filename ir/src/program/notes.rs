//! What leads from an executable's launches and fault flags back to the model. No result depends on it.
//!
//! Notes name nodes of the graph as it was given to the compiler, and the program has a table of those nodes'
//! origins. So a program from the cache needs only a new table to name lines that have moved.
//!
//! Notes are not verified, so whatever reads them allows for a number that leads nowhere.

use std::collections::HashSet;
use std::sync::Arc;

use super::{BufferId, Executable, Program, Role};
use crate::origin::{Origin, located};
use crate::{Expr, Graph, NodeId, TensorType};

/// The notes of one executable. A file of version 3 has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExecutableNotes {
    /// One for each group of fused nodes, and one for each call of a BLAS library.
    pub groups: Vec<GroupNote>,
    /// One for each fault flag.
    pub faults: Vec<FaultNote>,
}

/// What a group of fused nodes computes. Layers that share a kernel each have a note of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupNote {
    /// The names of its operations, each once, the main one first: `GEMM`, `add`, `erf`.
    pub operations: Vec<String>,
    /// The matrices of a GEMM or attention, in the order in which they are multiplied. For other work, the one
    /// tensor that it ranges over.
    pub types: Vec<TensorType>,
    /// The nodes that it stands for, the main one first.
    pub nodes: Vec<NodeId>,
    /// All that it may run as, whichever way choices and routes go.
    pub launches: Vec<LaunchNote>,
}

/// The work of one launch, or of one call of a BLAS library. Its kernel and buffers tell which.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchNote {
    /// Which of the executable's kernels runs; none for a call.
    pub kernel: Option<usize>,
    /// The reads, then the writes.
    pub buffers: Vec<BufferId>,
    /// Which part of the group's work it does, such as `first part` or `epilogue`. Empty if it does all.
    pub part: String,
    /// The bytes that it loads and stores, with an element that is loaded many times counted once.
    pub bytes: Expr,
    /// The arithmetic that it does. A multiply-add is two operations, and any other operator one.
    pub flops: Expr,
}

/// The gathers or scatters that set a fault flag. Those in one kernel share a flag if their axes are equally long.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the type's note explains them")]
pub struct FaultNote {
    pub flag: BufferId,
    pub nodes: Vec<NodeId>,
}

/// The origin of each node of the graph that a program was compiled from. A file of version 3 has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeOrigins(pub Arc<[Option<Origin>]>);

impl NodeOrigins {
    /// The distinct origins of the nodes that a note names, in their order.
    pub fn of(&self, nodes: &[NodeId]) -> Vec<&Origin> {
        let mut seen = HashSet::new();
        let origins = nodes.iter().filter_map(|node| self.0.get(node.index())?.as_ref());
        origins.filter(|&origin| seen.insert(origin)).collect()
    }
}

impl Program {
    /// Takes the origins of the graph that it was compiled from, or of an equal one.
    pub fn take_origins(&mut self, graph: &Graph) {
        self.origins.0 = graph.nodes().map(|(id, _)| graph.origin(id).cloned()).collect();
        self.signature.take_origins(graph.signature());
    }

    /// Starts the message of each of an executable's fault flags with its origin.
    pub fn locate_faults(&self, Executable { buffers, notes, .. }: &mut Executable) {
        for FaultNote { flag, nodes } in &notes.faults {
            if let Some(Role::Fault(message)) = buffers.get_mut(flag.0).map(|buffer| &mut buffer.role) {
                *message = located(self.origins.of(nodes), &message);
            }
        }
    }
}
