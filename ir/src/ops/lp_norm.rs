//! The Lp norm of vectors. Its powers are kept in range, so it overflows or underflows only if its result does.

use super::{Built, Tracer};
use crate::{Builder, DType, GraphError, NodeId, ReduceOp};

impl Builder {
    /// `sum(abs(x) ** order) ** (1 / order)` along `axes`, which stay with the extent 1 if `keep_axes` is set.
    pub fn lp_norm(&mut self, name: &str, x: NodeId, order: f64, axes: &[i64], keep_axes: bool) -> Built {
        let (along, ty) = (self.sorted_axes(name, x, axes)?, self.ty(x).clone());
        let norm = self.float_formula(name, [x], |[x]| match order {
            1.0 => unscaled_norm(x, order, &along),
            // The square of every f16 is well within the range of f32.
            2.0 if ty.dtype == DType::F16 => unscaled_norm(x, order, &along),
            2.0 => euclidean_norm(x, &along),
            _ => {
                let peak = peak_or_one(x, &along);
                unscaled_norm(x / peak.spread(&along, &ty.shape), order, &along) * peak
            }
        })?;
        if keep_axes { self.unsqueeze(norm, axes) } else { Ok(norm) }
    }

    /// `x` divided by its norm along `axes`, even where that norm would overflow. Zeros stay zeros.
    pub fn lp_normalize(&mut self, name: &str, x: NodeId, order: f64, axes: &[i64]) -> Built {
        let (along, shape) = (self.sorted_axes(name, x, axes)?, self.shape(x));
        self.float_formula(name, [x], |[x]| {
            let x = x / peak_or_one(x, &along).spread(&along, &shape);
            let norm = unscaled_norm(x, order, &along);
            x / norm.unless(norm.equal(0.0), 1.0).spread(&along, &shape)
        })
    }

    fn sorted_axes(&self, name: &str, x: NodeId, axes: &[i64]) -> Result<Vec<usize>, GraphError> {
        let mut axes = self.axes_among(name, x, axes, self.ty(x).rank())?;
        axes.sort();
        Ok(axes)
    }
}

fn unscaled_norm<'a>(x: Tracer<'a>, order: f64, axes: &[usize]) -> Tracer<'a> {
    match order {
        1.0 => x.abs().reduce(ReduceOp::Sum, axes),
        2.0 => (x * x).reduce(ReduceOp::Sum, axes).sqrt(),
        _ => x.abs().pow(order).reduce(ReduceOp::Sum, axes).pow(1.0 / order),
    }
}

/// The greatest magnitude, or 1 where the elements could not be divided by that.
fn peak_or_one<'a>(x: Tracer<'a>, axes: &[usize]) -> Tracer<'a> {
    let peak = x.abs().reduce(ReduceOp::Max, axes);
    peak.unless(peak.less_equal(0.0) | peak.equal(f64::INFINITY), 1.0)
}

/// As in Blue's algorithm, one loop sums the squares at three scales. Those are powers of two, which round
/// nothing, so the norm of `[5, 12]` is exactly 13.
fn euclidean_norm<'a>(x: Tracer<'a>, axes: &[usize]) -> Tracer<'a> {
    let max_exponent = if x.ty().dtype == DType::F64 { f64::MAX_EXP } else { f32::MAX_EXP };
    // This brings the squares of the greatest number and of the least subnormal one among the normal numbers.
    let scale = 2_f64.powi(max_exponent * 3 / 4);
    // Above this norm, squares that underflow are too small to matter. Below it, no enlarged square overflows.
    let small = 2_f64.powi(-max_exponent * 5 / 16);
    let at_scale = |scale: f64| unscaled_norm(x * scale, 2.0, axes) * scale.recip();
    let plain = unscaled_norm(x, 2.0, axes);
    plain
        .unless(plain.equal(f64::INFINITY), at_scale(scale.recip()))
        .unless(plain.less(small), at_scale(scale))
}
