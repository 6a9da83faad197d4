//! The checkpoint's tokenizer and weights, and how sentences become embeddings with them.

use lang_examples::{Checkpoint, Result};
use serde_json::Value;
use tokenizers::{
    Encoding, NormalizerWrapper, PaddingParams, Tokenizer, TruncationDirection, TruncationParams,
};
use wavefuse::{DType, Device, Graph, Model, Options, Tensor, Weights};

use crate::config::Config;
use crate::model;

const BATCH_SIZE: usize = 32;

pub struct Encoder {
    pub graph: Graph,
    pub weights: Weights,
    tokenizer: Tokenizer,
    prompt: String,
}

impl Encoder {
    pub fn open(checkpoint: &Checkpoint<'_>, dtype: DType) -> Result<Self> {
        let config = Config::read(checkpoint)?;
        let (graph, mut tokenizer) = (model::minilm(config.layers, dtype)?, checkpoint.tokenizer()?);
        configure(&mut tokenizer, &config.tokenizer, config.max_tokens)?;
        Ok(Self { weights: checkpoint.weights_for(&graph)?, graph, tokenizer, prompt: config.prompt })
    }

    pub fn compile(&self, device: &Device) -> Result<Model> {
        Ok(device.compile_with(&self.graph, &self.weights, &Options::default())?)
    }

    /// A unit vector for each sentence.
    pub fn embed(&self, model: &Model, sentences: &[&str]) -> Result<Vec<Vec<f32>>> {
        let mut embeddings = Vec::new();
        for batch in sentences.chunks(BATCH_SIZE) {
            let texts = batch.iter().map(|sentence| format!("{}{sentence}", self.prompt)).collect();
            let encodings = self.tokenizer.encode_batch::<String>(texts, true)?;
            let tensor = |part: fn(&Encoding) -> &[u32]| {
                let numbers: Vec<i64> =
                    encodings.iter().flat_map(part).map(|&number| number.into()).collect();
                Tensor::new(&[batch.len(), encodings[0].len()], &numbers)
            };
            let output =
                model.run([&tensor(Encoding::get_ids)?, &tensor(Encoding::get_attention_mask)?])?.remove(0);
            embeddings.extend(output.as_slice::<f32>()?.chunks(output.shape()[1]).map(Vec::from));
        }
        Ok(embeddings)
    }
}

/// Applies the `settings` of `tokenizer_config.json`, as transformers does when it loads BERT's tokenizer.
fn configure(tokenizer: &mut Tokenizer, settings: &Value, max_length: usize) -> Result<()> {
    if let Some(&NormalizerWrapper::BertNormalizer(mut bert)) = tokenizer.get_normalizer() {
        bert.lowercase = settings["do_lower_case"].as_bool().unwrap_or(bert.lowercase);
        bert.strip_accents = settings.get("strip_accents").map_or(bert.strip_accents, Value::as_bool);
        bert.handle_chinese_chars =
            settings["tokenize_chinese_chars"].as_bool().unwrap_or(bert.handle_chinese_chars);
        tokenizer.with_normalizer(Some(bert));
    }
    let direction = match settings["truncation_side"].as_str() {
        Some("left") => TruncationDirection::Left,
        _ => TruncationDirection::Right,
    };
    tokenizer.with_padding(Some(PaddingParams::default()));
    tokenizer.with_truncation(Some(TruncationParams { max_length, direction, ..Default::default() }))?;
    Ok(())
}
