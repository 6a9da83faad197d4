//! The public API, as an application uses it.

mod embedding;
mod fallback;
mod hip_device;
mod macro_and_builder;
mod models;
mod steady;
mod threads;
