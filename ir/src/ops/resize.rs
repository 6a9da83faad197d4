//! Resizing, one axis at a time. Source positions are exact fractions, so which element is nearest does not
//! depend on rounding, the sizes may be symbolic, and the elements are read through views.

use super::{Border, Built, Operand, Tracer, replaced};
use crate::{Builder, DType, Expr, GraphError, NodeId, ReduceOp, Scalar};

/// Keeps the fractions inside 64 bits.
const MAX_NUMERATOR: i64 = 1 << 60;
/// The ends of a crop are rounded to multiples of the reciprocal of this.
const CROP_STEPS: i64 = 1 << 28;
/// This is below half the spacing of the greatest f32, so no difference from a smaller number overflows.
const MAX_PIVOT: f64 = 1e30;

/// Where element `i` of `m` lies among the source's `n`, at the scale `s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alignment {
    /// `(i + 0.5) / s - 0.5`: the outer edges of the first elements meet.
    HalfPixel,
    /// The same, but a single element lies at 0.
    HalfPixelOrFirst,
    /// The same spacing, but the two centres meet.
    Centered,
    /// `i * (n - 1) / (m - 1)`.
    Corners,
    /// `i / s`.
    Asymmetric,
    /// `(i + 0.5) / s`.
    Shifted,
    /// As `Corners`, between these fractions of the source. What lies outside it is `fill`.
    #[expect(missing_docs, reason = "the variant explains its fields")]
    Crop { start: f64, end: f64, fill: f64 },
}

/// Which neighbour counts as the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Rounding {
    Down,
    Up,
    HalfDown,
    HalfUp,
}

/// How the elements around a position give its value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Filter {
    Nearest(Rounding),
    Linear,
    /// With this slope at the distance 1; see [`cubic_weight`].
    Cubic(f64),
}

/// How one axis is resized.
#[derive(Clone, Debug, PartialEq)]
pub struct Resizing {
    /// The axis.
    pub axis: usize,
    /// Its new extent.
    pub extent: Expr,
    /// As a numerator and a denominator.
    pub scale: [Expr; 2],
    /// Where its new elements lie.
    pub alignment: Alignment,
    /// What they are made of.
    pub filter: Filter,
    /// Whether the filter widens as the axis shrinks.
    pub antialias: bool,
    /// Whether the filter leaves out what is beyond the ends, rather than repeating them.
    pub excludes_outside: bool,
}

impl Resizing {
    /// The same with a scale such as `2 h / h` as a number, so that no position is divided by a free size.
    fn in_lowest_terms(&self) -> Resizing {
        let [up, down] = &self.scale;
        let factor = |a: &Expr, b: &Expr| {
            let factor = a.terms().last()?.coefficient.checked_div(b.terms().last()?.coefficient)?;
            (b * factor == *a).then(|| Expr::from(factor))
        };
        let scale = match (factor(up, down), factor(down, up)) {
            (Some(factor), _) => [factor, 1.into()],
            (_, Some(factor)) => [1.into(), factor],
            _ => self.scale.clone(),
        };
        Resizing { scale, ..self.clone() }
    }

    /// `[step, start, unit]` such that element `i` lies at `(i * step + start) / unit`.
    fn line(&self, source: &Expr) -> [Expr; 3] {
        let ([up, down], last, gaps) = (&self.scale, source - 1, (&self.extent - 1).maximum(1));
        let is_many = (&self.extent - 1).minimum(1);
        match self.alignment {
            Alignment::HalfPixel => [down * 2, down - up, up * 2],
            Alignment::HalfPixelOrFirst => [down * 2, (down - up) * is_many, up * 2],
            Alignment::Centered => [down * 2, last * up - (&self.extent - 1) * down, up * 2],
            Alignment::Corners => [last, 0.into(), gaps],
            Alignment::Asymmetric => [down.clone(), 0.into(), up.clone()],
            Alignment::Shifted => [down * 2, down.clone(), up * 2],
            Alignment::Crop { start, end, .. } => {
                let [start, end] =
                    [start, end].map(|at| Expr::from((at * CROP_STEPS as f64).round() as i64) * &last);
                let first = (&start + &end + (&start - &end) * is_many) * &gaps;
                [(end - start) * 2, first, gaps * (2 * CROP_STEPS)]
            }
        }
    }
}

