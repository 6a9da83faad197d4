//! Ends fusion: puts the groups in order, notes why each boundary between them remains, and adds the copies to outputs.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::dependencies::GroupId;
use super::roles::Role;
use super::{Fuser, Fusion, Group};
use crate::formula::Domain;

impl<'a> Fuser<'a> {
    /// The groups in order. If they `may_recompute`, some work is given to several.
    pub(super) fn finish(mut self, may_recompute: bool) -> Fusion<'a> {
        let mut order = Vec::from_iter(self.groups.keys().copied());
        order.sort_by_key(|&index| self.dependencies.position(index));

        let mut refusals = Vec::new();
        for &producer in &order {
            for consumer in self.dependencies.consumers(producer) {
                if let Err(why) = self.try_merge([producer, consumer]) {
                    refusals.push((producer, consumer, why));
                }
            }
        }
        if may_recompute {
            self.recompute(&order);
            order.retain(|index| self.groups.contains_key(index));
        }
        let place: FxHashMap<GroupId, usize> = order.iter().copied().zip(0..).collect();
        let by_place =
            |(producer, consumer, why)| Some((*place.get(&producer)?, *place.get(&consumer)?, why));
        let mut refusals = Vec::from_iter(refusals.into_iter().filter_map(by_place));
        refusals.sort_by_key(|&(producer, consumer, _)| (producer, consumer));

        let (mut written, mut copies) = (BTreeSet::new(), Vec::new());
        for (output, &id) in self.roles.outputs.iter().enumerate() {
            // A node that is several outputs is written in place only once.
            if self.roles.of(id) != Role::Run || !written.insert(id) {
                copies.push((
                    output,
                    self.kernel(Vec::new(), vec![id], Vec::new()).expect("a copy is a kernel"),
                ));
            }
        }
        let mut groups = Vec::from_iter(order.iter().filter_map(|index| self.groups.remove(index)));
        order_alike(&mut groups);
        Fusion { graph: self.graph, groups, outputs: self.roles.outputs, copies, refusals }
    }
}

/// Gives each group's formulas the order of the first group with the same outline, so that they can share kernels.
fn order_alike(groups: &mut [Group]) {
    let mut firsts = FxHashMap::default();
    for number in 0..groups.len() {
        let (earlier, [group, ..]) = groups.split_at_mut(number) else { unreachable!("the group is there") };
        // A scatter's domain names formulas too, which would have to follow.
        if matches!(group.fused.domain, Domain::Scatter { .. }) {
            continue;
        }
        let (outline, numbering) = group.fused.outline();
        match firsts.entry(outline) {
            Entry::Vacant(entry) => _ = entry.insert((number, numbering)),
            Entry::Occupied(entry) => {
                let (first, of_first) = entry.get();
                let reads = group.fused.take_order(&numbering, &earlier[*first].fused, of_first);
                group.reads = reads.into_iter().map(|read| group.reads[read]).collect();
            }
        }
    }
}
