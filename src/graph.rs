//! A computation on tensors, ready to be compiled for a device.

use std::fmt;

/// A function from tensors to tensors, whose shapes may hold symbols.
///
/// It prints as one line for each operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph(pub(crate) wavefuse_ir::Graph);

impl Graph {
    /// The function's name.
    pub fn name(&self) -> &str {
        &self.0.signature().name
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