/// Keys's cubic convolution kernel at a distance that is not negative.
pub fn cubic_weight(distance: Tracer<'_>, slope: f64) -> Tracer<'_> {
    let near = ((slope + 2.0) * distance - (slope + 3.0)) * distance * distance + 1.0;
    let beyond = (2.0 - distance).max(0.0);
    (slope * (distance - 1.0) * beyond * beyond).unless(distance.less(1.0), near)
}

impl Builder {
    /// `x` with each of these axes resized. Integers are rounded to the nearest at the end.
    pub fn resize(&mut self, x: NodeId, resizings: &[Resizing]) -> Built {
        let dtype = self.ty(x).dtype;
        let blends = resizings.iter().any(|resizing| !matches!(resizing.filter, Filter::Nearest(_)));
        let wide = if dtype.bytes() >= 4 && !dtype.is_float() { DType::F64 } else { dtype.max(DType::F32) };
        let x = if blends { self.cast(x, wide)? } else { x };
        let needs_pivot = dtype.bytes() > 2;
        let x = resizings.iter().try_fold(x, |x, resizing| self.resize_axis(x, resizing, needs_pivot))?;
        self.formula([x], |[x]| if blends && !dtype.is_float() { x.round() } else { x }.cast(dtype))
    }

    fn resize_axis(&mut self, x: NodeId, resizing: &Resizing, needs_pivot: bool) -> Built {
        let Resizing { axis, extent, scale: [up, down], alignment, filter, .. } = resizing;
        let (ty, axis) = (self.ty(x).clone(), self.axis("resize", x, *axis as i64)?);
        let (source, shape) = (&ty.shape[axis], replaced(&ty.shape, axis, std::slice::from_ref(extent)));
        let is_whole =
            !matches!(alignment, Alignment::Crop { start, end, .. } if (*start, *end) != (0.0, 1.0));
        if extent == source && up == down && is_whole {
            return Ok(x);
        }
        let line @ [step, start, unit] = &resizing.in_lowest_terms().line(source);
        self.require_resizable(source, extent, line)?;
        let numerator = |at: &Expr| at * step + start;
        let taken = |at: &[Expr], position: Expr| {
            replaced(&at[..ty.rank()], axis, &[Border::Edge.source(&position, source)])
        };

        let resized = match *filter {
            Filter::Nearest(rounding) => self.view(x, &shape, None, |at| {
                let position = match rounding {
                    Rounding::Down => numerator(&at[axis]) / unit,
                    Rounding::Up => numerator(&at[axis]).div_ceil(unit),
                    Rounding::HalfDown => (numerator(&at[axis]) * 2 + unit - 1) / (unit * 2),
                    Rounding::HalfUp => (numerator(&at[axis]) * 2 + unit) / (unit * 2),
                };
                taken(at, position)
            })?,
            Filter::Linear | Filter::Cubic(_) => {
                let widening =
                    if resizing.antialias { [up.maximum(down), up.clone()] } else { [1.into(), 1.into()] };
                let reach =
                    (&widening[0] * if *filter == Filter::Linear { 1 } else { 2 }).div_ceil(&widening[1]);
                let position = |at: &Expr, tap: &Expr| numerator(at) / unit + tap + 1 - &reach;
                let taps = [extent.clone(), &reach * 2];
                let offsets =
                    self.iota(ty.dtype, &taps, |at| (&at[1] + 1 - &reach) * unit - numerator(&at[0]) % unit)?;
                let weights = self.formula([offsets], |[offsets]| {
                    let number = |value: &Expr| offsets.iota(ty.dtype, |_| value.clone());
                    let distance =
                        offsets.abs() / (number(unit) * (number(&widening[0]) / number(&widening[1])));
                    let mut weights = match *filter {
                        Filter::Cubic(slope) => cubic_weight(distance, slope),
                        _ => (1.0 - distance).max(0.0),
                    };
                    if resizing.excludes_outside {
                        let margin = |at: &[Expr]| {
                            position(&at[0], &at[1]).minimum(source - 1 - position(&at[0], &at[1]))
                        };
                        weights = weights.unless(offsets.iota(DType::I64, margin).less(0.0), 0.0);
                    }
                    if !resizing.antialias && !resizing.excludes_outside {
                        return weights;
                    }
                    let total = weights.reduce(ReduceOp::Sum, &[1]);
                    weights / total.unless(total.equal(0.0), 1.0).spread(&[1], &taps)
                })?;
                let (whole, last) = ([&shape, &taps[1..]].concat(), ty.rank());
                let elements = self.view(x, &whole, None, |at| taken(at, position(&at[axis], &at[last])))?;
                let weights =
                    self.view(weights, &whole, None, |at| vec![at[axis].clone(), at[last].clone()])?;
                // Rounded weights do not sum to 1, so a plain area of 255 would come out just below it. Rounding to 16
                // bits hides that. Else the differences from one of the elements are blended, which are 0 there.
                let pivots = self.view(x, &shape, None, |at| taken(at, numerator(&at[axis]) / unit))?;
                self.formula([elements, weights, pivots], |[x, weights, pivot]| {
                    if !needs_pivot {
                        return (x * weights).reduce(ReduceOp::Sum, &[last]);
                    }
                    let pivot = 0.0.beside(pivot).unless(pivot.abs().less(MAX_PIVOT), pivot);
                    pivot + ((x - pivot.spread(&[last], &whole)) * weights).reduce(ReduceOp::Sum, &[last])
                })?
            }
        };
        let Alignment::Crop { fill, .. } = *alignment else { return Ok(resized) };
        let fill = self.fill(Scalar::from_f64(ty.dtype, fill), &shape)?;
        self.formula([resized, fill], |[resized, fill]| {
            let margin =
                |at: &[Expr]| numerator(&at[axis]).minimum((source - 1) * unit - numerator(&at[axis]));
            resized.unless(resized.iota(DType::I64, margin).less(0.0), fill)
        })
    }

    fn require_resizable(
        &mut self,
        source: &Expr,
        extent: &Expr,
        line: &[Expr; 3],
    ) -> Result<(), GraphError> {
        self.require(source - extent.minimum(1), || format!("an empty axis cannot be resized to {extent}"))?;
        let [step, start, unit] = line;
        for size in
            [step * extent, start.clone(), unit * source].into_iter().flat_map(|size| [-size.clone(), size])
        {
            self.require(size + MAX_NUMERATOR, || {
                format!("resizing an axis of {source} to {extent} needs more than 64 bits at this scale")
            })?;
        }
        Ok(())
    }
}
