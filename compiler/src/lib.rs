//! The wavefuse compiler, from graphs to programs.
//!
//! [`compile`] lists the passes in order; [`emit`] shows what any of them gives.

pub mod codegen;
mod explain;
mod fingerprint;
mod formula;
mod fuse;
pub mod kernel;
mod lower;
mod optimize;
mod permissions;
mod pipeline;
mod schedule;

pub use explain::{Explanation, explain};
pub use fingerprint::fingerprint;
pub use optimize::rewrite;
pub use permissions::{Options, RuleSet};
pub use pipeline::{CompileError, Stage, compile, compile_observed, emit};
