//! Brings one operand to shared memory, a slab at a time, and evaluates its prologue on the way.
//!
//! Lanes read along the axis that memory runs along. Where that is across the lines and the unit cannot
//! read so, each lane takes a small block and transposes it in its registers.

use std::collections::BTreeSet;

use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Expr, Scalar};

use super::drain::Waves;
use super::slab::{Slab, cell_elements};
use super::unit::{Fragment, Side, Unit};
use crate::formula::{AXES, BATCH, DEPTH, Entry, Formula, FormulaId, Fused};
use crate::kernel::{Instruction, Memory, Statement, Type, Value};
use crate::schedule::index::{consecutive_from, vector_at, width_of};
use crate::schedule::{Writer, power_below};

/// The `length` positions of an axis that a slab holds. Those along [`DEPTH`] move on with each step.
#[derive(Clone)]
pub struct Span {
    pub axis: usize,
    /// Which such span of the axis is the first.
    pub number: Expr,
    pub length: i64,
}

/// An operand of a workgroup's products.
#[derive(Clone)]
pub struct Operand {
    pub formula: FormulaId,
    pub side: Side,
    pub batch: Expr,
    pub lines: Span,
    pub depth: Span,
    /// Whether its lines go in the order of [`Unit::line_for_chaining`].
    pub is_chained: bool,
}

/// An operand and its slabs.
pub struct Source {
    operand: Operand,
    unit: Unit,
    slab: Slab,
    /// Whether memory runs across the lines.
    is_across: bool,
    /// The elements of each vector that is read.
    width: i64,
    /// What this lane moves.
    blocks: Vec<Block>,
    /// What is read a step ahead. The rest of the prologue waits until these have arrived.
    leaves: Vec<FormulaId>,
}

/// Vectors that are stored together.
struct Block {
    /// The line and depth of its corner, within the slab.
    corner: [Expr; 2],
    exists: Option<Value>,
    vectors: Vec<[Coordinate; 2]>,
}

enum Coordinate {
    /// Worked out before the loop, with the condition that it is no stand-in for one past the edge.
    Fixed(Expr, Option<Value>),
    /// Counted in vectors of this width from the start of the slab.
    Moving(Expr, i64),
}

/// Whether whole cells of an operand with these axes can go from a buffer to its slab as they are.
pub fn is_plain(fused: &Fused, formula: FormulaId, [lines, depth]: [usize; 2], unit: Unit) -> bool {
    let (entry, is_across) = (&fused.entries[formula], fused.is_denser_along(lines, depth));
    let Formula::Load { offset, .. } = &entry.formula else { return false };
    let (axis, width) = (if is_across { lines } else { depth }, cell_elements(unit.dtype));
    let mut at = Vec::from_iter((0..AXES).map(|axis| Expr::variable(axis as u32, &fused.extents[axis])));
    at[axis] = vector_at(&Expr::variable(axis as u32, &fused.extents[axis] / width), width);
    entry.dtype == unit.dtype
        && (!is_across || unit.transposes())
        && fused.extents[axis].is_multiple_of(width)
        && consecutive_from(&offset.at(&at), width as usize).is_some_and(|start| start.is_multiple_of(width))
}

impl Source {
    pub fn new(writer: &mut Writer<'_>, operand: Operand, unit: Unit, lanes: i64, copies: i64) -> Self {
        let (fused, Operand { lines, depth, .. }) = (writer.fused, &operand);
        let is_across = fused.is_denser_along(lines.axis, depth.axis);
        let is_turned = is_across && !unit.transposes();
        let (inner, outer) = if is_across { (lines, depth) } else { (depth, lines) };
        let shape = if is_turned { [inner.length, outer.length] } else { [outer.length, inner.length] };
        let is_strided = is_turned || (unit.matrix.is_none() && operand.side == Side::Right);
        let slab = Slab::new(writer, unit.dtype, [copies, shape[0], shape[1]], is_strided);

        let (cell, share) = (cell_elements(unit.dtype), power_below(lines.length * depth.length / lanes));
        let mut width = writer.dividing_width(cell, &fused.extents[inner.axis]);
        let mut height = 1;
        if is_turned {
            // The banks want eight lanes side by side, each with half a cell at least.
            width = width.min(1 << (lines.length.trailing_zeros() - 3));
            height = (share / width).clamp(cell / 2, cell);
            width = width.min((share / height).max(1));
        }
        // Neighbouring lanes read on along a row, and those that fill one cell come next.
        let (across, stacked) = (inner.length / width, if is_turned { cell / height } else { 1 });
        let together = if is_turned { 8 } else { across };
        let count = across * outer.length / height;
        let block = |round: i64| {
            let slot = &writer.lane + round * lanes;
            let exists = writer.is_below(&slot, &count.into());
            let slot = slot % count;
            let chunk = &slot % together + &slot / (together * stacked) % (across / together) * together;
            let first = (&slot / together % stacked + &slot / (across * stacked) * stacked) * height;
            let vector = |row: i64| {
                let mut pair = [
                    Coordinate::new(writer, outer, &first + row, 1),
                    Coordinate::new(writer, inner, chunk.clone(), width),
                ];
                pair.rotate_left(usize::from(is_across));
                pair
            };
            let vectors = (0..height).map(vector).collect();
            let corner = if is_across { [chunk * width, first] } else { [first, chunk * width] };
            Block { corner, exists, vectors }
        };
        let blocks = (0..(count + lanes - 1) / lanes).map(block).collect();
        Self { leaves: leaves(fused, operand.formula), operand, unit, slab, is_across, width, blocks }
    }

