//! Fits a tile to a product's extents, and to the chip's registers and shared memory.

use std::fmt;

use wavefuse_ir::{Expr, Target};

use super::ENOUGH_WORKGROUPS;
use super::drain::Waves;
use super::outlet::Product;
use super::unit::{SIDE, Side, Unit};
use crate::formula::{COLUMN, DEPTH, Entry, Formula, FormulaId, Fused, ROW, position_or_push};
use crate::schedule::long_depth::LongDepth;
use crate::schedule::{power_above, power_within};

/// One slab of every operand, where that waits in registers on its way. Two copies of it leave room for a
/// second workgroup in AMD's 64 KiB.
pub const STEP_BYTES: i64 = 16 << 10;
const MAX_LANES: i64 = 256;

#[derive(Clone, Copy)]
pub struct Tiling {
    pub waves: Waves,
    /// The workgroups that share the depth.
    pub splits: i64,
    /// The bytes of all operands at one position of the depth.
    pub slice_bytes: i64,
}

/// The distinct operands of some products, and which two each product has.
pub fn distinct_operands(products: &[Product]) -> (Vec<(Side, FormulaId)>, Vec<[usize; 2]>) {
    let mut operands = Vec::new();
    let pair = |&Product { operands: [left, right], .. }: &Product| {
        [(Side::Left, left), (Side::Right, right)].map(|operand| position_or_push(&mut operands, operand))
    };
    let pairs = products.iter().map(pair).collect();
    (operands, pairs)
}

impl Tiling {
    /// One of no more than this size, with up to `parts` waves along the depth.
    pub fn new(
        fused: &Fused,
        products: &[Product],
        unit: Unit,
        tile: [i64; 2],
        parts: i64,
        target: &Target,
    ) -> Self {
        let fit = |axis: usize, side: i64| covering(&fused.extents[axis], side).max(SIDE) / SIDE;
        let parts = parts.min(covering(&fused.extents[DEPTH], 1024) / unit.depth()).max(1);
        let mut waves = Waves { counts: [1, 1, parts], units: [fit(ROW, tile[0]), fit(COLUMN, tile[1])] };
        let unit_words = (products.len() * unit.sums() * unit.dtype.widened().bytes() / 4) as i64;
        let (operands, _) = distinct_operands(products);
        let is_lean =
            operands.len() == 2 && is_lean(fused, &operands, tile) && LongDepth::of(fused).is_none();
        loop {
            let lines: i64 = operands.iter().map(|&(side, _)| waves.extents()[side as usize]).sum();
            let slice_bytes = lines * unit.dtype.bytes() as i64;
            let fits_shared = 2 * slice_bytes * unit.least_slab_depth().max(waves.counts[2] * unit.depth())
                <= target.shared_bytes.into();
            let ([down, across], count) = (waves.units, waves.counts.iter().product::<i64>());
            if fits_shared
                && (down * across == 1
                    || (count >= 4 && down * across * unit_words <= unit.sum_registers(is_lean)))
            {
                return Self { waves, splits: 1, slice_bytes };
            }
            if down * across == 1 {
                waves.counts[2] /= 2;
                continue;
            }
            // The longer side goes to more waves if there may be more, and otherwise the tile shrinks.
            let side = usize::from(across >= down);
            waves.units[side] /= 2;
            if fits_shared && waves.lanes(target.wave_width) < MAX_LANES {
                waves.counts[side] *= 2;
            }
        }
    }

    /// With the depth split among enough workgroups to fill a chip, if each still has the work to make a
    /// second launch pay.
    pub fn split(self, fused: &Fused, tiles: &Expr) -> Self {
        let steps = fused.extents[DEPTH].estimate() * self.slice_bytes as f64 / STEP_BYTES as f64;
        let wanted = f64::min(ENOUGH_WORKGROUPS as f64 / tiles.estimate(), steps / 2.0);
        Self { splits: if steps >= 16.0 { power_within(wanted, 32) } else { 1 }, ..self }
    }

    /// The depth of a slab, if one of each operand may take so many bytes.
    pub fn depth(&self, fused: &Fused, unit: Unit, step_bytes: i64) -> i64 {
        let parts = self.waves.counts[2];
        // Without matrix instructions a step is long as it is, and its code grows with the depth.
        let line_bytes = if unit.matrix.is_some() { 128 } else { 64 };
        let most = covering(&fused.extents[DEPTH], parts * line_bytes / unit.dtype.bytes() as i64);
        power_within((step_bytes / self.slice_bytes) as f64, most)
            .max(parts * unit.depth())
            .max(unit.least_slab_depth())
    }
}

/// The least power of two that an extent cannot exceed, or `most`.
fn covering(extent: &Expr, most: i64) -> i64 {
    power_above(extent.high().min(most))
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.waves.extents();
        write!(f, "{rows}x{columns}")?;
        if self.splits > 1 { write!(f, "/{}", self.splits) } else { Ok(()) }
    }
}

/// Whether the loop needs no registers for edges, prologues or long addresses.
fn is_lean(fused: &Fused, operands: &[(Side, FormulaId)], [rows, columns]: [i64; 2]) -> bool {
    let is_whole = |(axis, side): (usize, i64)| {
        fused.extents[axis].as_constant().is_some_and(|extent| extent > side && extent % side == 0)
    };
    let is_strided = |&(_, formula): &(Side, FormulaId)| match &fused.entries[formula] {
        Entry { formula: Formula::Load { offset, .. }, dtype, .. } => {
            offset.size() <= 3 && offset.high() < 1 << 28 && dtype.bytes() > 1
        }
        _ => false,
    };
    [(ROW, rows), (COLUMN, columns), (DEPTH, 64)].into_iter().all(is_whole) && operands.iter().all(is_strided)
}
