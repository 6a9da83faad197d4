//! A compute-graph compiler for AMD GPUs, embedded in Rust.

mod graph;

pub use graph::Graph;
