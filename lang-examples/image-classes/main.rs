//! Says what a picture shows. The model is in `model.rs`.

mod model;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use lang_examples::{Checkpoint, Export, Result, conclude, float_type, save_tensors};
use serde_json::Value;
use wavefuse::{DType, Device, Options, Tensor};

/// As in ImageNet's training: the middle of a picture that is scaled to `SCALED`, with normalised colours.
const SIDE: u32 = 224;
const SCALED: u32 = 256;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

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
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    #[command(flatten)]
    export: Export,
}

fn main() -> ExitCode {
    conclude(run(&Arguments::parse(), &mut io::stdout()))
}

fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let read = |path: &PathBuf| pixels(path).map_err(|error| format!("{}: {error}", path.display()));
    let pixels = arguments.picture.as_ref().map(read).transpose()?;
    let (checkpoint, dtype) = (Checkpoint(&arguments.model), arguments.dtype);
    let config = read_config(&checkpoint)?;
    let graph = model::resnet(&config, dtype, SIDE as usize)?;
    let weights = checkpoint.weights_for(&graph)?;
    if let Some(folder) = &arguments.export.export {
        return arguments.export.write(folder, &[&graph], &weights);
    }

    let (device, pixels) = (Device::open(&arguments.device)?, pixels.ok_or("no picture")?.cast(dtype)?);
    let model = device.compile_with(&graph, &weights, &Options::default())?;
    let start = Instant::now();
    let outputs = model.run([&pixels])?;
    let (elapsed, report) = (start.elapsed(), model.report());
    writeln!(out, "{} in {dtype} on {device}", arguments.model)?;
    writeln!(
        out,
        "Compiled in {:.0} ms; {} launches took {elapsed:.1?}.\n",
        report.compile_ms, report.launches
    )?;

    let mut ranking = Vec::from_iter(outputs[0].as_slice::<f32>()?.iter().zip(config.id2label.values()));
    ranking.sort_by(|a, b| b.0.total_cmp(a.0));
    for (probability, label) in ranking.into_iter().take(arguments.top) {
        writeln!(out, "  {:5.1}%  {label}", 100.0 * probability)?;
    }
    arguments.logits.as_ref().map_or(Ok(()), |path| save_tensors(&[("logits", outputs[1].view())], path))
}

fn read_config(checkpoint: &Checkpoint<'_>) -> Result<model::Config> {
    let settings: Value = checkpoint.json("config.json")?;
    let implemented: [(&str, Value); 5] = [
        ("model_type", "resnet".into()),
        ("layer_type", "bottleneck".into()),
        ("hidden_act", "relu".into()),
        ("downsample_in_first_stage", false.into()),
        ("downsample_in_bottleneck", false.into()),
    ];
    for (name, value) in implemented {
        if let Some(found) = settings.get(name).filter(|&found| *found != value) {
            return Err(format!("config.json sets {name} to {found}, but only {value} is implemented").into());
        }
    }
    Ok(serde_json::from_value(settings).map_err(|error| format!("config.json: {error}"))?)
}

fn pixels(path: &Path) -> Result<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    // The square is cut first, as a long strip would be scaled to a huge size.
    let (width, height) = (picture.width(), picture.height());
    let (side, margin) = (width.min(height), (SCALED - SIDE) / 2);
    let square = picture.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let middle =
        square.resize_exact(SCALED, SCALED, FilterType::CatmullRom).crop_imm(margin, margin, SIDE, SIDE);
    let colours = &middle.into_rgb32f();
    let plane = |k: usize| colours.pixels().map(move |pixel| (pixel[k] - MEAN[k]) / DEVIATION[k]);
    Ok(Tensor::new(&[1, 3, SIDE as usize, SIDE as usize], &Vec::from_iter((0..3).flat_map(plane)))?)
}
