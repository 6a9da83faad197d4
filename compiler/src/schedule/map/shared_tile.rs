//! The map that transposes through shared memory, whatever the number and the lengths of the axes.
//!
//! A workgroup takes a box of the output that has long runs both in the output's order and in the input's. Its lanes
//! go through the box twice: in the input's order to copy it to shared memory, and in the output's to evaluate the
//! formulas. So both sides are coalesced, even where no vector fits an axis.

use wavefuse_ir::index::{element_count, unflatten};
use wavefuse_ir::{Expr, Target};

use crate::formula::patch::{MAX_INSTRUCTIONS, MapAxes};
use crate::formula::sharing::indices;
use crate::formula::{BATCH, Formula, FormulaId};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::{full_vector, vector_at};
use crate::schedule::{Launch, WORKGROUP_LANES, Writer, vector_width};

/// Bounds the elements that a lane takes, and so the kernel's length and its registers.
const MAX_ELEMENTS: i64 = 32 * WORKGROUP_LANES;
/// What each element spends on a padded view: its margins, its branch and its own address.
const PADDED_INSTRUCTIONS: usize = 20;
/// The shortest run that is tried. It is a multiple of every vector.
const MIN_RUN: i64 = 16;
/// The width of a bank of shared memory.
const BANK_BYTES: i64 = 4;
/// A pitch of so many banks is long: one more costs little room.
const MIN_PADDED_BANKS: i64 = 16;

pub struct SharedTile {
    sides: Vec<i64>,
    /// The axes in the order in which the staged tensors lie, the fastest first.
    order: Vec<usize>,
    /// The formulas that are evaluated in that order, and go through shared memory. They are loads, or whole results.
    staged: Vec<FormulaId>,
}

impl SharedTile {
    /// The tile with the longest runs that holds no more than so many bytes of the `staged` formulas.
    pub fn new(axes: &MapAxes<'_>, staged: &[FormulaId], order: &[usize], most_bytes: i64) -> Option<Self> {
        let bytes: usize = staged.iter().map(|&id| axes.fused.entries[id].dtype.bytes()).sum();
        let padded =
            axes.fused.entries.iter().filter(|entry| matches!(entry.formula, Formula::Padded { .. }));
        let instructions =
            axes.fused.instructions(&axes.fused.roots()) + PADDED_INSTRUCTIONS * padded.count();
        let per_lane = MAX_INSTRUCTIONS / instructions.max(1);
        let most = MAX_ELEMENTS.min(most_bytes / bytes as i64).min(per_lane as i64 * WORKGROUP_LANES);
        let output_order = Vec::from_iter((0..axes.extents.len()).rev());
        let with_runs = |runs: [i64; 2]| {
            let mut sides = vec![1; order.len()];
            for (order, mut run) in [order, &output_order].into_iter().zip(runs) {
                for &axis in order {
                    // An axis that is a little longer than the run is not worth cutting in two.
                    let extent = axes.extents[axis].high();
                    let side = if extent <= run + run / 4 { extent } else { run };
                    sides[axis] = sides[axis].max(side);
                    run = if side == extent { (run + side / 2) / side } else { 1 };
                    if run <= 1 {
                        break;
                    }
                }
            }
            sides
        };
        let runs = (MIN_RUN.ilog2()..=MAX_ELEMENTS.ilog2()).rev().map(|bits| 1 << bits);
        let mut boxes = runs.flat_map(|run| [[run, 2 * run], [run, run]]).map(with_runs);
        let sides = boxes.find(|sides| sides.iter().product::<i64>() <= most)?;
        Some(SharedTile { sides, order: order.to_vec(), staged: staged.to_vec() })
    }

    pub fn name(&self) -> String {
        format!("shared-{}", Vec::from_iter(self.sides.iter().map(i64::to_string)).join("x"))
    }

    pub fn kernel(&self, axes: &MapAxes<'_>, target: &'static Target) -> Launch {
        let fused = axes.fused;
        let counts =
            Vec::from_iter(axes.extents.iter().zip(&self.sides).map(|(extent, &side)| extent.div_ceil(side)));
        let writer = Writer::new(fused, target, WORKGROUP_LANES, &[]);
        writer.launch([&element_count(&counts)], |writer, [workgroup]| {
            let numbers = unflatten(&workgroup, &counts);
            let tile = Vec::from_iter(
                numbers.iter().zip(&counts).map(|(number, count)| writer.named(number, count)),
            );
            let widest = self.staged.iter().map(|&id| full_vector(fused.entries[id].dtype)).fold(1, i64::max);
            let copied = self.pieces(writer, axes, &tile, &self.order, widest);
            let output_order = Vec::from_iter((0..counts.len()).rev());
            let stored = self.pieces(writer, axes, &tile, &output_order, vector_width(fused, target));

            let mut arrays = Vec::new();
            for &id in &self.staged {
                let dtype = fused.entries[id].dtype;
                let vectors = Vec::from_iter(copied.iter().map(|piece| {
                    let vector = writer.value(id, &piece.at);
                    writer.code.narrow(vector, dtype)
                }));
                let (pitches, length) = self.pitches(dtype.bytes() as i64);
                arrays.push((id, writer.code.shared(dtype, length as usize), pitches, vectors));
            }
            // The other operands are on their way while the lanes wait. Loads that nothing uses are dropped, so
            // they must not count as narrow, or aligned sizes would seem to gain nothing.
            let narrowed = writer.narrowed;
            for piece in &stored {
                writer.request(&fused.roots(), &piece.at);
            }
            writer.narrowed = narrowed;
            for (_, array, pitches, vectors) in &arrays {
                for (piece, &vector) in copied.iter().zip(vectors) {
                    writer
                        .when(piece.is_in_tile, |writer| writer.store(*array, &piece.place(pitches), vector));
                }
            }
            writer.code.barrier();
            for (id, array, pitches, _) in &arrays {
                for piece in &stored {
                    let vector = writer.load(*array, &piece.place(pitches));
                    let vector = writer.code.widen(vector);
                    writer.remember(*id, &piece.at, vector);
                }
            }
            let points = Vec::from_iter(stored.into_iter().map(|piece| (piece.at, piece.is_in_output)));
            writer.write_outputs(|_| true, &points);
        })
    }

