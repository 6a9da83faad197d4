//! Fusion: splits a graph's work into groups, each of which becomes one kernel.
//!
//! Every node starts alone. Neighbours merge greedily by time saved, while the dependencies between groups
//! stay acyclic. Merges come in [`Phase`]s, so that a softmax or a norm is whole before a GEMM takes it
//! as a prologue. The reason for each boundary that remains is kept.

mod attention;
mod both_axes;
mod copy;
mod cost;
mod dependencies;
mod epilogue;
mod finish;
mod recompute;
mod roles;
mod text;

pub use copy::stored_copy;
use dependencies::{Dependencies, GroupId};
use roles::{Role, Roles};
use rustc_hash::{FxHashMap, FxHashSet};
use wavefuse_ir::{Graph, NodeId, Op, Target};

use crate::formula::{Domain, Fused, Refusal, Region};
use crate::permissions::{Options, Permissions};

/// Each merge that is tried traces the whole group again, so this bounds the time that one takes.
const MAX_MEMBERS: usize = 200;

/// Nodes that are one kernel.
#[derive(Clone, Debug)]
pub struct Group {
    /// The work that it does, in order. It is empty for a mere copy to an output.
    pub members: Vec<NodeId>,
    /// The node that each of `fused.reads` holds.
    pub reads: Vec<NodeId>,
    /// The node that each of `fused.writes` holds.
    pub writes: Vec<NodeId>,
    pub fused: Fused,
    /// Whether it runs once, at load.
    pub is_prepare: bool,
    /// See [`Region::per_column`].
    per_column: Vec<NodeId>,
    time_ns: f64,
}

/// A graph's kernels.
pub struct Fusion<'a> {
    pub graph: &'a Graph,
    /// Each after those that it reads from.
    pub groups: Vec<Group>,
    /// For each output, the node whose elements it holds.
    pub outputs: Vec<NodeId>,
    /// The outputs that no group of a run writes in place, by number, and the kernel that copies each.
    pub copies: Vec<(usize, Group)>,
    /// Each group that feeds another, that other, and why they are two.
    pub refusals: Vec<(usize, usize, Refusal)>,
}

/// Which merges are allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// GEMVs of one row merge with others that have the same operand.
    GemvSiblings,
    /// They then take the epilogues that add no output, such as a residual sum. If the norm that follows had taken
    /// that sum first, it could no longer become the next GEMV's prologue.
    GemvEpilogue,
    /// Any merge of this tier or a more urgent one.
    UpTo(Tier),
}

/// The kinds of merge, the most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// Neither group has a GEMM.
    WithoutGemms,
    /// A reduction takes a gather, which has by now joined the kernel of its source if it can. Otherwise the mean of a
    /// cross-entropy would take it first, and all the log-probabilities would be stored.
    ReducedGathers,
    /// GEMMs of the same operand, before an epilogue can make one wait for another.
    SiblingGemms,
    /// A GEMM takes work on its result.
    Epilogue,
    /// A GEMM takes work on its operands.
    Prologue,
    /// Groups that read the same tensor.
    Siblings,
}

pub fn fuse<'a>(graph: &'a Graph, target: &'static Target, options: &Options) -> Fusion<'a> {
    let mut fuser = Fuser::new(graph, target, options);
    fuser.merge_repairs();
    if options.fuse {
        if fuser.permissions.fused_attention {
            fuser.merge_attentions();
        }
        use Tier::*;
        for phase in [Phase::GemvSiblings, Phase::GemvEpilogue].into_iter().filter(|_| target.has_lanes()) {
            while fuser.merge_round(phase) {}
        }
        fuser.merge_first_epilogues();
        for tier in [WithoutGemms, ReducedGathers, SiblingGemms, Epilogue, Prologue, Siblings] {
            while fuser.merge_round(Phase::UpTo(tier)) {}
        }
        if target.has_lanes() {
            fuser.merge_both_axes();
        }
    }
    fuser.finish(options.fuse)
}

struct Fuser<'a> {
    graph: &'a Graph,
    target: &'static Target,
    permissions: Permissions,
    roles: Roles,
    dependencies: Dependencies,
    groups: FxHashMap<GroupId, Group>,
    group_of: FxHashMap<NodeId, GroupId>,
    /// The pairs that were refused, with the sizes that they had then. Groups only grow.
    refused: FxHashSet<[(GroupId, usize); 2]>,
}

