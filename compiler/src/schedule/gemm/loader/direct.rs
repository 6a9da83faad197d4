//! Moves an operand that has a [`Source`], and so no prologue: by asynchronous copies, or by loads that skip its padding.

use wavefuse_ir::Expr;

use super::coordinate::Vector;
use super::prefetch::packed;
use super::source::Source;
use super::{Block, OperandTile, TileLoader};
use crate::formula::{FormulaId, Fused};
use crate::kernel::{Address, Statement, Value};
use crate::schedule::Writer;
use crate::schedule::buffer_load::{BufferLoad, Uniform};
use crate::schedule::gemm::mma::WaveMma;

/// Whether an operand with these axes can go from memory to its shared tile by asynchronous copies. It must have a
/// [`Source`], and need no transposing in registers.
pub fn can_copy_directly(
    fused: &Fused,
    formula: FormulaId,
    [lines, depth]: [usize; 2],
    mma: WaveMma,
) -> bool {
    let is_along_lines = fused.is_denser_along(lines, depth);
    fused.entries[formula].dtype == mma.dtype
        && (!is_along_lines || mma.transposes())
        && Source::of(fused, formula, if is_along_lines { lines } else { depth }).is_some()
}

/// An asynchronous copy whose addresses are worked out.
pub struct AsyncCopy {
    to: Address,
    from: Address,
    is_present: Option<Value>,
    is_cached: bool,
    /// The condition that the tile has a vector left for this lane.
    exists: Option<Value>,
}

impl AsyncCopy {
    pub fn start(&self, writer: &mut Writer<'_>) {
        let Self { to, from, is_present, is_cached, exists } = *self;
        let copy = Statement::Copy { to, from, bytes: from.alignment_bytes, is_present, is_cached };
        writer.when(exists, |writer| writer.code.push(copy));
    }
}

impl TileLoader {
    /// This lane's asynchronous copies of a step's tile to a stage. The operand must pass [`can_copy_directly`].
    pub fn copies(&self, writer: &mut Writer<'_>, step: &Expr, stage: &Expr) -> Vec<AsyncCopy> {
        let source = self.source.as_ref().expect("an operand that is copied directly has a source");
        let mut copies = Vec::new();
        for Block { corner, exists, vectors } in &self.blocks {
            let (start, is_present) = self.locate(writer, source, &vectors[0], step);
            let from = source.address(writer, &start, self.width);
            let to = self.shared_offset(writer, stage, corner.each_ref(), self.width);
            let to = writer.addresses(self.shared.array, &to)[0];
            copies.push(AsyncCopy { to, from, is_present, is_cached: source.is_cached, exists: *exists });
        }
        copies
    }

    /// Starts all of [`Self::copies`].
    pub fn start_copy(&self, writer: &mut Writer<'_>, step: &Expr, stage: &Expr) {
        for copy in self.copies(writer, step, stage) {
            copy.start(writer);
        }
    }

    /// A vector's words, or zeros. If that takes a branch, it holds the load alone, so nothing in it waits for memory.
    pub(super) fn load_padded(
        &self,
        writer: &mut Writer<'_>,
        source: &Source,
        vector: &Vector,
        (step, uniform): (&Expr, &Uniform),
    ) -> Value {
        let (start, is_present) = self.locate(writer, source, vector, step);
        if writer.has_buffer_loads(source.read) {
            let load = BufferLoad {
                read: source.read,
                first: source.offset_at(&start),
                width: self.width,
                is_present,
            };
            let stored = writer.buffer_load(&load, uniform);
            return packed(writer, stored);
        }
        let address = source.address(writer, &start, self.width);
        let load = |writer: &mut Writer<'_>| {
            let stored = writer.code.load(address, self.width as usize);
            packed(writer, stored)
        };
        let Some(is_present) = is_present else { return load(writer) };
        writer.code.begin_if();
        let words = load(writer);
        writer.code.end_if_or_zeros(is_present, &[words])[0]
    }

    /// The point at which a vector starts in a step, and the condition that it may be read: it is no padding, and lies within
    /// the operand. So nothing is clamped, and a lane's addresses stay at even distances from each other.
    fn locate(
        &self,
        writer: &mut Writer<'_>,
        source: &Source,
        vector: &Vector,
        step: &Expr,
    ) -> (Vec<Expr>, Option<Value>) {
        let start = self.operand.start(&vector.coordinates, step);
        let mut is_present = source.is_inside(writer, &start, vector.mask);
        for axis in [self.operand.lines.axis, self.operand.depth.axis] {
            let is_within = writer.is_below(&start[axis], &writer.fused.extents[axis]);
            is_present = writer.both(is_present, is_within);
        }
        if let OperandTile { taps: Some(taps), lines, .. } = &self.operand {
            let is_from_first = writer.is_below(&(-1).into(), &start[lines.axis]);
            let is_before_zeros =
                writer.is_below(&vector.coordinates[0].in_span, &taps.with_halo(lines.length).into());
            let is_line = writer.both(is_from_first, is_before_zeros);
            is_present = writer.both(is_present, is_line);
        }
        (start, is_present)
    }
}
