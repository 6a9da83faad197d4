//! An f64 as a significand and an exponent that are kept apart, so that a long product cannot overflow on its way.
//!
//! Both are f64. A significand lies in `[0.75, 1.5)`, so the product of 1,024 of them is still a normal number.
//! Zero, infinity and NaN are their own significands, and no exponent changes them.

use wavefuse_ir::DType;

use super::float::two_to;
use super::traced::Traced;

/// This power of two makes every subnormal f64 normal.
const RAISE: i64 = 54;
/// At this exponent every significand overflows, and at its negative it rounds to zero.
const LIMIT: f64 = 1100.0;

/// The significand and the exponent of `x`.
pub fn split(x: Traced<'_>) -> [Traced<'_>; 2] {
    let (fraction_bits, bias) = (x.fraction_bits(), x.exponent_bias());
    let is_subnormal = x.abs().below(two_to(1 - bias));
    let normal = x.unless(is_subnormal, x * two_to(RAISE));
    // Adding half of the fraction's range carries into the exponent from 1.5 on.
    let biased = (normal.abs().unsigned_bits() + (1_i64 << (fraction_bits - 1))) >> fraction_bits;
    let scaled = (normal.unsigned_bits() - ((biased - bias) << fraction_bits)).bitcast(DType::F64);
    let is_ordinary = x.abs().above(0.0) & x.abs().below(f64::INFINITY);
    // The low bits of 2^52 count in ones, which converts the integer with no instruction for that.
    let ones = two_to(fraction_bits);
    let exponent = (biased | ones.to_bits() as i64).bitcast(DType::F64) - (ones + bias as f64);
    [x.unless(is_ordinary, scaled), exponent.unless(is_subnormal, exponent - RAISE as f64)]
}

/// `significand * 2^exponent`, rounded once, for a significand that [`split`] gave.
pub fn join<'a>(significand: Traced<'a>, exponent: Traced<'a>) -> Traced<'a> {
    // The power is applied in two halves, to reach subnormals and infinity.
    let twice_biased = exponent.rounder() + 2.0 * exponent.exponent_bias() as f64;
    let halves = (exponent.max(-LIMIT).min(LIMIT) + twice_biased).unsigned_bits();
    let half = halves >> 1;
    significand * exponent.power_of_two(half) * exponent.power_of_two(halves - half)
}
