//! The one list of passes, from a graph to a program.
//!
//! [`run`] has the list. It times each pass and shows its result to an observer, which may stop it there.
//! [`compile`] lets it finish; [`emit`](crate::emit()) and [`explain`](crate::explain()) take what they need on the way.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use wavefuse_ir::program::{Executable, MalformedProgram};
use wavefuse_ir::{Graph, GraphError, Program, Target};

use crate::codegen::CodegenError;
use crate::fuse::{self, Fusion};
use crate::lower::{self, Lowered};
use crate::optimize::{layout, rewrite};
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

/// The name of each pass and the time that it took, over all targets, in the order in which they first ran.
#[derive(Clone, Debug, Default)]
pub struct PassTimes(pub Vec<(&'static str, Duration)>);

impl PassTimes {
    fn time<T>(&mut self, name: &'static str, pass: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = pass();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += start.elapsed(),
            None => self.0.push((name, start.elapsed())),
        }
        result
    }
}

/// What an observer is shown between the passes. All but the first come once for each target.
pub enum Progress<'a> {
    /// The graph after the passes that are the same for every target.
    Optimized(&'a Graph),
    /// This target's turn has come.
    Target(&'static Target),
    Fused(&'a Fusion<'a>),
    Scheduled(&'a Fusion<'a>, &'a Lowered),
}

/// Runs the passes in order, until there is a program or `observe` gives an answer.
pub fn run<T>(
    written: &Graph,
    targets: &[&'static Target],
    options: &Options,
    mut observe: impl FnMut(Progress<'_>) -> Option<T>,
) -> Result<ControlFlow<T, (Program, PassTimes)>, CompileError> {
    macro_rules! show {
        ($progress:expr) => {
            if let Some(answer) = observe($progress) {
                return Ok(Break(answer));
            }
        };
    }
    let mut times = PassTimes::default();

    let graph = times.time("rewrite", || rewrite::rewrite(written, options.rules));
    let graph = times.time("layout", || layout::choose(graph, options.rules.permissions(), targets));
    times.time("verify", || graph.verify())?;
    show!(Progress::Optimized(&graph));

    let mut executables = Vec::new();
    for &target in targets {
        show!(Progress::Target(target));
        let fusion = times.time("fuse", || fuse::fuse(&graph, target, options));
        show!(Progress::Fused(&fusion));
        let lowered = times.time("schedule", || lower::lower(&fusion, target, options));
        show!(Progress::Scheduled(&fusion, &lowered));
        executables.push(times.time("codegen", || lowered.generate())?);
    }

    let program = assemble(written, &graph, executables);
    times.time("verify", || program.verify())?;
    Ok(Continue((program, times)))
}

fn assemble(written: &Graph, optimized: &Graph, executables: Vec<Executable>) -> Program {
    let constants = lower::constants(optimized).map(|(_, tensor)| tensor.clone()).collect();
    let signature = optimized.signature().clone();
    let mut program = Program { signature, constants, executables, origins: Default::default() };
    program.take_origins(written);
    program
}

/// Compiles a graph for each of the targets.
pub fn compile(
    graph: &Graph,
    targets: &[&'static Target],
    options: &Options,
) -> Result<Program, CompileError> {
    Ok(compile_observed(graph, targets, options, &|_| {})?.0)
}

/// As [`compile`], with the time of each pass. `observe` hears of each target as its turn comes.
pub fn compile_observed(
    graph: &Graph,
    targets: &[&'static Target],
    options: &Options,
    observe: &dyn Fn(&Target),
) -> Result<(Program, PassTimes), CompileError> {
    let Continue(compiled) = run(graph, targets, options, |progress| {
        if let Progress::Target(target) = progress {
            observe(target);
        }
        None::<Infallible>
    })?;
    Ok(compiled)
}
