//! Finds the statistics of a row that one loop can give together: a mean and its variance, in a way akin to
//! Welford's and Chan's, and a maximum and its sum of exponentials, as in the online softmax.
//!
//! The second of each pair is a sum that needs the first only to measure its terms from it. It is called an
//! *online sum*, and the first its *base*. The reduce schedule measures the terms from a running *pivot* instead.
//!
//! In the same way, the position that an argmax looks for is found in the same loop as the maximum.

use wavefuse_ir::{DType, MapOp, ReduceOp, Scalar};

use super::{Formula, FormulaId, Fused, ROW};

/// What an online sum adds up.
#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    /// `(x - centre)^2`, after the sum of `x`. The pivot is the mean, and the sums are of `x - pivot` and of its
    /// square. The graph may have the first too, as the `residual` that corrects its mean.
    Squares { residual: Option<FormulaId> },
    /// `exp(x - centre)`, after the greatest `x`, which is the pivot. The one sum is of `exp(x - pivot)`.
    Exponentials,
    /// The same but for the elements at the maximum, as `log_softmax` has it. The first sum is the count of those.
    BelowMax { count: Option<FormulaId> },
}

/// A sum that can be taken in the same loop as its base.
#[derive(Clone, Copy)]
pub struct OnlineSum {
    pub id: FormulaId,
    pub terms: Terms,
    /// Any formula of the row that is known once the base is.
    pub centre: FormulaId,
}

impl OnlineSum {
    /// The first online sum that has this reduction as its base.
    pub fn of(fused: &Fused, base: FormulaId) -> Option<OnlineSum> {
        let (entry, formula) = (&fused.entries[base], |id: FormulaId| &fused.entries[id].formula);
        let Formula::Reduce(op, x) = entry.formula else { return None };
        // Narrower terms are rounded one by one, which no correction could follow.
        let is_allowed =
            fused.permissions.one_pass_statistics && matches!(entry.dtype, DType::F32 | DType::F64);
        (base..fused.entries.len()).filter(|_| is_allowed).find_map(|id| {
            let &Formula::Reduce(ReduceOp::Sum, term) = formula(id) else { return None };
            let (terms, difference) = match (op, formula(term)) {
                (ReduceOp::Sum, Formula::Map(MapOp::Mul, both)) if both[0] == both[1] => {
                    let sum = Formula::Reduce(ReduceOp::Sum, both[0]);
                    let residual = fused.entries.iter().position(|entry| entry.formula == sum);
                    (Terms::Squares { residual }, both[0])
                }
                (ReduceOp::Max, Formula::Map(MapOp::Exp, operand)) => (Terms::Exponentials, operand[0]),
                (ReduceOp::Max, Formula::Map(MapOp::Select, _)) => below_max(fused, base, term)?,
                _ => return None,
            };
            let Formula::Map(MapOp::Sub, operands) = formula(difference) else { return None };
            let centre = &fused.entries[operands[1]];
            let follows = operands[0] == x && centre.level == entry.level && centre.variables == 1 << ROW;
            follows.then_some(OnlineSum { id, terms, centre: operands[1] })
        })
    }

    /// For each of its sums: the formula that it is, if the graph has one.
    pub fn formulas(&self) -> Vec<Option<FormulaId>> {
        match self.terms {
            Terms::Squares { residual } => vec![residual, Some(self.id)],
            Terms::Exponentials => vec![Some(self.id)],
            Terms::BelowMax { count } => vec![count, Some(self.id)],
        }
    }
}

/// The least position at which a row has its maximum, its minimum or a NaN, as `argmax` and `argmin` write it:
/// `min(select(x == extreme | x != x, position, highest))`.
#[derive(Clone, Copy)]
pub struct FirstPosition {
    pub id: FormulaId,
    /// The position of each element.
    pub position: FormulaId,
    pub dtype: DType,
}

