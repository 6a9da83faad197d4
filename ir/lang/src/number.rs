//! Arithmetic on numbers that have no type yet: literals, constants and dimensions.

use std::rc::Rc;

use wavefuse_ir::ops::{Built, Function, Literal};
use wavefuse_ir::{Builder, DType, Expr, GraphError, Op, Scalar};

use crate::value::{Outcome, fail};

/// The most symbols and steps in a number that depends on symbols.
const MAX_SIZE: usize = 256;
/// Sums and products of numbers up to this one cannot overflow unseen in an [`Expr`].
const MAX_COEFFICIENT: u64 = 1 << 56;

/// What may follow a type and `::`.
pub(crate) const TYPE_CONSTANTS: &[&str] = &["MIN", "MAX", "EPSILON", "INFINITY", "NEG_INFINITY", "NAN"];

/// A number that takes the type of the tensor that it meets.
#[derive(Clone, Debug)]
pub enum Number {
    /// One whose value is plain.
    Exact(Literal),
    /// It comes of integer divisions, which left nothing over just where the expression is 0. Among floats a
    /// lost remainder would be a silent mistake, as in `x * (1 / 2)`.
    Cut(Literal, Expr),
    /// A float that depends on symbols, as `sqrt(n)` does. It is worked out once its precision is known.
    Deferred(Function, Rc<[Number]>),
}

impl Number {
    pub(crate) fn literal(&self) -> Option<&Literal> {
        match self {
            Number::Exact(literal) | Number::Cut(literal, _) => Some(literal),
            Number::Deferred(..) => None,
        }
    }

    pub(crate) fn default_dtype(&self) -> DType {
        self.literal().map_or(DType::F32, Literal::default_dtype)
    }

    /// The integer that it is, if that can be part of a dimension.
    pub(crate) fn dimension(&self) -> Option<Expr> {
        match self.literal()? {
            Literal::Integer(value) => {
                (value.unsigned_abs() <= MAX_COEFFICIENT.into()).then(|| (*value as i64).into())
            }
            Literal::Dimension(value) => Some(value.clone()),
            Literal::Bool(_) | Literal::Float(_) => None,
        }
    }

    fn size(&self) -> usize {
        match self {
            Number::Deferred(_, operands) => 1 + operands.iter().map(Number::size).sum::<usize>(),
            Number::Cut(Literal::Dimension(value), remainder) => value.size() + remainder.size(),
            _ => self.dimension().map_or(0, |value| value.size()),
        }
    }

    /// The literal that stands for it among values of this type.
    pub(crate) fn literal_for(&self, dtype: DType) -> Outcome<&Literal> {
        match self {
            Number::Cut(literal, _) if dtype.is_float() => fail(format!(
                "an integer division gave `{literal}`, which is used as a float; write `a / 2.0` to keep the \
                 fraction, or `floor_divide(a, 2)` to drop it"
            )),
            Number::Exact(literal) | Number::Cut(literal, _) => Ok(literal),
            Number::Deferred(..) => {
                fail(format!("a float that depends on a symbol is not a constant {dtype}"))
            }
        }
    }

    /// A tensor with no axes.
    pub(crate) fn tensor(&self, builder: &mut Builder, dtype: DType) -> Built {
        match self {
            Number::Deferred(function, operands) if dtype.is_float() => {
                let operands = operands.iter().map(|operand| operand.tensor(builder, dtype.widened()));
                let operands = operands.collect::<Outcome<Vec<_>>>()?;
                let wide = builder.function(*function, &operands)?;
                builder.cast(wide, dtype)
            }
            Number::Cut(literal, remainder) if dtype.is_float() && remainder.low() <= 0 => {
                let message =
                    || format!("`{literal}` is used as a float, so its integer division must be exact");
                builder.require(-remainder.clone(), message)?;
                builder.literal(literal, dtype)
            }
            _ => builder.literal(self.literal_for(dtype)?, dtype),
        }
    }
}

