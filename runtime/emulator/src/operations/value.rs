//! The types in which operations are written, and how each one sits in a register.

use half::{bf16, f16};

/// What the decoder must know of an operand: its width, and what constants and modifiers mean for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bits16,
    Bits32,
    Bits64,
    Signed64,
    Bf16,
    F16,
    F32,
    F64,
    /// Several narrow elements of a dot product, in one word.
    Packed,
    /// One bit for each lane, or the scalar condition code.
    Flag,
    /// The lane's own number. It is not among the printed operands.
    Lane,
    /// Bits that the instruction carries as a modifier.
    Immediate,
}

impl Kind {
    #[inline(always)]
    pub fn is_wide(self) -> bool {
        matches!(self, Kind::Bits64 | Kind::Signed64 | Kind::F64)
    }

    pub fn is_narrow(self) -> bool {
        matches!(self, Kind::Bits16 | Kind::Bf16 | Kind::F16)
    }

    /// Whether the float modes and output modifiers apply.
    #[inline(always)]
    pub fn is_float(self) -> bool {
        matches!(self, Kind::F16 | Kind::F32 | Kind::F64)
    }

    /// Applies a function of real numbers to the bits of a float.
    #[inline(always)]
    pub fn map_float(self, bits: u64, function: impl Fn(f64) -> f64) -> u64 {
        match self {
            Kind::F16 => Half::narrow(function(Half::decode(bits).wide())).encode(),
            Kind::F32 => f32::narrow(function(f32::decode(bits).wide())).encode(),
            _ => function(f64::decode(bits)).encode(),
        }
    }

    /// Replaces the bits of a denormal float by those of a zero of its sign.
    #[inline(always)]
    pub fn flush(self, bits: u64) -> u64 {
        match self {
            Kind::F16 => Half::decode(bits).flush().encode(),
            Kind::F32 => f32::decode(bits).flush().encode(),
            _ => f64::decode(bits).flush().encode(),
        }
    }
}

pub trait Value: Copy + 'static {
    const KIND: Kind;
    /// The type's name in mnemonics.
    const SUFFIX: &'static str;
    /// Reads the low bits, and ignores the rest.
    fn decode(bits: u64) -> Self;
    /// Extends with zeros.
    fn encode(self) -> u64;
}

/// An IEEE half-precision float. Unlike `half::f16`, it widens without a branch.
#[derive(Clone, Copy)]
pub struct Half(pub u16);

#[derive(Clone, Copy)]
pub struct Packed(pub u32);

#[derive(Clone, Copy)]
pub struct Lane(pub u32);

#[derive(Clone, Copy)]
pub struct Immediate(pub u32);

macro_rules! values {
    ($($type:ty: $kind:ident, $suffix:literal, $decode:expr, $encode:expr;)*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::$kind;
            const SUFFIX: &'static str = $suffix;

            #[inline(always)]
            fn decode(bits: u64) -> Self {
                $decode(bits)
            }

            #[inline(always)]
            fn encode(self) -> u64 {
                u64::from($encode(self))
            }
        }
    )*};
}

values! {
    u16: Bits16, "u16", |bits| bits as u16, |value: u16| value;
    i16: Bits16, "i16", |bits| bits as i16, i16::cast_unsigned;
    u32: Bits32, "u32", |bits| bits as u32, |value: u32| value;
    i32: Bits32, "i32", |bits| bits as i32, i32::cast_unsigned;
    u64: Bits64, "u64", |bits| bits, |value: u64| value;
    i64: Signed64, "i64", u64::cast_signed, i64::cast_unsigned;
    bf16: Bf16, "bf16", |bits| bf16::from_bits(bits as u16), bf16::to_bits;
    Half: F16, "f16", |bits| Half(bits as u16), |value: Half| value.0;
    f32: F32, "f32", |bits| f32::from_bits(bits as u32), f32::to_bits;
    f64: F64, "f64", f64::from_bits, f64::to_bits;
    Packed: Packed, "", |bits| Packed(bits as u32), |value: Packed| value.0;
    Lane: Lane, "", |bits| Lane(bits as u32), |value: Lane| value.0;
    Immediate: Immediate, "", |bits| Immediate(bits as u32), |value: Immediate| value.0;
    bool: Flag, "", |bits| bits as u32 != 0, |value: bool| value;
}

