//! A compute-graph compiler for AMD GPUs, embedded in Rust.
//!
//! Write a [`Graph`] with [`graph!`], compile it for a [`Device`], and run the [`Model`] at any size:
//!
//! ```
//! use wavefuse::{Device, Tensor};
//!
//! wavefuse::graph! {
//!     pub fn squared_norms(x: f32[rows, 2]) -> f32[rows] {
//!         sum(x * x, 1)
//!     }
//! }
//!
//! let model = Device::open("auto")?.compile(&squared_norms())?;
//! let outputs = model.run([&Tensor::new(&[2, 2], &[3_f32, 4.0, 1.0, 2.0])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [25.0, 5.0]);
//! # Ok::<(), wavefuse::Error>(())
//! ```
//!
//! [`Weights`] are bound once, by name. A [`Program`] is compiled ahead of time, and runs without LLVM.
//! An APU works on your memory where it lies: see [`Input`], [`Model::run_into`] and [`Placement`].
//!
//! | Feature, on by default | Gives |
//! |---|---|
//! | `llvm` | Compiling for GPUs, with LLVM 22 and lld. Without it they run [`Program`]s |
//! | `emulator` | The `emu:` devices, which need LLVM 22 |
//! | `cli` | The `wavefuse` command |

mod bandwidth;
mod builder;
mod cache;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod device;
mod error;
mod fallback;
mod files;
mod graph;
mod libraries;
mod memory;
mod model;
mod operands;
mod options;
mod placement;
mod program;
mod report;
mod run;
mod tuning;
mod weights;

pub use builder::{Argument, Builder, Combine, Dim, Value};
pub use device::Device;
pub use error::Error;
pub use graph::{Graph, Parameter};
pub use half::{bf16, f16};
pub use memory::{DeviceTensor, HostBuffer};
pub use model::Model;
pub use operands::{Input, Output};
pub use options::{Options, RuleSet};
pub use placement::Placement;
pub use program::Program;
pub use report::{Gemm, Report, TensorPlace};
pub use tuning::{TunedCandidate, TunedProduct, Tuning};
pub use wavefuse_ir::{DType, Element, Tensor, TensorError, TensorView};
pub use wavefuse_macros::graph;
pub use weights::Weights;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