/// `function` of numbers, if that is a number too: a comparison of symbols is not.
pub(crate) fn fold(
    builder: &mut Builder,
    function: Function,
    operands: &[Number],
) -> Outcome<Option<Number>> {
    if let (Function::Select, [condition, yes, no]) = (function, operands) {
        return Ok(match condition.literal() {
            Some(&Literal::Bool(holds)) if yes.default_dtype() == no.default_dtype() => {
                Some(if holds { yes } else { no }.clone())
            }
            _ => None,
        });
    }
    if let (Function::Fma, [a, b, c]) = (function, operands)
        && operands.iter().all(|operand| operand.default_dtype() == DType::I64)
        && let Some(product) = fold(builder, Function::Multiply, &[a.clone(), b.clone()])?
    {
        return fold(builder, Function::Add, &[product, c.clone()]);
    }
    let all_are = |dtype| operands.iter().all(|operand| operand.default_dtype() == dtype);
    let is_constant = operands.iter().all(|operand| operand.size() == 0);
    let is_reciprocal =
        function == Function::Pow && operands[1].dimension().is_some_and(|power| power.high() < 0);
    // The commonest functions are named, as asking the library takes a scratch graph.
    let takes_integers = || {
        matches!(function, Function::Add | Function::Subtract | Function::Multiply | Function::Negative)
            || result_dtype(function, DType::I64).is_some()
    };
    let dtype = match () {
        _ if all_are(DType::Bool) => DType::Bool,
        _ if all_are(DType::I64) && !is_reciprocal && takes_integers() => DType::I64,
        _ => DType::F64,
    };

    let literal = match dtype {
        DType::I64 if is_constant => on_integers(function, operands)?,
        DType::I64 => on_dimensions(builder, function, operands)?,
        _ => None,
    };
    let literal = match literal {
        None if is_constant => Some(on_constants(function, operands, dtype)?),
        other => other,
    };
    let number = match literal {
        Some(literal @ (Literal::Bool(_) | Literal::Float(_))) => Number::Exact(literal),
        Some(literal) => match remainders(function, operands) {
            remainder if remainder.high() == 0 => Number::Exact(literal),
            remainder => Number::Cut(literal, remainder),
        },
        None if dtype.is_float() && result_dtype(function, dtype) == Some(dtype) => {
            Number::Deferred(function, operands.into())
        }
        None => return Ok(None),
    };
    let is_huge =
        |value: &Expr| value.terms().iter().any(|term| term.coefficient.unsigned_abs() > MAX_COEFFICIENT);
    if number.dimension().as_ref().is_some_and(is_huge) {
        return Err(GraphError::Limit {
            what: "a number that multiplies or is added to a symbol".into(),
            limit: MAX_COEFFICIENT,
        });
    }
    GraphError::limit("the size of a symbolic number", number.size(), MAX_SIZE)?;
    Ok(Some(number))
}

fn result_dtype(function: Function, dtype: DType) -> Option<DType> {
    let ones = vec![Number::Exact(Literal::Integer(1)); function.operands().len()];
    scalar_result(function, &ones, dtype).ok().map(Scalar::dtype)
}

fn scalar_result(function: Function, operands: &[Number], dtype: DType) -> Outcome<Scalar> {
    let builder = &mut Builder::default();
    let operands =
        operands.iter().map(|operand| operand.tensor(builder, dtype)).collect::<Outcome<Vec<_>>>()?;
    let result = builder.function(function, &operands)?;
    match builder.node(result).op {
        Op::Fill(value) => Ok(value),
        _ => unreachable!("the builder folds functions of uniform tensors"),
    }
}

fn on_constants(function: Function, operands: &[Number], dtype: DType) -> Outcome<Literal> {
    scalar_result(function, operands, dtype).map(literal_of)
}

pub(crate) fn literal_of(value: Scalar) -> Literal {
    match value.dtype() {
        DType::Bool => Literal::Bool(value.bits() != 0),
        dtype if dtype.is_float() => Literal::Float(value.to_f64()),
        _ => Literal::Integer(value.to_i128()),
    }
}

/// The sum of the magnitudes that integer divisions drop, in this step and in the operands.
fn remainders(function: Function, operands: &[Number]) -> Expr {
    let earlier = operands.iter().filter_map(|operand| match operand {
        Number::Cut(_, remainder) => Some(remainder.clone()),
        _ => None,
    });
    let magnitude =
        |operand: &Number| operand.dimension().map(|value| if value.high() <= 0 { -value } else { value });
    let own =
        (function == Function::Divide).then(|| match (magnitude(&operands[0]), magnitude(&operands[1])) {
            // A constant over a symbol, as in `1 / n`, is hardly ever exact.
            (Some(a), Some(b)) if a.size() > 0 || b.size() == 0 => a % b,
            _ => 1.into(),
        });
    earlier.chain(own).sum()
}

