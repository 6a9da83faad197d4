//! Moves an operand through registers: from memory, through its prologue, to its shared tile.

use wavefuse_ir::{Expr, Scalar};

use super::coordinate::Vector;
use super::prefetch::{Leaf, load_leaf, packed};
use super::source::Source;
use super::{Block, OperandTile, TileLoader, Transposition};
use crate::formula::DEPTH;
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::buffer_load::Uniform;

impl TileLoader {
    /// How many vectors each of this lane's blocks has.
    pub fn block_sizes(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().map(|block| block.vectors.len())
    }

    /// Starts to load a step's tile into registers.
    pub fn load(&self, writer: &mut Writer<'_>, step: &Expr) -> Vec<Value> {
        (0..self.blocks.len()).flat_map(|block| self.load_block(writer, block, step, None)).collect()
    }

    /// Starts to load one block of a step's tile. If it `is_needed` only under a condition, which all lanes agree on,
    /// it may be zeros otherwise.
    pub fn load_block(
        &self,
        writer: &mut Writer<'_>,
        block: usize,
        step: &Expr,
        is_needed: Option<Value>,
    ) -> Vec<Value> {
        let OperandTile { lines, depth, .. } = &self.operand;
        let stepped = if lines.axis == DEPTH { lines } else { depth };
        let uniform = Uniform { variables: stepped.number_in(step), exists: is_needed };
        let mut loaded = Vec::new();
        for vector in &self.blocks[block].vectors {
            if let Some(source) = self.padded_source() {
                loaded.push(self.load_padded(writer, source, vector, (step, &uniform)));
                continue;
            }
            for &Leaf { formula, is_buffer_load } in &self.leaves {
                loaded.push(if is_buffer_load {
                    let (start, edges) =
                        (self.operand.start(&vector.coordinates, step), [lines.axis, depth.axis]);
                    let load = writer.buffer_load_of(
                        formula,
                        (self.inner_axis, self.width),
                        &start,
                        (&edges, &uniform),
                    );
                    let load = if self.is_ragged { self.moved_back(writer, load, &start) } else { load };
                    let stored = writer.buffer_load(&load, &uniform);
                    packed(writer, stored)
                } else {
                    let (at, _) = self.point(writer, vector, step);
                    load_leaf(writer, formula, &at)
                });
            }
        }
        loaded
    }

    /// Takes what [`Self::load`] gave for a step, applies the prologue, and stores the tile to a stage.
    pub fn store(
        &self,
        writer: &mut Writer<'_>,
        step: &Expr,
        stage: &Expr,
        loaded: &mut impl Iterator<Item = Value>,
    ) {
        for block in 0..self.blocks.len() {
            self.store_block(writer, block, [step, stage], loaded);
        }
    }

    /// As [`Self::store`], for what [`Self::load_block`] gave.
    pub fn store_block(
        &self,
        writer: &mut Writer<'_>,
        block: usize,
        [step, stage]: [&Expr; 2],
        loaded: &mut impl Iterator<Item = Value>,
    ) {
        let Block { corner: [line, depth], exists, vectors } = &self.blocks[block];
        let mut own = Vec::from_iter(loaded.take(vectors.len() * self.leaves.len()));
        if self.is_ragged {
            own = self.shifted(writer, vectors, step, own);
        }
        let loaded = &mut own.into_iter();
        let vectors =
            Vec::from_iter(vectors.iter().map(|vector| self.apply_prologue(writer, vector, step, loaded)));
        writer.when(*exists, |writer| {
            if self.transposition != Transposition::InRegisters {
                let offset = self.shared_offset(writer, stage, [line, depth], self.width);
                return writer.store(self.shared.array, &offset, vectors[0]);
            }
            for element in 0..self.width {
                let column = vectors.iter().map(|&row| writer.code.extract(row, element as usize));
                let column = Vec::from_iter(column);
                let along_depth = writer.code.build(&column);
                let offset =
                    self.shared_offset(writer, stage, [&(line + element), depth], column.len() as i64);
                writer.store(self.shared.array, &offset, along_depth);
            }
        });
    }

    /// Its source, if some of its vectors are zeros that memory does not hold.
    fn padded_source(&self) -> Option<&Source> {
        self.source.as_ref().filter(|source| source.is_padded() || self.operand.taps.is_some())
    }

    /// Whether buffer loads bring the whole operand, which is then zeros past the depth already.
    fn arrives_masked(&self, writer: &mut Writer<'_>) -> bool {
        match (self.padded_source(), &self.leaves[..]) {
            (Some(source), _) => writer.has_buffer_loads(source.read),
            (None, [leaf]) => {
                let has_depth = writer.fused.entries[leaf.formula].uses(self.operand.depth.axis);
                leaf.is_buffer_load && leaf.formula == self.operand.formula && has_depth
            }
            _ => false,
        }
    }

    /// The point of the domain at which a vector lies in this step, and the condition that it is within the depth.
    /// Past the depth, both operands must be zero. Past the other edges any value will do, as no result of it is kept.
    fn point(&self, writer: &mut Writer<'_>, vector: &Vector, step: &Expr) -> (Vec<Expr>, Option<Value>) {
        let (OperandTile { lines, depth, .. }, [own_line, own_depth]) = (&self.operand, &vector.coordinates);
        let (line, _) = own_line.clamped(writer, lines, step);
        let (position, is_within_depth) = own_depth.clamped(writer, depth, step);
        (self.operand.point([line, position]), is_within_depth)
    }

    /// A vector as the shared tile holds it: after the prologue, in the MMA's type, and zero past the depth.
    fn apply_prologue(
        &self,
        writer: &mut Writer<'_>,
        vector: &Vector,
        step: &Expr,
        loaded: &mut impl Iterator<Item = Value>,
    ) -> Value {
        let (at, is_within_depth) = self.point(writer, vector, step);
        for (&Leaf { formula: leaf, .. }, words) in self.leaves.iter().zip(loaded) {
            let stored = writer.code.bitcast(words, writer.fused.entries[leaf].dtype);
            let value = writer.code.widen(stored);
            writer.provide(leaf, &at, value);
        }
        let value = writer.value(self.operand.formula, &at);
        let value = writer.code.narrow(value, self.mma.dtype);
        let value = writer.code.splat(value, self.width as usize);
        let Some(is_within_depth) = is_within_depth.filter(|_| !self.arrives_masked(writer)) else {
            return value;
        };
        let words = packed(writer, value);
        let zero = writer.code.constant(Scalar::zero(writer.code.type_of(words).dtype));
        let masked = writer.code.select(is_within_depth, words, zero);
        writer.code.bitcast(masked, self.mma.dtype)
    }
}
