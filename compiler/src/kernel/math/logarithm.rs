//! log and log1p, and the powers.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Scalar};

use super::coefficients::{self, ATANH, ATANH_TAIL, GPU_LOG1P, THIRD};
use super::exponential::precise_exp;
use super::float::{Pair, two_to};
use super::traced::Traced;
use crate::kernel::Unary::{HardwareLog2, HardwareRsqrt, Sqrt, Trunc};

/// An even power of two that makes every subnormal normal.
fn raise_by(x: Traced) -> i64 {
    x.by_precision(24, 54)
}

/// Splits `x` into `2^n m` with `m` within a factor of sqrt(2) of 1, and gives `n` and `m`. For zero,
/// infinity, NaN and negative numbers, `n` is the logarithm itself and `m` is still in its range.
fn split(x: Traced) -> (Traced, Traced) {
    let (is_subnormal, normal) = x.raise_subnormal(raise_by(x));
    let least = Scalar::from_f64(x.dtype(), FRAC_1_SQRT_2).bits() as i64;
    let exponent = (normal.bits() - least) >> x.fraction_bits();
    let significand = (normal.bits() - (exponent << x.fraction_bits())).bitcast(x.dtype());
    let n = exponent.convert(DType::I32).convert(x.dtype());
    let n = n.unless(is_subnormal, n - raise_by(x) as f64);
    let (is_ordinary, special) = if x.has_hardware() {
        let estimate = normal.unary(HardwareLog2);
        (estimate.abs().below(f64::INFINITY), estimate)
    } else {
        let special = x.unless(x.below(0.0), f64::NAN).unless(x.equals(0.0), f64::NEG_INFINITY);
        (x.above(0.0) & x.below(f64::INFINITY), special)
    };
    (special.unless(is_ordinary, n), significand)
}

/// `n ln(2) + log(1 + f) + tail`, where `1 + f` is a significand from [`split`].
fn join<'a>(n: Traced<'a>, f: Traced<'a>, tail: Option<Traced<'a>>) -> Traced<'a> {
    // log(1 + f) = 2 atanh(s), and 2 s = f - s f, which leaves the error of s to the smaller term.
    let s = f.quick_div(f + 2.0);
    let doubled: Vec<f64> = f.row(ATANH).iter().map(|coefficient| 2.0 * coefficient).collect();
    let slope = (s * s).mul_add((s * s).polynomial(&doubled), -f);
    n.mul_add(LN_2, tail.map_or_else(|| s.mul_add(slope, f), |tail| s.mul_add(slope, tail) + f))
}

pub fn log(x: Traced, dtype: DType) -> Traced {
    // Near 1, NVIDIA bounds only the absolute error of its logarithm, by 2^-22.
    if x.has_hardware() && (dtype != DType::F32 || x.target().vendor == Vendor::Amd) {
        if dtype == DType::F16 || x.is_never_subnormal() {
            return x.unary(HardwareLog2) * LN_2;
        }
        let (is_subnormal, normal) = x.raise_subnormal(raise_by(x));
        let offset = x.like(0.0).unless(is_subnormal, -raise_by(x) as f64 * LN_2);
        return normal.unary(HardwareLog2).mul_add(LN_2, offset);
    }
    let (n, significand) = split(x);
    join(n, significand - 1.0, None)
}

pub fn log1p(x: Traced) -> Traced {
    if x.has_hardware() {
        return gpu_log1p(x);
    }
    let sum = x + 1.0;
    let (n, significand) = split(sum);
    let lost = (x - (sum - 1.0)).quick_div(sum);
    let is_near_zero = n.equals(0.0);
    let tail = x.like(0.0).unless(n.abs().below(64.0) & !is_near_zero, lost);
    join(n, (significand - 1.0).unless(is_near_zero, x), Some(tail)).with_sign_of(x)
}

/// Writes `1 + x` as `2^n (1 + f)`, with `f` from -1/4 to 1/2. A fused multiply-add gives `f = 2^-n x + (2^-n - 1)`
/// with no rounding, unless `x` is so large that the 1 does not matter.
fn gpu_log1p(x: Traced) -> Traced {
    let sum = x + 1.0;
    let exponent_bits = (sum.bits() - x.like(0.75).bits()) & -1 << x.fraction_bits();
    // 2^-n itself may be subnormal, so it cannot be made by subtracting exponents.
    let scale = (x.like(4.0).bits() - exponent_bits).bitcast(DType::F32) * 0.25;
    let f = x.mul_add(scale, scale - 1.0);
    let of_fraction = (f.polynomial(GPU_LOG1P) * f).mul_add(f, f);
    let ordinary = exponent_bits.convert(DType::F32).mul_add(LN_2 * two_to(-x.fraction_bits()), of_fraction);
    let estimate = sum.unary(HardwareLog2);
    estimate.unless(estimate.abs().below(f64::INFINITY), ordinary.with_sign_of(x))
}

/// The logarithm with a dozen bits to spare, since a power multiplies its error by up to 700.
fn precise_log(x: Traced) -> Pair {
    let (n, significand) = split(x);
    let (f, divisor) = (significand - 1.0, x.like(1.0).exact_sum(significand));
    let inverse = x.like(1.0).quick_div(divisor.high);
    let quotient = f * inverse;
    let back = quotient.exact_product(divisor.high);
    let s = quotient.exact_sum((-quotient).mul_add(divisor.low, (f - back.high) - back.low) * inverse);
    let square = s * s;
    let [third, rest] = [0, 1].map(|piece| x.like(x.row(THIRD)[piece]));
    let factor = third.exact_sum(square.high * square.high.polynomial(x.row(ATANH_TAIL)));
    let atanh = s + s * square * Pair { low: factor.low + rest, ..factor };
    let ln_2 = x.row(coefficients::LN_2);
    Pair { high: n * ln_2[0], low: n * ln_2[1] } + Pair { high: atanh.high * 2.0, low: atanh.low * 2.0 }
}

pub fn pow<'a>(x: Traced<'a>, y: Traced<'a>) -> Traced<'a> {
    let log = precise_log(x.abs());
    let product = log.high.exact_product(y);
    let magnitude = precise_exp(product.high, Some(log.low.mul_add(y, product.low)));
    let magnitude = magnitude.unless(x.abs().equals(1.0) | y.equals(0.0), 1.0);
    let has_fraction = |y: Traced<'a>| y.unary(Trunc).differs(y);
    let is_odd = !has_fraction(y) & has_fraction(y * 0.5);
    let is_complex = x.below(0.0) & x.above(f64::NEG_INFINITY) & has_fraction(y);
    magnitude.unless(is_odd, magnitude.with_sign_of(x)).unless(is_complex, f64::NAN)
}

pub fn rsqrt(x: Traced, dtype: DType) -> Traced {
    match dtype {
        _ if !x.has_hardware() => x.like(1.0) / x.unary(Sqrt),
        _ if dtype == DType::F16 || x.is_never_subnormal() => x.unary(HardwareRsqrt),
        _ => {
            let (is_subnormal, normal) = x.raise_subnormal(raise_by(x));
            let root = normal.unary(HardwareRsqrt);
            root.unless(is_subnormal, root * two_to(raise_by(x) / 2))
        }
    }
}
