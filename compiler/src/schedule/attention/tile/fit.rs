//! Fits a tile to the head's size and to the chip. It lists the tiles of a shape, the best first, and takes one that fits.

use wavefuse_ir::{DType, Target};

use super::{MAX_WAVE_KEYS, STEP_COST_IN_KEYS, Shape, Steps, Tile};
use crate::formula::{BATCH, COLUMN, DEPTH, INNER, Softmax};
use crate::schedule::attention::Attention;
use crate::schedule::gemm::FusedGemm;
use crate::schedule::gemm::loader::can_copy_directly;
use crate::schedule::gemm::mma::{MMA_SIDE, WaveMma};
use crate::schedule::gemm::pipeline::DOUBLE_BUFFERED;
use crate::schedule::gemm::wave_grid::WaveGrid;
use crate::schedule::power_below;

/// The keys and values of one step, which leave room for four workgroups in AMD's 64 KiB of shared memory. Asynchronous
/// copies need no registers, and take twice as much. So does a tile whose registers leave room for few workgroups anyway.
const STEP_BYTES: i64 = 16 << 10;
/// Without a matrix instruction, the weights of a wave's keys need shared memory too.
const MAX_WAVE_KEYS_WITHOUT_MATRIX: i64 = 32;
/// The registers of a lane's output. A back end that [paces its loads](Target::paces_loads) has room for more.
const OUTPUT_REGISTERS: i64 = 64;
const OUTPUT_REGISTERS_IF_PACED: i64 = 160;
/// Further stages of asynchronous copies are only taken within this, so that shared memory has room for as many
/// workgroups as the registers have.
const SHARED_BYTES_PER_WAVE: i64 = 27 << 10;
const MAX_STAGES: i64 = 3;
/// With more heads than this for each compute unit, a third stage would keep some from starting with the others. Those
/// would then run alone, and not keep memory busy.
const MAX_SLICED_HEADS_PER_UNIT: i64 = 3;
/// A loop of no more steps leaves its queries in shared memory, as one that waits for memory does. They then arrive
/// together with the first keys.
const FEW_STEPS: i64 = 6;

impl Tile {
    /// The tile of this shape with the most columns, and then the most keys in a step, if any fits. Values that are
    /// wider than a tile take several workgroups, each of which works out the scores again.
    pub fn fit(attention: &Attention<'_>, shape: Shape, may_split: bool, target: &Target) -> Option<Self> {
        let mut tiles =
            Self::all(attention, shape, target).filter(|tile| tile.fits(attention, may_split, target));
        let first = tiles.next()?;
        // A second wave on each SIMD hides the first one's waits, which is worth half of the columns.
        let is_wide_enough = |tile: &Self| 2 * tile.grid.mma_tiles[1] >= first.grid.mma_tiles[1];
        let mut wide = std::iter::once(first).chain(tiles).take_while(is_wide_enough);
        let mut tile = wide.find(|tile| tile.leaves_two_waves(attention, may_split, target)).unwrap_or(first);
        let Softmax { logit, tests, .. } = attention.softmax;
        if attention.has_contiguous_keys() && attention.loads_along_keys((*logit, tests)) {
            tile.mma = tile.mma.chaining_runs(tile.wave_keys);
        }
        Some(tile)
    }