    /// The fragments of this wave's units along the operand's side, at a depth in one copy of the slab.
    pub fn fragments(
        &self,
        writer: &mut Writer<'_>,
        waves: &Waves,
        [copy, depth]: [&Expr; 2],
    ) -> Vec<Fragment> {
        let (side, slab) = (self.operand.side, (&self.slab, self.is_across && self.unit.transposes()));
        let read = |number| {
            self.unit.fragment(writer, slab, side, [copy, &waves.line(writer, side as usize, number), depth])
        };
        (0..waves.units[side as usize]).map(read).collect()
    }

    /// The point of a vector in this step's slab, and the condition that it is within the depth. Past the depth
    /// both operands must be zero; past the other edges any value does, as no result of it is kept.
    fn point(
        &self,
        writer: &mut Writer<'_>,
        vector: &[Coordinate; 2],
        step: &Expr,
    ) -> (Vec<Expr>, Option<Value>) {
        let (line, _) = vector[0].at(writer, &self.operand.lines, step);
        let (depth, counts) = vector[1].at(writer, &self.operand.depth, step);
        let mut at = vec![Expr::from(0); AXES];
        (at[BATCH], at[self.operand.lines.axis], at[self.operand.depth.axis]) =
            (self.operand.batch.clone(), line, depth);
        (at, counts)
    }

    fn offset(&self, writer: &mut Writer<'_>, copy: &Expr, [line, depth]: [&Expr; 2], width: i64) -> Expr {
        let line = &if self.operand.is_chained { self.unit.line_for_chaining(line) } else { line.clone() };
        let place =
            if self.is_across && self.unit.transposes() { [copy, depth, line] } else { [copy, line, depth] };
        self.slab.offset(writer, place, width)
    }

    /// Starts to copy the slab of a step. The operand must be plain.
    pub fn copy(&self, writer: &mut Writer<'_>, step: &Expr, copy: &Expr) {
        let Formula::Load { read, offset } = &writer.fused.entries[self.operand.formula].formula else {
            unreachable!("a plain operand is a load")
        };
        for Block { corner, exists, vectors } in &self.blocks {
            let (at, is_present) = self.point(writer, &vectors[0], step);
            let to = self.offset(writer, copy, corner.each_ref(), self.width);
            let to = writer.addresses(self.slab.array, &to)[0];
            let from = writer.addresses(Memory::Buffer(*read), &offset.at(&at))[0];
            writer.when(*exists, |writer| writer.code.push(Statement::Copy { to, from, is_present }));
        }
    }

    /// Starts to read the slab of a step into registers.
    pub fn fetch(&self, writer: &mut Writer<'_>, step: &Expr) -> Vec<Value> {
        let mut fetched = Vec::new();
        for vector in self.blocks.iter().flat_map(|block| &block.vectors) {
            let (at, _) = self.point(writer, vector, step);
            for &leaf in &self.leaves {
                if let Some(words) = load_stepped(writer, leaf, &at, step) {
                    fetched.push(words);
                    continue;
                }
                let value = writer.value(leaf, &at);
                let stored = writer.code.narrow(value, writer.fused.entries[leaf].dtype);
                fetched.push(packed(writer, stored));
            }
        }
        fetched
    }

    /// Takes what [`Self::fetch`] gave for a step, and stores the slab.
    pub fn put(
        &self,
        writer: &mut Writer<'_>,
        step: &Expr,
        copy: &Expr,
        fetched: &mut impl Iterator<Item = Value>,
    ) {
        for Block { corner: [line, depth], exists, vectors } in &self.blocks {
            let vectors =
                Vec::from_iter(vectors.iter().map(|vector| self.evaluate(writer, vector, step, fetched)));
            writer.when(*exists, |writer| {
                if !self.is_across || self.unit.transposes() {
                    let offset = self.offset(writer, copy, [line, depth], self.width);
                    return writer.store(self.slab.array, &offset, vectors[0]);
                }
                for element in 0..self.width {
                    let turned =
                        Vec::from_iter(vectors.iter().map(|&row| writer.code.extract(row, element as usize)));
                    let turned = writer.code.build(&turned);
                    let offset = self.offset(writer, copy, [&(line + element), depth], vectors.len() as i64);
                    writer.store(self.slab.array, &offset, turned);
                }
            });
        }
    }

