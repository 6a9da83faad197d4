//! Brings one operand of a tiled kernel from memory to its [shared tile](super::shared_tile), a step at a time, and
//! applies its prologue on the way. The operand is any formula, so one over a view of windows makes an implicit GEMM.
//!
//! Lanes always read vectors along the axis that is contiguous in memory, the *inner* axis (not attention's `INNER`).
//! An MMA wants vectors along the depth. So there are three cases:
//!
//! | Inner axis | What a lane moves | The shared tile's rows are |
//! |---|---|---|
//! | The depth | One vector at a time | Lines |
//! | The lines, and the MMA can transpose | The same | Positions of the depth |
//! | The lines, and it cannot | A *block* of a few vectors, which it transposes in its registers | Lines |
//!
//! In the first two cases, the lanes go through the tile in the order of memory. In the third, eight lanes lie side
//! by side. If a block is only half a vector deep, the next eight take the other half. This shows whose block lies
//! where, in the first 16-byte vector of the depth:
//!
//! ```text
//!                 lines (contiguous in memory) →
//!   depth 0-3      0  1  2  3  4  5  6  7 │ 16 17 18 19 20 21 22 23
//!   depth 4-7      8  9 10 11 12 13 14 15 │ 24 25 26 27 28 29 30 31
//! ```

mod coordinate;
mod direct;
mod prefetch;
pub mod source;

use coordinate::{Coordinate, Vector};
pub use direct::{AsyncCopy, can_copy_directly};
use prefetch::{leaves, load_leaf, packed};
use source::Source;
use wavefuse_ir::{Expr, Scalar};

use super::halo::Taps;
use super::mma::{Fragment, RowOf, Side, WaveMma};
use super::shared_tile::{BANK_ROW_VECTORS, SharedTile};
use super::wave_grid::WaveGrid;
use crate::formula::{DEPTH, FormulaId};
use crate::kernel::Value;
use crate::schedule::index::full_vector;
use crate::schedule::{Writer, power_below};

/// The `length` positions of an axis that a shared tile holds. A span along `DEPTH` moves on with each step.
#[derive(Clone)]
pub struct Span {
    pub axis: usize,
    /// Where it lies in the first step, counted in spans of its length.
    pub number: Expr,
    pub length: i64,
}

/// The part of an operand that a workgroup needs.
#[derive(Clone)]
pub struct OperandTile {
    pub formula: FormulaId,
    pub side: Side,
    pub batch: Expr,
    pub lines: Span,
    /// The axis that the MMAs sum over. For attention's scores it is the head dimension, and not `DEPTH`.
    pub depth: Span,
    /// Whether its positions along `DEPTH` are stored in the order of [`WaveMma::chained_line`].
    pub is_chained: bool,
    /// The taps that share its tile, if that has a [halo](super::halo).
    pub taps: Option<Taps>,
}

/// An operand, its shared tile, and this lane's part in filling that.
pub struct TileLoader {
    operand: OperandTile,
    mma: WaveMma,
    shared: SharedTile,
    transposition: Transposition,
    /// The elements of each vector that is read.
    width: i64,
    /// What this lane moves.
    blocks: Vec<Block>,
    /// The formulas that are loaded a step ahead. The rest of the prologue waits until these have arrived.
    leaves: Vec<FormulaId>,
    /// Where its vectors lie, if it has no prologue.
    source: Option<Source>,
}

/// Where an operand gets its vectors along the depth.
#[derive(Clone, Copy, PartialEq)]
enum Transposition {
    /// Memory has them already.
    NotNeeded,
    /// When a fragment is read from the shared tile.
    ByMma,
    /// Before the shared tile is written.
    InRegisters,
}

/// Vectors that a lane stores together. There is only one, unless it transposes them.
struct Block {
    /// The line and depth of its corner, within the shared tile.
    corner: [Expr; 2],
    /// The condition that the tile has a block left for this lane.
    exists: Option<Value>,
    vectors: Vec<Vector>,
}

