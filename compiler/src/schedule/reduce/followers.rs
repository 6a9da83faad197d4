//! Sums that wait for an earlier reduction only to measure their terms from it: the squares of a variance, and
//! the exponentials of a softmax. Such a *follower* is summed in its leader's pass, from a *pivot* that comes of
//! the leader's total so far. Whenever the pivot moves, the sum is corrected. The pivot stays among the elements,
//! so nothing cancels however large their mean is, and no exponential overflows.

use wavefuse_ir::{DType, MapOp, ReduceOp, Scalar};

use crate::formula::{Formula, FormulaId, Fused, ROW};
use crate::kernel::{Binary, Comparison, Value};
use crate::schedule::Writer;

#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    /// `(x - centre)^2`, after the sum of `x`. The pivot is the mean, and the sums are of `x - pivot` and of its
    /// square.
    Squares,
    /// `exp(x - centre)`, after the greatest `x`, which is the pivot. The one sum is of `exp(x - pivot)`.
    Exponentials,
    /// The same but for the elements at the peak, as `log_softmax` has it. The first sum is the count of those.
    BelowPeak { count: Option<FormulaId> },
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
        let is_allowed =
            fused.permissions.one_pass_statistics && matches!(entry.dtype, DType::F32 | DType::F64);
        (leader..fused.entries.len()).filter(|_| is_allowed).find_map(|id| {
            let &Formula::Reduce(ReduceOp::Sum, term) = formula(id) else { return None };
            let (terms, difference) = match (op, formula(term)) {
                (ReduceOp::Sum, Formula::Map(MapOp::Mul, both)) if both[0] == both[1] => {
                    (Terms::Squares, both[0])
                }
                (ReduceOp::Max, Formula::Map(MapOp::Exp, operand)) => (Terms::Exponentials, operand[0]),
                (ReduceOp::Max, Formula::Map(MapOp::Select, _)) => below_peak(fused, leader, term)?,
                _ => return None,
            };
            let Formula::Map(MapOp::Sub, operands) = formula(difference) else { return None };
            let centre = &fused.entries[operands[1]];
            let follows = operands[0] == x && centre.level == entry.level && centre.variables == 1 << ROW;
            follows.then_some(Follower { id, terms, centre: operands[1] })
        })
    }

    /// For each of its sums: the formula that it is, if the graph has one.
    pub fn formulas(&self) -> Vec<Option<FormulaId>> {
        match self.terms {
            Terms::Squares => vec![None, Some(self.id)],
            Terms::Exponentials => vec![Some(self.id)],
            Terms::BelowPeak { count } => vec![count, Some(self.id)],
        }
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
            Terms::BelowPeak { .. } => {
                let code = &mut writer.code;
                let dtype = code.type_of(difference).dtype;
                let [zero, one] =
                    [Scalar::zero(dtype), Scalar::one(dtype)].map(|number| code.constant(number));
                let (is_peak, power) = (
                    code.compare(Comparison::Equal, difference, zero),
                    code.map(MapOp::Exp, dtype, &[difference]),
                );
                vec![code.select(is_peak, one, zero), code.select(is_peak, zero, power)]
            }
        }
    }

    /// The sums that go with `head`, measured from `pivot` instead.
    pub fn moved(&self, writer: &mut Writer<'_>, head: &[Value], sums: &[Value], pivot: Value) -> Vec<Value> {
        let from = self.pivot(writer, head);
        let code = &mut writer.code;
        let shift = code.binary(Binary::Sub, from, pivot);
        if self.terms == Terms::Squares {
            let linear = code.multiply_add(head[1], shift, sums[0]);
            let both = code.binary(Binary::Add, sums[0], linear);
            return vec![linear, code.multiply_add(shift, both, sums[1])];
        }
        let dtype = code.type_of(shift).dtype;
        let (factor, whole) =
            (code.map(MapOp::Exp, dtype, &[shift]), writer.combine_all(ReduceOp::Sum, sums));
        let code = &mut writer.code;
        let (scaled, zero) = (code.binary(Binary::Mul, whole, factor), code.constant(Scalar::zero(dtype)));
        let &[count, others] = sums else { return vec![scaled] };
        // Once the peak has risen, the elements at the old one are like any other.
        let stays = code.compare(Comparison::Equal, shift, zero);
        vec![code.select(stays, count, zero), code.select(stays, others, scaled)]
    }
}

/// If `term` is `select(d == 0, 0, exp(d))` for a `d` that is measured from `peak`: its kind, and `d`.
fn below_peak(fused: &Fused, peak: FormulaId, term: FormulaId) -> Option<(Terms, FormulaId)> {
    let operands = |id: FormulaId, wanted: MapOp| match &fused.entries[id].formula {
        Formula::Map(op, operands) if *op == wanted => Some(operands.as_slice()),
        _ => None,
    };
    let is_zero =
        |id: FormulaId| matches!(fused.entries[id].formula, Formula::Constant(zero) if zero.to_f64() == 0.0);
    let &[is_peak, nothing, power] = operands(term, MapOp::Select)? else { return None };
    let (test, difference) = (operands(is_peak, MapOp::Equal)?, operands(power, MapOp::Exp)?[0]);
    let count = fused.entries.iter().position(|entry| match entry.formula {
        Formula::Reduce(ReduceOp::Sum, ones) => {
            operands(ones, MapOp::Cast(fused.entries[peak].dtype)) == Some(&[is_peak])
        }
        _ => false,
    });
    (is_zero(nothing)
        && test[0] == difference
        && is_zero(test[1])
        && operands(difference, MapOp::Sub)?[1] == peak)
        .then_some((Terms::BelowPeak { count }, difference))
}
