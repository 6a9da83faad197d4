//! Fusion: splits a graph's work into groups, each of which becomes one kernel.
//!
//! Every node starts alone. Neighbours merge greedily by time saved, while the dependencies between groups
//! stay acyclic. Merges come in [`Tier`]s, so that a softmax or a norm is whole before a product takes it
//! as a prologue. The reason for each boundary that remains is kept.

mod attention;
mod cost;
mod roles;
mod text;

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::acyclic::Acyclic;
use petgraph::data::Build;
use petgraph::stable_graph::{NodeIndex, StableDiGraph};
use petgraph::{Incoming, Outgoing};
use roles::{Role, Roles};
use wavefuse_ir::{DType, Graph, MapOp, NodeId, Op, Target};

use crate::formula::{Domain, Fused, Refusal, Region};
use crate::{Options, RuleSet};

/// Bounds the time that one trial merge takes.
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
    time_ns: f64,
}

/// A graph's kernels.
pub struct Fusion<'a> {
    pub graph: &'a Graph,
    /// Each after those that it reads from.
    pub groups: Vec<Group>,
    /// The outputs that no group of a run writes in place, by number, and the kernel that copies each.
    pub copies: Vec<(usize, Group)>,
    /// Each group that feeds another, that other, and why they are two.
    pub refusals: Vec<(usize, usize, Refusal)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    WithoutProducts,
    /// Products of the same operand, before an epilogue can make one wait for another.
    Products,
    Epilogue,
    Prologue,
    /// Groups that read the same tensor.
    Siblings,
}

pub fn fuse<'a>(graph: &'a Graph, target: &'static Target, options: &Options) -> Fusion<'a> {
    let mut fuser = Fuser::new(graph, target, options);
    if options.fuse {
        // Its weights are rounded before they are divided by their sum, and no longer after.
        if options.rules == RuleSet::Reassociate {
            fuser.merge_attentions();
        }
        // A norm between two products of one row can be the second's prologue, but only if it has not taken
        // the sum before it.
        fuser.is_for_single_rows = true;
        for tier in [Tier::Products, Tier::Epilogue] {
            while target.has_lanes() && fuser.merge_round(tier) {}
        }
        fuser.is_for_single_rows = false;
        for tier in [Tier::WithoutProducts, Tier::Products, Tier::Epilogue, Tier::Prologue, Tier::Siblings] {
            while fuser.merge_round(tier) {}
        }
    }
    fuser.finish()
}

struct Fuser<'a> {
    graph: &'a Graph,
    target: &'static Target,
    options: Options,
    roles: Roles,
    dependencies: Acyclic<StableDiGraph<(), ()>>,
    groups: HashMap<NodeIndex, Group>,
    group_of: HashMap<NodeId, NodeIndex>,
    /// The pairs that were refused, with the sizes that they had then. Groups only grow.
    refused: HashSet<[(NodeIndex, usize); 2]>,
    /// Whether only products of one row may grow for now, and only by epilogues that add no output.
    is_for_single_rows: bool,
}

impl<'a> Fuser<'a> {
    fn new(graph: &'a Graph, target: &'static Target, options: &Options) -> Self {
        let (roles, dependencies) = (Roles::new(graph), Acyclic::new());
        let (groups, group_of, refused, is_for_single_rows) = Default::default();
        let mut fuser = Self {
            graph,
            target,
            options: *options,
            roles,
            dependencies,
            groups,
            group_of,
            refused,
            is_for_single_rows,
        };
        for (id, node) in graph.nodes() {
            if matches!(fuser.roles.of(id), Role::Prepare | Role::Run) {
                let index = fuser.dependencies.add_node(());
                fuser.groups.insert(index, fuser.group(vec![id]).expect("a single node is a kernel"));
                fuser.group_of.insert(id, index);
                for origin in fuser.roles.origins_of(&node.op.operands()) {
                    if let Some(&producer) = fuser.group_of.get(&origin) {
                        fuser.dependencies.update_edge(producer, index, ());
                    }
                }
            }
        }
        fuser
    }

