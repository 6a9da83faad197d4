//! Chats with a Llama-shaped model. The model is in `model.rs`, and the loop that runs it in `decoder.rs`.

mod config;
mod decoder;
mod generation;
mod model;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use fastrand::Rng;
use lang_examples::{Checkpoint, Conversation, Export, Result, conclude, float_type, printable};
use tokenizers::Tokenizer;
use wavefuse::{DType, Device};

use config::Config;
use decoder::Decoder;
use generation::Generation;
use model::Llama;

/// The most tokens of an answer, if neither the user nor the model sets that: a few paragraphs.
const DEFAULT_TOKENS: usize = 256;

/// Chats with SmolLM2, or any Llama-shaped model. It chooses tokens as the model's generation_config.json says.
#[derive(Parser)]
struct Arguments {
    /// Your messages, in turn; without any, each line of standard input is one
    messages: Vec<String>,
    /// A folder with config.json, tokenizer.json and safetensors, or a name on the Hugging Face hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// auto, hip[:N], cuda[:N], cpu, reference, or emu:CHIP
    #[arg(long, default_value = "auto")]
    device: String,
    /// The type of the activations and the cache: f32, f16 or bf16
    #[arg(long, default_value = "f32", value_parser = float_type)]
    dtype: DType,
    /// How many tokens the whole conversation may have, if the model allows so many
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    context: u32,
    /// The most tokens of one answer [default: the model's max_new_tokens, or else 256]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: Option<u32>,
    /// Always take the likeliest token, even if the model asks for sampling or penalties
    #[arg(long)]
    greedy: bool,
    /// The seed for a model that samples its tokens
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Continue each message as a text of its own, with no chat template
    #[arg(long)]
    raw: bool,
    /// Print the numbers of the tokens, and not their text
    #[arg(long)]
    numbers: bool,
    #[command(flatten)]
    export: Export,
}

fn main() -> ExitCode {
    conclude(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let (checkpoint, dtype) = (Checkpoint::new(&arguments.model), arguments.dtype);
    let (config, device) = (Config::read(&checkpoint)?, Device::open(&arguments.device)?);
    let weight_dtype = weight_dtype(&checkpoint, dtype)?;
    let capacity = config.longest_context().min(arguments.context as usize);
    let llama = Llama { config: &config, dtype, weight_dtype, capacity };
    let graphs = [llama.graph("prompt", "count".into())?, llama.graph("decode", 1.into())?];
    let weights = checkpoint.weights_for(&graphs[0])?;
    if let Some(folder) = &arguments.export.export {
        return arguments.export.write(folder, &checkpoint, &graphs.each_ref(), &weights);
    }

    let mut conversation = (!arguments.raw).then(|| Conversation::new(&checkpoint)).transpose()?;
    let generation = Generation::read(&checkpoint, &config, arguments.greedy)?;
    let (tokenizer, random) = (checkpoint.tokenizer()?, Rng::with_seed(arguments.seed));
    let decoder = Decoder::new(&device, &llama, &graphs, &weights)?;
    let reports = [decoder.prompt.report(), decoder.decode.report()];
    let total = |part: fn(&wavefuse::Report) -> f64| reports.iter().map(part).sum::<f64>();
    eprintln!(
        "{checkpoint} in {dtype} on {device}: compiled in {:.0} ms; {:.0} MB of weights uploaded, {:.0} MB read in place.",
        total(|report| report.compile_ms),
        total(|report| report.copied_bytes as f64 / 1e6),
        reports[1].aliased_bytes as f64 / 1e6,
    );

    let mut speaker = Speaker { arguments, decoder, tokenizer, generation, random, capacity };
    for message in messages(arguments) {
        let Some(conversation) = &mut conversation else {
            speaker.answer(&message?)?;
            continue;
        };
        conversation.add("user", &message?);
        conversation.add("assistant", &speaker.answer(&conversation.prompt()?)?);
    }
    Ok(())
}

/// Narrower weights stay as they are, in the mapped file, if they all have one type.
fn weight_dtype(checkpoint: &Checkpoint<'_>, dtype: DType) -> Result<DType> {
    let weights = checkpoint.weights()?;
    let stored = weights.get("model.embed_tokens.weight")?.dtype();
    let mut names = weights.names().filter(|name| name.ends_with(".weight"));
    let is_uniform = names.all(|name| weights.get(name).is_ok_and(|weight| weight.dtype() == stored));
    Ok(if is_uniform && stored.bytes() < dtype.bytes() { stored } else { dtype })
}

fn messages(arguments: &Arguments) -> impl Iterator<Item = io::Result<String>> {
    let typed = std::iter::from_fn(|| {
        arguments.messages.is_empty().then_some(())?;
        eprint!("{}", if io::stdin().is_terminal() { "> " } else { "" });
        Some(io::stdin().lines().next()?.map(|line| line.trim_start_matches('\u{feff}').to_owned()))
    });
    let typed = typed.filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
    arguments.messages.iter().cloned().map(Ok).chain(typed)
}

struct Speaker<'a> {
    arguments: &'a Arguments,
    decoder: Decoder,
    tokenizer: Tokenizer,
    generation: Generation,
    random: Rng,
    capacity: usize,
}

