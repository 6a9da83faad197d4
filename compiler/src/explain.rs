//! What the compiler made of a graph, for tools that trace a kernel or a buffer back to it.

use std::collections::BTreeMap;

use wavefuse_ir::program::BufferId;
use wavefuse_ir::{Graph, NodeId, Program, Target};

use crate::{CompileError, Options, assemble, fuse, lower, optimize};

/// A program for one target, and where its parts come from.
pub struct Explanation {
    /// The graph after rewrites, whose nodes the other fields name.
    pub graph: Graph,
    /// What [`compile`](crate::compile) gives.
    pub program: Program,
    /// The nodes that were fused, each group after those that it reads from.
    pub groups: Vec<Vec<NodeId>>,
    /// Each group that feeds another, that other, and why they are two.
    pub refusals: Vec<(usize, usize, String)>,
    /// The buffer of each node that is in memory.
    pub homes: BTreeMap<NodeId, BufferId>,
}

/// Compiles a graph, and keeps what the passes decided.
pub fn explain(
    graph: &Graph,
    target: &'static Target,
    options: &Options,
) -> Result<Explanation, CompileError> {
    let graph = optimize(graph, options)?;
    let fusion = fuse::fuse(&graph, target, options);
    let lowered = lower::lower(&fusion, target);
    let program = assemble(&graph, vec![lowered.generate()?])?;
    let groups = fusion.groups.into_iter().map(|group| group.members).collect();
    let refusals = fusion.refusals.iter().map(|(from, to, why)| (*from, *to, why.to_string())).collect();
    Ok(Explanation { graph, program, groups, refusals, homes: lowered.homes })
}
