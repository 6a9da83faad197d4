//! A chain of 16-bit GEMMs, multiplied out into one sum for each element. The default rules may regroup such a
//! chain in f32, and the error is then that of this sum, in any order.

use wavefuse_ir::{DType, MapOp, Op, Tensor};

use super::floats::{adds_exactly, magnitude, quantum, ulp};
use super::{Bounded, Step, UNBOUNDED};

/// The numerical contract covers the regrouping of bf16 for factors up to this, and down to its reciprocal.
const BF16_LIMIT: f64 = (1_u64 << 40) as f64;

#[derive(Clone)]
pub struct Expansion {
    /// For each element, the sum of the magnitudes of its terms.
    magnitudes: Tensor,
    /// A power of two that divides every term, or 0.
    quantum: f64,
    /// How many roundings a term can meet on its way into the sum.
    roundings: usize,
    /// Whether it joins several GEMMs.
    is_regrouped: bool,
    has_special_factor: bool,
    has_empty_sum: bool,
    is_beyond_bf16_limit: bool,
}

impl Expansion {
    /// Of an operand that comes of no GEMM.
    fn of_factor(factor: &Bounded) -> Self {
        let is_beyond = |x: f64| x != 0.0 && !(1.0 / BF16_LIMIT..=BF16_LIMIT).contains(&magnitude(x));
        Self {
            magnitudes: factor.measure(|x, radius| magnitude(x) + radius),
            quantum: if factor.is_exact() { quantum(factor.elements()) } else { 0.0 },
            roundings: 0,
            is_regrouped: false,
            has_special_factor: factor.elements().any(|x| !x.is_finite()),
            has_empty_sum: false,
            is_beyond_bf16_limit: factor.value.dtype() == DType::BF16 && factor.elements().any(is_beyond),
        }
    }

    /// What another grouping can add to the error of an element that has this value before it is rounded.
    pub fn error(&self, at: usize, unrounded: f64) -> f64 {
        let total = self.magnitudes.get(at).to_f64();
        // An infinity may meet a zero, or one of the other sign, in one grouping and not in another.
        let meets_special = self.has_special_factor && (self.has_empty_sum || !unrounded.is_finite());
        match self.is_regrouped {
            false => 0.0,
            true if meets_special || self.is_beyond_bf16_limit || total > f32::MAX.into() => UNBOUNDED,
            true if adds_exactly(DType::F32, self.quantum, total) => 0.0,
            true => (4.0 + (self.roundings as f64).sqrt()) * ulp(DType::F32, 1.0) * total,
        }
    }
}

impl Step<'_> {
    /// The node's expansion, if it is in a chain. `known` has those of its operands.
    pub(super) fn expansion(&self, known: &[Option<&Expansion>]) -> Option<Expansion> {
        if !self.liberties.is_in_gemm_chain {
            return None;
        }
        let of_operand = |(known, operand): (&Option<&Expansion>, &&Bounded)| {
            known.cloned().unwrap_or_else(|| Expansion::of_factor(operand))
        };
        let parts = Vec::from_iter(known.iter().zip(&self.operands).map(of_operand));
        let (first, last, gemms) = (&parts[0], &parts[parts.len() - 1], known.iter().flatten().count());
        let pairwise = |f: fn(f64, f64) -> f64, second: &Tensor| {
            Vec::from_iter(
                (0..second.len()).map(|at| f(first.magnitudes.get(at).to_f64(), second.get(at).to_f64())),
            )
        };
        let moved = || self.on(&Vec::from_iter(parts.iter().map(|part| part.magnitudes.clone())));
        let (magnitudes, quantum, joins_gemms) = match self.node.op {
            Op::Contract { .. } => (moved(), first.quantum * last.quantum, gemms > 0),
            Op::Map(MapOp::Mul, _) => (moved(), first.quantum * last.quantum, false),
            Op::Map(MapOp::Add | MapOp::Sub, _) => {
                (pairwise(|a, b| a + b, &last.magnitudes), first.quantum.min(last.quantum), gemms > 1)
            }
            Op::Map(MapOp::Div, _) => {
                (pairwise(|a, b| a / magnitude(b), &self.operands[1].value), 0.0, false)
            }
            Op::Map(..) => (pairwise(|a, _| a, &first.magnitudes), first.quantum, false),
            _ => (moved(), first.quantum, false),
        };
        let depth = matches!(self.node.op, Op::Contract { .. }).then(|| self.depth());
        Some(Expansion {
            magnitudes: Tensor::new(self.value.shape(), &magnitudes).unwrap(),
            quantum,
            roundings: depth.unwrap_or(1) + parts.iter().map(|part| part.roundings).sum::<usize>(),
            is_regrouped: joins_gemms,
            has_special_factor: parts.iter().any(|part| part.has_special_factor),
            has_empty_sum: depth == Some(0) || parts.iter().any(|part| part.has_empty_sum),
            is_beyond_bf16_limit: parts.iter().any(|part| part.is_beyond_bf16_limit),
        })
    }
}
