//! One wave's matrix multiply-accumulate (MMA), and which lane holds what in it.
//!
//! An MMA takes 16 lines of each operand, and adds to a 16 by 16 tile of sums. It is a matrix instruction (MFMA,
//! WMMA or `mma`) if the target has one for the type, and else dot instructions or FMAs that stand in for one. So
//! the schedules are the same for all chips, and only this file and [`chaining`](super::chaining) know the layouts.
//!
//! # Fragments
//!
//! A *fragment* is one lane's part of an operand. Any order of the depth gives the same sum as long as both operands
//! agree on it, so each lane takes whole 16-byte vectors, and one MMA may be several instructions.
//!
//! | Kind | Lane `l` holds | Depth, in vectors |
//! |---|---|---|
//! | MFMA, and RDNA 4's WMMA | Vector `l / 16` of line `l % 16` | 4 in a wave of 64, 2 in a wave of 32 |
//! | RDNA 3's WMMA | All of line `l % 16`, so the two halves of the wave hold the same | 2, or 1 of i8 |
//! | NVIDIA's `mma` | What `ldmatrix` deals out | 2 |
//! | Dot or FMA | One vector of each row and each column in which it has sums | 1 |
//!
//! # Accumulators
//!
//! These show the lane that holds each sum of the MMA tile. AMD's instructions would give a lane part of a column,
//! so the back end swaps their operands, and a lane has part of a row, as a softmax and a vector store want it.
//!
//! ```text
//! MFMA (64 lanes)                         RDNA 4's WMMA           RDNA 3's WMMA
//! column  0-3  4-7  8-11 12-15            0-7  8-15               0   1   2   3  ...  15
//! row  0    0   16   32    48              0    16                0  16   0  16  ...  16
//! row  1    1   17   33    49              1    17                1  17   1  17  ...  17
//! row 15   15   31   47    63             15    31               15  31  15  31  ...  31
//!
//! NVIDIA's mma (columns 8-15 repeat 0-7)  Dot or FMA
//! column  0-1  2-3  4-5  6-7              0-3  4-7  8-11 12-15
//! row  0    0    1    2    3                0    1    2     3
//! row  1    4    5    6    7                4    5    6     7
//! row  7   28   29   30   31               28   29   30    31
//! row  8    0    1    2    3               32   33   34    35     (0 to 3 again in a wave of 32)
//! ```
//!
//! An MFMA of f64 is like RDNA 3's WMMA, but that lanes 0, 16, 32 and 48 take turns along row 0.

use std::ops::Range;

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr, Scalar, Target};

use super::shared_tile::SharedTile;
use crate::formula::{COLUMN, ROW};
use crate::kernel::{Instruction, Multiplier, Type, Value};
use crate::schedule::Writer;
use crate::schedule::index::full_vector;

/// The rows and the columns of an MMA tile.
pub const MMA_SIDE: i64 = 16;
/// The neighbouring lanes that share a row of sums on NVIDIA, and where there is no matrix instruction.
const QUAD: i64 = 4;
/// The side of the four matrices that one `ldmatrix` reads.
const LDMATRIX_SIDE: i64 = 8;

/// Which operand of a GEMM. As a number, it picks from a pair of rows and columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    /// The axis along which this operand's lines are counted.
    pub fn axis(self) -> usize {
        match self {
            Side::Left => ROW,
            Side::Right => COLUMN,
        }
    }
}

#[derive(Clone, Copy)]
pub struct WaveMma {
    /// The type in which it takes its operands.
    pub dtype: DType,
    /// The kind of its matrix instruction, if it has one.
    pub matrix: Option<Matrix>,
    /// Its matrix or dot instruction. With none, it uses FMAs.
    pub(super) multiplier: Option<Multiplier>,
    pub(super) wave_width: i64,
    /// See [`Self::chaining_runs`].
    pub(super) chained_run: Option<i64>,
}

/// What a lane holds of one operand: all of its words for a matrix instruction, else a vector of each line.
pub type Fragment = Vec<Value>;

