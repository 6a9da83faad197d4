//! One-pass variance and online softmax, for rows that do not stay in registers.
//!
//! Some sums wait for an earlier reduction, their *base*, only to measure their terms from it: the squares of a variance
//! wait for the mean, and the exponentials of a softmax for the maximum. Such an *online sum* is taken in the same loop
//! as its base. Its terms are measured from a *pivot*, the mean or maximum so far, and whenever the pivot moves, the sum
//! is corrected. The pivot stays among the elements, so nothing cancels however large their mean is, and no exponential
//! overflows.
//!
//! For the variance this is akin to Welford's update, and joining two lanes' sums to Chan's. Unlike those it also keeps
//! the sum of the differences, so that the pivot need not be exactly the mean. `docs/reductions.md` has the corrections.

use wavefuse_ir::{DType, MapOp, ReduceOp, Scalar};

use crate::formula::{OnlineSum, Terms};
use crate::kernel::{Binary, Comparison, Value};
use crate::schedule::Writer;

impl OnlineSum {
    /// The pivot, given the base's total and, for squares, the count of its elements.
    pub fn pivot(&self, writer: &mut Writer<'_>, head: &[Value]) -> Value {
        let (code, total) = (&mut writer.code, head[0]);
        let dtype = code.type_of(total).dtype;
        if matches!(self.terms, Terms::Squares { .. }) {
            let one = code.constant(Scalar::one(dtype));
            let count = code.binary(Binary::Max, head[1], one);
            return code.quick_div(total, count);
        }
        // The pivot is kept finite, as a masked element less a pivot of `-inf` would be NaN.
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
            Terms::Squares { .. } => {
                vec![difference, writer.code.binary(Binary::Mul, difference, difference)]
            }
            Terms::Exponentials => vec![writer.code.exp_beside_one(difference)],
            Terms::BelowMax { .. } => {
                let (code, is_coarse) = (&mut writer.code, writer.is_coarse);
                let dtype = code.type_of(difference).dtype;
                let [zero, one] =
                    [Scalar::zero(dtype), Scalar::one(dtype)].map(|number| code.constant(number));
                let is_max = code.compare(Comparison::Equal, difference, zero);
                let power = match is_coarse && dtype == DType::F32 {
                    true => code.coarse_exp(difference),
                    false => code.map(MapOp::Exp, dtype, &[difference]),
                };
                vec![code.select(is_max, one, zero), code.select(is_max, zero, power)]
            }
        }
    }

    /// The sums that go with `head`, measured from `pivot` instead.
    pub fn moved(&self, writer: &mut Writer<'_>, head: &[Value], sums: &[Value], pivot: Value) -> Vec<Value> {
        let from = self.pivot(writer, head);
        let code = &mut writer.code;
        let shift = code.binary(Binary::Sub, from, pivot);
        if matches!(self.terms, Terms::Squares { .. }) {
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
        // Once the maximum has risen, the elements at the old one are like any other.
        let stays = code.compare(Comparison::Equal, shift, zero);
        vec![code.select(stays, count, zero), code.select(stays, others, scaled)]
    }
}
