//! The attention schedule: `softmax(logits(q @ k.mT)) @ v` as one kernel that never stores its scores.
//!
//! A workgroup owns some queries, and goes through the keys and values a few at a time. An
//! [online softmax](online_softmax) lets it add their weighted values before it knows the row's maximum and sum.
//! There are two forms: [FlashAttention](flash) for a tile of queries, and [decode attention](decode) for one.
//!
//! | Axis | Here |
//! |---|---|
//! | [`BATCH`](crate::formula::BATCH) | The batch and the heads of the keys |
//! | [`ROW`] | The queries, of all heads that [share those keys](Fused::with_packed_heads) |
//! | [`DEPTH`] | The keys and values, over which the second GEMM sums |
//! | [`INNER`] | The head dimension of a query and a key, over which the first GEMM sums |
//! | [`COLUMN`] | The head dimension of a value |
//!
//! | File | Job |
//! |---|---|
//! | [`forms`] | List the kernels that can suit the sizes |
//! | [`tile`], [`flash`], [`flash_loop`] | Fit a tile to the chip, and write its kernel and its loop over the keys |
//! | [`key_range`], [`mask_summary`], [`tile_logits`] | Find the keys that masks leave to a tile, and apply the masks to those |
//! | [`fragments`] | Pace the reads of shared memory in that loop |
//! | [`online_softmax`], [`tile_softmax`], [`lazy_softmax`] | The softmax of one row, and of a lane's part of a tile |
//! | [`decode`] | The kernel for one query |
//! | [`split_kv`] | Share the keys among workgroups |
//!
//! The thresholds of this folder were fitted on an NVIDIA H100, unless they give another reason.

mod decode;
mod flash;
mod flash_loop;
mod forms;
mod fragments;
mod key_range;
mod lazy_softmax;
mod mask_summary;
mod online_softmax;
mod split_kv;
mod tile;
mod tile_logits;
mod tile_softmax;

use forms::{Form, USUAL};
use key_range::Positions;
use online_softmax::{Statistics, constant};
use tile::Tile;
use wavefuse_ir::{DType, Expr, Scalar, Target};

use super::gemm::FusedGemm;
use super::gemm::output::{GemmOutput, ResultVector};
use crate::formula::masks::{MaskedLogit, Test};
use crate::formula::{COLUMN, DEPTH, Formula, FormulaId, Fused, INNER, ROW, Softmax};
use crate::kernel::{Binary, Comparison, KernelBuilder, Unary, Value};
use crate::schedule::{Schedule, Search, Writer};

/// Smaller keys or values may stay in the chip's cache from one token to the next.
const MIN_NON_TEMPORAL_BYTES: i64 = 8 << 20;

/// Whether the chip has room for a tile of this attention.
pub fn fits(fused: &Fused, target: &Target) -> bool {
    let softmax = &fused.softmax().expect("the domain is an attention's");
    Tile::fit(&Attention::new(fused, softmax), USUAL, false, target).is_some()
}

pub(super) fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    let softmax = &fused.softmax().expect("the domain is an attention's");
    let packed = fused.with_packed_heads(Attention::new(fused, softmax).keys_and_values());
    let attention = &Attention::new(packed.as_ref().unwrap_or(fused), softmax);
    let candidates = forms::candidates(attention, &fused.extents[ROW], target);
    search.offer(candidates, |form| {
        Some(match form {
            Form::Decode => decode::schedule(attention, target),
            Form::Flash(flash) => flash.schedule(target),
        })
    })
}

/// 1 where `number` is at least `least`, and 0 elsewhere.
fn is_at_least(number: &Expr, least: impl Into<Expr>) -> Expr {
    (number - least + 1).maximum(0).minimum(1)
}

/// What both forms share.
struct Attention<'a> {
    fused: &'a Fused,
    softmax: &'a Softmax,
    /// The GEMM of queries and keys, and that of weights and values.
    gemms: [FusedGemm; 2],
    positions: Positions,
    /// The formula to which the masks are applied, and its factor, if it is a multiple of the score. It is not rounded.
    scaled_score: Option<(FormulaId, f64)>,
}

impl<'a> Attention<'a> {
    fn new(fused: &'a Fused, softmax: &'a Softmax) -> Self {
        let gemms = [softmax.score, fused.contraction().expect("it has values")]
            .map(|contraction| FusedGemm::new(fused, contraction));
        let scaled = fused.masked_logit(softmax).filter(|logit| logit.is_scaled_score);
        let scaled_score = scaled.map(|logit| (logit.core, logit.gain));
        Self { fused, softmax, gemms, positions: Positions::new(fused, softmax), scaled_score }
    }

