//! Sums of floats of up to 32 bits in one pass, where there are many updates for each place.
//!
//! Each place has a fixed-point number that spans all of an f32's range, like Kulisch's long accumulator. It is kept in
//! *limbs* of 64 bits, each of which stands for a few exponents, and never carries into the next. A term is added to the
//! one limb of its exponent, so the sum is exact. Ordinary data has few exponents, and leaves most limbs untouched.

use wavefuse_ir::{DType, Expr, Scalar, TensorType};

use super::Updates;
use super::bins::{self, Update};
use super::lists::Lists;
use crate::kernel::{Atomic, Value};
use crate::schedule::Writer;
use crate::schedule::index::{full_vector, vector_at};

const FRACTION_BITS: i64 = 23;
/// The biased exponent of infinity and NaN.
const INFINITE: i64 = 255;
/// The least subnormal f32 is 2 to this power.
const LEAST_EXPONENT: i64 = -149;
const F64_FRACTION_BITS: i64 = 52;
const F64_BIAS: i64 = 1023;
/// A limb stands for 2 to this power of exponents. A term then has up to 39 bits there, so [`MAX_UPDATES`] of them fit
/// with a sign. Longer lists have twice the limbs, each for half as many exponents, where any number of terms fit.
const EXPONENT_BITS: i64 = 4;
const MAX_UPDATES: i64 = 1 << 24;
/// The limbs of finite terms, in a list that is no longer than that. One more counts positive infinities in its low
/// half, negative ones in its high half, and NaNs in both.
const LIMBS: i64 = (INFINITE + 1) >> EXPONENT_BITS;
/// To clear and read so many limbs of a place costs about as much as the other forms take longer for one update.
const LIMBS_FOR_EACH_UPDATE: i64 = 6;

/// It is 0 or more at the sizes where the updates make up for the limbs.
pub fn suits(lists: &Lists<'_>) -> Expr {
    &lists.updates * LIMBS_FOR_EACH_UPDATE - lists.extent * (finite_limbs(lists) + 1)
}

/// 1 where a list has more than [`MAX_UPDATES`], and else 0.
fn is_long(lists: &Lists<'_>) -> Expr {
    (&lists.updates / (MAX_UPDATES + 1)).minimum(1)
}

fn finite_limbs(lists: &Lists<'_>) -> Expr {
    (is_long(lists) + 1) * LIMBS
}

pub fn updates(lists: &Lists<'_>) -> Updates {
    // All places have their first limb side by side, then their second, so that the few limbs in use stay in the cache.
    let stride = bins::staggered(&lists.places());
    let limbs = finite_limbs(lists) + 1;
    let scratch = vec![TensorType::new(DType::U64, [&limbs, &stride])];
    let words = |writer: &mut Writer<'_>, updates: &[Update]| -> Vec<(Expr, Vec<Value>)> {
        let terms = bins::values(writer, lists, updates);
        let word = |(term, update): (Value, &Update)| {
            let [limb, word] = limb_and_word(writer, lists, term);
            (writer.bind(limb, &limbs) * &stride + &update.place, vec![word])
        };
        terms.into_iter().zip(updates).map(word).collect()
    };
    let width = full_vector(DType::U64);
    let clear = lists.for_each_lane(&(scratch[0].elements() / width), &scratch, |writer, number| {
        let zero = writer.code.integer(DType::U64, 0);
        writer.store(writer.scratch(0), &vector_at(number, width), zero);
    });
    let add = bins::kernel(lists, Atomic::Add, &[0], &words, &scratch);
    let finish = lists.for_each_item(lists.extent, &scratch, |writer, list, position| {
        let place = lists.place(list, position);
        let total =
            total(writer, lists, |writer, limb| writer.load(writer.scratch(0), &(&stride * limb + &place)));
        let changes = writer.code.compute([total], |[total]| total.differs(0.0));
        lists.change_output(writer, &lists.output_offset(list, position), changes, |writer, old| {
            writer.code.compute([old, total], |[old, total]| old.convert(DType::F64) + total)
        });
    });
    (vec![clear, add, finish], scratch)
}

/// The limb of an f32, and what the f32 adds to it.
fn limb_and_word(writer: &mut Writer<'_>, lists: &Lists<'_>, term: Value) -> [Value; 2] {
    let [bits, last] =
        [-is_long(lists) + EXPONENT_BITS, finite_limbs(lists)].map(|number| writer.word(number));
    let code = &mut writer.code;
    let exponent = code.compute([term], |[term]| (term.unsigned_bits() >> FRACTION_BITS) & INFINITE);
    // Subnormal numbers have the exponent of the least normal ones.
    let above_least = code.compute([exponent], |[exponent]| exponent.max(1) - 1);
    let limb = code.compute([above_least, exponent, bits, last], |[above_least, exponent, bits, last]| {
        (above_least >> bits).unless(exponent.equals(INFINITE), last)
    });
    let in_limb =
        code.compute([above_least, bits], |[above_least, bits]| above_least & ((bits.like(1) << bits) - 1));
    let word = code.compute([term, exponent, in_limb], |[term, exponent, in_limb]| {
        let fraction = term.unsigned_bits() & ((1_i64 << FRACTION_BITS) - 1);
        let significand = (fraction | (1_i64 << FRACTION_BITS)).unless(exponent.equals(0), fraction);
        let magnitude = significand.convert(DType::U64) << in_limb.convert(DType::U64);
        let counts =
            magnitude.like((1_i64 << 32) + 1).unless(term.above(0.0), 1).unless(term.below(0.0), 1_i64 << 32);
        magnitude.unless(term.bits().below(0), -magnitude).unless(exponent.equals(INFINITE), counts)
    });
    [limb, word]
}

/// The sum that a place's limbs hold, as an f64.
fn total(
    writer: &mut Writer<'_>,
    lists: &Lists<'_>,
    load: impl Fn(&mut Writer<'_>, &Expr) -> Value,
) -> Value {
    let (finite, zero) = (finite_limbs(lists), writer.code.constant(Scalar::zero(DType::F64)));
    let (counts, exponents) = (load(writer, &finite), (-is_long(lists) + 2) * (1_i64 << (EXPONENT_BITS - 1)));
    // The greatest limbs come first, so that what they cancel takes nothing from the lesser ones.
    let sum = writer.repeat(&(&finite / LIMBS), vec![zero], |writer, round, sum| {
        let limbs = Vec::from_iter((1..=LIMBS).map(|from_top| &finite - &round * LIMBS - from_top));
        let words = Vec::from_iter(limbs.iter().map(|limb| load(writer, limb)));
        let mut sum = sum[0];
        for (limb, word) in limbs.iter().zip(words) {
            let biased = writer.word(limb * &exponents + (LEAST_EXPONENT + F64_BIAS));
            sum = writer.code.compute([sum, word, biased], |[sum, word, biased]| {
                let unit = (biased.convert(DType::U64) << F64_FRACTION_BITS).bitcast(DType::F64);
                sum + word.bits().convert(DType::F64) * unit
            });
        }
        vec![sum]
    });
    writer.code.compute([sum[0], counts], |[sum, counts]| {
        let sum = sum.unless((counts & 0xffff_ffff).differs(0), f64::INFINITY);
        sum.unless((counts >> 32).differs(0), sum - f64::INFINITY)
    })
}
