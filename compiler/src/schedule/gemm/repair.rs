//! Writes a GEMM's [repair](crate::formula::repair): the loop with which a lane adds up again the sums that are NaN.

use wavefuse_ir::{Expr, Scalar};

use crate::formula::{DEPTH, FormulaId};
use crate::kernel::{Binary, Comparison, Value};
use crate::schedule::Writer;

/// After so many terms a lane looks whether its sums are NaN again, and skips the rest if so. An operand that is all NaN,
/// as after an overflow in training, then costs each sum only a few terms.
const TERMS_IN_ROUND: i64 = 16;

impl Writer<'_> {
    /// The value of `sum` at a point, or where that is NaN, the total of `term` over the depth.
    pub(in crate::schedule) fn repaired(&mut self, sum: FormulaId, term: FormulaId, at: &[Expr]) -> Value {
        let found = self.value(sum, at);
        let is_nan = self.code.compare(Comparison::NotEqual, found, found);
        let needs_repair = self.any_element(is_nan);
        // The loop seldom runs, so its narrow loads are no reason for further kernels.
        let (fused, narrowed, ty) = (self.fused, self.narrowed, self.code.type_of(found));

        self.code.begin_if();
        // The sums that need no repair start as NaN, so that they keep no round running.
        let [zero, nan] =
            [0.0, f64::NAN].map(|start| self.constant(Scalar::from_f64(ty.dtype, start), ty.width));
        let (start, depth) = (self.code.select(is_nan, zero, nan), &fused.extents[DEPTH]);
        let totals = self.repeat(&depth.div_ceil(TERMS_IN_ROUND), vec![start], |writer, round, totals| {
            let is_number = writer.code.compare(Comparison::Equal, totals[0], totals[0]);
            let (is_open, first) = (writer.any_element(is_number), round * TERMS_IN_ROUND);
            writer.code.begin_if();
            let count = (depth - &first).minimum(TERMS_IN_ROUND);
            let next = writer.repeat(&count, totals.clone(), |writer, turn, totals| {
                let mut at = at.to_vec();
                at[DEPTH] = writer.named(&(&first + turn), depth);
                let term = writer.value(term, &at);
                vec![writer.code.binary(Binary::Add, totals[0], term)]
            });
            writer.code.end_if(is_open, &[(next[0], totals[0])])
        });
        let repaired = self.code.select(is_nan, totals[0], found);
        self.narrowed = narrowed;
        self.code.end_if(needs_repair, &[(repaired, found)])[0]
    }

    fn any_element(&mut self, conditions: Value) -> Value {
        let each = self.code.elements(conditions);
        each.into_iter().reduce(|a, b| self.code.binary(Binary::Or, a, b)).expect("a vector has an element")
    }
}
