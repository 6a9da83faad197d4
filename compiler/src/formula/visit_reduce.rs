//! Turns a reduction into formulas: one that lanes share along the domain's axis, a column total, or for a few
//! elements, a chain of element-wise work.

use wavefuse_ir::index::{Atom, element_count};
use wavefuse_ir::{DType, Expr, Node, NodeId, Op, ReduceOp};

use super::visit::{Tracer, interleave, pick};
use super::{BATCH, COLUMN, DEPTH, Domain, Formula, FormulaId, ROW, Refusal};

/// A reduction over no more elements than this may be unrolled into element-wise work. It covers the
/// coordinates of a point and the colours of a pixel, which are too few to share among lanes.
const MAX_UNROLLED_EXTENT: i64 = 8;

pub fn is_tiny(extent: &Expr) -> bool {
    extent.as_constant().is_some_and(|extent| extent <= MAX_UNROLLED_EXTENT)
}

impl Tracer<'_> {
    pub fn visit_reduce(
        &mut self,
        id: NodeId,
        op: ReduceOp,
        source: NodeId,
        axes: &[usize],
        index: &[Expr],
    ) -> Result<FormulaId, Refusal> {
        let ty = &self.node(source).ty;
        let extent = element_count(&pick(&ty.shape, axes));
        let is_within = |own: &[usize]| {
            let is_foreign =
                &mut |leaf: &Atom| matches!(leaf, Atom::Variable(id, _) if !own.contains(&(*id as usize)));
            !index.iter().any(|at| at.any_leaf(is_foreign))
        };
        // A product of floats keeps its exponent apart, which only the reduce schedule does.
        let is_float_product = op == ReduceOp::Product && ty.dtype.is_float();
        if self.region.per_column.contains(&id) {
            if is_float_product || extent != self.fused.extents[ROW] || !is_within(&[COLUMN]) {
                return Err(Refusal::Extents);
            }
            let source = self.visit(source, &interleave(index, &self.variable(ROW), &ty.shape, axes))?;
            return Ok(self.intern(Formula::ColumnTotal(op, source), ty.dtype));
        }
        // The variable that this domain's reductions run along, and whether this one is reached in its own row.
        let along = match self.fused.domain {
            Domain::Reduce => Some((COLUMN, is_within(&[ROW]))),
            _ if is_float_product => None,
            Domain::Attention => Some((DEPTH, is_within(&[BATCH, ROW]))),
            Domain::Contract if self.region.has_lanes && self.fused.has_one_row() && !is_tiny(&extent) => {
                Some((DEPTH, is_within(&[BATCH, ROW])))
            }
            _ => None,
        };
        let refusal = match along {
            None => Refusal::BesideGemm,
            Some((axis, _)) if extent != self.fused.extents[axis] => Refusal::Extents,
            Some((_, false)) => Refusal::OutsideRow,
            Some((axis, true)) => {
                self.keep_order(id, op, false)?;
                let source = self.visit(source, &interleave(index, &self.variable(axis), &ty.shape, axes))?;
                return Ok(self.intern(Formula::Reduce(op, source), ty.dtype));
            }
        };
        let extent = extent.as_constant().filter(|_| is_tiny(&extent)).ok_or(refusal)?;
        self.keep_order(id, op, true)?;
        let wide = match ty.dtype {
            // An extreme is one of its elements, so it needs no rounding to their type.
            _ if matches!(op, ReduceOp::Min | ReduceOp::Max) => ty.dtype,
            // The first of two factors is no partial product.
            _ if !is_float_product || extent <= 2 => ty.dtype.widened(),
            DType::F64 => return Err(refusal),
            // No product of up to eight f32 overflows an f64.
            _ => DType::F64,
        };
        let mut total = None;
        for (term, at) in self.terms(op, source, axes, index, extent) {
            let is_fused =
                op == ReduceOp::Sum && self.region.permissions.fused_terms && self.can_fuse_into_add(term);
            total = Some(match total {
                Some(total) if is_fused => {
                    let factors = self.node(term).op.operands();
                    let parts = [self.visit(factors[0], &at)?, self.visit(factors[1], &at)?, total];
                    self.intern(Formula::MultiplyAdd(parts), wide)
                }
                _ => {
                    let element = self.visit(term, &at)?;
                    let element = self.cast(element, wide);
                    let combined = |total| Formula::Map(op.combiner(), vec![total, element]);
                    total.map_or(element, |total| self.intern(combined(total), wide))
                }
            });
        }
        let total =
            total.unwrap_or_else(|| self.intern(Formula::Constant(op.identity(ty.dtype).cast(wide)), wide));
        Ok(self.cast(total, ty.dtype))
    }

    /// The node and index of each of the `extent` terms of a tiny reduction. In a map, a sum of tiny sums that nothing
    /// else uses has all their terms, so that the rows of a window are one chain of multiply-adds.
    fn terms(
        &self,
        op: ReduceOp,
        source: NodeId,
        axes: &[usize],
        index: &[Expr],
        extent: i64,
    ) -> Vec<(NodeId, Vec<Expr>)> {
        let Node { op: inner, ty } = self.node(source);
        let indices = (0..extent).map(|position| interleave(index, &position.into(), &ty.shape, axes));
        let is_own = (self.region.has_one_use)(source) && !(self.region.is_loaded)(source);
        let may_join = self.fused.domain == Domain::Map && self.region.permissions.fused_terms;
        if let (ReduceOp::Sum, Op::Reduce { op: ReduceOp::Sum, source: row, axes }) = (op, inner)
            && let length = element_count(&pick(&self.node(*row).ty.shape, axes))
            && may_join
            && is_own
            && is_tiny(&length)
            && ty.dtype == ty.dtype.widened()
        {
            return indices.flat_map(|at| self.terms(op, *row, axes, &at, length.high())).collect();
        }
        indices.map(|at| (source, at)).collect()
    }

    /// Refuses a kernel that would both unroll a reduction and sweep it. The two round differently, and a node must
    /// have one value, or `s == max(s)` could hold nowhere.
    fn keep_order(&mut self, id: NodeId, op: ReduceOp, is_unrolled: bool) -> Result<(), Refusal> {
        let rounds = self.node(id).ty.dtype.is_float() && matches!(op, ReduceOp::Sum | ReduceOp::Product);
        match rounds && *self.is_unrolled.entry(id).or_insert(is_unrolled) != is_unrolled {
            true => Err(Refusal::TwoOrders),
            false => Ok(()),
        }
    }
}
