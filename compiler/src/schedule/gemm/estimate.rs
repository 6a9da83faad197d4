//! Estimates how long each form of GEMM takes, in a compute unit's cycles.
//!
//! A workgroup keeps its unit busy for its multiply-adds plus the time to bring their operands on chip, which overlap
//! little. With its [rates](super::rates), that is within a tenth of the times of large GEMMs and convolutions on an
//! NVIDIA H100, for each tile.

use wavefuse_ir::{DType, Expr, Target};

use super::FusedGemm;
use super::forms::Form;
use super::lane_blocks::{self, LaneBlocks};
use super::mma::Side;
use super::rates::Rates;
use super::staging::Staging;
use super::tiling::{MAX_SHARING_SUMS, STEP_BYTES, Tiling, distinct_operands};
use crate::formula::{BATCH, COLUMN, DEPTH, FormulaId, Fused, ROW};
use crate::schedule::cost::{LAUNCH_CYCLES, LaunchCost};
use crate::schedule::index::{VECTOR_BYTES, fitting_width, full_vector};

/// What a load is worth in other instructions, with its address and its way through the first-level cache.
const LOAD_INSTRUCTIONS: f64 = 8.0;
/// What it takes to start and end each wave of a tile, and the sums that leave through an epilogue in a cycle.
const WAVE_CYCLES: i64 = 140;
const SUMS_PER_CYCLE: i64 = 8;
/// If a tile has its unit to itself, no other works while its first loads and last stores are under way.
const ALONE_CYCLES: i64 = 4000;
/// With one stage, a step's first reads wait for its stores, across a barrier: about the latency of shared memory, twice.
const TURNOVER_CYCLES: i64 = 128;
/// From the start of a step's loads until the last of them is in shared memory.
const ROUND_TRIP_CYCLES: i64 = 1700;
/// A matrix instruction is through so many terms long before further loads could arrive.
const MAX_EXPOSED_DEPTH: i64 = 64;
/// A halo's step may be so short that its lines are less than the cache moves at once, and take twice as long.
const MIN_LINE_BYTES: i64 = 64;
/// A lane that multiplies without a matrix instruction, and holds a whole round, has about so many bytes of registers.
/// If only one large
/// workgroup then fits a unit, its barriers leave it this share of the rate.
const REGISTER_BYTES_WITHOUT_MATRIX: i64 = 640;
const SHARE_WHEN_ALONE: f64 = 0.8;
const SIMD_UNITS: i64 = 4;
/// The instructions with which each lane of a GEMV's team joins its part of a sum to the others'.
const JOIN_INSTRUCTIONS: i64 = 12;
/// Each further pass of a GEMV over its large operand waits for memory or the cache again, until arithmetic takes longer.
const MAX_CACHED_PASSES: i64 = 2;
/// Rates are held as cycles for so many terms of the depth, as an expression has only whole numbers.
const TERMS: i64 = 64;

pub struct Estimator<'a> {
    fused: &'a Fused,
    target: &'static Target,
    rates: Rates,
    /// All tensors, once.
    bytes: Expr,
}

impl<'a> Estimator<'a> {
    pub fn new(fused: &'a Fused, target: &'static Target) -> Self {
        let tensors = fused.reads.iter().chain(fused.writes.iter().map(|write| &write.ty));
        Self { fused, target, rates: Rates::of(target), bytes: tensors.map(|ty| ty.bytes()).sum() }
    }

    pub fn cycles(&self, form: &Form) -> Expr {
        match form {
            &Form::Gemv { short, lines } => self.gemv(short, lines),
            Form::Tiled { tiling, splits } => self.tiled(tiling, splits),
            Form::LaneBlocks(blocks) => self.lane_blocks(blocks),
        }
    }

