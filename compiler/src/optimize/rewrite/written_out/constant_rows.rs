//! Makes a written-out layer norm give 0 for a row that repeats one number, as the operator library's does.
//!
//! A sum and a division each round, so the mean of such a row can miss its element, and the norm then divides that
//! error by its own size. Only the statistics of such rows change, and they become exact.

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, Expr, MapOp, NodeId, Op, ReduceOp};

use super::row_index;

/// The statistics of one norm, as its steps are added.
pub struct Statistics {
    /// What is normalised, in the type that the norm is worked in.
    x: NodeId,
    mean: Option<Mean>,
}

struct Mean {
    value: NodeId,
    axes: Vec<usize>,
    /// For each row, whether it repeats one finite number.
    is_constant: NodeId,
}

impl Statistics {
    pub fn new(x: NodeId) -> Self {
        Self { x, mean: None }
    }

    /// A step of the norm. If it is the mean, or the sum of the squared distances from that, it is made exact for
    /// constant rows.
    pub fn exact(&mut self, builder: &mut Builder, step: NodeId) -> Built {
        if let Some((total, axes)) = self.total_in_mean(builder, step) {
            return self.exact_mean(builder, step, total, axes);
        }
        match &self.mean {
            // One-pass statistics measure from a mean that is not yet exact, whose error can overflow when squared.
            Some(mean) if self.sums_squared_distances(builder, step, mean) => builder
                .formula([step, mean.is_constant], |[squares, is_constant]| squares.unless(is_constant, 0.0)),
            _ => Ok(step),
        }
    }

    /// If a node divides a sum of `x` by the number of its terms: the dividend, which may be a view of the sum, and the
    /// sum's axes.
    fn total_in_mean(&self, builder: &Builder, id: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let Op::Map(op @ (MapOp::Div | MapOp::Mul), pair) = &builder.node(id).op else { return None };
        let mut orders =
            [[pair[0], pair[1]], [pair[1], pair[0]]].into_iter().take(if op.commutes() { 2 } else { 1 });
        orders.find_map(|[total, scale]| {
            let axes = summed_axes(builder, unviewed(builder, total), self.x)?;
            let count = self.row_length(builder, axes);
            let is_mean = match (op, &builder.node(scale).op) {
                (MapOp::Div, Op::Iota(divisor)) => *divisor == count,
                (MapOp::Div, Op::Fill(divisor)) => divisor.to_f64() == count.as_constant()? as f64,
                (MapOp::Mul, Op::Fill(factor)) => {
                    factor.to_f64().mul_add(count.as_constant()? as f64, -1.0) == 0.0
                }
                _ => false,
            };
            is_mean.then(|| (total, axes.to_vec()))
        })
    }

    fn exact_mean(&mut self, builder: &mut Builder, mean: NodeId, total: NodeId, axes: Vec<usize>) -> Built {
        let (sum, shape) = (unviewed(builder, total), builder.shape(mean));
        let count = self.row_length(builder, &axes);
        let exact = |builder: &mut Builder, part: usize| {
            builder.formula([self.x, sum], |[x, sum]| {
                let mean = sum / sum.iota(sum.ty().dtype, |_| count.clone());
                <[_; 2]>::from(mean.exact_for_constant_rows(x, &axes))[part]
            })
        };
        let (value, is_constant) = (exact(builder, 0)?, exact(builder, 1)?);
        self.mean = Some(Mean { value, axes, is_constant });
        match builder.node(total).op.clone() {
            Op::View { index, .. } => builder.view(value, &shape, None, |_| index),
            _ => Ok(value),
        }
    }

    fn row_length(&self, builder: &Builder, axes: &[usize]) -> Expr {
        element_count(&Vec::from_iter(axes.iter().map(|&axis| builder.ty(self.x).shape[axis].clone())))
    }

    /// Whether a node is the sum of `(x - mean)^2` over the mean's own rows.
    fn sums_squared_distances(&self, builder: &Builder, id: NodeId, mean: &Mean) -> bool {
        let Op::Reduce { op: ReduceOp::Sum, source, axes: summed } = &builder.node(id).op else {
            return false;
        };
        let Op::Map(MapOp::Mul, factors) = &builder.node(*source).op else { return false };
        let Op::Map(MapOp::Sub, terms) = &builder.node(factors[0]).op else { return false };
        let row = row_index(&builder.ty(self.x).shape, summed);
        let spread_mean = Op::View { source: mean.value, index: row, fill: None };
        *summed == mean.axes
            && factors[0] == factors[1]
            && terms[0] == self.x
            && builder.node(terms[1]).op == spread_mean
    }
}

/// The source of a view without a fill. Any other node is its own.
fn unviewed(builder: &Builder, id: NodeId) -> NodeId {
    match builder.node(id).op {
        Op::View { source, fill: None, .. } => source,
        _ => id,
    }
}

/// The axes along which a node sums `x`, if it does.
fn summed_axes(builder: &Builder, id: NodeId, x: NodeId) -> Option<&[usize]> {
    match &builder.node(id).op {
        Op::Reduce { op: ReduceOp::Sum, source, axes } if *source == x => Some(axes),
        _ => None,
    }
}
