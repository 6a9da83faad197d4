//! Reductions, and the functions that normalise by one. Work on a whole row is done once for the row.

use super::formula::Tracer;
use super::{Built, position_dtype};
use crate::index::{element_count, flatten};
use crate::{Builder, DType, Expr, GraphError, MapOp, NodeId, Op, ReduceOp, Scalar};

/// An f16 has 11 digits and an f32 has 24, so the sum of this many equal ones is exact in any order.
const MAX_EXACT_SUM_LENGTH: i64 = 1 << 13;
const SUM_SCALE: f64 = MAX_EXACT_SUM_LENGTH as f64;

/// A way to combine the elements along some axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "those without a note are NumPy's")]
pub enum Reduction {
    /// Bools are counted, in i64.
    Sum,
    Product,
    Min,
    Max,
    Mean,
    /// Divides by the count less `correction`.
    Variance {
        correction: i64,
    },
    /// The square root of the variance.
    Deviation {
        correction: i64,
    },
    Any,
    All,
    /// `log(sum(exp(x)))`, without overflow.
    LogSumExp,
    /// The first position of the greatest element, or of a NaN, as i64. Over several axes it is row-major.
    ArgMax,
    /// As `ArgMax`, for the least element.
    ArgMin,
}

impl Reduction {
    /// The name in the graph language.
    pub fn name(self) -> &'static str {
        match self {
            Reduction::Sum => "sum",
            Reduction::Product => "product",
            Reduction::Min => "min",
            Reduction::Max => "max",
            Reduction::Mean => "mean",
            Reduction::Variance { .. } => "variance",
            Reduction::Deviation { .. } => "std",
            Reduction::Any => "any",
            Reduction::All => "all",
            Reduction::LogSumExp => "logsumexp",
            Reduction::ArgMax => "argmax",
            Reduction::ArgMin => "argmin",
        }
    }
}

/// The sorted axes along which a tensor of `shape` is reduced.
struct Rows {
    axes: Vec<usize>,
    shape: Vec<Expr>,
    /// Whether the elements have only 16 bits, though they may have been cast to more.
    has_halves: bool,
    /// Their 16-bit type, if they have only been widened since.
    half_type: Option<DType>,
}

impl Rows {
    fn pick(&self, items: &[Expr]) -> Vec<Expr> {
        self.axes.iter().map(|&axis| items[axis].clone()).collect()
    }

    fn length(&self) -> Expr {
        element_count(&self.pick(&self.shape))
    }

