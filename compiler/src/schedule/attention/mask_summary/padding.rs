//! Finds the [clear keys](crate::schedule::attention::key_range) of a short mask that all rows share, such as an encoder's
//! padding mask. Each wave reads it for itself, which costs less than the launch of a summary. No key is skipped.

use wavefuse_ir::{DType, Expr};

use super::{MAX_KEYS, MaskSummary, is_clear, key_range};
use crate::formula::masks::MaskedLogit;
use crate::formula::{BATCH, DEPTH, ROW};
use crate::kernel::{Binary, Comparison, Unary};
use crate::schedule::Writer;
use crate::schedule::attention::key_range::KeyRange;
use crate::schedule::attention::{Attention, holds_in_wave};
use crate::schedule::evaluate::point;

/// A wave has so many keys on their way at once.
const KEYS_AT_ONCE: i64 = 256;
/// With more keys, the wave would wait for memory too often before its first step. Later ones count as masked.
const MAX_READ_KEYS: i64 = 2 * KEYS_AT_ONCE;

pub(in crate::schedule::attention) struct PaddingMask {
    pub logit: MaskedLogit,
    /// 1 at the sizes that have a summary, which makes this needless, and 0 at the others.
    is_summarized: Expr,
}

impl PaddingMask {
    /// That of an attention which has one, unless its `summary` serves all sizes.
    pub fn new(attention: &Attention<'_>, summary: Option<&MaskSummary<'_>>) -> Option<Self> {
        let (fused, logit) = (attention.fused, attention.masks_of_data()?);
        let is_summarized = summary.map_or(0.into(), |summary| summary.is_used.clone());
        let is_shared = logit.masks.iter().all(|mask| !fused.entries[mask.formula()].uses(ROW));
        (is_shared && is_summarized.low() == 0).then_some(Self { logit, is_summarized })
    }

    /// The first run of clear keys in a head, in whole *groups* of one key for each lane. At the sizes that have a
    /// summary, it starts after the last key and ends before the first.
    pub fn clear_keys(&self, writer: &mut Writer<'_>, batch: &Expr) -> KeyRange {
        let lanes = i64::from(writer.code.target().wave_width);
        let keys = writer.fused.extents[DEPTH].minimum((Expr::from(1) - &self.is_summarized) * MAX_READ_KEYS);
        let [first, end, group_keys] =
            [&self.is_summarized * MAX_KEYS, keys.clone(), lanes.into()].map(|number| {
                let number = writer.index(&number);
                writer.code.convert(number, DType::I32)
            });
        let bounds =
            writer.repeat(&keys.div_ceil(KEYS_AT_ONCE), vec![first, end], |writer, round, mut bounds| {
                let offsets = (0..KEYS_AT_ONCE.min(keys.high())).step_by(lanes as usize);
                let starts = Vec::from_iter(offsets.map(|offset| &round * KEYS_AT_ONCE + offset));
                let mut points = Vec::new();
                for start in &starts {
                    let (key, _) =
                        writer.clamp(&(start + &writer.lane % lanes), &writer.fused.extents[DEPTH]);
                    points.push(point([(BATCH, batch), (DEPTH, &key)]));
                }
                let masks = Vec::from_iter(self.logit.masks.iter().map(|mask| mask.formula()));
                for at in &points {
                    writer.request(&masks, at);
                }
                for (start, at) in starts.iter().zip(&points) {
                    let (is_own_clear, start) = (is_clear(writer, &self.logit, at), writer.index(start));
                    let code = &mut writer.code;
                    let is_own_masked = code.unary(Unary::Not, is_own_clear);
                    let (is_masked, start) =
                        (holds_in_wave(code, is_own_masked), code.convert(start, DType::I32));
                    // Masked groups move the run's first key on until it has begun, and then they end it.
                    let (first, end) = (bounds[0], bounds[1]);
                    let is_leading = code.compare(Comparison::Equal, first, start);
                    let (next, earlier) =
                        (code.binary(Binary::Add, start, group_keys), code.binary(Binary::Min, end, start));
                    let (moved_first, moved_end) =
                        (code.select(is_leading, next, first), code.select(is_leading, end, earlier));
                    bounds = vec![
                        code.select(is_masked, moved_first, first),
                        code.select(is_masked, moved_end, end),
                    ];
                }
                bounds
            });
        key_range(writer, &bounds)
    }
}
