//! Searches for the sides of a patch, by an estimate of what a wave spends on each point of the output.
//!
//! The estimate counts issue slots: instructions, the cache lines that each load touches, and the sectors that each
//! store does. So it finds vectors along the channels of an NHWC image, tall narrow patches in the small ragged planes
//! of an NCHW one, and sides that tile 7 or 14 without overlap.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use wavefuse_ir::index::element_count;
use wavefuse_ir::{DType, Expr, Target};

use super::config::{Patch, origin_step};
use crate::formula::patch::{MAX_INSTRUCTIONS, MapAxes};
use crate::formula::sharing::{indices, sample};
use crate::formula::vectors::fitting_width;
use crate::formula::{Entry, Formula, Fused};
use crate::schedule::index::full_vector;

/// A slot issues one instruction for so many lanes.
const SLOT_LANES: f64 = 32.0;
const CACHE_LINE_BYTES: i64 = 128;
/// The least that a store moves to the second-level cache.
const SECTOR_BYTES: i64 = 32;
/// The first-level cache serves a line in four slots, of which about half overlap with other instructions.
const LINE_SLOTS: f64 = 2.0;
/// The same for a sector that is stored, which takes about as long as it would in memory.
const SECTOR_SLOTS: f64 = 8.0;
/// A load or store, and its address.
const ACCESS_SLOTS: f64 = 3.0;
/// What a load from a padded tensor costs besides: its condition, and keeping its address inside.
const PADDED_SLOTS: f64 = 2.0;
/// What each register that is loaded costs, by leaving room for fewer waves.
const REGISTER_SLOTS: f64 = 2.0;
/// What a lane spends on finding its patch, and on waiting for its loads.
const LANE_SLOTS: f64 = 100.0;
/// A larger patch costs registers, so it must leave no more than this share of the estimate.
const LEAST_GAIN: f64 = 0.98;
/// The longest side. Along a free axis of an image it is less, as that may be as short as 7.
const MAX_SIDE: i64 = 16;
const MAX_FREE_IMAGE_SIDE: i64 = 4;
/// The waves whose accesses are counted. One alone may be lucky in how it meets the cache's lines.
const SAMPLED_WAVES: [i64; 3] = [0, 1, 5];
/// Stand for the symbols in the estimate. They are primes, so that no side seems to tile them.
const TYPICAL_IMAGE_EXTENT: i64 = 59;
const TYPICAL_EXTENT: i64 = 1019;

pub struct PatchSearch<'a> {
    axes: &'a MapAxes<'a>,
    target: &'a Target,
    /// The map at typical sizes, and its extents there.
    typical: Fused,
    extents: Vec<Expr>,
    is_image: bool,
    periods: Vec<i64>,
}

/// The patches of a few waves, at typical sizes.
struct Waves<'a> {
    axes: MapAxes<'a>,
    patch: &'a Patch,
    /// For each wave, the position at which each lane's patch starts.
    starts: Vec<Vec<i64>>,
    /// All the points of the first lane's patch.
    points: Vec<Vec<i64>>,
}

impl Waves<'_> {
    /// The mean of a count for each wave's starts, as the part of it that falls to the lanes of one slot.
    fn share_of(&self, count: impl Fn(&[i64]) -> i64) -> f64 {
        let total: i64 = self.starts.iter().map(|starts| count(starts)).sum();
        total as f64 * SLOT_LANES / self.starts.iter().map(Vec::len).sum::<usize>() as f64
    }
}

impl<'a> PatchSearch<'a> {
    pub fn new(axes: &'a MapAxes<'a>, target: &'a Target) -> Self {
        let shapes = axes.fused.reads.iter().flat_map(|ty| &ty.shape);
        let symbols = shapes.chain(&axes.extents).flat_map(Expr::symbols);
        let is_image = axes.is_image();
        let extent = if is_image { TYPICAL_IMAGE_EXTENT } else { TYPICAL_EXTENT };
        let values = BTreeMap::from_iter(symbols.map(|name| (name, Expr::from(extent))));
        let extents = axes.extents.iter().map(|extent| extent.with_symbols(&values).maximum(1)).collect();
        Self {
            axes,
            target,
            typical: axes.fused.with_symbols(&values),
            extents,
            is_image,
            periods: axes.periods(),
        }
    }