/// The functions that could overflow i64 or divide by zero. A constant does neither in silence.
fn on_integers(function: Function, operands: &[Number]) -> Outcome<Option<Literal>> {
    let integer = |operand: Option<&Number>| match operand.and_then(Number::literal) {
        Some(&Literal::Integer(value)) => value,
        _ => unreachable!("the operands are integers"),
    };
    let (a, b) = (integer(operands.first()), integer(operands.last()));
    let power = |base: i128| base.checked_pow(b.try_into().ok()?);
    let value = match function {
        Function::Divide | Function::Rem | Function::FloorDivide | Function::Modulo if b == 0 => {
            return fail("this divides by zero");
        }
        Function::Add => a.checked_add(b),
        Function::Subtract => a.checked_sub(b),
        Function::Multiply | Function::Square => a.checked_mul(b),
        Function::Divide => a.checked_div(b),
        Function::Rem => a.checked_rem(b),
        Function::Negative => a.checked_neg(),
        Function::Abs => a.checked_abs(),
        Function::Pow => power(a),
        Function::ShiftLeft => power(2).and_then(|factor| a.checked_mul(factor)),
        _ => return Ok(None),
    };
    value.map_or_else(|| fail("this integer overflows"), |value| Ok(Some(Literal::Integer(value))))
}

fn on_dimensions(builder: &mut Builder, function: Function, operands: &[Number]) -> Outcome<Option<Literal>> {
    let Some(values) = operands.iter().map(Number::dimension).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let (a, b) = (&values[0], &values[values.len() - 1]);
    if matches!(function, Function::Divide | Function::Rem | Function::FloorDivide | Function::Modulo) {
        builder.require(b - 1, || format!("the divisor `{b}` must be positive"))?;
    }
    // A dimension's quotient is rounded down, so cutting it towards zero needs the dividend's sign.
    let sign = if a.high() <= 0 { -1 } else { 1 };
    if matches!(function, Function::Divide | Function::Rem) {
        builder.require(a * sign, || format!("the dividend `{a}` may not be negative"))?;
    }
    let value = match function {
        Function::Add => a + b,
        Function::Subtract => a - b,
        Function::Multiply | Function::Square => a * b,
        Function::Pow if b.as_constant() == Some(2) => a * a,
        Function::Negative => a * -1,
        Function::Divide => a * sign / b * sign,
        Function::Rem => a * sign % b * sign,
        Function::FloorDivide => a / b,
        Function::Modulo => a % b,
        Function::Minimum => a.minimum(b),
        Function::Maximum => a.maximum(b),
        _ => return Ok(None),
    };
    Ok(Some(value.into()))
}

/// `dtype::NAME`, with Rust's meaning: the `MIN` of a float is finite.
pub(crate) fn type_constant(dtype: DType, name: &str) -> Option<Literal> {
    let below = |value: Scalar| Scalar::from_bits(dtype, value.bits() - u64::from(dtype.is_float()));
    Some(match name {
        "MIN" => literal_of(below(Scalar::lowest(dtype))),
        "MAX" => literal_of(below(Scalar::highest(dtype))),
        _ if !dtype.is_float() => return None,
        "EPSILON" => Literal::Float(Scalar::from_bits(dtype, Scalar::one(dtype).bits() + 1).to_f64() - 1.0),
        "INFINITY" => Literal::Float(f64::INFINITY),
        "NEG_INFINITY" => Literal::Float(f64::NEG_INFINITY),
        "NAN" => Literal::Float(f64::NAN),
        _ => return None,
    })
}

/// A number that every program knows.
pub(crate) const CONSTANTS: &[(&str, f64)] = &[
    ("PI", std::f64::consts::PI),
    ("pi", std::f64::consts::PI),
    ("E", std::f64::consts::E),
    ("inf", f64::INFINITY),
    ("INFINITY", f64::INFINITY),
    ("nan", f64::NAN),
    ("NAN", f64::NAN),
];
