//! The libraries that compute a GEMM: rocBLAS and hipBLASLt, cuBLASLt, and the `gemm` crate on the CPU.

pub mod cpu;
pub mod cublaslt;
mod provider;
pub mod rocm;

pub use provider::{Addresses, BlasMatrix, Call, Layout, Libraries, Problem, Provider, Search};
