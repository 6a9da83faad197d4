//! How a wave multiplies: 16 lines of each operand give 16 by 16 sums, by a matrix instruction if there is
//! one for the type, else by dot instructions or FMA. This says which lane holds what.
//!
//! A line is a row of the left operand or a column of the right. Any order of the depth gives the same sum
//! if both agree, so each lane takes whole cells.

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr, Scalar, Target};

use super::slab::{Slab, cell_elements};
use crate::kernel::{Binary, Instruction, Multiplier, Statement, Type, Value};
use crate::schedule::Writer;

/// The lines of each operand.
pub const SIDE: i64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Copy)]
pub struct Unit {
    /// The type in which it takes its operands.
    pub dtype: DType,
    /// The kind of its matrix instruction.
    pub matrix: Option<Matrix>,
    multiplier: Option<Multiplier>,
    wave: i64,
}

/// What a lane holds of one operand: all of its words for a matrix instruction, else a cell of each line.
pub type Fragment = Vec<Value>;

/// Some of a lane's sums that lie side by side.
pub struct Run {
    /// Which of the lane's [`Unit::rows`] it is in.
    pub row: usize,
    pub column: Expr,
    /// Where it lies among the lane's sums.
    pub elements: std::ops::Range<usize>,
}

impl Unit {
    pub fn new(target: &Target, dtype: DType) -> Self {
        let multiplier = Multiplier::of(target, dtype);
        let dtype = if multiplier.is_some() { dtype } else { dtype.widened() };
        Self { dtype, matrix: multiplier.and(target.matrix), multiplier, wave: target.wave_width.into() }
    }

    /// The depth of a fragment.
    pub fn depth(&self) -> i64 {
        let cells = match (self.matrix, self.multiplier) {
            (Some(Matrix::WmmaReplicated), Some(multiplier)) => multiplier.words as i64 / 4,
            (Some(_), _) => self.wave / SIDE,
            (None, _) => 1,
        };
        cells * cell_elements(self.dtype)
    }

    /// Rows of a slab are two cells at least.
    pub fn least_slab_depth(&self) -> i64 {
        self.depth().max(2 * cell_elements(self.dtype))
    }

    /// The registers that a lane may give to sums. AMD's chips have room for 128 only beside the loop of
    /// one product that `is_lean`.
    pub fn sum_registers(&self, is_lean: bool) -> i64 {
        match self.matrix {
            Some(Matrix::Mma) => 128,
            Some(_) if is_lean => 128,
            _ => 64,
        }
    }

    /// How many sums a lane holds.
    pub fn sums(&self) -> usize {
        (SIDE * SIDE / self.wave) as usize
    }

    pub fn zeros(&self, writer: &mut Writer<'_>) -> Value {
        writer.constant(Scalar::zero(self.dtype), self.sums())
    }

    /// Whether it can read a slab whose rows run across the lines.
    pub fn transposes(&self) -> bool {
        self.matrix == Some(Matrix::Mma) && self.dtype.bytes() == 2
    }

    /// Whether four neighbouring lanes share a row of sums, rather than lanes that are 16 apart.
    fn is_in_quads(&self) -> bool {
        matches!(self.matrix, None | Some(Matrix::Mma))
    }

    /// The rows in which a lane has sums.
    pub fn rows(&self, lane: &Expr) -> Vec<Expr> {
        match self.is_in_quads() {
            true => {
                (0..SIDE).step_by(self.wave as usize / 4).map(|first| lane % self.wave / 4 + first).collect()
            }
            false => vec![lane % SIDE],
        }
    }

