//! Says what a picture shows. The model is in `model.rs`.

mod model;
mod picture;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use lang_examples::{Checkpoint, Export, Result, conclude, float_type, quoted, refuse_others, save_tensors};
use serde_json::{Value, json};
use wavefuse::{DType, Device, Options};

use picture::{Colours, SIDE, pixels};

/// Says what a picture shows, with ResNet-50.
#[derive(Parser)]
struct Arguments {
    /// A JPEG or PNG file
    #[arg(required_unless_present = "export")]
    picture: Option<PathBuf>,
    /// How many of the likeliest classes to print
    #[arg(long, default_value_t = 5)]
    top: usize,
    /// A folder with config.json and model.safetensors, or a name on the Hugging Face hub
    #[arg(long, default_value = "microsoft/resnet-50")]
    model: String,
    /// auto, hip[:N], cuda[:N], cpu, reference, or emu:CHIP
    #[arg(long, default_value = "auto")]
    device: String,
    /// The type of the weights and activations: f32, f16 or bf16
    #[arg(long, default_value = "f32", value_parser = float_type)]
    dtype: DType,
    /// Write the logits to a .safetensors file
    #[arg(long, value_name = "FILE", conflicts_with = "export")]
    logits: Option<PathBuf>,
    #[command(flatten)]
    export: Export,
}

fn main() -> ExitCode {
    conclude(run(&Arguments::parse(), &mut io::stdout()))
}

fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (checkpoint, dtype) = (Checkpoint::new(&arguments.model), arguments.dtype);
    let read = |path: &PathBuf| -> Result<_> {
        Ok(pixels(path, &Colours::read(&checkpoint)?)
            .map_err(|error| format!("{}: {error}", quoted(path)))?)
    };
    let pixels = arguments.picture.as_ref().map(read).transpose()?;
    let config = read_config(&checkpoint)?;
    let graph = model::resnet(&config, dtype, SIDE as usize)?;
    let weights = checkpoint.weights_for(&graph)?;
    if let Some(folder) = &arguments.export.export {
        return arguments.export.write(folder, &checkpoint, &[&graph], &weights);
    }
    if let Some(path) = &arguments.logits {
        checkpoint.refuse_to_overwrite(path, arguments.picture.as_deref())?;
    }

    let (device, pixels) = (Device::open(&arguments.device)?, pixels.ok_or("no picture")?.cast(dtype)?);
    let model = device.compile_with(&graph, &weights, &Options::default())?;
    let start = Instant::now();
    let outputs = model.run([&pixels])?;
    let (elapsed, report) = (start.elapsed(), model.report());
    writeln!(out, "{checkpoint} in {dtype} on {device}")?;
    writeln!(
        out,
        "Compiled in {:.0} ms; {} launches took {elapsed:.1?}.\n",
        report.compile_ms, report.launches
    )?;

    let mut ranking = Vec::from_iter(outputs[0].as_slice::<f32>()?.iter().zip(config.id2label.values()));
    ranking.sort_by(|a, b| b.0.total_cmp(a.0));
    for (probability, label) in ranking.into_iter().take(arguments.top) {
        writeln!(out, "  {:5.1}%  {}", 100.0 * probability, quoted(label))?;
    }
    arguments.logits.as_ref().map_or(Ok(()), |path| save_tensors(&[("logits", outputs[1].view())], path))
}

fn read_config(checkpoint: &Checkpoint<'_>) -> Result<model::Config> {
    let settings: Value = checkpoint.json("config.json")?;
    let implemented = json!({
        "model_type": ["resnet"],
        "layer_type": ["bottleneck"],
        "hidden_act": ["relu"],
        "downsample_in_first_stage": [false],
        "downsample_in_bottleneck": [false],
        // Classes that do not exclude each other would need a sigmoid in place of the softmax.
        "problem_type": ["single_label_classification"],
        "quantization_config": [null],
    });
    refuse_others("config.json", &settings, &implemented)?;
    Ok(serde_json::from_value(settings).map_err(|error| format!("config.json: {error}"))?)
}
