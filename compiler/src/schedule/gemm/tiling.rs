//! Fits a workgroup tile to a GEMM's extents, and to the chip's registers and shared memory.

use wavefuse_ir::{Expr, Target};

use super::halo::Taps;
use super::mma::{MMA_SIDE, Side, WaveMma};
use super::staging::has_plain_operands;
use super::wave_grid::WaveGrid;
use super::{FusedGemm, fullest};
use crate::formula::{
    BATCH, COLUMN, DEPTH, Entry, Formula, FormulaId, Fused, IndexWidth, ROW, position_or_push,
};
use crate::schedule::long_depth::LongDepth;
use crate::schedule::{WORKGROUP_LANES, power_above, power_within};

/// The bytes of all operands in one step of the main loop, where they pass through registers. Two stages of this
/// size leave room for a second workgroup in AMD's 64 KiB of shared memory.
pub const STEP_BYTES: i64 = 16 << 10;
/// A workgroup gets this many waves if its tile has the work, one for each SIMD of a compute unit.
const MIN_WAVES: i64 = 4;
/// A tile of more sums has its compute unit to itself.
pub const MAX_SHARING_SUMS: i64 = 128 * 128;
/// The most bytes of one line in a step: a cache line, which also spans the banks of shared memory once.
const MAX_LINE_BYTES: i64 = 128;
/// Without matrix instructions a step has enough arithmetic at half that depth.
const MAX_LINE_BYTES_WITHOUT_MATRIX: i64 = 64;
/// Shorter steps have more barriers, which pays if they spare one part in so many of the MMAs.
const WASTEFUL_PARTS: i64 = 8;
/// With fewer bytes of operands in a tile, split-K saves less than its second launch costs. Fitted on an NVIDIA H200.
const MIN_BYTES_TO_SPLIT: i64 = 16 * STEP_BYTES;
/// A split reads at least so many bytes of operands for each of its sums, which it writes and the second launch reads.
const MIN_SPLIT_BYTES_PER_SUM: i64 = 16;
/// A small tile has those bytes within a step or two. With fewer terms than this its pipeline would hardly start, and
/// the parts would take several times the memory of all else in a small model.
const MIN_SPLIT_DEPTH: i64 = 256;
/// The most workgroups that share a tile: enough for a result of one tile to fill a large chip.
const MAX_SPLITS: i64 = 256;

#[derive(Clone, Copy)]
pub struct Tiling {
    pub grid: WaveGrid,
    pub mma: WaveMma,
    /// The taps that share a [halo](super::halo). The main loop's depth then lacks them.
    pub taps: Option<Taps>,
    /// How many distinct operands there are on each side.
    operands: [i64; 2],
}

/// The distinct operands of some sibling GEMMs, and for each GEMM the places of its two among them.
pub fn distinct_operands(gemms: &[FusedGemm]) -> (Vec<(Side, FormulaId)>, Vec<[usize; 2]>) {
    let (mut operands, mut pairs) = (Vec::new(), Vec::new());
    for &FusedGemm { operands: [left, right], .. } in gemms {
        let left = position_or_push(&mut operands, (Side::Left, left));
        pairs.push([left, position_or_push(&mut operands, (Side::Right, right))]);
    }
    (operands, pairs)
}

impl Tiling {
    /// The tiling with at most the rows and columns of `tile`, and at most so many `slices` of the depth.
    ///
    /// It starts with one wave that has the whole tile. While that does not fit, the wave tile is halved along its
    /// longer side. The other half goes to new waves if the workgroup may have more, and else the tile shrinks.
    pub fn new(
        fused: &Fused,
        mma: WaveMma,
        (tile, slices): ([i64; 2], i64),
        taps: Option<Taps>,
        target: &Target,
    ) -> Self {
        let gemms = FusedGemm::all(fullest(&fused.by_width()));
        let mma_tiles =
            |axis: usize, side: i64| covering(&fused.extents[axis], side).max(MMA_SIDE) / MMA_SIDE;
        let slices = covering(&fused.extents[DEPTH], slices * mma.depth()) / mma.depth();
        let mut grid = WaveGrid {
            waves: [1, 1],
            slices: slices.max(1),
            mma_tiles: [mma_tiles(ROW, tile[0]), mma_tiles(COLUMN, tile[1])],
        };
        let registers_per_mma_tile = (gemms.len() * mma.sums() * mma.dtype.widened().bytes() / 4) as i64;
        let (operands, _) = distinct_operands(&gemms);
        let is_lean = operands.len() == 2 && is_lean(fused, &operands) && LongDepth::of(fused).is_none();
        let operands = [Side::Left, Side::Right]
            .map(|side| operands.iter().filter(|(own, _)| *own == side).count() as i64);
        let most_registers =
            mma.accumulator_registers(is_lean, FusedGemm::operand_dtype(fused, &gemms), target);
        // A tile that has a compute unit to itself gets two waves for each SIMD, which hide each other's stalls.
        let is_alone = mma.is_interleaved() && grid.extents().iter().product::<i64>() > MAX_SHARING_SUMS;
        let doubling = if is_alone { 2 } else { 1 };
        loop {
            let tiling = Self { grid, mma, taps, operands };
            let least_stage_bytes = tiling.step_bytes(mma.least_step_depth().max(grid.slices * mma.depth()));
            let fits_shared = 2 * least_stage_bytes <= target.shared_bytes.into();
            let fits_registers = grid.mma_tiles_per_wave() * registers_per_mma_tile <= most_registers;
            let is_smallest = grid.mma_tiles_per_wave() == 1;
            if fits_shared && (is_smallest || (grid.wave_count() >= doubling * MIN_WAVES && fits_registers)) {
                return Self { grid: trimmed(grid, fused), ..tiling };
            }
            if is_smallest {
                grid.slices /= 2;
                continue;
            }
            let longer = usize::from(grid.mma_tiles[1] >= grid.mma_tiles[0]);
            grid.mma_tiles[longer] /= 2;
            if fits_shared
                && grid.lanes(target.wave_width) < WORKGROUP_LANES.max(doubling * MIN_WAVES * mma.wave_width)
            {
                grid.waves[longer] *= 2;
            }
        }
    }

