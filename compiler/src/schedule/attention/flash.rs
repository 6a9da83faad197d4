//! FlashAttention: a workgroup owns a tile of queries, and the keys and values pass through shared memory.
//!
//! As in FlashAttention-2, the waves share out the queries and each sees every key. So a row's softmax stays within
//! one wave. This file chooses the tile, and writes what surrounds the [main loop](super::flash_loop).
//!
//! ```text
//!              Q             one step's scores    its values         output
//!           ┌───────┐        ┌────────────┐       ┌────────┐       ┌────────┐
//!   wave 0  │16 rows│   →    │ S, then P  │       │        │   →   │   O    │
//!   wave 1  │       │        │            │   @   │   V    │       │        │
//!   wave 2  │       │        │            │       │        │       │        │
//!   wave 3  │       │        │            │       └────────┘       │        │
//!           └───────┘        └────────────┘                        └────────┘
//!           registers          registers        shared memory      registers
//! ```
//!
//! K, like V, is in shared memory. This is the usual tile; the example in docs/products.md has a tall one, with 32 rows
//! for each wave.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr, Target};

use super::Attention;
use super::online_softmax::Statistics;
use super::tile_softmax::TileSoftmax;
use crate::formula::{BATCH, COLUMN, ROW};
use crate::schedule::evaluate::point;
use crate::schedule::gemm::epilogue::Epilogue;
use crate::schedule::gemm::mma::{MMA_SIDE, Side, WaveMma};
use crate::schedule::gemm::output::ResultVector;
use crate::schedule::gemm::wave_grid::WaveGrid;
use crate::schedule::gemm::{ENOUGH_WORKGROUPS, FusedGemm};
use crate::schedule::long_depth::{LongDepth, Slot};
use crate::schedule::{Schedule, Writer};

/// The waves of the usual tile, each with 16 queries. A *tall* tile has twice the queries.
const WAVES: i64 = 4;
const USUAL_ROWS: i64 = WAVES * MMA_SIDE;
/// The most columns of the output that a tile holds in its accumulators. Wider values take several workgroups, each
/// of which works out the scores again. Dot instructions and FMAs need more registers for their fragments.
const MAX_COLUMNS: i64 = 128;
const MAX_COLUMNS_WITHOUT_MATRIX: i64 = 64;
/// A wave has registers for its part of two bands if a query and a value are each no larger than this.
const MAX_HEAD_BYTES_FOR_TWO_BANDS: i64 = 128;
/// A split takes at least two steps of the most keys.
const MIN_KEYS_IN_SPLIT: i64 = 128;

pub(super) fn schedule(attention: Attention<'_>, target: &'static Target) -> Schedule {
    let mma = WaveMma::new(target, FusedGemm::operand_dtype(attention.fused, &attention.gemms));
    let [batch, rows, columns, _, inner] = &attention.fused.extents;
    let head_length = (inner.high() as u64).next_multiple_of(mma.least_step_depth() as u64) as i64;
    let most_columns = if mma.matrix.is_some() { MAX_COLUMNS } else { MAX_COLUMNS_WITHOUT_MATRIX };
    let mma_tiles_across = (columns.high().min(most_columns) + MMA_SIDE - 1) / MMA_SIDE;
    let width = mma_tiles_across * MMA_SIDE;
    let with_tile = |[waves, bands]: [i64; 2], attention: Attention<'_>| {
        let grid = WaveGrid { waves: [waves, 1], slices: 1, mma_tiles: [bands, mma_tiles_across] };
        Flash { attention, mma, grid, head_length }.schedule(target)
    };

    let tiles = |height: i64| batch * rows.div_ceil(height) * columns.div_ceil(width);
    if rows.high() <= USUAL_ROWS || tiles(USUAL_ROWS).high() <= ENOUGH_WORKGROUPS / 2 {
        let usual = |attention| with_tile([WAVES, 1], attention);
        return attention.with_split_kv(&tiles(USUAL_ROWS), MIN_KEYS_IN_SPLIT, usual);
    }
    // A tall tile halves the reads of keys and values from memory. If each wave takes 32 queries, and not each 16 a
    // wave, it halves the reads from shared memory too.
    let has_registers = matches!(mma.matrix, Some(Matrix::Mfma { .. } | Matrix::Mma))
        && head_length.max(width) * (mma.dtype.bytes() as i64) <= MAX_HEAD_BYTES_FOR_TWO_BANDS;
    let tall @ [tall_waves, tall_bands] = if has_registers { [WAVES, 2] } else { [2 * WAVES, 1] };
    // The epilogue stages at least one band in shared memory, beside the statistics of all rows.
    let result_bytes = attention.fused.entries[attention.gemms[1].formula].dtype.bytes() as i64;
    let statistics_bytes = Statistics::WORDS * DType::F32.bytes() as i64;
    let epilogue_bytes = tall_waves * MMA_SIDE * (width * result_bytes + tall_bands * statistics_bytes);
    if mma.matrix.is_none() || epilogue_bytes > target.shared_bytes.into() {
        return with_tile([WAVES, 1], attention);
    }
    let tall_pays = (tiles(2 * USUAL_ROWS) - ENOUGH_WORKGROUPS).minimum(rows - USUAL_ROWS - 1);
    Schedule::choose(tall_pays, || with_tile(tall, attention), || with_tile([WAVES, 1], attention))
}

