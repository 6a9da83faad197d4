//! The main loop of a tiled GEMM: for one tile of the result, the loop over the depth.
//!
//! Each *step* takes one shared tile of every operand from the [pipeline](super::pipeline). It has several *rounds*,
//! each as deep as one [MMA](super::mma). In a round, a wave reads a fragment for each row and each column of its
//! MMA tiles, and multiplies every pair into their accumulator:
//!
//! ```text
//!                                     right shared tile
//!                                   ┌────┬────┬─────────┐
//!                          round 0  │ b0 │ b1 │         │   │ depth
//!                          round 1  │    │    │         │   ▼
//!      left shared tile             └────┴────┴─────────┘
//!      round 0  round 1
//!     ┌────────┬────────┐           ┌─────┬─────┐
//!     │   a0   │        │           │a0·b0│a0·b1│   one wave's accumulators
//!     │   a1   │        │           │a1·b0│a1·b1│
//!     └────────┴────────┘           └─────┴─────┘
//! ```
//!
//! With sliced-K, the slices take the MMA depths of a step in turn.

use wavefuse_ir::Expr;
use wavefuse_ir::target::Matrix;

use super::halo::Halo;
use super::loader::{OperandTile, Span, can_copy_directly};
use super::mma::Side;
use super::pipeline::Pipeline;
use super::rounds::Rounds;
use super::staging::Staging;
use super::tiling::{Tiling, distinct_operands};
use super::{FusedGemm, share_of_steps};
use crate::formula::{DEPTH, FormulaId, ROW};
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::long_depth::{LongDepth, Slot, add_sums};

/// Only larger tiles than these run long enough to be worth unrolling over the stages.
const MAX_ROLLED_SUMS: i64 = 64 * 64;

