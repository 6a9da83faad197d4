//! Turns kernels into machine code.

pub mod cranelift;