    /// The best patch of up to `most` points for each length of its last side, the best of those first. It has
    /// one point along the axes before `first_axis`.
    pub fn ranked(&self, most: i64, first_axis: usize) -> Vec<Patch> {
        let last = self.axes.last();
        let extent = &self.axes.extents[last];
        let is_free = extent.as_constant().is_none() && !extent.is_multiple_of(MAX_FREE_IMAGE_SIDE);
        let longest = if is_free && self.is_image { MAX_FREE_IMAGE_SIDE } else { extent.high() };
        let whole_row = extent.as_constant().filter(|&extent| extent <= MAX_SIDE && extent.count_ones() > 1);
        let rows = (0..=MAX_SIDE.ilog2()).map(|bits| 1 << bits).chain(whole_row);
        let rows = rows.filter(|&row| row <= most.min(longest));
        let mut found = Vec::from_iter(rows.filter_map(|row| {
            let mut sides = vec![1; last + 1];
            sides[last] = row;
            self.grown(Patch { sides, block: None }, most, first_axis)
        }));
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
        found.into_iter().map(|(_, patch)| patch).collect()
    }

    /// Lengthens one side after another, each time the one that gains the most.
    fn grown(&self, patch: Patch, most: i64, first_axis: usize) -> Option<(f64, Patch)> {
        let mut best = (self.slots(&patch)?, patch);
        loop {
            let (slots, patch) = &best;
            let larger = (first_axis..self.axes.last()).rev().flat_map(|axis| {
                self.longer_sides(axis, patch.sides[axis]).map(move |side| {
                    let mut larger = patch.clone();
                    larger.sides[axis] = side;
                    larger
                })
            });
            let estimated = larger
                .filter(|larger| larger.points() <= most)
                .filter_map(|larger| Some((self.slots(&larger)?, larger)));
            match estimated.filter(|(own, _)| *own <= LEAST_GAIN * slots).min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some(better) => best = better,
                None => return Some(best),
            }
        }
    }

    /// Twice the side, and the next two that tile the axis with hardly any overlap.
    fn longer_sides(&self, axis: usize, side: i64) -> impl Iterator<Item = i64> + use<> {
        let fixed = self.axes.extents[axis].as_constant();
        let longest =
            fixed.unwrap_or(if self.is_image { MAX_FREE_IMAGE_SIDE } else { MAX_SIDE }).min(MAX_SIDE);
        let period = self.periods[axis];
        let tiles = move |&other: &i64| {
            fixed.is_some_and(|extent| {
                let overlap = (other - extent % other) % other;
                other != 2 * side && other % period == 0 && overlap * MAX_SIDE <= extent
            })
        };
        let tiling = (side + 1..=longest).filter(tiles).take(2);
        tiling.chain((2 * side <= longest).then_some(2 * side))
    }

    /// The estimate for each point of the output, unless the patch has too many instructions.
    fn slots(&self, patch: &Patch) -> Option<f64> {
        let axes = MapAxes { fused: &self.typical, extents: self.extents.clone() };
        let starts = Vec::from_iter(SAMPLED_WAVES.map(|wave| self.starts(&axes, patch, wave)));
        let point = |step: &Vec<i64>| vec![starts[0][0].saturating_add(axes.sample_position(step))];
        let points = Vec::from_iter(indices(&patch.sides).iter().map(point));
        let is_arithmetic = |entry: &Entry| !matches!(entry.formula, Formula::Load { .. });
        let arithmetic = self.typical.shared_instructions(&points, is_arithmetic);

        let waves = Waves { axes, patch, starts, points };
        let loads = (0..self.typical.reads.len()).filter_map(|read| self.loads(&waves, read));
        let stores = self.typical.writes.iter().map(|write| self.stores(&waves, write.ty.dtype));
        let (mut instructions, mut slots) = (arithmetic, LANE_SLOTS + arithmetic as f64);
        for (count, each) in loads.chain(stores) {
            instructions += count;
            slots += count as f64 * (ACCESS_SLOTS + each);
        }
        // Patches that overlap work out some points twice.
        let patches = element_count(&patch.counts(&self.extents)).estimate();
        (instructions <= MAX_INSTRUCTIONS).then(|| slots * patches / element_count(&self.extents).estimate())
    }

    /// How many vectors a lane loads from a read, and what each costs besides its instruction.
    fn loads(&self, waves: &Waves<'_>, read: usize) -> Option<(usize, f64)> {
        let offsets = Vec::from_iter(self.typical.entries.iter().filter_map(|entry| match &entry.formula {
            Formula::Load { read: own, offset } if *own == read => Some(offset),
            _ => None,
        }));
        let (ty, central) = (&self.typical.reads[read], *offsets.get(offsets.len() / 2)?);
        let offset_at = |position: i64| sample(central, &[position]);
        let widest = fitting_width(full_vector(ty.dtype), &ty.elements());
        let (width, bytes) = (self.aligned_width(waves, widest, &offset_at), ty.dtype.bytes() as i64);
        let mut vectors = FxHashSet::default();
        for offset in offsets {
            vectors.extend(waves.points.iter().map(|point| sample(offset, point).div_euclid(width)));
        }

        // The cache hands out a line's worth of bytes at a time, even if many lanes want the same ones.
        let line = CACHE_LINE_BYTES / bytes;
        let passes_after = |shift: i64| {
            waves.share_of(|starts| {
                let offsets = starts.iter().map(|&start| offset_at(start).saturating_add(shift));
                touched(offsets, width, line).max(starts.len() as i64 * width / line)
            })
        };
        // The central tap may be aligned to the lines where its neighbours are not.
        let passes = (passes_after(0) + passes_after(line / 2)) / 2.0;
        // About half of the elements that are loaded are used, and those of a narrow type are widened.
        let widening = if ty.dtype.widened() == ty.dtype { 0.0 } else { width as f64 / 2.0 };
        let padding = if self.axes.is_padded() && self.typical.is_large(ty) { PADDED_SLOTS } else { 0.0 };
        let registers = ((width * bytes) as f64 / 4.0).ceil() * REGISTER_SLOTS;
        Some((vectors.len(), passes * LINE_SLOTS + widening + padding + registers))
    }

    /// The same for the stores to an output of this type.
    fn stores(&self, waves: &Waves<'_>, dtype: DType) -> (usize, f64) {
        let widest = fitting_width(full_vector(dtype), &waves.patch.run(&self.extents).into());
        let width = match self.target.unaligned_vectors() {
            true => widest,
            false => self.aligned_width(waves, widest, &|position| position),
        };
        let sectors =
            |starts: &[i64]| touched(starts.iter().copied(), width, SECTOR_BYTES / dtype.bytes() as i64);
        ((waves.patch.points() / width) as usize, waves.share_of(sectors) * SECTOR_SLOTS)
    }

    /// The position at which each lane's patch starts, for a wave that comes so many after one amid the output.
    fn starts(&self, axes: &MapAxes<'_>, patch: &Patch, wave: i64) -> Vec<i64> {
        let counts = Vec::from_iter(patch.counts(&self.extents).iter().map(Expr::high));
        let middle = counts
            .iter()
            .fold(0, |number: i64, count| number.saturating_mul(*count).saturating_add(count / 3));
        let lanes = i64::from(self.target.wave_width);
        let origin = |lane: i64| {
            let (mut number, mut origin) =
                ((middle / lanes * lanes).saturating_add(wave * lanes + lane), vec![0; counts.len()]);
            for axis in (0..counts.len()).rev() {
                let side = patch.sides[axis];
                origin[axis] = (number % counts[axis] * side).min(self.extents[axis].high() - side).max(0);
                number /= counts[axis];
            }
            axes.sample_position(&origin)
        };
        (0..lanes).map(origin).collect()
    }

    /// The widest vector that is aligned alike in all patches, for a tensor that has this offset at each position.
    fn aligned_width(
        &self,
        Waves { axes, patch, .. }: &Waves<'_>,
        widest: i64,
        offset: &dyn Fn(i64) -> i64,
    ) -> i64 {
        let middle = Vec::from_iter(self.extents.iter().map(|extent| extent.high() / 3));
        let is_cut = |&axis: &usize| self.extents[axis].high() > patch.sides[axis];
        (0..middle.len()).filter(is_cut).fold(widest, |width, axis| {
            let mut next = middle.clone();
            next[axis] += origin_step(&self.axes.extents[axis], patch.sides[axis]);
            let [from, to] = [&middle, &next].map(|index| offset(axes.sample_position(index)));
            fitting_width(width, &to.saturating_sub(from).into())
        })
    }
}

/// How many blocks of so many elements hold the vectors at these offsets.
fn touched(offsets: impl Iterator<Item = i64>, width: i64, block: i64) -> i64 {
    FxHashSet::from_iter(offsets.map(|offset| (offset.div_euclid(width) * width).div_euclid(block))).len()
        as i64
}
