//! Conversions between stored and widened values, and between types.

use wavefuse_ir::{DType, Scalar};

use super::float::two_to;
use super::traced::Traced;
use crate::kernel::{KernelBuilder, Value};

impl KernelBuilder {
    /// A stored value in its [widened](DType::widened) type.
    pub fn widen(&mut self, stored: Value) -> Value {
        let dtype = self.type_of(stored).dtype;
        let wide = match dtype {
            _ if self.converts(stored, dtype) => self.convert(stored, dtype.widened()),
            DType::F16 => self.formula(stored, from_f16),
            _ => self.formula(stored, |half| (half_bits(half) << 16).bitcast(DType::F32)),
        };
        self.narrowed.insert((wide, dtype), stored);
        wide
    }

    /// Rounds or wraps a value of the type `dtype.widened()` to `dtype`.
    pub fn narrow(&mut self, value: Value, dtype: DType) -> Value {
        let bits = match self.narrowed.get(&(value, dtype)) {
            Some(&stored) if self.is_visible(stored) => return stored,
            _ if self.converts(value, dtype) => return self.convert(value, dtype),
            _ if dtype == DType::F16 => self.formula(value, f16_bits),
            _ => self.formula(value, |x| nearest_bf16(x).unsigned_bits() >> 16),
        };
        let bits = self.convert(bits, DType::U16);
        self.bitcast(bits, dtype)
    }

    /// Rounds or wraps a value to `dtype`, and leaves it widened.
    pub(super) fn round(&mut self, value: Value, dtype: DType) -> Value {
        let stored = self.narrow(value, dtype);
        let rounded = match dtype {
            _ if self.converts(value, dtype) => return self.widen(stored),
            DType::F16 => self.formula(value, nearest_f16),
            _ => self.formula(value, nearest_bf16),
        };
        self.narrowed.insert((rounded, dtype), stored);
        rounded
    }

    /// Whether `convert` takes this value to or from `dtype`; the CPU has no instruction for 16-bit floats.
    fn converts(&self, value: Value, dtype: DType) -> bool {
        !matches!(dtype, DType::F16 | DType::BF16)
            || self.target().has_lanes()
            || self.as_constant(value).is_some()
    }
}

/// As [`Scalar::cast`], except that the result may still have to be rounded or wrapped to `to`.
pub fn cast(x: Traced, to: DType) -> Traced {
    let (from, wide) = (x.dtype(), to.widened());
    match (from, to) {
        _ if from == to => x,
        (_, DType::Bool) => x.differs(0),
        (DType::Bool, _) => x.like(Scalar::zero(wide)).unless(x, 1),
        (DType::F64, DType::F16 | DType::BF16) => round_to_odd(x),
        _ if from.is_float() && to.is_integer() && to != wide => x
            .convert(DType::I32)
            .max(Scalar::lowest(to).cast(DType::I32))
            .min(Scalar::highest(to).cast(DType::I32))
            .convert(wide),
        _ => x.convert(wide),
    }
}

/// Whether every value of `from` that [`cast`] has converted is one of `to` already.
pub fn is_exact(from: DType, to: DType) -> bool {
    match (from.is_float(), to.is_float()) {
        _ if from == to || from == DType::Bool => true,
        (true, to_float) => !to_float,
        (false, true) => from.bytes() == 1,
        (false, false) => from.bytes() < to.bytes() && (to.is_signed() || !from.is_signed()),
    }
}

/// An f64 as an f32 whose last bit is set if it is inexact, so that rounding it again is as good as once.
fn round_to_odd(x: Traced) -> Traced {
    let nearest = x.convert(DType::F32);
    let back = nearest.convert(DType::F64);
    to_odd(nearest, back.differs(x), back.abs().above(x.abs()))
}

/// A number rounded to odd, given the float nearest to it, whether that differs, and whether it is further from zero.
pub fn to_odd<'a>(nearest: Traced<'a>, is_inexact: Traced<'a>, is_beyond: Traced<'a>) -> Traced<'a> {
    let bits = nearest.bits();
    let towards_zero = bits.unless(is_beyond, bits - 1);
    bits.unless(is_inexact, towards_zero | 1).bitcast(nearest.dtype())
}

fn half_bits(half: Traced) -> Traced {
    half.bitcast(DType::U16).convert(DType::U32)
}

fn nearest_bf16(x: Traced) -> Traced {
    let bits = x.unsigned_bits();
    let rounded = (bits + 0x7fff + (bits >> 16 & 1)).unless(x.differs(x), 0x7fc0_0000);
    (rounded & 0xffff_0000).bitcast(DType::F32)
}

/// Scaling by 2 to this power takes the top of f16's range to the top of f32's.
const F16_HEADROOM: i64 = 127 - 15;

fn from_f16(half: Traced) -> Traced {
    // No subnormal f32 is computed with, since some processors are very slow at it.
    let bits = half_bits(half).bits();
    let magnitude = bits & 0x7fff;
    let normal = ((magnitude << 13) + ((2 * F16_HEADROOM) << 23)).bitcast(DType::F32) * two_to(-F16_HEADROOM);
    let value = normal.unless(magnitude.below(0x400), magnitude.convert(DType::F32) * two_to(-24));
    (value.bits() | (bits ^ magnitude) << 16).bitcast(DType::F32)
}

/// A power of two whose last place is that of `x` as an f16, and `|x|` added to it, which rounds.
fn f16_rounding(x: Traced) -> (Traced, Traced) {
    let exponent = (x.bits() & 0x7f80_0000).max((127 - 14) << 23).min((127 + 15) << 23);
    let rounder = (exponent + (13 << 23)).bitcast(DType::F32);
    (rounder, x.abs() + rounder)
}

fn nearest_f16(x: Traced) -> Traced {
    let (rounder, sum) = f16_rounding(x);
    let magnitude = (sum - rounder) * two_to(F16_HEADROOM) * two_to(-F16_HEADROOM);
    (magnitude.bits() | x.bits() & 0x8000_0000).bitcast(DType::F32)
}

fn f16_bits(x: Traced) -> Traced {
    let (rounder, sum) = f16_rounding(x);
    // The count of last places includes the leading one, which carries into the exponent.
    let magnitude = (sum.bits() - rounder.bits()) + ((rounder.bits() >> 13) - ((127 - 14 + 13) << 10));
    magnitude.min(0x7c00).unless(x.differs(x), 0x7e00) | x.bits() >> 16 & 0x8000
}
