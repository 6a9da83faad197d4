//! Gives each GEMM the start of its epilogue, before the work after it can take that.
//!
//! Maps and reductions merge before GEMMs take epilogues. A norm after a convolution would so take the bias and the cast
//! to 16 bits, and the GEMM would store f32. A pool would take the activation, and work it out for each of its taps.

use std::collections::BTreeSet;

use wavefuse_ir::{NodeId, Op};

use super::Fuser;
use super::roles::Role;
use crate::formula::Domain;
use crate::formula::repair::Repair;

/// Bounds the search from each GEMM. It leaves room for a batch norm and a written-out activation.
const MAX_NODES: usize = 32;

impl Fuser<'_> {
    /// Joins each GEMM with its repair. That is no choice, as the repair's terms are far too many to store.
    pub(super) fn merge_repairs(&mut self) {
        for (id, _) in self.graph.nodes() {
            if let Some(repair) = self.repair(id) {
                let work = repair.nodes(self.graph).into_iter().filter(|&id| self.is_alone(id));
                self.merge_into_gemm(work.collect());
            }
        }
    }

    pub(super) fn merge_first_epilogues(&mut self) {
        for (sums, node) in self.graph.nodes() {
            let is_gemm = matches!(node.op, Op::Contract { .. }) && self.is_alone(sums);
            let ends_group =
                || self.group_of.get(&sums).is_some_and(|group| self.groups[group].writes == [sums]);
            if is_gemm || (self.repair(sums).is_some() && ends_group()) {
                self.merge_into_gemm(self.with_first_epilogue(sums));
            }
        }
    }

    fn repair(&self, id: NodeId) -> Option<Repair> {
        Repair::of(|id| &self.graph[id], id)
    }

    /// Merges the groups of the sorted `members`, if they are a GEMM's kernel together.
    fn merge_into_gemm(&mut self, members: Vec<NodeId>) {
        let groups = Vec::from_iter(BTreeSet::from_iter(members.iter().map(|member| self.group_of[member])));
        if groups.len() > 1
            && !self.dependencies.has_group_between(&groups)
            && let Ok(merged) = self.group(members)
            && merged.fused.domain == Domain::Contract
        {
            self.merge(groups, merged);
        }
    }

    fn is_alone(&self, id: NodeId) -> bool {
        self.roles.of(id) == Role::Run && self.groups[&self.group_of[&id]].members.len() == 1
    }

    /// A GEMM's group and the maps on its `sums` alone, up to the last that narrows the type or that a stencil reads. The rest
    /// costs the same in any kernel, and is better left out of a GEMM that a library may compute.
    fn with_first_epilogue(&self, sums: NodeId) -> Vec<NodeId> {
        let mut members = self.groups[&self.group_of[&sums]].members.clone();
        let mut pending = BTreeSet::from_iter(self.roles.consumers(sums));
        let (mut kept, mut bytes) = (members.len(), self.graph[sums].ty.dtype.bytes());
        // The sums may be cropped on their way to the first map.
        let elements = self.graph[pending.first().map_or(sums, |&&first| first)].ty.elements();
        while let Some(&id) = pending.pop_first().filter(|_| members.len() < MAX_NODES) {
            let node = &self.graph[id];
            let is_at_hand =
                |origin: &NodeId| members.contains(origin) || self.graph[*origin].ty.elements() != elements;
            let follows = matches!(node.op, Op::Map(..))
                && self.is_alone(id)
                && node.ty.elements() == elements
                && self.roles.origins_of(&node.op.operands()).iter().all(is_at_hand);
            if !follows {
                break;
            }
            members.push(id);
            pending.extend(self.roles.consumers(id));
            let is_better = node.ty.dtype.bytes() < bytes || self.is_read_by_stencil(id);
            if is_better && self.escaping(&members) == [id] {
                (kept, bytes) = (members.len(), node.ty.dtype.bytes());
            }
        }
        members.truncate(kept);
        members
    }

    /// Whether some work reads a node through padding, or through windows that have its elements more than once.
    fn is_read_by_stencil(&self, id: NodeId) -> bool {
        let elements = self.graph[id].ty.elements().estimate();
        let is_windowed = |mut operand: NodeId| {
            while self.roles.of(operand) == Role::Free {
                let node = &self.graph[operand];
                if matches!(node.op, Op::View { fill: Some(_), .. })
                    || node.ty.elements().estimate() > elements
                {
                    return true;
                }
                operand = node.op.operands()[0];
            }
            false
        };
        let operands =
            self.roles.consumers(id).iter().flat_map(|&consumer| self.graph[consumer].op.operands());
        operands.filter(|&operand| self.roles.origins_of(&[operand]) == [id]).any(is_windowed)
    }
}
