//! Finds the [live and clear keys](super::key_range) of a mask that only a run knows, such as the causal or padding
//! mask that an exported model adds to its scores. A launch before the attention reads the mask once for all the heads
//! that share it, and leaves a *summary* of each [row](rows).
//!
//! Skipping a key must change no value. A key that a test gives `-inf` weighs nothing, whatever its score is. One that
//! has a very low number added, which makes it *dead*, weighs nothing only if
//!
//! - its row has another key that is not masked. A row that is all masked therefore has all its keys live.
//! - no score of the row is large enough to make up for the mask, or infinite, or NaN. So the launch also finds the
//!   largest magnitude in each *chunk* of keys, and a tile skips nothing unless those and its queries
//!   [bound the scores](score_bound).
//!
//! A short [padding mask](padding) needs no launch.

mod padding;
mod rows;
mod score_bound;

pub(super) use padding::PaddingMask;
use wavefuse_ir::index::element_count;
use wavefuse_ir::{DType, Expr, ReduceOp, Target, TensorType};

use super::key_range::{KeyRange, TileKeys};
use super::online_softmax::constant;
use super::tile::{Tile, WAVES};
use super::{Attention, is_at_least, masked_unless, passes};
use crate::formula::masks::{Mask, MaskedLogit};
use crate::formula::{BATCH, DEPTH, ROW};
use crate::kernel::{Comparison, Memory, Value};
use crate::schedule::combine::Team;
use crate::schedule::index::vector_at;
use crate::schedule::{Launch, Writer};

/// A key is dead if its logit for a score of 0 is no higher than this. Models use -10,000, or far less.
const DEAD: f64 = -8192.0;
/// The keys that share a bound on their magnitudes.
const CHUNK_KEYS: i64 = 64;
/// The summary reads each element of the mask once, which is little only if so many scores share it.
const MIN_SHARING: f64 = 4.0;
/// With fewer keys there are too few steps to skip, and with fewer scores the launch costs more than it can save.
const MIN_KEYS: i64 = 256;
const MIN_SCORES_PER_UNIT: i64 = 1 << 16;
/// The summary counts keys in an i32.
const MAX_KEYS: i64 = 1 << 30;

/// How the summaries of several rows combine. Each has the first and the end of its live keys, the same of its clear
/// ones, and its highest dead logit.
const ROW_COMBINERS: [ReduceOp; 5] =
    [ReduceOp::Min, ReduceOp::Max, ReduceOp::Max, ReduceOp::Min, ReduceOp::Max];
const RANGE_WORDS: i64 = 4;

/// Its scratch tensors, in order.
#[derive(Clone, Copy)]
enum Table {
    Ranges,
    DeadLogits,
    KeyMagnitudes,
}

pub(super) struct MaskSummary<'a> {
    attention: &'a Attention<'a>,
    pub logit: MaskedLogit,
    /// How many consecutive heads share the masks, and how many consecutive rows.
    runs: [Expr; 2],
    /// 1 at the sizes where the summary pays. Elsewhere it is 0, nothing is launched, and every step is an edge.
    is_used: Expr,
    first_scratch: usize,
}

impl<'a> MaskSummary<'a> {
    /// That of an attention whose masks can gain by one.
    pub fn new(attention: &'a Attention<'a>, first_scratch: usize, target: &Target) -> Option<Self> {
        let (fused, logit) = (attention.fused, attention.masks_of_data()?);
        let masks = Vec::from_iter(logit.masks.iter().map(|mask| mask.formula()));
        let runs = [BATCH, ROW].map(|axis| fused.run_length(&masks, axis));
        let [batch, rows, _, keys, _] = &fused.extents;
        let is_used = is_at_least(&(batch * rows * keys), target.compute_units() * MIN_SCORES_PER_UNIT)
            * is_at_least(keys, MIN_KEYS)
            * is_at_least(&MAX_KEYS.into(), keys);
        let is_shared = element_count(&runs).estimate() >= MIN_SHARING;
        (is_shared && is_used.high() > 0).then_some(Self { attention, logit, runs, is_used, first_scratch })
    }

    /// Whether a masked key's logit depends on its score.
    fn needs_bounds(&self) -> bool {
        self.logit.core != self.attention.softmax.logit
    }

