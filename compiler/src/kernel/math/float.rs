//! What the float functions share: the two formats, polynomials, and arithmetic at twice the precision.
//!
//! A multiply-add may round twice on the CPU, so only code for GPUs relies on its being fused.

use std::ops;

use wavefuse_ir::DType;

use super::traced::{Table, Traced};
use crate::kernel::Unary;

/// 2 to a whole power that an f64 can hold as a normal number.
pub fn two_to(power: i64) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

impl<'a> Traced<'a> {
    /// The first for an f32, the second for an f64.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F32 { single } else { double }
    }

    pub fn row(self, table: Table) -> &'static [f64] {
        self.by_precision(table.single, table.double)
    }

    /// The stored bits of the significand.
    pub fn fraction_bits(self) -> i64 {
        self.by_precision(23, 52)
    }

    pub fn exponent_bias(self) -> i64 {
        self.by_precision(127, 1023)
    }

    /// Adding this rounds a small number to an integer, which is then in the sum's low bits.
    pub fn rounder(self) -> f64 {
        1.5 * two_to(self.fraction_bits())
    }

    /// The power of two whose biased exponent is in the low bits of `exponent`, in this value's type.
    pub fn power_of_two(self, exponent: Self) -> Self {
        (exponent << self.fraction_bits()).bitcast(self.dtype())
    }

    /// Whether the hardware's approximations take this value.
    pub fn has_hardware(self) -> bool {
        self.target().has_lanes() && self.dtype() == DType::F32
    }

    /// The quotient to a few ULP, for a divisor whose reciprocal is normal or does not matter.
    pub fn quick_div(self, divisor: Self) -> Self {
        if self.has_hardware() { self * divisor.unary(Unary::HardwareReciprocal) } else { self / divisor }
    }

    /// Whether this is below the least normal number, and the value times 2^`power` where it is.
    pub fn raise_subnormal(self, power: i64) -> (Self, Self) {
        let is_subnormal = self.below(two_to(1 - self.exponent_bias()));
        (is_subnormal, self.unless(is_subnormal, self * two_to(power)))
    }

    /// The polynomial in this value with these coefficients, the constant first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        rest.iter().rev().fold(self.like(highest), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    /// `x + x^3 P(x^2)`. The sign of a zero may be lost.
    pub fn odd_series(self, table: Table) -> Self {
        let square = self * self;
        (square.polynomial(self.row(table)) * square).mul_add(self, self)
    }

    /// The sum and its rounding error, if this value is the larger or the sum is exact.
    pub fn exact_sum(self, smaller: Self) -> Pair<'a> {
        let high = self + smaller;
        Pair { high, low: (self - high) + smaller }
    }

    /// The product and its rounding error.
    pub fn exact_product(self, other: Self) -> Pair<'a> {
        let high = self * other;
        if self.target().has_lanes() {
            return Pair { high, low: self.mul_add(other, -high) };
        }
        // Dekker's method: products of half significands are exact.
        let [(a, a_rest), (b, b_rest)] = [self, other].map(|factor| {
            let half = (factor.bits() & -1 << (factor.fraction_bits() / 2 + 1)).bitcast(factor.dtype());
            (half, factor - half)
        });
        let low = a_rest.mul_add(b_rest, a_rest.mul_add(b, a.mul_add(b_rest, a.mul_add(b, -high))));
        Pair { high, low }
    }
}

/// A number as a float and a small correction to it.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Traced<'a>,
    pub low: Traced<'a>,
}

/// The left side is the larger, or zero.
impl ops::Add for Pair<'_> {
    type Output = Self;

    fn add(self, smaller: Self) -> Self {
        let sum = self.high.exact_sum(smaller.high);
        Pair { low: sum.low + smaller.low + self.low, ..sum }
    }
}

impl ops::Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = self.high.exact_product(other.high);
        Pair { low: self.high.mul_add(other.low, self.low.mul_add(other.high, product.low)), ..product }
    }
}
