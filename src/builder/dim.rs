//! Extents that may be symbolic.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use wavefuse_ir::Expr;

/// The extent of an axis: a number, a symbol such as `Dim::from("batch")`, or arithmetic on those.
///
/// Division rounds down, and panics if its divisor is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dim(pub(crate) Expr);

impl Dim {
    /// The number, unless it depends on a symbol or is negative.
    pub fn as_constant(&self) -> Option<usize> {
        self.0.as_constant()?.try_into().ok()
    }
}

impl From<usize> for Dim {
    fn from(extent: usize) -> Self {
        Self(extent.try_into().unwrap_or(i64::MAX).into())
    }
}

impl From<&str> for Dim {
    fn from(symbol: &str) -> Self {
        Self(Expr::symbol(symbol))
    }
}

impl From<&Dim> for Dim {
    fn from(extent: &Dim) -> Self {
        extent.clone()
    }
}

macro_rules! operators {
    ($($left:ty),*) => {$(
        operators!(@ $left: Add::add, Sub::sub, Mul::mul);
        impl Div<usize> for $left {
            type Output = Dim;
            fn div(self, divisor: usize) -> Dim {
                assert!(divisor != 0, "attempt to divide a dimension by zero");
                Dim(&self.0 / Dim::from(divisor).0)
            }
        }
    )*};
    (@ $left:ty: $($name:ident::$method:ident),*) => {$(
        impl<T: Into<Dim>> $name<T> for $left {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                Dim((&self.0).$method(other.into().0))
            }
        }
    )*};
}
operators!(Dim, &Dim);

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
