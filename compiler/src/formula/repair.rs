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

use wavefuse_ir::{
    Builder, DType, Expr, Graph, GraphError, MapOp, Node, NodeId, Op, ReduceOp, Scalar, TensorType,
};

use super::visit::Tracer;
use super::{DEPTH, Domain, Formula, Refusal};

/// A repair adds its terms one after another, which is accurate enough for so many.
pub const MAX_REPAIRED_DEPTH: i64 = 1 << 14;

type Built = Result<NodeId, GraphError>;

/// Adds the GEMM of `[batch, rows.., depth]` and `[batch, depth, columns]`, and gives its repaired sums in the widened
/// type. `is_real` gets the shape `[batch, rows.., columns, depth]`, and adds the mask of the terms that count.
pub fn add_gemm(
    builder: &mut Builder,
    [left, right]: [NodeId; 2],
    is_real: impl FnOnce(&mut Builder, &[Expr]) -> Built,
) -> Built {
    let TensorType { dtype, mut shape } = builder.ty(left).clone();
    let (column, term) = (shape.len() - 1, shape.len());
    shape.insert(column, builder.ty(right).shape[2].clone());
    let ty = TensorType::new(dtype.widened(), &shape[..term]);
    let gemm = builder.add(Node { op: Op::Contract { left, right }, ty })?;

    let left = builder.view(left, &shape, None, |at| [&at[..column], &at[term..]].concat())?;
    let right =
        builder.view(right, &shape, None, |at| [0, term, column].map(|axis| at[axis].clone()).into())?;
    let is_real = is_real(builder, &shape)?;
    let terms = real_products(builder, [left, right], is_real)?;
    let total = builder.apply(Op::Reduce { op: ReduceOp::Sum, source: terms, axes: vec![term] })?;
    let is_nan = builder.map(MapOp::NotEqual, &[gemm, gemm])?;
    builder.map(MapOp::Select, &[is_nan, total, gemm])
}

/// The mask of this shape that holds where an index lies inside the `extents`.
pub fn is_inside(
    builder: &mut Builder,
    shape: &[Expr],
    extents: &[Expr],
    index: impl FnOnce(&[Expr]) -> Vec<Expr>,
) -> Built {
    let everywhere = builder.fill(Scalar::one(DType::Bool), extents)?;
    builder.view(everywhere, shape, Some(Scalar::zero(DType::Bool)), index)
}

/// The products of two tensors in their widened type, and zeros where a mask does not hold.
pub fn real_products(builder: &mut Builder, [left, right]: [NodeId; 2], is_real: NodeId) -> Built {
    let TensorType { dtype, shape } = builder.ty(left).clone();
    let factors = [builder.cast(left, dtype.widened())?, builder.cast(right, dtype.widened())?];
    let (products, zeros) =
        (builder.map(MapOp::Mul, &factors)?, builder.fill(Scalar::zero(dtype.widened()), &shape)?);
    builder.map(MapOp::Select, &[is_real, products, zeros])
}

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
