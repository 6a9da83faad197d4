//! Models that are built here, imported from files, and run on the reference interpreter.

mod control;
mod files;
mod fuzz;
mod obstacles;
mod operators;
mod shapes;

use test_support::onnx as support;
