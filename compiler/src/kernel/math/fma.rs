//! The fused multiply-add: `a * b + c`, rounded once, to the same bits on every target.
//!
//! Hardware has it for f32 and f64 at most. Everything else rests on *rounding to odd*: an inexact sum takes the
//! neighbour whose last bit is set. It then never lies on a tie of a type that has two bits fewer or less, so a
//! second rounding to that type gives what one rounding would (Boldo and Melquiond, "Emulation of a FMA and
//! correctly-rounded sums", 2008).

use wavefuse_ir::DType;

use super::cast::{cast, to_odd};
use super::float::Pair;
use super::traced::Traced;

/// An addend that is more binades than this above the product is the result: the product is below a quarter of its last
/// place.
const MAX_LEAD: i64 = 60;
/// An addend that is this many binades below the product lies under all 106 bits of it, so only its sign still counts.
const MAX_LAG: i64 = 200;
/// Scaled by 2 to this power or its negative, every sum of significands overflows or vanishes.
const MAX_SCALE: i64 = 1200;
/// The exponent of half the least subnormal f64.
const HALF_OF_LEAST: i64 = -1075;

/// The result for widened operands of the graph's type `dtype`. It may still have to be rounded or wrapped to that.
pub fn fma<'a>(operands: [Traced<'a>; 3], dtype: DType) -> Traced<'a> {
    let [a, b, c] = operands;
    match dtype {
        _ if dtype.is_integer() => a * b + c,
        DType::F32 | DType::F64 if a.target().has_fma() => a.mul_add(b, c),
        DType::F64 => emulated_f64(a, b, c),
        // The product of two f16 is exact in f32.
        DType::F16 => odd_sum(a * b, c),
        // That of two bf16 can leave the range of f32, so it takes f64, as that of two f32 does.
        _ => {
            let [a, b, c] = operands.map(|operand| operand.convert(DType::F64));
            cast(odd_sum(a * b, c), dtype)
        }
    }
}

/// The sum and its rounding error, whichever term is the larger (Knuth's TwoSum).
fn two_sum<'a>(a: Traced<'a>, b: Traced<'a>) -> Pair<'a> {
    let high = a + b;
    let b_as_added = high - a;
    Pair { high, low: (a - (high - b_as_added)) + (b - b_as_added) }
}

/// The sum, rounded to odd. The error of one that is not finite is NaN, so it stays as it is.
fn odd_sum<'a>(a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    let Pair { high, low } = two_sum(a, b);
    to_odd(high, low.abs().above(0.0), low.below(0.0) ^ high.below(0.0))
}

/// The product of two f64 and its exact rounding error, if nothing underflows (Dekker's TwoProduct).
fn two_product<'a>(a: Traced<'a>, b: Traced<'a>) -> Pair<'a> {
    // Splitting at the nearest number of 26 bits leaves a rest of 26 bits, so that each partial product is exact.
    let [(a_high, a_low), (b_high, b_low)] = [a, b].map(|factor| {
        let high = ((factor.bits() + (1 << 26)) & (-1 << 27)).bitcast(DType::F64);
        (high, factor - high)
    });
    let high = a * b;
    Pair { high, low: (a_high * b_high - high) + a_high * b_low + a_low * b_high + a_low * b_low }
}

/// A finite f64 other than zero as a significand, whose magnitude is from 1 to 2, and an exponent.
fn significand_and_exponent(x: Traced<'_>) -> (Traced<'_>, Traced<'_>) {
    const RAISE: i64 = 64;
    let (fraction_bits, bias) = (x.fraction_bits(), x.exponent_bias());
    let (is_subnormal, normal) = x.abs().raise_subnormal(RAISE);
    let exponent = (normal.bits() >> fraction_bits) - bias;
    let significand =
        ((normal.bits() & ((1 << fraction_bits) - 1)) | (bias << fraction_bits)).bitcast(DType::F64);
    (significand.with_sign_of(x), exponent.unless(is_subnormal, exponent - RAISE))
}

/// `x * 2^exponent`. The power takes two factors, as it may be no f64; callers keep the first step exact.
fn scaled<'a>(x: Traced<'a>, exponent: Traced<'a>) -> Traced<'a> {
    let half = exponent >> 1;
    x * x.power_of_two(half + x.exponent_bias()) * x.power_of_two(exponent - half + x.exponent_bias())
}

/// For f64, which has no wider type. The work is done on significands, where nothing overflows or underflows.
fn emulated_f64<'a>(a: Traced<'a>, b: Traced<'a>, c: Traced<'a>) -> Traced<'a> {
    let [(left, left_exponent), (right, right_exponent), (addend, addend_exponent)] =
        [a, b, c].map(significand_and_exponent);
    let exponent = left_exponent + right_exponent;
    let lead = addend_exponent - exponent;
    let product = two_product(left, right);
    let head = two_sum(product.high, scaled(addend, lead.max(-MAX_LAG).min(MAX_LEAD)));
    let sum = two_sum(head.high, odd_sum(head.low, product.low));
    let result = scaled_once(sum, exponent.max(-MAX_SCALE).min(MAX_SCALE));

    let is_finite = |x: Traced<'a>| x.abs().below(f64::INFINITY);
    let is_ordinary = |x: Traced<'a>| is_finite(x) & x.differs(0.0);
    result
        .unless(lead.above(MAX_LEAD) | !is_finite(c), c)
        .unless(c.equals(0.0), a * b)
        // With a factor that is zero, infinite or NaN, the product is exact.
        .unless(!(is_ordinary(a) & is_ordinary(b)), a * b + c)
}

/// `(high + low) * 2^exponent`, rounded once. Scaling to a subnormal number rounds `high` a second time, which goes
/// wrong only where `high` is halfway between two of them and `low` points away from the one that was chosen.
fn scaled_once<'a>(Pair { high, low }: Pair<'a>, exponent: Traced<'a>) -> Traced<'a> {
    let dropped = high - scaled(scaled(high, exponent), -exponent);
    let halfway = high.power_of_two((-exponent + (HALF_OF_LEAST + high.exponent_bias())).max(1));
    let is_wrong_side = dropped.abs().equals(halfway) & (dropped * low).above(0.0);
    scaled(high.unless(is_wrong_side, high + dropped), exponent)
}
