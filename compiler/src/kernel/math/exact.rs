//! Operators with one right answer that the kernel IR has only in part: division, remainders, shifts and
//! integer powers, for every operand.

use wavefuse_ir::{DType, Scalar};

use super::float::two_to;
use super::traced::Traced;
use crate::kernel::Binary;

/// `Div` or `Rem` of integers. A divisor of 0 gives 0, and the least value over -1 wraps.
pub fn divide<'a>(op: Binary, a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    if b.as_constant().is_some_and(|divisor| !matches!(divisor.to_i128(), 0 | -1)) {
        return a.binary(op, b);
    }
    let is_awkward = if b.dtype().is_signed() { b.equals(0) | b.equals(-1) } else { b.equals(0) };
    let result = a.binary(op, b.unless(is_awkward, 1));
    if op == Binary::Div { result.unless(is_awkward, a * b) } else { result }
}

/// `ShiftLeft` or `ShiftRight`. A count outside the type's width shifts every bit out.
pub fn shift<'a>(op: Binary, a: Traced<'a>, count: Traced<'a>) -> Traced<'a> {
    let last = 8 * a.dtype().bytes() as i64 - 1;
    if count.as_constant().is_some_and(|count| count.bits() <= last as u64) {
        return a.binary(op, count);
    }
    let shifted = a.binary(op, count.unsigned_bits().min(last).bitcast(a.dtype()));
    let keeps_sign = op == Binary::ShiftRight && a.dtype().is_signed();
    if keeps_sign { shifted } else { shifted.unless(count.unsigned_bits().above(last), 0) }
}

/// An integer of the node's type `dtype` to a power, by squaring.
pub fn power<'a>(base: Traced<'a>, exponent: Traced<'a>, dtype: DType) -> Traced<'a> {
    if let Some(exponent @ 1..) = exponent.as_constant().map(Scalar::to_i128) {
        let step = |power: Traced<'a>, bit: u32| {
            if exponent >> bit & 1 == 1 { power * power * base } else { power * power }
        };
        return (0..exponent.ilog2()).rev().fold(base, step);
    }
    let rounds = base.like(Scalar::from_i128(DType::I32, 8 * dtype.bytes() as i128));
    let initial = [base.like(1).widest([base, exponent]), base, exponent];
    let [power, ..] = rounds.fold(initial, |_, [power, square, bits]| {
        [(power * square).unless((bits & 1).equals(0), power), square * square, bits >> 1]
    });
    match dtype.is_signed() {
        true => power.unless(exponent.below(0) & base.differs(1) & base.differs(-1), 0),
        false => power,
    }
}

/// The exact remainder of floats, with the dividend's sign.
pub fn remainder<'a>(a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    let [magnitude] = Traced::each_element([a.abs(), b.abs()], |[a, b]| [long_remainder(a, b)]);
    let is_defined = a.abs().below(f64::INFINITY) & b.abs().above(0.0);
    a.like(f64::NAN).unless(is_defined, magnitude.with_sign_of(a).unless(a.abs().below(b.abs()), a))
}

/// Long division of the significands of scalars with `a >= b > 0`. It ends for any others too.
fn long_remainder<'a>(a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    let fraction_bits = a.fraction_bits();
    let [(dividend, high), (divisor, low)] = [a, b].map(|float| {
        let exponent = (float.unsigned_bits() >> fraction_bits).max(1);
        (float.unsigned_bits() - ((exponent - 1) << fraction_bits), exponent)
    });
    // Each round brings down as many bits as the integer has to spare.
    let (distance, spare_bits) = (high - low.min(high), a.by_precision(8, 11));
    let rounds = (distance.convert(DType::I32) / spare_bits) + 1;
    let [rest, _] = rounds.fold([dividend, distance], |_, [rest, distance]| {
        let step = distance.min(spare_bits);
        [(rest << step) % divisor.max(1), distance - step]
    });
    rest.bits().convert(a.dtype()) * two_to(-fraction_bits) * a.power_of_two(low)
}
