//! `wavefuse run`.

use std::path::PathBuf;

use clap::Args;

use super::execution::{Execution, arguments};
use super::outputs::OutputFile;
use super::{Failure, deliver_report, inputs, note};
use crate::TensorPlace;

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
    let model = execution.load(&contents, &tensors)?;
    file.write(&model.run(arguments(&model, &tensors)?)?)?;
    let report = model.report();
    if let Some(TensorPlace { name, reason, .. }) = report.placements.iter().find(|tensor| tensor.is_fallback)
    {
        note(format_args!("note: `{}` was copied, as {reason}", name.escape_debug()));
    }
    Ok(deliver_report(execution.report.as_deref(), &report)?)
}
