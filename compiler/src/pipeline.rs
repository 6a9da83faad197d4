//! The passes in order, from a graph to a program.

use wavefuse_ir::program::{Executable, MalformedProgram};
use wavefuse_ir::{Graph, GraphError, Program, Target};

use crate::codegen::{self, CodegenError, Listing};
use crate::fuse::{self, Fusion};
use crate::lower;
use crate::optimize::optimize;
use crate::permissions::Options;

/// Why there is no program.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum CompileError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Codegen(#[from] CodegenError),
    #[error("{0}, which is a fault in wavefuse")]
    Program(#[from] MalformedProgram),
}

/// Compiles a graph for each of the targets.
pub fn compile(
    graph: &Graph,
    targets: &[&'static Target],
    options: &Options,
) -> Result<Program, CompileError> {
    compile_observed(graph, targets, options, &|_| {})
}

/// As [`compile`]. `observe` hears of each target as its turn comes.
pub fn compile_observed(
    graph: &Graph,
    targets: &[&'static Target],
    options: &Options,
    observe: &dyn Fn(&Target),
) -> Result<Program, CompileError> {
    let graph = optimize(graph, options)?;
    let executable = |&target: &&'static Target| {
        observe(target);
        let fusion = fuse::fuse(&graph, target, options);
        lower::lower(&fusion, target).generate()
    };
    assemble(&graph, targets.iter().map(executable).collect::<Result<_, _>>()?)
}

fn assemble(optimized: &Graph, executables: Vec<Executable>) -> Result<Program, CompileError> {
    let constants = lower::constants(optimized).map(|(_, tensor)| tensor.clone()).collect();
    let program = Program { signature: optimized.signature().clone(), constants, executables };
    program.verify()?;
    Ok(program)
}

/// A point in the pipeline that can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The graph as it was given.
    Graph,
    /// The graph after rewriting.
    Optimized,
    /// The fused groups, why no more were fused, and the kernel IR.
    Kernels,
    /// LLVM IR, for a GPU.
    Llvm,
    /// Assembly text.
    Asm,
    /// The buffers and steps.
    Plan,
    /// The fused groups, for Graphviz.
    Dot,
    /// One linked code object, for an AMD GPU.
    Hsaco,
}

/// What the pipeline holds at `stage`: text, except for a code object.
pub fn emit(
    graph: &Graph,
    target: &'static Target,
    options: &Options,
    stage: Stage,
) -> Result<Vec<u8>, CompileError> {
    let fused = |show: &dyn Fn(&Fusion<'_>) -> Result<Vec<u8>, CodegenError>| {
        Ok::<_, CompileError>(show(&fuse::fuse(&optimize(graph, options)?, target, options))?)
    };
    let listing =
        |listing| fused(&|fusion| codegen::listing(&lower::lower(fusion, target).kernels, target, listing));
    Ok(match stage {
        Stage::Graph => graph.to_string().into(),
        Stage::Optimized => optimize(graph, options)?.to_string().into(),
        Stage::Kernels => fused(&|fusion| {
            let kernels =
                lower::lower(fusion, target).kernels.into_iter().map(|kernel| format!("\n{kernel}"));
            Ok((fusion.to_string() + &String::from_iter(kernels)).into())
        })?,
        Stage::Llvm => listing(Listing::Llvm)?,
        Stage::Asm => listing(Listing::Asm)?,
        Stage::Plan => compile(graph, &[target], options)?.to_string().into(),
        Stage::Dot => fused(&|fusion| Ok(fusion.dot().into()))?,
        Stage::Hsaco => listing(Listing::Hsaco)?,
    })
}