pub struct MainLoop<'a, 't> {
    gemms: &'t [FusedGemm],
    tiling: Tiling,
    /// That of the tiling's taps.
    halo: Option<&'a Halo>,
    /// The batch, and the tile's number down and across.
    tile: [&'t Expr; 3],
    /// The operands that have a shared tile.
    operands: Vec<(Side, FormulaId)>,
    /// The workgroups that share the depth.
    splits: &'t Expr,
    staging: Staging,
}

impl<'a: 't, 't> MainLoop<'a, 't> {
    pub fn new(
        writer: &Writer<'_>,
        gemms: &'t [FusedGemm],
        (tiling, halo, splits): (Tiling, Option<&'a Halo>, &'t Expr),
        tile: [&'t Expr; 3],
    ) -> Self {
        let (fused, target) = (halo.map_or(writer.fused, |halo| &halo.fused), writer.code.target());
        let operands = halo.map_or_else(|| distinct_operands(gemms).0, Halo::operands);
        let is_copied = |&(side, formula): &(Side, _)| {
            target.copies_asynchronously()
                && can_copy_directly(fused, formula, [side.axis(), DEPTH], tiling.mma)
        };
        let lines = |(side, _): &(Side, _)| tiling.grid.extents()[*side as usize];
        let all_lines: i64 = operands.iter().map(lines).sum();
        let held_lines: i64 = operands.iter().filter(|operand| !is_copied(operand)).map(lines).sum();
        let staging = Staging::new(writer.fused, (&tiling, splits), [held_lines, all_lines], target);
        Self { gemms, tiling, halo, tile, operands, splits, staging }
    }

    /// Writes the loop over one split's share of the depth. Gives this lane's accumulators: for each GEMM, one for
    /// each MMA tile, row by row.
    pub fn run(&self, writer: &mut Writer<'a>, split: &Expr, long: &Option<(LongDepth, Slot)>) -> Vec<Value> {
        let (fused, grid) = (writer.fused, self.tiling.grid);
        // With one row of tiles, no other workgroup reads these columns of the right operand.
        if fused.extents[ROW].high() <= grid.extents()[0] {
            for gemm in self.gemms {
                writer.mark_operand_non_temporal(gemm.operands[1]);
            }
        }
        let (first, steps) =
            share_of_steps(&self.tiling.depth(fused).div_ceil(self.staging.step_depth), split, self.splits);
        let Some((long, slot)) = long else {
            writer.fused = self.halo.map_or(fused, |halo| &halo.fused);
            let sums = self.add_steps(writer, &first, &steps);
            writer.fused = fused;
            return sums;
        };
        let (steps, zeros) = (([&first, &steps], self.staging.step_depth / grid.slices), self.zeros(writer));
        long.through_scratch(writer, steps, (slot, zeros), &add_sums, &mut |writer, first, steps| {
            self.add_steps(writer, first, steps)
        })
    }

    fn zeros(&self, writer: &mut Writer<'_>) -> Vec<Value> {
        vec![self.tiling.mma.zeros(writer); self.gemms.len() * self.tiling.grid.mma_tiles_per_wave() as usize]
    }

    /// The pipeline that loads each distinct operand, for so many `steps` from number `first` on.
    fn pipeline(&self, writer: &mut Writer<'_>, first: &Expr, steps: &Expr) -> Pipeline {
        let (grid, [batch, tile_numbers @ ..]) = (self.tiling.grid, self.tile);
        let operand = |&(side, formula): &(Side, _)| {
            let (number, length) = (tile_numbers[side as usize].clone(), grid.extents()[side as usize]);
            let lines = Span { axis: side.axis(), number, length };
            let depth = Span { axis: DEPTH, number: first.clone(), length: self.staging.step_depth };
            let taps = self.tiling.taps.filter(|taps| taps.side == side);
            OperandTile { formula, side, batch: batch.clone(), lines, depth, is_chained: false, taps }
        };
        let operands = self.operands.iter().map(operand).collect();
        let lanes = grid.lanes(writer.code.target().wave_width);
        let stages = if self.staging.is_async {
            self.staging.stages.min(steps.high()).max(1)
        } else {
            self.staging.stages
        };
        let mut pipeline =
            Pipeline::new(writer, operands, self.tiling.mma, lanes, self.staging.is_async, stages);
        let is_large = grid.extents().iter().product::<i64>() > MAX_ROLLED_SUMS;
        pipeline.is_unrolled =
            self.tiling.mma.matrix.is_some() && is_large && !self.staging.is_async && self.halo.is_none();
        pipeline
    }

    fn rounds<'r>(&'r self, pipeline: &'r Pipeline) -> Rounds<'r> {
        let (Tiling { grid, mma, taps, .. }, (operands, pairs)) =
            (self.tiling, distinct_operands(self.gemms));
        let first_line = |side: usize| self.tile[1 + side] * grid.extents()[side];
        Rounds {
            count: taps.map_or(1, |taps| taps.count) * self.staging.step_depth / mma.depth() / grid.slices,
            tiling: self.tiling,
            loaders: &pipeline.loaders,
            halo: self.halo.map(|halo| (halo, first_line(halo.taps.side as usize))),
            sides: operands.iter().map(|(side, _)| *side).collect(),
            pairs,
        }
    }

    /// The accumulators after so many `steps`, from number `first` on. They start from zero.
    fn add_steps(&self, writer: &mut Writer<'_>, first: &Expr, steps: &Expr) -> Vec<Value> {
        let (Tiling { mma, grid, .. }, target) = (self.tiling, writer.code.target());
        let pipeline = self.pipeline(writer, first, steps);
        let (rounds, zeros) = (self.rounds(&pipeline), self.zeros(writer));
        if steps.high() > 1 && mma.is_interleaved() {
            return pipeline.run_interleaved(writer, steps, &rounds, zeros);
        }
        if !pipeline.only_copies() || mma.matrix.is_none() || steps.high() <= 1 {
            // Without a matrix instruction, or with RDNA 3's, a whole round's fragments would cost a SIMD some of its waves.
            let is_streamed =
                matches!(mma.matrix, None | Some(Matrix::WmmaReplicated)) && !target.paces_loads();
            return pipeline.run(writer, steps, zeros, |writer, [_, stage], sums| {
                mma.for_each_round(writer, rounds.count, sums, |writer, round, sums| {
                    if is_streamed {
                        return rounds.stream(writer, [stage, round], sums);
                    }
                    if mma.matrix == Some(Matrix::Wmma) && mma.is_crowded(sums.len()) {
                        return rounds.read_then_multiply(writer, [stage, round], sums);
                    }
                    let fragments = rounds.fragments(writer, [stage, round]);
                    rounds.multiply(writer, &fragments, sums);
                    // A halo's step has so many rounds that their fragments would not fit if they were read early.
                    if self.halo.is_some() {
                        writer.code.push(Statement::Boundary);
                    }
                })
            });
        }

        // The loop carries the fragments as one list, in which `ldmatrix` has given each a single value.
        let read = |writer: &mut Writer<'_>, stage: &Expr, round: &Expr| {
            rounds.fragments(writer, [stage, round]).concat().concat()
        };
        pipeline.run_reading_ahead(writer, (steps, rounds.count), zeros, read, |writer, values, sums| {
            let mut fragments = values.iter().map(|&words| vec![words]);
            let of_operand = |&side: &Side| {
                Vec::from_iter(fragments.by_ref().take(grid.mma_tiles[side as usize] as usize))
            };
            rounds.multiply(writer, &Vec::from_iter(rounds.sides.iter().map(of_operand)), sums);
        })
    }
}
