//! Chooses the patch of a map's output that one lane takes. Fusion asks what it saves; the map schedule uses it.
//!
//! In a stencil, the points of a patch share their loads and intermediate results. In a transpose, a patch is
//! a vector long along both axes, so it is read in rows and written in columns.

use wavefuse_ir::index::{axes, element_count, flatten};
use wavefuse_ir::{Expr, Target};

use super::sharing::{exact_quotient, grow, indices, sample};
use super::vectors::{VECTOR_BYTES, fitting_width, vector_width};
use super::{BATCH, Formula, Fused};

/// Enough for the patch of a 16-bit transpose, which is 8 by 8. All its points are in registers at once.
pub const MAX_POINTS: i64 = 64;
/// A smaller output takes about as long as a launch, whatever the schedule.
const MIN_ELEMENTS: i64 = 1 << 16;
/// Along a shorter last axis, the flat schedule's accesses are the wider ones.
const MIN_ROW: i64 = 16;
/// A larger patch of a stencil would share more, but its registers would leave too few waves.
const STENCIL_VECTORS: i64 = 8;
/// Bounds the compile time, and keeps the kernel in the instruction cache.
const MAX_INSTRUCTIONS: usize = 3000;
/// A patch is made smaller where that leaves about this many lanes with work.
const ENOUGH_LANES: i64 = 1 << 14;
/// A stencil's patch costs registers, so it must leave no more than this share of the instructions.
const MAX_UNSHARED_WORK: f64 = 0.8;

/// The share of its instructions that a map is left with, once neighbours share their work.
pub fn unshared_work(fused: &Fused, target: &Target) -> f64 {
    Patch::choose(fused, target, MAX_POINTS).map_or(1.0, |patch| patch.unshared_work(fused))
}

/// A block of neighbouring points of a map's output.
pub struct Patch {
    /// The output's axes.
    pub extents: Vec<Expr>,
    /// The patch's extent along each of them.
    pub sides: Vec<i64>,
    /// In a transpose: the axis of the output along which the input's memory runs.
    pub transposed: Option<usize>,
    /// How many times the sizes forced vectors to be halved.
    pub narrowed: usize,
}

impl Patch {
    /// A patch of up to `most` points, if the map gains by one.
    pub fn choose(fused: &Fused, target: &Target, most: i64) -> Option<Patch> {
        let extents = finest_axes(fused);
        let (count, last) = (&fused.extents[BATCH], extents.len().checked_sub(1)?);
        let has_indices = fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Gather { .. }));
        if !target.has_lanes() || has_indices || count.high() < MIN_ELEMENTS || extents[last].high() < MIN_ROW
        {
            return None;
        }
        let most = most.min((count.high() / ENOUGH_LANES).max(MAX_POINTS / 4));
        let widest = vector_width(fused, target).min(most).max(1);
        let mut patch = Patch { sides: vec![1; extents.len()], extents, transposed: None, narrowed: 0 };
        patch.sides[last] =
            if target.unaligned_vectors() { widest } else { fitting_width(widest, &patch.extents[last]) };
        let halvings = |widest: i64, extent: &Expr| (widest / fitting_width(widest, extent)).ilog2() as usize;
        patch.narrowed = halvings(widest, &patch.extents[last]);
        // The instructions of a patch with these sides, unless it is too large.
        let fits = |patch: &Patch, sides: &[i64]| {
            let is_inside = sides.iter().zip(&patch.extents).all(|(side, extent)| *side <= extent.high());
            (is_inside && sides.iter().product::<i64>() <= most)
                .then(|| patch.instructions(fused, sides))
                .filter(|&instructions| instructions <= MAX_INSTRUCTIONS)
        };

        if let Some((axis, side)) = patch.transposed_axis(fused) {
            patch.transposed = Some(axis);
            patch.narrowed += halvings(side, &patch.extents[axis]);
            patch.sides[axis] = side.min(patch.extents[axis].high());
            while fits(&patch, &patch.sides).is_none() {
                let longer = if patch.sides[axis] > patch.sides[last] { axis } else { last };
                patch.sides[longer] = Some(patch.sides[longer] / 2).filter(|&side| side > 0)?;
            }
            return Some(patch);
        }
        if !patch.is_stencil(fused) {
            return None;
        }
        let row = patch.sides[last];
        let is_allowed =
            |sides: &[i64]| sides[last] == row && sides.iter().product::<i64>() <= STENCIL_VECTORS * widest;
        patch.sides = grow(patch.sides.clone(), |sides| fits(&patch, sides).filter(|_| is_allowed(sides)));
        fits(&patch, &patch.sides)?;
        // Where rows are ragged, the flat schedule would take each element's position apart.
        (patch.narrowed > 0 || patch.unshared_work(fused) <= MAX_UNSHARED_WORK).then_some(patch)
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
    fn unshared_work(&self, fused: &Fused) -> f64 {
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
