//! Turns Rust values into the values of the graph language.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};
use std::rc::Rc;

use wavefuse_ir::ops::Literal;
use wavefuse_ir::{Expr, GraphError};
use wavefuse_lang::{Value as Resolved, library};

use super::{Builder, Dim, Value};
use crate::DType;
use sealed::Resolve;

pub(super) mod sealed {
    pub trait Resolve {
        fn resolve(&self, builder: &super::Builder) -> Result<super::Resolved, super::GraphError>;
    }
}

/// Something that the functions of a [`Builder`] or [`Value`] take, as those of the graph language do.
///
/// | Rust | Stands for |
/// |---|---|
/// | [`Value`] | A tensor |
/// | `0.5`, `3`, `true` | A number, which takes the type of the tensor beside it |
/// | [`Dim`], `"batch"` | A dimension, a symbol |
/// | An array, slice, `Vec` or tuple | A list: axes, a shape, subscripts, tensors |
/// | `1..5`, `..` | A range, as a subscript |
/// | `None::<Value>` | An argument that is left out; as a subscript, a new axis |
/// | [`DType`], [`Combine`] | Themselves |
pub trait Argument: Resolve {}

impl<T: Resolve + ?Sized> Argument for T {}

/// What a scatter does with an update and the element in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub enum Combine {
    Replace,
    Add,
    Multiply,
    Min,
    Max,
}

macro_rules! arguments {
    ($([$($generics:tt)*] $ty:ty => |$value:pat_param, $builder:pat_param| $resolved:expr;)*) => {$(
        impl<$($generics)*> Resolve for $ty {
            fn resolve(&self, $builder: &Builder) -> Result<Resolved, GraphError> {
                let $value = self;
                Ok($resolved)
            }
        }
    )*};
}

arguments! {
    [] Value => |value, builder| match value.tensor.clone().filter(|_| Rc::ptr_eq(&value.builder.0, &builder.0)) {
        Some(tensor) => tensor,
        None => return Err(GraphError::Unsatisfiable("a value of another builder is used here".into())),
    };
    [] bool => |&value, _| Literal::Bool(value).into();
    [] i32 => |&value, _| Literal::Integer(value.into()).into();
    [] i64 => |&value, _| Literal::Integer(value.into()).into();
    [] u32 => |&value, _| Literal::Integer(value.into()).into();
    [] u64 => |&value, _| Literal::Integer(value.into()).into();
    [] usize => |&value, _| Literal::Integer(value as i128).into();
    [] f32 => |&value, _| Literal::Float(value.into()).into();
    [] f64 => |&value, _| Literal::Float(value).into();
    [] Dim => |extent, _| extent.0.clone().into();
    [] str => |symbol, _| Expr::symbol(symbol).into();
    [] DType => |&dtype, _| Resolved::DType(dtype);
    [] Combine => |combine, _| Resolved::Text(format!("{combine:?}").to_lowercase().into());
    [] () => |(), _| Resolved::list(Vec::new(), true)?;
    [] RangeFull => |_, builder| range(builder, &None::<i64>, &None::<i64>)?;
    [T: Argument] Range<T> => |Range { start, end }, builder| range(builder, start, end)?;
    [T: Argument] RangeFrom<T> => |RangeFrom { start }, builder| range(builder, start, &None::<i64>)?;
    [T: Argument] RangeTo<T> => |RangeTo { end }, builder| range(builder, &None::<i64>, end)?;
    [T: Argument + ?Sized] &T => |&value, builder| value.resolve(builder)?;
    [T: Argument] Option<T> => |value, builder| match value {
        Some(value) => value.resolve(builder)?,
        None => Resolved::None,
    };
    [T: Argument] [T] => |items, builder| {
        Resolved::list(items.iter().map(|item| item.resolve(builder)).collect::<Result<_, _>>()?, false)?
    };
    [T: Argument, const N: usize] [T; N] => |items, builder| items[..].resolve(builder)?;
    [T: Argument] Vec<T> => |items, builder| items[..].resolve(builder)?;
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $($ty:ident $value:ident)*) => {
        arguments! {
            [$first: Argument, $($ty: Argument),*] ($first, $($ty),*) => |($first_value, $($value),*), builder| {
                Resolved::list(vec![$first_value.resolve(builder)?, $($value.resolve(builder)?),*], true)?
            };
        }
        tuples!($($ty $value)*);
    };
}
tuples!(A a B b C c D d E e F f G g H h);

fn range(builder: &Builder, start: &dyn Argument, end: &dyn Argument) -> Result<Resolved, GraphError> {
    let bound = |bound: &dyn Argument| match bound.resolve(builder)? {
        Resolved::Tensor(_) | Resolved::Untyped(_) | Resolved::List(_) => {
            Err(GraphError::Unsatisfiable("the ends of a range are integers or dimensions".into()))
        }
        other => Ok(other),
    };
    // With no tensor to describe, the graph is not needed.
    library::range(&mut Default::default(), [bound(start)?, bound(end)?, Resolved::None], false)
}
