//! Fits FlashAttention's tile to the head's size, and to the chip's registers and shared memory.
//!
//! A lane holds its part of the output and of one step's scores, and if there is room the fragments of its queries.
//! Shared memory holds the stages of keys and values, and the queries if the registers do not.

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Target};

use super::Attention;
use super::online_softmax::Statistics;
use crate::formula::{COLUMN, DEPTH, INNER, Softmax};
use crate::schedule::gemm::FusedGemm;
use crate::schedule::gemm::loader::can_copy_directly;
use crate::schedule::gemm::mma::{MMA_SIDE, WaveMma};
use crate::schedule::gemm::shared_tile::SharedTile;
use crate::schedule::gemm::wave_grid::WaveGrid;
use crate::schedule::long_depth::LongDepth;
use crate::schedule::power_below;

/// The waves of a workgroup, one for each SIMD unit of a compute unit.
pub(super) const WAVES: i64 = 4;
/// The keys and values of one step, which leave room for four workgroups in AMD's 64 KiB of shared memory. Asynchronous
/// copies need no registers, and take twice as much. So does a tile whose registers leave room for few workgroups anyway.
const STEP_BYTES: i64 = 16 << 10;
/// The most keys that a wave takes in a step. Without a matrix instruction their weights need shared memory too.
pub(super) const MAX_WAVE_KEYS: i64 = 64;
const MAX_WAVE_KEYS_WITHOUT_MATRIX: i64 = 32;
/// What a step costs beside its keys, as a number of keys: a barrier, shuffles, and the correction of the output.
pub(super) const STEP_COST_IN_KEYS: i64 = 12;
/// Of a lane's 256 registers, those for the whole tile, and those for the output alone. The rest hold addresses and
/// the fragments of keys and values. A back end that [paces its loads](Target::paces_loads) needs fewer of those.
const TILE_REGISTERS: [i64; 2] = [176, 64];
const TILE_REGISTERS_IF_PACED: [i64; 2] = [192, 160];
/// There, one band has half as many rows to keep track of. That leaves room for the queries of a head of 256.
const ONE_BAND_SPARE_REGISTERS: i64 = 16;
/// A tile leaves so many more free for the exponentials of a long step, or for a loop over the blocks of a long depth.
const RESERVED_REGISTERS: i64 = 16;
/// The same for a fallback, which also has addresses of 64 bits.
const FALLBACK_REGISTERS: i64 = 48;
/// Further stages of asynchronous copies are only taken within this, so that shared memory has room for as many
/// workgroups as the registers have.
const SHARED_BYTES_PER_WAVE: i64 = 27 << 10;
const DOUBLE_BUFFERED: i64 = 2;
const MAX_STAGES: i64 = 3;
/// A loop of no more steps leaves its queries in shared memory, as one that waits for memory does. They then arrive together with the first keys.
const FEW_STEPS: i64 = 2;
/// A lane's first step always corrects, so a lazy softmax gains only from so many steps on.
const MIN_LAZY_STEPS: i64 = 3;
const WORD_BYTES: i64 = 4;

/// How the waves share the queries and keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    /// The waves down the tile, and the MMA tiles down each wave's part.
    pub waves: i64,
    pub bands: i64,
    /// The most such sets of waves that share a step's keys.
    pub slices: i64,
    pub steps: Steps,
}

/// How a tile goes through the keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Steps {
    Usual,
    /// A step may have twice the usual keys. That takes fewer steps, but leaves room for fewer workgroups.
    Long,
    /// For a symbolic number of keys that turns out to be small. A workgroup then waits more than it works, so this
    /// leaves room for many. Its short steps also waste few keys in the last.
    Short,
}

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub mma: WaveMma,
    /// What reads the queries. Where FMAs need f32, they stay in 16 bits until then, as they would fill shared memory.
    pub query_mma: WaveMma,
    /// How the waves share the tile of the output.
    pub grid: WaveGrid,
    /// The length of a query and a key, padded to whole fragments.
    pub head_length: i64,
    /// The keys that each slice takes in a step.
    pub wave_keys: i64,
    /// Whether the queries' fragments stay in registers. Otherwise each step reads them from shared memory.
    pub keeps_queries: bool,
    /// Whether keys and values come by asynchronous copies.
    pub is_async: bool,
    pub stages: i64,
    pub steps: Steps,
}

