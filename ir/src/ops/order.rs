//! Running totals and sorting along an axis.

use super::{Built, Subscript, replaced};
use crate::{Builder, DType, Expr, GraphError, NodeId, Op, ReduceOp};

impl Builder {
    /// Each element combined with all before it along `axis`, or all after it if `is_reversed`. It is itself
    /// left out if `is_exclusive`. Bools are summed in i64.
    pub fn scan(
        &mut self,
        op: ReduceOp,
        x: NodeId,
        axis: i64,
        is_exclusive: bool,
        is_reversed: bool,
    ) -> Built {
        let along = self.axis(&format!("scan_{op}"), x, axis)?;
        let counts = op == ReduceOp::Sum && self.ty(x).dtype == DType::Bool;
        let x = if counts { self.cast(x, DType::I64)? } else { x };
        let flipped = if is_reversed { &[axis][..] } else { &[] };
        let (x, identity) = (self.flip(x, flipped)?, op.identity(self.ty(x).dtype));
        let source = self.view(x, &self.shape(x), Some(identity), |at| {
            replaced(at, along, &[&at[along] - i64::from(is_exclusive)])
        })?;
        let scanned = self.apply(Op::Scan { op, source, axis: along })?;
        self.flip(scanned, flipped)
    }

    /// The positions along `axis` that put `x` in order; see [`Op::Sort`].
    pub fn argsort(&mut self, x: NodeId, axis: i64, descending: bool) -> Built {
        self.apply(Op::Sort { source: x, axis: self.axis("sort", x, axis)?, descending })
    }

    /// The elements along `axis`, in order.
    pub fn sort(&mut self, x: NodeId, axis: i64, descending: bool) -> Built {
        let order = self.argsort(x, axis, descending)?;
        self.take_along_axis(x, order, axis)
    }

    /// The `count` largest or smallest elements along `axis`, in that order, and their positions.
    pub fn top_k(
        &mut self,
        x: NodeId,
        count: &Expr,
        axis: i64,
        largest: bool,
    ) -> Result<[NodeId; 2], GraphError> {
        let extent = self.shape(x).swap_remove(self.axis("topk", x, axis)?);
        self.require(count.minimum(&extent - count), || {
            format!("`topk` cannot take {count} elements from an axis of {extent}")
        })?;
        let order = self.argsort(x, axis, largest)?;
        let positions = self.slice_axis(
            order,
            axis,
            Subscript::Range { start: None, end: Some(count.clone()), step: 1 },
        )?;
        Ok([self.take_along_axis(x, positions, axis)?, positions])
    }
}
