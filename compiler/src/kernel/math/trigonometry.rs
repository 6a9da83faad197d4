//! sin, cos and atan.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use wavefuse_ir::{DType, Scalar};

use super::coefficients::{ATAN, COS, HALF_PI, SHORT_HALF_PI, SIN, TWO_OVER_PI};
use super::float::two_to;
use super::traced::Traced;

pub fn sin(x: Traced) -> Traced {
    shifted_sine(x, 0).unless(x.equals(0.0), x)
}

pub fn cos(x: Traced) -> Traced {
    shifted_sine(x, 1)
}

/// `sin(x + quarters pi / 2)`.
fn shifted_sine(x: Traced, quarters: i64) -> Traced {
    let (quadrant, r) = reduce(x);
    let quadrant = if quarters == 0 { quadrant } else { quadrant + quarters };
    let cosine = (r * r).polynomial(x.row(COS)).mul_add(r * r, 1.0);
    let magnitude = cosine.unless((quadrant & 1).equals(0), r.odd_series(SIN));
    let sign = (quadrant >> 1) << (8 * x.dtype().bytes() as i64 - 1);
    (magnitude.unsigned_bits() ^ sign).bitcast(x.dtype())
}

/// Splits `x` into `n pi / 2 + r`. Gives bits that end as those of `n` do, and `r`, with |r| <= 0.8.
fn reduce(x: Traced) -> (Traced, Traced) {
    let rounded = x.mul_add(FRAC_2_PI, x.rounder());
    let n = rounded - x.rounder();
    let r = if x.has_hardware() {
        HALF_PI.single.iter().fold(x, |r, piece| n.mul_add(-piece, r))
    } else {
        let (n, [first, second, third, fourth]) = (n.convert(DType::F64), SHORT_HALF_PI);
        let exact = n.mul_add(-first, x.convert(DType::F64));
        if x.dtype() == DType::F32 {
            n.mul_add(-(second + third), exact).convert(DType::F32)
        } else {
            let rest = exact.exact_sum(n * -second);
            n.mul_add(-third, rest.high) + n.mul_add(-fourth, rest.low)
        }
    };
    let is_large = x.abs().above(x.by_precision(131_072.0, 1_048_576.0));
    let [rounded, r] =
        Traced::unless_any([rounded, r], is_large, || Traced::each_element([x], |[x]| reduce_large(x)));
    (rounded.unsigned_bits(), r)
}

/// Payne and Hanek's reduction of a scalar: the significand times the 192 bits of 2 / pi that matter at its
/// exponent. Gives `n` plus the rounder, and `r`.
fn reduce_large(x: Traced) -> [Traced; 2] {
    let bits = x.abs().convert(DType::F64).unsigned_bits();
    let significand = bits & ((1 << 52) - 1) | 1 << 52;
    // Bits before this one add whole turns.
    let start = (bits >> 52) - 1013;
    let mut words: Vec<Traced> =
        TWO_OVER_PI.iter().map(|&word| bits.like(Scalar::from_bits(DType::U64, word))).collect();
    // Lanes cannot index a table, so it is shifted by each bit of the index in turn.
    for bit in (0..x.by_precision(2, 5)).rev() {
        let (is_set, step) = ((start & 64 << bit).differs(0), 1 << bit);
        words = (0..step + 3)
            .map(|k| words.get(k + step).map_or(words[k], |&far| words[k].unless(is_set, far)))
            .collect();
    }
    let shift = start & 63;
    let window = [0, 1, 2].map(|k| words[k] << shift | words[k + 1] >> 1 >> (shift ^ 63));
    // The angle in turns, as a 128-bit fraction.
    let carried = high_product(significand, window[2]);
    let low = significand * window[1] + carried;
    let high = significand * window[0] + high_product(significand, window[1]);
    let high = high.unless(low.below(carried), high + 1);
    let n = ((high + (1 << 61)) >> 62).convert(DType::I32).convert(x.dtype());
    // What is left, in quarter turns from -1/2 to 1/2, in pieces that convert exactly.
    let pieces = [
        ((high << 2).bits() >> 22, -42),
        ((high & ((1 << 20) - 1)) << 22 | low >> 42, -84),
        (low & ((1 << 42) - 1), -126),
    ];
    let [first, second, third] =
        pieces.map(|(piece, scale)| piece.bits().convert(DType::F64) * two_to(scale));
    let rest = first.exact_sum(second);
    let tail = (rest.low + third).mul_add(FRAC_PI_2, rest.high * HALF_PI.double[1]);
    let r = rest.high.mul_add(FRAC_PI_2, tail).convert(x.dtype());
    // The sign of x, or NaN for an infinity.
    let sign = x / x.abs();
    [n.mul_add(sign, x.rounder()), r * sign]
}

/// The upper 64 bits of the product of two u64.
fn high_product<'a>(a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    const LOW: i64 = 0xffff_ffff;
    let middle = (a >> 32) * (b & LOW) + (((a & LOW) * (b & LOW)) >> 32);
    let other_middle = (a & LOW) * (b >> 32) + (middle & LOW);
    (a >> 32) * (b >> 32) + (middle >> 32) + (other_middle >> 32)
}

pub fn atan(x: Traced) -> Traced {
    let is_steep = x.abs().above(1.0);
    let angle = x.abs().unless(is_steep, x.like(1.0).quick_div(x.abs())).odd_series(ATAN);
    let half_pi = x.row(HALF_PI);
    angle.unless(is_steep, (x.like(half_pi[1]) - angle) + half_pi[0]).with_sign_of(x)
}
