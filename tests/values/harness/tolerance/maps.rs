//! The bounds of element-wise operators.

use wavefuse_ir::MapOp::{self, *};
use wavefuse_ir::{DType, Op, Scalar};

use super::expansion::Expansion;
use super::floats::{least_normal, ulp};
use super::liberties::Liberties;
use super::{Step, UNBOUNDED};

/// The error of a math function in f32 and f64, and of a step that is restated. In 16 bits a function has 1 ULP.
const MATH_ULPS: f64 = 4.0;
/// The `exp` of an online softmax is good to this share of its value.
const ONLINE_EXP_ERROR: f64 = 1.0 / 65536.0;

impl Step<'_> {
    pub(super) fn map_radii(&self, expansion: Option<&Expansion>) -> Vec<f64> {
        let Op::Map(op, _) = self.node.op else { unreachable!("the node is a map") };
        let is_inexact = self.operands.iter().any(|operand| !operand.is_exact());
        let sees_zero_sign =
            matches!(op, Div | Rsqrt | Pow) && self.operands.iter().any(|it| it.has_unsigned_zeros);
        let Liberties { may_stay_unrounded, may_be_restated, may_round_operands, .. } = self.liberties;
        let is_free = may_stay_unrounded || may_be_restated || may_round_operands || expansion.is_some();
        match is_inexact || sees_zero_sign || is_free || self.is_function(op) {
            true => (0..self.value.len()).map(|at| self.map_radius(op, at, is_free, expansion)).collect(),
            false => Vec::new(),
        }
    }

    /// Whether the operator is one of the math functions, which are not correctly rounded.
    fn is_function(&self, op: MapOp) -> bool {
        self.value.dtype().is_float()
            && matches!(op, Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Atan | Tanh | Erf | Pow)
    }

    /// The furthest that the result moves between the ends of the operands' ranges, with its own error.
    fn map_radius(&self, op: MapOp, at: usize, is_free: bool, expansion: Option<&Expansion>) -> f64 {
        let arity = op.arity();
        let operands = [0, 1, 2].map(|place| self.operands[place.min(arity - 1)]);
        let (values, radii) =
            (operands.map(|it| it.value.get(at).to_f64()), operands.map(|it| it.radius(at)));
        let ([a, b, _], [a_radius, b_radius, _]) = (values, radii);
        if op == Select {
            return a_radius + radii[if a != 0.0 { 1 } else { 2 }];
        }
        let has_certain_nan = (0..arity).any(|place| values[place].is_nan() && radii[place] == 0.0);
        let compares_with_itself = matches!(op, Equal | NotEqual) && std::ptr::eq(operands[0], operands[1]);
        if (has_certain_nan && op != Pow && expansion.is_none() && !self.liberties.may_round_operands)
            || (compares_with_itself && a_radius.is_finite())
        {
            return 0.0;
        }

        let may_be_zero = |x: f64, radius: f64| radius > 0.0 && x.abs() <= radius;
        let is_at_pole = |place: usize| {
            let is_unsigned_zero = values[place] == 0.0 && operands[place].has_unsigned_zeros;
            is_unsigned_zero && self.value.get(at).to_f64().is_infinite()
        };
        let jumps_inside = match op {
            Equal | NotEqual => may_be_zero(a - b, a_radius + b_radius),
            Div => may_be_zero(b, b_radius) || is_at_pole(1),
            Pow | Rsqrt => may_be_zero(a, a_radius) || is_at_pole(0),
            Cast(DType::Bool) => may_be_zero(a, a_radius),
            Sin | Cos => a_radius > 0.5,
            Rem => a_radius + b_radius > 0.0,
            _ => false,
        };
        if jumps_inside || radii.contains(&UNBOUNDED) {
            return UNBOUNDED;
        }
        if radii == [0.0; 3] && !is_free && !self.is_function(op) {
            return 0.0;
        }

        // Each bit of `corner` chooses an end of one operand's range.
        let is_distinct =
            |corner: &usize| (0..arity).all(|place| corner >> place & 1 == 0 || radii[place] > 0.0);
        let at_corner = |corner: usize| {
            let ends = [0, 1, 2].map(|place| match corner >> place & 1 {
                0 => values[place] - radii[place],
                _ => values[place] + radii[place],
            });
            let result = match op {
                Cast(_) => ends[0],
                _ => op.apply(&ends.map(|end| Scalar::from_f64(DType::F64, end))[..arity]).to_f64(),
            };
            let regrouping = expansion.map_or(0.0, |expansion| expansion.error(at, result));
            self.reach(at, result, regrouping + self.own_error(op, ends, result))
        };
        (0..1 << arity).filter(is_distinct).map(at_corner).fold(0.0, f64::max)
    }

    /// How far the operator may be from `result`, which is its value in f64, before it is rounded.
    fn own_error(&self, op: MapOp, [a, b, _]: [f64; 3], result: f64) -> f64 {
        let (dtype, wide) = (self.value.dtype(), self.value.dtype().widened());
        let is_special = |x: f64| x == 0.0 || x.is_infinite();
        if self.liberties.may_round_operands && matches!(op, Add | Sub | Mul | Div) {
            return if result.is_finite() { ulp(dtype, result) } else { UNBOUNDED };
        }
        let is_fused = op == Mul && self.liberties.may_stay_unrounded;
        if !dtype.is_float() || !result.is_finite() {
            // Inside a multiply-add, a product that is too large for f64 is still finite.
            return if is_fused && a.is_finite() && b.is_finite() { UNBOUNDED } else { 0.0 };
        }
        if self.is_function(op) {
            let error = match dtype == wide {
                _ if is_special(a) && op != Pow => return 0.0,
                true => MATH_ULPS * ulp(dtype, result),
                false => ulp(dtype, result),
            };
            // An online softmax measures its terms from other peaks than the last, so their exponents are rounded
            // anew. A GPU may take a subnormal term as 0.
            let rescaling = (2.0 * a.abs() * ulp(wide, 1.0)).min(ONLINE_EXP_ERROR) * result;
            let flushing = if result < least_normal(wide) { result } else { 0.0 };
            return error + if self.liberties.is_one_pass { rescaling + flushing } else { 0.0 };
        }
        match op {
            _ if is_special(a) || is_special(b) => 0.0,
            Mul | Div | Sqrt if self.liberties.may_be_restated => MATH_ULPS * ulp(wide, result),
            // `result` is rounded already, and a multiply-add shows whether that changed it.
            Mul if is_fused && dtype == DType::F64 => {
                let may_hide_error = result.abs() < least_normal(dtype) / ulp(dtype, 1.0);
                let is_rounded = may_hide_error || a.mul_add(b, -result) != 0.0;
                if is_rounded { ulp(dtype, result) } else { 0.0 }
            }
            _ => 0.0,
        }
    }
}