    /// The tiles across the result of each width of siblings, which lie side by side as if they were of one wide result.
    pub fn tiles_across(&self, widths: &[Fused]) -> Vec<Expr> {
        widths.iter().map(|own| own.extents[COLUMN].div_ceil(self.grid.extents()[1])).collect()
    }

    /// The tiles of the whole result.
    pub fn tiles(&self, fused: &Fused) -> Expr {
        let across: Expr = self.tiles_across(&fused.by_width()).into_iter().sum();
        &fused.extents[BATCH] * fused.extents[ROW].div_ceil(self.grid.extents()[0]) * across
    }

    /// The most workgroups that the depth is long enough for (split-K). Below 2, it is not worth splitting.
    pub fn most_splits(&self, fused: &Fused) -> Expr {
        let bytes = self.depth(fused) * self.step_bytes(1);
        // Siblings have one operand in common, so there are as many GEMMs as pairs of operands.
        let sums: i64 = self.grid.extents().iter().chain(&self.operands).product();
        let by_length =
            (&bytes / (sums * MIN_SPLIT_BYTES_PER_SUM)).minimum(&fused.extents[DEPTH] / MIN_SPLIT_DEPTH);
        by_length.minimum((bytes / MIN_BYTES_TO_SPLIT).minimum(1) * MAX_SPLITS)
    }

    /// The depth that the main loop goes along.
    pub fn depth(&self, fused: &Fused) -> Expr {
        &fused.extents[DEPTH] / self.taps.map_or(1, |taps| taps.count)
    }

    /// The lines in the shared tiles that one operand on a side has.
    pub fn shared_lines(&self, side: Side) -> i64 {
        let lines = self.grid.extents()[side as usize];
        self.taps.map_or(
            lines,
            |taps| if taps.side == side { taps.shared_rows(lines) } else { taps.count * lines },
        )
    }

    /// The bytes of all shared tiles in a step of this depth.
    pub fn step_bytes(&self, step_depth: i64) -> i64 {
        let lines =
            [Side::Left, Side::Right].map(|side| self.operands[side as usize] * self.shared_lines(side));
        (lines[0] + lines[1]) * step_depth * self.mma.dtype.bytes() as i64
    }

    /// The depth of one step of the main loop, if its shared tiles may take so many bytes together.
    pub fn step_depth(&self, fused: &Fused, step_bytes: i64) -> i64 {
        let (mma, slices) = (self.mma, self.grid.slices);
        let line_bytes = if mma.matrix.is_some() { MAX_LINE_BYTES } else { MAX_LINE_BYTES_WITHOUT_MATRIX };
        let most = covering(&self.depth(fused), slices * line_bytes / mma.dtype.bytes() as i64);
        let fitting = power_within((step_bytes / self.step_bytes(1)) as f64, most);
        // A short depth may leave much of its last step empty, and then takes steps of half the length.
        let is_wasteful = self.depth(fused).as_constant().is_some_and(|depth| {
            let [whole, halved] =
                [fitting, (fitting / 2).max(1)].map(|step| (depth + step - 1) / step * step);
            whole - halved >= whole / WASTEFUL_PARTS && fitting > 2 * mma.depth()
        });
        (if is_wasteful { fitting / 2 } else { fitting })
            .max(slices * mma.depth())
            .max(mma.least_step_depth())
    }
}

/// The least power of two that an extent cannot exceed, or `most`.
fn covering(extent: &Expr, most: i64) -> i64 {
    power_above(extent.high().min(most))
}

/// The grid with its wave tile as small as will cover fixed extents with no more tiles. So 160 columns get two tiles
/// of 96, where two of 128 would be idle for three eighths.
fn trimmed(mut grid: WaveGrid, fused: &Fused) -> WaveGrid {
    let has_one_width = fused.by_width().len() == 1;
    for (side, axis) in [ROW, COLUMN].into_iter().enumerate() {
        if let Some(extent) =
            fused.extents[axis].as_constant().filter(|&it| it > 0 && (axis == ROW || has_one_width))
        {
            let div_ceil = |divisor: i64| (extent + divisor - 1) / divisor;
            grid.mma_tiles[side] = div_ceil(div_ceil(grid.extents()[side]) * grid.waves[side] * MMA_SIDE);
        }
    }
    grid
}

/// Whether the main loop is *lean*: it needs no registers for prologues, narrow vectors or 64-bit addresses.
fn is_lean(fused: &Fused, operands: &[(Side, FormulaId)]) -> bool {
    /// The size of an offset that is only a stride for each of the batch, the line and the depth.
    const STRIDED_SIZE: usize = 3;

    let is_strided = |&(_, formula): &(Side, FormulaId)| match &fused.entries[formula] {
        Entry { formula: Formula::Load { read, offset }, dtype, .. } => {
            let is_near = fused.reads[*read].bytes().fits_i32() || fused.index_width == IndexWidth::Narrow;
            offset.size() <= STRIDED_SIZE && is_near && dtype.bytes() > 1
        }
        _ => false,
    };
    !fused.is_fallback() && operands.iter().all(is_strided) && has_plain_operands(fused)
}
