//! Converts between the live types and the schema's messages.
//!
//! A live type is taken apart in full, so a new field or variant does not build until it is stored.

mod codes;
mod expr;
mod graph;
mod notes;
mod program;
mod signature;

use std::sync::Arc;

pub use expr::MAX_EXPR_DEPTH;
pub use graph::{restore_graph, store_graph};
pub use notes::{restore_notes, store_notes, store_origins};
pub use program::{restore_program, store_program};
use wavefuse_ir::Tensor;

use crate::{Result, damaged};

/// A live type that has a stored form.
pub trait Stored: Sized {
    type Form;

    fn store(&self) -> Self::Form;

    /// The form comes from a file, so it may hold anything.
    fn restore(form: Self::Form) -> Result<Self>;
}

/// [`Stored::restore`], for whichever type is expected.
pub fn restore<T: Stored>(form: T::Form) -> Result<T> {
    T::restore(form)
}

/// Implements [`Stored`] for a struct whose message has the same name and the same fields. A field
/// after a semicolon is kept among the notes instead.
macro_rules! stored_struct {
    ($name:ident { $($field:ident),* $(,)? $(; $note:ident)? }) => {
        impl $crate::convert::Stored for $name {
            type Form = $crate::schema::$name;

            fn store(&self) -> Self::Form {
                let Self { $($field,)* $($note: _)? } = self;
                $crate::schema::$name { $($field: $crate::convert::Stored::store($field)),* }
            }

            fn restore(form: Self::Form) -> $crate::Result<Self> {
                Ok(Self { $($field: $crate::convert::restore(form.$field)?,)* $($note: Default::default())? })
            }
        }
    };
}
pub(crate) use stored_struct;

macro_rules! stored_as_it_is {
    ($($name:ty),*) => {$(
        impl Stored for $name {
            type Form = Self;

            fn store(&self) -> Self {
                self.to_owned()
            }

            fn restore(form: Self) -> Result<Self> {
                Ok(form)
            }
        }
    )*};
}
stored_as_it_is!(bool, u32, String, Vec<u8>);

impl Stored for usize {
    type Form = u64;

    fn store(&self) -> u64 {
        *self as u64
    }

    fn restore(form: u64) -> Result<Self> {
        form.try_into().map_err(damaged)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Form = Vec<T::Form>;

    fn store(&self) -> Self::Form {
        self.iter().map(T::store).collect()
    }

    fn restore(form: Self::Form) -> Result<Self> {
        form.into_iter().map(T::restore).collect()
    }
}

impl<T: Stored> Stored for Option<T> {
    type Form = Option<T::Form>;

    fn store(&self) -> Self::Form {
        self.as_ref().map(T::store)
    }

    fn restore(form: Self::Form) -> Result<Self> {
        form.map(T::restore).transpose()
    }
}

/// The variant that a message holds. Had it one that we do not know, decoding would have refused it.
fn variant<T>(oneof: Option<T>, what: &str) -> Result<T> {
    oneof.ok_or_else(|| damaged(format!("{what} is of no kind")))
}

/// The tensors with these numbers.
pub fn pick_tensors(numbers: &[u64], tensors: &[Arc<Tensor>]) -> Result<Vec<Arc<Tensor>>> {
    let pick =
        |&number| tensors.get(restore::<usize>(number)?).cloned().ok_or(damaged("a tensor is missing"));
    numbers.iter().map(pick).collect()
}
