//! Chooses how deep a step of the main loop is, and how many stages its [pipeline](super::pipeline) has.
//!
//! The constants for asynchronous copies were fitted on an NVIDIA H100.

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{Expr, Target};

use super::FusedGemm;
use super::loader::source::Source;
use super::pipeline::DOUBLE_BUFFERED;
use super::tiling::{STEP_BYTES, Tiling, distinct_operands};
use crate::formula::{DEPTH, Fused};
use crate::schedule::index::full_vector;

/// What a lane may hold of plain operands, with one stage: 32 registers. That gives most tiles of 16-bit operands a whole
/// cache line of each line in a step.
const PLAIN_STEP_BYTES_PER_LANE: i64 = 128;
/// RDNA 4 has room for more, as its fragments are neither replicated nor read ahead.
const WMMA_STEP_BYTES_PER_LANE: i64 = 192;
/// Asynchronous copies need no registers, so their steps are longer.
const ASYNC_STEP_BYTES_PER_LANE: i64 = 288;
/// Their usual stages. A further one leaves room for fewer workgroups, so it only pays where those are few anyway.
const USUAL_STAGES: i64 = 3;
const DEEP_STAGES: i64 = 4;
/// The rows of a shared tile that is not swizzled are padded, by at most one part in so many.
const PADDING_PARTS: i64 = 6;

#[derive(Clone, Copy)]
pub struct Staging {
    pub step_depth: i64,
    pub stages: i64,
    /// Whether some operand is copied straight to shared memory, and not through registers.
    pub is_async: bool,
}

impl Staging {
    /// For a tiling with so many `splits`. Of its operands' `lines`, so many are `held` in registers on their way.
    pub fn new(
        fused: &Fused,
        (tiling, splits): (&Tiling, &Expr),
        [held, lines]: [i64; 2],
        target: &Target,
    ) -> Self {
        if !target.copies_asynchronously() {
            let is_deep = tiling.mma.matrix.is_some() && !fused.is_fallback() && has_plain_operands(fused);
            let per_lane = match tiling.mma.matrix {
                _ if !is_deep => 0,
                Some(Matrix::Wmma) => WMMA_STEP_BYTES_PER_LANE,
                _ => PLAIN_STEP_BYTES_PER_LANE,
            };
            let step_bytes = (per_lane * tiling.grid.lanes(target.wave_width)).max(STEP_BYTES);
            return Self { step_depth: tiling.step_depth(fused, step_bytes), stages: 1, is_async: false };
        }
        if held == lines {
            return Self {
                step_depth: tiling.step_depth(fused, STEP_BYTES),
                stages: DOUBLE_BUFFERED,
                is_async: false,
            };
        }
        let shared_bytes = i64::from(target.shared_bytes);
        let wanted = ASYNC_STEP_BYTES_PER_LANE * tiling.grid.lanes(target.wave_width);
        // The tiles that pass through registers are no larger than if all did.
        let step_bytes =
            wanted.clamp(2 * STEP_BYTES, shared_bytes / USUAL_STAGES).min(STEP_BYTES * lines / held.max(1));
        let step_depth = tiling.step_depth(fused, step_bytes);

        let mut stage_bytes = tiling.step_bytes(step_depth);
        if tiling.grid.extents().iter().any(|side| side.count_ones() > 1) {
            stage_bytes += stage_bytes / PADDING_PARTS;
        }
        let resident = shared_bytes / (DEEP_STAGES * stage_bytes);
        let has_few_workgroups =
            (tiling.tiles(fused) * splits).high() <= resident * target.compute_units().high();
        // A sliced tile is for a small result, whatever the symbols turn out to be.
        let stages = if has_few_workgroups || tiling.grid.slices > 1 { DEEP_STAGES } else { USUAL_STAGES };
        Self {
            step_depth,
            stages: stages.min(shared_bytes / stage_bytes).max(DOUBLE_BUFFERED),
            is_async: true,
        }
    }
}

/// Whether all operands are views of memory, with or without padding, that are read in full vectors.
pub fn has_plain_operands(fused: &Fused) -> bool {
    let widths = fused.by_width();
    let fused = super::fullest(&widths);
    distinct_operands(&FusedGemm::all(fused)).0.into_iter().all(|(side, operand)| {
        let inner = if fused.is_denser_along(side.axis(), DEPTH) { side.axis() } else { DEPTH };
        Source::of(fused, operand, inner)
            .is_some_and(|it| it.width == full_vector(fused.entries[operand].dtype))
    })
}
