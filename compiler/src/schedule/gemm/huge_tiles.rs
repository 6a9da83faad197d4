//! The tiles beyond 128 by 128, for the AMD chips on which that asks as much of the caches and of shared memory as of the
//! matrix unit. All of them have eight waves.

use wavefuse_ir::Target;
use wavefuse_ir::target::Matrix;

use super::mma::{MMA_SIDE, WaveMma};
use super::tiling::Tiling;
use crate::formula::{COLUMN, DEPTH, Fused, ROW};

/// It takes all of CDNA's shared memory.
const HUGE: [i64; 2] = [256, 256];
/// That is cut to each of these sides, one of which may fill the chip in fewer rounds of workgroups.
const CUT_SIDES: [[i64; 2]; 5] = [HUGE, [256, 192], [192, 256], [192, 192], [128, 256]];
/// The largest that RDNA 4's registers hold.
const TALL: [i64; 2] = [256, 128];
/// These are for results that give each unit a little more than one tile of 128 by 128, and so would take two rounds.
const MIDDLING_SIDES: [[i64; 2]; 2] = [[192, 128], [128, 192]];
/// With fewer columns or a shorter depth, they gain too little to be worth a kernel.
const MIN_COLUMNS: i64 = 128;
const MIN_DEPTH: i64 = 256;

/// Those that may suit a group. With symbolic sizes there is only the largest: the others serve a narrow range of sizes,
/// and each would add a tenth to the time that a model takes to compile.
pub fn tilings(fused: &Fused, mma: WaveMma, target: &Target) -> Vec<Tiling> {
    let tiling = |sides| Tiling::new(fused, mma, (sides, 1), None, target);
    if fused.extents[COLUMN].high() < MIN_COLUMNS || fused.extents[DEPTH].high() < MIN_DEPTH {
        return Vec::new();
    }
    if mma.matrix == Some(Matrix::Wmma) {
        return vec![tiling(TALL)];
    }
    if !mma.is_interleaved() || mma.dtype.bytes() > 2 {
        return Vec::new();
    }
    // Lanes that transpose blocks in their registers share only a power of two of lines evenly. They also need more
    // addresses, for which the whole tile leaves no room.
    let is_transposed = [ROW, COLUMN].map(|axis| fused.is_denser_along(axis, DEPTH));
    let fits = |sides: &[i64; 2]| {
        (0..2).all(|side| !is_transposed[side] || sides[side].count_ones() == 1)
            && (*sides != HUGE || is_transposed == [false; 2])
    };
    let (huge, tall) = (tiling(HUGE), tiling(TALL));
    let largest = CUT_SIDES.into_iter().filter(fits).map(|sides| cut_to(huge, sides)).chain([tall]);
    let middling = MIDDLING_SIDES.into_iter().zip([tall, huge]).filter(|(sides, _)| fits(sides));
    let middling = middling.map(|(sides, whole)| cut_to(whole, sides));
    if fused.extents.iter().any(|extent| extent.as_constant().is_none()) {
        return largest.take(1).collect();
    }
    let is_one_round = |tiling: &Tiling| tiling.tiles(fused).high() <= target.compute_units().high();
    largest.chain(middling.filter(is_one_round)).collect()
}

/// A tiling with the same waves, and at most these sides.
fn cut_to(mut tiling: Tiling, sides: [i64; 2]) -> Tiling {
    let grid = &mut tiling.grid;
    grid.mma_tiles =
        [0, 1].map(|side| grid.mma_tiles[side].min(sides[side] / (grid.waves[side] * MMA_SIDE)).max(1));
    tiling
}
