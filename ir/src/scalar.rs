//! One element of any type, and the conversions between types.

use std::fmt;

use half::{bf16, f16};

use crate::DType;

/// One element. Equality is by bits, so `-0` differs from `+0` and a NaN equals itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The element whose representation is the low end of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - 8 * dtype.bytes()));
        Self { dtype, bits: if dtype == DType::Bool { u64::from(bits != 0) } else { bits } }
    }

    /// A boolean.
    pub fn from_bool(value: bool) -> Self {
        Self::from_bits(DType::Bool, value.into())
    }

    /// Casts a float: to the nearest float, or towards zero and saturating to an integer (NaN gives 0).
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => (value as i128).clamp(Self::lowest(dtype).to_i128(), Self::highest(dtype).to_i128()) as u64,
        };
        Self::from_bits(dtype, bits)
    }

    /// Casts an integer: to the nearest float (by way of f32 for the 16-bit ones), or wrapping.
    pub fn from_i128(dtype: DType, value: i128) -> Self {
        match dtype {
            DType::Bool => Self::from_bool(value != 0),
            DType::F64 => Self::from_f64(dtype, value as f64),
            _ if dtype.is_float() => Self::from_f64(dtype, (value as f32).into()),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    /// Zero, or false.
    pub fn zero(dtype: DType) -> Self {
        Self::from_bits(dtype, 0)
    }

    /// One, or true.
    pub fn one(dtype: DType) -> Self {
        Self::from_i128(dtype, 1)
    }

    /// The least value; minus infinity for floats.
    pub fn lowest(dtype: DType) -> Self {
        match dtype {
            _ if dtype.is_float() => Self::from_f64(dtype, f64::NEG_INFINITY),
            _ if dtype.is_signed() => Self::from_bits(dtype, 1 << (8 * dtype.bytes() - 1)),
            _ => Self::zero(dtype),
        }
    }

    /// The greatest value; infinity for floats.
    pub fn highest(dtype: DType) -> Self {
        match dtype {
            _ if dtype.is_float() => Self::from_f64(dtype, f64::INFINITY),
            _ => Self::from_bits(dtype, !Self::lowest(dtype).bits),
        }
    }

    /// The element's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The representation, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The nearest f64.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// The value of an integer or boolean; a float is cut towards zero.
    pub fn to_i128(self) -> i128 {
        let spare_bits = 64 - 8 * self.dtype.bytes();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => ((self.bits << spare_bits) as i64 >> spare_bits).into(),
            _ => self.bits.into(),
        }
    }

    /// What the graph's cast gives.
    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype.is_float() {
            Self::from_f64(dtype, self.to_f64())
        } else {
            Self::from_i128(dtype, self.to_i128())
        }
    }
}

/// Narrows to f32 with a sticky last bit, so that a second rounding to 16 bits is that of `value` itself.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(towards_zero | 1)
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_i128()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_round_saturate_and_wrap() {
        let float = |value| Scalar::from_f64(DType::F64, value);
        assert_eq!(float(2049.0).cast(DType::F16).to_f64(), 2048.0);
        assert_eq!(float(2_049.000_000_001).cast(DType::F16).to_f64(), 2050.0);
        assert_eq!(float(70000.0).cast(DType::F16).to_f64(), f64::INFINITY);
        assert_eq!(float(1e300).cast(DType::BF16).to_f64(), f64::INFINITY);
        assert_eq!(float(-0.5).cast(DType::I32).to_i128(), 0);
        assert_eq!(float(-1e30).cast(DType::I8).to_i128(), -128);
        assert_eq!(float(1e30).cast(DType::U64).to_i128(), u64::MAX.into());
        assert_eq!(float(f64::NAN).cast(DType::I64).to_i128(), 0);
        assert_eq!(float(f64::NAN).cast(DType::Bool), Scalar::from_bool(true));
        assert_eq!(Scalar::from_i128(DType::I32, 300).cast(DType::U8).to_i128(), 44);
        assert_eq!(Scalar::from_i128(DType::I32, 256).cast(DType::Bool), Scalar::from_bool(true));
    }
}
