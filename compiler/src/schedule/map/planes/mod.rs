//! The map of windows over small planes, such as the channels of an NCHW image, through shared memory.
//!
//! The rows of such a plane are no whole number of vectors, so patches would load and store single elements, in short
//! runs that fill no sector of the cache. But a run of whole planes is contiguous, both in the operand and in the
//! output. So a workgroup copies such a run to shared memory in aligned vectors, its lanes work out patches from there
//! into a second array, and it copies that one out:
//!
//! ```text
//! operand    .. │ plane 4 │ plane 5 │ plane 6 │ ..
//! shared     slack ░ plane 4 │ plane 5 │ plane 6 ░ slack       ░ is the rest of an aligned vector
//! ```
//!
//! What stands in padding is loaded from the next plane or from the slack, and dropped. So no address is clamped.

mod kernel;

use std::collections::BTreeMap;

use wavefuse_ir::index::{Atom, Monomial, axes as variables, element_count, flatten};
use wavefuse_ir::{Expr, Target};

use super::config::Patch;
use super::patch::LANES;
use crate::formula::Formula;
use crate::formula::patch::{MAX_INSTRUCTIONS, MAX_POINTS, MapAxes};
use crate::formula::sharing::{exact_quotient, sample};
use crate::schedule::bounds::Reach;
use crate::schedule::index::full_vector;

/// What a workgroup's planes take together. With more, too few workgroups would share a compute unit to overlap one's
/// loads with another's arithmetic.
const SHARED_BYTES: usize = 16 << 10;
/// The side of the smallest feature maps in common networks, and the least that a kernel for aligned sizes can meet.
/// With free sizes, a patch must fit what is made of those.
const SMALL_IMAGE_SIDES: [i64; 2] = [7, 8];
/// The most rows and columns of a patch. Seven rows tile most feature maps.
const PLANE_SIDES: [i64; 2] = [7, 7];
/// A window of so few taps shares little between columns, so its patch is narrow and keeps more lanes busy.
const SMALL_WINDOW_TAPS: usize = 9;
const SMALL_WINDOW_SIDES: [i64; 2] = [7, 2];
/// The most points of a patch in a plane of one row. Neighbouring lanes are then an odd number of banks apart in 16-bit types.
const LINE_SIDES: [i64; 1] = [14];
/// A patch with more instructions needs so many registers that it is made narrower, down to half of the columns. If
/// the back end does not pace its loads, it is made narrower still, as it would spill.
const MAX_LIGHT_INSTRUCTIONS: usize = 1500;
/// So many of a workgroup's lanes should have a patch.
const MIN_BUSY_LANES: i64 = LANES * 5 / 8;
/// About the side along an axis that is enlarged, which has few loads to share.
const ENLARGED_SIDE: i64 = 4;
/// The operand's array loses up to a vector to alignment at either end of its run, and one in the slack before it.
const SPARE_VECTORS: i64 = 3;

pub struct SharedPlanes {
    pub patch: Patch,
    /// The read that goes through shared memory.
    read: usize,
    /// The axes before this one number the planes.
    first_axis: usize,
    operand: Planes,
    output: Planes,
    /// How far before and after its own plane of the operand a point may load.
    slack: [Expr; 2],
    /// As [`MapAxes::expressions`], but the operand's offsets count from the start of the point's plane.
    by_axes: Vec<Vec<Expr>>,
}

/// A tensor's planes.
struct Planes {
    /// The elements of one.
    length: Expr,
    /// The elements that its shared array holds.
    capacity: i64,
}

impl SharedPlanes {
    /// The form for a map whose most-read tensor or whose output has ragged rows, if it may have small planes.
    pub fn new(axes: &MapAxes<'_>, target: &Target) -> Option<Self> {
        let (fused, taps) = (axes.fused, axes.taps_by_read());
        let read = (0..taps.len()).max_by_key(|&read| taps[read])?;
        let (operand, output) = (&fused.reads[read], &fused.writes[0].ty);
        let is_whole = operand.shape.last()?.is_multiple_of(full_vector(operand.dtype))
            && axes.extents[axes.last()].is_multiple_of(full_vector(output.dtype));
        let first_axes = (1..axes.extents.len()).rev().take(PLANE_SIDES.len()).filter(|_| !is_whole);
        let planes =
            first_axes.filter_map(|first_axis| Self::from_axis(axes, target, read, first_axis)).next()?;
        (planes.room(axes).high() >= 0).then_some(planes)
    }

