//! The public API, as an application uses it.

#[macro_use]
extern crate test_macros;

mod captures;
mod changed_files;
mod embedding;
mod fallback;
#[cfg(all(feature = "emulator", feature = "llvm"))]
mod first_run;
mod hip_device;
mod in_place;
mod libraries_on_hip;
mod macro_and_builder;
mod models;
mod origins;
mod steady;
mod threads;

use test_support::runner::main;
