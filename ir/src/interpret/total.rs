//! The accumulator of the interpreter's reductions, scans and scatters. It is wider than any device's, and is
//! rounded to the element type only when it is read.

use crate::{DType, MapOp, ReduceOp, Scalar};

/// The elements that were combined so far.
#[derive(Clone, Copy)]
pub(super) enum Total {
    /// A compensated sum of floats: `lost` is what the roundings of `rounded` have dropped. Over many equal terms,
    /// a plain sum in f64 would be further off than a device's.
    Sum { rounded: f64, lost: f64 },
    /// A product of floats, `fraction * 2^exponent`. With the exponent apart, it cannot overflow or underflow.
    /// A zero, an infinity or a NaN stays in `fraction`.
    Product { fraction: f64, exponent: i64 },
    /// An extreme, or a total of integers, which wraps. Neither is ever rounded.
    Exact { combiner: MapOp, value: Scalar },
}

impl Total {
    /// The total of no elements.
    pub fn empty(op: ReduceOp, dtype: DType) -> Self {
        Self::of(op, op.identity(dtype))
    }

    /// The total of one element.
    pub fn of(op: ReduceOp, first: Scalar) -> Self {
        match op {
            ReduceOp::Sum if first.dtype().is_float() => Self::Sum { rounded: first.to_f64(), lost: 0.0 },
            ReduceOp::Product if first.dtype().is_float() => {
                let (fraction, exponent) = libm::frexp(first.to_f64());
                Self::Product { fraction, exponent: exponent.into() }
            }
            _ => Self::Exact { combiner: op.combiner(), value: first },
        }
    }

    /// Takes in one more element.
    pub fn include(&mut self, element: Scalar) {
        match self {
            Self::Sum { rounded, lost } => {
                // Knuth's two-sum gives the exact error of one addition.
                let term = element.to_f64();
                let sum = *rounded + term;
                let term_as_added = sum - *rounded;
                *lost += (*rounded - (sum - term_as_added)) + (term - term_as_added);
                *rounded = sum;
            }
            Self::Product { fraction, exponent } => {
                let (factor, factor_exponent) = libm::frexp(element.to_f64());
                let (product, carry) = libm::frexp(*fraction * factor);
                *fraction = product;
                *exponent += i64::from(factor_exponent + carry);
            }
            Self::Exact { combiner, value } => *value = combiner.apply(&[*value, element]),
        }
    }

    /// The total, rounded to the elements' type.
    pub fn value(self, dtype: DType) -> Scalar {
        match self {
            // Adding a `lost` of 0 would turn -0 into +0, and beside an infinite sum it is NaN.
            Self::Sum { rounded, lost } if lost == 0.0 || !lost.is_finite() => {
                Scalar::from_f64(dtype, rounded)
            }
            Self::Sum { rounded, lost } => Scalar::from_f64(dtype, rounded + lost),
            Self::Product { fraction, exponent } => {
                let exponent = exponent.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
                Scalar::from_f64(dtype, libm::scalbn(fraction, exponent))
            }
            Self::Exact { value, .. } => value,
        }
    }
}
