//! Chooses the patch of the output that one lane takes, and how lanes lie beside each other.
//!
//! In a stencil, the points of a patch share their loads and intermediate results. In a transpose, a patch is
//! a vector long along both axes, so it is read in rows and written in columns.

use wavefuse_ir::index::{axes, element_count, flatten};
use wavefuse_ir::{Expr, Target};

use crate::formula::{BATCH, Formula, Fused};
use crate::schedule::index::{VECTOR_BYTES, fitting_width};
use crate::schedule::sharing::{exact_quotient, grow, indices, sample};
use crate::schedule::{WORKGROUP_LANES, power_above, power_below, vector_width};

pub const MAX_POINTS: i64 = 64;
/// A larger patch of a stencil would share more, but its registers would leave too few waves.
const STENCIL_VECTORS: i64 = 8;
/// Bounds the compile time, and keeps the kernel in the instruction cache.
const MAX_INSTRUCTIONS: usize = 3000;
/// A smaller output takes about as long as a launch, whatever the schedule.
const MIN_ELEMENTS: i64 = 1 << 16;
/// A patch is made smaller where that leaves about this many lanes with work.
const ENOUGH_LANES: i64 = 1 << 14;
/// Along a shorter last axis, the flat schedule's accesses are the wider ones.
const MIN_ROW: i64 = 16;

pub struct Shape {
    /// The output's axes.
    pub extents: Vec<Expr>,
    /// The patch's extent along each of them.
    pub sides: Vec<i64>,
    /// Each axis, with how many of a workgroup's lanes lie along it. Neighbouring lanes differ in the first.
    pub lanes: Vec<(usize, i64)>,
    /// How many times the sizes forced vectors to be halved.
    pub narrowed: usize,
}

