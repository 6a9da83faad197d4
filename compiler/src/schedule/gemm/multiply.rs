//! Writes the instructions of an [MMA](super::mma), and says how many accumulators they leave room for.

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr, Target};

use super::mma::{Fragment, WaveMma};
use crate::kernel::{Instruction, Multiplier, Statement, Value};
use crate::schedule::Writer;

/// A lane has 256 registers. Accumulators take a quarter, or half where the rest of the loop needs few.
const USUAL_ACCUMULATOR_REGISTERS: i64 = 64;
const MAX_ACCUMULATOR_REGISTERS: i64 = 128;

impl WaveMma {
    /// The registers that a lane may give to accumulators, for operands that memory holds as `stored`. AMD's chips have
    /// room for the most only if the main loop `is_lean`: it has one GEMM, and no prologues, narrow vectors or 64-bit
    /// addresses.
    pub fn accumulator_registers(&self, is_lean: bool, stored: DType, target: &Target) -> i64 {
        match self.matrix {
            Some(Matrix::Mma) => MAX_ACCUMULATOR_REGISTERS,
            Some(_) if is_lean => MAX_ACCUMULATOR_REGISTERS,
            // With dual issue, shared memory could not feed the FMAs of a smaller wave tile.
            None if is_lean && self.issues_dual(target) => MAX_ACCUMULATOR_REGISTERS,
            // A Vega's SIMD has 256 registers a lane in all, and needs a second wave to hide its waits.
            None if self.wave_width == 64 && !(is_lean && stored.bytes() == 2) => {
                USUAL_ACCUMULATOR_REGISTERS / 2
            }
            _ => USUAL_ACCUMULATOR_REGISTERS,
        }
    }

    /// Whether it is made of FMAs that the target issues in pairs.
    pub fn issues_dual(&self, target: &Target) -> bool {
        self.multiplier.is_none() && self.dtype == DType::F32 && target.has_dual_issue()
    }

    /// Whether so many accumulators leave room for one round's fragments only.
    pub fn is_crowded(&self, accumulators: usize) -> bool {
        (accumulators * self.sums()) as i64 >= MAX_ACCUMULATOR_REGISTERS
    }

    /// Whether a GEMM's main loop is [interleaved](super::pipeline::Pipeline::run_interleaved). That is for CDNA, which has
    /// few waves to a SIMD, once its loads stay in flight across barriers.
    pub fn is_interleaved(&self) -> bool {
        matches!(self.matrix, Some(Matrix::Mfma { generation: 2.. }))
    }

    /// Writes `body`, which adds to the accumulators, for each of so many MMAs along the depth. The rounds are
    /// unrolled if they use a matrix instruction. Without one, a round is a lot of code, so they stay a loop.
    pub fn for_each_round(
        &self,
        writer: &mut Writer<'_>,
        rounds: i64,
        mut sums: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, &Expr, &mut [Value]),
    ) -> Vec<Value> {
        if self.matrix.is_some() {
            for round in 0..rounds {
                body(writer, &round.into(), &mut sums);
                if self.is_crowded(sums.len()) {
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

    /// Multiplies each left fragment with each right one into the accumulators, which go row by row.
    pub fn multiply_all(
        &self,
        writer: &mut Writer<'_>,
        [lefts, rights]: [&[Fragment]; 2],
        sums: &mut [Value],
    ) {
        for (left, sums) in lefts.iter().zip(sums.chunks_mut(rights.len())) {
            for (sum, right) in sums.iter_mut().zip(rights) {
                *sum = self.multiply(writer, left, right, *sum);
            }
        }
    }

    /// One MMA.
    pub fn multiply(&self, writer: &mut Writer<'_>, left: &Fragment, right: &Fragment, sums: Value) -> Value {
        let [left, right] = [left, right]
            .map(|vectors| Vec::from_iter(vectors.iter().map(|&vector| writer.code.elements(vector))));
        if self.matrix.is_some() {
            return self.accumulate(writer, sums, [&left.concat(), &right.concat()]);
        }
        let pairs = left.iter().flat_map(|row| right.iter().map(move |column| [&row[..], column]));
        let mut sums = writer.code.elements(sums);
        if self.issues_dual(writer.code.target()) {
            // Two FMAs only make a pair if their factors lie in different banks of registers, as the elements of a vector
            // do. So neighbouring sums go through the terms one place apart.
            let (pairs, terms) = (Vec::from_iter(pairs), left[0].len());
            for turn in 0..terms {
                for (number, (sum, [row, column])) in sums.iter_mut().zip(&pairs).enumerate() {
                    let term = (turn + number % 2) % terms;
                    *sum = writer.multiply_accumulate(*sum, row[term], column[term]);
                }
            }
            return writer.code.build(&sums);
        }
        for (sum, pair) in sums.iter_mut().zip(pairs) {
            *sum = self.accumulate(writer, *sum, pair);
        }
        writer.code.build(&sums)
    }

    /// Adds to `sum` by as many instructions as it takes to use up the words, or elements, of both operands.
    fn accumulate(&self, writer: &mut Writer<'_>, mut sum: Value, [left, right]: [&[Value]; 2]) -> Value {
        match self.multiplier {
            Some(Multiplier { words, .. }) => {
                for (left, right) in left.chunks(words).zip(right.chunks(words)) {
                    let operands = [writer.code.build(left), writer.code.build(right), sum];
                    let instruction = Instruction::AddProducts(self.dtype, operands);
                    sum = writer.code.define(writer.code.type_of(sum), instruction);
                }
            }
            None => {
                for (&left, &right) in left.iter().zip(right) {
                    sum = writer.multiply_accumulate(sum, left, right);
                }
            }
        }
        sum
    }
}
