//! Chains two MMAs in registers: the accumulators of the first become the left fragments of the second, as
//! FlashAttention's scores become its weights.
//!
//! The first MMA's columns are the second one's depth. A lane must end the first with the very columns that its
//! fragment needs, and on some chips it would not. So the first MMA's right operand, the keys, is stored to shared
//! memory with its lines permuted. These are the columns that lane 0 gets, and needs:
//!
//! ```text
//!                   in the usual order               in the chained order   its fragment needs
//! MFMA of 16 bits   0-3 and 16-19, in two MMA tiles  0-3 and 4-7            0-7
//! RDNA 3's WMMA     0, 2, 4, ... 14                  0-7                    0-15; a shuffle brings 8-15
//! ```
//!
//! The other matrix instructions need no permutation. But NVIDIA's leaves a lane only pairs of neighbouring columns, so
//! it would read a mask or a bias four bytes at a time. If the keys and the values are both permuted, it gets a longer *run*:
//!
//! ```text
//! NVIDIA's mma      0-1, 8-9, 16-17 and 24-25        0-7                    any, if the values agree
//! ```

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr};

use super::mma::{Fragment, MMA_SIDE, Segment, WaveMma};
use crate::kernel::{Binary, Value};
use crate::schedule::Writer;

/// The 16-bit elements in one vector of a fragment.
const VECTOR_COLUMNS: i64 = 8;
/// An MFMA of 16 bits is as deep as two MMA tiles are wide.
const PAIR_COLUMNS: i64 = 2 * MMA_SIDE;
/// In NVIDIA's `mma`, each of four lanes has two of every eight columns.
const QUAD_LANES: i64 = 4;
const LANE_COLUMNS: i64 = 2;
const QUAD_COLUMNS: i64 = QUAD_LANES * LANE_COLUMNS;

impl WaveMma {
    /// The same MMA, with the longest runs that a wave's `columns` allow. Both right operands must lie in memory with
    /// one line for each of those columns.
    pub fn chaining_runs(mut self, columns: i64) -> Self {
        let run = if columns % PAIR_COLUMNS == 0 { PAIR_COLUMNS } else { MMA_SIDE } / QUAD_LANES;
        self.chained_run = self.transposes().then_some(run);
        self
    }

    /// Whether the second MMA's right operand is stored in the chained order too.
    pub fn chains_values(&self) -> bool {
        self.chained_run.is_some()
    }

    /// The line of the first MMA's right shared tile that holds `column` in the chained order.
    pub fn chained_line(&self, column: &Expr) -> Expr {
        if let Some(run) = self.chained_run {
            let (first, lane) = (column / (run * QUAD_LANES) * (run * QUAD_LANES), column / run % QUAD_LANES);
            let (pair, in_pair) = (column % run / LANE_COLUMNS, column % LANE_COLUMNS);
            return first + pair * QUAD_COLUMNS + lane * LANE_COLUMNS + in_pair;
        }
        let (groups, sums) = (self.wave_width / MMA_SIDE, self.sums() as i64);
        // Which of a lane's sums the column is to be.
        let element = column % sums;
        match self.matrix {
            Some(Matrix::WmmaReplicated) => {
                let (tile, group) = (column / MMA_SIDE, column / sums % groups);
                tile * MMA_SIDE + element * groups + group
            }
            Some(Matrix::Mfma { .. }) if self.depth() > MMA_SIDE => {
                let (pair, tile_in_pair) = (column / PAIR_COLUMNS, column / sums % 2);
                let group = column / VECTOR_COLUMNS % groups;
                pair * PAIR_COLUMNS + tile_in_pair * MMA_SIDE + group * sums + element
            }
            _ => column.clone(),
        }
    }

    /// As [`Self::segments`] for MMA tile `number` of a row of them, if the lines are in the chained order. The
    /// columns count from the start of that row.
    pub fn chained_segments(&self, lane: &Expr, number: i64) -> Vec<Segment> {
        let own_vector = lane % self.wave_width / MMA_SIDE * VECTOR_COLUMNS;
        let whole = |column: Expr| vec![Segment { row: 0, column, elements: 0..self.sums() }];
        match self.matrix {
            Some(Matrix::WmmaReplicated) => whole(own_vector + number * MMA_SIDE),
            Some(Matrix::Mfma { .. }) if self.depth() > MMA_SIDE => {
                let (pair, tile_in_pair) = (number / 2, number % 2);
                whole(own_vector + pair * PAIR_COLUMNS + tile_in_pair * self.sums() as i64)
            }
            _ => {
                let run = self.chained_run;
                let moved = |segment: Segment| {
                    let usual = segment.column + number * MMA_SIDE;
                    let column = run.map_or(usual.clone(), |run| {
                        let (span, start) = (run * QUAD_LANES, usual.constant_term());
                        lane % QUAD_LANES * run + start / span * span + start % span / QUAD_LANES
                    });
                    Segment { column, ..segment }
                };
                self.segments(lane).into_iter().map(moved).collect()
            }
        }
    }

    /// Turns a row of accumulators, in the chained order, into left fragments. It needs a matrix instruction.
    /// Rounding to bf16 can turn a NaN into a number, so the caller must keep track of those in another way.
    pub fn chain(&self, writer: &mut Writer<'_>, accumulators: &[Value]) -> Vec<Fragment> {
        let converts_to_bf16 = matches!(self.matrix, Some(Matrix::Mma | Matrix::Mfma { generation: 4.. }));
        let mut fragments = Vec::new();
        for accumulators in accumulators.chunks((self.depth() / MMA_SIDE) as usize) {
            let mut fragment = Fragment::new();
            for &sums in accumulators {
                let narrow = if self.dtype == DType::BF16 && !converts_to_bf16 {
                    round_to_bf16(writer, sums)
                } else {
                    writer.code.narrow(sums, self.dtype)
                };
                fragment.push(writer.code.bitcast(narrow, DType::U32));
            }
            if self.matrix == Some(Matrix::WmmaReplicated) {
                fragment = both_halves(writer, fragment[0], self.wave_width);
            }
            fragments.push(fragment);
        }
        fragments
    }
}

/// A whole line for RDNA 3's WMMA, of which this lane has one half and the lane 16 away has the other.
fn both_halves(writer: &mut Writer<'_>, own: Value, wave_width: i64) -> Fragment {
    let other = writer.code.shuffle_xor(own, MMA_SIDE as u32);
    let is_lower =
        writer.is_below(&(&writer.lane % wave_width), &MMA_SIDE.into()).expect("a wave has two halves");
    vec![writer.code.select(is_lower, own, other), writer.code.select(is_lower, other, own)]
}

/// The bits of f32 values as bf16, with ties away from zero. Without an instruction for it, rounding ties to even
/// takes four times as long.
fn round_to_bf16(writer: &mut Writer<'_>, values: Value) -> Value {
    let (bits, half_ulp) = (writer.code.bitcast(values, DType::U32), writer.code.integer(DType::U32, 0x8000));
    let rounded = writer.code.binary(Binary::Add, bits, half_ulp);
    let halves = writer.code.bitcast(rounded, DType::U16);
    let upper_halves = Vec::from_iter(writer.code.elements(halves).into_iter().skip(1).step_by(2));
    writer.code.build(&upper_halves)
}