impl Tile {
    /// The tile of this shape with the most columns, and then the most keys in a step, if any fits. Values that are
    /// wider than a tile take several workgroups, each of which works out the scores again.
    pub fn fit(attention: &Attention<'_>, shape: Shape, may_split: bool, target: &Target) -> Option<Self> {
        let mut tiles = Self::all(attention, shape, target).into_iter().filter(|tile| {
            tile.registers(target) <= tile.register_limit(attention, target)
                && tile.shared_bytes(attention, may_split) <= target.shared_bytes.into()
        });
        let first = tiles.next()?;
        // A second wave on each SIMD hides the first one's waits, which is worth half of the columns.
        let is_wide_enough = |tile: &Self| 2 * tile.grid.mma_tiles[1] >= first.grid.mma_tiles[1];
        let mut wide = std::iter::once(first).chain(tiles).take_while(is_wide_enough);
        let mut tile = wide.find(|tile| tile.leaves_two_waves(attention, may_split, target)).unwrap_or(first);
        let Softmax { logit, tests, .. } = attention.softmax;
        let is_key_by_key = ![INNER, COLUMN].iter().any(|&axis| attention.fused.is_denser_along(DEPTH, axis));
        if is_key_by_key && attention.loads_along_keys((*logit, tests)) {
            tile.mma = tile.mma.chaining_runs(tile.wave_keys);
        }
        Some(tile)
    }

    /// The tiles of this shape, the best first, whether they fit or not.
    fn all(attention: &Attention<'_>, shape: Shape, target: &Target) -> Vec<Self> {
        let fused = attention.fused;
        let mma = WaveMma::new(target, FusedGemm::operand_dtype(fused, &attention.gemms));
        let query_dtype = fused.entries[attention.gemms[0].operands[0]].dtype;
        let has_narrow_queries = mma.matrix.is_none() && mma.dtype == DType::F32 && query_dtype.bytes() == 2;
        let query_mma = if has_narrow_queries { mma.reading(query_dtype) } else { mma };
        let [key, value] = attention.keys_and_values();
        let is_async = target.copies_asynchronously()
            && can_copy_directly(fused, key, [DEPTH, INNER], mma)
            && can_copy_directly(fused, value, [COLUMN, DEPTH], mma);
        let head_length = rounded_up(fused.extents[INNER].high().max(1), query_mma.least_step_depth());
        let [_, output_registers] = register_limits(target);
        let mut most_across = output_registers / (shape.bands * mma.sums() as i64);
        // Results of any width would need too many registers for one tile, and the division below must not overflow.
        let all_across = rounded_up(fused.extents[COLUMN].high().clamp(1, 1 << 20), MMA_SIDE) / MMA_SIDE;
        let least_keys = mma.depth().max(MMA_SIDE);
        let most_keys = match mma.matrix {
            None => MAX_WAVE_KEYS_WITHOUT_MATRIX,
            Some(_) => match shape.steps {
                Steps::Usual => MAX_WAVE_KEYS,
                Steps::Long => 2 * MAX_WAVE_KEYS,
                Steps::Short => MAX_WAVE_KEYS / 2,
            },
        };
        let mut tiles = Vec::new();
        while most_across > 0 {
            let column_tiles = rounded_up(all_across, most_across) / most_across;
            let across = rounded_up(all_across, column_tiles) / column_tiles;
            let bytes_per_key = (head_length + across * MMA_SIDE) * mma.dtype.bytes() as i64;
            let has_long_steps = is_async || (mma.matrix.is_some() && (shape.bands > 1 || shape.slices > 1));
            let mut step_keys = if has_long_steps { 2 * STEP_BYTES } else { STEP_BYTES } / bytes_per_key;
            if shape.slices > 1 {
                // Slices wait for memory, and smaller stages leave room for more workgroups.
                step_keys = step_keys.min((STEP_BYTES / bytes_per_key).max(shape.slices * least_keys));
            }
            let slices = power_below(step_keys / least_keys).min(shape.slices);
            let waves = [shape.waves, 1];
            let grid = WaveGrid { waves, slices, mma_tiles: [shape.bands, across] };
            let tile = Self {
                mma,
                query_mma,
                grid,
                head_length,
                wave_keys: least_keys,
                keeps_queries: false,
                is_async,
                stages: 1,
                steps: shape.steps,
            };
            // The waves for which a step has too few keys can still help to load them. Their MMAs are wasted, so where
            // the loads pass through registers they join only if the others have no room for those.
            let helped = WaveGrid { waves: [shape.waves * shape.slices / slices, 1], ..grid };
            let unhelped = Some(grid).filter(|_| !is_async && slices < shape.slices);
            for grid in unhelped.into_iter().chain([helped]) {
                tiles.extend(Self { grid, ..tile }.variants(
                    attention,
                    (step_keys / slices).min(most_keys),
                    target,
                ));
            }
            most_across = across / 2;
        }
        tiles
    }

