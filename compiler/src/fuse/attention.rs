//! Gathers the nodes of an attention into one FlashAttention kernel: the GEMM of the scores, the softmax, and the
//! GEMM with the values. No two of these parts are a kernel together, so they merge all at once.

use std::collections::BTreeSet;

use wavefuse_ir::index::{axes, flatten};
use wavefuse_ir::{Graph, MapOp, NodeId, Op, TensorType};

use super::roles::Role;
use super::{Fuser, Group};
use crate::formula::{DEPTH, Domain, Fused, ROW};

/// Bounds the search from each GEMM. It leaves room for a written-out softmax with its scale, masks and casts.
const MAX_NODES: usize = 64;
/// An attention works out a mask for itself if that takes no more steps than this, and the tensors that it then reads
/// are so many times smaller. A causal mask that an exporter has joined with a padding mask takes two.
const MAX_MASK_STEPS: usize = 3;
const MIN_MASK_SHRINKAGE: f64 = 8.0;

impl Fuser<'_> {
    /// Merges every attention, while each node is still a group of its own.
    pub(super) fn merge_attentions(&mut self) {
        let gemms = Vec::from_iter(self.graph.nodes().map(|(id, _)| id).filter(|&id| self.is_gemm(id)));
        for gemm in gemms {
            let before = self.leading_to(gemm);
            let candidates = before.iter().filter(|&&score| self.is_gemm(score));
            let merged = candidates.rev().find_map(|&score| {
                let mut members = self.between(score, gemm, &before)?;
                members.extend(self.scales_of(score));
                members.sort();
                let groups = Vec::from_iter(members.iter().map(|member| self.group_of[member]));
                let is_free = groups.iter().all(|index| self.groups[index].members.len() == 1)
                    && !self.dependencies.has_group_between(&groups);
                let merged = is_free.then(|| self.group(members))?.ok()?;
                (merged.fused.domain == Domain::Attention).then_some((groups, merged))
            });
            if let Some((groups, merged)) = merged {
                self.merge(groups, merged);
            }
        }
    }

    fn is_gemm(&self, id: NodeId) -> bool {
        self.roles.of(id) == Role::Run && matches!(self.graph[id].op, Op::Contract { .. })
    }

    /// The multiplications of a query or a key by a constant, if the GEMM of the scores is all that reads them.
    fn scales_of(&self, score: NodeId) -> Vec<NodeId> {
        let is_scale = |&id: &NodeId| {
            let Op::Map(MapOp::Mul | MapOp::Div, operands) = &self.graph[id].op else { return false };
            operands.iter().any(|&operand| matches!(self.graph[operand].op, Op::Fill(_)))
                && self.roles.of(id) == Role::Run
                && self.roles.consumers(id) == [score]
                && !self.roles.is_output(id)
                && self.groups[&self.group_of[&id]].members.len() == 1
        };
        self.roles.origins_of(&self.graph[score].op.operands()).into_iter().filter(is_scale).collect()
    }

    /// The work that a GEMM's left operand comes from, as far back as other GEMMs, the nearest first.
    fn leading_to(&self, gemm: NodeId) -> BTreeSet<NodeId> {
        let work = |operands: &[NodeId]| {
            self.roles.origins_of(operands).into_iter().filter(|&id| self.roles.of(id) == Role::Run)
        };
        let (mut pending, mut found) =
            (BTreeSet::from_iter(work(&self.graph[gemm].op.operands()[..1])), BTreeSet::new());
        while let Some(id) = pending.pop_last().filter(|_| found.len() < MAX_NODES) {
            found.insert(id);
            if !self.is_gemm(id) {
                pending.extend(work(&self.graph[id].op.operands()));
            }
        }
        found
    }

    /// The two GEMMs and the work between them, in order. What else reads that work must join too, as a
    /// division by the sum after the second GEMM does.
    fn between(&self, score: NodeId, gemm: NodeId, before: &BTreeSet<NodeId>) -> Option<Vec<NodeId>> {
        let (mut pending, mut members) = (BTreeSet::from([score]), Vec::new());
        // The second GEMM and the work on its result, whose consumers need not join.
        let mut after = BTreeSet::from([gemm]);
        while let Some(id) = pending.pop_first() {
            if members.len() == MAX_NODES || (self.is_gemm(id) && ![score, gemm].contains(&id)) {
                return None;
            }
            members.push(id);
            if !before.contains(&id)
                && self
                    .roles
                    .origins_of(&self.graph[id].op.operands())
                    .iter()
                    .any(|origin| after.contains(origin))
            {
                after.insert(id);
            }
            if !after.contains(&id) {
                pending.extend(Some(self.roles.consumers(id)).filter(|all| all.len() <= MAX_NODES)?);
            }
        }
        Some(members)
    }
}

/// Whether a group is an attention, and a tensor has an element for each of its queries and keys.
pub(super) fn is_like_scores(ty: &TensorType, group: &Group) -> bool {
    let Fused { domain, extents, .. } = &group.fused;
    *domain == Domain::Attention && ty.shape.ends_with(&[extents[ROW].clone(), extents[DEPTH].clone()])
}

/// Whether an attention is better `after` it has taken over the work of making a `mask`, which it read `before`.
pub(super) fn gains_by_own_mask(mask: &TensorType, before: &Group, after: &Group) -> bool {
    let new_reads =
        after.reads.iter().zip(&after.fused.reads).filter(|(read, _)| !before.reads.contains(read));
    let new_bytes: f64 = new_reads.map(|(_, ty)| ty.bytes().estimate()).sum();
    // Keys and values lie apart too, so only a further load that does so would cost the masks their vectors.
    let scattered_loads = |group: &Group| {
        group.fused.loads_using(&[DEPTH]).filter(|(_, offset)| Fused::first_step(offset, DEPTH) != 1).count()
    };
    after.members.len() <= before.members.len() + MAX_MASK_STEPS
        && new_bytes * MIN_MASK_SHRINKAGE <= mask.bytes().estimate()
        && scattered_loads(after) <= scattered_loads(before)
}

/// Whether a node lays the heads of what may be an attention's result side by side in each row. The attention can store
/// it so at no cost, while the linear layer that follows would need a copy to read it through a view.
pub(super) fn joins_heads(graph: &Graph, id: NodeId) -> bool {
    let Op::View { source, ref index, fill: None } = graph[id].op else { return false };
    let Op::Contract { left: weights, right: values } = graph[source].op else { return false };
    let (joined, by_head) = (&graph[id].ty, &graph[source].ty);
    let ([.., heads, _, width], Some(row)) = (&graph[values].ty.shape[..], joined.shape.last()) else {
        return false;
    };
    matches!(graph[weights].op, Op::Map(..))
        && *row == heads * width
        && joined.elements() == by_head.elements()
        && flatten(index, &by_head.shape) != flatten(&axes(&joined.shape), &joined.shape)
}