impl Speaker<'_> {
    /// The most tokens that the user, or else the model, wants after a prompt of this length.
    fn most_tokens(&self, length: usize) -> Result<usize> {
        let chosen = self.arguments.tokens.map(|tokens| tokens as usize).or(self.generation.max_new_tokens);
        let room = self.generation.max_length.unwrap_or(usize::MAX).saturating_sub(length);
        match chosen.unwrap_or(DEFAULT_TOKENS.min(room)) {
            0 => Err(format!(
                "the model's max_new_tokens or max_length allow no answer to {length} tokens; give --tokens"
            )
            .into()),
            most => Ok(most),
        }
    }

    /// Prints the text that follows the prompt, as it comes, and gives it.
    fn answer(&mut self, prompt: &str) -> Result<String> {
        // A template writes the special tokens itself.
        let encoding = self.tokenizer.encode(prompt, self.arguments.raw)?;
        let prompt = Vec::from_iter(encoding.get_ids().iter().map(|&id| i64::from(id)));
        let (length, capacity) = (prompt.len(), self.capacity);
        if !(1..=capacity).contains(&length) {
            return Err(format!(
                "the prompt has {length} tokens, but --context and the model allow 1 to {capacity}"
            )
            .into());
        }
        let most = self.most_tokens(length)?.min(capacity - length + 1);
        let (mut stream, mut text, mut out) =
            (self.tokenizer.decode_stream(true), String::new(), io::stdout());

        let start = Instant::now();
        let mut token = self.decoder.start(&prompt)?;
        let (waited, mut count) = (start.elapsed(), 1);
        loop {
            if !self.generation.takes_likeliest() {
                token = self.decoder.choose_again(|logits, earlier| {
                    self.generation.choose(logits, earlier, &mut self.random)
                })?;
            }
            let piece = stream.step(token as u32)?.unwrap_or_default();
            if self.arguments.numbers {
                write!(out, "{token} ")
            } else {
                write!(out, "{}", printable(&piece))
            }?;
            out.flush()?;
            text += &piece;
            if count == most || self.generation.ends.contains(&token) {
                break;
            }
            (token, count) = (self.decoder.advance()?, count + 1);
        }
        let (rate, launches) = (
            (count - 1) as f64 / (start.elapsed() - waited).as_secs_f64(),
            self.decoder.decode.report().launches,
        );
        writeln!(out)?;
        let full = if length + count > capacity { "; the context is full" } else { "" };
        eprintln!(
            "[{length} tokens read in {waited:.0?}; {count} written, {rate:.1} a second, by {launches} launches each{full}]"
        );
        Ok(text)
    }
}