    fn keys_and_values(&self) -> [FormulaId; 2] {
        self.gemms.map(|gemm| gemm.operands[1])
    }

    /// Whether each key, and each value, lies in one piece.
    fn has_contiguous_keys(&self) -> bool {
        ![INNER, COLUMN].iter().any(|&axis| self.fused.is_denser_along(DEPTH, axis))
    }

    /// For a kernel that reads each key and value once. Those of a long cache are not read again before a model's other
    /// layers have pushed them out of the chip's cache.
    fn mark_cache_non_temporal(&self, writer: &mut Writer<'_>) {
        for operand in self.keys_and_values() {
            if let Formula::Load { read, .. } = self.fused.entries[operand].formula
                && self.fused.reads[read].bytes().high() >= MIN_NON_TEMPORAL_BYTES
            {
                writer.code.stream(read);
            }
        }
    }

    fn output(&self) -> GemmOutput<'a> {
        GemmOutput::for_widths(std::slice::from_ref(self.fused), 1).remove(0)
    }

    /// The logit, if it is made of masks that tell keys apart, and positions alone do not decide them.
    fn masks_of_data(&self) -> Option<MaskedLogit> {
        let logit = self.fused.masked_logit(self.softmax)?;
        let is_of_data = logit.core != self.softmax.logit || !self.positions.other_tests.is_empty();
        let has_keys = logit.masks.iter().any(|mask| self.fused.entries[mask.formula()].uses(DEPTH));
        (is_of_data && has_keys && !self.fused.is_fallback()).then_some(logit)
    }

    /// Whether a logit and its tests read memory at each key, as a mask or a bias does.
    fn loads_along_keys(&self, (logit, tests): (FormulaId, &[Test])) -> bool {
        let roots = Vec::from_iter(tests.iter().map(|test| test.formula).chain([logit]));
        !self
            .fused
            .walk(&roots, &mut |entry| !(entry.uses(DEPTH) && matches!(entry.formula, Formula::Load { .. })))
    }

    /// Whether the fused work that follows the second GEMM uses a row's maximum or sum.
    fn has_epilogue_of_statistics(&self) -> bool {
        !self.fused.walk(&self.fused.roots(), &mut |entry| !matches!(entry.formula, Formula::Reduce(..)))
    }

    /// The value of `logit` for the `scores` at a point, and `-inf` for the keys that fail one of the `tests`.
    fn logits(
        &self,
        writer: &mut Writer<'_>,
        (logit, tests): (FormulaId, &[Test]),
        scores: Value,
        at: &[Expr],
    ) -> Value {
        let (score, mut logits) = (self.softmax.score[2], scores);
        if logit != score {
            match self.scaled_score {
                Some((scaled, scale)) => {
                    let scale = constant(writer, scale);
                    let unrounded = writer.code.binary(Binary::Mul, scores, scale);
                    writer.remember(scaled, at, unrounded);
                }
                None => writer.provide(score, at, scores),
            }
            logits = writer.value(logit, at);
        }
        for &test in tests {
            let passes = passes(writer, test, at);
            logits = masked_unless(writer, Some(passes), logits);
        }
        logits
    }

    /// Normalises the sums over all keys by their statistics, and applies the epilogue.
    fn finish(&self, writer: &mut Writer<'_>, (statistics, sums): (Statistics, Value), at: Vec<Expr>) {
        let sums = vec![statistics.finish(writer, self.softmax, &at).apply(writer, sums)];
        self.output().apply_epilogue(writer, vec![ResultVector { at, exists: None, sums }]);
    }
}

/// The condition that the keys at a point pass a test.
fn passes(writer: &mut Writer<'_>, Test { formula, keeps }: Test, at: &[Expr]) -> Value {
    let holds = writer.value(formula, at);
    if keeps { holds } else { writer.code.unary(Unary::Not, holds) }
}

/// The condition that another holds in some lane of the wave.
fn holds_in_wave(code: &mut KernelBuilder, condition: Value) -> Value {
    let lanes = code.ballot(condition);
    let none = code.constant(Scalar::zero(code.type_of(lanes).dtype));
    code.compare(Comparison::NotEqual, lanes, none)
}

/// The logits where a condition holds, and `-inf` elsewhere.
fn masked_unless(writer: &mut Writer<'_>, condition: Option<Value>, logits: Value) -> Value {
    let masked = writer.constant(Scalar::lowest(DType::F32), 1);
    condition.map_or(logits, |condition| writer.code.select(condition, logits, masked))
}