    /// The distinct masks, and the distinct rows of each.
    fn row_shape(&self) -> [Expr; 2] {
        [BATCH, ROW].map(|axis| &self.attention.fused.extents[axis] / &self.runs[axis])
    }

    fn chunks(&self) -> Expr {
        self.attention.fused.extents[DEPTH].div_ceil(CHUNK_KEYS)
    }

    /// How many summaries of rows there are, and how many bounds of chunks.
    fn counts(&self) -> [Expr; 2] {
        let chunks = &self.attention.fused.extents[BATCH] * self.chunks() * i64::from(self.needs_bounds());
        [element_count(&self.row_shape()), chunks].map(|count| count * &self.is_used)
    }

    pub fn scratch(&self) -> Vec<TensorType> {
        let [rows, chunks] = self.counts();
        let ranges = TensorType::new(DType::I32, [rows.clone(), RANGE_WORDS.into()]);
        vec![ranges, TensorType::new(DType::F32, [rows]), TensorType::new(DType::F32, [chunks])]
    }

    fn table(&self, writer: &Writer<'_>, table: Table) -> Memory {
        writer.scratch(self.first_scratch + table as usize)
    }

    /// The launch that writes the summary. Each wave takes a row of a mask, or a chunk of a head's keys.
    pub fn launch(&self, target: &'static Target, scratch: &[TensorType]) -> Launch {
        let (wave_width, [rows, chunks]) = (i64::from(target.wave_width), self.counts());
        let mut writer = Writer::new(self.attention.fused, target, WAVES * wave_width, scratch);
        writer.keep_loads_together(WAVES as u32);
        writer.launch([&(&rows + &chunks).div_ceil(WAVES)], |writer, [workgroup]| {
            let wave = workgroup * WAVES + &writer.lane / wave_width;
            let has_row = writer.is_below(&wave, &rows);
            writer.when(has_row, |writer| {
                let number = writer.named(&wave, &element_count(&self.row_shape()));
                self.summarize_row(writer, &number);
            });
            if self.needs_bounds() {
                let is_past_rows = writer.is_below(&(&rows - 1), &wave);
                let is_before_end = writer.is_below(&wave, &(&rows + &chunks));
                let has_chunk = writer.both(is_past_rows, is_before_end);
                writer.when(has_chunk, |writer| {
                    let number = writer
                        .named(&(wave - &rows), &(&self.attention.fused.extents[BATCH] * self.chunks()));
                    self.bound_chunk(writer, &number);
                });
            }
        })
    }

    /// The logits at a point for scores of 0.
    fn resting_logits(&self, writer: &mut Writer<'_>, at: &[Expr]) -> Value {
        let zero = constant(writer, 0.0);
        writer.remember(self.logit.core, at, zero);
        let mut logits = writer.value(self.attention.softmax.logit, at);
        for &test in &self.attention.softmax.tests {
            let passes = passes(writer, test, at);
            logits = masked_unless(writer, Some(passes), logits);
        }
        logits
    }

    /// The keys of the tile that starts at `first_row` of a head. It uses shared memory, and then releases it.
    pub fn of_tile(&self, writer: &mut Writer<'_>, tile: &Tile, batch: &Expr, first_row: &Expr) -> TileKeys {
        let extents = &self.attention.fused.extents;
        let [zero, far] = [0, MAX_KEYS].map(|keys| writer.code.integer(DType::I32, keys));
        let without_summary = [zero, far, far, zero];
        let is_used = writer.is_below(&0.into(), &self.is_used);
        if is_used.is_some() {
            writer.code.begin_if();
        }
        let ([height, _], lanes) = (tile.grid.extents(), tile.grid.lanes(writer.code.target().wave_width));
        let mut of_rows = vec![Vec::new(); ROW_COMBINERS.len()];
        for first in (0..height).step_by(lanes as usize) {
            let (row, _) = writer.clamp(&(first_row + (&writer.lane + first) % height), &extents[ROW]);
            let row_number = batch / &self.runs[BATCH] * &self.row_shape()[ROW] + row / &self.runs[ROW];
            let ranges = writer.load(self.table(writer, Table::Ranges), &vector_at(&row_number, RANGE_WORDS));
            let highest_dead = writer.load(self.table(writer, Table::DeadLogits), &row_number);
            for (all, own) in
                of_rows.iter_mut().zip(writer.code.elements(ranges).into_iter().chain([highest_dead]))
            {
                all.push(own);
            }
        }
        let own = ROW_COMBINERS.into_iter().zip(of_rows).map(|(op, all)| (op, writer.combine_all(op, &all)));
        let own = Vec::from_iter(own);
        let mut totals = across_workgroup(writer, lanes, &own);
        let highest_dead = totals.pop().expect("it is the last of the summary");
        if self.needs_bounds() {
            let live = key_range(writer, &totals[..2]);
            let is_unsafe = self.is_unsafe_to_skip(writer, tile, [batch, first_row], &live, highest_dead);
            for (bound, whole) in totals[..2].iter_mut().zip(without_summary) {
                *bound = writer.code.select(is_unsafe, whole, *bound);
            }
        }
        if let Some(is_used) = is_used {
            totals = writer.code.end_if(is_used, &Vec::from_iter(totals.into_iter().zip(without_summary)));
        }
        writer.code.release_shared();
        let live = key_range(writer, &totals[..2]);
        // The bounds on keys are of whole chunks.
        let end = live.end.div_ceil(CHUNK_KEYS) * CHUNK_KEYS;
        let live =
            KeyRange { first: live.first / CHUNK_KEYS * CHUNK_KEYS, end: end.minimum(&extents[DEPTH]) };
        TileKeys { live, clear: key_range(writer, &totals[2..]) }
    }
}

