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

use wavefuse_ir::{DType, Expr, Scalar};

use super::loader::{OperandTile, Span, can_copy_directly};
use super::mma::{Fragment, Side, WaveMma};
use super::pipeline::Pipeline;
use super::tiling::{STEP_BYTES, Tiling, distinct_operands};
use super::{FusedGemm, MEDIUM_SIDE, share_of_steps};
use crate::formula::{DEPTH, ROW};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::long_depth::{LongDepth, Slot, add_sums};

/// Asynchronous copies need no registers, so their steps are longer. Fitted on an NVIDIA H200.
const ASYNC_STEP_BYTES_PER_LANE: i64 = 256;
/// An asynchronous step is short enough for this many stages to fit into shared memory.
const MIN_ASYNC_STAGES: i64 = 3;
/// The 32-bit words that `ldmatrix` gives a lane for one fragment.
const LOADED_FRAGMENT_WORDS: usize = 4;

pub struct MainLoop<'t> {
    gemms: &'t [FusedGemm],
    mma: WaveMma,
    tiling: Tiling,
    /// The batch, and the tile's number down and across.
    tile: [&'t Expr; 3],
    /// Whether the operands are copied straight to shared memory, and not through registers.
    is_async: bool,
    step_depth: i64,
}

impl<'t> MainLoop<'t> {
    pub fn new(
        writer: &Writer<'_>,
        gemms: &'t [FusedGemm],
        mma: WaveMma,
        tiling: Tiling,
        tile: [&'t Expr; 3],
    ) -> Self {
        let (fused, target, (operands, _)) = (writer.fused, writer.code.target(), distinct_operands(gemms));
        let is_async = target.copies_asynchronously()
            && operands
                .iter()
                .all(|&(side, formula)| can_copy_directly(fused, formula, [side.axis(), DEPTH], mma));
        let step_bytes = if is_async {
            let wanted = ASYNC_STEP_BYTES_PER_LANE * tiling.grid.lanes(target.wave_width);
            wanted.clamp(2 * STEP_BYTES, i64::from(target.shared_bytes) / MIN_ASYNC_STAGES)
        } else {
            STEP_BYTES
        };
        Self { gemms, mma, tiling, tile, is_async, step_depth: tiling.step_depth(fused, mma, step_bytes) }
    }

    /// Writes the loop over one split's share of the depth. Gives this lane's accumulators: for each GEMM, one for
    /// each MMA tile, row by row.
    pub fn run(&self, writer: &mut Writer<'_>, split: &Expr, long: &Option<(LongDepth, Slot)>) -> Vec<Value> {
        let (fused, Tiling { grid, splits, .. }) = (writer.fused, self.tiling);
        // With one row of tiles, no other workgroup reads these columns of the right operand.
        if fused.extents[ROW].high() <= grid.extents()[0] {
            for gemm in self.gemms {
                writer.mark_operand_non_temporal(gemm.operands[1]);
            }
        }
        let (first, steps) = share_of_steps(&fused.extents[DEPTH].div_ceil(self.step_depth), split, splits);
        let Some((long, slot)) = long else { return self.add_steps(writer, &first, &steps) };
        let (steps, zeros) = (([&first, &steps], self.step_depth / grid.slices), self.zeros(writer));
        long.through_scratch(writer, steps, (slot, zeros), &add_sums, &mut |writer, first, steps| {
            self.add_steps(writer, first, steps)
        })
    }

    fn zeros(&self, writer: &mut Writer<'_>) -> Vec<Value> {
        vec![self.mma.zeros(writer); self.gemms.len() * self.tiling.grid.mma_tiles_per_wave() as usize]
    }

    /// The pipeline that loads each distinct operand, from step `first` on.
    fn pipeline(&self, writer: &mut Writer<'_>, first: &Expr) -> Pipeline {
        let (grid, [batch, tile_numbers @ ..]) = (self.tiling.grid, self.tile);
        let operand = |(side, formula): (Side, _)| {
            let (number, length) = (tile_numbers[side as usize].clone(), grid.extents()[side as usize]);
            let lines = Span { axis: side.axis(), number, length };
            let depth = Span { axis: DEPTH, number: first.clone(), length: self.step_depth };
            OperandTile { formula, side, batch: batch.clone(), lines, depth, is_chained: false }
        };
        let operands = distinct_operands(self.gemms).0.into_iter().map(operand).collect();
        let lanes = grid.lanes(writer.code.target().wave_width);
        let mut pipeline = Pipeline::new(writer, operands, self.mma, lanes, self.is_async);
        // Only the large tiles run long enough to be worth twice the code.
        let is_large = grid.extents().iter().product::<i64>() > MEDIUM_SIDE * MEDIUM_SIDE;
        pipeline.is_unrolled = self.mma.matrix.is_some() && is_large;
        pipeline
    }

    /// The accumulators after so many `steps`, from number `first` on. They start from zero.
    fn add_steps(&self, writer: &mut Writer<'_>, first: &Expr, steps: &Expr) -> Vec<Value> {
        let (mma, grid, (operands, pairs)) = (self.mma, self.tiling.grid, distinct_operands(self.gemms));
        let (pipeline, slice) = (self.pipeline(writer, first), grid.own_slice(writer));
        let read_fragments = |writer: &mut Writer<'_>, stage: &Expr, round: &Expr| {
            let depth = (round * grid.slices + &slice) * mma.depth();
            Vec::from_iter(
                pipeline.loaders.iter().map(|loader| loader.fragments(writer, &grid, [stage, &depth])),
            )
        };
        let multiply = |writer: &mut Writer<'_>, fragments: &[Vec<Fragment>], sums: &mut [Value]| {
            for ([left, right], sums) in pairs.iter().zip(sums.chunks_mut(grid.mma_tiles_per_wave() as usize))
            {
                mma.multiply_all(writer, [&fragments[*left], &fragments[*right]], sums);
            }
        };
        let (zeros, rounds) = (self.zeros(writer), self.step_depth / mma.depth() / grid.slices);
        if !self.is_async || mma.matrix.is_none() {
            return pipeline.run(writer, steps, zeros, |writer, [_, stage], sums| {
                mma.for_each_round(writer, rounds, sums, |writer, round, sums| {
                    let fragments = read_fragments(writer, stage, round);
                    multiply(writer, &fragments, sums);
                })
            });
        }