    /// The most that [`Self::registers`] may be.
    fn register_limit(&self, attention: &Attention<'_>, target: &Target) -> i64 {
        let has_outer_loop =
            LongDepth::of(attention.fused).is_some() && !target.paces_loads() && self.grid.slices == 1;
        let [mut registers, _] = register_limits(target);
        if target.paces_loads() && self.grid.mma_tiles[0] == 1 {
            registers += ONE_BAND_SPARE_REGISTERS;
        }
        let reserved = if attention.fused.is_fallback() && !target.paces_loads() {
            FALLBACK_REGISTERS
        } else {
            i64::from(self.steps == Steps::Long || has_outer_loop) * RESERVED_REGISTERS
        };
        registers - reserved
    }

    /// Whether shared memory has room for two waves on each SIMD. Chips with narrow waves have it for any tile.
    pub fn leaves_two_waves(&self, attention: &Attention<'_>, may_split: bool, target: &Target) -> bool {
        let workgroups = i64::from(target.shared_bytes) / self.shared_bytes(attention, may_split);
        // Slices wait for memory, which the bytes in flight hide, however few waves they belong to.
        target.wave_width < 64 || self.grid.slices > 1 || workgroups * self.grid.wave_count() >= 2 * WAVES
    }

    /// This tile with each number of keys up to `most_keys`, and each place for its queries, the best first.
    fn variants(self, attention: &Attention<'_>, most_keys: i64, target: &Target) -> Vec<Self> {
        let (least_keys, keys) = (self.wave_keys, &attention.fused.extents[DEPTH]);
        // Lanes that transpose blocks in their registers need a power of two. Other counts only serve to waste fewer
        // keys in the last step of a fixed length.
        let may_be_any = self.is_async && self.mma.matrix.is_some() && keys.as_constant().is_some();
        let mut counts = Vec::from_iter((1..=(most_keys / least_keys).max(1)).rev().map(|n| n * least_keys));
        counts.retain(|count| may_be_any || count.count_ones() == 1);
        let steps = |wave_keys: i64| keys.div_ceil(wave_keys * self.grid.slices).high();
        counts.sort_by_key(|&count| steps(count).saturating_mul(count + STEP_COST_IN_KEYS));

        let mut variants = Vec::new();
        for wave_keys in counts {
            let may_keep = self.mma.matrix.is_some();
            let is_brief = steps(wave_keys) <= FEW_STEPS || self.steps == Steps::Short;
            let prefers_to_keep = !self.is_async || !(is_brief || self.grid.slices > 1);
            for keeps_queries in
                [prefers_to_keep, !prefers_to_keep].into_iter().filter(|&keeps| may_keep || !keeps)
            {
                let mut tile = Self { wave_keys, keeps_queries, stages: 0, ..self };
                let room = (SHARED_BYTES_PER_WAVE * self.grid.wave_count()).min(target.shared_bytes.into());
                let fitting_stages = (room - tile.loop_bytes()) / tile.stage_bytes();
                // Where the next step waits in registers, a second stage would save a barrier but cost workgroups.
                let stages =
                    if self.is_async { fitting_stages.clamp(DOUBLE_BUFFERED, MAX_STAGES) } else { 1 };
                tile.stages = stages.min(steps(wave_keys).max(1));
                variants.push(tile);
            }
        }
        if !target.paces_loads() {
            // Such a back end would read the queries' fragments early, and so take as many registers for them anyway.
            variants.sort_by_key(|tile| !tile.keeps_queries);
        }
        variants
    }