    /// The tiles of this shape, the best first, whether they fit or not.
    fn all<'a>(
        attention: &'a Attention<'_>,
        shape: Shape,
        target: &'a Target,
    ) -> impl Iterator<Item = Self> + 'a {
        let least = Self::least(attention, shape, target);
        let output_registers =
            if target.paces_loads() { OUTPUT_REGISTERS_IF_PACED } else { OUTPUT_REGISTERS };
        // Results of any width would need too many registers for one tile, and the division below must not overflow.
        let all_across =
            rounded_up(attention.fused.extents[COLUMN].high().clamp(1, 1 << 20), MMA_SIDE) / MMA_SIDE;
        let even_share = move |most_across: i64| {
            let column_tiles =
                (most_across > 0).then(|| rounded_up(all_across, most_across) / most_across)?;
            Some(rounded_up(all_across, column_tiles) / column_tiles)
        };
        let widest = even_share(output_registers / (shape.bands * least.mma.sums() as i64));
        let widths = std::iter::successors(widest, move |across| even_share(across / 2));
        widths.flat_map(move |across| least.with_columns(attention, shape, across, target))
    }

    /// The tile of this shape with the fewest columns and keys, and one slice.
    fn least(attention: &Attention<'_>, shape: Shape, target: &Target) -> Self {
        let fused = attention.fused;
        let mma = WaveMma::new(target, FusedGemm::operand_dtype(fused, &attention.gemms));
        let query_dtype = fused.entries[attention.gemms[0].operands[0]].dtype;
        let has_narrow_queries = mma.matrix.is_none() && mma.dtype == DType::F32 && query_dtype.bytes() == 2;
        let query_mma = if has_narrow_queries { mma.reading(query_dtype) } else { mma };
        let [key, value] = attention.keys_and_values();
        let is_async = target.copies_asynchronously()
            && shape.steps != Steps::Streamed
            && can_copy_directly(fused, key, [DEPTH, INNER], mma)
            && can_copy_directly(fused, value, [COLUMN, DEPTH], mma);
        Self {
            mma,
            query_mma,
            grid: WaveGrid { waves: [shape.waves, 1], slices: 1, mma_tiles: [shape.bands, 1] },
            head_length: rounded_up(fused.extents[INNER].high().max(1), query_mma.least_step_depth()),
            wave_keys: mma.depth().max(MMA_SIDE),
            keeps_queries: false,
            is_async,
            stages: 1,
            steps: shape.steps,
        }
    }

    /// The tiles that the [least](Self::least) one becomes with so many MMA tiles `across` its output, the best first.
    fn with_columns(
        self,
        attention: &Attention<'_>,
        shape: Shape,
        across: i64,
        target: &Target,
    ) -> Vec<Self> {
        let Self { mma, head_length, wave_keys: least_keys, is_async, .. } = self;
        let bytes_per_key = (head_length + across * MMA_SIDE) * mma.dtype.bytes() as i64;
        let has_long_steps = is_async || (mma.matrix.is_some() && (shape.bands > 1 || shape.slices > 1));
        let mut step_keys = if has_long_steps { 2 * STEP_BYTES } else { STEP_BYTES } / bytes_per_key;
        if shape.slices > 1 {
            // Slices wait for memory, and smaller stages leave room for more workgroups.
            step_keys = step_keys.min((STEP_BYTES / bytes_per_key).max(shape.slices * least_keys));
        }
        let slices = power_below(step_keys / least_keys).min(shape.slices);
        let most_keys = (step_keys / slices).min(match shape.steps {
            _ if mma.matrix.is_none() => MAX_WAVE_KEYS_WITHOUT_MATRIX,
            Steps::Usual | Steps::Streamed => MAX_WAVE_KEYS,
            Steps::Long => 2 * MAX_WAVE_KEYS,
            Steps::Short => MAX_WAVE_KEYS / 2,
        });
        // The waves for which a step has too few keys can still help to load them. Their MMAs are wasted, so where the
        // loads pass through registers they join only if the others have no room for those.
        let with_helpers = shape.waves * shape.slices / slices;
        let without_helpers = Some(shape.waves).filter(|&waves| !is_async && waves < with_helpers);
        let mut tiles = Vec::new();
        for waves in without_helpers.into_iter().chain([with_helpers]) {
            let grid = WaveGrid { waves: [waves, 1], slices, mma_tiles: [shape.bands, across] };
            tiles.extend(Self { grid, ..self }.variants(attention, most_keys, target));
        }
        tiles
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
                let tile = Self { wave_keys, keeps_queries, ..self };
                let stages = tile.useful_stages(attention, target).min(steps(wave_keys).max(1));
                variants.push(Self { stages, ..tile });
            }
        }
        if !target.paces_loads() {
            // On those chips, shared memory is too small to hold the queries beside the keys without losing workgroups.
            variants.sort_by_key(|tile| !tile.keeps_queries);
        }
        variants
    }

    /// The stages for a loop of many steps.
    fn useful_stages(self, attention: &Attention<'_>, target: &Target) -> i64 {
        if !self.is_async {
            // The next step waits in registers. A second stage would save a barrier, but cost workgroups.
            return 1;
        }
        let has_many_heads =
            attention.fused.extents[BATCH].low() > MAX_SLICED_HEADS_PER_UNIT * target.compute_units().high();
        if self.grid.slices > 1 && has_many_heads {
            return DOUBLE_BUFFERED;
        }
        let room = (SHARED_BYTES_PER_WAVE * self.grid.wave_count()).min(target.shared_bytes.into());
        let fitting = (room - Self { stages: 0, ..self }.loop_bytes()) / self.stage_bytes();
        fitting.clamp(DOUBLE_BUFFERED, MAX_STAGES)
    }
}

fn rounded_up(number: i64, multiple: i64) -> i64 {
    (number + multiple - 1) / multiple * multiple
}
