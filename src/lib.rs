//! A compute-graph compiler for AMD GPUs, embedded in Rust.
