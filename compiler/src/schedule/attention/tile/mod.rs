//! FlashAttention's tile: how a workgroup's waves share the queries and keys, and where those are held.
//!
//! A lane holds its part of the output and of one step's scores, and if there is room the fragments of its queries.
//! Shared memory holds the stages of keys and values, and the queries if the registers do not. [`footprint`] counts
//! both, and [`fit`] finds the best tile that the chip has room for.

mod fit;
mod footprint;

use wavefuse_ir::DType;

use super::Attention;
use crate::formula::DEPTH;
use crate::schedule::gemm::mma::WaveMma;
use crate::schedule::gemm::wave_grid::WaveGrid;

/// The waves of a workgroup, one for each SIMD unit of a compute unit.
pub(super) const WAVES: i64 = 4;
/// The most keys that a wave usually takes in a step.
pub(super) const MAX_WAVE_KEYS: i64 = 64;
/// What a step costs beside its keys, as a number of keys: its barriers, and the work on each row's maximum.
pub(super) const STEP_COST_IN_KEYS: i64 = 12;
/// A lane's first step always corrects, so a lazy softmax gains only from so many steps on.
const MIN_LAZY_STEPS: i64 = 3;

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
    /// For a small number of keys. A workgroup then waits more than it works, so this leaves room for many. Its short
    /// steps also waste few keys in the last.
    Short,
    /// Through registers, even where there are asynchronous copies, as only loads can be non-temporal. Keys that are
    /// read once then leave the cache's contents alone.
    Streamed,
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
    /// Its rows and the keys of a step, and its waves if they are not the usual ones.
    pub fn name(&self) -> String {
        let size = format!("{}x{}", self.grid.extents()[0], self.step_keys());
        match self.grid {
            _ if self.steps == Steps::Streamed => format!("{size}-streamed"),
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

    /// The type in which the epilogue stages the output: the result's, unless parts of it are still to be added.
    pub fn staged_dtype(&self, attention: &Attention<'_>, is_split: bool) -> DType {
        if is_split || self.grid.slices > 1 {
            DType::F32
        } else {
            attention.fused.entries[attention.gemms[1].formula].dtype
        }
    }
}
