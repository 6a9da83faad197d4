//! The wavefuse compiler, from graphs to programs.

pub mod codegen;
pub mod kernel;
mod math;
pub mod rewrite;
