//! Numbers that have no type until they meet a tensor.

use std::fmt;

use super::Built;
use crate::{Builder, DType, Expr, GraphError, Scalar};

/// A number that takes the type of the tensor beside it.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Literal {
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// An integer that depends on symbols.
    Dimension(Expr),
}

impl Literal {
    /// The type that it has when no tensor gives it one.
    pub fn default_dtype(&self) -> DType {
        match self {
            Literal::Bool(_) => DType::Bool,
            Literal::Integer(_) | Literal::Dimension(_) => DType::I64,
            Literal::Float(_) => DType::F32,
        }
    }

    /// The element of this type. A float may be rounded; any other change of value is an error.
    pub fn to_scalar(&self, dtype: DType) -> Result<Scalar, GraphError> {
        let integer =
            |value: i128| Some(Scalar::from_i128(dtype, value)).filter(|scalar| scalar.to_i128() == value);
        let float = |value: f64| {
            Some(Scalar::from_f64(dtype, value)).filter(|x| x.to_f64().is_finite() == value.is_finite())
        };
        let scalar = match *self {
            Literal::Bool(value) => (dtype == DType::Bool).then(|| Scalar::from_bool(value)),
            Literal::Integer(value) if dtype.is_float() => float(value as f64),
            Literal::Integer(value) => integer(value),
            Literal::Float(value) if dtype.is_float() => float(value),
            Literal::Float(value) => integer(value as i128).filter(|_| value.fract() == 0.0),
            Literal::Dimension(_) => {
                return Err(GraphError::Unsatisfiable(format!("a constant is needed here, not `{self}`")));
            }
        };
        scalar.ok_or_else(|| self.misfit(dtype))
    }

    fn misfit(&self, dtype: DType) -> GraphError {
        GraphError::Unsatisfiable(format!("`{self}` is not a value of type {dtype}"))
    }
}

impl From<Expr> for Literal {
    fn from(value: Expr) -> Self {
        value.as_constant().map_or(Literal::Dimension(value), |value| Literal::Integer(value.into()))
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Literal::Bool(value) => value.fmt(f),
            Literal::Integer(value) => value.fmt(f),
            Literal::Float(value) => write!(f, "{value:?}"),
            Literal::Dimension(value) => value.fmt(f),
        }
    }
}

impl Builder {
    /// A tensor with no axes. That a dimension fits the type is checked in each run.
    pub fn literal(&mut self, literal: &Literal, dtype: DType) -> Built {
        let Literal::Dimension(value) = literal else { return self.fill(literal.to_scalar(dtype)?, &[]) };
        let range = match dtype {
            DType::Bool => return Err(literal.misfit(dtype)),
            DType::F16 => [half::f16::MIN, half::f16::MAX].map(|bound| bound.to_f64() as i128),
            _ => [Scalar::lowest(dtype), Scalar::highest(dtype)].map(Scalar::to_i128),
        };
        for (bound, direction) in range.into_iter().zip([1, -1]) {
            if bound.unsigned_abs() < i64::MAX as u128 {
                self.require((value - bound as i64) * direction, || {
                    format!("`{value}` must fit in {dtype}")
                })?;
            }
        }
        self.iota(dtype, &[], |_| value.clone())
    }
}