    /// Its rows and the keys of a step, and its waves if they are not the usual ones.
    pub fn name(&self) -> String {
        let size = format!("{}x{}", self.grid.extents()[0], self.step_keys());
        match self.grid {
            WaveGrid { slices: 2.., .. } => format!("{size}-sliced"),
            _ if self.steps == Steps::Short => format!("{size}-short"),
            grid if grid.wave_count() > WAVES => format!("{size}-{}-waves", grid.wave_count()),
            _ => size,
        }
    }

    /// Whether its softmax is [lazy](super::lazy_softmax). That is only as exact as weights of 16 bits need.
    pub fn corrects_lazily(&self, attention: &Attention<'_>) -> bool {
        let steps = attention.fused.extents[DEPTH].div_ceil(self.step_keys());
        self.mma.matrix.is_some() && self.mma.dtype.bytes() == 2 && steps.high() >= MIN_LAZY_STEPS
    }

    /// The keys in one step.
    pub fn step_keys(&self) -> i64 {
        self.wave_keys * self.grid.slices
    }

    fn bytes_of(&self, rows: i64, columns: i64) -> i64 {
        SharedTile::bytes(self.mma.dtype, [1, rows, columns])
    }

    /// The keys and values of one step.
    fn stage_bytes(&self) -> i64 {
        let (keys, [_, width]) = (self.step_keys(), self.grid.extents());
        // Either may lie in shared memory with its lines along the rows or along the columns.
        let either_way = |length: i64| self.bytes_of(keys, length).max(self.bytes_of(length, keys));
        either_way(self.head_length) + either_way(width)
    }

    fn query_bytes(&self) -> i64 {
        SharedTile::bytes(self.query_mma.dtype, [1, self.grid.extents()[0], self.head_length])
    }

    /// The shared memory that the main loop uses.
    fn loop_bytes(&self) -> i64 {
        let queries = if self.keeps_queries { 0 } else { self.query_bytes() };
        let weights = if self.mma.matrix.is_some() {
            0
        } else {
            self.bytes_of(self.grid.extents()[0], self.step_keys())
        };
        queries + weights + self.stages * self.stage_bytes()
    }

    /// The most shared memory that is in use at once: before, in or after the main loop.
    fn shared_bytes(&self, attention: &Attention<'_>, may_split: bool) -> i64 {
        let WaveGrid { waves: [waves, _], slices, .. } = self.grid;
        let [height, width] = self.grid.extents();
        // The epilogue stages at least one band, and beside it the rows' statistics if the fused work uses them.
        let band =
            SharedTile::bytes(self.staged_dtype(attention, may_split), [slices, waves * MMA_SIDE, width]);
        let statistics = i64::from(attention.has_epilogue_of_statistics()) * height * Statistics::BYTES;
        self.query_bytes().max(self.loop_bytes()).max(band + statistics)
    }

    /// The type in which the epilogue stages the output: the result's, unless parts of it are still to be added.
    pub fn staged_dtype(&self, attention: &Attention<'_>, is_split: bool) -> DType {
        if is_split || self.grid.slices > 1 {
            DType::F32
        } else {
            attention.fused.entries[attention.gemms[1].formula].dtype
        }
    }

    /// The registers of a lane's output, scores and queries, and of the keys and values on their way.
    fn registers(&self, target: &Target) -> i64 {
        let ([bands, across], wave_width) = (self.grid.mma_tiles, i64::from(target.wave_width));
        let accumulators = bands * (across + self.wave_keys / MMA_SIDE) * self.mma.sums() as i64;
        let copies = if self.mma.matrix == Some(Matrix::WmmaReplicated) { 2 } else { 1 };
        let query_bytes =
            copies * bands * MMA_SIDE * self.head_length * self.mma.dtype.bytes() as i64 / wave_width;
        let kept_bytes = if self.keeps_queries { query_bytes } else { 0 };
        let loaded_bytes =
            if self.is_async { 0 } else { self.stage_bytes() / self.grid.lanes(target.wave_width) };
        accumulators + (kept_bytes + loaded_bytes) / WORD_BYTES
    }
}

/// The registers for a whole tile, and for its output alone.
fn register_limits(target: &Target) -> [i64; 2] {
    if target.paces_loads() { TILE_REGISTERS_IF_PACED } else { TILE_REGISTERS }
}

fn rounded_up(number: i64, multiple: i64) -> i64 {
    (number + multiple - 1) / multiple * multiple
}
