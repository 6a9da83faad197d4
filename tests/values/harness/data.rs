//! Seeded elements for a case's inputs.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use wavefuse_ir::{DType, Scalar, Tensor};

use super::tolerance::{digits, largest};

/// What the inputs hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Data {
    /// Floats from -2 to 2, and integers of any bits.
    #[default]
    Random,
    /// Whole numbers from -3 to 3, which gives ties, and sums that need no rounding.
    Small,
    /// Every pair of special values in two neighbouring inputs, and after those any bits.
    Special,
    /// As `Random`, with a special value in about one place of fifty.
    Sprinkled,
    /// Each tensor has a scale of its own, from the ends of its type's range, their roots, and 1. So results
    /// that fit the type have partial results in other orders that do not.
    Extreme,
    /// Numbers that differ only in their last bits, or are 1, and whose signs may alternate along every axis.
    Cancelling,
    /// One number in each row, or in the whole tensor, so that all terms of a sum round the same way.
    Constant,
    /// Numbers halfway between two whole numbers, or between two floats of a narrower type, or that add up to such.
    Ties,
    /// Whole numbers from 0 to 255, as in an image. Their sums are exact, and many of their quotients.
    Whole,
}

pub fn seeded(seed: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

impl Data {
    /// The input of this number.
    pub fn tensor(self, number: usize, dtype: DType, shape: &[usize]) -> Tensor {
        let (mut random, specials) = (seeded((number, shape)), specials(dtype));
        // What all elements of the tensor share.
        let style = seeded((number, shape, dtype)).u32(..) as usize;
        let element = |position: usize| match self {
            Data::Special if position < specials.len().pow(2) => {
                specials[position / specials.len().pow(number as u32 % 2) % specials.len()]
            }
            Data::Sprinkled if random.u32(..50) == 0 => specials[random.usize(..specials.len())],
            _ if dtype == DType::Bool => Scalar::from_bool(random.bool()),
            Data::Extreme => extreme(dtype, style, &mut random),
            Data::Cancelling => cancelling(dtype, style, alternating_sign(position, shape), &mut random),
            Data::Constant => {
                let row = if style.is_multiple_of(2) { 0 } else { position / shape.last().unwrap_or(&1) };
                let scale = if dtype.is_float() && (style / 2).is_multiple_of(2) { 2.0 } else { 100.0 };
                Scalar::from_f64(dtype, (seeded((style, row)).f64() * 2.0 - 1.0) * scale)
            }
            Data::Ties if dtype.is_float() => tie(dtype, &mut random),
            Data::Small | Data::Ties => Scalar::from_i128(dtype, random.i128(-3..=3)),
            Data::Whole => {
                let range = [0..=255, 0..=255, 255..=255, 0..=1, 1..=9][style % 5].clone();
                Scalar::from_i128(dtype, random.i128(range))
            }
            Data::Random | Data::Sprinkled if dtype.is_float() => {
                Scalar::from_f64(dtype, random.f64() * 4.0 - 2.0)
            }
            _ => Scalar::from_bits(dtype, random.u64(..)),
        };
        Tensor::from_fn(dtype, shape, element).unwrap()
    }
}

fn extreme(dtype: DType, style: usize, random: &mut Rng) -> Scalar {
    if !dtype.is_float() {
        let (end, inwards) =
            if random.bool() { (Scalar::lowest(dtype), 1) } else { (Scalar::highest(dtype), -1) };
        return Scalar::from_i128(dtype, end.to_i128() + inwards * random.i128(0..4));
    }
    // The greatest scale leaves room for a short sum, and the least gives subnormal numbers.
    let top = largest(dtype).log2().round() as i32;
    let exponents =
        [top - 2, top - 6, top / 2, top / 4, top / 4, 0, 0, -top / 4, -top / 2, -top / 2, 6 - top, -top];
    // In two steps, as the least scale of f64 is the reciprocal of more than the greatest.
    let exponent = exponents[style % exponents.len()];
    let scaled = (random.f64() * 4.0 - 2.0) * 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
    Scalar::from_f64(dtype, scaled)
}

/// 1 or -1, like the squares of a chessboard.
fn alternating_sign(mut position: usize, shape: &[usize]) -> i128 {
    let mut steps = 0;
    for extent in shape.iter().rev() {
        steps += position % extent;
        position /= extent;
    }
    if steps.is_multiple_of(2) { 1 } else { -1 }
}

fn cancelling(dtype: DType, style: usize, sign: i128, random: &mut Rng) -> Scalar {
    let bits = if dtype.is_float() { digits(dtype) } else { 8 * dtype.bytes() as i32 - 1 };
    let (unit, last_bits) = (1_i128 << (bits - 1), random.i128(0..4));
    let multiple = [sign * unit, unit + last_bits, sign * (unit + last_bits)][style % 3];
    match dtype.is_float() {
        true => Scalar::from_f64(dtype, multiple as f64 / unit as f64),
        false => Scalar::from_i128(dtype, multiple),
    }
}

fn tie(dtype: DType, random: &mut Rng) -> Scalar {
    let narrower = [DType::BF16, DType::F16, DType::F32, dtype][random.usize(..4)];
    let (halves, half_ulp) = (f64::from(random.i32(-9..=9)), 2_f64.powi(-digits(narrower)));
    Scalar::from_f64(
        dtype,
        [halves / 2.0, halves / 2.0, 1.0 + halves * half_ulp, halves * half_ulp][random.usize(..4)],
    )
}

/// At most 24 values, among them the ends of the type's range.
fn specials(dtype: DType) -> Vec<Scalar> {
    let [lowest, highest] = [Scalar::lowest(dtype), Scalar::highest(dtype)];
    let bits = |bits: u64| Scalar::from_bits(dtype, bits);
    let mut values = vec![lowest, highest, bits(highest.bits() - 1), bits(0), bits(1)];
    if dtype.is_float() {
        let floats =
            [-0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.75, 3.0, -3.0, 1e-3, 127.9, -129.0, 256.0, 2049.0];
        let edges = [f64::NAN, 2147483648.0, -3e9, 1e19];
        values.extend(floats.into_iter().chain(edges).map(|value| Scalar::from_f64(dtype, value)));
    } else if dtype != DType::Bool {
        let width = 8 * dtype.bytes() as i128;
        let integers =
            [-1, 2, -2, 3, 4, -9, 9, 64, 255, 300, 2049, 70000, (1 << 24) + 1, (1 << 53) + 1, 1 << 32];
        let counts = [width - 1, width, width + 1, lowest.to_i128() + 1];
        values.extend(integers.into_iter().chain(counts).map(|value| Scalar::from_i128(dtype, value)));
    }
    values
}