    fn tiled(&self, tiling: &Tiling, splits: &Expr) -> Expr {
        let (fused, sides) = (self.fused, tiling.grid.extents());
        let widths = fused.by_width();
        let gemms = FusedGemm::all(super::fullest(&widths));
        let sums = sides[0] * sides[1] * gemms.len() as i64;
        // The operands are taken to be copied asynchronously wherever the target can.
        let held = i64::from(!self.target.copies_asynchronously());
        let Staging { step_depth, stages, .. } =
            Staging::new(fused, (tiling, splits), [held, 1], self.target);
        let has_short_lines =
            tiling.taps.is_some() && step_depth * (tiling.mma.dtype.bytes() as i64) < MIN_LINE_BYTES;
        let fill = |(side, operand): (Side, FormulaId)| {
            let lines = tiling.shared_lines(side) * if has_short_lines { 2 } else { 1 };
            lines as f64 * self.fill_cycles(side, operand)
        };
        let taps = tiling.taps.map_or(1, |taps| taps.count);
        // Each line is read by all the waves that lie side by side along it.
        let read = |(side, _): (Side, _)| sides[side as usize] * tiling.grid.waves[1 - side as usize];
        let reads: i64 = distinct_operands(&gemms).0.into_iter().map(read).sum();
        let per_term = (sums * taps) as f64 / self.multiply_adds_per_cycle(tiling)
            + (reads * taps) as f64 * self.rates.fragment_cycles(tiling.mma)
            + distinct_operands(&gemms).0.into_iter().map(fill).sum::<f64>();

        let steps = tiling.depth(fused).div_ceil(step_depth).div_ceil(splits);
        let alone = if sums > MAX_SHARING_SUMS { ALONE_CYCLES } else { 0 };
        // A short depth overlaps its loads with nothing, and few large tiles are resident to hide that.
        let is_short = tiling.mma.matrix.is_some() && fused.extents[DEPTH].high() <= MAX_EXPOSED_DEPTH;
        let exposed = if is_short && sums > MAX_SHARING_SUMS / 2 { ROUND_TRIP_CYCLES } else { 0 };
        let around = tiling.grid.wave_count() * WAVE_CYCLES + sums / SUMS_PER_CYCLE + alone + exposed;
        let turnover = if stages == 1 { TURNOVER_CYCLES } else { 0 };
        let launch = LaunchCost {
            workgroups: tiling.tiles(fused) * splits,
            bytes: self.bytes.clone(),
            bytes_in_flight: 2 * STEP_BYTES,
            cycles: &steps * ((per_term * step_depth as f64).ceil() as i64 + turnover) + around,
        };
        // However idle the chip is, a workgroup waits for memory once in as many steps as it loads ahead.
        let waiting = steps * (ROUND_TRIP_CYCLES / (stages - 1).max(1)) + around + LAUNCH_CYCLES;
        let first = launch.cycles(self.target).maximum(waiting);
        if splits.high() <= 1 {
            return first;
        }
        // The parts are written and read again, but they are few enough to stay in the cache.
        let units = self.target.compute_units();
        let part_cycles = (2.0 * (sums * 4) as f64 / self.rates.fill_bytes) as i64;
        let join = LaunchCost {
            workgroups: launch.workgroups.minimum(&units * 4),
            bytes: 0.into(),
            bytes_in_flight: 1,
            cycles: part_cycles.into(),
        };
        first + (splits - 1).minimum(1) * (join.cycles(self.target) + ROUND_TRIP_CYCLES)
    }

    /// What it takes to bring one element of an operand to shared memory, through its prologue.
    fn fill_cycles(&self, side: Side, operand: FormulaId) -> f64 {
        let (fused, entry) = (self.fused, &self.fused.entries[operand]);
        let inner =
            &fused.extents[if fused.is_denser_along(side.axis(), DEPTH) { side.axis() } else { DEPTH }];
        let full = full_vector(entry.dtype);
        let width = if inner.as_constant().is_some() { fitting_width(full, inner) } else { full };
        let by_instructions = LOAD_INSTRUCTIONS / width as f64 + self.prologue_instructions(operand);
        f64::max(
            entry.dtype.bytes() as f64 / self.rates.fill_bytes,
            by_instructions / self.rates.instructions,
        )
    }

