//! `wavefuse bench`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use wavefuse_ir::Signature;

use super::arguments::Execution;
use super::outputs::OutputFile;
use super::run::{arguments, load};
use super::{Failure, deliver, deliver_report, inputs, note};
use crate::model::Engine;
use crate::weights::abridged;
use crate::{Error, Report, Weights};

/// Time a model's kernels on a device, with the inputs already there
#[derive(Args)]
#[command(after_help = "Examples:
  wavefuse bench mlp.wf --dim batch=4096
  wavefuse bench mlp.wf --device cuda --inputs in.safetensors --outputs out.safetensors --report time.json")]
pub struct Bench {
    #[command(flatten)]
    pub execution: Execution,
    /// Also save the outputs, as `run` does
    #[arg(long, value_name = "FILE")]
    pub outputs: Option<PathBuf>,
}

#[derive(Serialize)]
struct TimedReport {
    #[serde(flatten)]
    report: Report,
    time_us: f64,
    input_bytes: usize,
    output_bytes: usize,
}

pub fn bench(Bench { execution, outputs }: &Bench) -> Result<(), Failure> {
    let contents = execution.model.read()?;
    let signature = contents.signature();
    let file = outputs.as_deref().map(|path| OutputFile::new(path, signature)).transpose()?;
    let tensors = bench_inputs(execution, signature)?;
    let model = load(execution, &contents, &tensors)?;
    let Engine::Compiled { model: loaded, .. } = &model.engine else {
        return Err(Error::Device("`reference` has no kernels to time".into()).into());
    };
    let (results, time) = loaded.time(&arguments(&model, &tensors)?).map_err(Error::runtime)?;
    file.map_or(Ok(()), |file| file.write(&results))?;

    let input_bytes = signature.inputs.iter().map(|input| Ok(tensors.get(&input.name)?.bytes().len()));
    let timed = TimedReport {
        report: model.report(),
        time_us: time.as_nanos() as f64 / 1e3,
        input_bytes: input_bytes.sum::<Result<_, Error>>()?,
        output_bytes: results.iter().map(|tensor| tensor.bytes().len()).sum(),
    };
    deliver_report(execution.report.as_deref(), &timed)?;
    if !timed.report.emulator.is_empty() {
        note("note: this is the time that emulation took, which says nothing of the chip's speed");
    }
    let standard_output = Path::new("-");
    if execution.report.as_deref() != Some(standard_output) {
        deliver(standard_output, summary(&signature.name, &timed).as_bytes())?;
    }
    Ok(())
}

fn bench_inputs(execution: &Execution, signature: &Signature) -> Result<Weights, Failure> {
    let mut bindings = execution.model.dimensions(signature)?;
    let mut tensors = inputs::read(execution, signature)?;
    let is_partial = tensors.names().next().is_some();
    let random = inputs::complete(&mut tensors, signature, &mut bindings)?;
    if is_partial && !random.is_empty() {
        let names = abridged(random.iter().map(|name| format!("`{name}`")).collect());
        note(format_args!("note: no file has {names}, so random values stand in"));
    }
    inputs::check(&tensors, signature, |_| true, &mut bindings)?;
    Ok(tensors)
}

fn summary(name: &str, TimedReport { report, time_us, input_bytes, output_bytes }: &TimedReport) -> String {
    let gigabytes_per_second = (input_bytes + output_bytes) as f64 / time_us.max(1e-3) / 1e3;
    format!(
        "{name} on {} ({})\n  median    {time_us:.1} us\n  launches  {}\n  inputs    {input_bytes} bytes\n  \
         outputs   {output_bytes} bytes\n  rate      {gigabytes_per_second:.1} GB/s of inputs and outputs\n",
        report.device, report.isa, report.launches
    )
}
