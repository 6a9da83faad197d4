//! Turns one step's scores into logits, in the accumulators of FlashAttention's first GEMM.
//!
//! Masks cost about as much as the softmax does, and most steps have only [clear](super::key_range) keys. So a
//! branch applies them in the other steps alone, the *edges*. The keys past the last are masked there too.

use wavefuse_ir::{DType, Expr};

use super::flash::Flash;
use super::key_range::TileKeys;
use super::masked_unless;
use super::online_softmax::constant;
use crate::formula::masks::Test;
use crate::formula::{BATCH, DEPTH, FormulaId, ROW};
use crate::kernel::{Binary, Statement, Unary, Value};
use crate::schedule::Writer;
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, vector_at};

pub(super) struct TileLogits<'a> {
    flash: &'a Flash<'a>,
    batch: Expr,
    /// This lane's rows of the whole attention, band by band.
    rows: Vec<Expr>,
    pub keys: TileKeys,
}

/// The logits of a step, in the shape of its scores.
pub(super) struct Logits {
    pub unscaled: Vec<Value>,
    /// A positive factor that they still lack. A lazy softmax can apply it at no cost.
    pub gain: Option<Value>,
}

impl Logits {
    pub fn scaled(self, writer: &mut Writer<'_>) -> Vec<Value> {
        let Some(gain) = self.gain else { return self.unscaled };
        self.unscaled.into_iter().map(|logits| writer.code.binary(Binary::Mul, logits, gain)).collect()
    }
}

/// The most keys in a run, which fill a vector of a 16-bit mask.
const MAX_RUN_KEYS: usize = 8;

/// Some of a lane's scores that are of one row and of consecutive keys.
struct Run<'r> {
    row: &'r Expr,
    /// The first key, counted from the step's first.
    key: Expr,
    scores: &'r [Value],
}

impl<'a> TileLogits<'a> {
    /// For the tile that starts at `first_row` of a head.
    pub fn new(writer: &mut Writer<'_>, flash: &'a Flash<'a>, batch: &Expr, first_row: &Expr) -> Self {
        let (attention, [height, _]) = (flash.attention, flash.tile.grid.extents());
        let mut keys = attention.positions.of_tile(batch, first_row, height);
        let of_summary =
            flash.summary.as_ref().map(|summary| summary.of_tile(writer, &flash.tile, batch, first_row));
        let of_padding = flash.padding.as_ref().map(|padding| padding.clear_keys(writer, batch));
        if let Some(of_summary) = &of_summary {
            keys.live = keys.live.intersection(&of_summary.live);
        }
        // At each size, at most one of the two has any keys.
        let of_data = of_summary.map(|keys| keys.clear).into_iter().chain(of_padding);
        keys.clear = of_data.reduce(|one, other| one.hull(&other)).unwrap_or(keys.clear);
        let mut rows = Vec::new();
        for own in flash.own_rows(writer) {
            rows.push(writer.clamp(&(first_row + own), &attention.fused.extents[ROW]).0);
        }
        Self { flash, batch: batch.clone(), rows, keys }
    }

    /// The logits of the scores of the step that starts at `first_key`.
    pub fn of_step(&self, writer: &mut Writer<'_>, scores: Vec<Value>, first_key: &Expr) -> Logits {
        let whole = |unscaled| Logits { unscaled, gain: None };
        let (attention, step_keys) = (self.flash.attention, self.flash.tile.step_keys());
        let masks = (attention.softmax.logit, &attention.positions.other_tests[..]);
        let has_edges =
            attention.positions.has_bounds() || !attention.fused.extents[DEPTH].is_multiple_of(step_keys);
        let within_bounds =
            |writer: &mut Writer<'_>, logits: &[Value]| self.within_bounds(writer, logits, first_key);
        let Flash { summary, padding, .. } = self.flash;
        let Some(masked_logit) =
            summary.as_ref().map(|it| &it.logit).or(padding.as_ref().map(|it| &it.logit))
        else {
            let logits = self.evaluated(writer, masks, &scores, first_key);
            let is_clear = self.is_clear(writer, first_key).filter(|_| has_edges);
            let Some(is_clear) = is_clear else { return whole(logits) };
            let is_edge = writer.code.unary(Unary::Not, is_clear);
            return whole(changed_if(writer, is_edge, logits, within_bounds));
        };

        let is_clear = self.is_clear(writer, first_key).expect("only a run knows the clear keys");
        let is_edge = writer.code.unary(Unary::Not, is_clear);
        let logits = changed_if(writer, is_edge, scores, |writer, scores| {
            let logits = self.evaluated(writer, masks, scores, first_key);
            if has_edges { within_bounds(writer, &logits) } else { logits }
        });
        match masked_logit {
            logit if !logit.is_scaled_score => {
                whole(changed_if(writer, is_clear, logits, |writer, scores| {
                    self.evaluated(writer, (logit.core, &[]), scores, first_key)
                }))
            }
            logit if logit.gain == 1.0 => whole(logits),
            logit => {
                let [scale, one] = [logit.gain, 1.0].map(|factor| constant(writer, factor));
                Logits { unscaled: logits, gain: Some(writer.code.select(is_clear, scale, one)) }
            }
        }
    }

