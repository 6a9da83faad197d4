//! The wavefuse compiler, from graphs to programs.

pub mod codegen;
pub mod kernel;
pub mod rewrite;
