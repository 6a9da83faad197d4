//! What the tests of several crates share.
//!
//! A test program that links this crate has a cache folder of its own: see `private_cache.rs`. One that needs
//! nothing else from here says `use test_support as _;`.

pub mod accuracy;
mod emulator_library;
pub mod fuzz;
pub mod onnx;
mod private_cache;
mod refusals;
pub mod runner;
pub mod sandbox;

pub use emulator_library::emulator_library;
