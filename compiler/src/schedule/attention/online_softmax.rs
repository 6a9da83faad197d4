//! The online softmax of one row, which sees its logits a few at a time.
//!
//! It keeps the greatest logit so far, and takes exponentials relative to that, so none overflows. When the maximum
//! rises, all that was summed before is multiplied by a *correction*:
//!
//! ```text
//! new_max    = max(max, logits...)
//! correction = exp(max - new_max)
//! p          = exp(logits - new_max)
//! sum        = sum * correction + Σ p
//! output     = output * correction + p @ values
//! ```
//!
//! For a plain softmax the result is `output / sum`. But the graph may subtract something other than the maximum, or
//! guard against a row that is all `-inf`. So [`Statistics::finish`] evaluates the graph's own formulas for the row.

use std::f64::consts::LOG2_E;

use wavefuse_ir::{DType, Expr, MapOp, ReduceOp, Scalar};

use crate::formula::{DEPTH, Softmax, Weighting};
use crate::kernel::{Binary, Comparison, Memory, Unary, Value};
use crate::schedule::Writer;
use crate::schedule::index::vector_at;

/// What is known of a row after some of its keys.
#[derive(Clone, Copy)]
pub struct Statistics {
    /// The greatest logit, before the scale. It starts at the least finite number, so that no `-inf` is ever
    /// subtracted. It ignores a NaN, which shows in the sum alone.
    pub max: Value,
    /// The sum of the exponentials, relative to `max`.
    pub sum: Value,
}

/// What turns a row's accumulated values into the graph's result. For a plain softmax it divides by the sum.
#[derive(Clone, Copy)]
pub struct Normalizer {
    factor: Value,
    /// The condition that the graph does not replace the row's weights by zeros.
    is_kept: Option<Value>,
}

/// A number in f32.
pub fn constant(writer: &mut Writer<'_>, value: f64) -> Value {
    writer.constant(Scalar::from_f64(DType::F32, value), 1)
}

/// `exp((logit - max) * scale)`. One FMA would be shorter, but would not cancel logits that are very large.
pub fn exp_relative(writer: &mut Writer<'_>, softmax: &Softmax, logit: Value, max: Value) -> Value {
    let difference = writer.code.binary(Binary::Sub, logit, max);
    let scale = constant(writer, softmax.scale * LOG2_E);
    let exponent = writer.code.binary(Binary::Mul, difference, scale);
    writer.code.unary(Unary::HardwareExp2, exponent)
}

/// Combines a value over the lanes whose numbers differ in the bits of `masks`, by a butterfly of shuffles.
pub fn across_lanes(writer: &mut Writer<'_>, masks: &[u32], op: Binary, mut value: Value) -> Value {
    for &mask in masks {
        let other = writer.code.shuffle_xor(value, mask);
        value = writer.code.binary(op, value, other);
    }
    value
}

/// A maximum, raised to these logits and to those of the lanes that `masks` lead to.
pub fn raised_max(writer: &mut Writer<'_>, mut max: Value, logits: &[Value], masks: &[u32]) -> Value {
    for &logit in logits {
        max = writer.code.binary(Binary::MaxNumber, max, logit);
    }
    across_lanes(writer, masks, Binary::MaxNumber, max)
}

/// The sum of the parts, each times its correction.
fn corrected_sum(
    writer: &mut Writer<'_>,
    parts: impl Iterator<Item = Value>,
    corrections: &[Value],
) -> Value {
    let corrected = parts.zip(corrections).map(|(part, &by)| writer.code.binary(Binary::Mul, part, by));
    let corrected = Vec::from_iter(corrected);
    writer.combine_all(ReduceOp::Sum, &corrected)
}

impl Statistics {
    /// The f32 values that it takes in memory.
    pub const WORDS: i64 = 2;
    pub const BYTES: i64 = Self::WORDS * size_of::<f32>() as i64;

    /// The statistics of no keys.
    pub fn empty(writer: &mut Writer<'_>) -> Self {
        Self { max: constant(writer, f32::MIN.into()), sum: constant(writer, 0.0) }
    }

    /// These and a lane's sums, as the values that its loop carries.
    pub fn carried(self, sums: Value) -> Vec<Value> {
        vec![self.max, self.sum, sums]
    }

    /// The inverse of [`Self::carried`].
    pub fn from_carried(values: &[Value]) -> (Self, Value) {
        (Self { max: values[0], sum: values[1] }, values[2])
    }

    /// Takes in some more logits. Gives the correction for the values summed so far, and the logits' exponentials.
    pub fn update(
        &mut self,
        writer: &mut Writer<'_>,
        softmax: &Softmax,
        logits: &[Value],
        masks: &[u32],
    ) -> (Value, Vec<Value>) {
        let old_max = self.max;
        self.max = raised_max(writer, old_max, logits, masks);
        let correction = exp_relative(writer, softmax, old_max, self.max);
        let exponentials =
            Vec::from_iter(logits.iter().map(|&logit| exp_relative(writer, softmax, logit, self.max)));
        let added = writer.combine_all(ReduceOp::Sum, &exponentials);
        self.sum = writer.code.multiply_add(self.sum, correction, added);
        (correction, exponentials)
    }

    pub fn load(writer: &mut Writer<'_>, memory: Memory, offset: &Expr) -> Self {
        let pair = writer.load(memory, &(offset + vector_at(&0.into(), Self::WORDS)));
        Self { max: writer.code.extract(pair, 0), sum: writer.code.extract(pair, 1) }
    }

