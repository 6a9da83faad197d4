//! `wavefuse run`, and the loading of a model that other subcommands share with it.

use std::path::PathBuf;

use clap::Args;

use super::arguments::Execution;
use super::model_file::Contents;
use super::outputs::OutputFile;
use super::{Failure, deliver_report, inputs, note};
use crate::{Device, Error, Model, Options, Report, TensorPlace, TensorView, Weights};

/// Run a model on tensors from files
#[derive(Args)]
#[command(after_help = "Examples:
  wavefuse run mlp.wf --inputs weights.safetensors --inputs batch.npz --outputs out.npz
  wavefuse run mlp.wfp --device emu:gfx1152 --input x=x.npy --outputs out.safetensors --report -")]
pub struct Run {
    #[command(flatten)]
    pub execution: Execution,
    /// Where the outputs go: a .safetensors or .npz file, or .npy for a single output
    #[arg(long, value_name = "FILE")]
    pub outputs: PathBuf,
}

pub fn run(Run { execution, outputs }: &Run) -> Result<(), Failure> {
    let (contents, tensors) = execution.model.read_with(|signature| inputs::read(execution, signature))?;
    let signature = contents.signature();
    let file = OutputFile::new(outputs, signature)?;
    inputs::check(&tensors, signature, |_| true, &mut execution.model.dimensions(signature)?)?;
    let model = load(execution, &contents, &tensors)?;
    file.write(&model.run(arguments(&model, &tensors)?)?)?;
    let report = model.report();
    if let Some(TensorPlace { name, reason, .. }) = report.placements.iter().find(|tensor| tensor.is_fallback)
    {
        note(format_args!("note: `{}` was copied, as {reason}", name.escape_debug()));
    }
    Ok(deliver_report(execution.report.as_deref(), &report)?)
}

pub fn load(execution: &Execution, contents: &Contents, tensors: &Weights) -> Result<Model, Failure> {
    load_on(&execution.open_device()?, execution, contents, tensors, true)
}

/// Unless it `is_specialized`, a graph is compiled for any size, whatever `--dim` says.
pub fn load_on(
    device: &Device,
    execution: &Execution,
    contents: &Contents,
    tensors: &Weights,
    is_specialized: bool,
) -> Result<Model, Failure> {
    let file = &execution.model;
    match contents {
        Contents::Source(graph) => {
            let graph = if is_specialized { &file.specialize(graph.clone())? } else { graph };
            Ok(device.compile_with(graph, tensors, &file.options(Options::default()))?)
        }
        Contents::Compiled(_) if file.rules.is_some() || file.no_fuse => Err(Failure::Usage(
            "a .wfp file is already compiled, so --rules and --no-fuse cannot apply".into(),
        )),
        Contents::Compiled(program) => {
            let model = device.load(program, tensors)?;
            let Report { compile_ms, isa, .. } = model.report();
            if compile_ms > 0.0 {
                let path = file.path.display();
                note(format_args!("note: {path} has no code for this device, so it was compiled for {isa}"));
            }
            Ok(model)
        }
    }
}

pub fn arguments<'a>(model: &Model, tensors: &'a Weights) -> Result<Vec<TensorView<'a>>, Error> {
    model.inputs().iter().map(|input| tensors.get(input.name())).collect()
}