    /// The instructions for one element of an operand, beyond those of a padded load.
    fn prologue_instructions(&self, operand: FormulaId) -> f64 {
        const OF_PADDED_LOAD: usize = 4;
        self.fused.instructions(&[operand]).saturating_sub(OF_PADDED_LOAD) as f64
    }

    fn multiply_adds_per_cycle(&self, &Tiling { mma, grid, .. }: &Tiling) -> f64 {
        let registers = grid.lanes(self.target.wave_width) * REGISTER_BYTES_WITHOUT_MATRIX;
        let is_alone = grid.wave_count() > SIMD_UNITS && 2 * registers > self.target.register_bytes.into();
        let is_slowed = mma.matrix.is_none() && is_alone && self.target.paces_loads();
        self.rates.multiply_adds(mma) * if is_slowed { SHARE_WHEN_ALONE } else { 1.0 }
    }

    fn gemv(&self, short: usize, lines: i64) -> Expr {
        let (fused, long) = (self.fused, if short == ROW { COLUMN } else { ROW });
        let (gemms, depth) = (FusedGemm::all(fused), &fused.extents[DEPTH]);
        let passes = fused.extents[short].div_ceil(lines);
        let vector = full_vector(fused.entries[gemms[0].operands[0]].dtype);
        // Each element of the large operand is widened, and meets those of the lines, which are widened too.
        let per_term = 1 + 2 * lines + (lines + 1) * LOAD_INSTRUCTIONS as i64 / vector;
        let team = (depth / vector).minimum(i64::from(self.target.wave_width)).maximum(1);
        let instructions = depth * per_term + team * (JOIN_INSTRUCTIONS * lines);
        let sums = &fused.extents[BATCH] * &passes * &fused.extents[long];
        let units = self.target.compute_units();
        // It shares its work evenly, unless each item of a batch is too small for a workgroup of its own.
        let starts = &fused.extents[BATCH] * &passes * WAVE_CYCLES;
        LaunchCost {
            cycles: (sums * instructions / self.rates.instructions as i64 + starts) / &units,
            workgroups: units,
            bytes: &self.bytes * passes.minimum(MAX_CACHED_PASSES),
            bytes_in_flight: 2 * STEP_BYTES,
        }
        .cycles(self.target)
    }

    fn lane_blocks(&self, blocks: &LaneBlocks) -> Expr {
        let (fused, [rows, columns]) = (self.fused, blocks.sides);
        let gemms = FusedGemm::all(fused);
        let dtype = fused.entries[gemms[0].operands[0]].dtype;
        let of_operand = |(side, operand): (Side, FormulaId)| {
            let widening = f64::from(dtype != dtype.widened());
            let load = LOAD_INSTRUCTIONS / blocks.vector_width(fused, side) as f64;
            blocks.sides[side as usize] as f64 * (load + widening + self.prologue_instructions(operand))
        };
        let sums = rows * columns * gemms.len() as i64;
        let slowdown = if dtype == DType::F64 { 2 } else { 1 };
        let per_term =
            (sums * slowdown) as f64 + distinct_operands(&gemms).0.into_iter().map(of_operand).sum::<f64>();
        let lanes_per_cycle = lane_blocks::LANES as f64 / self.rates.instructions;
        let cycles = &fused.extents[DEPTH] * (per_term * lanes_per_cycle * TERMS as f64) as i64 / TERMS;
        LaunchCost {
            workgroups: blocks.count(fused).div_ceil(lane_blocks::LANES),
            bytes: self.bytes.clone(),
            bytes_in_flight: lane_blocks::LANES * (rows + columns) * VECTOR_BYTES as i64,
            cycles: cycles + sums * LOAD_INSTRUCTIONS as i64,
        }
        .cycles(self.target)
    }
}
