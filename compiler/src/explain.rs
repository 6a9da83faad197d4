//! What the compiler made of a graph, for tools that trace a kernel or a buffer back to it.

use std::collections::BTreeMap;

use wavefuse_ir::program::{BufferId, Executable};
use wavefuse_ir::{Graph, NodeId, Target};

use crate::permissions::Options;
use crate::pipeline::{self, CompileError, Progress};

/// Where the parts of one target's executable come from.
pub struct Explanation {
    /// The graph after rewrites, whose nodes the other fields name.
    pub graph: Graph,
    /// The nodes that were fused, each group after those that it reads from.
    pub groups: Vec<Vec<NodeId>>,
    /// Each group that feeds another, that other, and why they are two.
    pub refusals: Vec<(usize, usize, String)>,
    /// The buffer of each node that is in memory.
    pub homes: BTreeMap<NodeId, BufferId>,
}

impl Explanation {
    /// Whether the executable has the buffers that this expects, as one from another build may not.
    pub fn describes(&self, executable: &Executable) -> bool {
        let has = |(&node, home): (_, &BufferId)| {
            executable.buffers.get(home.0).is_some_and(|buffer| buffer.ty == self.graph[node].ty)
        };
        self.homes.iter().all(has)
    }
}

/// What the passes decide for a graph, short of generating code.
pub fn explain(
    graph: &Graph,
    target: &'static Target,
    options: &Options,
) -> Result<Explanation, CompileError> {
    let outcome = pipeline::run(graph, &[target], options, |progress| {
        let Progress::Scheduled(fusion, lowered) = progress else { return None };
        Some(Explanation {
            graph: fusion.graph.clone(),
            groups: fusion.groups.iter().map(|group| group.members.clone()).collect(),
            refusals: fusion.refusals.iter().map(|(from, to, why)| (*from, *to, why.to_string())).collect(),
            homes: lowered.homes.clone(),
        })
    })?;
    Ok(outcome.break_value().expect("the one target is scheduled"))
}
