//! Shows what the pipeline holds at one stage, for `--emit`.

use std::ops::ControlFlow::{Break, Continue};

use wavefuse_ir::{Graph, Target};

use crate::codegen::{Listing, listing};
use crate::permissions::Options;
use crate::pipeline::{self, CompileError, Progress};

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

/// What the pipeline holds at `stage`: text, except for a code object. No later pass runs.
pub fn emit(
    graph: &Graph,
    target: &'static Target,
    options: &Options,
    stage: Stage,
) -> Result<Vec<u8>, CompileError> {
    if stage == Stage::Graph {
        return Ok(graph.to_string().into());
    }
    let outcome = pipeline::run(graph, &[target], options, |progress| {
        Some(match (stage, progress) {
            (Stage::Optimized, Progress::Optimized(graph)) => Ok(graph.to_string().into_bytes()),
            (Stage::Dot, Progress::Fused(fusion)) => Ok(fusion.dot().into_bytes()),
            (Stage::Kernels, Progress::Scheduled(fusion, lowered)) => {
                let kernels = String::from_iter(lowered.kernels.iter().map(|kernel| format!("\n{kernel}")));
                Ok(format!("{fusion}{kernels}").into_bytes())
            }
            (Stage::Llvm, Progress::Scheduled(_, lowered)) => {
                listing(&lowered.kernels, target, Listing::Llvm)
            }
            (Stage::Asm, Progress::Scheduled(_, lowered)) => listing(&lowered.kernels, target, Listing::Asm),
            (Stage::Hsaco, Progress::Scheduled(_, lowered)) => {
                listing(&lowered.kernels, target, Listing::Hsaco)
            }
            _ => return None,
        })
    })?;
    match outcome {
        Break(shown) => Ok(shown?),
        // The plan is the text of the finished program.
        Continue((program, _)) => Ok(program.to_string().into()),
    }
}
