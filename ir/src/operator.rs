//! The element-wise and reducing operators, and what each gives for every input.
//!
//! [`MapOp::apply`] is the definition that rewrites and back ends are held to.

use crate::{DType, Scalar};

/// An element-wise operator. Integers wrap; float results are rounded to the node's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "operators without a note are the usual ones")]
pub enum MapOp {
    /// Converts as [`Scalar::cast`] does.
    Cast(DType),
    Neg,
    Abs,
    Not,
    Floor,
    Ceil,
    Trunc,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Erf,
    Add,
    Sub,
    Mul,
    /// Integers are cut towards zero, and give 0 for a divisor of 0.
    Div,
    /// Has the dividend's sign. Integers give 0 for a divisor of 0.
    Rem,
    /// An integer to a negative power is cut towards zero; 0 to such a power is 0.
    Pow,
    /// NaN if either side is; `-0` is below `+0`.
    Min,
    /// NaN if either side is; `-0` is below `+0`.
    Max,
    And,
    Or,
    Xor,
    /// A count that is negative, or the type's width or more, shifts every bit out.
    ShiftLeft,
    /// Keeps the sign of a signed type. Counts are as for `ShiftLeft`.
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    /// The second operand where the first is true, else the third.
    Select,
    /// The fused multiply-add: the first operand times the second, plus the third, rounded once.
    Fma,
}

use MapOp::*;

impl MapOp {
    /// How many operands it takes.
    pub fn arity(self) -> usize {
        match self {
            Cast(_) | Neg | Abs | Not | Floor | Ceil | Trunc | Round | Sqrt | Rsqrt | Exp | Expm1 | Log
            | Log1p | Sin | Cos | Atan | Tanh | Erf => 1,
            Add | Sub | Mul | Div | Rem | Pow | Min | Max | And | Or | Xor | ShiftLeft | ShiftRight
            | Equal | NotEqual | Less | LessEqual => 2,
            Select | Fma => 3,
        }
    }

    /// Whether its operands may change places.
    pub fn commutes(self) -> bool {
        matches!(self, Add | Mul | Min | Max | And | Or | Xor | Equal | NotEqual)
    }

    /// The type of the result, or else the kind of operands that it takes.
    pub fn result_dtype(self, operands: &[DType]) -> Result<DType, &'static str> {
        let values = match (self, operands) {
            _ if operands.len() != self.arity() => return Err("another number of operands"),
            (Select, [DType::Bool, values @ ..]) => values,
            (Select, _) => return Err("a bool condition"),
            _ => operands,
        };
        let dtype = values[0];
        if values.iter().any(|&other| other != dtype) {
            return Err("operands of one type");
        }
        let require = |holds: bool, kind| if holds { Ok(dtype) } else { Err(kind) };
        match self {
            Cast(to) => Ok(to),
            Equal | NotEqual | Less | LessEqual => Ok(DType::Bool),
            Min | Max | Select => Ok(dtype),
            Neg | Abs | Add | Sub | Mul | Div | Rem | Pow | Fma => require(dtype != DType::Bool, "numbers"),
            Not | And | Or | Xor => require(!dtype.is_float(), "integers or bools"),
            ShiftLeft | ShiftRight => require(dtype.is_integer(), "integers"),
            Floor | Ceil | Trunc | Round | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Atan
            | Tanh | Erf => require(dtype.is_float(), "floats"),
        }
    }

    /// The result for operands that [`Self::result_dtype`] accepts.
    pub fn apply(self, operands: &[Scalar]) -> Scalar {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        let dtype = first.dtype();
        let order = || match dtype.is_float() {
            true => first.to_f64().partial_cmp(&last.to_f64()),
            false => first.to_i128().partial_cmp(&last.to_i128()),
        };
        match self {
            Cast(to) => first.cast(to),
            Select => operands[if first.bits() != 0 { 1 } else { 2 }],
            Equal => Scalar::from_bool(order().is_some_and(|order| order.is_eq())),
            NotEqual => Scalar::from_bool(order().is_none_or(|order| order.is_ne())),
            Less => Scalar::from_bool(order().is_some_and(|order| order.is_lt())),
            LessEqual => Scalar::from_bool(order().is_some_and(|order| order.is_le())),
            Fma => fused_multiply_add(first, operands[1], last),
            Not if dtype == DType::Bool => Scalar::from_bool(first.bits() == 0),
            _ if dtype.is_float() => Scalar::from_f64(dtype, self.on_floats(first.to_f64(), last.to_f64())),
            _ => Scalar::from_i128(dtype, self.on_integers(first.to_i128(), last.to_i128())),
        }
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Neg => -a,
            Abs => a.abs(),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Trunc => a.trunc(),
            Round => a.round_ties_even(),
            Sqrt => a.sqrt(),
            Rsqrt => 1.0 / a.sqrt(),
            Exp => libm::exp(a),
            Expm1 => libm::expm1(a),
            Log => libm::log(a),
            Log1p => libm::log1p(a),
            Sin => libm::sin(a),
            Cos => libm::cos(a),
            Atan => libm::atan(a),
            Tanh => libm::tanh(a),
            Erf => libm::erf(a),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => libm::fmod(a, b),
            // Past 2^31, libm's shortcut for a base near 1 is off by hundreds of ULP.
            Pow if b.abs() > f64::from(i32::MAX) => a.powf(b),
            Pow => libm::pow(a, b),
            Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
            Min => std::cmp::min_by(a, b, f64::total_cmp),
            Max => std::cmp::max_by(a, b, f64::total_cmp),
            _ => unreachable!("{self} was accepted for floats"),
        }
    }

    fn on_integers(self, a: i128, b: i128) -> i128 {
        let count = if (0..64).contains(&b) { b } else { 64 };
        match self {
            Neg => -a,
            Abs => a.abs(),
            Not => !a,
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div => a.checked_div(b).unwrap_or(0),
            Rem => a.checked_rem(b).unwrap_or(0),
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow => (0..64).rev().fold(1, |power: i128, bit| {
                power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
            }),
            Min => a.min(b),
            Max => a.max(b),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << count,
            ShiftRight => a >> count,
            _ => unreachable!("{self} was accepted for integers"),
        }
    }
}