        // Asynchronous copies leave registers free, so the fragments are double-buffered too. Each round reads its
        // own and multiplies those of the round before, even across a step's barrier. The loop carries them behind
        // the accumulators. They start as zeros, which add nothing, and the last are multiplied after the loop.
        let accumulator_count = zeros.len();
        let zero_fragment = writer.constant(Scalar::zero(DType::U32), LOADED_FRAGMENT_WORDS);
        let counts = Vec::from_iter(operands.iter().map(|&(side, _)| grid.mma_tiles[side as usize] as usize));
        let take_fragments = |carried: &mut Vec<Value>| {
            let mut fragments = carried.split_off(accumulator_count).into_iter().map(|words| vec![words]);
            Vec::from_iter(counts.iter().map(|&count| Vec::from_iter(fragments.by_ref().take(count))))
        };
        let initial = [zeros, vec![zero_fragment; counts.iter().sum()]].concat();
        let mut sums = pipeline.run(writer, steps, initial, |writer, [_, stage], mut sums| {
            let mut pending = take_fragments(&mut sums);
            for round in 0..rounds {
                let next = read_fragments(writer, stage, &round.into());
                multiply(writer, &pending, &mut sums);
                pending = next;
            }
            [sums, pending.concat().concat()].concat()
        });
        let pending = take_fragments(&mut sums);
        multiply(writer, &pending, &mut sums);
        sums
    }
}
