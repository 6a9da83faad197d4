//! The registers and the shared memory that a tile takes, and how much of those it may take.

use wavefuse_ir::Target;
use wavefuse_ir::target::Matrix;

use super::{Steps, Tile, WAVES};
use crate::schedule::attention::Attention;
use crate::schedule::attention::online_softmax::Statistics;
use crate::schedule::gemm::mma::MMA_SIDE;
use crate::schedule::gemm::shared_tile::SharedTile;
use crate::schedule::gemm::wave_grid::WaveGrid;
use crate::schedule::long_depth::LongDepth;

/// Of a lane's 256 registers, those for the tile. The rest hold addresses and the fragments of keys and values.
const TILE_REGISTERS: i64 = 176;
/// A back end that [paces its loads](Target::paces_loads) needs fewer of those, and fewer again with one band, which
/// has half as many rows to keep track of. That leaves room for the queries of a head of 256.
const TILE_REGISTERS_IF_PACED: i64 = 192;
const ONE_BAND_REGISTERS_IF_PACED: i64 = 208;
/// A tile leaves so many more free for the exponentials of a long step, or for a loop over the blocks of a long depth.
const RESERVED_REGISTERS: i64 = 16;
/// The same for a fallback, which also has addresses of 64 bits.
const FALLBACK_REGISTERS: i64 = 48;
/// The keys and values on their way take no more, as transposing them needs registers too.
const MAX_LOADED_REGISTERS: i64 = 64;
const WORD_BYTES: i64 = 4;

impl Tile {
    /// Whether the chip has room for it.
    pub(super) fn fits(&self, attention: &Attention<'_>, may_split: bool, target: &Target) -> bool {
        self.registers(target) <= self.register_limit(attention, target)
            && self.loaded_registers(target) <= MAX_LOADED_REGISTERS
            && self.shared_bytes(attention, may_split) <= target.shared_bytes.into()
    }

    /// Whether shared memory has room for two waves on each SIMD, or need not have.
    pub fn leaves_two_waves(&self, attention: &Attention<'_>, may_split: bool, target: &Target) -> bool {
        // Chips with narrow waves have twice the shared memory for four SIMDs, or more, which is room enough.
        let has_room_anyway = target.wave_width == 32;
        // Slices wait for memory, which the bytes in flight hide, however few waves they belong to.
        let is_sliced = self.grid.slices > 1;
        let workgroups = i64::from(target.shared_bytes) / self.shared_bytes(attention, may_split);
        has_room_anyway || is_sliced || workgroups * self.grid.wave_count() >= 2 * WAVES
    }

    fn bytes_of(&self, rows: i64, columns: i64) -> i64 {
        SharedTile::bytes(self.mma.dtype, [1, rows, columns])
    }

    /// The keys and values of one step.
    pub(super) fn stage_bytes(&self) -> i64 {
        let (keys, [_, width]) = (self.step_keys(), self.grid.extents());
        // Either may lie in shared memory with its lines along the rows or along the columns.
        let either_way = |length: i64| self.bytes_of(keys, length).max(self.bytes_of(length, keys));
        either_way(self.head_length) + either_way(width)
    }

    fn query_bytes(&self) -> i64 {
        SharedTile::bytes(self.query_mma.dtype, [1, self.grid.extents()[0], self.head_length])
    }

    /// The shared memory that the main loop uses.
    pub(super) fn loop_bytes(&self) -> i64 {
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

    /// The registers of a lane's output, scores and queries, and of the keys and values on their way.
    fn registers(&self, target: &Target) -> i64 {
        let ([bands, across], wave_width) = (self.grid.mma_tiles, i64::from(target.wave_width));
        let accumulators = bands * (across + self.wave_keys / MMA_SIDE) * self.mma.sums() as i64;
        let copies = if self.mma.matrix == Some(Matrix::WmmaReplicated) { 2 } else { 1 };
        let query_bytes =
            copies * bands * MMA_SIDE * self.head_length * self.mma.dtype.bytes() as i64 / wave_width;
        let kept_bytes = if self.keeps_queries { query_bytes } else { 0 };
        accumulators + kept_bytes / WORD_BYTES + self.loaded_registers(target)
    }

    fn loaded_registers(&self, target: &Target) -> i64 {
        if self.is_async { 0 } else { self.stage_bytes() / self.grid.lanes(target.wave_width) / WORD_BYTES }
    }

    /// The most that [`Self::registers`] may be.
    fn register_limit(&self, attention: &Attention<'_>, target: &Target) -> i64 {
        let is_long = self.steps == Steps::Long;
        if target.paces_loads() {
            let all = if self.grid.mma_tiles[0] == 1 {
                ONE_BAND_REGISTERS_IF_PACED
            } else {
                TILE_REGISTERS_IF_PACED
            };
            return all - i64::from(is_long) * RESERVED_REGISTERS;
        }
        if attention.fused.is_fallback() {
            return TILE_REGISTERS - FALLBACK_REGISTERS;
        }
        let has_outer_loop = LongDepth::of(attention.fused).is_some() && self.grid.slices == 1;
        TILE_REGISTERS - i64::from(is_long || has_outer_loop) * RESERVED_REGISTERS
    }
}
