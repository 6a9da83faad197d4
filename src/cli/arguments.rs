//! The command line, with its help.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use wavefuse_ir::index::MAX_EXTENT;

use crate::RuleSet;

/// Compiles compute graphs into fused kernels for AMD GPUs, NVIDIA GPUs and the CPU, and runs them.
#[derive(Parser)]
#[command(
    name = "wavefuse",
    version,
    after_help = "Exit status: 0 for success, 1 for a refused input or a failed run, 2 for wrong usage."
)]
pub enum Command {
    /// Run a model on tensors from files
    #[command(after_help = "Examples:
  wavefuse run mlp.wf --inputs weights.safetensors --inputs batch.npz --outputs out.npz
  wavefuse run mlp.wfp --device emu:gfx1152 --input x=x.npy --outputs out.safetensors --report -")]
    Run(Run),
    /// Compile a model ahead of time, or show a stage of its compilation
    #[command(after_help = "Examples:
  wavefuse compile mlp.wf --target gfx942,gfx11-generic,cpu -o mlp.wfp
  wavefuse compile mlp.wf --target gfx1152 --dim batch=1 --emit asm")]
    Compile(Compile),
    /// Time a model's kernels on a device, with the inputs already there
    #[command(after_help = "Examples:
  wavefuse bench mlp.wf --dim batch=4096
  wavefuse bench mlp.wf --device cuda --inputs in.safetensors --outputs out.safetensors --report time.json")]
    Bench(Bench),
    /// Find what keeps wavefuse from an AMD GPU, and check a device's results
    #[command(after_help = "Examples:
  wavefuse doctor
  wavefuse doctor --device hip:1 --json")]
    Doctor(Doctor),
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
pub struct Run {
    #[command(flatten)]
    pub execution: Execution,
    /// Where the outputs go: a .safetensors or .npz file, or .npy for a single output
    #[arg(long, value_name = "FILE")]
    pub outputs: PathBuf,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub execution: Execution,
    /// Also save the outputs, as `run` does
    #[arg(long, value_name = "FILE")]
    pub outputs: Option<PathBuf>,
}

#[derive(Args)]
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

#[derive(Args)]
pub struct Execution {
    /// auto, hip[:N], cuda[:N], cpu, reference, or an emulated AMD chip such as emu:gfx1152
    #[arg(long, value_name = "D", default_value = "auto")]
    pub device: String,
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
}

#[derive(Args)]
pub struct ModelFile {
    /// A .wf file, or a compiled .wfp file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// The function to use, if not the file's one `pub fn`
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Fix a symbolic dimension; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_delimiter = ',', value_parser = dimension)]
    pub dim: Vec<(String, i64)>,
    /// Which algebraic rewrites are allowed [default: reassociate]
    #[arg(long, ignore_case = true)]
    pub rules: Option<RuleSet>,
    /// Do not merge operations into larger kernels
    #[arg(long)]
    pub no_fuse: bool,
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

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("write it as NAME=FILE.npy")?;
    Ok((name.into(), path.into()))
}

fn dimension(text: &str) -> Result<(String, i64), String> {
    let (name, size) = text.split_once('=').ok_or("write it as NAME=SIZE")?;
    let size = size.trim().parse().ok().filter(|size| (0..=MAX_EXTENT).contains(size));
    Ok((name.trim().into(), size.ok_or(format!("the size must be a whole number from 0 to {MAX_EXTENT}"))?))
}