    /// A vector as the slab holds it.
    fn evaluate(
        &self,
        writer: &mut Writer<'_>,
        vector: &[Coordinate; 2],
        step: &Expr,
        fetched: &mut impl Iterator<Item = Value>,
    ) -> Value {
        let (at, counts) = self.point(writer, vector, step);
        for (&leaf, words) in self.leaves.iter().zip(fetched) {
            let stored = writer.code.bitcast(words, writer.fused.entries[leaf].dtype);
            let value = writer.code.widen(stored);
            writer.provide(leaf, &at, value);
        }
        let value = writer.value(self.operand.formula, &at);
        let value = writer.code.narrow(value, self.unit.dtype);
        let value = writer.code.splat(value, self.width as usize);
        let Some(counts) = counts else { return value };
        let words = packed(writer, value);
        let zero = writer.code.constant(Scalar::zero(writer.code.type_of(words).dtype));
        let masked = writer.code.select(counts, words, zero);
        writer.code.bitcast(masked, self.unit.dtype)
    }
}

impl Coordinate {
    fn new(writer: &mut Writer<'_>, span: &Span, chunk: Expr, width: i64) -> Self {
        let moving = Coordinate::Moving(chunk, width);
        if span.axis == DEPTH {
            return moving;
        }
        let (position, exists) = moving.at(writer, span, &0.into());
        Coordinate::Fixed(position, exists)
    }

    fn at(&self, writer: &mut Writer<'_>, span: &Span, step: &Expr) -> (Expr, Option<Value>) {
        match self {
            Coordinate::Fixed(position, exists) => (position.clone(), *exists),
            Coordinate::Moving(chunk, width) => {
                let chunk = (&span.number + step) * (span.length / width) + chunk;
                let (chunk, exists) = writer.clamp(&chunk, &(&writer.fused.extents[span.axis] / *width));
                (vector_at(&chunk, *width), exists)
            }
        }
    }
}

/// A load as AMD's, which moves on with `step` at no cost to the lanes; if it is one, of whole words, whose
/// offset is small enough and has a part for the step alone.
fn load_stepped(writer: &mut Writer<'_>, leaf: FormulaId, at: &[Expr], step: &Expr) -> Option<Value> {
    let Entry { formula: Formula::Load { read, offset }, dtype, .. } = &writer.fused.entries[leaf] else {
        return None;
    };
    let (offset, size) = (offset.at(at), dtype.bytes());
    let width = width_of(std::slice::from_ref(&offset));
    let start = consecutive_from(&offset, width)? * size as i64;
    let own = start.substitute(&|leaf| (Some(leaf) == step.as_atom()).then(|| 0.into()));
    let common = &start - &own;
    let is_apart =
        !common.any_leaf(&mut |leaf| Some(leaf) != step.as_atom()) && own.low() >= 0 && common.low() >= 0;
    let fits = [4, 8, 16].contains(&(width * size)) && *dtype != DType::Bool && start.high() < (1 << 31) - 16;
    (writer.code.target().vendor == Vendor::Amd && is_apart && fits && !writer.code.is_streamed(*read)).then(
        || {
            let offsets = [own, common].map(|part| {
                let value = writer.index(&part);
                writer.code.convert(value, DType::U32)
            });
            let ty = Type { dtype: DType::U32, width: width * size / 4 };
            let words = writer.code.define(ty, Instruction::LoadStepped { buffer: *read, offsets });
            if size < 4 { words } else { writer.code.bitcast(words, *dtype) }
        },
    )
}

/// Narrow elements as whole words, which LLVM moves without taking them apart.
fn packed(writer: &mut Writer<'_>, value: Value) -> Value {
    let ty = writer.code.type_of(value);
    let is_packable = ty.dtype.bytes() < 4 && ty.bytes() >= 4 && ty.dtype != DType::Bool;
    if is_packable { writer.code.bitcast(value, DType::U32) } else { value }
}

/// The reads of memory under a formula; or the formula itself, if they would take too many registers.
fn leaves(fused: &Fused, formula: FormulaId) -> Vec<FormulaId> {
    let (mut pending, mut seen, mut leaves) = (vec![formula], BTreeSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        match &fused.entries[id].formula {
            _ if !seen.insert(id) => {}
            Formula::Load { .. } | Formula::Padded { .. } | Formula::Gather { .. } => leaves.push(id),
            other => pending.extend(other.operands()),
        }
    }
    let bytes = |id: &FormulaId| fused.entries[*id].dtype.bytes();
    if leaves.iter().map(bytes).sum::<usize>() <= 2 * bytes(&formula) { leaves } else { vec![formula] }
}