fn fused_multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    let dtype = a.dtype();
    if !dtype.is_float() {
        return Add.apply(&[Mul.apply(&[a, b]), c]);
    }
    let [a, b, c] = [a, b, c].map(Scalar::to_f64);
    let sum = a.mul_add(b, c);
    if dtype == DType::F64 || !sum.is_finite() {
        return Scalar::from_f64(dtype, sum);
    }
    // A product of narrower floats is exact in f64, but the sum may have been rounded onto a tie of their type. So
    // an inexact sum is rounded to odd: it takes the neighbour whose last bit is set, which is never a tie.
    let (larger, smaller) = if (a * b).abs() >= c.abs() { (a * b, c) } else { (c, a * b) };
    let odd = match smaller - (sum - larger) {
        error if error == 0.0 || sum.to_bits() & 1 == 1 => sum,
        error if error > 0.0 => sum.next_up(),
        _ => sum.next_down(),
    };
    Scalar::from_f64(dtype, odd)
}

/// A way to combine many elements into one. Partial results have the [widened](DType::widened) type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub enum ReduceOp {
    Sum,
    Product,
    Min,
    Max,
}

impl ReduceOp {
    /// The operator that combines two partial results.
    pub fn combiner(self) -> MapOp {
        match self {
            ReduceOp::Sum => Add,
            ReduceOp::Product => Mul,
            ReduceOp::Min => Min,
            ReduceOp::Max => Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            ReduceOp::Sum => Scalar::zero(dtype),
            ReduceOp::Product => Scalar::one(dtype),
            ReduceOp::Min => Scalar::highest(dtype),
            ReduceOp::Max => Scalar::lowest(dtype),
        }
    }
}

impl std::fmt::Display for MapOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Cast(_) => f.write_str("cast"),
            ShiftLeft => f.write_str("shift_left"),
            ShiftRight => f.write_str("shift_right"),
            NotEqual => f.write_str("not_equal"),
            LessEqual => f.write_str("less_equal"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl std::fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_corner_cases() {
        let apply =
            |op: MapOp, a, b| op.apply(&[a, b].map(|value| Scalar::from_i128(DType::I32, value))).to_i128();
        assert_eq!(
            [apply(Div, -9, 4), apply(Rem, -9, 4), apply(Div, 5, 0), apply(Rem, 5, 0)],
            [-2, -1, 0, 0]
        );
        assert_eq!(apply(Div, i32::MIN.into(), -1), i32::MIN.into());
        assert_eq!(
            [apply(Pow, 3, 4), apply(Pow, 0, 0), apply(Pow, 2, -1), apply(Pow, -1, -3)],
            [81, 1, 0, -1]
        );
        assert_eq!([apply(ShiftLeft, 1, 32), apply(ShiftRight, -8, 40), apply(ShiftLeft, 1, -1)], [0, -1, 0]);
    }

    #[test]
    fn fma_rounds_once() {
        let fma =
            |dtype, operands: [f64; 3]| Fma.apply(&operands.map(|x| Scalar::from_f64(dtype, x))).to_f64();
        for (dtype, digits) in [(DType::F16, 11), (DType::BF16, 8), (DType::F32, 24), (DType::F64, 53)] {
            // The product is halfway between `below` and the next float, so the least addend decides.
            let (top, least) = (2_f64.powi(digits), Scalar::from_bits(dtype, 1).to_f64());
            let (factor, below) = (top / 2.0 + 1.0, top * 1.5 + 2.0);
            assert_eq!(
                [-least, least].map(|c| fma(dtype, [factor, 3.0, c])),
                [below, below + 2.0],
                "{dtype}"
            );
        }
        assert_eq!(fma(DType::F16, [300.0, 300.0, -60000.0]), 30000.0);
        assert_eq!(Fma.apply(&[100, 3, 1].map(|x| Scalar::from_i128(DType::U8, x))).to_i128(), 45);
    }

    #[test]
    fn a_huge_power_of_a_base_near_one_is_accurate() {
        let power = Pow.on_floats(0.999_999_816_187_959_6, -2_310_159_024.288_695_3);
        assert!((power / 2.610_197_113_260_887e184 - 1.0).abs() < 1e-15);
    }

    #[test]
    fn extremes_keep_nan_and_the_sign_of_zero() {
        let apply =
            |op: MapOp, a, b| op.apply(&[a, b].map(|value| Scalar::from_f64(DType::F32, value))).to_f64();
        assert!(apply(Max, f64::NAN, 4.0).is_nan() && apply(Min, 4.0, f64::NAN).is_nan());
        assert!(apply(Max, -0.0, 0.0).is_sign_positive() && apply(Min, 0.0, -0.0).is_sign_negative());
    }
}
