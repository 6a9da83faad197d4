//! The bounds of sums, GEMMs and products of floats, whose terms a device may take in any order.

use std::collections::HashSet;

use wavefuse_ir::{DType, Tensor};

use super::expansion::Expansion;
use super::floats::{adds_exactly, largest, least, least_normal, magnitude, quantum, ulp};
use super::{Bounded, Step, UNBOUNDED};

/// The numerical contract lets a device add up so many terms one after another.
const LONGEST_RUN: f64 = 16_384.0;
/// It also demands that this many equal terms are right to this share of their sum.
const MANY_EQUAL_TERMS: (f64, f64) = (200_000.0, 1e-4);

/// The error of a sum of `count` terms in the type `wide`, as a share of the sum of their magnitudes.
///
/// The roundings of different terms are independent, and grow as the root of their number. Equal terms round the same
/// way, so where there are only a few `distinct` ones, the error grows as their number: by under a quarter ULP each.
fn relative_error(wide: DType, count: f64, distinct: f64) -> f64 {
    let drift = count.min(LONGEST_RUN) / 4.0 / distinct.max(1.0).sqrt() * ulp(wide, 1.0);
    let drift = if count >= MANY_EQUAL_TERMS.0 { drift.min(MANY_EQUAL_TERMS.1) } else { drift };
    4.0 * ulp(wide, 1.0) + drift.max(count.sqrt() * ulp(wide, 1.0))
}

/// The number of different magnitudes in the tensor, as a share of its elements.
fn variety(terms: &Bounded) -> f64 {
    let distinct: HashSet<u64> = terms.elements().map(|x| x.abs().to_bits()).collect();
    distinct.len() as f64 / terms.value.len().max(1) as f64
}

fn is_certain_nan(element: f64, radius: f64) -> f64 {
    f64::from(element.is_nan() && radius == 0.0)
}

