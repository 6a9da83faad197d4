//! The wavefuse compiler, from graphs to programs.

pub mod kernel;