impl TileLoader {
    pub fn new(writer: &mut Writer<'_>, operand: OperandTile, mma: WaveMma, lanes: i64, stages: i64) -> Self {
        let (fused, OperandTile { lines, depth, .. }) = (writer.fused, &operand);
        let is_along_lines = fused.is_denser_along(lines.axis, depth.axis);
        let shared_rows = operand.taps.map_or(lines.length, |taps| taps.shared_rows(lines.length));
        let (transposition, [rows, columns]) = match (is_along_lines, mma.transposes()) {
            (false, _) => (Transposition::NotNeeded, [shared_rows, depth.length]),
            (true, true) => (Transposition::ByMma, [depth.length, lines.length]),
            (true, false) => (Transposition::InRegisters, [lines.length, depth.length]),
        };
        let transposes = transposition == Transposition::InRegisters;
        // Neighbouring lanes are several rows apart when they store transposed blocks, or read columns for FMAs.
        let is_strided = transposes || (mma.matrix.is_none() && operand.side == Side::Right);
        let shared = SharedTile::new(writer, mma.dtype, [stages, rows, columns], is_strided);
        let shared = if operand.taps.is_some() { shared.sliding() } else { shared };

        // A block is `height` vectors of `width` elements.
        let (inner, outer) = if is_along_lines { (lines, depth) } else { (depth, lines) };
        let (full, elements_per_lane) = (full_vector(mma.dtype), power_below(rows * columns / lanes));
        let (mut width, mut height) = (writer.dividing_width(full, &fused.extents[inner.axis]), 1);
        // A plain load can do without alignment, but a copy and a test for padding cannot.
        let is_copied = writer.code.target().copies_asynchronously() && !transposes;
        let source = Source::of(fused, operand.formula, inner.axis)
            .filter(|source| is_copied || source.is_padded() || operand.taps.is_some());
        if let Some(source) = &source {
            width = writer.dividing_width(width, &source.width.into());
        }
        if transposes {
            // The stores are free of bank conflicts if eight lanes lie side by side, each with half a vector or more.
            width = width.min((1 << lines.length.trailing_zeros()) / BANK_ROW_VECTORS);
            height = (elements_per_lane / width).clamp(full / 2, full);
            width = width.min((elements_per_lane / height).max(1));
        }
        let blocks_across = inner.length / width;
        let block_count = rows * columns / (width * height);
        // A *cluster* is some blocks side by side, in as many layers as fill a vector of the shared tile. The drawing
        // above has two clusters. Without transposing, a cluster is a whole row.
        let (cluster_width, layers) =
            if transposes { (BANK_ROW_VECTORS, full / height) } else { (blocks_across, 1) };

        let mut blocks = Vec::new();
        for first_block in (0..block_count).step_by(lanes as usize) {
            let number = &writer.lane + first_block;
            let exists = writer.is_below(&number, &block_count.into());
            let number = number % block_count;
            let (in_layer, layer) = (&number % cluster_width, &number / cluster_width % layers);
            let cluster_across = &number / (cluster_width * layers) % (blocks_across / cluster_width);
            let cluster_down = &number / (blocks_across * layers);
            let inner_vector = in_layer + cluster_across * cluster_width;
            let first_outer = (layer + cluster_down * layers) * height;

            let mut vectors = Vec::new();
            for row in 0..height {
                let outer = Coordinate::new(writer, outer, &first_outer + row, 1);
                let inner = Coordinate::new(writer, inner, inner_vector.clone(), width);
                let coordinates = if is_along_lines { [inner, outer] } else { [outer, inner] };
                let start = operand.start(&coordinates, &0.into());
                let mask = source.as_ref().and_then(|source| source.mask(writer, &start));
                vectors.push(Vector { coordinates, mask });
            }
            let first_inner = inner_vector * width;
            let corner = if is_along_lines { [first_inner, first_outer] } else { [first_outer, first_inner] };
            blocks.push(Block { corner, exists, vectors });
        }
        let leaves = leaves(fused, operand.formula);
        Self { operand, mma, shared, transposition, width, blocks, leaves, source }
    }