impl<'a> Fuser<'a> {
    fn new(graph: &'a Graph, target: &'static Target, options: &Options) -> Self {
        let fuses_attention =
            options.fuse && target.has_lanes() && options.rules.permissions().fused_attention;
        let roles = Roles::new(graph, |id| fuses_attention && attention::joins_heads(graph, id));
        let dependencies = Dependencies::default();
        let (groups, group_of, refused) = Default::default();
        let mut fuser = Self {
            graph,
            target,
            permissions: options.rules.permissions(),
            roles,
            dependencies,
            groups,
            group_of,
            refused,
        };
        for (id, node) in graph.nodes() {
            if matches!(fuser.roles.of(id), Role::Prepare | Role::Run) {
                let origins = fuser.roles.origins_of(&node.op.operands());
                let producers = origins.iter().filter_map(|origin| fuser.group_of.get(origin).copied());
                let index = fuser.dependencies.add(producers.collect());
                fuser.groups.insert(index, fuser.group(vec![id]).expect("a single node is a kernel"));
                fuser.group_of.insert(id, index);
            }
        }
        fuser
    }

    /// The cheapest kernel for the sorted `members`.
    fn group(&self, members: Vec<NodeId>) -> Result<Group, Refusal> {
        let writes = self.escaping(&members);
        self.kernel(members, writes, Vec::new())
    }

    /// Those of the sorted `members` that are needed outside their group.
    fn escaping(&self, members: &[NodeId]) -> Vec<NodeId> {
        let is_member = |id: &NodeId| members.binary_search(id).is_ok();
        let escapes =
            |&id: &NodeId| self.roles.is_output(id) || !self.roles.consumers(id).iter().all(is_member);
        members.iter().copied().filter(escapes).collect()
    }

    fn kernel(
        &self,
        members: Vec<NodeId>,
        writes: Vec<NodeId>,
        per_column: Vec<NodeId>,
    ) -> Result<Group, Refusal> {
        let is_loaded = |id| self.roles.of(id) != Role::Free && members.binary_search(&id).is_err();
        let region = Region {
            graph: self.graph,
            members: &members,
            outputs: &writes,
            per_column: &per_column,
            is_loaded: &is_loaded,
            has_lanes: self.target.has_lanes(),
            has_one_use: &|id| self.roles.has_one_use(id),
            permissions: self.permissions,
        };
        let timed = region.trace()?.into_iter().map(|traced| (cost::time_ns(&traced.0, self.target), traced));
        let (time_ns, (fused, reads)) =
            timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a trace has a domain");
        if fused.domain == Domain::Attention && !crate::schedule::attention::fits(&fused, self.target) {
            return Err(Refusal::AttentionTile);
        }
        let is_prepare = members.first().is_some_and(|&id| self.roles.of(id) == Role::Prepare);
        Ok(Group { members, reads, writes, fused, is_prepare, per_column, time_ns })
    }

    /// The two groups as one, and the time that this saves.
    fn try_merge(&self, pair: [GroupId; 2]) -> Result<(Group, f64), Refusal> {
        let [a, b] = pair.map(|index| &self.groups[&index]);
        if a.is_prepare != b.is_prepare {
            return Err(Refusal::Stages);
        }
        if a.members.len() + b.members.len() > MAX_MEMBERS {
            return Err(Refusal::TooLarge);
        }
        if self.dependencies.has_group_between(&pair) {
            return Err(Refusal::Cycle);
        }
        let mut members = [&a.members[..], &b.members].concat();
        members.sort();
        let is_read_here = |id| self.roles.consumers(id).iter().any(|it| members.binary_search(it).is_ok());
        let undoes_copy = |&id: &NodeId| copy::is_stored_copy(self.graph, id) && is_read_here(id);
        if self.permissions.channels_last && members.iter().any(undoes_copy) {
            return Err(Refusal::Slower);
        }
        let merged = match [&a.per_column[..], &b.per_column].concat() {
            per_column if per_column.is_empty() => self.group(members)?,
            per_column => self.with_column_totals([a, b], per_column)?,
        };
        let saved_ns = a.time_ns + b.time_ns - merged.time_ns;
        if saved_ns > 0.0 && !cost::has_stencil_prologue(&merged.fused, self.target) {
            Ok((merged, saved_ns))
        } else {
            Err(Refusal::Slower)
        }
    }