/// From a row of a shared tile to the one that is read for it.
pub type RowOf<'r> = &'r dyn Fn(&mut Writer<'_>, Expr) -> Expr;

/// Some of a lane's sums that lie side by side in one row of an MMA tile.
pub struct Segment {
    /// Which of the lane's [`WaveMma::rows`] it is in.
    pub row: usize,
    /// The column of its first sum.
    pub column: Expr,
    /// Where it lies in the lane's accumulator.
    pub elements: Range<usize>,
}

impl WaveMma {
    pub fn new(target: &Target, dtype: DType) -> Self {
        let multiplier = Multiplier::of(target, dtype);
        let dtype = if multiplier.is_some() { dtype } else { dtype.widened() };
        Self {
            dtype,
            matrix: multiplier.and(target.matrix),
            multiplier,
            wave_width: target.wave_width.into(),
            chained_run: None,
        }
    }

    /// The one that reads the fragments of an operand in a narrower type, which its caller widens. It must use FMAs.
    pub fn reading(self, dtype: DType) -> Self {
        assert!(self.multiplier.is_none(), "only FMAs take widened fragments");
        Self { dtype, ..self }
    }

    /// The depth that one MMA covers.
    pub fn depth(&self) -> i64 {
        const WORDS_IN_VECTOR: i64 = 4;
        let vectors = match (self.matrix, self.multiplier) {
            (Some(Matrix::WmmaReplicated), Some(multiplier)) => multiplier.words as i64 / WORDS_IN_VECTOR,
            (Some(_), _) => self.wave_width / MMA_SIDE,
            (None, _) => 1,
        };
        vectors * full_vector(self.dtype)
    }

    /// The least depth of a shared tile, whose rows are at least two vectors long.
    pub fn least_step_depth(&self) -> i64 {
        self.depth().max(2 * full_vector(self.dtype))
    }

    /// How many sums of an MMA tile a lane holds. Its *accumulator* for that tile is a vector of them.
    pub fn sums(&self) -> usize {
        (MMA_SIDE * MMA_SIDE / self.wave_width) as usize
    }

    /// An accumulator of zeros.
    pub fn zeros(&self, writer: &mut Writer<'_>) -> Value {
        writer.constant(Scalar::zero(self.dtype), self.sums())
    }

    /// Whether it can transpose as it reads (`ldmatrix.trans`), from a shared tile whose columns are the lines.
    pub fn transposes(&self) -> bool {
        self.matrix == Some(Matrix::Mma) && self.dtype.bytes() == 2
    }

    /// Whether four neighbouring lanes share a row of sums, rather than lanes that are 16 apart.
    fn is_in_quads(&self) -> bool {
        matches!(self.matrix, None | Some(Matrix::Mma))
    }

    /// The rows of an MMA tile in which a lane has sums.
    pub fn rows(&self, lane: &Expr) -> Vec<Expr> {
        if !self.is_in_quads() {
            return vec![lane % MMA_SIDE];
        }
        let (quad, quads) = (lane % self.wave_width / QUAD, self.wave_width / QUAD);
        (0..MMA_SIDE).step_by(quads as usize).map(|first| &quad + first).collect()
    }

    /// The bits in which the lanes that share a row differ. An XOR shuffle by each reduces along the row.
    pub fn row_masks(&self) -> &'static [u32] {
        match (self.is_in_quads(), self.wave_width) {
            (true, _) => &[1, 2],
            (false, 32) => &[16],
            (false, _) => &[16, 32],
        }
    }

    /// Where the sums of a lane's accumulator lie in the MMA tile, in order.
    pub fn segments(&self, lane: &Expr) -> Vec<Segment> {
        let (in_quad, groups) = (lane % QUAD, self.wave_width / MMA_SIDE);
        let group = lane % self.wave_width / MMA_SIDE;
        let length = match self.matrix {
            Some(Matrix::WmmaReplicated) => 1,
            Some(Matrix::Mfma { .. }) if self.dtype == DType::F64 => 1,
            Some(Matrix::Mma) => 2,
            Some(_) => self.sums() as i64,
            None => MMA_SIDE / QUAD,
        };
        let segment = |number: i64| {
            let (row, column) = match self.matrix {
                None => (number, &in_quad * length),
                // The instruction is 8 columns wide, and each of the two gives a lane a pair in each of two rows.
                Some(Matrix::Mma) => (number % 2, &in_quad * length + number / 2 * (MMA_SIDE / 2)),
                Some(_) => (0, &group * length + number * groups),
            };
            let elements = (number * length) as usize..((number + 1) * length) as usize;
            Segment { row: row as usize, column, elements }
        };
        (0..self.sums() as i64 / length).map(segment).collect()
    }

    /// Reads the fragment that starts at `line` and `depth` in one stage of a shared tile. The tile's rows are
    /// lines, unless it `is_transposed`.
    pub fn fragment(
        &self,
        writer: &mut Writer<'_>,
        tile: (&SharedTile, bool),
        side: Side,
        start: [&Expr; 3],
    ) -> Fragment {
        self.fragment_in_rows(writer, tile, side, start, &|_, row| row)
    }

    /// As [`Self::fragment`], with `row_of` to say which row of the tile is read in the place of each.
    pub fn fragment_in_rows(
        &self,
        writer: &mut Writer<'_>,
        (tile, is_transposed): (&SharedTile, bool),
        side: Side,
        [stage, line, depth]: [&Expr; 3],
        row_of: RowOf<'_>,
    ) -> Fragment {
        let (lane, elements) = (&writer.lane % self.wave_width, full_vector(self.dtype));
        if self.matrix == Some(Matrix::Mma) {
            // Each 8 lanes name the rows of one matrix. The left operand's four go through the halves of the lines
            // first, and the right operand's through the two vectors of the depth.
            let (fast, slow) = (&lane / LDMATRIX_SIDE % 2, &lane / (2 * LDMATRIX_SIDE));
            let (half, vector) = if side == Side::Left { (fast, slow) } else { (slow, fast) };
            let (line, depth) = (line + half * LDMATRIX_SIDE, depth + vector * elements);
            let (row, column) = if is_transposed { (depth, line) } else { (line, depth) };
            let row = row_of(writer, row + &lane % LDMATRIX_SIDE);
            let offset = tile.offset(writer, [stage, &row, &column], elements);
            let address = writer.addresses(tile.array, &offset)[0];
            let ty = Type { dtype: DType::U32, width: 4 };
            return vec![writer.code.define(ty, Instruction::LoadMatrices { address, is_transposed })];
        }
        // Each of the lane's vectors, as its line in the MMA tile and its number along the depth.
        let vectors: Vec<(Expr, Expr)> = match (self.matrix, side) {
            (None, Side::Left) => self.rows(&lane).into_iter().map(|row| (row, 0.into())).collect(),
            (None, Side::Right) => {
                let columns = MMA_SIDE / QUAD;
                (0..columns).map(|column| (&lane % QUAD * columns + column, 0.into())).collect()
            }
            (Some(Matrix::WmmaReplicated), _) => {
                (0..self.depth() / elements).map(|vector| (&lane % MMA_SIDE, vector.into())).collect()
            }
            (Some(_), _) => vec![(&lane % MMA_SIDE, &lane / MMA_SIDE)],
        };
        let load = |(own_line, vector): &(Expr, Expr)| {
            let row = row_of(writer, line + own_line);
            let offset = tile.offset(writer, [stage, &row, &(depth + vector * elements)], elements);
            let loaded = writer.load(tile.array, &offset);
            if self.multiplier.is_some() { writer.code.bitcast(loaded, DType::U32) } else { loaded }
        };
        vectors.iter().map(load).collect()
    }

    /// Stores an accumulator to a shared tile, with the MMA tile's corner at the given stage, row and column.
    pub fn store(
        &self,
        writer: &mut Writer<'_>,
        tile: &SharedTile,
        [stage, row, column]: &[Expr; 3],
        sums: Value,
    ) {
        let (rows, sums) = (self.rows(&writer.lane), writer.code.elements(sums));
        for segment in self.segments(&writer.lane) {
            let width = segment.elements.len().min(full_vector(tile.dtype) as usize);
            for (vector, first) in sums[segment.elements].chunks(width).zip((0..).step_by(width)) {
                let vector = writer.code.build(vector);
                let vector = writer.code.narrow(vector, tile.dtype);
                let (row, column) = (row + &rows[segment.row], column + &segment.column + first);
                let offset = tile.offset(writer, [stage, &row, &column], width as i64);
                writer.store(tile.array, &offset, vector);
            }
        }
    }
}
