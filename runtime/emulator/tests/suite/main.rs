//! The emulator's tests. All of them go through HIP's interface, with code made by LLVM's own tools.

#[path = "../support/mod.rs"]
mod support;

mod arithmetic;
mod foreign;
mod hip;
mod ir_model;
mod lanes;
mod loader;
mod matrix;
mod memory;
mod modes;
mod sanitizer;
