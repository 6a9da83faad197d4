//! Bounds how deep a stored type may lie within itself, so that no file can overflow its reader's stack.

use std::cell::Cell;

use serde::de::{Deserialize, Deserializer, Error};

/// A graph's deepest expression, with room for what the compiler puts around it.
const MAX_DEPTH: usize = 2 * crate::graph::MAX_EXPRESSION_DEPTH;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Reads a field through which a type holds itself.
pub fn limited<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return Err(D::Error::custom("it is nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let field = T::deserialize(deserializer);
    DEPTH.set(depth);
    field
}
