//! A compute-graph compiler for AMD GPUs, embedded in Rust.

mod builder;
mod device;
mod error;
mod files;
mod graph;
mod model;
mod options;
mod program;
mod report;
mod weights;

pub use builder::{Argument, Builder, Combine, Dim, Value};
pub use device::Device;
pub use error::Error;
pub use graph::{Graph, Parameter};
pub use half::{bf16, f16};
pub use model::Model;
pub use options::{Options, RuleSet};
pub use program::Program;
pub use report::{Gemm, Report};
pub use wavefuse_ir::{DType, Element, Tensor, TensorError, TensorView};
pub use wavefuse_macros::graph;
pub use weights::Weights;
