//! The checkpoint's tokenizer and weights, and how sentences become embeddings with them.

use lang_examples::{Checkpoint, Result};
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};
use wavefuse::{DType, Device, Graph, Model, Options, Tensor, Weights};

use crate::config::Config;
use crate::model;

const BATCH_SIZE: usize = 32;

pub struct Encoder {
    pub graph: Graph,
    pub weights: Weights,
    tokenizer: Tokenizer,
}

impl Encoder {
    pub fn open(checkpoint: &Checkpoint<'_>, dtype: DType) -> Result<Self> {
        let Config { layers, max_tokens } = Config::read(checkpoint)?;
        let (graph, mut tokenizer) = (model::minilm(layers, dtype)?, checkpoint.tokenizer()?);
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(TruncationParams { max_length: max_tokens, ..Default::default() }))?;
        Ok(Self { weights: checkpoint.weights_for(&graph)?, graph, tokenizer })
    }

    pub fn compile(&self, device: &Device) -> Result<Model> {
        Ok(device.compile_with(&self.graph, &self.weights, &Options::default())?)
    }

    /// A unit vector for each sentence.
    pub fn embed(&self, model: &Model, sentences: &[&str]) -> Result<Vec<Vec<f32>>> {
        let mut embeddings = Vec::new();
        for batch in sentences.chunks(BATCH_SIZE) {
            let encodings = self.tokenizer.encode_batch(batch.to_vec(), true)?;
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
