//! exp and expm1, and tanh and erf, which approach 1 exponentially.
//!
//! Where a function takes the node's type, a 16-bit one allows a shorter form on GPUs.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use wavefuse_ir::DType;

use super::coefficients::{self, COARSE_ERF, ERF_FAR, ERF_NEAR, EXP, GPU_ERF_FAR, GPU_ERF_NEAR, TANH};
use super::traced::Traced;
use crate::kernel::Unary::{HardwareExp2, HardwareReciprocal};

/// Below this, tanh and erf are straight lines to a 16-bit float.
const STRAIGHT_BELOW: f64 = 1.0 / 128.0;

/// Splits `x + tail` into `n ln(2) + r`. Gives bits that end in `n + offset`, and `e^r - 1`.
fn reduce<'a>(x: Traced<'a>, tail: Option<Traced<'a>>, offset: i64) -> (Traced<'a>, Traced<'a>) {
    let (rounder, ln_2) = (x.rounder() + offset as f64, x.row(coefficients::LN_2));
    let rounded = x.mul_add(LOG2_E, rounder);
    let n = rounded - rounder;
    let high = n.mul_add(-ln_2[0], x);
    let low = tail.map_or_else(|| n * -ln_2[1], |tail| n.mul_add(-ln_2[1], tail));
    let r = high + low;
    (rounded.unsigned_bits(), high + (r * r).mul_add(r.polynomial(x.row(EXP)), low))
}

/// `e^(x + tail)` to within 1 ULP, without the hardware's help.
pub fn precise_exp<'a>(x: Traced<'a>, tail: Option<Traced<'a>>) -> Traced<'a> {
    // 2^n is applied in two halves, to reach subnormals and infinity. At the lower limit each is exactly 0,
    // which spares a masked softmax the slow path that some processors have for underflow.
    let limit = 2.0 * x.exponent_bias() as f64 * LN_2;
    let tail = tail.map(|tail| x.like(0.0).unless(x.abs().below(limit), tail));
    let (exponents, fraction) = reduce(x.max(-limit).min(limit), tail, 2 * x.exponent_bias());
    let half = exponents >> 1;
    (fraction + 1.0) * x.power_of_two(half) * x.power_of_two(exponents - half)
}

pub fn exp(x: Traced, dtype: DType) -> Traced {
    match dtype {
        _ if !x.has_hardware() => precise_exp(x, None),
        DType::F16 => (x * LOG2_E).unary(HardwareExp2),
        DType::BF16 => {
            // The square reaches the subnormals, which the hardware does not.
            let root = (x * (LOG2_E / 2.0)).unary(HardwareExp2);
            root * root
        }
        _ => {
            // 2^n is kept normal, and the hardware takes what is left, however large. The bounds are applied
            // to the bits, which needs no care for NaN.
            let rounder = x.rounder() + x.exponent_bias() as f64;
            let bound = |n: f64| i64::from(((rounder + n) as f32).to_bits());
            let rounded = x.mul_add(LOG2_E, rounder).bits().max(bound(-126.0)).min(bound(127.0));
            let minus_n = x.like(rounder) - rounded.bitcast(DType::F32);
            let rest = x.mul_add(LOG2_E - f64::from(LOG2_E as f32), x.mul_add(LOG2_E, minus_n));
            rest.unary(HardwareExp2) * x.power_of_two(rounded)
        }
    }
}

pub fn expm1(x: Traced) -> Traced {
    let (bias, digits) = (x.exponent_bias(), x.fraction_bits() + 4);
    let bounded = x.max(-digits as f64 * LN_2).min((bias as f64 + 1.25) * LN_2);
    // Half of 2^n is finite wherever the result is.
    let (exponent, fraction) = reduce(bounded, None, bias - 1);
    let half = x.power_of_two(exponent);
    (half.mul_add(fraction, half - 0.5) * 2.0).unless(half.equals(0.5), fraction).with_sign_of(x)
}

pub fn tanh(x: Traced, dtype: DType) -> Traced {
    if x.has_hardware() && dtype != DType::F32 {
        return far_tanh(x).unless(x.abs().below(STRAIGHT_BELOW), x);
    }
    far_tanh(x.abs()).unless(x.abs().below(0.625), x.odd_series(TANH)).with_sign_of(x)
}

/// `1 - 2 / (e^2x + 1)`, which cancels near 0.
fn far_tanh(x: Traced) -> Traced {
    if x.has_hardware() {
        let power = (x * (2.0 * LOG2_E)).unary(HardwareExp2);
        return (power + 1.0).unary(HardwareReciprocal).mul_add(-2.0, 1.0);
    }
    let (exponent, fraction) = reduce(x.min(20.0) * 2.0, None, x.exponent_bias());
    let scale = x.power_of_two(exponent);
    x.like(1.0) - x.like(2.0) / scale.mul_add(fraction, scale + 1.0)
}

pub fn erf(x: Traced, dtype: DType) -> Traced {
    let near = |coefficients| (x * x).polynomial(coefficients).mul_add(x, x);
    // These polynomials keep falling past the range that they were fitted on, so they need no bound.
    let exponential = |coefficients| x.like(1.0) - x.abs().polynomial(coefficients).unary(HardwareExp2);
    let (limit, near, far) = match dtype {
        _ if !x.has_hardware() => {
            let root = (x.abs().min(x.by_precision(4.0, 6.0)) - 1.0).polynomial(x.row(ERF_FAR));
            (1.0, near(x.row(ERF_NEAR)), x.like(1.0) - (root * root) * (root * root))
        }
        DType::F32 => (0.72, near(GPU_ERF_NEAR), exponential(GPU_ERF_FAR)),
        _ => (STRAIGHT_BELOW, x * FRAC_2_SQRT_PI, exponential(COARSE_ERF)),
    };
    far.with_sign_of(x).unless(x.abs().below(limit), near)
}