    /// The cheapest kernel for the sorted `members`.
    fn group(&self, members: Vec<NodeId>) -> Result<Group, Refusal> {
        let is_member = |id: &NodeId| members.binary_search(id).is_ok();
        let escapes =
            |&id: &NodeId| self.roles.is_output(id) || !self.roles.consumers(id).iter().all(is_member);
        let writes = members.iter().copied().filter(escapes).collect();
        self.kernel(members, writes)
    }

    fn kernel(&self, members: Vec<NodeId>, writes: Vec<NodeId>) -> Result<Group, Refusal> {
        let is_loaded = |id| self.roles.of(id) != Role::Free && members.binary_search(&id).is_err();
        let may_contract = |id| {
            let node = &self.graph[id];
            let is_product =
                matches!(node.op, Op::Map(MapOp::Mul, _)) && matches!(node.ty.dtype, DType::F32 | DType::F64);
            // With a second use, the rounded and the unrounded product could meet and fail to cancel.
            is_product && self.roles.has_one_use(id) && self.options.rules == RuleSet::Reassociate
        };
        let region = Region {
            graph: self.graph,
            members: &members,
            outputs: &writes,
            is_loaded: &is_loaded,
            has_lanes: self.target.has_lanes(),
            may_contract: &may_contract,
        };
        let timed = region.trace()?.into_iter().map(|traced| (cost::time_ns(&traced.0, self.target), traced));
        let (time_ns, (mut fused, reads)) =
            timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a trace has a domain");
        fused.may_regroup = self.options.rules == RuleSet::Reassociate;
        let is_prepare = members.first().is_some_and(|&id| self.roles.of(id) == Role::Prepare);
        Ok(Group { members, reads, writes, fused, is_prepare, time_ns })
    }

    /// The two groups as one, and the time that this saves.
    fn try_merge(&self, pair: [NodeIndex; 2]) -> Result<(Group, f64), Refusal> {
        let [a, b] = pair.map(|index| &self.groups[&index]);
        if a.is_prepare != b.is_prepare {
            return Err(Refusal::Stages);
        }
        if a.members.len() + b.members.len() > MAX_MEMBERS {
            return Err(Refusal::TooLarge);
        }
        if self.has_group_between(&pair) {
            return Err(Refusal::Cycle);
        }
        let mut members = [&a.members[..], &b.members].concat();
        members.sort();
        let merged = self.group(members)?;
        let saved_ns = a.time_ns + b.time_ns - merged.time_ns;
        if saved_ns > 0.0 { Ok((merged, saved_ns)) } else { Err(Refusal::Slower) }
    }

    /// Whether a path from one of these to another leads through a group that is not among them.
    fn has_group_between(&self, groups: &[NodeIndex]) -> bool {
        let first = groups.iter().map(|&index| self.dependencies.get_position(index)).min();
        let (mut pending, mut seen) = (groups.to_vec(), HashSet::new());
        while let Some(index) = pending.pop() {
            for producer in self.dependencies.neighbors_directed(index, Incoming) {
                if groups.contains(&producer) {
                    if !groups.contains(&index) {
                        return true;
                    }
                } else if Some(self.dependencies.get_position(producer)) > first && seen.insert(producer) {
                    pending.push(producer);
                }
            }
        }
        false
    }

    /// A member of each side, for every pair of groups that a merge could spare some traffic.
    fn neighbours(&self, tier: Tier) -> Vec<[NodeId; 2]> {
        let mut pairs = Vec::new();
        for (id, _) in self.graph.nodes() {
            let consumers = self.roles.consumers(id);
            if self.group_of.contains_key(&id) {
                pairs.extend(consumers.iter().map(|&consumer| [id, consumer]));
            }
            if matches!(tier, Tier::Products | Tier::Siblings) {
                let is_wanted = |&&id: &&NodeId| {
                    tier == Tier::Siblings || matches!(self.graph[id].op, Op::Contract { .. })
                };
                let consumers = Vec::from_iter(consumers.iter().filter(is_wanted).copied());
                pairs.extend(consumers.windows(2).map(|pair| [pair[0], pair[1]]));
            }
        }
        let mut seen = HashSet::new();
        pairs.retain(|pair| seen.insert(pair.map(|id| self.group_of[&id])));
        pairs
    }