/// The condition that no mask changes any logit of the vector at a point.
fn is_clear(writer: &mut Writer<'_>, logit: &MaskedLogit, at: &[Expr]) -> Value {
    let mut all = None;
    for &mask in &logit.masks {
        let leaves = match mask {
            Mask::Select(test, _) => passes(writer, test, at),
            Mask::Added(formula) => {
                let (added, zero) = (writer.value(formula, at), constant(writer, 0.0));
                writer.code.compare(Comparison::Equal, added, zero)
            }
        };
        for element in writer.code.elements(leaves) {
            all = writer.both(all, Some(element));
        }
    }
    all.expect("there is a mask")
}

/// This lane's wave as a team, its lanes, and this lane's place among them.
fn own_wave(writer: &Writer<'_>) -> (Team, i64, Expr) {
    let lanes = i64::from(writer.code.target().wave_width);
    (Team::new(lanes, 1, WAVES * lanes), lanes, &writer.lane % lanes)
}

/// The range whose first key and end are these values. [`MAX_KEYS`] stands for the end of all keys.
fn key_range(writer: &mut Writer<'_>, bounds: &[Value]) -> KeyRange {
    let keys = &writer.fused.extents[DEPTH];
    let [first, end] = [0, 1].map(|side| {
        let bound = writer.bind(bounds[side], &(MAX_KEYS + 1).into());
        let (far, all) = (writer.code.integer(DType::I32, MAX_KEYS), writer.index(keys));
        let is_far = writer.code.compare(Comparison::Equal, bounds[side], far);
        let near = writer.index(&bound.minimum(keys));
        let near = writer.code.convert(near, writer.code.type_of(all).dtype);
        let bound = writer.code.select(is_far, all, near);
        writer.bind(bound, &(keys + 1))
    });
    KeyRange { first, end }
}

/// Combines values over a workgroup of so many lanes. Every lane reads the waves' parts from the same addresses, so
/// the back end knows that the totals are the same in all, and keeps the loops that they bound in scalar registers.
fn across_workgroup(writer: &mut Writer<'_>, lanes: i64, partials: &[(ReduceOp, Value)]) -> Vec<Value> {
    let (mut wave, wave_width, member) = own_wave(writer);
    let (waves, of_wave) = (lanes / wave_width, wave.combine_each(writer, partials));
    let arrays =
        of_wave.iter().map(|&part| writer.code.shared(writer.code.type_of(part).dtype, waves as usize));
    let arrays = Vec::from_iter(arrays);
    let is_first = writer.is_below(&member, &1.into());
    writer.when(is_first, |writer| {
        for (&array, &part) in arrays.iter().zip(&of_wave) {
            writer.store(array, &(&writer.lane / wave_width), part);
        }
    });
    writer.code.barrier();
    let mut totals = Vec::new();
    for (&(op, _), array) in partials.iter().zip(arrays) {
        let parts = Vec::from_iter((0..waves).map(|wave| writer.load(array, &wave.into())));
        totals.push(writer.combine_all(op, &parts));
    }
    totals
}
