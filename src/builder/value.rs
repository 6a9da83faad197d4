//! A tensor in a graph under construction, with the library's functions as methods and operators.

use std::fmt;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use wavefuse_ir::TensorType;
use wavefuse_lang::{Value as Resolved, library};

use super::{Argument, Builder, Dim, Resolve};
use crate::{DType, Error};

/// A tensor in a [`Builder`]'s graph. Clones are cheap. In the methods' notes it is `x`.
///
/// Operators and methods take any [`Argument`], and broadcast as NumPy's do. For the functions and
/// arguments that have no method here, see [`Builder::call`].
pub struct Value {
    pub(super) builder: Builder,
    /// A tensor, with a type or with none yet. `None` after a mistake.
    pub(super) tensor: Option<Resolved>,
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($parameter:ident),*);)*) => {$(
        $(#[$doc])*
        #[must_use]
        #[track_caller]
        pub fn $name(&self, $($parameter: impl Argument),*) -> Value {
            self.builder.call(stringify!($name), &[self, $(&$parameter),*])
        }
    )*};
}

macro_rules! elementwise {
    ($($(#[$doc:meta])* $variant:ident $name:ident $parameters:tt;)*) => {
        methods! { $($(#[$doc])* $name $parameters;)* }
    };
}

impl Value {
    /// The type of the elements, or the builder's first mistake.
    pub fn dtype(&self) -> Result<DType, Error> {
        Ok(self.ty()?.dtype)
    }

    /// The extent of each axis, or the builder's first mistake.
    pub fn shape(&self) -> Result<Vec<Dim>, Error> {
        Ok(self.ty()?.shape.into_iter().map(Dim).collect())
    }

    fn ty(&self) -> Result<TensorType, Error> {
        let state = self.builder.0.borrow();
        let builder = state.as_ref().map_err(Error::clone)?;
        match &self.tensor {
            Some(Resolved::Tensor(id)) => Ok(builder.ty(*id).clone()),
            Some(Resolved::Untyped(untyped)) => Ok(untyped.ty(builder)),
            _ => unreachable!("no step has failed, and each gave a tensor"),
        }
    }

    /// `x[subscripts]`, for a position, range or tensor of indices, or a tuple of those: `x.slice((1.., -1))`.
    #[must_use]
    #[track_caller]
    pub fn slice(&self, subscripts: impl Argument) -> Value {
        self.builder.value(self.builder.step(|builder| {
            let (x, subscripts) = (self.resolve(&self.builder)?, subscripts.resolve(&self.builder)?);
            library::index(builder, &x, subscripts.tuple_items())
        }))
    }

    wavefuse_ir::with_functions!(elementwise);

    methods! {
        /// Converts each element, as `as` does.
        cast(dtype);
        /// `x @ y`.
        matmul(y);
        /// The sum along an axis or a list of them, which are not in the result. Bools and integers of 8 and 16
        /// bits give 64 bits, here and in `product` and `cumsum`.
        sum(axes);
        /// The product along `axes`.
        product(axes);
        /// The least element along `axes`.
        min(axes);
        /// The greatest element along `axes`.
        max(axes);
        /// The mean along `axes`.
        mean(axes);
        /// The mean squared distance from the mean along `axes`.
        variance(axes);
        /// Whether any element along `axes` is true.
        any(axes);
        /// Whether all elements along `axes` are true.
        all(axes);
        /// `log(sum(exp(x)))` along `axes`, without overflow.
        logsumexp(axes);
        /// The first position of the greatest element, or of a NaN, as i64.
        argmax(axis);
        /// The first position of the least element, or of a NaN, as i64.
        argmin(axis);
        /// `exp(x)`, scaled to sum to 1 along `axes`.
        softmax(axes);
        /// The logarithm of the softmax.
        log_softmax(axes);
        /// Gives the last axis the mean 0 and the variance 1, and then scales and shifts it.
        layer_norm(weight, bias, epsilon);
        /// Divides by the root of the last axis's mean square, and then scales.
        rms_norm(weight, epsilon);
        /// The running sum along `axis`.
        cumsum(axis);
        /// The elements along `axis` in order. It is stable, and NaN is the greatest.
        sort(axis, descending);
        /// The positions, as i64, that `sort` takes its elements from.
        argsort(axis, descending);
        /// The convolution of `[batch, channels, spatial..]` with `[filters, channels, window..]`.
        conv(weight, bias, stride, padding);
        /// The greatest element of each window.
        max_pool(size, stride, padding);
        /// The mean of each window, with the padding as zeros.
        avg_pool(size, stride, padding);
        /// `softmax(x @ key.mT / sqrt(width)) @ value`, with an optional mask of bools or of floats to add.
        attention(key, value, mask);
        /// The same elements in another shape. One extent may be -1, for what is left.
        reshape(shape);
        /// Exchanges two axes.
        transpose(first, second);
        /// The tensor whose axis `k` is axis `axes[k]` of `x`.
        permute(axes);
        /// Removes axes of extent 1.
        squeeze(axes);
        /// Adds axes of extent 1.
        unsqueeze(axes);
        /// Repeats along new leading axes and along those of extent 1.
        broadcast(shape);
        /// Reverses the order along `axes`.
        flip(axes);
        /// Surrounds it with `value`, by a pair `(before, after)` for each axis.
        pad(amounts, value);
        /// Whole slices, with the axes of `indices` in the place of `axis`.
        gather(indices, axis);
        /// One element for each index.
        take_along_axis(indices, axis);
        /// Puts `updates` where `gather` would read, as a [`Combine`](super::Combine) says.
        scatter(indices, updates, axis, combine);
        /// Puts `updates` where `take_along_axis` would read, as a [`Combine`](super::Combine) says.
        scatter_along_axis(indices, updates, axis, combine);
    }

    /// Every `step`th element along `axis`; from the end, if `step` is negative.
    #[must_use]
    #[track_caller]
    pub fn step_by(&self, step: i64, axis: i64) -> Value {
        self.builder.value(self.builder.step(|builder| {
            let range = wavefuse_ir::ops::Subscript::Range { start: None, end: None, step };
            self.resolve(&self.builder)?
                .moved(builder, |builder, x| builder.slice_axis(x, axis, range.clone()))
        }))
    }
}

macro_rules! operators {
    ($value:ty) => {
        operators!(@binary $value: Add::add = "add", Sub::sub = "subtract", Mul::mul = "multiply",
            Div::div = "divide", Rem::rem = "rem", BitAnd::bitand = "and", BitOr::bitor = "or",
            BitXor::bitxor = "xor", Shl::shl = "shift_left", Shr::shr = "shift_right");
        operators!(@unary $value: Neg::neg = "negative", Not::not = "invert");
    };
    (@unary $value:ty: $($name:ident::$method:ident = $function:literal),*) => {$(
        impl $name for $value {
            type Output = Value;
            #[track_caller]
            fn $method(self) -> Value {
                self.builder.call($function, &[&self])
            }
        }
    )*};
    (@binary $value:ty: $($name:ident::$method:ident = $function:literal),*) => {$(
        impl<T: Argument> $name<T> for $value {
            type Output = Value;
            #[track_caller]
            fn $method(self, other: T) -> Value {
                self.builder.call($function, &[&self, &other])
            }
        }
        operators!(@numbers $value: $name::$method = $function for f64, i64);
    )*};
    (@numbers $value:ty: $name:ident::$method:ident = $function:literal for $($number:ty),*) => {$(
        impl $name<$value> for $number {
            type Output = Value;
            #[track_caller]
            fn $method(self, other: $value) -> Value {
                other.builder.call($function, &[&self, &other])
            }
        }
    )*};
}
operators!(Value);
operators!(&Value);

impl Clone for Value {
    fn clone(&self) -> Self {
        self.builder.value(self.tensor.clone())
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({})", self.ty().map_or_else(|error| error.to_string(), |ty| ty.to_string()))
    }
}