    fn spread<'a>(&self, row_value: Tracer<'a>) -> Tracer<'a> {
        row_value.spread(&self.axes, &self.shape)
    }

    fn sum<'a>(&self, x: Tracer<'a>) -> Tracer<'a> {
        x.reduce(ReduceOp::Sum, &self.axes)
    }

    fn mean<'a>(&self, x: Tracer<'a>, correction: i64) -> Tracer<'a> {
        self.per_element(self.sum(x), correction)
    }

    fn per_element<'a>(&self, total: Tracer<'a>, correction: i64) -> Tracer<'a> {
        total / total.iota(total.ty().dtype, |_| (self.length() - correction).maximum(0))
    }

    /// `x` less its mean, and the variance.
    fn centered<'a>(&self, x: Tracer<'a>, correction: i64) -> [Tracer<'a>; 2] {
        let (mean, is_constant) = self.mean(x, 0).exact_for_constant_rows(x, &self.axes);
        let distances = x - self.spread(mean);
        // One-pass statistics measure from a mean that is not yet exact, whose error can overflow when squared.
        let total = |terms| self.sum(terms).unless(is_constant, 0.0);
        let squares = total(distances * distances);
        // The mean is a few roundings off, which is nothing beside the steps between 16-bit elements.
        if self.has_halves {
            return [distances, self.per_element(squares, correction)];
        }
        // In a row that is nearly constant, it can be more than the elements differ by. The distances' own mean is
        // that error, as in the corrected two-pass algorithm of Chan, Golub and LeVeque.
        let residual = total(distances);
        let error = self.per_element(residual, 0);
        let excess = residual * error;
        let squares = squares.unless(excess.less(f64::INFINITY), (squares - excess).max(0.0));
        [distances - self.spread(error), self.per_element(squares, correction)]
    }

    /// The 16-bit type of the elements, if they are so few that the sum of equal ones fits the digits of an f32.
    fn few_halves(&self) -> Option<DType> {
        self.half_type.filter(|_| self.length().high() <= MAX_EXACT_SUM_LENGTH)
    }

    /// As [`Self::centered`], for a norm. Where the mean of a constant row is exact as it is, it takes no extremes.
    fn centered_for_norm<'a>(&self, x: Tracer<'a>) -> [Tracer<'a>; 2] {
        let mean = match self.few_halves() {
            Some(DType::F16) => self.mean(x, 0),
            // The sum of scaled bf16 cannot overflow, and even the least of them is still an f32. A one-pass variance
            // cannot follow such a sum, so this is not for a group norm, whose rows are often not held.
            Some(_) if self.axes.len() == 1 => self.mean(x * (1.0 / SUM_SCALE), 0) * SUM_SCALE,
            _ => return self.centered(x, 0),
        };
        let distances = x - self.spread(mean);
        [distances, self.mean(distances * distances, 0)]
    }

    fn variance<'a>(&self, x: Tracer<'a>, correction: i64) -> Tracer<'a> {
        self.centered(x, correction)[1]
    }

    fn below_peak<'a>(&self, x: Tracer<'a>) -> Tracer<'a> {
        x - self.spread(x.reduce(ReduceOp::Max, &self.axes))
    }

    fn log_sum_exp<'a>(&self, x: Tracer<'a>) -> Tracer<'a> {
        let peak = x.reduce(ReduceOp::Max, &self.axes);
        let shift = peak.unless(peak.abs().equal(f64::INFINITY), 0.0);
        self.sum((x - self.spread(shift)).exp()).log() + shift
    }

    fn first_position_of<'a>(&self, extreme: ReduceOp, x: Tracer<'a>) -> Tracer<'a> {
        let mut is_hit = x.equal(self.spread(x.reduce(extreme, &self.axes)));
        if x.ty().dtype.is_float() {
            is_hit = is_hit | x.not_equal(x);
        }
        let dtype = position_dtype(&self.length());
        let position = x.iota(dtype, |index| flatten(&self.pick(index), &self.pick(&self.shape)));
        let nowhere = x.then(|builder, _| builder.fill(Scalar::highest(dtype), &self.shape));
        nowhere.unless(is_hit, position).reduce(ReduceOp::Min, &self.axes).cast(DType::I64)
    }
}

impl Tracer<'_> {
    /// This mean of `x` along the sorted `axes`, but the element itself where a row repeats a finite one; and whether
    /// it does. A sum and a division each round, so the mean can miss that element. A norm would divide the
    /// difference by its own size, and give about 1 for what should be 0.
    pub fn exact_for_constant_rows(self, x: Self, axes: &[usize]) -> (Self, Self) {
        let [least, greatest] = [ReduceOp::Min, ReduceOp::Max].map(|op| x.reduce(op, axes));
        let is_constant = (greatest - least).equal(0.0);
        (self.unless(is_constant, greatest), is_constant)
    }
}

impl Builder {
    /// Combines the elements along `axes`, which stay with the extent 1 if `keep_axes` is set.
    pub fn reduce(&mut self, reduction: Reduction, x: NodeId, axes: &[i64], keep_axes: bool) -> Built {
        let name = reduction.name();
        let rows = self.rows(name, x, axes)?;
        let dtype = self.ty(x).dtype;
        let mut plain =
            |op: ReduceOp, dtype: DType| self.formula([x], |[x]| x.cast(dtype).reduce(op, &rows.axes));
        let reduced = match reduction {
            Reduction::Any => plain(ReduceOp::Max, DType::Bool),
            Reduction::All => plain(ReduceOp::Min, DType::Bool),
            Reduction::Min => plain(ReduceOp::Min, dtype),
            Reduction::Max => plain(ReduceOp::Max, dtype),
            Reduction::Product => plain(ReduceOp::Product, dtype),
            Reduction::Sum => plain(ReduceOp::Sum, if dtype == DType::Bool { DType::I64 } else { dtype }),
            Reduction::Mean => self.float_formula(name, [x], |[x]| rows.mean(x, 0)),
            Reduction::Variance { correction } => {
                self.float_formula(name, [x], |[x]| rows.variance(x, correction))
            }
            Reduction::Deviation { correction } => {
                self.float_formula(name, [x], |[x]| rows.variance(x, correction).sqrt())
            }
            Reduction::LogSumExp => self.float_formula(name, [x], |[x]| rows.log_sum_exp(x)),
            Reduction::ArgMax | Reduction::ArgMin => {
                let ty = self.ty(x).clone();
                self.require(rows.length() - 1, || format!("`{name}` of {ty} needs an element to choose"))?;
                let extreme = if reduction == Reduction::ArgMax { ReduceOp::Max } else { ReduceOp::Min };
                self.formula([x], |[x]| rows.first_position_of(extreme, x))
            }
        }?;
        if keep_axes { self.unsqueeze(reduced, axes) } else { Ok(reduced) }
    }