/// A float format. Most operations are written once over `f64`: for sums, products, quotients and
/// roots, rounding that to a format of less than half its precision gives the correctly rounded result.
pub trait Float: Value {
    const EXPONENT_BITS: u32;
    const FRACTION_BITS: u32;
    const BIAS: i32 = (1 << (Self::EXPONENT_BITS - 1)) - 1;
    const SIGN: u64 = 1 << (Self::EXPONENT_BITS + Self::FRACTION_BITS);
    const QUIET: u64 = 1 << (Self::FRACTION_BITS - 1);

    fn wide(self) -> f64;
    /// Rounds to nearest, ties to even.
    fn narrow(value: f64) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;

    /// The biased exponent field.
    #[inline(always)]
    fn exponent(self) -> i32 {
        ((self.encode() & !Self::SIGN) >> Self::FRACTION_BITS) as i32
    }

    #[inline(always)]
    fn is_negative(self) -> bool {
        self.encode() & Self::SIGN != 0
    }

    #[inline(always)]
    fn is_signalling(self) -> bool {
        self.wide().is_nan() & (self.encode() & Self::QUIET == 0)
    }

    #[inline(always)]
    fn quiet(self) -> Self {
        Self::decode(self.encode() | Self::QUIET)
    }

    #[inline(always)]
    fn flush(self) -> Self {
        if self.exponent() == 0 { Self::decode(self.encode() & Self::SIGN) } else { self }
    }
}

macro_rules! floats {
    ($($type:ty: $exponent_bits:literal, $fraction_bits:literal, $wide:expr, $narrow:expr, $fma:expr;)*) => {$(
        impl Float for $type {
            const EXPONENT_BITS: u32 = $exponent_bits;
            const FRACTION_BITS: u32 = $fraction_bits;

            #[inline(always)]
            fn wide(self) -> f64 {
                f64::from($wide(self))
            }

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                $narrow(value)
            }

            #[inline(always)]
            fn fma(self, factor: Self, addend: Self) -> Self {
                $fma(self, factor, addend)
            }
        }
    )*};
}

floats! {
    Half: 5, 10, Half::single, |value| Half(f16::from_f32_const(round_to_odd(value)).to_bits()), fma_in_double;
    bf16: 8, 7, bf16::to_f32, |value| bf16::from_f32(round_to_odd(value)), fma_in_double;
    f32: 8, 23, |value: f32| value, |value| value as f32, f32::mul_add;
    f64: 11, 52, |value: f64| value, |value| value, f64::mul_add;
}

#[inline(always)]
fn fma_in_double<T: Float>(a: T, b: T, c: T) -> T {
    T::narrow(a.wide() * b.wide() + c.wide())
}

impl Half {
    #[inline(always)]
    pub fn single(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff));
        let denormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
        let rebias = if magnitude >= 0x7c00 { 224 << 23 } else { 112 << 23 };
        f32::from_bits(sign | if magnitude < 0x400 { denormal } else { (magnitude << 13) + rebias })
    }
}

/// Narrows so that a second rounding, to at most 22 bits, acts as the only one.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | u32::from(f64::from(nearest) != value && !value.is_nan()))
}

/// Two to a power between -1022 and 1023.
#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The lowest `count` bits of a word from `offset` on, extended by their sign or by zeros.
#[inline(always)]
pub fn bit_field(word: u32, offset: u32, count: u32, is_signed: bool) -> u32 {
    let top = word << (32 - offset - count);
    if is_signed { (top as i32 >> (32 - count)) as u32 } else { top >> (32 - count) }
}
