//! Stands in for the compiler's entry points until they exist. To connect them, delete this file and
//! each line that says `unconnected`.

#![allow(dead_code)]

pub use wavefuse_compiler::rewrite::RuleSet;
use wavefuse_ir::{Graph, Program, Target};

pub struct Options {
    pub rules: RuleSet,
    pub fuse: bool,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Graph,
    Optimized,
    Kernels,
    Llvm,
    Asm,
    Plan,
    Dot,
    Hsaco,
}

pub fn compile(_: &Graph, _: &[&'static Target], _: &Options) -> Result<Program, &'static str> {
    Err("the compiler is not connected yet")
}

pub fn emit(_: &Graph, _: &'static Target, _: &Options, _: Stage) -> Result<Vec<u8>, &'static str> {
    Err("the compiler is not connected yet")
}