    /// `exp(x)`, scaled to sum to 1 along `axes`. A row of nothing but `-inf` gives NaNs.
    pub fn softmax(&mut self, x: NodeId, axes: &[i64]) -> Built {
        let rows = self.rows("softmax", x, axes)?;
        self.float_formula("softmax", [x], |[x]| {
            let weights = rows.below_peak(x).exp();
            weights * rows.spread(1.0 / rows.sum(weights))
        })
    }

    /// The logarithm of [`Self::softmax`].
    pub fn log_softmax(&mut self, x: NodeId, axes: &[i64]) -> Built {
        let rows = self.rows("log_softmax", x, axes)?;
        self.float_formula("log_softmax", [x], |[x]| {
            let shifted = rows.below_peak(x);
            // With the peak's own 1 left out of the sum, a probability near 1 keeps its small logarithm.
            let is_peak = shifted.equal(0.0);
            let ties = rows.sum(is_peak.cast(shifted.ty().dtype)) - 1.0;
            shifted - rows.spread((rows.sum(shifted.exp().unless(is_peak, 0.0)) + ties).log1p())
        })
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with the statistics taken along `axes`.
    pub fn layer_norm(
        &mut self,
        x: NodeId,
        affine: [Option<NodeId>; 2],
        axes: &[i64],
        epsilon: f64,
    ) -> Built {
        self.norm("layer_norm", x, affine, axes, epsilon, |rows, x| rows.centered_for_norm(x))
    }

    /// `x / sqrt(mean(x * x) + epsilon) * weight + bias`, with the mean taken along `axes`.
    pub fn rms_norm(&mut self, x: NodeId, affine: [Option<NodeId>; 2], axes: &[i64], epsilon: f64) -> Built {
        self.norm("rms_norm", x, affine, axes, epsilon, |rows, x| [x, rows.mean(x * x, 0)])
    }

    /// `center` gives what is to be scaled, and the mean of its squares.
    fn norm(
        &mut self,
        name: &str,
        x: NodeId,
        affine: [Option<NodeId>; 2],
        axes: &[i64],
        epsilon: f64,
        center: for<'a> fn(&Rows, Tracer<'a>) -> [Tracer<'a>; 2],
    ) -> Built {
        let rows = self.rows(name, x, axes)?;
        let mut fitted = |operand: Option<NodeId>| match operand {
            Some(operand) if self.ty(operand).dtype != self.ty(x).dtype => {
                Err(self.refusal(name, "operands of one type", &[x, operand]))
            }
            _ => self.broadcast_for(name, operand.unwrap_or(x), &rows.shape),
        };
        let operands = [x, fitted(affine[0])?, fitted(affine[1])?];
        self.float_formula(name, operands, |[x, weight, bias]| {
            let [x, mean_square] = center(&rows, x);
            let unit = x * rows.spread((mean_square + epsilon).rsqrt());
            let scaled = if affine[0].is_some() { unit * weight } else { unit };
            if affine[1].is_some() { scaled + bias } else { scaled }
        })
    }

    /// Whether the sum along `axes`, in f32 or wider, is exact for each row of `x` that repeats one number.
    pub fn sums_constant_rows_exactly(&self, x: NodeId, axes: &[usize]) -> bool {
        let axes = Vec::from_iter(axes.iter().map(|&axis| axis as i64));
        self.rows("sum", x, &axes).is_ok_and(|rows| rows.few_halves() == Some(DType::F16))
    }

    fn rows(&self, name: &str, x: NodeId, axes: &[i64]) -> Result<Rows, GraphError> {
        let mut axes = self.axes_among(name, x, axes, self.ty(x).rank())?;
        axes.sort();
        let (mut origin, mut are_all_floats) = (x, true);
        let has_halves = loop {
            are_all_floats &= self.ty(origin).dtype.is_float();
            origin = match &self.node(origin).op {
                _ if matches!(self.ty(origin).dtype, DType::F16 | DType::BF16) => break true,
                Op::View { source, fill: None, .. } => *source,
                Op::Map(MapOp::Cast(_), source) => source[0],
                _ => break false,
            };
        };
        let half_type = (has_halves && are_all_floats).then_some(self.ty(origin).dtype);
        Ok(Rows { axes, shape: self.shape(x), has_halves, half_type })
    }
}
