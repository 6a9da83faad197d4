//! Finds the chains of GEMMs whose result `reassociate` may change altogether, as docs/rewrites.md allows: a
//! partial product, a scaled factor or the sum of two GEMMs' factors could overflow, or a factor that is not finite
//! meet the zeros of an empty sum.

use wavefuse_ir::{DType, MapOp, Node, Op, Scalar};

use super::{Bounded, largest};

#[derive(Clone, Copy, Default)]
struct Factors {
    largest_finite: f64,
    has_special: bool,
    /// Whether a multiplication or division follows them, which may be folded into one.
    is_scaled: bool,
}

impl Factors {
    fn of(Bounded { value, .. }: &Bounded) -> Self {
        let one = |x: f64| Self {
            largest_finite: if x.is_finite() { x.abs() } else { 0.0 },
            has_special: !x.is_finite(),
            is_scaled: false,
        };
        (0..value.len()).map(|at| one(value.get(at).to_f64())).fold(Self::default(), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self {
            largest_finite: self.largest_finite.max(other.largest_finite),
            has_special: self.has_special || other.has_special,
            is_scaled: self.is_scaled || other.is_scaled,
        }
    }

    /// Whether a scale of the size of the largest factor would make that overflow. No rule scales f16.
    fn may_overflow_if_scaled(self, dtype: DType) -> bool {
        dtype.is_float() && dtype != DType::F16 && self.largest_finite > largest(dtype).sqrt()
    }
}

/// For each node so far: the factors of the products that lead to it through views, sums and scales.
#[derive(Default)]
pub struct Chains(Vec<Factors>);

impl Chains {
    /// Takes the next node, and says whether it ends such a chain.
    pub fn add(&mut self, Node { op, ty }: &Node, operands: &[&Bounded]) -> bool {
        use MapOp::{Add, Div, Mul, Neg, Sub};
        let inner = Vec::from_iter(op.operands().iter().map(|operand| self.0[operand.index()]));
        let all = inner.iter().copied().fold(Factors::default(), Factors::and);
        if !(matches!(op, Op::Contract { .. }) && ty.dtype.is_float()) {
            let passes_on = matches!(op, Op::View { .. } | Op::Map(Add | Sub | Mul | Div | Neg, _));
            let is_scale = matches!(op, Op::Map(Mul | Div, _));
            let all = Factors { is_scaled: all.is_scaled || is_scale, ..all };
            self.0.push(if passes_on { all } else { Factors::default() });
            if is_scale {
                return all.may_overflow_if_scaled(ty.dtype);
            }
            let (Op::Map(Add | Sub, _), [a, b]) = (op, &inner[..]) else { return false };
            let [a, b] = [a, b].map(|factors| factors.largest_finite);
            return ty.dtype.is_float() && Scalar::from_f64(ty.dtype, a + b).to_f64().is_infinite();
        }
        let (own, depth) =
            ([0, 1].map(|side| Factors::of(operands[side])), *operands[0].value.shape().last().unwrap());
        self.0.push(all.and(own[0]).and(own[1]));
        let may_overflow = |side: usize| {
            inner[side].largest_finite * own[1 - side].largest_finite * depth as f64 > largest(ty.dtype)
        };
        let has_scaled_factor = all.is_scaled && own[0].and(own[1]).may_overflow_if_scaled(ty.dtype);
        has_scaled_factor || may_overflow(0) || may_overflow(1) || (depth == 0 && all.has_special)
    }
}