    pub fn store(self, writer: &mut Writer<'_>, memory: Memory, offset: &Expr) {
        let pair = writer.code.build(&[self.max, self.sum]);
        writer.store(memory, &(offset + vector_at(&0.into(), Self::WORDS)), pair);
    }

    /// The statistics of a row from those of its parts, and the correction for each part's values.
    pub fn merge(writer: &mut Writer<'_>, softmax: &Softmax, parts: &[Self]) -> (Self, Vec<Value>) {
        let mut max = parts[0].max;
        for part in parts {
            max = writer.code.binary(Binary::MaxNumber, max, part.max);
        }
        let corrections =
            Vec::from_iter(parts.iter().map(|part| exp_relative(writer, softmax, part.max, max)));
        let sum = corrected_sum(writer, parts.iter().map(|part| part.sum), &corrections);
        (Self { max, sum }, corrections)
    }

    /// The statistics and the summed values of a row, from those of its parts.
    pub fn join(writer: &mut Writer<'_>, softmax: &Softmax, parts: &[(Self, Value)]) -> (Self, Value) {
        let (whole, corrections) =
            Self::merge(writer, softmax, &Vec::from_iter(parts.iter().map(|part| part.0)));
        (whole, corrected_sum(writer, parts.iter().map(|part| part.1), &corrections))
    }

    /// Given the statistics of a whole row, provides the graph's reductions of it, and gives its normaliser.
    pub fn finish(self, writer: &mut Writer<'_>, softmax: &Softmax, at: &[Expr]) -> Normalizer {
        let zero = constant(writer, 0.0);
        let mut max = self.graph_max(writer, softmax);
        let reductions = |op| softmax.reductions.iter().filter(move |(own, _)| *own == op).map(|(_, id)| *id);
        for id in reductions(ReduceOp::Max) {
            writer.provide(id, at, max);
            // The graph's shift is made of the maximum as rounded to its type, and must cancel ours.
            max = writer.value(id, at);
        }
        // Our exponentials are relative to the maximum, and the graph's to its shift. Usually this factor is 1.
        let shift = softmax.shift.map_or(zero, |shift| writer.value(shift, at));
        let exponent = writer.code.binary(Binary::Sub, max, shift);
        let mut factor = writer.code.map(MapOp::Exp, DType::F32, &[exponent]);
        let sum = writer.code.binary(Binary::Mul, self.sum, factor);
        for id in reductions(ReduceOp::Sum) {
            writer.provide(id, at, sum);
        }

        // What the graph does to each weight of the row is done once, to the factor.
        let mut is_kept = None;
        for &weighting in &softmax.weightings {
            let keeps = match weighting {
                Weighting::Multiply(other) | Weighting::Divide(other) => {
                    let op =
                        if matches!(weighting, Weighting::Multiply(_)) { Binary::Mul } else { Binary::Div };
                    let other = writer.value(other, at);
                    factor = writer.code.binary(op, factor, other);
                    continue;
                }
                Weighting::Drop(test, is_dropped) => {
                    let test = writer.value(test, at);
                    if is_dropped { writer.code.unary(Unary::Not, test) } else { test }
                }
                Weighting::DropNan => writer.code.compare(Comparison::Equal, factor, factor),
            };
            factor = writer.code.select(keeps, factor, zero);
            is_kept = writer.both(is_kept, Some(keeps));
        }
        // With no keys the result is an empty sum, 0, even though the factor is 0 / 0.
        if let Some(has_keys) = writer.is_below(&0.into(), &writer.fused.extents[DEPTH]) {
            factor = writer.code.select(has_keys, factor, zero);
        }
        Normalizer { factor, is_kept }
    }

    /// The maximum as the graph would find it: scaled, NaN if a logit was, and `-inf` if all were.
    fn graph_max(self, writer: &mut Writer<'_>, softmax: &Softmax) -> Value {
        let [zero, scale, infinity, lowest] =
            [0.0, softmax.scale, f64::INFINITY, f64::NEG_INFINITY].map(|value| constant(writer, value));
        let code = &mut writer.code;
        let is_all_masked = code.compare(Comparison::Equal, self.sum, zero);
        let is_sum_a_number = code.compare(Comparison::Equal, self.sum, self.sum);
        // A logit of `inf` makes the sum NaN too, as `inf - inf`, but it is the maximum.
        let is_infinite = code.compare(Comparison::Equal, self.max, infinity);
        let is_max_right = code.binary(Binary::Or, is_sum_a_number, is_infinite);
        let scaled = code.binary(Binary::Mul, self.max, scale);
        let max = code.select(is_max_right, scaled, self.sum);
        code.select(is_all_masked, lowest, max)
    }
}

impl Normalizer {
    /// The one that only multiplies by a factor.
    pub fn by(factor: Value) -> Self {
        Self { factor, is_kept: None }
    }

    pub fn apply(self, writer: &mut Writer<'_>, sums: Value) -> Value {
        // The sums of a dropped row may be NaN, which a factor of 0 would not remove.
        let zero = constant(writer, 0.0);
        let sums = self.is_kept.map_or(sums, |is_kept| writer.code.select(is_kept, sums, zero));
        writer.code.binary(Binary::Mul, sums, self.factor)
    }
}