impl Shape {
    /// A patch of up to `most` points, if the map gains by one.
    pub fn choose(fused: &Fused, target: &Target, most: i64) -> Option<Shape> {
        let extents = finest_axes(fused);
        let (count, last) = (&fused.extents[BATCH], extents.len().checked_sub(1)?);
        let has_indices = fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Gather { .. }));
        if !target.has_lanes() || has_indices || count.high() < MIN_ELEMENTS || extents[last].high() < MIN_ROW
        {
            return None;
        }
        let most = most.min((count.high() / ENOUGH_LANES).max(MAX_POINTS / 4));
        let widest = vector_width(fused, target).min(most).max(1);
        let mut shape = Shape { sides: vec![1; extents.len()], extents, lanes: Vec::new(), narrowed: 0 };
        shape.sides[last] =
            if target.unaligned_vectors() { widest } else { fitting_width(widest, &shape.extents[last]) };
        let halvings = |widest: i64, extent: &Expr| (widest / fitting_width(widest, extent)).ilog2() as usize;
        shape.narrowed = halvings(widest, &shape.extents[last]);
        let fits = |shape: &Shape, sides: &[i64]| {
            let is_inside = sides.iter().zip(&shape.extents).all(|(side, extent)| *side <= extent.high());
            (is_inside && sides.iter().product::<i64>() <= most)
                .then(|| shape.instructions(fused, sides))
                .filter(|&instructions| instructions <= MAX_INSTRUCTIONS)
        };

        let (across, first_lanes) = if let Some((axis, side)) = shape.transposed_axis(fused) {
            shape.narrowed += halvings(side, &shape.extents[axis]);
            shape.sides[axis] = side.min(shape.extents[axis].high());
            while fits(&shape, &shape.sides).is_none() {
                let longer = if shape.sides[axis] > shape.sides[last] { axis } else { last };
                shape.sides[longer] = Some(shape.sides[longer] / 2).filter(|&side| side > 0)?;
            }
            // A cache line of each output row; the other lanes of the wave take neighbouring rows.
            (Some(axis), if shape.sides[last] > 2 { 8 } else { 16 })
        } else if shape.is_stencil(fused) {
            let row = shape.sides[last];
            let is_allowed = |sides: &[i64]| {
                sides[last] == row && sides.iter().product::<i64>() <= STENCIL_VECTORS * widest
            };
            shape.sides =
                grow(shape.sides.clone(), |sides| fits(&shape, sides).filter(|_| is_allowed(sides)));
            // Where rows are ragged, the flat schedule would take each element's position apart.
            fits(&shape, &shape.sides).filter(|_| shape.narrowed > 0 || shape.unshared_work(fused) <= 0.8)?;
            ((0..last).rfind(|&axis| shape.sides[axis] > 1), target.wave_width.into())
        } else {
            return None;
        };
        shape.place_lanes(first_lanes, across);
        Some(shape)
    }

    pub fn points(&self) -> i64 {
        self.sides.iter().product()
    }

    /// The patches along an axis.
    pub fn patches(&self, axis: usize) -> Expr {
        self.extents[axis].div_ceil(self.sides[axis])
    }

    /// This is 0 or more if the output is large enough, a patch fits into it, and no tensor is empty.
    pub fn room(&self, fused: &Fused) -> Expr {
        let sides = self.extents.iter().zip(&self.sides).map(|(extent, &side)| extent - side);
        let others = [&fused.extents[BATCH] - MIN_ELEMENTS, &self.extents[self.extents.len() - 1] - MIN_ROW];
        let reads = fused.reads.iter().map(|ty| ty.elements() - 1);
        sides.chain(others).chain(reads).fold(0.into(), |least: Expr, room| least.minimum(room))
    }

    /// The instructions for a point of the patch, over those for a point alone.
    pub fn unshared_work(&self, fused: &Fused) -> f64 {
        let alone = self.instructions(fused, &vec![1; self.sides.len()]).max(1);
        self.instructions(fused, &self.sides) as f64 / (self.points() as usize * alone) as f64
    }

    fn instructions(&self, fused: &Fused, sides: &[i64]) -> usize {
        let points: Vec<_> = indices(sides).iter().map(|index| self.point(index)).collect();
        fused.shared_instructions(&points, |_| true)
    }

    /// The sample point that has this index.
    fn point(&self, index: &[i64]) -> Vec<i64> {
        vec![sample(&flatten(&axes(&self.extents), &self.extents), index)]
    }

    /// The loads from tensors that are about as large as the output.
    fn large_loads<'a>(&self, fused: &'a Fused) -> impl Iterator<Item = (usize, &'a Expr)> {
        fused.entries.iter().filter_map(|entry| match &entry.formula {
            Formula::Load { read, offset } => {
                let is_large = 4 * sample(&fused.reads[*read].elements(), &[]) as i128
                    >= sample(&fused.extents[BATCH], &[]).into();
                is_large.then_some((*read, offset))
            }
            _ => None,
        })
    }

    /// The axis along which a large tensor's memory runs, if that is not the last, and a vector's length there.
    fn transposed_axis(&self, fused: &Fused) -> Option<(usize, i64)> {
        let rank = self.extents.len();
        self.large_loads(fused).find_map(|(read, offset)| {
            let at = |axis: usize| {
                sample(offset, &self.point(&Vec::from_iter((0..rank).map(|k| (k == axis).into()))))
            };
            let stride = |axis: usize| at(axis).abs_diff(at(rank));
            let axis = (0..rank - 1).find(|&axis| stride(axis) == 1 && stride(rank - 1) > 1)?;
            Some((axis, (VECTOR_BYTES / fused.reads[read].dtype.bytes()) as i64))
        })
    }

    /// Whether a large tensor is read at several places for one point.
    fn is_stencil(&self, fused: &Fused) -> bool {
        let mut is_read = vec![false; fused.reads.len()];
        self.large_loads(fused).any(|(read, _)| std::mem::replace(&mut is_read[read], true))
    }

    /// Puts up to `first` lanes along the last axis, then as many as it has patches for along `across`, and
    /// the rest wherever there is room.
    fn place_lanes(&mut self, first: i64, across: Option<usize>) {
        let last = self.extents.len() - 1;
        let others = (0..last).rev().filter(|&axis| Some(axis) != across);
        self.lanes = [last].into_iter().chain(across).chain(others).map(|axis| (axis, 1)).collect();
        let turns = [(0, first)].into_iter().chain(across.map(|_| (1, WORKGROUP_LANES)));
        for (place, most) in turns.chain((0..=last).map(|place| (place, WORKGROUP_LANES))) {
            let free = WORKGROUP_LANES / self.lanes.iter().map(|&(_, lanes)| lanes).product::<i64>();
            let (axis, lanes) = self.lanes[place];
            let patches = self.patches(axis).high().min(1 << 20);
            // The last workgroup along an axis should not be mostly idle.
            let is_full = |lanes: i64| 4 * patches >= 3 * ((patches + lanes - 1) / lanes * lanes);
            let mut wanted = power_above(patches).min(power_below(most)).min(lanes * free);
            while wanted > lanes.max(8) && !is_full(wanted) {
                wanted /= 2;
            }
            self.lanes[place].1 = wanted.max(lanes);
        }
    }
}

/// The output's extents, less those that are 1. One that a reshape has made of several is those again.
fn finest_axes(fused: &Fused) -> Vec<Expr> {
    let mut extents = fused.writes[0].ty.shape.clone();
    for stride in fused.strides_within(BATCH) {
        let split = (0..extents.len()).find_map(|axis| {
            let inner = exact_quotient(&stride, &element_count(&extents[axis + 1..]))?;
            Some((axis, [exact_quotient(&extents[axis], &inner)?, inner]))
        });
        if let Some((axis, parts)) = split {
            extents.splice(axis..=axis, parts);
        }
    }
    extents.retain(|extent| extent.high() != 1);
    extents
}
