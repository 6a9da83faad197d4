//! Makes a written-out layer norm give 0 for a row that repeats one number, as the operator library's does.
//!
//! A sum and a division each round, so the mean of such a row can miss its element, and the norm then divides that
//! error by its own size. Only the statistics of such rows change, and they become exact.

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::Built;
use wavefuse_ir::{Builder, Expr, MapOp, Node, NodeId, Op, ReduceOp, Scalar};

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
    /// Whether it was exact as written, so that the distances from it are 0 in such a row.
    was_exact: bool,
}

/// A sum of `terms` along `axes`, divided by their number.
struct WrittenMean {
    terms: NodeId,
    axes: Vec<usize>,
    /// The sum, or a view of it.
    total: NodeId,
    /// A division by the number, or a multiplication by its reciprocal, and that number or reciprocal.
    op: MapOp,
    scale: Op,
}

impl Statistics {
    pub fn new(x: NodeId) -> Self {
        Self { x, mean: None }
    }

    /// A step of the norm. If it is the mean or the variance, it is made exact for constant rows.
    pub fn exact(&mut self, builder: &mut Builder, step: NodeId) -> Built {
        if let Some(written) = self.written_mean(builder, step).filter(|written| written.terms == self.x) {
            return self.exact_mean(builder, written);
        }
        let Some(mean) = &self.mean else { return Ok(step) };
        // One-pass statistics measure from a mean that is not yet exact, whose error can overflow when squared.
        let is_constant = if !mean.was_exact && self.sums_squared_distances(builder, step, mean) {
            mean.is_constant
        } else if let Some(spread_mean) = self.mean_in_difference_of_squares(builder, step, mean) {
            viewed_like(builder, mean.is_constant, spread_mean)?
        } else {
            return Ok(step);
        };
        builder.formula([step, is_constant], |[variance, is_constant]| variance.unless(is_constant, 0.0))
    }

    /// The parts of a node that divides a sum over the rows of `x` by the number of its terms.
    fn written_mean(&self, builder: &Builder, id: NodeId) -> Option<WrittenMean> {
        let Op::Map(op @ (MapOp::Div | MapOp::Mul), pair) = &builder.node(id).op else { return None };
        let mut orders =
            [[pair[0], pair[1]], [pair[1], pair[0]]].into_iter().take(if op.commutes() { 2 } else { 1 });
        orders.find_map(|[total, scale]| {
            let Op::Reduce { op: ReduceOp::Sum, source, axes } = &builder.node(unviewed(builder, total)).op
            else {
                return None;
            };
            (builder.ty(*source).shape == builder.ty(self.x).shape).then_some(())?;
            let (count, scale) = (self.row_length(builder, axes), builder.node(scale).op.clone());
            let is_mean = match (op, &scale) {
                (MapOp::Div, Op::Iota(divisor)) => *divisor == count,
                (MapOp::Div, Op::Fill(divisor)) => divisor.to_f64() == count.as_constant()? as f64,
                (MapOp::Mul, Op::Fill(factor)) => {
                    *factor == Scalar::from_f64(factor.dtype(), 1.0 / count.as_constant()? as f64)
                }
                _ => false,
            };
            is_mean.then(|| WrittenMean { terms: *source, axes: axes.clone(), total, op: *op, scale })
        })
    }

    fn exact_mean(&mut self, builder: &mut Builder, written: WrittenMean) -> Built {
        let WrittenMean { axes, total, op, scale, .. } = written;
        let sum = unviewed(builder, total);
        let scale = builder.add(Node { op: scale, ty: builder.ty(sum).clone() })?;
        let mean = builder.map(op, &[sum, scale])?;
        let [exact, is_constant] =
            builder.formulas([self.x, mean], |[x, mean]| mean.exact_for_constant_rows(x, &axes).into())?;
        let divides = op == MapOp::Div || self.row_length(builder, &axes).high().count_ones() == 1;
        let was_exact = divides
            && builder.ty(sum).dtype == builder.ty(sum).dtype.widened()
            && builder.sums_constant_rows_exactly(self.x, &axes);
        let value = if was_exact { mean } else { exact };
        self.mean = Some(Mean { value, axes, is_constant, was_exact });
        viewed_like(builder, value, total)
    }

    /// If a node is the variance as `mean(x * x) - m * m`, whose rounding can make it negative: that `m`.
    fn mean_in_difference_of_squares(&self, builder: &Builder, id: NodeId, mean: &Mean) -> Option<NodeId> {
        let Op::Map(MapOp::Sub, terms) = &builder.node(id).op else { return None };
        let base = |square: NodeId| match &builder.node(square).op {
            Op::Map(MapOp::Mul, factors) if factors[0] == factors[1] => Some(factors[0]),
            _ => None,
        };
        let (squares, spread_mean) =
            (self.written_mean(builder, unviewed(builder, terms[0]))?, base(terms[1])?);
        let is_variance = base(squares.terms) == Some(self.x)
            && squares.axes == mean.axes
            && unviewed(builder, spread_mean) == mean.value;
        is_variance.then_some(spread_mean)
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

/// `source`, through the same view as `like` if that is one.
fn viewed_like(builder: &mut Builder, source: NodeId, like: NodeId) -> Built {
    match builder.node(like).op.clone() {
        Op::View { index, .. } => builder.view(source, &builder.shape(like), None, |_| index),
        _ => Ok(source),
    }
}
