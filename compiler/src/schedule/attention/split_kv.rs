//! Split-KV (flash-decoding): where there are too few workgroups to fill a chip, several share the keys of a query.
//! Each leaves its sums and statistics in scratch memory, and a second launch joins them in order.
//!
//! The number of splits follows from the run's sizes and the device, so one kernel serves for any number.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{DType, Expr, Scalar, Target, TensorType};

use super::key_range::KeyRange;
use super::online_softmax::Statistics;
use super::{Attention, is_at_least};
use crate::formula::{BATCH, COLUMN, DEPTH, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::gemm::output::ResultVector;
use crate::schedule::index::{element_of, fitting_width, vector_at};
use crate::schedule::{Launch, Writer};

/// With fewer keys, the second launch costs more than the splitting saves.
const MIN_KEYS_TO_SPLIT: i64 = 1024;
/// A split takes at least this many keys, so that it reads several times what it writes.
const MIN_KEYS_IN_SPLIT: i64 = 128;
/// A lane of the second launch goes through all splits, and with more that would take longer than the first launch.
const MAX_SPLITS: i64 = 64;
/// The workgroups that a compute unit holds at once. There are no more splits than fill those places.
const RESIDENT_WORKGROUPS: i64 = 2;
/// The lanes in a workgroup of the second launch. Its results are few, so small workgroups reach more compute units.
const JOIN_LANES: i64 = 64;
/// A lane of the second launch has so many splits on their way at once, each with a vector of this width.
const JOINED_AT_ONCE: i64 = 16;
const JOIN_WIDTH: i64 = 2;
/// The numbers of its scratch tensors.
const SUMS: usize = 0;
const STATISTICS: usize = 1;

/// The workgroups that share the keys of each query.
#[derive(Clone)]
pub(super) struct Splits {
    pub count: Expr,
}

impl Splits {
    pub fn none() -> Self {
        Self { count: 1.into() }
    }

    /// Those that fill the device, if there are so many `workgroups` without them.
    pub fn to_fill(attention: &Attention<'_>, workgroups: &Expr, target: &Target) -> Self {
        if attention.fused.is_fallback() {
            return Self::none();
        }
        let keys = &attention.fused.extents[DEPTH];
        let wanted = target.compute_units() * RESIDENT_WORKGROUPS / workgroups.maximum(1);
        let most = (keys / MIN_KEYS_IN_SPLIT).minimum(MAX_SPLITS) * is_at_least(keys, MIN_KEYS_TO_SPLIT);
        // With a workgroup on most compute units, memory is as busy as it can be.
        let is_idle = is_at_least(&(target.compute_units() * 3 / 4), workgroups);
        Self { count: wanted.minimum(most * is_idle).maximum(1) }
    }

    /// Whether there are several at any size.
    pub fn may_be_several(&self) -> bool {
        self.count.high() > 1
    }

    /// The steps of so many keys that go through one split's share of the `live` keys: the first, and how many.
    pub fn steps(
        &self,
        writer: &mut Writer<'_>,
        split: &Expr,
        live: &KeyRange,
        step_keys: i64,
    ) -> (Expr, Expr) {
        let limit = writer.fused.extents[DEPTH].div_ceil(step_keys) + 1;
        let mut named = |step: Expr| if step.has_variables() { writer.named(&step, &limit) } else { step };
        let [mut first, mut end] = [&live.first / step_keys, live.end.div_ceil(step_keys)].map(&mut named);
        if self.may_be_several() {
            let count = named((end - &first).maximum(0));
            [first, end] =
                [split.clone(), split + 1].map(|split| named(&first + &count * split / &self.count));
        }
        let count = end - &first;
        (first, count)
    }

    /// The shape of a scratch tensor that has so many words for each row and split. It is empty with one split.
    fn shape(&self, attention: &Attention<'_>, words: Expr) -> [Expr; 4] {
        let [batch, rows, ..] = attention.fused.extents.clone();
        [&self.count * is_at_least(&self.count, 2), batch, rows, words]
    }

    /// The first scratch tensors of the schedule: each split's sums, and its statistics.
    pub fn scratch(&self, attention: &Attention<'_>) -> Vec<TensorType> {
        let words = [attention.fused.extents[COLUMN].clone(), Statistics::WORDS.into()];
        let tensors = words.map(|words| TensorType::new(DType::F32, self.shape(attention, words)));
        tensors.into_iter().filter(|_| self.may_be_several()).collect()
    }

    /// The offsets of a split's sums at a point, and of the statistics of its row.
    fn offsets(&self, attention: &Attention<'_>, split: &Expr, at: &[Expr]) -> [Expr; 2] {
        let [batch, rows, columns, ..] = attention.fused.extents.clone();
        let row =
            flatten(&[split.clone(), at[BATCH].clone(), at[ROW].clone()], &[self.count.clone(), batch, rows]);
        [&row * columns + &at[COLUMN], row * Statistics::WORDS]
    }

    /// Writes `body` for the runs that have one split, and for those that have several, which it is told.
    pub fn branch(&self, writer: &mut Writer<'_>, body: impl Fn(&mut Writer<'_>, bool)) {
        if self.count.low() < 2 {
            let is_whole = writer.is_below(&self.count, &2.into());
            writer.when(is_whole, |writer| body(writer, false));
        }
        if self.may_be_several() {
            let is_split = writer.is_below(&1.into(), &self.count);
            writer.when(is_split, |writer| body(writer, true));
        }
    }

    /// Leaves one split's part of a vector of the result for the second launch.
    pub fn store_sums(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        split: &Expr,
        vector: &ResultVector,
    ) {
        let [offset, _] = self.offsets(attention, split, &vector.at);
        writer.when(vector.exists, |writer| writer.store(writer.scratch(SUMS), &offset, vector.sums[0]));
    }

    /// Leaves one split's statistics of the row at a point, if the point is in the first column.
    pub fn store_statistics(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        split: &Expr,
        (statistics, at): (Statistics, &[Expr]),
    ) {
        let [_, offset] = self.offsets(attention, split, at);
        let is_first = writer.is_below(&element_of(&at[COLUMN], 0), &1.into());
        writer.when(is_first, |writer| statistics.store(writer, writer.scratch(STATISTICS), &offset));
    }

    /// The second launch, in which each lane joins one vector of the result. It has no workgroups with one split.
    pub fn join(
        &self,
        attention: &Attention<'_>,
        target: &'static Target,
        scratch: &[TensorType],
    ) -> Option<Launch> {
        if !self.may_be_several() {
            return None;
        }
        let [batch, rows, columns, ..] = attention.fused.extents.clone();
        let width = fitting_width(JOIN_WIDTH, &columns);
        let shape = [batch, rows, columns / width];
        let workgroups = element_count(&shape).div_ceil(JOIN_LANES) * is_at_least(&self.count, 2);
        let mut writer = Writer::new(attention.fused, target, JOIN_LANES, scratch);
        writer.keep_loads_together(1);
        Some(writer.launch([&workgroups], |writer, [workgroup]| {
            let (position, exists) =
                writer.clamp(&(workgroup * JOIN_LANES + &writer.lane), &element_count(&shape));
            let index = unflatten(&position, &shape);
            let at = point([(BATCH, &index[0]), (ROW, &index[1]), (COLUMN, &vector_at(&index[2], width))]);
            writer.when(exists, |writer| {
                let whole = self.joined(writer, attention, &at, width);
                attention.finish(writer, whole, at);
            });
        }))
    }

    /// The statistics and the sums of all splits together, at a point whose vector has this width.
    fn joined(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        at: &[Expr],
        width: i64,
    ) -> (Statistics, Value) {
        let at_once = self.count.high().min(JOINED_AT_ONCE);
        let zero = Scalar::zero(DType::F32);
        let nothing = Statistics::empty(writer).carried(writer.constant(zero, width as usize));
        let whole = writer.repeat(&self.count.div_ceil(at_once), nothing, |writer, round, earlier| {
            let mut parts = vec![Statistics::from_carried(&earlier)];
            for turn in 0..at_once {
                let (split, exists) = writer.clamp(&(&round * at_once + turn), &self.count);
                let [of_sums, of_statistics] = self.offsets(attention, &split, at);
                let mut statistics = Statistics::load(writer, writer.scratch(STATISTICS), &of_statistics);
                let mut sums = writer.load(writer.scratch(SUMS), &of_sums);
                if let Some(exists) = exists {
                    let zero = writer.constant(zero, 1);
                    [statistics.sum, sums] =
                        [statistics.sum, sums].map(|sum| writer.code.select(exists, sum, zero));
                }
                parts.push((statistics, sums));
            }
            let (statistics, sums) = Statistics::join(writer, attention.softmax, &parts);
            statistics.carried(sums)
        });
        Statistics::from_carried(&whole)
    }
}
