//! Every element-wise operator of the graph, written over the kernel IR's primitives for all targets.
//!
//! A graph value of type `T` is held in `T.widened()`, and is always exactly one of `T`. The meaning of an
//! operator is [`MapOp::apply`]; docs/numerics.md says how far the transcendental ones may be from it.

mod cast;
mod coefficients;
mod exact;
mod exponential;
mod extreme;
mod float;
mod fma;
mod logarithm;
mod scaled;
#[cfg(test)]
mod tests;
mod traced;
mod trigonometry;

use wavefuse_ir::{DType, MapOp};

use crate::kernel::{Binary, Comparison, KernelBuilder, Unary, Value};
use traced::Traced;

impl KernelBuilder {
    /// An operator on widened values, of which the last has the graph type `dtype`. The result is widened too,
    /// and is a vector if any operand is.
    pub fn map(&mut self, op: MapOp, dtype: DType, operands: &[Value]) -> Value {
        let unrounded = self.formula(operands[0], |first| {
            let last = first.sibling(operands[operands.len() - 1]);
            let result = match op {
                MapOp::Select => last.unless(first, first.sibling(operands[1])),
                MapOp::Fma => fma::fma([first, first.sibling(operands[1]), last], dtype),
                _ if dtype == DType::Bool => on_bools(op, first, last),
                _ => on_numbers(op, dtype, first, last),
            };
            result.widest([first, last])
        });
        match op {
            MapOp::Cast(to) if !cast::is_exact(dtype, to) => self.round(unrounded, to),
            _ if may_leave_type(op, dtype) => self.round(unrounded, dtype),
            _ => unrounded,
        }
    }

    /// The greatest or least of some f32, as `Max` and `Min` give it, by comparing their bits.
    pub fn extreme_by_bits(&mut self, elements: &[Value], is_greatest: bool) -> Value {
        self.formula(elements[0], |first| {
            extreme::extreme(
                &Vec::from_iter(elements.iter().map(|&element| first.sibling(element))),
                is_greatest,
            )
        })
    }

    /// `e^x`, with a relative error of 2^-16 at most where that is quicker.
    pub fn coarse_exp(&mut self, x: Value) -> Value {
        self.formula(x, |x| exponential::exp(x, DType::BF16))
    }

    /// `e^x` for an `x` that is not positive, as a term of a sum that has 1 among its terms. Its error is
    /// small beside 1, though not beside itself.
    pub fn exp_beside_one(&mut self, x: Value) -> Value {
        self.formula(x, |x| exponential::exp(x, DType::F16))
    }

    /// The significand and the exponent of an f64, as [`scaled`] defines them.
    pub fn split_exponent(&mut self, x: Value) -> [Value; 2] {
        // The builder writes no instruction twice, so the second call adds none.
        [0, 1].map(|part| self.formula(x, |x| scaled::split(x)[part]))
    }

    /// The f64 that [`Self::split_exponent`] would split into these.
    pub fn join_exponent(&mut self, significand: Value, exponent: Value) -> Value {
        self.formula(significand, |significand| scaled::join(significand, significand.sibling(exponent)))
    }

    /// The quotient to a few ULP, for a divisor whose reciprocal is normal.
    pub fn quick_div(&mut self, dividend: Value, divisor: Value) -> Value {
        self.formula(dividend, |dividend| dividend.quick_div(dividend.sibling(divisor)))
    }
}

fn may_leave_type(op: MapOp, dtype: DType) -> bool {
    use MapOp::*;
    match op {
        Neg => !dtype.is_float(),
        Abs => dtype.is_signed(),
        Not => !dtype.is_signed(),
        Div => dtype.is_float() || dtype.is_signed(),
        Add | Sub | Mul | Fma | Pow | ShiftLeft => true,
        Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Atan | Tanh | Erf => true,
        Floor | Ceil | Trunc | Round | Rem | Min | Max | And | Or | Xor | ShiftRight => false,
        Cast(_) | Equal | NotEqual | Less | LessEqual | Select => false,
    }
}

fn on_bools<'a>(op: MapOp, a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    match op {
        MapOp::Min => a & b,
        MapOp::Max => a | b,
        MapOp::Equal => !(a ^ b),
        MapOp::NotEqual => a ^ b,
        MapOp::Less => !a & b,
        MapOp::LessEqual => !a | b,
        _ => on_numbers(op, DType::Bool, a, b),
    }
}

fn on_numbers<'a>(op: MapOp, dtype: DType, a: Traced<'a>, b: Traced<'a>) -> Traced<'a> {
    let is_float = dtype.is_float();
    match op {
        MapOp::Cast(to) => cast::cast(a, to),
        MapOp::Neg => -a,
        MapOp::Abs if is_float => a.abs(),
        MapOp::Abs if dtype.is_signed() => a.max(-a),
        MapOp::Abs => a,
        MapOp::Not => !a,
        MapOp::Floor => a.unary(Unary::Floor),
        MapOp::Ceil => a.unary(Unary::Ceil),
        MapOp::Trunc => a.unary(Unary::Trunc),
        MapOp::Round => a.unary(Unary::Round),
        MapOp::Sqrt => a.unary(Unary::Sqrt),
        MapOp::Rsqrt => logarithm::rsqrt(a, dtype),
        MapOp::Exp => exponential::exp(a, dtype),
        MapOp::Expm1 => exponential::expm1(a),
        MapOp::Log => logarithm::log(a, dtype),
        MapOp::Log1p => logarithm::log1p(a),
        MapOp::Sin => trigonometry::sin(a),
        MapOp::Cos => trigonometry::cos(a),
        MapOp::Atan => trigonometry::atan(a),
        MapOp::Tanh => exponential::tanh(a, dtype),
        MapOp::Erf => exponential::erf(a, dtype),
        MapOp::Add => a + b,
        MapOp::Sub => a - b,
        MapOp::Mul => a * b,
        MapOp::Div if is_float => a / b,
        MapOp::Div => exact::divide(Binary::Div, a, b),
        MapOp::Rem if is_float => exact::remainder(a, b),
        MapOp::Rem => exact::divide(Binary::Rem, a, b),
        MapOp::Pow if is_float => logarithm::pow(a, b),
        MapOp::Pow => exact::power(a, b, dtype),
        MapOp::Min => a.min(b),
        MapOp::Max => a.max(b),
        MapOp::And => a & b,
        MapOp::Or => a | b,
        MapOp::Xor => a ^ b,
        MapOp::ShiftLeft => exact::shift(Binary::ShiftLeft, a, b),
        MapOp::ShiftRight => exact::shift(Binary::ShiftRight, a, b),
        MapOp::Equal => a.equals(b),
        MapOp::NotEqual => a.differs(b),
        MapOp::Less => a.below(b),
        MapOp::LessEqual => a.compare(Comparison::LessEqual, b),
        MapOp::Select | MapOp::Fma => unreachable!("{op} has three operands"),
    }
}