    /// The merge of the groups that the two nodes are now in, if `tier` allows it and it pays.
    fn consider(&mut self, nodes: [NodeId; 2], tier: Tier) -> Option<([NodeIndex; 2], Group, f64)> {
        let pair = nodes.map(|id| self.group_of[&id]);
        let needed = match pair.map(|index| self.groups[&index].fused.contraction().is_some()) {
            [false, false] => Tier::WithoutProducts,
            [true, true] => Tier::Products,
            [true, false] => Tier::Epilogue,
            // Work that feeds only the product's epilogue also comes this way.
            [false, true] => Tier::Prologue,
        };
        let state = pair.map(|index| (index, self.groups[&index].members.len()));
        if pair[0] == pair[1] || needed > tier || self.refused.contains(&state) {
            return None;
        }
        let Group { fused, writes, .. } = &self.groups[&pair[0]];
        let most_writes = match self.is_for_single_rows {
            true if fused.domain != Domain::Contract || !fused.has_one_row() => return None,
            true if needed == Tier::Epilogue => writes.len(),
            _ => usize::MAX,
        };
        let (group, saved_ns) = self.try_merge(pair).inspect_err(|_| _ = self.refused.insert(state)).ok()?;
        (group.writes.len() <= most_writes).then_some((pair, group, saved_ns))
    }

    /// Tries every pair of neighbours, the best first, and says whether any merged.
    fn merge_round(&mut self, tier: Tier) -> bool {
        let neighbours = self.neighbours(tier).into_iter();
        let mut ranked: Vec<_> =
            neighbours.filter_map(|nodes| Some((self.consider(nodes, tier)?.2, nodes))).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for &(_, nodes) in &ranked {
            // Earlier merges may have changed either side.
            if let Some((pair, merged, _)) = self.consider(nodes, tier) {
                self.merge(pair.into(), merged);
            }
        }
        !ranked.is_empty()
    }

    fn merge(&mut self, mut groups: Vec<NodeIndex>, merged: Group) {
        groups.sort_by_key(|index| self.groups[index].members.len());
        let (&kept, gone) = groups.split_last().expect("there are groups to merge");
        let mut edges = Vec::new();
        for &gone in gone {
            let others = |direction| {
                self.dependencies.neighbors_directed(gone, direction).filter(|other| !groups.contains(other))
            };
            edges.extend(others(Incoming).map(|producer| (producer, kept)));
            edges.extend(others(Outgoing).map(|consumer| (kept, consumer)));
            self.dependencies.remove_node(gone);
            let members = self.groups.remove(&gone).expect("the group exists").members;
            self.group_of.extend(members.into_iter().map(|member| (member, kept)));
        }
        for (from, to) in edges {
            self.dependencies.try_update_edge(from, to, ()).expect("no group lies between merged ones");
        }
        self.groups.insert(kept, merged);
    }

    fn finish(mut self) -> Fusion<'a> {
        let order: Vec<NodeIndex> = self.dependencies.nodes_iter().collect();
        let place: HashMap<NodeIndex, usize> = order.iter().copied().zip(0..).collect();
        let mut refusals = Vec::new();
        for &producer in &order {
            for consumer in self.dependencies.neighbors(producer) {
                refusals.extend(
                    self.try_merge([producer, consumer])
                        .err()
                        .map(|why| (place[&producer], place[&consumer], why)),
                );
            }
        }
        refusals.sort_by_key(|&(producer, consumer, _)| (producer, consumer));

        let mut written = BTreeSet::new();
        let outputs = self.graph.outputs().iter().copied().enumerate();
        let copies = outputs
            .filter(|&(_, id)| self.roles.of(id) != Role::Run || !written.insert(id))
            .map(|(output, id)| (output, self.kernel(Vec::new(), vec![id]).expect("a copy is a kernel")))
            .collect();
        let groups = order.iter().filter_map(|index| self.groups.remove(index)).collect();
        Fusion { graph: self.graph, groups, copies, refusals }
    }
}
