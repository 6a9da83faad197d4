//! Has kernels work out a tensor again, where that is quicker than storing it for them (rematerialisation).
//!
//! Merging gives each node to one kernel. So if two kernels that cannot be one both need `(x - mean) * scale`, the first
//! would store it, in f32. Here the second gets those nodes too, and reads `x` and the two small tensors.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use wavefuse_ir::{MapOp, NodeId, Op};

use super::copy::is_stored_copy;
use super::dependencies::GroupId;
use super::{Fuser, Group, MAX_MEMBERS, attention};
use crate::formula::Domain;

/// Each reader is traced again, which this bounds. With many, storing is cheaper anyway.
const MAX_READERS: usize = 3;
/// The kernels must take at most this share of their time before. A rough model's near ties are not worth larger
/// kernels.
const MAX_SHARE_OF_TIME: f64 = 0.9;

impl Fuser<'_> {
    /// `order` has each group after those that it reads from, which stays true. A group may be left with nothing to
    /// write, and is then removed.
    pub(super) fn recompute(&mut self, order: &[GroupId]) {
        let mut readers: FxHashMap<NodeId, Vec<GroupId>> = FxHashMap::default();
        for &index in order {
            for &read in &self.groups[&index].reads {
                readers.entry(read).or_default().push(index);
            }
        }
        for &writer in order.iter().rev() {
            for stored in self.groups[&writer].writes.clone() {
                let own = readers.get(&stored).cloned().unwrap_or_default();
                let Some((rest, changed)) = self.without_storing(stored, writer, &own) else { continue };
                for (index, group) in own.into_iter().zip(changed) {
                    for read in group.reads.iter().filter(|read| !self.groups[&index].reads.contains(read)) {
                        readers.entry(*read).or_default().push(index);
                    }
                    self.groups.insert(index, group);
                }
                for read in &self.groups[&writer].reads {
                    if !rest.as_ref().is_some_and(|rest| rest.reads.contains(read)) {
                        readers.entry(*read).or_default().retain(|&index| index != writer);
                    }
                }
                match rest {
                    Some(rest) => self.groups.insert(writer, rest),
                    None => self.groups.remove(&writer),
                };
            }
        }
    }

    /// What is left of the `writer` of a tensor, and what its `readers` become, if it pays that they work it out.
    fn without_storing(
        &self,
        stored: NodeId,
        writer: GroupId,
        readers: &[GroupId],
    ) -> Option<(Option<Group>, Vec<Group>)> {
        let (writer, readers) =
            (&self.groups[&writer], Vec::from_iter(readers.iter().map(|id| &self.groups[id])));
        let is_plain = |group: &Group| {
            matches!(group.fused.domain, Domain::Map | Domain::Reduce)
                && !group.is_prepare
                && group.per_column.is_empty()
        };
        let is_mask = !readers.is_empty()
            && readers.iter().all(|reader| attention::is_like_scores(&self.graph[stored].ty, reader));
        let has_few_plain_readers =
            (1..=MAX_READERS).contains(&readers.len()) && readers.iter().all(|reader| is_plain(reader));
        if self.roles.is_output(stored) || !is_plain(writer) || !(is_mask || has_few_plain_readers) {
            return None;
        }
        let is_repeatable = |id: NodeId| {
            // An exponential is worked to fewer bits in some kernels, and a node must have one value.
            matches!(self.graph[id].op, Op::Map(op, _) if op != MapOp::Exp) && !is_stored_copy(self.graph, id)
        };
        // Smaller tensors, such as a norm's scales, are better stored, but the writer may have no way to store them.
        let is_as_large = |id: NodeId| self.graph[id].ty.elements() == self.graph[stored].ty.elements();
        let large = self.leading_within(writer, &[stored], |id| is_repeatable(id) && is_as_large(id));
        if is_mask {
            let (rest, changed) = self.repeating(&large, stored, writer, &readers)?;
            let pays = |(before, after): (&&Group, &Group)| {
                attention::gains_by_own_mask(&self.graph[stored].ty, before, after)
            };
            return readers.iter().zip(&changed).all(pays).then_some((rest, changed));
        }
        let before: f64 = readers.iter().chain([&writer]).map(|group| group.time_ns).sum();
        let pays = |(rest, changed): &(Option<Group>, Vec<Group>)| {
            changed.iter().chain(rest).map(|group| group.time_ns).sum::<f64>() <= MAX_SHARE_OF_TIME * before
        };
        let all = Some(self.leading_within(writer, &[stored], is_repeatable)).filter(|all| *all != large);
        [large]
            .into_iter()
            .chain(all)
            .find_map(|repeated| self.repeating(&repeated, stored, writer, &readers).filter(pays))
    }

    /// As [`Self::without_storing`], if the readers get these nodes, whether that pays or not.
    fn repeating(
        &self,
        repeated: &[NodeId],
        stored: NodeId,
        writer: &Group,
        readers: &[&Group],
    ) -> Option<(Option<Group>, Vec<Group>)> {
        let mut writes = BTreeSet::from_iter(writer.writes.iter().copied().filter(|&id| id != stored));
        let mut changed = Vec::new();
        for reader in readers {
            let members = Vec::from_iter(BTreeSet::from_iter(reader.members.iter().chain(repeated).copied()));
            if repeated.is_empty() || members.len() > MAX_MEMBERS {
                return None;
            }
            let group = self.kernel(members, reader.writes.clone(), Vec::new()).ok()?;
            writes.extend(group.reads.iter().filter(|read| writer.members.contains(read)));
            changed.push(group);
        }
        let writes = Vec::from_iter(writes);
        let rest = match self.leading_within(writer, &writes, |_| true) {
            members if members.is_empty() => None,
            members => Some(self.kernel(members, writes, Vec::new()).ok()?),
        };
        Some((rest, changed))
    }

    /// The members of a group that `roots` are made from, and those themselves, as far back as `goes_on` holds.
    fn leading_within(
        &self,
        group: &Group,
        roots: &[NodeId],
        goes_on: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let (mut pending, mut found) = (BTreeSet::from_iter(roots.iter().copied()), Vec::new());
        while let Some(id) = pending.pop_last() {
            if group.members.binary_search(&id).is_ok() && goes_on(id) {
                found.push(id);
                pending.extend(self.roles.origins_of(&self.graph[id].op.operands()));
            }
        }
        found.reverse();
        found
    }
}