    /// Reads a fragment for each of this wave's MMA tiles along the operand's side, at a depth in one stage.
    pub fn fragments(&self, writer: &mut Writer<'_>, grid: &WaveGrid, place: [&Expr; 2]) -> Vec<Fragment> {
        self.fragments_in_rows(writer, grid, place, &|_, row| row)
    }

    /// Reads the one fragment that starts at a line and a depth in one stage.
    pub fn fragment(&self, writer: &mut Writer<'_>, start: [&Expr; 3]) -> Fragment {
        let shared = (&self.shared, self.transposition == Transposition::ByMma);
        self.mma.fragment(writer, shared, self.operand.side, start)
    }

    /// See [`WaveMma::fragment_in_rows`].
    pub fn fragments_in_rows(
        &self,
        writer: &mut Writer<'_>,
        grid: &WaveGrid,
        [stage, depth]: [&Expr; 2],
        row_of: RowOf<'_>,
    ) -> Vec<Fragment> {
        let (side, shared) = (self.operand.side, (&self.shared, self.transposition == Transposition::ByMma));
        let read = |number| {
            let line = grid.first_line(writer, side, number);
            self.mma.fragment_in_rows(writer, shared, side, [stage, &line, depth], row_of)
        };
        (0..grid.mma_tiles[side as usize]).map(read).collect()
    }

    /// The point of the domain at which a vector lies in this step, and the condition that it is within the depth.
    /// Past the depth, both operands must be zero. Past the other edges any value will do, as no result of it is kept.
    fn point(&self, writer: &mut Writer<'_>, vector: &Vector, step: &Expr) -> (Vec<Expr>, Option<Value>) {
        let (OperandTile { lines, depth, .. }, [own_line, own_depth]) = (&self.operand, &vector.coordinates);
        let (line, _) = own_line.clamped(writer, lines, step);
        let (position, is_within_depth) = own_depth.clamped(writer, depth, step);
        (self.operand.point([line, position]), is_within_depth)
    }

    fn shared_offset(
        &self,
        writer: &mut Writer<'_>,
        stage: &Expr,
        [line, depth]: [&Expr; 2],
        width: i64,
    ) -> Expr {
        let stored = |span: &Span, position: &Expr| {
            let is_chained = self.operand.is_chained && span.axis == DEPTH;
            if is_chained { self.mma.chained_line(position) } else { position.clone() }
        };
        let (line, depth) = (&stored(&self.operand.lines, line), &stored(&self.operand.depth, depth));
        let [row, column] =
            if self.transposition == Transposition::ByMma { [depth, line] } else { [line, depth] };
        self.shared.offset(writer, [stage, row, column], width)
    }

    /// Starts to load a step's tile into registers.
    pub fn load(&self, writer: &mut Writer<'_>, step: &Expr) -> Vec<Value> {
        let mut loaded = Vec::new();
        for vector in self.blocks.iter().flat_map(|block| &block.vectors) {
            match &self.source {
                Some(source) if source.is_padded() || self.operand.taps.is_some() => {
                    loaded.push(self.load_padded(writer, source, vector, step))
                }
                _ => {
                    let (at, _) = self.point(writer, vector, step);
                    loaded.extend(self.leaves.iter().map(|&leaf| load_leaf(writer, leaf, &at, step)));
                }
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
        for Block { corner: [line, depth], exists, vectors } in &self.blocks {
            let vectors = Vec::from_iter(
                vectors.iter().map(|vector| self.apply_prologue(writer, vector, step, loaded)),
            );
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
        for (&leaf, words) in self.leaves.iter().zip(loaded) {
            let stored = writer.code.bitcast(words, writer.fused.entries[leaf].dtype);
            let value = writer.code.widen(stored);
            writer.provide(leaf, &at, value);
        }
        let value = writer.value(self.operand.formula, &at);
        let value = writer.code.narrow(value, self.mma.dtype);
        let value = writer.code.splat(value, self.width as usize);
        let Some(is_within_depth) = is_within_depth else { return value };
        let words = packed(writer, value);
        let zero = writer.code.constant(Scalar::zero(writer.code.type_of(words).dtype));
        let masked = writer.code.select(is_within_depth, words, zero);
        writer.code.bitcast(masked, self.mma.dtype)
    }
}