impl FirstPosition {
    /// That of the extreme which the reduction `base` finds, if the graph asks for it.
    pub fn of(fused: &Fused, base: FormulaId) -> Option<FirstPosition> {
        let Formula::Reduce(ReduceOp::Max | ReduceOp::Min, x) = fused.entries[base].formula else {
            return None;
        };
        let is_pair = |id: FormulaId, op: MapOp, [a, b]: [FormulaId; 2]| {
            operands_of(fused, id, op).is_some_and(|pair| pair == [a, b] || pair == [b, a])
        };
        let is_extreme = |id: FormulaId| is_pair(id, MapOp::Equal, [x, base]);
        let is_hit = |id: FormulaId| match operands_of(fused, id, MapOp::Or) {
            Some(&[a, b]) => is_extreme(a) && is_pair(b, MapOp::NotEqual, [x, x]),
            _ => is_extreme(id) && !fused.entries[x].dtype.is_float(),
        };
        fused.entries.iter().enumerate().find_map(|(id, entry)| {
            let Formula::Reduce(ReduceOp::Min, term) = entry.formula else { return None };
            let &[hit, position, nowhere] = operands_of(fused, term, MapOp::Select)? else { return None };
            let is_first_position = is_hit(hit)
                && matches!(entry.dtype, DType::I32 | DType::I64)
                && matches!(&fused.entries[position].formula, Formula::Index(at) if at.is_non_negative())
                && fused.entries[nowhere].formula == Formula::Constant(Scalar::highest(entry.dtype));
            is_first_position.then_some(FirstPosition { id, position, dtype: entry.dtype })
        })
    }
}

/// If a formula is the result of a `log_softmax`, `(x - max) - log1p(ties + sum)`: the steps by which its exponential
/// reaches it, and that exponential. Each step joins numbers of one sign, so nothing cancels.
pub(super) fn log_softmax_steps(fused: &Fused, result: FormulaId) -> Option<([FormulaId; 5], FormulaId)> {
    let operands = |id: FormulaId, op: MapOp| operands_of(fused, id, op);
    let &[shifted, logarithm] = operands(result, MapOp::Sub)? else { return None };
    let (maximum, others) = (operands(shifted, MapOp::Sub)?[1], operands(logarithm, MapOp::Log1p)?[0]);
    let &[a, b] = operands(others, MapOp::Add)? else { return None };
    [[a, b], [b, a]].into_iter().find_map(|[ties, sum]| {
        let Formula::Reduce(ReduceOp::Sum, term) = fused.entries[sum].formula else { return None };
        let (Terms::BelowMax { count }, _) = below_max(fused, maximum, term)? else { return None };
        let &[at_maximum, one] = operands(ties, MapOp::Sub)? else { return None };
        let is_one = matches!(fused.entries[one].formula, Formula::Constant(it) if it.to_f64() == 1.0);
        let is_maximum = matches!(fused.entries[maximum].formula, Formula::Reduce(ReduceOp::Max, _));
        let exponential = operands(term, MapOp::Select)?[2];
        (count == Some(at_maximum) && is_one && is_maximum)
            .then_some(([result, logarithm, others, sum, term], exponential))
    })
}

/// The operands of a formula, if it applies this operator.
fn operands_of(fused: &Fused, id: FormulaId, wanted: MapOp) -> Option<&[FormulaId]> {
    match &fused.entries[id].formula {
        Formula::Map(op, operands) if *op == wanted => Some(operands),
        _ => None,
    }
}

/// If `term` is `select(d == 0, 0, exp(d))` for a `d` that is measured from `maximum`: its kind, and `d`.
fn below_max(fused: &Fused, maximum: FormulaId, term: FormulaId) -> Option<(Terms, FormulaId)> {
    let operands = |id: FormulaId, op: MapOp| operands_of(fused, id, op);
    let is_zero =
        |id: FormulaId| matches!(fused.entries[id].formula, Formula::Constant(zero) if zero.to_f64() == 0.0);
    let &[is_max, nothing, power] = operands(term, MapOp::Select)? else { return None };
    let (test, difference) = (operands(is_max, MapOp::Equal)?, operands(power, MapOp::Exp)?[0]);
    let count = fused.entries.iter().position(|entry| match entry.formula {
        Formula::Reduce(ReduceOp::Sum, ones) => {
            operands(ones, MapOp::Cast(fused.entries[maximum].dtype)) == Some(&[is_max])
        }
        _ => false,
    });
    (is_zero(nothing)
        && test[0] == difference
        && is_zero(test[1])
        && operands(difference, MapOp::Sub)?[1] == maximum)
        .then_some((Terms::BelowMax { count }, difference))
}