    /// How far a step along each axis goes in shared memory, and the array's length. The tile lies as the input does.
    /// Lanes read it along the output's first axis that the input has elsewhere, whose pitch is an odd number of banks.
    /// So is every long pitch, as a wave may reach on into further axes.
    fn pitches(&self, bytes: i64) -> (Vec<i64>, i64) {
        let is_long = |axis: &usize| self.sides[*axis] > 1;
        let mut pairs =
            (0..self.sides.len()).rev().filter(is_long).zip(self.order.iter().copied().filter(is_long));
        let across = pairs.find(|(in_output, in_input)| in_output != in_input).map(|(axis, _)| axis);
        let (mut pitches, mut length) = (vec![0; self.sides.len()], 1);
        let bank = (BANK_BYTES / bytes).max(1);
        for &axis in &self.order {
            let is_long_step = self.sides[axis] > 1 && length >= MIN_PADDED_BANKS * bank;
            if (Some(axis) == across || is_long_step) && length % (2 * bank) == 0 {
                length += bank;
            }
            pitches[axis] = length;
            length *= self.sides[axis];
        }
        (pitches, length)
    }

    /// This lane's part of a tile, if neighbouring lanes go through it in this order, in vectors of up to `widest`.
    /// The lanes make a smaller box, which is repeated along each axis, so no piece needs a division of its own.
    fn pieces(
        &self,
        writer: &mut Writer<'_>,
        axes: &MapAxes<'_>,
        tile: &[Expr],
        order: &[usize],
        widest: i64,
    ) -> Vec<Piece> {
        let first = order[0];
        let width = writer.dividing_width(widest.min(MIN_RUN), &axes.extents[first]);
        let (mut lane, mut used_lanes) = (writer.lane.clone(), 1);
        // For each axis and round: the position in the tile and in the output, and whether each is a real one.
        let mut rounds = vec![Vec::new(); order.len()];
        for &axis in order {
            let width = if axis == first { width } else { 1 };
            let (side, extent) = (self.sides[axis] / width, &axes.extents[axis] / width);
            let count = (side as u64).div_ceil((WORKGROUP_LANES / used_lanes) as u64) as i64;
            let lanes = (side + count - 1) / count;
            let own = writer.named(&(&lane % lanes), &lanes.into());
            (lane, used_lanes) = (lane / lanes, used_lanes * lanes);
            for round in 0..count {
                let (local, is_local) = writer.clamp(&(&own + round * lanes), &side.into());
                let (global, is_global) = writer.clamp(&(&tile[axis] * side + &local), &extent);
                let [local, global] = [local, global].map(|number| vector_at(&number, width));
                rounds[axis].push(((local, is_local), (global, is_global)));
            }
        }
        let is_used = writer.is_below(&writer.lane.clone(), &used_lanes.into());
        let counts = Vec::from_iter(rounds.iter().map(|rounds| rounds.len() as i64));
        let piece = |numbers: Vec<i64>| {
            let (mut local, mut global) = (Vec::new(), Vec::new());
            let (mut is_in_tile, mut is_in_output) = (is_used, is_used);
            for (rounds, number) in rounds.iter().zip(numbers) {
                let ((in_tile, is_local), (in_output, is_global)) = rounds[number as usize].clone();
                local.push(in_tile);
                global.push(in_output);
                is_in_tile = writer.both(is_in_tile, is_local);
                let is_real = writer.both(is_local, is_global);
                is_in_output = writer.both(is_in_output, is_real);
            }
            Piece { local, at: point([(BATCH, &axes.position(&global))]), is_in_tile, is_in_output }
        };
        indices(&counts).into_iter().map(piece).collect()
    }
}

/// A vector of a tile. One that lies beyond an edge stands for the last before it, so it can always be loaded.
struct Piece {
    /// Its index in the tile, and its point of the domain.
    local: Vec<Expr>,
    at: Vec<Expr>,
    is_in_tile: Option<Value>,
    is_in_output: Option<Value>,
}

impl Piece {
    fn place(&self, pitches: &[i64]) -> Expr {
        self.local.iter().zip(pitches).map(|(at, &pitch)| at * pitch).sum()
    }
}
