//! Ranks sentences by how near they are in meaning to a query. The model is in `model.rs`.

mod config;
mod encoder;
mod model;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use lang_examples::{Checkpoint, Export, Result, conclude, float_type, quoted, save_tensors};
use wavefuse::{DType, Device, TensorView};

use encoder::Encoder;

const SENTENCES: &[&str] = &[
    "The bakery sells out of bread before noon.",
    "A violin has four strings.",
    "Fusing kernels saves trips to GPU memory.",
    "The night train to Vienna was late again.",
    "Profile the program before you try to speed it up.",
    "Tomatoes need a lot of sun.",
];
/// The emulator is slow, so it gets a short one.
const EMULATED_SENTENCE: &str = "Hello, Radeon!";

/// Ranks sentences by how near they are in meaning to a query, with all-MiniLM-L6-v2.
#[derive(Parser)]
struct Arguments {
    /// What to search for
    #[arg(default_value = "How do I make my graphics card code run faster?")]
    query: String,
    /// The sentences to search; without any, a few built-in ones
    sentences: Vec<String>,
    /// A text file with a sentence to search on each line
    #[arg(long)]
    file: Option<PathBuf>,
    /// How many of the nearest sentences to print
    #[arg(long, default_value_t = 10)]
    top: usize,
    /// auto, hip[:N], cuda[:N], cpu, reference, or emu:CHIP
    #[arg(long, default_value = "auto")]
    device: String,
    /// The type of the weights and activations
    #[arg(long, default_value = "f32", value_parser = float_type)]
    dtype: DType,
    /// A folder with config.json, model.safetensors and tokenizer.json, or a name on the Hugging Face hub
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Do not run a sentence on an emulated AMD GPU when there is no real one
    #[arg(long)]
    no_emulator: bool,
    /// Write the embeddings of the query and then the sentences, as unit vectors, to a .safetensors file
    #[arg(long, value_name = "FILE", conflicts_with = "export")]
    embeddings: Option<PathBuf>,
    #[command(flatten)]
    export: Export,
}

fn main() -> ExitCode {
    conclude(run(&Arguments::parse(), &mut io::stdout()))
}

fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (sentences, device) = (sentences(arguments)?, Device::open(&arguments.device)?);
    let (checkpoint, dtype) = (Checkpoint::new(&arguments.model), arguments.dtype);
    let encoder = Encoder::open(&checkpoint, dtype)?;
    if let Some(folder) = &arguments.export.export {
        return arguments.export.write(folder, &checkpoint, &[&encoder.graph], &encoder.weights);
    }
    if let Some(path) = &arguments.embeddings {
        checkpoint.refuse_to_overwrite(path, arguments.file.as_deref())?;
    }

    let model = encoder.compile(&device)?;
    let texts: Vec<&str> = [&arguments.query].into_iter().chain(&sentences).map(String::as_str).collect();
    let start = Instant::now();
    let embeddings = encoder.embed(&model, &texts)?;
    let (elapsed, compile_ms) = (start.elapsed(), model.report().compile_ms);
    writeln!(out, "{checkpoint} in {dtype} on {device}")?;
    writeln!(out, "Compiled in {compile_ms:.0} ms; {} sentences took {elapsed:.1?}.\n", texts.len())?;

    let similarity = |other: &Vec<f32>| embeddings[0].iter().zip(other).map(|(a, b)| a * b).sum();
    let mut ranking: Vec<(f32, &String)> = embeddings[1..].iter().map(similarity).zip(&sentences).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    writeln!(out, "{}", quoted(&arguments.query))?;
    for (similarity, sentence) in ranking.iter().take(arguments.top) {
        writeln!(out, "  {similarity:6.3}  {}", quoted(sentence))?;
    }

    if let Some(path) = &arguments.embeddings {
        let shape = [embeddings.len(), embeddings[0].len()];
        save_tensors(&[("embeddings", TensorView::new(&shape, &embeddings.concat())?)], path)?;
    }
    let ran_amd_code = device.targets().any(|target| target.starts_with("gfx"));
    if ran_amd_code || arguments.no_emulator { Ok(()) } else { emulate(&encoder, out) }
}

fn sentences(arguments: &Arguments) -> Result<Vec<String>> {
    let mut sentences = arguments.sentences.clone();
    if let Some(path) = &arguments.file {
        let text = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", quoted(path)))?;
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
        sentences.extend(lines.filter(|line| !line.is_empty()).map(String::from));
        if sentences.is_empty() {
            return Err(format!("{} has no sentences", quoted(path)).into());
        }
    }
    Ok(if sentences.is_empty() {
        SENTENCES.iter().map(|&sentence| sentence.into()).collect()
    } else {
        sentences
    })
}

/// Runs the very bytes that a Radeon would be given, and holds the result against the CPU's.
fn emulate(encoder: &Encoder, out: &mut impl Write) -> Result<()> {
    writeln!(
        out,
        "\nNo AMD GPU was used, so {EMULATED_SENTENCE:?} now runs as gfx1152 machine code on the emulator."
    )?;
    let (emulated, cpu) =
        (encoder.compile(&Device::open("emu:gfx1152")?)?, encoder.compile(&Device::open("cpu")?)?);
    let found = encoder.embed(&emulated, &[EMULATED_SENTENCE])?.remove(0);
    let expected = encoder.embed(&cpu, &[EMULATED_SENTENCE])?.remove(0);
    // In this order a NaN is the greatest, so it cannot hide.
    let difference =
        found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap_or(0.0);
    let launches = emulated.report().launches;
    Ok(writeln!(
        out,
        "After {launches} kernel launches, the greatest difference from the CPU is {difference:.1e}."
    )?)
}
