//! Models that are built here, imported from files, and run on the reference interpreter.

mod control;
mod files;
mod obstacles;
mod operators;
mod shapes;
mod support;