    /// The bits in which the lanes that share a row differ.
    pub fn row_masks(&self) -> &'static [u32] {
        if self.is_in_quads() { &[1, 2] } else { &[16, 32][..self.wave as usize / 32] }
    }

    /// A lane's sums, in order.
    pub fn runs(&self, lane: &Expr) -> Vec<Run> {
        let (quad, group) = (lane % 4, lane % self.wave / SIDE);
        let length = match self.matrix {
            Some(Matrix::WmmaReplicated) => 1,
            Some(Matrix::Mfma { .. }) if self.dtype == DType::F64 => 1,
            Some(Matrix::Mma) => 2,
            Some(_) => self.sums(),
            None => 4,
        };
        let run = |number: usize| {
            let (row, column) = match self.matrix {
                None => (number, &quad * 4),
                Some(Matrix::Mma) => (number % 2, &quad * 2 + number as i64 / 2 * 8),
                Some(_) => (0, &group * length as i64 + number as i64 * self.wave / SIDE),
            };
            Run { row, column, elements: number * length..(number + 1) * length }
        };
        (0..self.sums() / length).map(run).collect()
    }

    /// Reads the fragment that starts at `line` and `depth` of a slab, whose rows are lines unless it
    /// `is_transposed`.
    pub fn fragment(
        &self,
        writer: &mut Writer<'_>,
        (slab, is_transposed): (&Slab, bool),
        side: Side,
        [copy, line, depth]: [&Expr; 3],
    ) -> Fragment {
        let (lane, elements) = (&writer.lane % self.wave, cell_elements(self.dtype));
        if self.matrix == Some(Matrix::Mma) {
            let (odd, upper) = (&lane / 8 % 2, &lane / SIDE);
            let (half, cell) = if side == Side::Left { (odd, upper) } else { (upper, odd) };
            let (line, depth) = (line + half * 8, depth + cell * elements);
            let (row, column) = if is_transposed { (depth, line) } else { (line, depth) };
            let offset = slab.offset(writer, [copy, &(row + &lane % 8), &column], elements);
            let address = writer.addresses(slab.array, &offset)[0];
            let ty = Type { dtype: DType::U32, width: 4 };
            return vec![writer.code.define(ty, Instruction::LoadMatrices { address, is_transposed })];
        }
        let cells: Vec<(Expr, Expr)> = match (self.matrix, side) {
            (None, Side::Left) => self.rows(&lane).into_iter().map(|row| (row, 0.into())).collect(),
            (None, Side::Right) => (0..4).map(|column| (&lane % 4 * 4 + column, 0.into())).collect(),
            (Some(Matrix::WmmaReplicated), _) => {
                (0..self.depth() / elements).map(|cell| (&lane % SIDE, cell.into())).collect()
            }
            (Some(_), _) => vec![(&lane % SIDE, &lane / SIDE)],
        };
        let load = |(own, cell): &(Expr, Expr)| {
            let offset = slab.offset(writer, [copy, &(line + own), &(depth + cell * elements)], elements);
            let loaded = writer.load(slab.array, &offset);
            if self.multiplier.is_some() { writer.code.bitcast(loaded, DType::U32) } else { loaded }
        };
        cells.iter().map(load).collect()
    }

    /// Writes `body` for each of so many fragments along the depth, which adds to the sums. Without a matrix
    /// instruction each is long, so it stays a loop.
    pub fn over_depth(
        &self,
        writer: &mut Writer<'_>,
        rounds: i64,
        mut sums: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, &Expr, &mut [Value]),
    ) -> Vec<Value> {
        if self.matrix.is_some() {
            for round in 0..rounds {
                body(writer, &round.into(), &mut sums);
                // These leave room for the fragments of one round only.
                if sums.len() * self.sums() >= 128 {
                    writer.code.push(Statement::Boundary);
                }
            }
            return sums;
        }
        writer.repeat(&rounds.into(), sums, |writer, round, mut sums| {
            body(writer, &round, &mut sums);
            sums
        })
    }

    /// Stores a wave's sums from a corner of a slab, given as copy, row and column.
    pub fn store(&self, writer: &mut Writer<'_>, slab: &Slab, [copy, row, column]: &[Expr; 3], sums: Value) {
        let (rows, sums) = (self.rows(&writer.lane), writer.code.elements(sums));
        for run in self.runs(&writer.lane) {
            let width = run.elements.len().min(cell_elements(slab.dtype) as usize);
            for (piece, first) in sums[run.elements].chunks(width).zip((0..).step_by(width)) {
                let piece = writer.code.build(piece);
                let piece = writer.code.narrow(piece, slab.dtype);
                let offset = slab.offset(
                    writer,
                    [copy, &(row + &rows[run.row]), &(column + &run.column + first)],
                    width as i64,
                );
                writer.store(slab.array, &offset, piece);
            }
        }
    }

    /// Adds the product of each left fragment with each right one to `sums`, which go row by row.
    pub fn multiply_all(
        &self,
        writer: &mut Writer<'_>,
        [lefts, rights]: [&[Fragment]; 2],
        sums: &mut [Value],
    ) {
        for (left, sums) in lefts.iter().zip(sums.chunks_mut(rights.len())) {
            sums.iter_mut()
                .zip(rights)
                .for_each(|(sum, right)| *sum = self.multiply(writer, left, right, *sum));
        }
    }

    fn multiply(&self, writer: &mut Writer<'_>, left: &Fragment, right: &Fragment, sums: Value) -> Value {
        let add = |writer: &mut Writer<'_>, sum: Value, [left, right]: [&[Value]; 2]| {
            let Some(Multiplier { words, .. }) = self.multiplier else {
                return left.iter().zip(right).fold(sum, |sum, (&a, &b)| writer.add_product(sum, a, b));
            };
            left.chunks(words).zip(right.chunks(words)).fold(sum, |sum, (left, right)| {
                let operands = [writer.code.build(left), writer.code.build(right), sum];
                writer.code.define(writer.code.type_of(sum), Instruction::AddProducts(self.dtype, operands))
            })
        };
        let [left, right] =
            [left, right].map(|cells| Vec::from_iter(cells.iter().map(|&cell| writer.code.elements(cell))));
        if self.matrix.is_some() {
            return add(writer, sums, [&left.concat(), &right.concat()]);
        }
        let pairs = left.iter().flat_map(|row| right.iter().map(move |column| [&row[..], column]));
        let sums = writer.code.elements(sums).into_iter().zip(pairs);
        let sums: Vec<Value> = sums.map(|(sum, pair)| add(writer, sum, pair)).collect();
        writer.code.build(&sums)
    }

    /// The line of a right operand's slab that should hold `column`, if the sums are to be the left operand
    /// of another product. Each lane's sums are then the very cells that it needs.
    pub fn line_for_chaining(&self, column: &Expr) -> Expr {
        let (groups, run) = (self.wave / SIDE, self.sums() as i64);
        match self.matrix {
            Some(Matrix::WmmaReplicated) => column / SIDE * SIDE + column % run * 2 + column / run % 2,
            Some(Matrix::Mfma { .. }) if self.depth() > SIDE => {
                column / 32 * 32 + column / run % 2 * SIDE + column / 8 % groups * run + column % run
            }
            _ => column.clone(),
        }
    }

    /// As [`Self::runs`] for the unit of this number along a row, if the lines are in the order for chaining.
    /// The columns count from the row's start.
    pub fn chained_runs(&self, lane: &Expr, number: i64) -> Vec<Run> {
        let group = lane % self.wave / SIDE;
        let whole = |column: Expr| vec![Run { row: 0, column, elements: 0..self.sums() }];
        match self.matrix {
            Some(Matrix::WmmaReplicated) => whole(group * 8 + number * SIDE),
            Some(Matrix::Mfma { .. }) if self.depth() > SIDE => {
                whole(group * 8 + number / 2 * 32 + number % 2 * 4)
            }
            _ => self
                .runs(lane)
                .into_iter()
                .map(|run| Run { column: run.column + number * SIDE, ..run })
                .collect(),
        }
    }

    /// A row of sums of a matrix instruction, in the order for chaining, as left fragments. A NaN may
    /// be lost.
    pub fn chain(&self, writer: &mut Writer<'_>, sums: &[Value]) -> Vec<Fragment> {
        let converts = matches!(self.matrix, Some(Matrix::Mma | Matrix::Mfma { generation: 4.. }));
        let is_rounded_by_hand = self.dtype == DType::BF16 && !converts;
        let fragment = |sums: &[Value]| {
            let words = |&sums: &Value| {
                let narrow = if is_rounded_by_hand {
                    upper_halves(writer, sums)
                } else {
                    writer.code.narrow(sums, self.dtype)
                };
                writer.code.bitcast(narrow, DType::U32)
            };
            let own: Fragment = sums.iter().map(words).collect();
            if self.matrix != Some(Matrix::WmmaReplicated) {
                return own;
            }
            let (own, other) = (own[0], writer.code.shuffle_xor(own[0], SIDE as u32));
            let is_lower =
                writer.is_below(&(&writer.lane % self.wave), &SIDE.into()).expect("a wave has two halves");
            vec![writer.code.select(is_lower, own, other), writer.code.select(is_lower, other, own)]
        };
        sums.chunks((self.depth() / SIDE) as usize).map(fragment).collect()
    }
}

/// f32 as bf16, with ties away from zero. Without an instruction for it, ties to even take four times as long.
fn upper_halves(writer: &mut Writer<'_>, values: Value) -> Value {
    let (bits, half) = (writer.code.bitcast(values, DType::U32), writer.code.integer(DType::U32, 0x8000));
    let rounded = writer.code.binary(Binary::Add, bits, half);
    let halves = writer.code.bitcast(rounded, DType::U16);
    let upper = Vec::from_iter(writer.code.elements(halves).into_iter().skip(1).step_by(2));
    writer.code.build(&upper)
}
