//! Which group feeds which, and an order in which they can run, kept as groups merge.
//!
//! The order is mended as by Pearce and Kelly: only the groups between the merged ones move. Edges are in
//! sets, since petgraph's lists make each merge cost as much as a shared tensor has users.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

/// A search for a path gives up after so many groups, and assumes that there is one. That can only cost a merge,
/// and it keeps the time of fusion linear in the size of the graph.
const MAX_SEARCHED: usize = 1024;

/// A group, by the order in which they were added. A merged group keeps the id of one of its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupId(usize);

#[derive(Default)]
struct Vertex {
    /// Its place in the order of running, which is later than those of its producers.
    position: usize,
    producers: BTreeSet<GroupId>,
    consumers: BTreeSet<GroupId>,
}

#[derive(Default)]
pub struct Dependencies(Vec<Vertex>);

impl Dependencies {
    /// A new group, which runs last.
    pub fn add(&mut self, producers: BTreeSet<GroupId>) -> GroupId {
        let id = GroupId(self.0.len());
        for producer in &producers {
            self.0[producer.0].consumers.insert(id);
        }
        self.0.push(Vertex { position: id.0, producers, consumers: BTreeSet::new() });
        id
    }

    pub fn position(&self, id: GroupId) -> usize {
        self.0[id.0].position
    }

    pub fn consumers(&self, id: GroupId) -> impl Iterator<Item = GroupId> {
        self.0[id.0].consumers.iter().copied()
    }

    /// Whether a path from one of these to another may lead through a group that is not among them.
    pub fn has_group_between(&self, groups: &[GroupId]) -> bool {
        let first = groups.iter().map(|&id| self.position(id)).min();
        let (mut pending, mut seen) = (groups.to_vec(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            for &producer in &self.0[id.0].producers {
                if groups.contains(&producer) {
                    if !groups.contains(&id) {
                        return true;
                    }
                } else if Some(self.position(producer)) > first && seen.insert(producer) {
                    pending.push(producer);
                }
            }
            if seen.len() > MAX_SEARCHED {
                return true;
            }
        }
        false
    }

    /// Makes `gone` part of `kept`. No other group may lie between them.
    pub fn merge(&mut self, kept: GroupId, gone: &[GroupId]) {
        let merged = [gone, &[kept]].concat();
        let before = self.cone(&merged, |vertex| &vertex.producers);
        let after = self.cone(&merged, |vertex| &vertex.consumers);
        // These groups share out the places that they held: first the producers, and last the consumers.
        let mut places =
            Vec::from_iter([&before, &merged, &after].into_iter().flatten().map(|&id| self.position(id)));
        places.sort_unstable();
        let (early, rest) = places.split_at(before.len());
        let (middle, late) = rest.split_at(merged.len());
        // The merged group takes one of the places in the middle, as near to its old one as it can.
        let own = self.position(kept).clamp(middle[0], middle[merged.len() - 1]);
        let own = middle[middle.partition_point(|&place| place < own)];
        let moves = before.iter().zip(early).chain(after.iter().zip(late)).chain([(&kept, &own)]);
        for (id, &place) in moves {
            self.0[id.0].position = place;
        }

        for &id in gone {
            let Vertex { producers, consumers, .. } = std::mem::take(&mut self.0[id.0]);
            for producer in &producers {
                self.0[producer.0].consumers.remove(&id);
            }
            for consumer in &consumers {
                self.0[consumer.0].producers.remove(&id);
            }
            let edges = producers.into_iter().map(|from| (from, kept));
            for (from, to) in edges.chain(consumers.into_iter().map(|to| (kept, to))) {
                if !(merged.contains(&from) && merged.contains(&to)) {
                    self.0[from.0].consumers.insert(to);
                    self.0[to.0].producers.insert(from);
                }
            }
        }
    }

    /// The groups that `next` leads to from these, and that now run between the first and the last of them, in order.
    fn cone(&self, groups: &[GroupId], next: fn(&Vertex) -> &BTreeSet<GroupId>) -> Vec<GroupId> {
        let positions = || groups.iter().map(|&id| self.position(id));
        let among = positions().fold(usize::MAX, usize::min)..positions().fold(0, usize::max);
        let (mut pending, mut found) = (groups.to_vec(), BTreeSet::new());
        while let Some(id) = pending.pop() {
            let others = next(&self.0[id.0]).iter().filter(|other| !groups.contains(other));
            pending.extend(others.filter(|&&other| {
                among.contains(&self.position(other)) && found.insert((self.position(other), other))
            }));
        }
        found.into_iter().map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use petgraph::algo::is_cyclic_directed;
    use petgraph::graph::DiGraph;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NODES: usize = 20;

    /// The edges between different groups, given those between nodes and the group of each node.
    fn between_groups(edges: &[(usize, usize)], group_of: &[GroupId]) -> BTreeSet<(GroupId, GroupId)> {
        edges
            .iter()
            .map(|&(from, to)| (group_of[from], group_of[to]))
            .filter(|(from, to)| from != to)
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// petgraph is the oracle: it is given the whole graph anew for each merge.
        #[test]
        fn a_merge_is_refused_exactly_if_it_makes_a_cycle_and_else_keeps_the_order(
            edges in prop::collection::vec((0..NODES, 0..NODES), 0..80),
            merges in prop::collection::vec(prop::collection::vec(0..NODES, 2..4), 0..30),
        ) {
            let (mut dependencies, mut group_of) = (Dependencies::default(), Vec::new());
            let edges = Vec::from_iter(edges.into_iter().filter(|(from, to)| from < to));
            for node in 0..NODES {
                let producers = edges.iter().filter(|edge| edge.1 == node).map(|edge| GroupId(edge.0));
                group_of.push(dependencies.add(producers.collect()));
            }
            for nodes in merges {
                let mut groups = Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|&node| group_of[node])));
                let kept = group_of[nodes[0]];
                let merged = Vec::from_iter(group_of.iter().map(|id| if groups.contains(id) { kept } else { *id }));
                let expected = between_groups(&edges, &merged);
                let oracle =
                    DiGraph::<(), ()>::from_edges(expected.iter().map(|(from, to)| (from.0 as u32, to.0 as u32)));
                let makes_cycle = is_cyclic_directed(&oracle);
                prop_assert_eq!(dependencies.has_group_between(&groups), makes_cycle);
                if makes_cycle {
                    continue;
                }

                groups.retain(|&id| id != kept);
                dependencies.merge(kept, &groups);
                group_of = merged;
                let found = group_of.iter().flat_map(|&from| dependencies.consumers(from).map(move |to| (from, to)));
                prop_assert_eq!(&BTreeSet::from_iter(found), &expected);
                for (from, to) in expected {
                    prop_assert!(dependencies.position(from) < dependencies.position(to));
                }
            }
        }
    }
}