impl Step<'_> {
    /// For a reduction, scan or scatter.
    pub(super) fn sum_radii(&self) -> Vec<f64> {
        let wide = self.value.dtype().widened();
        let (sums, counts) = (self.unrounded(), self.over_terms(|_, _| 1.0));
        let (totals, passed_on) =
            (self.over_terms(|x, radius| magnitude(x) + radius), self.over_terms(|_, radius| radius));
        let nans = sums.iter().any(|sum| sum.is_nan()).then(|| self.over_terms(is_certain_nan));
        let (quantum, variety) = (self.quantum_of_terms(), variety(self.operands[self.operands.len() - 1]));
        let radius = |at: usize| {
            // The pivots of a one-pass variance are no whole numbers, even if its terms are.
            let is_exact = passed_on[at] == 0.0
                && adds_exactly(wide, quantum, totals[at])
                && !self.liberties.is_one_pass;
            let own = match counts[at] {
                _ if nans.as_ref().is_some_and(|nans| nans[at] > 0.0) => return 0.0,
                _ if totals[at] > largest(wide) => UNBOUNDED,
                count if count <= 1.0 || is_exact => 0.0,
                // Among subnormal numbers, a term that is fused into its add costs up to half of the least one.
                count => relative_error(wide, count, count * variety) * totals[at] + count * least(wide),
            };
            self.reach(at, sums[at], passed_on[at] + if totals[at] == 0.0 { 0.0 } else { own })
        };
        (0..self.value.len()).map(radius).collect()
    }

    /// For a reduction, scan or scatter. With the exponent kept apart, each factor costs one rounding in any order.
    pub(super) fn product_radii(&self) -> Vec<f64> {
        let wide = self.value.dtype().widened();
        let (products, counts, quantum) =
            (self.unrounded(), self.over_terms(|_, _| 1.0), self.quantum_of_terms());
        let logarithms =
            self.over_terms(|x, radius| if radius == 0.0 { 0.0 } else { (radius / magnitude(x)).ln_1p() });
        let radius = |at: usize| {
            let (product, passed_on) = (products[at], logarithms[at].exp_m1());
            let is_whole = quantum >= 1.0 && adds_exactly(wide, 1.0, product.abs());
            let error = match counts[at] - 1.0 {
                // A factor may be 0, or have the other sign.
                _ if passed_on >= 1.0 => UNBOUNDED,
                _ if !product.is_finite() || product == 0.0 => 0.0,
                roundings if passed_on == 0.0 && (roundings == 0.0 || is_whole) => 0.0,
                roundings => (passed_on + roundings * ulp(wide, 1.0)) * product.abs() + least(wide),
            };
            self.reach(at, product, error)
        };
        (0..self.value.len()).map(radius).collect()
    }

    /// That of the first and the last operand, which in a scatter are the target and the updates.
    fn quantum_of_terms(&self) -> f64 {
        quantum(self.operands[0].elements().chain(self.operands[self.operands.len() - 1].elements()))
    }

    /// How many terms each sum of a GEMM has.
    pub(super) fn depth(&self) -> usize {
        *self.operands[0].value.shape().last().unwrap()
    }

    pub(super) fn gemm_radii(&self, expansion: Option<&Expansion>) -> Vec<f64> {
        let (left, right, count) = (self.operands[0], self.operands[1], self.value.len());
        let (narrow, wide, depth) = (left.value.dtype(), self.value.dtype().widened(), self.depth() as f64);
        // Matrix instructions align a sum's terms by their factors' exponents, which stop at that of the least
        // normal number. So a subnormal factor is only as exact as that one.
        let floor = if narrow == wide { 0.0 } else { least_normal(narrow) };
        let widest = |side: &Bounded| {
            side.measure(|x, radius| if x == 0.0 { radius } else { magnitude(x).max(floor) + radius })
        };
        let (sums, totals) = (self.unrounded(), self.on(&[widest(left), widest(right)]));
        let mut passed_on = vec![0.0; count];
        let mut pass_on = |errors: [Tensor; 2]| {
            for (sum, more) in passed_on.iter_mut().zip(self.on(&errors)) {
                *sum += more;
            }
        };
        if !left.is_exact() {
            pass_on([left.radii(), widest(right)]);
        }
        if !right.is_exact() {
            pass_on([left.measure(|x, _| magnitude(x)), right.radii()]);
        }
        let has_nans = sums.iter().any(|sum| sum.is_nan());
        let nans = has_nans.then(|| self.on(&[left.measure(is_certain_nan), right.measure(|_, _| 1.0)]));
        let values =
            self.liberties.weighs_values.then(|| self.on(&[left.measure(|_, _| 1.0), widest(right)]));
        let quantum = quantum(left.elements()) * quantum(right.elements());
        let relative = relative_error(wide, depth, depth * variety(left).max(variety(right)));

        let radius = |at: usize| {
            let (sum, total, dtype) = (sums[at], totals[at], self.value.dtype());
            let may_round_operands = self.liberties.may_round_operands;
            let mut error = passed_on[at] + expansion.map_or(0.0, |expansion| expansion.error(at, sum));
            if total > largest(if may_round_operands { dtype } else { wide }) {
                return UNBOUNDED;
            }
            if !sum.is_finite() {
                let is_nan = nans.as_ref().is_some_and(|nans| nans[at] > 0.0) && expansion.is_none();
                let is_certain = !may_round_operands && (is_nan || (error == 0.0 && values.is_none()));
                return if is_certain { 0.0 } else { UNBOUNDED };
            }
            if error > 0.0 || !adds_exactly(wide, quantum, total) {
                // Each term is rounded on its way into the sum, which among subnormal numbers costs up to half of
                // the least one.
                error += relative * total + depth * least(wide);
            }
            if let Some(values) = &values {
                // Until its end an attention has weights of up to 1, which it rounds, or flushes if subnormal in f32.
                let least_weight = least(narrow).max(least_normal(wide));
                let may_overflow = values[at] > largest(wide);
                error += if may_overflow {
                    UNBOUNDED
                } else {
                    ulp(narrow, 1.0) * total + least_weight * values[at]
                };
            }
            if may_round_operands && depth > 0.0 {
                error += (ulp(dtype, 1.0) + relative) * total + ulp(dtype, sum);
            }
            self.reach(at, sum, error)
        };
        (0..count).map(radius).collect()
    }
}