    /// The condition that all keys of a step are clear.
    fn is_clear(&self, writer: &mut Writer<'_>, first_key: &Expr) -> Option<Value> {
        let (clear, last_key) = (&self.keys.clear, first_key + self.flash.tile.step_keys() - 1);
        let starts_within = writer.is_below(&(&clear.first - 1), first_key);
        let ends_within = writer.is_below(&last_key, &clear.end);
        writer.both(starts_within, ends_within)
    }

    /// The accumulators with each run of scores replaced by what `change` gives for it.
    fn for_each_run(
        &self,
        writer: &mut Writer<'_>,
        accumulators: &[Value],
        change: impl Fn(&mut Writer<'_>, Run<'_>) -> Vec<Value>,
    ) -> Vec<Value> {
        let tile = &self.flash.tile;
        let (bands, slice_key) =
            (tile.grid.mma_tiles[0] as usize, tile.grid.own_slice(writer) * tile.wave_keys);
        let mut changed = Vec::new();
        for (rows, band) in
            self.rows.chunks(self.rows.len() / bands).zip(accumulators.chunks(accumulators.len() / bands))
        {
            let mut elements = Vec::new();
            // Each score's row and key, with its place among the band's elements.
            let mut places = Vec::new();
            for (&accumulator, mma_tile) in band.iter().zip(0..) {
                for segment in tile.mma.chained_segments(&writer.lane, mma_tile) {
                    for (element, further) in segment.elements.zip(0_i64..) {
                        places.push((segment.row, &segment.column + further, elements.len() + element));
                    }
                }
                elements.extend(writer.code.elements(accumulator));
            }
            places.sort_by_key(|(row, key, _)| (*row, key.constant_term()));
            let runs = places.chunk_by(|a, b| a.0 == b.0 && a.1.constant_term() + 1 == b.1.constant_term());
            for run in runs.flat_map(|run| run.chunks(MAX_RUN_KEYS)) {
                let (row, key, _) = &run[0];
                let scores = Vec::from_iter(run.iter().map(|&(.., place)| elements[place]));
                let logits = change(writer, Run { row: &rows[*row], key: &slice_key + key, scores: &scores });
                for (&(.., place), logit) in run.iter().zip(logits) {
                    elements[place] = logit;
                }
            }
            changed.extend(elements.chunks(tile.mma.sums()).map(|elements| writer.code.build(elements)));
        }
        changed
    }

    /// What a formula and some tests make of a step's scores. A mask or a bias is read in vectors along the keys.
    fn evaluated(
        &self,
        writer: &mut Writer<'_>,
        masks @ (logit, tests): (FormulaId, &[Test]),
        scores: &[Value],
        first_key: &Expr,
    ) -> Vec<Value> {
        let attention = self.flash.attention;
        if logit == attention.softmax.score[2] && tests.is_empty() {
            return scores.to_vec();
        }
        let loads_along_keys = attention.loads_along_keys(masks);
        let loads_conditions = attention.fused.loads_using(&[DEPTH]).any(|(ty, _)| ty.dtype == DType::Bool);
        let keys = &attention.fused.extents[DEPTH];
        self.for_each_run(writer, scores, |writer, Run { row, key, scores }| {
            let widest = scores.len() as i64;
            let width = if loads_along_keys {
                writer.dividing_width(widest, keys)
            } else {
                fitting_width(widest, keys)
            };
            if width == 1 && loads_conditions {
                // On AMD each condition takes a scalar register, and those of all runs at once would spill.
                writer.code.push(Statement::Boundary);
            }
            let mut logits = Vec::new();
            for (scores, number) in scores.chunks(width as usize).zip(0..) {
                let (vector, _) = writer.clamp(&((first_key + &key) / width + number), &(keys / width));
                let at = point([(BATCH, &self.batch), (ROW, row), (DEPTH, &vector_at(&vector, width))]);
                let scores = writer.code.build(scores);
                let own = attention.logits(writer, masks, scores, &at);
                logits.extend((0..width as usize).map(|element| writer.code.extract(own, element)));
            }
            logits
        })
    }

    /// The logits of the keys that their positions let a row see, and `-inf` for the others.
    fn within_bounds(&self, writer: &mut Writer<'_>, logits: &[Value], first_key: &Expr) -> Vec<Value> {
        let step_keys = self.flash.tile.step_keys();
        self.for_each_run(writer, logits, |writer, Run { row, key, scores }| {
            // The bounds count from the lane's first key, so each logit takes only a comparison with a constant.
            let (seen, place) =
                (self.flash.attention.positions.of_row(&self.batch, row), key.constant_term());
            let (origin, has_first) = (first_key + key - place, seen.first.high() > 0);
            let [first, end] =
                [seen.first, seen.end].map(|bound| (bound - &origin).maximum(0).minimum(step_keys));
            let mut logits = Vec::new();
            for (&logit, place) in scores.iter().zip(place..) {
                let is_from_first = has_first.then(|| writer.is_below(&first, &(place + 1).into())).flatten();
                let is_before_end = writer.is_below(&place.into(), &end);
                let is_seen = writer.both(is_from_first, is_before_end);
                logits.push(masked_unless(writer, is_seen, logit));
            }
            logits
        })
    }
}

/// What `change` makes of some values if a condition holds, and else the values themselves.
fn changed_if(
    writer: &mut Writer<'_>,
    condition: Value,
    values: Vec<Value>,
    change: impl FnOnce(&mut Writer<'_>, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    writer.code.begin_if();
    let changed = change(writer, &values);
    writer.code.end_if(condition, &Vec::from_iter(changed.into_iter().zip(values)))
}
