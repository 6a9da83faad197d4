//! The data that candidates are tried on, and the comparison of their results.
//!
//! Floats have so few bits that their sums are exact in any order. So right candidates agree even where the
//! epilogue rounds or compares, and the comparison need forgive no outlier.

use wavefuse_ir::{DType, Scalar};

/// Data repeats after this many elements, a prime, so that gigabytes take no time to make.
pub const PERIOD: u64 = 65_537;

/// How to fill a GEMM's inputs.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// The length of the sums, which should come out near 1 whatever it is.
    pub depth: u64,
    /// For a prologue that takes roots or logarithms.
    pub is_positive: bool,
    /// Whether some integers may be indices. Only 0 and -1 lie inside every axis.
    pub has_indices: bool,
}

impl Recipe {
    /// The bytes of `count` elements for the GEMM's input of this number.
    pub fn elements(&self, input: usize, dtype: DType, count: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(input as u64);
        // One operand has more bits than TF32 keeps, which shows up a library that uses that.
        let steps = if input == 0 && dtype.bytes() >= 4 { 1 << 13 } else { 1 << 4 };
        // A sum of `depth` random terms grows as the square root of `depth`, so each factor shrinks by the fourth.
        let unit = 1.0 / f64::from(steps << (self.depth.max(1).ilog2() / 4));
        let mut element = || match dtype {
            _ if dtype.is_float() => {
                let sign = if self.is_positive || random.bool() { 1.0 } else { -1.0 };
                Scalar::from_f64(dtype, sign * unit * f64::from(random.u32(1..=steps)))
            }
            DType::Bool => Scalar::from_bool(random.bool()),
            _ if self.has_indices && dtype.bytes() > 1 => {
                Scalar::from_i128(dtype, -i128::from(dtype.is_signed() && random.bool()))
            }
            _ => Scalar::from_i128(dtype, random.i128(if dtype.is_signed() { -4..5 } else { 0..9 })),
        };
        let mut bytes = Vec::new();
        (0..count).for_each(|_| bytes.extend(&element().bits().to_le_bytes()[..dtype.bytes()]));
        bytes
    }
}

/// Some or all of an output's elements.
pub struct Sample {
    pub dtype: DType,
    pub bytes: Vec<u8>,
}

impl Sample {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.bytes.chunks(self.dtype.bytes()).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            Scalar::from_bits(self.dtype, bits).to_f64()
        })
    }

    /// Whether its first elements are numbers, which can show a difference.
    pub fn is_telling(&self) -> bool {
        self.values().take(256).all(f64::is_finite)
    }

    /// The first element of `found` that is further from this one's than rounding explains, in words.
    /// `operands` is the type of the GEMM's operands, to which a route may round its sums.
    pub fn difference(&self, found: &Sample, operands: DType) -> Option<String> {
        if self.bytes == found.bytes {
            return None;
        }
        let allowance = |dtype| match dtype {
            DType::BF16 => 2_f64.powi(-5),
            DType::F16 => 2_f64.powi(-8),
            DType::F32 => 2_f64.powi(-14),
            DType::F64 => 2_f64.powi(-40),
            _ => 0.0,
        };
        let allowance = allowance(self.dtype).max(allowance(operands));
        let sizes = self.values().filter(|value| value.is_finite());
        let (count, total) =
            sizes.fold((0.0, 0.0), |(count, total), value| (count + 1.0, total + value.abs()));
        let typical = total / f64::max(count, 1.0);
        let agree = |&(a, b): &(f64, f64)| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (a.is_finite() && (a - b).abs() <= allowance * (a.abs() + typical))
        };
        let (expected, found) = self.values().zip(found.values()).find(|pair| !agree(pair))?;
        Some(format!("it gave {} where {} is right", found as f32, expected as f32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_forgiven_and_nothing_else() {
        let sample = |last: f32| Sample {
            dtype: DType::F32,
            bytes: bytemuck::cast_slice(&[1.0, f32::NAN, -3.0, last]).into(),
        };
        let differs = |found, operands| sample(2.0).difference(&sample(found), operands).is_some();
        assert!(!differs(2.00001, DType::F32) && !differs(2.002, DType::F16));
        assert!([2.002, 0.0, f32::NAN, f32::INFINITY].into_iter().all(|found| differs(found, DType::F32)));
    }

    #[test]
    fn sums_are_the_same_in_any_order() {
        let recipe = Recipe { depth: 8192, is_positive: false, has_indices: false };
        let [left, right] = [0, 1]
            .map(|input| bytemuck::pod_collect_to_vec::<u8, f32>(&recipe.elements(input, DType::F32, 8192)));
        let terms = || left.iter().zip(&right).map(|(left, right)| left * right);
        assert_eq!(f64::from(terms().sum::<f32>()), terms().rev().map(f64::from).sum::<f64>());
    }
}
