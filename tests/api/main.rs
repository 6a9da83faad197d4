//! The public API, as an application uses it.

#[macro_use]
extern crate test_macros;

mod changed_files;
mod embedding;
mod fallback;
mod hip_device;
mod macro_and_builder;
mod models;
mod origins;
mod steady;
mod threads;

use test_support::runner::main;
