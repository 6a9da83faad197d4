//! FlashAttention: a workgroup owns a tile of queries, and the keys and values pass through shared memory.
//!
//! As in FlashAttention-2, the waves share out the queries and each sees every key. So a row's softmax stays within
//! one wave. This file writes what surrounds the [main loop](super::flash_loop).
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
//! K, like V, is in shared memory. This is the usual [tile](super::tile); the example in docs/products.md has a tall
//! one, with 32 rows for each wave. With only a few queries the waves share out the keys instead, in *slices*, and
//! join their parts at the end.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::{DType, Expr, Target};

use super::Attention;
use super::mask_summary::{MaskSummary, PaddingMask};
use super::online_softmax::{Normalizer, Statistics, exp_relative};
use super::split_kv::Splits;
use super::tile::{Shape, Steps, Tile};
use super::tile_softmax::TileSoftmax;
use crate::formula::{BATCH, COLUMN, ROW};
use crate::schedule::evaluate::point;
use crate::schedule::gemm::epilogue::Epilogue;
use crate::schedule::gemm::mma::Side;
use crate::schedule::long_depth::{LongDepth, Slot};
use crate::schedule::{Schedule, Writer};

/// A [section](Flash::longest_first) has about this many tiles for each compute unit: enough that its short tiles fill
/// the gaps beside its long ones, and few enough that the cache holds the keys of its heads.
const SECTION_TILES_PER_UNIT: i64 = 4;

/// An attention with its tile.
pub(super) struct Flash<'a> {
    pub attention: &'a Attention<'a>,
    pub tile: Tile,
    pub splits: Splits,
    pub summary: Option<MaskSummary<'a>>,
    /// It stands in for a summary at the sizes where that would not pay.
    pub padding: Option<PaddingMask>,
}

impl<'a> Flash<'a> {
    /// The kernel whose tile has this shape, if the chip has room for it.
    pub fn new(attention: &'a Attention<'a>, shape: Shape, may_split: bool, target: &Target) -> Option<Self> {
        let fitted = |may_split: bool| {
            let tile = Tile::fit(attention, shape, may_split, target)?;
            let flash = Self { attention, tile, splits: Splits::none(), summary: None, padding: None };
            Some((Splits::to_fill(attention, &flash.tiles(), target), flash))
        };
        let (splits, mut flash) = fitted(false)?;
        // Splits stage their sums in f32, which may leave room only for a smaller tile.
        if may_split
            && splits.may_be_several()
            && let Some((splits, smaller)) = fitted(true)
        {
            flash = Self { splits, ..smaller };
        }
        if shape.slices == 1 && shape.steps != Steps::Short {
            flash.summary = MaskSummary::new(attention, flash.splits.scratch(attention).len(), target);
        }
        if shape.slices == 1 {
            flash.padding = PaddingMask::new(attention, flash.summary.as_ref());
        }
        Some(flash)
    }

    /// The tiles down and across each head's result.
    fn tiles_of_head(&self) -> [Expr; 2] {
        let (extents, [height, width]) = (&self.attention.fused.extents, self.tile.grid.extents());
        [extents[ROW].div_ceil(height), extents[COLUMN].div_ceil(width)]
    }

    /// The tiles of the whole result.
    pub fn tiles(&self) -> Expr {
        &self.attention.fused.extents[BATCH] * element_count(&self.tiles_of_head())
    }