    /// There is none unless each plane of the output needs only its own plane of the read.
    fn from_axis(axes: &MapAxes<'_>, target: &Target, read: usize, first_axis: usize) -> Option<Self> {
        let (fused, (outer, inner)) = (axes.fused, axes.extents.split_at(first_axis));
        let length = exact_quotient(&fused.reads[read].elements(), &element_count(outer))?;
        let plane_start = flatten(&variables(outer), outer) * &length;
        let is_inner = |expr: &Expr| (0..first_axis).all(|axis| !expr.uses_variable(axis as u32));
        // If all planes have the same margins and offsets, a load that counts lies in its own plane. It would
        // otherwise be outside the tensor in the first plane or in the last.
        let (mut by_axes, mut reaches) = (axes.expressions(), Vec::new());
        for (entry, expressions) in fused.entries.iter().zip(&mut by_axes) {
            match entry.formula {
                Formula::Load { read: own, .. } if own == read => {
                    expressions[0] = Some(&expressions[0] - &plane_start).filter(is_inner)?;
                    reaches.push(Reach::of(&expressions[0]));
                }
                Formula::Padded { .. } if !expressions.iter().all(is_inner) => return None,
                _ => {}
            }
        }
        reaches.retain(|_| axes.is_padded());
        let slack = [
            upper_bound(reaches.iter().map(|reach| &reach.below)),
            (upper_bound(reaches.iter().map(|reach| &reach.above)) + 1 - &length).maximum(0),
        ];

        // The arrays share their bytes as the planes do.
        let lengths = [length, element_count(inner)];
        let typical = |length: &Expr| sample(length, &[]).max(1) as f64;
        let output_bytes: usize = fused.writes.iter().map(|write| write.ty.dtype.bytes()).sum();
        let plane_bytes = typical(&lengths[0]) * fused.reads[read].dtype.bytes() as f64
            + typical(&lengths[1]) * output_bytes as f64;
        let [operand, output] = lengths.map(|length| Planes {
            capacity: (typical(&length) * SHARED_BYTES as f64 / plane_bytes) as i64,
            length,
        });
        let patch = choose_patch(axes, target, first_axis, output.capacity / MIN_BUSY_LANES);
        Some(SharedPlanes { patch, read, first_axis, operand, output, slack, by_axes })
    }

    pub fn name(&self) -> String {
        format!("shared-planes-{}", self.patch.name())
    }

    /// This is 0 or more at the sizes that it serves.
    pub fn room(&self, axes: &MapAxes<'_>) -> Expr {
        let operand = &axes.fused.reads[self.read];
        let has_vector = operand.elements() - full_vector(operand.dtype);
        self.patch.room(&axes.extents).minimum(self.most_planes(axes) - 1).minimum(has_vector)
    }

    /// How many planes fit into the arrays.
    fn most_planes(&self, axes: &MapAxes<'_>) -> Expr {
        let [before, after] = &self.slack;
        let spare = SPARE_VECTORS * full_vector(axes.fused.reads[self.read].dtype);
        let of_operand = (Expr::from(self.operand.capacity - spare) - before - after) / &self.operand.length;
        of_operand.minimum(Expr::from(self.output.capacity) / &self.output.length)
    }
}

/// A patch in one plane, with no more than `most` points.
fn choose_patch(axes: &MapAxes<'_>, target: &Target, first_axis: usize, most: i64) -> Patch {
    let longest: &[i64] = match axes.taps() {
        _ if first_axis == axes.last() => &LINE_SIDES,
        ..=SMALL_WINDOW_TAPS => &SMALL_WINDOW_SIDES,
        _ => &PLANE_SIDES,
    };
    let (periods, mut sides) = (axes.periods(), vec![1; first_axis]);
    for (axis, &longest) in (first_axis..).zip(longest) {
        let extent = &axes.extents[axis];
        let side = match extent.as_constant() {
            _ if periods[axis] > 1 => {
                (ENLARGED_SIDE / periods[axis]).max(1) * periods[axis].min(PLANE_SIDES[0])
            }
            // Equal parts overlap the least.
            Some(extent) => div_ceil(extent, div_ceil(extent, longest)),
            None if first_axis == axes.last() => longest,
            None => {
                let small = SMALL_IMAGE_SIDES.map(|side| extent.evaluate_with(&|_| side));
                small.into_iter().find(|&extent| extent > 0).unwrap_or(1).min(longest)
            }
        };
        sides.push(side.min(extent.high()));
    }
    let is_too_large = |patch: &Patch| {
        let may_be_heavy = target.paces_loads() && patch.points() <= MAX_POINTS;
        let most_instructions = if may_be_heavy { MAX_INSTRUCTIONS } else { MAX_LIGHT_INSTRUCTIONS };
        patch.points() > most || axes.instructions(&patch.sides) > most_instructions
    };
    let mut patch = Patch { sides, block: None };
    while patch.points() > 1 && is_too_large(&patch) {
        let side = patch.sides.iter_mut().rfind(|side| **side > 1).expect("it has several points");
        *side = div_ceil(*side, 2);
    }
    patch
}

fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}

/// A polynomial that is no less than any of these, none of whose terms is negative.
fn upper_bound<'e>(bounds: impl Iterator<Item = &'e Expr>) -> Expr {
    let mut coefficients: BTreeMap<&[Atom], i64> = BTreeMap::new();
    for term in bounds.flat_map(Expr::terms) {
        let greatest = coefficients.entry(&term.atoms).or_insert(0);
        *greatest = term.coefficient.max(*greatest);
    }
    let term =
        |(atoms, coefficient): (&[Atom], i64)| Expr::from(Monomial { atoms: atoms.to_vec(), coefficient });
    coefficients.into_iter().map(term).sum()
}
