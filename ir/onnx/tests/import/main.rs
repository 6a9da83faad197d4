//! Models that are built here, imported from files, and run on the reference interpreter.

#[path = "../../../tests/common/fuzz.rs"]
mod common;
mod control;
mod files;
mod fuzz;
mod obstacles;
mod operators;
mod shapes;
mod support;
