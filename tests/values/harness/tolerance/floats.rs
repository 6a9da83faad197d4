//! Facts about the float types, and about the values in a tensor of them.

use wavefuse_ir::{DType, Scalar};

pub fn round(dtype: DType, value: f64) -> f64 {
    Scalar::from_f64(dtype, value).to_f64()
}

/// The greatest finite value.
pub fn largest(dtype: DType) -> f64 {
    Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1).to_f64()
}

/// The least positive value, which is subnormal.
pub fn least(dtype: DType) -> f64 {
    Scalar::from_bits(dtype, 1).to_f64()
}

pub fn least_normal(dtype: DType) -> f64 {
    least(dtype) / ulp(dtype, 1.0)
}

/// The bits of the significand, the leading 1 included.
pub fn digits(dtype: DType) -> i32 {
    1 - ulp(dtype, 1.0).log2() as i32
}

/// The distance to the next float of this type above the magnitude.
pub fn ulp(dtype: DType, value: f64) -> f64 {
    let below = Scalar::from_f64(dtype, value.abs().min(largest(dtype) / 1.5));
    Scalar::from_bits(dtype, below.bits() + 1).to_f64() - below.to_f64()
}

/// The magnitude of a finite value. Any other counts as 1, so that a factor's error is not lost in a product with it.
pub fn magnitude(value: f64) -> f64 {
    if value.is_finite() { value.abs() } else { 1.0 }
}

/// The greatest power of two that divides all the finite values. For whole numbers it is 1 or more.
pub fn quantum(values: impl Iterator<Item = f64>) -> f64 {
    let lowest_bit = |value: f64| match value.to_bits() {
        bits if bits.trailing_zeros() >= f64::MANTISSA_DIGITS - 1 => value,
        bits => value - f64::from_bits(bits & (bits - 1)),
    };
    let finite = values.filter(|value| value.is_finite() && *value != 0.0);
    finite.map(|value| lowest_bit(value.abs())).fold(f64::MAX, f64::min)
}

/// Whether `dtype` holds each partial sum, in any order, of multiples of `quantum` whose magnitudes add up to `total`.
pub fn adds_exactly(dtype: DType, quantum: f64, total: f64) -> bool {
    total == 0.0 || (quantum >= least(dtype) && total * ulp(dtype, 1.0) < 2.0 * quantum)
}
