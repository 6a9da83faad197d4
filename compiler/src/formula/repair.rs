//! Lets a GEMM multiply padding that the graph does not, and still give the graph's result.
//!
//! A term with a zero of padding changes a sum only if its other factor is infinite or NaN, and then makes the sum NaN.
//! So a sum that is not NaN is right. One that is NaN gets a *repair*: its lane adds it up again without those terms.
//! The graph says that in plain nodes:
//!
//! ```text
//! select(sums != sums, reduce_sum(terms), sums)
//! ```
//!
//! `terms` has an element for each multiplication of the GEMM. It is never stored, as these nodes always share the
//! GEMM's kernel, which evaluates it only for a NaN.

use std::collections::BTreeSet;

use wavefuse_ir::{Builder, Expr, Graph, GraphError, MapOp, Node, NodeId, Op, ReduceOp};

use super::visit::Tracer;
use super::{DEPTH, Domain, Formula, Refusal};

/// A repair adds its terms one after another, which is accurate enough for so many.
pub const MAX_REPAIRED_DEPTH: i64 = 1 << 14;

/// The nodes of a GEMM's repair.
#[derive(Clone, Copy)]
pub struct Repair {
    gemm: NodeId,
    is_nan: NodeId,
    terms: NodeId,
    total: NodeId,
    result: NodeId,
}

impl Repair {
    /// Adds the repaired sums of a GEMM. `terms` has its shape, and then its depth.
    pub fn add(builder: &mut Builder, gemm: NodeId, terms: NodeId) -> Result<NodeId, GraphError> {
        let axes = vec![builder.ty(gemm).rank()];
        let total = builder.apply(Op::Reduce { op: ReduceOp::Sum, source: terms, axes })?;
        let is_nan = builder.map(MapOp::NotEqual, &[gemm, gemm])?;
        builder.map(MapOp::Select, &[is_nan, total, gemm])
    }

    /// The repair of which a node is the `result`.
    pub fn of<'a>(node: impl Fn(NodeId) -> &'a Node, result: NodeId) -> Option<Self> {
        let Node { op: Op::Map(MapOp::Select, operands), ty } = node(result) else { return None };
        let [is_nan, total, gemm] = operands[..] else { return None };
        let Op::Contract { left, .. } = node(gemm).op else { return None };
        let Op::Reduce { op: ReduceOp::Sum, source: terms, ref axes } = node(total).op else { return None };
        let depth = node(left).ty.shape.last()?;
        let is_repair = node(is_nan).op == Op::Map(MapOp::NotEqual, vec![gemm, gemm])
            && ty.dtype.is_float()
            && ty.dtype == ty.dtype.widened()
            && *axes == [ty.rank()]
            && node(terms).ty.shape.last() == Some(depth)
            && depth.high() <= MAX_REPAIRED_DEPTH;
        is_repair.then_some(Self { gemm, is_nan, terms, total, result })
    }

    /// All its nodes, the GEMM and those that make up the terms included.
    pub fn nodes(&self, graph: &Graph) -> BTreeSet<NodeId> {
        let mut nodes = BTreeSet::from([self.gemm, self.is_nan, self.total, self.result]);
        let mut pending = vec![self.terms];
        while let Some(id) = pending.pop() {
            if graph[id].ty.shape == graph[self.terms].ty.shape && nodes.insert(id) {
                pending.extend(graph[id].op.operands());
            }
        }
        nodes
    }
}

impl Tracer<'_> {
    /// The formula of a node, if it is the repair of one of this kernel's GEMMs.
    pub(super) fn visit_repair(&mut self, id: NodeId, index: &[Expr]) -> Result<Option<Formula>, Refusal> {
        let is_own = |repair: &Repair| {
            self.fused.domain == Domain::Contract
                && ![repair.gemm, repair.total].into_iter().any(self.region.is_loaded)
        };
        let Some(repair) = Repair::of(|id| self.node(id), id).filter(is_own) else { return Ok(None) };
        let sum = self.visit(repair.gemm, index)?;
        let term = self.visit_conditionally(repair.terms, &[index, &[self.variable(DEPTH)]].concat())?;
        Ok(Some(Formula::Repaired { sum, term }))
    }

    /// Whether the group is no more than a GEMM and its repair, which cannot be kernels of their own.
    pub(super) fn is_one_repair(&self) -> bool {
        let (graph, members) = (self.region.graph, self.region.members);
        let repair = members.last().and_then(|&last| Repair::of(|id| &graph[id], last));
        repair.map(|repair| repair.nodes(graph)).is_some_and(|own| members.iter().all(|id| own.contains(id)))
    }
}