    /// A member of each side, for every pair of groups that a merge could spare some traffic.
    fn neighbours(&self, phase: Phase) -> Vec<[NodeId; 2]> {
        let mut pairs = Vec::new();
        for (id, _) in self.graph.nodes() {
            let consumers = self.roles.consumers(id);
            if self.group_of.contains_key(&id) {
                pairs.extend(consumers.iter().map(|&consumer| [id, consumer]));
            }
            if matches!(phase, Phase::GemvSiblings | Phase::UpTo(Tier::SiblingGemms | Tier::Siblings)) {
                let is_wanted = |&&id: &&NodeId| {
                    phase == Phase::UpTo(Tier::Siblings) || matches!(self.graph[id].op, Op::Contract { .. })
                };
                let consumers = Vec::from_iter(consumers.iter().filter(is_wanted).copied());
                pairs.extend(consumers.windows(2).map(|pair| [pair[0], pair[1]]));
            }
        }
        let mut seen = FxHashSet::default();
        pairs.retain(|pair| seen.insert(pair.map(|id| self.group_of[&id])));
        pairs
    }

    /// The merge of the groups that the two nodes are now in, if `phase` allows it and it pays.
    fn consider(&mut self, nodes: [NodeId; 2], phase: Phase) -> Option<([GroupId; 2], Group, f64)> {
        let pair = nodes.map(|id| self.group_of[&id]);
        let needed = match pair.map(|index| self.groups[&index].fused.contraction().is_some()) {
            [false, false] if self.is_reduced_gather(pair) => Tier::ReducedGathers,
            [false, false] => Tier::WithoutGemms,
            [true, true] => Tier::SiblingGemms,
            [true, false] => Tier::Epilogue,
            // Work that feeds only the GEMM's epilogue also comes this way.
            [false, true] => Tier::Prologue,
        };
        let state = pair.map(|index| (index, self.groups[&index].members.len()));
        let Group { fused, writes, .. } = &self.groups[&pair[0]];
        let is_gemv = fused.domain == Domain::Contract && fused.has_one_row();
        let is_allowed = match phase {
            Phase::GemvSiblings => is_gemv && needed == Tier::SiblingGemms,
            Phase::GemvEpilogue => is_gemv,
            Phase::UpTo(tier) => needed <= tier,
        };
        if pair[0] == pair[1] || !is_allowed || self.refused.contains(&state) {
            return None;
        }
        let is_bounded = phase == Phase::GemvEpilogue && needed == Tier::Epilogue;
        let most_writes = if is_bounded { writes.len() } else { usize::MAX };
        match self.try_merge(pair) {
            Ok((group, saved_ns)) => (group.writes.len() <= most_writes).then_some((pair, group, saved_ns)),
            Err(_) => {
                self.refused.insert(state);
                None
            }
        }
    }

    fn is_reduced_gather(&self, pair: [GroupId; 2]) -> bool {
        let [producer, consumer] = pair.map(|index| &self.groups[&index].fused);
        // A gather is the only formula of a map that can fail.
        producer.domain == Domain::Map && !producer.faults.is_empty() && consumer.domain == Domain::Reduce
    }

    /// Tries every pair of neighbours, the best first, and says whether any merged.
    fn merge_round(&mut self, phase: Phase) -> bool {
        let mut ranked = Vec::new();
        for nodes in self.neighbours(phase) {
            if let Some((_, _, saved_ns)) = self.consider(nodes, phase) {
                ranked.push((saved_ns, nodes));
            }
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for &(_, nodes) in &ranked {
            // Earlier merges may have changed either side.
            if let Some((pair, merged, _)) = self.consider(nodes, phase) {
                self.merge(pair.into(), merged);
            }
        }
        !ranked.is_empty()
    }

    fn merge(&mut self, mut groups: Vec<GroupId>, merged: Group) {
        groups.sort_by_key(|index| self.groups[index].members.len());
        let (&kept, gone) = groups.split_last().expect("there are groups to merge");
        self.dependencies.merge(kept, gone);
        for gone in gone {
            let members = self.groups.remove(gone).expect("the group exists").members;
            self.group_of.extend(members.into_iter().map(|member| (member, kept)));
        }
        self.groups.insert(kept, merged);
    }
}
