//! The attention schedule: `softmax(logits(q @ k.mT)) @ v` as one kernel that never stores its scores.
//!
//! A workgroup owns some queries, and goes through the keys and values a few at a time. An
//! [online softmax](online_softmax) lets it add their weighted values before it knows the row's maximum and sum.
//! There are two forms: [FlashAttention](flash) for a tile of queries, and [decode attention](decode) for one.
//!
//! Where there are too few workgroups to fill a chip, either form uses *split-KV* (flash-decoding): several workgroups
//! share the keys of a query, each leaves its sums and statistics in scratch memory, and a second launch joins them.
//!
//! | Axis | Here |
//! |---|---|
//! | [`BATCH`] | The batch and the heads |
//! | [`ROW`] | The queries |
//! | [`DEPTH`] | The keys and values, over which the second GEMM sums |
//! | [`INNER`] | The head dimension of a query and a key, over which the first GEMM sums |
//! | [`COLUMN`] | The head dimension of a value |
//!
//! The thresholds of this folder were fitted on an NVIDIA H200, unless they give another reason.

mod decode;
mod flash;
mod flash_loop;
mod online_softmax;
mod tile_softmax;

use online_softmax::Statistics;
use wavefuse_ir::{DType, Expr, MapOp, Scalar, Target, TensorType};

use super::gemm::output::{GemmOutput, ResultVector};
use super::gemm::{ENOUGH_WORKGROUPS, FusedGemm, MAX_SPLITS};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, INNER, ROW, Softmax};
use crate::kernel::{Memory, Value};
use crate::schedule::{Launch, Schedule, Writer, power_within};

/// With fewer keys, the second launch of split-KV costs more than the splitting saves.
const MIN_KEYS_TO_SPLIT: i64 = 1024;
/// The most splits for a symbolic number of keys, which may turn out to be no more than [`MIN_KEYS_TO_SPLIT`].
const MAX_SPLITS_OF_SYMBOLIC_KEYS: i64 = 16;
/// Split-KV aims at two workgroups for each compute unit.
const SPLIT_WORKGROUPS: i64 = 2 * ENOUGH_WORKGROUPS;
/// Up to this many queries would leave half of an MMA's rows idle, or more.
const MAX_DECODE_QUERIES: i64 = 8;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let softmax = &fused.softmax().expect("the domain is an attention's");
    let gemms = [softmax.score, fused.contraction().expect("it has values")]
        .map(|contraction| FusedGemm::new(fused, contraction));
    let attention = Attention { fused, softmax, gemms, splits: 1 };
    let (batch, queries) = (&fused.extents[BATCH], &fused.extents[ROW]);
    // Decode attention reads vectors along the head dimension, so each key and each value must be contiguous.
    let has_contiguous_keys = ![INNER, COLUMN].iter().any(|&axis| fused.is_denser_along(DEPTH, axis));
    let (always, never) = (Expr::from(0), Expr::from(-1));
    let decodes = match queries.high() {
        _ if !has_contiguous_keys => never,
        ..=1 => always,
        // Each query reads the keys for itself, which only pays while there are compute units to spare.
        2..=MAX_DECODE_QUERIES => Expr::from(ENOUGH_WORKGROUPS) - batch * queries,
        _ => never,
    };
    Schedule::choose(decodes, || decode::schedule(attention, target), || flash::schedule(attention, target))
}

/// What both forms share.
#[derive(Clone, Copy)]
struct Attention<'a> {
    fused: &'a Fused,
    softmax: &'a Softmax,
    /// The GEMM of queries and keys, and that of weights and values.
    gemms: [FusedGemm; 2],
    /// The workgroups that share the keys (split-KV).
    splits: i64,
}

impl<'a> Attention<'a> {
    /// The schedule that `write` gives, with split-KV at the sizes that have many keys and few `workgroups`. Of a
    /// fixed number of keys, each split takes at least `least_keys`.
    fn with_split_kv(self, workgroups: &Expr, least_keys: i64, write: impl Fn(Self) -> Schedule) -> Schedule {
        let keys = &self.fused.extents[DEPTH];
        let most = keys.as_constant().map_or(MAX_SPLITS_OF_SYMBOLIC_KEYS, |keys| keys / least_keys);
        let wanted = SPLIT_WORKGROUPS as f64 / workgroups.low().max(1) as f64;
        let splits = power_within(wanted, most.min(MAX_SPLITS));
        let pays = (keys - MIN_KEYS_TO_SPLIT).minimum(Expr::from(ENOUGH_WORKGROUPS) - workgroups);
        Schedule::choose(pays, || write(Self { splits, ..self }), || write(self))
    }

    fn output(&self) -> GemmOutput<'a> {
        GemmOutput::for_widths(std::slice::from_ref(self.fused), self.splits).remove(0)
    }

    /// The tensors in which split-KV leaves each split's sums, and then its statistics.
    fn scratch(&self) -> Vec<TensorType> {
        let [batch, rows, ..] = self.fused.extents.clone();
        let statistics =
            TensorType::new(DType::F32, [self.splits.into(), batch, rows, Statistics::WORDS.into()]);
        let sums = GemmOutput::scratch(&[self.output()]);
        sums.into_iter().chain((self.splits > 1).then_some(statistics)).collect()
    }

    /// Where in [`Self::scratch`] a split's statistics for the row of a point lie.
    fn statistics_place(&self, writer: &Writer<'_>, split: &Expr, at: &[Expr]) -> (Memory, Expr) {
        let [batch, rows, ..] = &self.fused.extents;
        let row = (split * batch + &at[BATCH]) * rows + &at[ROW];
        (writer.scratch(1), row * Statistics::WORDS)
    }

    /// The logits, before their scale, of the `scores` at a point. Keys that do not exist get `-inf`.
    fn logits(&self, writer: &mut Writer<'_>, scores: Value, at: &[Expr], exists: Option<Value>) -> Value {
        let Softmax { score: [.., score], logit, .. } = *self.softmax;
        let mut logits = scores;
        if logit != score {
            writer.provide(score, at, scores);
            logits = writer.value(logit, at);
        }
        let masked = writer.constant(Scalar::lowest(DType::F32), 1);
        exists.map_or(logits, |exists| writer.code.map(MapOp::Select, DType::F32, &[exists, logits, masked]))
    }

    /// Normalises the sums over all keys by their statistics, and applies the epilogue.
    fn finish(&self, writer: &mut Writer<'_>, (statistics, sums): (Statistics, Value), at: Vec<Expr>) {
        let sums = vec![statistics.finish(writer, self.softmax, &at).apply(writer, sums)];
        self.output().apply_epilogue(writer, vec![ResultVector { at, exists: None, sums }]);
    }

    /// The whole schedule: `launch`, and with split-KV the launch that joins the splits. `scratch` starts with
    /// [`Self::scratch`].
    fn with_join(&self, launch: Launch, target: &'static Target, scratch: Vec<TensorType>) -> Schedule {
        GemmOutput::with_join(&[self.output()], launch, target, scratch, |writer, output, at| {
            let mut parts = Vec::new();
            for split in (0..self.splits).map(Expr::from) {
                let (memory, offset) = self.statistics_place(writer, &split, &at);
                let statistics = Statistics::load(writer, memory, &offset);
                let (memory, offset) = output.part_place(writer, 0, &split, &at);
                parts.push((statistics, writer.load(memory, &offset)));
            }
            let whole = Statistics::join(writer, self.softmax, &parts);
            self.finish(writer, whole, at);
        })
    }
}
