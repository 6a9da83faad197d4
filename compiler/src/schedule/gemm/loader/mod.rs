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
pub mod prefetch;
mod ragged;
mod registers;
pub mod source;

use coordinate::{Coordinate, Vector};
pub use direct::{AsyncCopy, can_copy_directly};
use prefetch::{Leaf, leaves};
use source::{Source, WORD_BYTES};
use wavefuse_ir::Expr;

use super::halo::Taps;
use super::mma::{Fragment, RowOf, Side, WaveMma};
use super::shared_tile::{BANK_ROW_VECTORS, SKEW_ROWS, SharedTile};
use super::wave_grid::WaveGrid;
use crate::formula::{DEPTH, Domain, FormulaId};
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
    /// The inner axis, and the elements of each vector that is read along it.
    inner_axis: usize,
    width: i64,
    /// Whether the last of those vectors is [cut by the edge](ragged).
    is_ragged: bool,
    /// What this lane moves.
    blocks: Vec<Block>,
    /// The formulas that are loaded a step ahead. The rest of the prologue waits until these have arrived.
    leaves: Vec<Leaf>,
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
    pub fn new(
        writer: &mut Writer<'_>,
        mut operand: OperandTile,
        mma: WaveMma,
        lanes: i64,
        stages: i64,
    ) -> Self {
        if writer.code.target().has_buffer_loads() {
            // A span that is loaded starts within its axis. A buffer load's common offset needs proof of that.
            for span in [&mut operand.lines, &mut operand.depth] {
                span.number = span.number.maximum(0);
            }
        }
        let (fused, OperandTile { lines, depth, .. }) = (writer.fused, &operand);
        let is_along_lines = fused.is_denser_along(lines.axis, depth.axis);
        let shared_rows = operand.taps.map_or(lines.length, |taps| taps.shared_rows(lines.length));
        let (transposition, [rows, columns]) = match (is_along_lines, mma.transposes()) {
            (false, _) => (Transposition::NotNeeded, [shared_rows, depth.length]),
            (true, true) => (Transposition::ByMma, [depth.length, lines.length]),
            (true, false) => (Transposition::InRegisters, [lines.length, depth.length]),
        };
        let transposes = transposition == Transposition::InRegisters;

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
        let may_be_ragged = source.is_none() && ragged::is_possible(writer, &operand, (inner.axis, full));
        if may_be_ragged {
            width = full;
        }
        if transposes {
            // The stores are free of bank conflicts if eight lanes lie side by side, each with half a vector or more.
            width = width.min((1 << lines.length.trailing_zeros()) / BANK_ROW_VECTORS);
            height = (elements_per_lane / width).clamp(full / 2, full);
            width = width.min((elements_per_lane / height).max(1));
        }
        let shape = [stages, rows, columns];
        // Without a matrix instruction the rounds stay a loop, in which each swizzled address would be worked out anew.
        let may_skew = mma.matrix.is_none()
            && fused.domain == Domain::Contract
            && stages == 1
            && !writer.code.target().copies_asynchronously()
            && (!transposes || width == SKEW_ROWS);
        let shared =
            may_skew.then(|| SharedTile::skewed(writer, mma.dtype, shape)).flatten().unwrap_or_else(|| {
                // Neighbouring lanes are several rows apart when they store transposed blocks, or read columns for FMAs.
                let is_strided = transposes || (mma.matrix.is_none() && operand.side == Side::Right);
                let shared = SharedTile::new(writer, mma.dtype, shape, is_strided);
                if operand.taps.is_some() { shared.sliding() } else { shared }
            });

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
        let (inner_axis, is_ragged) =
            (inner.axis, may_be_ragged && !fused.extents[inner.axis].is_multiple_of(width));
        let leaves = Vec::from_iter(leaves(fused, operand.formula).into_iter().map(|formula| {
            // A leaf that is the same in every step leaves the loop, if it is a plain load.
            let entry = &fused.entries[formula];
            let is_stepped = formula == operand.formula || entry.uses(DEPTH);
            // Single narrow elements are so many that their offsets would not fit the registers.
            let is_narrow = entry.uses(inner_axis) && width as usize * entry.dtype.bytes() < WORD_BYTES;
            Leaf {
                formula,
                is_buffer_load: may_be_ragged
                    || (is_stepped && !is_narrow && writer.is_buffer_load(formula, (inner_axis, width))),
            }
        }));
        Self { operand, mma, shared, transposition, inner_axis, width, is_ragged, blocks, leaves, source }
    }

    /// Reads a fragment for each of this wave's MMA tiles along the operand's side, at a depth in one stage.
    pub fn fragments(&self, writer: &mut Writer<'_>, grid: &WaveGrid, place: [&Expr; 2]) -> Vec<Fragment> {
        let numbers = 0..grid.mma_tiles[self.operand.side as usize];
        numbers.map(|number| self.fragment_in_rows(writer, (grid, number), place, &|_, row| row)).collect()
    }

    /// Reads the one fragment that starts at a line and a depth in one stage.
    pub fn fragment(&self, writer: &mut Writer<'_>, start: [&Expr; 3]) -> Fragment {
        let shared = (&self.shared, self.transposition == Transposition::ByMma);
        self.mma.fragment(writer, shared, self.operand.side, start)
    }

    /// The fragment for the wave's MMA tile of this `number`. See [`WaveMma::fragment_in_rows`].
    pub fn fragment_in_rows(
        &self,
        writer: &mut Writer<'_>,
        (grid, number): (&WaveGrid, i64),
        [stage, depth]: [&Expr; 2],
        row_of: RowOf<'_>,
    ) -> Fragment {
        let (side, shared) = (self.operand.side, (&self.shared, self.transposition == Transposition::ByMma));
        let line = grid.first_line(writer, side, number);
        self.mma.fragment_in_rows(writer, shared, side, [stage, &line, depth], row_of)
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
}
