//! The data that candidates are tried on.
//!
//! A GEMM's floats have so few bits that their sums are exact in any order. So right candidates agree even where the
//! epilogue rounds or compares, and the comparison need forgive no outlier. The time of other kernels may depend on
//! their data, as that of a sort or a scatter does, so their floats have all their bits, and indices spread over their axis.

use std::ops::Range;

use wavefuse_ir::{DType, Scalar};

use crate::plan::Site;

/// Data repeats after this many elements, a prime, so that gigabytes take no time to make.
const PERIOD: u64 = 65_537;
/// Indices repeat later, or all that they point to would stay in the cache.
const PERIOD_OF_INDICES: u64 = 1_048_583;

/// How to fill a step's inputs.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// For a GEMM, the length of its sums, which should come out near 1 whatever it is.
    pub depth: Option<u64>,
    /// For a kernel that takes roots or logarithms.
    pub is_positive: bool,
    /// For a kernel that works out its indices, so that their ranges have led to a fault. Every axis has a 0.
    pub has_zero_indices: bool,
    /// With a seed, about half of the floats get another last bit.
    pub nudge: Option<u64>,
}

impl Recipe {
    pub fn new(site: &Site<'_>) -> Self {
        Self {
            depth: site.gemm_extents().map(|[.., depth]| depth),
            is_positive: false,
            has_zero_indices: false,
            nudge: None,
        }
    }

    /// The bytes of one period of the input of this number, or of `count` elements if that is less. `range` has
    /// the whole numbers that it holds, where the program tells.
    pub fn period(&self, input: usize, dtype: DType, range: Option<Range<i64>>, count: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(input as u64);
        let mut nudges = self.nudge.map(|seed| fastrand::Rng::with_seed(!(seed << 32 | input as u64)));
        let count = count.min(if range.is_some() { PERIOD_OF_INDICES } else { PERIOD });
        let integers = if dtype.is_float() { range.unwrap_or(0..0) } else { self.integers(dtype, range) };
        let mut bytes = Vec::with_capacity(count as usize * dtype.bytes());
        for _ in 0..count {
            let bits = match dtype.is_float() {
                true if integers.is_empty() => {
                    let last_bit = nudges.as_mut().map_or(0, |nudges| nudges.u64(0..2));
                    Scalar::from_f64(dtype, self.float(input, dtype, &mut random)).bits() ^ last_bit
                }
                true => Scalar::from_f64(dtype, random.i64(integers.clone()) as f64).bits(),
                false => random.i64(integers.clone()) as u64,
            };
            bytes.extend(&bits.to_le_bytes()[..dtype.bytes()]);
        }
        bytes
    }

    /// A range that is not empty, and that the type holds.
    fn integers(&self, dtype: DType, range: Option<Range<i64>>) -> Range<i64> {
        match range {
            _ if self.has_zero_indices && (range.is_some() || dtype.bytes() > 1) => 0..1,
            Some(Range { start, end }) => {
                let end = i128::from(end).clamp(1, Scalar::highest(dtype).to_i128() + 1) as i64;
                start.clamp(0, end - 1)..end
            }
            None if dtype == DType::Bool => 0..2,
            None if dtype.is_signed() => -4..5,
            None => 0..9,
        }
    }

    fn float(&self, input: usize, dtype: DType, random: &mut fastrand::Rng) -> f64 {
        let sign = if self.is_positive || random.bool() { 1.0 } else { -1.0 };
        // The difference of two even draws has a peak at 0, as activations do.
        let Some(depth) = self.depth else { return sign * 2.0 * (random.f64() - random.f64()).abs() };
        // One operand has more bits than TF32 keeps, which shows up a library that uses that.
        let steps = if input == 0 && dtype.bytes() >= 4 { 1 << 13 } else { 1 << 4 };
        // A sum of `depth` random terms grows as the square root of `depth`, so each factor shrinks by the fourth.
        let unit = 1.0 / f64::from(steps << (depth.max(1).ilog2() / 4));
        sign * unit * f64::from(random.u32(1..=steps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::comparison::Sample;

    #[test]
    fn indices_spread_over_their_range_as_far_as_their_type_goes() {
        let recipe = Recipe { depth: None, is_positive: false, has_zero_indices: false, nudge: None };
        let bounds = |dtype, range| {
            let sample = Sample { dtype, bytes: recipe.period(0, dtype, Some(range), 10_000) };
            [f64::min, f64::max].map(|pick| sample.values().reduce(pick).unwrap())
        };
        assert_eq!(bounds(DType::I64, 300..400), [300.0, 399.0]);
        assert_eq!(bounds(DType::I8, 0..1000), [0.0, 127.0]);
        assert_eq!(bounds(DType::Bool, 1..2), [1.0, 1.0]);
        assert_eq!(bounds(DType::I32, 0..0), [0.0, 0.0]);
        assert_eq!(bounds(DType::F16, 0..1), [0.0, 0.0]);
    }

    #[test]
    fn sums_are_the_same_in_any_order() {
        let recipe = Recipe { depth: Some(8192), is_positive: false, has_zero_indices: false, nudge: None };
        let [left, right] = [0, 1].map(|input| {
            bytemuck::pod_collect_to_vec::<u8, f32>(&recipe.period(input, DType::F32, None, 8192))
        });
        let terms = || left.iter().zip(&right).map(|(left, right)| left * right);
        assert_eq!(f64::from(terms().sum::<f32>()), terms().rev().map(f64::from).sum::<f64>());
    }
}
