//! The libraries that compute a GEMM: rocBLAS and hipBLASLt, cuBLASLt, and the `gemm` crate on the CPU.

mod catalog;
pub mod cpu;
pub mod cublaslt;
mod provider;
pub mod rocm;

pub(crate) use catalog::Catalog;
pub use provider::{Addresses, BlasMatrix, Call, Libraries, MatrixLayout, Problem, Provider, Search};
