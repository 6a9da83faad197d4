//! The terms that one lane of a GEMV adds to its sums.

use wavefuse_ir::{DType, Expr};

use super::config::GemvConfig;
use crate::formula::DEPTH;
use crate::kernel::{Instruction, Multiplier, Type, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::FusedGemm;
use crate::schedule::index::vector_at;

/// A vector of the depth, clamped to its end, and the condition that it needed no clamping.
pub type Position = (Expr, Option<Value>);

pub struct Terms<'t> {
    pub config: GemvConfig,
    pub gemms: &'t [FusedGemm],
    /// Where the lane's sums lie in the result. At each point it has one for each GEMM.
    pub points: Vec<Vec<Expr>>,
    /// The lane's number in its team.
    pub member: Expr,
    /// See [`GemvConfig::vector_widths`].
    pub widths: [i64; 2],
}

impl Terms<'_> {
    /// The vector of the depth that this lane reads in one turn of a step. It may be past the end.
    pub fn vector(&self, step: &Expr, turn: i64) -> Expr {
        (step * self.config.unroll + turn) * self.config.team_lanes + &self.member
    }

    pub fn position(&self, writer: &mut Writer<'_>, step: &Expr, turn: i64) -> Position {
        writer.clamp(&self.vector(step, turn), &(&writer.fused.extents[DEPTH] / self.widths[1]))
    }

    /// Those of all turns of a step.
    pub fn positions(&self, writer: &mut Writer<'_>, step: &Expr) -> Vec<Position> {
        (0..self.config.unroll).map(|turn| self.position(writer, step, turn)).collect()
    }

    /// The lane's points at a vector of the depth.
    pub fn points_at(&self, vector: &Expr) -> Vec<Vec<Expr>> {
        let mut points = self.points.clone();
        for at in &mut points {
            at[DEPTH] = vector_at(vector, self.widths[1]);
        }
        points
    }

    /// Adds the terms at some positions. All loads come before the first multiplication, so that they are in flight
    /// together.
    pub fn add(&self, writer: &mut Writer<'_>, positions: &[Position], sums: &mut [Value]) {
        let mut terms = Vec::new();
        for (vector, exists) in positions {
            for at in self.points_at(vector) {
                for gemm in self.gemms {
                    let dtype = writer.fused.entries[gemm.operands[0]].dtype;
                    terms.push((dtype, gemm.operands.map(|operand| writer.value(operand, &at)), *exists));
                }
            }
        }
        for terms in terms.chunks(sums.len()) {
            for (sum, &(dtype, factors, exists)) in sums.iter_mut().zip(terms) {
                let added = self.accumulate(writer, *sum, dtype, factors);
                *sum = exists.map_or(added, |exists| writer.code.select(exists, added, *sum));
            }
        }
    }

    /// Adds the products of two vectors, which are widened from `dtype`.
    fn accumulate(&self, writer: &mut Writer<'_>, sum: Value, dtype: DType, factors: [Value; 2]) -> Value {
        let width = self.widths[1];
        if !self.config.is_along_depth {
            return writer.multiply_accumulate(sum, factors[0], factors[1]);
        }
        let is_in_words = Type { dtype, width: width as usize }.bytes() >= DType::U32.bytes();
        if !is_in_words || Multiplier::dot(writer.code.target(), dtype).is_none() {
            return writer.dot_accumulate(sum, factors, width);
        }
        let [left, right] = factors.map(|factor| {
            let stored = writer.code.narrow(factor, dtype);
            let vector = writer.code.splat(stored, width as usize);
            let words = writer.code.bitcast(vector, DType::U32);
            writer.code.elements(words)
        });
        left.into_iter().zip(right).fold(sum, |sum, (left, right)| {
            writer.code.define(writer.code.type_of(sum), Instruction::AddProducts(dtype, [left, right, sum]))
        })
    }
}
