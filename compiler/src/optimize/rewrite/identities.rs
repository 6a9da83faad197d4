//! Rules on element-wise operators. Each gives the same result for every value.

use egg::Id;
use wavefuse_ir::MapOp::{self, *};
use wavefuse_ir::{DType, Scalar};

use super::egraph::{EGraph, ENode, cast, find, map, number, view};

/// The operand of a unary map in `class` whose operator passes `test`.
fn inside(egraph: &EGraph, class: Id, test: impl Fn(MapOp) -> bool) -> Option<Id> {
    find(egraph, class, |enode| enode.as_map().filter(|&(op, _)| test(op)).map(|(_, [operand])| operand))
}

/// The operands as they are, and also changed over if the operator allows it.
pub fn orders(op: MapOp, [a, b]: [Id; 2]) -> impl Iterator<Item = [Id; 2]> {
    [[a, b], [b, a]].into_iter().take(if op.commutes() { 2 } else { 1 })
}

/// `x * 1`, `x / 1`, `x - 0`, `max(x, -inf)` and the like are `x`. Exact: the float that is neutral in
/// a sum is `-0`, as `-0 + 0` is `+0`.
pub fn neutral_operand(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let ((op, operands), dtype) = (enode.as_map()?, enode.ty.dtype);
    let neutral = match op {
        Mul | Div | Pow => Scalar::one(dtype),
        Add => Scalar::from_f64(dtype, -0.0),
        Sub | Or | Xor | ShiftLeft | ShiftRight => Scalar::zero(dtype),
        And => Scalar::from_bits(dtype, u64::MAX),
        Min => Scalar::highest(dtype),
        Max => Scalar::lowest(dtype),
        _ => return None,
    };
    orders(op, operands).find(|&[_, other]| egraph[other].data.number == Some(neutral)).map(|[x, _]| x)
}

/// `min(x, x)`, `max(x, x)`, `x & x` and `x | x` are `x`. Exact.
pub fn repeated_operand(_: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let (op, [a, b]) = enode.as_map()?;
    (matches!(op, Min | Max | And | Or) && a == b).then_some(a)
}

/// `-(-x)` and `!!x` are `x`. Exact.
pub fn double_negation(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let (op @ (Neg | Not), [operand]) = enode.as_map()? else { return None };
    inside(egraph, operand, |inner| inner == op)
}

/// `a + -b` is `a - b`, `a - -b` is `a + b`, `abs(-x)` is `abs(x)`, and a select on `!c` is one on `c`. Exact.
pub fn absorbed_negation(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let negated = |class| inside(egraph, class, |op| op == Neg);
    let (op, operands) = match (enode.as_map(), enode.as_map(), enode.as_map()) {
        // The negative of an unsigned number wraps, and `abs` does not undo that.
        (Some((Abs, [x])), ..) if enode.ty.dtype.is_float() || enode.ty.dtype.is_signed() => {
            (Abs, vec![negated(x)?])
        }
        (_, Some((op @ (Add | Sub), operands)), _) => {
            let operands = orders(op, operands).find_map(|[a, b]| Some(vec![a, negated(b)?]))?;
            (if op == Add { Sub } else { Add }, operands)
        }
        (.., Some((Select, [condition, a, b]))) => {
            (Select, vec![inside(egraph, condition, |op| op == Not)?, b, a])
        }
        _ => return None,
    };
    Some(map(egraph, op, &operands))
}

/// Rounding what is already rounded to a whole number does nothing. Exact.
pub fn already_whole(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let rounds = |op| matches!(op, Floor | Ceil | Trunc | Round);
    let (_, [operand]) = enode.as_map().filter(|&(op, _)| rounds(op))?;
    inside(egraph, operand, rounds).map(|_| operand)
}

/// Two casts are one, or none, if the first loses nothing. Exact.
pub fn lossless_cast(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let (Cast(to), [operand]) = enode.as_map()? else { return None };
    let source = inside(egraph, operand, |op| matches!(op, Cast(_)))?;
    let [from, via] = [source, operand].map(|class| egraph[class].data.ty.dtype);
    // Where the last type is too small, a float saturates or rounds once; an integer wraps or rounds twice.
    let converts_alike = from.is_float() == via.is_float() || holds(to, from) || to == DType::F32;
    (holds(via, from) && converts_alike).then(|| cast(egraph, source, to))
}

/// Whether `wide` has every value of `narrow`.
fn holds(wide: DType, narrow: DType) -> bool {
    let digits = |dtype| match dtype {
        DType::Bool => 1,
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => 24,
        DType::F64 => 53,
        integer => 8 * integer.bytes() - usize::from(integer.is_signed()),
    };
    match narrow.is_float() {
        true => wide == narrow || (wide.is_float() && wide.bytes() > narrow.bytes()),
        false => {
            digits(wide) >= digits(narrow) && (wide.is_float() || wide.is_signed() || !narrow.is_signed())
        }
    }
}

/// A float divided by a power of two is multiplied by its reciprocal, if the type has that. Exact.
pub fn exact_reciprocal(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let (Div, [x, divisor]) = enode.as_map().filter(|_| enode.ty.dtype.is_float())? else { return None };
    let divisor = egraph[divisor].data.number?.to_f64();
    let reciprocal = Scalar::from_f64(enode.ty.dtype, 1.0 / divisor);
    let is_power_of_two =
        divisor.is_normal() && divisor.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    (is_power_of_two && reciprocal.to_f64() * divisor == 1.0).then(|| {
        let reciprocal = number(egraph, reciprocal);
        let reciprocal = view(egraph, reciprocal, &enode.ty.shape, Vec::new());
        map(egraph, Mul, &[x, reciprocal])
    })
}
