//! Summarises one row of a mask. A wave goes along it, and takes each small group of keys as a whole: it is dead if all its
//! keys are, and clear if all are.

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::{DEAD, MAX_KEYS, MaskSummary, RANGE_WORDS, Table, own_wave};
use crate::formula::{BATCH, DEPTH, ROW};
use crate::kernel::{Binary, Comparison};
use crate::schedule::Writer;
use crate::schedule::attention::online_softmax::constant;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;

/// A row is not all masked if some key's logit for a score of 0 is at least this.
const UNMASKED: f64 = -1024.0;
/// The keys in a group, which fill a vector of a 16-bit mask, and the groups that a lane has on their way at once.
const GROUP_KEYS: i64 = 8;
const UNROLL: i64 = 4;

impl MaskSummary<'_> {
    /// Writes the summary of the row with this number.
    pub(super) fn summarize_row(&self, writer: &mut Writer<'_>, row_number: &Expr) {
        use ReduceOp::{Max, Min, Sum};
        let (keys, [_, rows]) = (&self.attention.fused.extents[DEPTH], self.row_shape());
        let [batch, row] = [(BATCH, row_number / &rows), (ROW, row_number % &rows)]
            .map(|(axis, run)| writer.named(&(run * &self.runs[axis]), &self.attention.fused.extents[axis]));
        let (mut wave, lanes, member) = own_wave(writer);
        let width = writer.dividing_width(GROUP_KEYS, keys);
        let [zero, group_keys, far] =
            [0, GROUP_KEYS, MAX_KEYS].map(|keys| writer.code.integer(DType::I32, keys));
        let [lowest, dead] = [f64::NEG_INFINITY, DEAD].map(|logit| constant(writer, logit));

        // The first and the end of the live keys and of the clear ones, how many are clear, and the highest logits.
        let combiners = [Min, Max, Min, Max, Sum, Max, Max];
        let empty = [far, zero, far, zero, zero, lowest, lowest];
        let groups = keys.div_ceil(GROUP_KEYS);
        let rounds = groups.div_ceil(lanes * UNROLL);
        let own = writer.repeat(&rounds, empty.to_vec(), |writer, round, mut totals| {
            for turn in 0..UNROLL {
                let (group, exists) = writer.clamp(&((&round * UNROLL + turn) * lanes + &member), &groups);
                let (mut logits, mut is_clear) = (Vec::new(), None);
                for number in 0..GROUP_KEYS / width {
                    let (vector, _) =
                        writer.clamp(&(&group * (GROUP_KEYS / width) + number), &(keys / width));
                    let at = point([(BATCH, &batch), (ROW, &row), (DEPTH, &vector_at(&vector, width))]);
                    let resting = self.resting_logits(writer, &at);
                    logits.extend(writer.code.elements(resting));
                    let is_vector_clear = super::is_clear(writer, &self.logit, &at);
                    is_clear = writer.both(is_clear, Some(is_vector_clear));
                }
                let (highest, is_clear) =
                    (writer.combine_all(Max, &logits), is_clear.expect("a group has keys"));
                let is_dead = writer.code.compare(Comparison::LessEqual, highest, dead);
                let is_counted = writer.both(Some(is_clear), exists).expect("one is given");
                let first = writer.index(&(group * GROUP_KEYS));
                let first = writer.code.convert(first, DType::I32);
                let end = writer.code.binary(Binary::Add, first, group_keys);
                let choices = [
                    (is_dead, far, first),
                    (is_dead, zero, end),
                    (is_clear, first, far),
                    (is_clear, end, zero),
                    (is_counted, group_keys, zero),
                    (is_dead, highest, lowest),
                    (is_dead, lowest, highest),
                ];
                for ((total, combiner), (condition, then, otherwise)) in
                    totals.iter_mut().zip(combiners).zip(choices)
                {
                    let term = writer.code.select(condition, then, otherwise);
                    *total = writer.combine_all(combiner, &[*total, term]);
                }
            }
            totals
        });
        let totals = wave.combine_each(writer, &Vec::from_iter(combiners.into_iter().zip(own)));
        let [live_first, live_end, clear_first, clear_end, clear_keys, highest_dead, highest_live] =
            totals[..]
        else {
            unreachable!("there is a total for each combiner")
        };

        let (unmasked, code) = (constant(writer, UNMASKED), &mut writer.code);
        let is_unmasked = code.compare(Comparison::LessEqual, unmasked, highest_live);
        let clear_span = code.binary(Binary::Sub, clear_end, clear_first);
        let has_no_gap = code.compare(Comparison::Equal, clear_span, clear_keys);
        let ranges = [
            code.select(is_unmasked, live_first, zero),
            code.select(is_unmasked, live_end, far),
            clear_first,
            code.select(has_no_gap, clear_end, zero),
        ];
        let ranges = code.build(&ranges);
        let is_first = writer.is_below(&member, &1.into());
        writer.when(is_first, |writer| {
            writer.store(self.table(writer, Table::Ranges), &vector_at(row_number, RANGE_WORDS), ranges);
            writer.store(self.table(writer, Table::DeadLogits), row_number, highest_dead);
        });
    }
}
