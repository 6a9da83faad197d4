//! The checkpoint's tokenizer and weights, and how sentences become embeddings with them.

use std::path::Path;

use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};
use wavefuse::{DType, Device, Graph, Model, Options, Tensor, Weights};

use crate::{Result, hub, model};

/// Longer sentences are cut, as the model's authors cut them.
const MAX_TOKENS: usize = 256;
const BATCH_SIZE: usize = 32;

pub struct Encoder {
    pub graph: Graph,
    pub weights: Weights,
    tokenizer: Tokenizer,
}

impl Encoder {
    /// Reads the checkpoint from a folder, or else from the Hugging Face hub.
    pub fn open(folder: Option<&Path>, dtype: DType) -> Result<Self> {
        let file = |name| folder.map_or_else(|| hub::download(name), |folder| Ok(folder.join(name)));

        let path = file("tokenizer.json")?;
        let mut tokenizer =
            Tokenizer::from_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;

        // The file is mapped, so weights that already have the right type are never copied.
        let (graph, mut weights) = (model::minilm(dtype)?, Weights::open(file("model.safetensors")?)?);
        for parameter in graph.inputs().iter().filter(|parameter| parameter.is_weight()) {
            let stored = weights.get(parameter.name())?;
            if stored.dtype() != dtype {
                weights.insert(parameter.name(), stored.to_tensor()?.cast(dtype)?);
            }
        }
        Ok(Self { graph, weights, tokenizer })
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
