//! The patch of a map's output that one lane takes, and how the lanes of a workgroup lie beside each other.
//!
//! In a stencil, the points of a patch share their loads and intermediate results. In a transpose, a patch is
//! a vector long along two axes, so it is read in rows and written in columns.

use wavefuse_ir::{Expr, Target};

use crate::formula::patch::MapAxes;
use crate::formula::sharing::indices;
use crate::formula::vectors::fitting_width;
use crate::schedule::index::full_vector;
use crate::schedule::{WORKGROUP_LANES, Writer, power_above, power_below, vector_width};

/// So many lanes side by side cover a 128-byte cache line with full vectors.
const CACHE_LINE_LANES: i64 = 8;
/// Enough for the patch of a 16-bit transpose, which is 8 by 8. All its points are in registers at once.
const MAX_TRANSPOSED_POINTS: i64 = 64;

#[derive(Clone)]
pub struct Patch {
    /// Its extent along each of the map's axes.
    pub sides: Vec<i64>,
    /// If a workgroup's patches make a block: each axis, with how many lanes lie along it. Neighbouring lanes differ
    /// in the first. Otherwise the lanes take the patches in the output's order, which leaves none idle.
    pub block: Option<Vec<(usize, i64)>>,
}

impl Patch {
    /// The patch that transposes in registers a tensor of this read, whose memory runs along `axis`. There is none
    /// unless both axes are whole numbers of vectors.
    pub fn transposing(axes: &MapAxes<'_>, target: &Target, read: usize, axis: usize) -> Option<Patch> {
        let (last, mut sides) = (axes.last(), vec![1; axes.extents.len()]);
        (sides[axis], sides[last]) =
            (full_vector(axes.fused.reads[read].dtype), vector_width(axes.fused, target));
        while sides[axis] * sides[last] > MAX_TRANSPOSED_POINTS {
            let longer = if sides[axis] > sides[last] { axis } else { last };
            sides[longer] /= 2;
        }
        let is_whole = |axis: usize| {
            let (extent, side) = (&axes.extents[axis], sides[axis]);
            extent.high() >= side && (target.unaligned_vectors() || fitting_width(side, extent) == side)
        };
        // Neighbouring lanes write a cache line of an output row, and the rest of the wave takes the next rows.
        let first_lanes = if sides[last] > 2 { CACHE_LINE_LANES } else { 2 * CACHE_LINE_LANES };
        let is_possible = axis != last && is_whole(axis) && is_whole(last);
        is_possible.then(|| Patch { sides, block: None }.in_blocks(axes, first_lanes, axis))
    }

    pub fn name(&self) -> String {
        let sides = Vec::from_iter(self.sides.iter().map(i64::to_string)).join("x");
        format!("{}-{sides}", if self.block.is_some() { "blocked-patch" } else { "patch" })
    }

    pub fn points(&self) -> i64 {
        self.sides.iter().product()
    }

    /// The patches along each axis.
    pub fn counts(&self, extents: &[Expr]) -> Vec<Expr> {
        extents.iter().zip(&self.sides).map(|(extent, &side)| extent.div_ceil(side)).collect()
    }

    /// How many of its points in a row are neighbours in the output. That is more than its last side if it takes
    /// whole rows.
    pub fn run(&self, extents: &[Expr]) -> i64 {
        let partial = (0..extents.len()).rfind(|&axis| extents[axis] != self.sides[axis].into());
        self.sides[partial.unwrap_or(0)..].iter().product()
    }

    /// The first index of the patch that has these numbers along the axes. The last is moved back to fit.
    pub fn origin(&self, writer: &mut Writer<'_>, extents: &[Expr], numbers: &[Expr]) -> Vec<Expr> {
        let along = |((extent, &side), number): ((&Expr, &i64), &Expr)| {
            // Counted in steps that divide the extent, so that the alignment stays known.
            let step = origin_step(extent, side);
            let last = (extent - side) / step;
            writer.named(&(number * (side / step)).minimum(&last), &(last + 1)) * step
        };
        extents.iter().zip(&self.sides).zip(numbers).map(along).collect()
    }

    /// The index of each of its points, the last axis fastest.
    pub fn indices(&self, origin: &[Expr]) -> Vec<Vec<Expr>> {
        let index =
            |steps: &Vec<i64>| Vec::from_iter(origin.iter().zip(steps).map(|(start, &step)| start + step));
        indices(&self.sides).iter().map(index).collect()
    }

    /// This is 0 or more if it fits into the output.
    pub fn room(&self, extents: &[Expr]) -> Expr {
        extents
            .iter()
            .zip(&self.sides)
            .fold(0.into(), |least: Expr, (extent, &side)| least.minimum(extent - side))
    }

    /// Puts up to `first` lanes along the last axis, then as many as it has patches for along `across`, and
    /// the rest wherever there is room.
    pub fn in_blocks(self, axes: &MapAxes<'_>, first: i64, across: usize) -> Patch {
        let (last, counts) = (axes.last(), self.counts(&axes.extents));
        let others = (0..last).rev().filter(|&axis| axis != across);
        let mut block = Vec::from_iter([last, across].into_iter().chain(others).map(|axis| (axis, 1)));
        let turns = [(0, first), (1, WORKGROUP_LANES)].into_iter();
        for (place, most) in turns.chain((0..=last).map(|place| (place, WORKGROUP_LANES))) {
            let free = WORKGROUP_LANES / block.iter().map(|&(_, lanes)| lanes).product::<i64>();
            let (axis, lanes) = block[place];
            let patches = counts[axis].high().min(1 << 20);
            // At least three quarters of the lanes along an axis should have a patch.
            let is_full = |lanes: i64| 4 * patches >= 3 * ((patches + lanes - 1) / lanes * lanes);
            let mut wanted = power_above(patches).min(power_below(most)).min(lanes * free);
            while wanted > lanes.max(CACHE_LINE_LANES) && !is_full(wanted) {
                wanted /= 2;
            }
            block[place].1 = wanted.max(lanes);
        }
        Patch { block: Some(block), ..self }
    }
}

/// What the first position of every patch along an axis is a multiple of. The last patch is moved back to fit.
pub fn origin_step(extent: &Expr, side: i64) -> i64 {
    if extent.is_multiple_of(side) { side } else { fitting_width(1 << side.trailing_zeros(), extent) }
}
