//! `wavefuse compile`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use wavefuse_compiler::Stage;
use wavefuse_ir::program::Step;
use wavefuse_ir::{Expr, Target};

use super::model_file::{Contents, ModelFile};
use super::{Failure, deliver, deliver_report};
use crate::program::named_targets;
use crate::{Error, Graph, Options, Program};

/// Compile a model ahead of time, or show a stage of its compilation
#[derive(Args)]
#[command(after_help = "Examples:
  wavefuse compile mlp.wf --target gfx942,gfx11-generic,cpu -o mlp.wfp
  wavefuse compile mlp.wf --target gfx1152 --dim batch=1 --emit asm")]
pub struct Compile {
    #[command(flatten)]
    pub model: ModelFile,
    /// What to compile for: a chip (gfx942), a family (gfx11-generic), sm_80 and up, or cpu
    #[arg(long, value_name = "T[,T...]", value_delimiter = ',', required = true)]
    pub target: Vec<String>,
    /// The file to write, or - for standard output, where text goes by default
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_name = "STAGE", default_value = "program", ignore_case = true)]
    pub emit: Emit,
    /// Leave the graph out of the program, so that it is never compiled again for another chip
    #[arg(long)]
    pub no_graph: bool,
    /// Write what was compiled as JSON, to a file or to - for standard output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Emit {
    /// A .wfp file with code for all targets
    Program,
    /// The graph as it was read
    Graph,
    /// The graph after rewrites
    Optimized,
    /// The kernel IR
    Kernels,
    /// LLVM IR
    Llvm,
    /// Assembly, or PTX
    Asm,
    /// Buffers and launches
    Plan,
    /// A drawing for Graphviz
    Dot,
    /// One linked code object for one AMD target
    Hsaco,
}

pub fn compile(arguments: &Compile) -> Result<(), Failure> {
    let output = match (arguments.output.as_deref(), arguments.emit) {
        (Some(path), _) => path,
        (None, Emit::Program | Emit::Hsaco) => {
            return Err(Failure::Usage("-o FILE must say where to write".into()));
        }
        (None, _) => Path::new("-"),
    };
    let targets = named_targets(&arguments.target)?;
    if arguments.emit == Emit::Hsaco && targets.len() > 1 {
        return Err(Failure::Usage("--emit hsaco takes one target".into()));
    }
    let (graph, options) = source(arguments)?;
    let build = || {
        let start = Instant::now();
        let program = Program::compile(&graph, &arguments.target, &options)?;
        let report = report(&program, start.elapsed().as_secs_f64() * 1e3);
        Ok::<_, Error>((if arguments.no_graph { program.without_graph() } else { program }, report))
    };
    let (bytes, report) = match stage(arguments.emit) {
        None => build().map(|(program, report)| (program.to_bytes(), Some(report)))?,
        Some(stage) => {
            let bytes = emit(&graph, &targets, &options, stage)?;
            (bytes, arguments.report.is_some().then(build).transpose()?.map(|(_, report)| report))
        }
    };
    deliver(output, &bytes)?;
    Ok(deliver_report(arguments.report.as_deref(), &report)?)
}

fn source(Compile { model, .. }: &Compile) -> Result<(Graph, Options), Failure> {
    let (graph, options) = match model.read()? {
        Contents::Source(graph) => (graph, Options::default()),
        Contents::Compiled(program) => {
            let missing =
                || Error::file(&model.path, "it was saved without its graph, so it cannot be compiled");
            program.0.source.map(|(graph, options)| (Graph(graph), options)).ok_or_else(missing)?
        }
    };
    Ok((model.specialize(graph)?, model.options(options)))
}

fn stage(emit: Emit) -> Option<Stage> {
    Some(match emit {
        Emit::Program => return None,
        Emit::Graph => Stage::Graph,
        Emit::Optimized => Stage::Optimized,
        Emit::Kernels => Stage::Kernels,
        Emit::Llvm => Stage::Llvm,
        Emit::Asm => Stage::Asm,
        Emit::Plan => Stage::Plan,
        Emit::Dot => Stage::Dot,
        Emit::Hsaco => Stage::Hsaco,
    })
}

/// The stage for each target in turn, or once if it is the same for all.
fn emit(
    graph: &Graph,
    targets: &[&'static Target],
    options: &Options,
    stage: Stage,
) -> Result<Vec<u8>, Error> {
    let emit = |&target| wavefuse_compiler::emit(&graph.0, target, &options.for_compiler(), stage);
    let mut parts: Vec<_> = targets.iter().map(emit).collect::<Result<_, _>>().map_err(Error::compiler)?;
    parts.dedup();
    Ok(parts.concat())
}

/// The fields of a run's report, for the first target. Nothing is on a device, and sizes may be symbolic.
fn report(program: &Program, compile_ms: f64) -> Value {
    let executable = &program.0.program.executables[0];
    let launches = longest_path(&executable.steps);
    let extent = |extent: &Expr| extent.as_constant().map_or_else(|| json!(extent.to_string()), Value::from);
    let gemms = launches.iter().flat_map(|step| {
        let Step::Product(product) = step else { return Vec::new() };
        let (dtype, [batch, m, n, k]) = (product.shape.dtype.name(), product.shape.extents().map(extent));
        vec![
            json!({ "dtype": dtype, "batch": batch, "m": m, "n": n, "k": k, "route": "wavefuse" });
            product.count
        ]
    });
    json!({
        "device": null,
        "isa": Vec::from_iter(program.targets()).join(","),
        "compile_ms": compile_ms,
        "launches": launches.len(),
        "load_launches": longest_path(&executable.prepare).len(),
        "copied_bytes": 0,
        "aliased_bytes": 0,
        "device_bytes": 0,
        "gemms": Vec::from_iter(gemms),
    })
}

/// The launches and products when each choice goes the way that has more.
fn longest_path(steps: &[Step]) -> Vec<&Step> {
    let launches = steps.iter().flat_map(|step| match step {
        Step::Launch(_) | Step::Product(_) | Step::Gemm(_) => vec![step],
        Step::Choose { then, otherwise, .. } => {
            std::cmp::max_by_key(longest_path(otherwise), longest_path(then), Vec::len)
        }
    });
    launches.collect()
}
