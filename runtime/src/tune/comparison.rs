//! Tells whether two candidates' results are as close as rounding explains.
//!
//! An element may differ by a small share of its own size and of its output's typical size. Where terms cancel, as in
//! the sum of `x - mean(x)`, little but rounding errors are left, and each order of the terms gives other ones. Such
//! *noise* is measured: it is how far the default kernel's own result moves when the last bits of its inputs change.

use wavefuse_ir::{DType, Scalar};

use crate::plan::Site;

/// Of the integers that a kernel makes from rounded floats, as an argmax does, one in so many may differ.
const ELEMENTS_PER_OUTLIER: usize = 64;
/// How many times the measured noise another order of a sum may give. In the type of the sum itself, a long run of
/// terms errs far more than a tree of them. The last bit of a 16-bit input outweighs all the errors of a sum in f32.
const NOISE_FACTOR: f64 = 16.0;
const NOISE_FACTOR_OF_HALVES: f64 = 2.0;
/// One kernel's terms may cancel exactly where another's leave a few roundings of numbers near 1, as the data are.
/// Those are this share of the [`allowance`] of the type of the sum.
const LEAST_NOISE: f64 = 1.0 / 64.0;
/// A term that a wrong candidate loses is about 2/3. Noise that could hide one excuses nothing.
const MAX_NOISE: f64 = 0.25;

/// How far the results of right candidates may be apart.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// That of the type to which a route may round on the way.
    relative: f64,
    /// Whether the data's sums round, so that their order shows in the results.
    pub has_rounded_sums: bool,
}

impl Tolerance {
    pub fn new(site: &Site<'_>) -> Self {
        if let Some(shape) = site.routed.subject.gemm_shape() {
            return Self { relative: allowance(shape.dtype), has_rounded_sums: false };
        }
        let reads = site.routed.reads.iter().map(|id| site.code.executable.buffers[id.0].ty.dtype);
        let relative = reads.map(allowance).fold(0.0, f64::max);
        Self { relative, has_rounded_sums: relative > 0.0 }
    }
}

fn allowance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2_f64.powi(-5),
        DType::F16 => 2_f64.powi(-8),
        DType::F32 => 2_f64.powi(-14),
        DType::F64 => 2_f64.powi(-40),
        _ => 0.0,
    }
}

/// Some or all of an output's elements.
pub struct Sample {
    pub dtype: DType,
    pub bytes: Vec<u8>,
}

/// The mean of those that are finite.
fn mean_size(values: impl Iterator<Item = f64>) -> f64 {
    let sizes = values.filter(|value| value.is_finite());
    let (count, total) = sizes.fold((0.0, 0.0), |(count, total), value| (count + 1.0, total + value.abs()));
    total / f64::max(count, 1.0)
}

impl Sample {
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.bytes.chunks(self.dtype.bytes()).map(|element| {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            Scalar::from_bits(self.dtype, bits).to_f64()
        })
    }

    /// Whether its first elements are numbers, which can show a difference.
    pub fn is_telling(&self) -> bool {
        self.values().take(256).all(f64::is_finite)
    }

    /// How far right candidates may be from this output for its noise, given the same kernel's outputs for inputs with
    /// other last bits. It is 0 if those agree with it anyway, however small its elements are.
    pub fn noise(&self, nudged: &[&Sample], tolerance: Tolerance) -> f64 {
        let pairs = nudged.iter().flat_map(|other| self.values().zip(other.values()));
        let changes = Vec::from_iter(pairs.map(|(a, b)| (a - b).abs()).filter(|change| change.is_finite()));
        let allowed = allowance(self.dtype).max(tolerance.relative) * mean_size(self.values());
        if !self.dtype.is_float() || mean_size(changes.iter().copied()) < allowed {
            return 0.0;
        }
        let of_sums = tolerance.relative.min(allowance(DType::F32));
        let factor = if tolerance.relative > of_sums { NOISE_FACTOR_OF_HALVES } else { NOISE_FACTOR };
        let noise = factor * changes.into_iter().fold(0.0, f64::max) + LEAST_NOISE * of_sums;
        if noise <= MAX_NOISE { noise } else { 0.0 }
    }

    /// The first element of `found` that is further from this one's than rounding and `noise` explain, in words.
    pub fn difference(&self, found: &Sample, tolerance: Tolerance, noise: f64) -> Option<String> {
        if self.bytes == found.bytes {
            return None;
        }
        let (allowance, typical) = (allowance(self.dtype).max(tolerance.relative), mean_size(self.values()));
        let agree = |&(a, b): &(f64, f64)| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (a.is_finite() && (a - b).abs() <= allowance * (a.abs() + typical) + noise)
        };
        let has_outliers = tolerance.has_rounded_sums && !self.dtype.is_float();
        let forgiven =
            if has_outliers { self.bytes.len() / self.dtype.bytes() / ELEMENTS_PER_OUTLIER } else { 0 };
        let (expected, found) =
            self.values().zip(found.values()).filter(|pair| !agree(pair)).nth(forgiven)?;
        Some(format!("it gave {} where {} is right", found as f32, expected as f32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(values: &[f32]) -> Sample {
        Sample { dtype: DType::F32, bytes: bytemuck::cast_slice(values).into() }
    }

    fn tolerance(operands: DType) -> Tolerance {
        Tolerance { relative: allowance(operands), has_rounded_sums: true }
    }

    #[test]
    fn rounding_is_forgiven_and_nothing_else() {
        let ending = |last: f32| sample(&[1.0, f32::NAN, -3.0, last]);
        let differs =
            |found, operands| ending(2.0).difference(&ending(found), tolerance(operands), 0.0).is_some();
        assert!(!differs(2.00001, DType::F32) && !differs(2.002, DType::F16));
        assert!([2.002, 0.0, f32::NAN, f32::INFINITY].into_iter().all(|found| differs(found, DType::F32)));
    }

    #[test]
    fn only_an_output_that_is_noise_may_differ_by_noise() {
        let agrees = |expected: f32, nudged: f32, found: f32| {
            let (expected, tolerance) = (sample(&[expected]), tolerance(DType::F32));
            let noise = expected.noise(&[&sample(&[nudged])], tolerance);
            expected.difference(&sample(&[found]), tolerance, noise).is_none()
        };
        // The terms have cancelled, nearly or wholly.
        assert!(agrees(2e-5, -1e-5, 9e-5) && agrees(0.0, 0.0, 1e-7));
        assert!(!agrees(2e-5, -1e-5, 0.01) && !agrees(2e-5, -1e-5, f32::NAN) && !agrees(0.0, 0.0, 1e-5));
        // A result that is tiny, but steady, must still be matched.
        assert!(!agrees(2e-9, 2.000001e-9, 0.0) && !agrees(2e-9, 2.000001e-9, 2.01e-9));
        // So must one that jumps by as much as a mistake would move it.
        assert!(!agrees(0.3, -0.4, 0.1));
    }
}