    pub fn schedule(&self, target: &'static Target) -> Schedule {
        let Self { attention, tile: Tile { mma, grid, .. }, splits, summary, .. } = self;
        let (fused, [down, across]) = (attention.fused, self.tiles_of_head());
        let workgroups = [fused.extents[BATCH].clone(), down, splits.count.clone(), across];
        let long = LongDepth::of(fused).filter(|_| self.tile.steps != Steps::Short);
        let lanes = grid.lanes(target.wave_width);
        let (mut scratch, words) = (splits.scratch(attention), TileSoftmax::words(*mma, grid.mma_tiles));
        scratch.extend(summary.iter().flat_map(MaskSummary::scratch));
        scratch.extend(long.as_ref().map(|long| long.scratch(element_count(&workgroups), lanes, words)));
        let mut writer = Writer::new(fused, target, lanes, &scratch);
        if grid.slices > 1 && workgroups[3].high() == 1 {
            attention.mark_cache_non_temporal(&mut writer);
        }
        let has_uneven_tiles =
            (attention.positions.has_bounds() || summary.is_some()) && !fused.is_fallback();
        let body = |writer: &mut Writer<'_>, index: [Expr; 4]| {
            let long = long.map(|long| (long, Slot::new(writer, &scratch, &flatten(&index, &workgroups))));
            let [mut batch, mut row, split, column] = index;
            if has_uneven_tiles {
                [batch, row] = self.longest_first(writer, [&batch, &row]);
            }
            let tile = [&batch, &row, &column];
            let state = self.main_loop(writer, tile, &split, long);
            let spare_bytes = writer.code.release_shared() as i64;
            splits.branch(writer, |writer, is_split| {
                writer.code.forget_shared();
                if is_split {
                    self.store_split(writer, tile, &split, state.clone(), spare_bytes)
                } else {
                    self.epilogue(writer, tile, state.clone(), spare_bytes)
                }
            });
        };
        // The tiles of a head read the same keys, so they belong on one die. Sections see to that for uneven ones.
        let launch = if has_uneven_tiles || workgroups[1].high() == 1 {
            writer.launch(workgroups.each_ref(), body)
        } else {
            writer.launch_by_die(workgroups.each_ref(), body)
        };
        let before = summary.as_ref().map(|summary| summary.launch(target, &scratch));
        let after = splits.join(attention, target, &scratch);
        Schedule::Launches { launches: before.into_iter().chain([launch]).chain(after).collect(), scratch }
    }

    /// The head and the tile of rows that a workgroup takes in the place of those of its position in the grid.
    ///
    /// Under a causal mask the last rows take longest, and the launch would end with a few of them running alone. So
    /// the heads go in *sections*, and each section starts with the last rows of all its heads. It has as many heads for
    /// each [die](Target::dies). Those take workgroups in turn, so a head's tiles meet in one cache.
    ///
    /// The heads that are left over go first, in their own order. A section of them would need a divisor that the host
    /// does not know, which is slow, and on AMD would move the main loop's counter to vector registers.
    fn longest_first(&self, writer: &mut Writer<'_>, [batch, row]: [&Expr; 2]) -> [Expr; 2] {
        let (heads, [down, _]) = (&self.attention.fused.extents[BATCH], self.tiles_of_head());
        let (units, dies) = (writer.code.target().compute_units(), writer.code.target().dies());
        let heads_per_die = (units * SECTION_TILES_PER_UNIT / &dies / down.maximum(1)).maximum(1);
        let section_heads = (heads_per_die * dies).minimum(heads).maximum(1);
        let left_over = heads % &section_heads;
        let place = writer.named(&((batch - &left_over).maximum(0) % &section_heads), &section_heads);
        let in_section = writer.named(&(&place * &down + row), &(heads * &down));
        let sorted = [batch - place + &in_section % &section_heads, &down - 1 - &in_section / &section_heads];
        let is_in_section = writer.is_below(&(left_over - 1), batch);
        [(&sorted[0], batch, heads), (&sorted[1], row, &down)].map(|(sorted, own, extent)| {
            let sorted = writer.named(sorted, extent);
            let Some(is_in_section) = is_in_section else { return sorted };
            let [sorted, own] = [&sorted, own].map(|position| {
                let position = writer.index(position);
                writer.code.convert(position, DType::I64)
            });
            let taken = writer.code.select(is_in_section, sorted, own);
            writer.bind(taken, extent)
        })
    }

    /// The rows of the tile in which this lane has sums, band by band.
    pub(super) fn own_rows(&self, writer: &Writer<'_>) -> Vec<Expr> {
        let Tile { mma, grid, .. } = self.tile;
        let in_band = mma.rows(&writer.lane);
        let firsts = (0..grid.mma_tiles[0]).map(|band| grid.first_line(writer, Side::Left, band));
        firsts.flat_map(|first| in_band.iter().map(move |row| &first + row)).collect()
    }

    /// The statistics of this lane's rows over the keys of all slices. It corrects the lane's output to suit them.
    fn join_slices(&self, writer: &mut Writer<'_>, state: &mut TileSoftmax) -> Vec<Statistics> {
        let (Tile { mma, grid, .. }, softmax) = (self.tile, self.attention.softmax);
        let (own, [height, _]) = (state.whole_rows(writer, mma), grid.extents());
        if grid.slices == 1 {
            return own;
        }
        let shared = writer.code.shared(DType::F32, (grid.slices * height * Statistics::WORDS) as usize);
        let offset = |slice: Expr, row: &Expr| (slice * height + row) * Statistics::WORDS;
        let rows = self.own_rows(writer);
        for (row, statistics) in rows.iter().zip(&own) {
            statistics.store(writer, shared, &offset(grid.own_slice(writer), row));
        }
        writer.code.barrier();
        let (mut joined, mut corrections) = (Vec::new(), Vec::new());
        for (row, own) in rows.iter().zip(own) {
            let parts =
                (0..grid.slices).map(|slice| Statistics::load(writer, shared, &offset(slice.into(), row)));
            let parts = Vec::from_iter(parts);
            let (whole, _) = Statistics::merge(writer, softmax, &parts);
            corrections.push(Normalizer::by(exp_relative(writer, softmax, own.max, whole.max)));
            joined.push(whole);
        }
        writer.code.release_shared();
        state.normalize(writer, mma, &corrections);
        joined
    }

    /// Stores one split's output as it is, and its statistics.
    fn store_split(
        &self,
        writer: &mut Writer<'_>,
        tile: [&Expr; 3],
        split: &Expr,
        mut state: TileSoftmax,
        spare_bytes: i64,
    ) {
        let Self { attention, tile: Tile { mma, grid, .. }, splits, .. } = self;
        let ([batch, tile_row, tile_column], [height, _]) = (tile, grid.extents());
        let statistics = self.join_slices(writer, &mut state);
        let is_first_slice = writer.is_below(&grid.own_slice(writer), &1.into());
        for (row, statistics) in self.own_rows(writer).iter().zip(statistics) {
            let (row, exists) = writer.clamp(&(tile_row * height + row), &attention.fused.extents[ROW]);
            let column = tile_column + &mma.segments(&writer.lane)[0].column;
            let (at, writes) = (
                point([(BATCH, batch), (ROW, &row), (COLUMN, &column)]),
                writer.both(is_first_slice, exists),
            );
            writer
                .when(writes, |writer| splits.store_statistics(writer, attention, split, (statistics, &at)));
        }
        let accumulators = vec![(self.tile.staged_dtype(attention, true), &state.output[..])];
        Epilogue { mma: *mma, grid: *grid, tile, accumulators, spare_bytes }.write(
            writer,
            |writer, vectors| {
                for (_, vector) in vectors {
                    splits.store_sums(writer, attention, split, &vector);
                }
            },
        );
    }

    /// Normalises the output, and stores what the fused work makes of it.
    fn epilogue(
        &self,
        writer: &mut Writer<'_>,
        tile: [&Expr; 3],
        mut state: TileSoftmax,
        mut spare_bytes: i64,
    ) {
        let Self { attention, tile: Tile { mma, grid, .. }, .. } = *self;
        let ([batch, tile_row, _], [height, _]) = (tile, grid.extents());
        let rows =
            Vec::from_iter(self.own_rows(writer).into_iter().zip(self.join_slices(writer, &mut state)));
        // The staging gives a lane other rows than it had, so if their statistics are used, they go through shared memory too.
        let mut shared = None;
        if attention.has_epilogue_of_statistics() {
            let array = *shared.insert(writer.code.shared(DType::F32, (Statistics::WORDS * height) as usize));
            spare_bytes -= Statistics::BYTES * height;
            let is_first_slice = writer.is_below(&grid.own_slice(writer), &1.into());
            writer.when(is_first_slice, |writer| {
                for (row, statistics) in &rows {
                    statistics.store(writer, array, &(row * Statistics::WORDS));
                }
            });
        }
        let mut normalizers = Vec::new();
        for (row, statistics) in &rows {
            let (row, _) = writer.clamp(&(tile_row * height + row), &attention.fused.extents[ROW]);
            normalizers.push(statistics.finish(
                writer,
                attention.softmax,
                &point([(BATCH, batch), (ROW, &row)]),
            ));
        }
        state.normalize(writer, mma, &normalizers);
        let accumulators = vec![(self.tile.staged_dtype(attention, false), &state.output[..])];
        Epilogue { mma, grid, tile, accumulators, spare_bytes }.write(writer, |writer, vectors| {
            if let Some(shared) = shared {
                for (row, vector) in &vectors {
                    // This provides the row's maximum and sum to the formulas.
                    let statistics = Statistics::load(writer, shared, &(row * Statistics::WORDS));
                    statistics.finish(writer, attention.softmax, &vector.at);
                }
            }
            attention
                .output()
                .apply_epilogue(writer, vectors.into_iter().map(|(_, vector)| vector).collect());
        });
    }
}