/// An attention with its tile.
pub(super) struct Flash<'a> {
    pub attention: Attention<'a>,
    pub mma: WaveMma,
    /// How the waves share the tile of the output.
    pub grid: WaveGrid,
    /// The length of a query and a key, padded to whole fragments.
    pub head_length: i64,
}

impl Flash<'_> {
    fn schedule(&self, target: &'static Target) -> Schedule {
        let Self { attention: attention @ Attention { fused, splits, .. }, grid, .. } = *self;
        let [height, width] = grid.extents();
        let (down, across) = (fused.extents[ROW].div_ceil(height), fused.extents[COLUMN].div_ceil(width));
        let workgroups = [fused.extents[BATCH].clone(), splits.into(), down.clone(), across];
        let (lanes, long) = (grid.lanes(target.wave_width), LongDepth::of(fused));
        let (mut scratch, words) = (attention.scratch(), TileSoftmax::words(self.mma, grid.mma_tiles));
        scratch.extend(long.as_ref().map(|long| long.scratch(element_count(&workgroups), lanes, words)));
        let writer = Writer::new(fused, target, lanes, &scratch);
        let launch = writer.launch(workgroups.each_ref(), |writer, index| {
            let long = long.map(|long| (long, Slot::new(writer, &scratch, &flatten(&index, &workgroups))));
            let [batch, split, row, column] = index;
            // Under a causal mask the last rows take longest, so they start first.
            let tile = [&batch, &writer.named(&(&down - 1 - row), &down), &column];
            let state = self.main_loop(writer, tile, &split, long);
            self.epilogue(writer, tile, &split, state);
        });
        attention.with_join(launch, target, scratch)
    }

    /// The rows of the tile in which this lane has sums, band by band.
    pub(super) fn own_rows(&self, writer: &Writer<'_>) -> Vec<Expr> {
        let in_band = self.mma.rows(&writer.lane);
        let firsts = (0..self.grid.mma_tiles[0]).map(|band| self.grid.first_line(writer, Side::Left, band));
        firsts.flat_map(|first| in_band.iter().map(move |row| &first + row)).collect()
    }

    /// Normalises the output and stores it. With split-KV it stores the output as it is, and the statistics.
    fn epilogue(&self, writer: &mut Writer<'_>, tile: [&Expr; 3], split: &Expr, mut state: TileSoftmax) {
        let Self { attention: attention @ Attention { fused, softmax, gemms, splits }, mma, grid, .. } =
            *self;
        let ([batch, tile_row, _], [height, _]) = (tile, grid.extents());
        let spare_bytes = writer.code.release_shared() as i64;
        // The staging gives a lane other rows than it had, so their statistics go through shared memory too.
        let shared = writer.code.shared(DType::F32, (Statistics::WORDS * height) as usize);
        let rows = Vec::from_iter(self.own_rows(writer).into_iter().zip(state.whole_rows(writer, mma)));
        for (row, statistics) in &rows {
            statistics.store(writer, shared, &(row * Statistics::WORDS));
        }
        let mut staged_dtype = DType::F32;
        if splits == 1 {
            let mut normalizers = Vec::new();
            for (row, statistics) in &rows {
                let (row, _) = writer.clamp(&(tile_row * height + row), &fused.extents[ROW]);
                normalizers.push(statistics.finish(writer, softmax, &point([(BATCH, batch), (ROW, &row)])));
            }
            state.normalize(writer, mma, &normalizers);
            staged_dtype = fused.entries[gemms[1].formula].dtype;
        }
        let spare_bytes = spare_bytes.min(writer.code.spare_shared_bytes() as i64);
        let accumulators = vec![(staged_dtype, &state.output[..])];
        Epilogue { mma, grid, tile, accumulators, spare_bytes }.write(writer, |writer, vectors| {
            for (row, ResultVector { at, exists, .. }) in &vectors {
                let statistics = Statistics::load(writer, shared, &(row * Statistics::WORDS));
                if splits == 1 {
                    // The fused work that follows may use the row's maximum or sum, which this provides.
                    statistics.finish(writer, softmax, at);
                } else {
                    let (memory, offset) = attention.statistics_place(writer, split, at);
                    writer.when(*exists, |writer| statistics.store(writer, memory, &offset));
                }
            }
            attention.output().store(writer, split, vectors.into_iter().map(|(_, vector)| vector).collect());
        });
    }
}
