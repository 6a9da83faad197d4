//! The list of subcommands, and the options that several share. Each one's own arguments are in its file.

use std::path::PathBuf;

use clap::{Args, Parser};

use super::bench::Bench;
use super::check::Check;
use super::compile::Compile;
use super::completions::Completions;
use super::inspect::Inspect;
use super::model_file::ModelFile;
use super::run::Run;
use super::tune::{Routing, Tune};
use crate::{Device, Error, Placement};

/// Compiles compute graphs into fused kernels for AMD GPUs, NVIDIA GPUs and the CPU, and runs them.
#[derive(Parser)]
#[command(
    name = "wavefuse",
    version,
    after_help = "Exit status: 0 for success, 1 for a refused input or a failed run, 2 for wrong usage."
)]
pub enum Command {
    Run(Run),
    Compile(Compile),
    Inspect(Inspect),
    Check(Check),
    Bench(Bench),
    Tune(Tune),
    /// Find what keeps wavefuse from an AMD GPU, and check a device's results
    #[command(after_help = "Examples:
  wavefuse doctor
  wavefuse doctor --device hip:1 --json")]
    Doctor(Doctor),
    Completions(Completions),
}

#[derive(Args)]
pub struct Doctor {
    /// The device to check: auto, hip[:N], cuda[:N], cpu, reference or emu:CHIP
    #[arg(long, value_name = "D", default_value = "auto")]
    pub device: String,
    /// Write the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Execution {
    /// auto, hip[:N], cuda[:N], cpu, reference, or an emulated AMD chip such as emu:gfx1152
    #[arg(long, value_name = "D", default_value = "auto")]
    pub device: String,
    /// Whether the device works on tensors where they lie in host memory, or on copies
    #[arg(long, value_name = "P", default_value = "auto", ignore_case = true)]
    pub placement: Placement,
    /// A .safetensors or .npz file of inputs and weights, by the model's names; may be repeated
    #[arg(long, value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    /// One input or weight, in place of any in --inputs; may be repeated
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = named_file)]
    pub input: Vec<(String, PathBuf)>,
    /// Write what was loaded and done as JSON, to a file or to - for standard output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelFile,
    #[command(flatten)]
    pub routing: Routing,
}

impl Execution {
    pub fn open_device(&self) -> Result<Device, Error> {
        self.routing.apply(Device::open(&self.device)?.with_placement(self.placement))
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("write it as NAME=FILE.npy")?;
    Ok((name.into(), path.into()))
}
