//! What wavefuse's parts share: the [`Graph`] that front ends build, the reference interpreter that
//! says what a graph means, and the [`Program`] that the compiler hands to the runtime.

mod dtype;
pub mod files;
pub mod graph;
pub mod index;
pub mod interpret;
mod operator;
pub mod ops;
pub mod origin;
pub mod program;
mod scalar;
mod signature;
pub mod target;
mod tensor;
pub mod text;

pub use dtype::DType;
pub use graph::{Builder, Graph, GraphError, Node, NodeId, Op};
pub use index::{Bindings, Expr};
pub use operator::{MapOp, ReduceOp};
pub use program::Program;
pub use scalar::Scalar;
pub use signature::{BindError, FixedInput, Parameter, Requirement, Shaped, Signature, TensorType};
pub use target::Target;
pub use tensor::{Element, SharedBytes, Tensor, TensorError, TensorView};

/// Joins the items with commas.
pub fn comma_separated<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
