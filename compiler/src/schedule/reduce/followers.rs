//! Sums that wait for an earlier reduction only to measure their terms from it: the squares of a variance, and
//! the exponentials of a softmax. Such a *follower* is summed in its leader's pass, from a *pivot* that comes of
//! the leader's total so far. Whenever the pivot moves, the sum is corrected. The pivot stays among the elements,
//! so nothing cancels however large their mean is, and no exponential overflows.

use wavefuse_ir::{DType, MapOp, ReduceOp, Scalar};

use crate::formula::{Formula, FormulaId, Fused, ROW};
use crate::kernel::{Binary, Value};
use crate::schedule::Writer;

#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    /// `(x - centre)^2`, after the sum of `x`. The pivot is the mean, and the sums are of `x - pivot` and of its
    /// square.
    Squares,
    /// `exp(x - centre)`, after the greatest `x`, which is the pivot. The one sum is of `exp(x - pivot)`.
    Exponentials,
}

#[derive(Clone, Copy)]
pub struct Follower {
    pub id: FormulaId,
    pub terms: Terms,
    /// Any formula of the row that is known once the leader is.
    pub centre: FormulaId,
}

impl Follower {
    /// The first follower of a reduction.
    pub fn of(fused: &Fused, leader: FormulaId) -> Option<Follower> {
        let (entry, formula) = (&fused.entries[leader], |id: FormulaId| &fused.entries[id].formula);
        let Formula::Reduce(op, x) = entry.formula else { return None };
        // Narrower terms are rounded one by one, which no correction could follow.
        let is_allowed = fused.may_regroup && matches!(entry.dtype, DType::F32 | DType::F64);
        (leader..fused.entries.len()).filter(|_| is_allowed).find_map(|id| {
            let &Formula::Reduce(ReduceOp::Sum, term) = formula(id) else { return None };
            let (terms, difference) = match (op, formula(term)) {
                (ReduceOp::Sum, Formula::Map(MapOp::Mul, both)) if both[0] == both[1] => {
                    (Terms::Squares, both[0])
                }
                (ReduceOp::Max, Formula::Map(MapOp::Exp, operand)) => (Terms::Exponentials, operand[0]),
                _ => return None,
            };
            let Formula::Map(MapOp::Sub, operands) = formula(difference) else { return None };
            let centre = &fused.entries[operands[1]];
            let follows = operands[0] == x && centre.level == entry.level && centre.variables == 1 << ROW;
            follows.then_some(Follower { id, terms, centre: operands[1] })
        })
    }

    /// The pivot, given the leader's total and, for squares, the count of its elements.
    pub fn pivot(&self, writer: &mut Writer<'_>, head: &[Value]) -> Value {
        let (code, total) = (&mut writer.code, head[0]);
        let dtype = code.type_of(total).dtype;
        if self.terms == Terms::Squares {
            let one = code.constant(Scalar::one(dtype));
            let count = code.binary(Binary::Max, head[1], one);
            return code.quick_div(total, count);
        }
        // From an infinite pivot, a masked element would be NaN.
        let largest = Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1).to_f64();
        [(Binary::Max, -largest), (Binary::Min, largest)].into_iter().fold(total, |pivot, (op, bound)| {
            let bound = code.constant(Scalar::from_f64(dtype, bound));
            code.binary(op, pivot, bound)
        })
    }

    /// What an element adds to each sum.
    pub fn terms(&self, writer: &mut Writer<'_>, element: Value, pivot: Value) -> Vec<Value> {
        let difference = writer.code.binary(Binary::Sub, element, pivot);
        match self.terms {
            Terms::Squares => vec![difference, writer.code.binary(Binary::Mul, difference, difference)],
            Terms::Exponentials => vec![writer.code.exp_beside_one(difference)],
        }
    }

    /// The sums that go with `head`, measured from `pivot` instead.
    pub fn moved(&self, writer: &mut Writer<'_>, head: &[Value], sums: &[Value], pivot: Value) -> Vec<Value> {
        let from = self.pivot(writer, head);
        let code = &mut writer.code;
        let shift = code.binary(Binary::Sub, from, pivot);
        if self.terms == Terms::Exponentials {
            let factor = code.map(MapOp::Exp, code.type_of(shift).dtype, &[shift]);
            return vec![code.binary(Binary::Mul, sums[0], factor)];
        }
        let linear = code.multiply_add(head[1], shift, sums[0]);
        let both = code.binary(Binary::Add, sums[0], linear);
        vec![linear, code.multiply_add(shift, both, sums[1])]
    }
}
