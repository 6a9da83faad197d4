//! The settings of a sentence-transformers checkpoint. What the graph does not implement is refused here.

use lang_examples::{Checkpoint, Result, refuse_others};
use serde_json::{Value, json};

pub struct Config {
    pub layers: usize,
    /// Longer sentences are cut, as the model's authors cut them.
    pub max_tokens: usize,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint<'_>) -> Result<Self> {
        let bert: Value = checkpoint.json("config.json")?;
        let implemented = json!({
            "model_type": ["bert"],
            "hidden_size": [384],
            "num_attention_heads": [12],
            "hidden_act": ["gelu"],
            "layer_norm_eps": [1e-12],
            "position_embedding_type": ["absolute"],
            "is_decoder": [false],
        });
        refuse_others("config.json", &bert, &implemented)?;
        let layers =
            bert["num_hidden_layers"].as_u64().ok_or("config.json lacks the number num_hidden_layers")?;
        refuse_other_pooling(checkpoint)?;

        let file = "sentence_bert_config.json";
        let sentences: Value = checkpoint.optional_json(file)?.unwrap_or_default();
        refuse_others(file, &sentences, &json!({ "do_lower_case": [false] }))?;
        let max_tokens = sentences["max_seq_length"].as_u64().unwrap_or(256);
        if !(3..=512).contains(&max_tokens) {
            return Err(
                format!("{file} sets max_seq_length to {max_tokens}; 3 to 512 are implemented").into()
            );
        }
        Ok(Self { layers: layers as usize, max_tokens: max_tokens as usize })
    }
}

/// All that may follow the encoder is the mean of the tokens, and its scaling to the length 1.
fn refuse_other_pooling(checkpoint: &Checkpoint<'_>) -> Result<()> {
    for module in checkpoint.optional_json::<Vec<Value>>("modules.json")?.unwrap_or_default() {
        refuse_others("modules.json", &module, &json!({ "path": ["", "1_Pooling", "2_Normalize"] }))?;
    }
    let mut mean = json!({ "pooling_mode": ["mean"], "pooling_mode_mean_tokens": [true] });
    for other in ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"] {
        mean[format!("pooling_mode_{other}")] = json!([false]);
    }
    let file = "1_Pooling/config.json";
    refuse_others(file, &checkpoint.optional_json(file)?.unwrap_or_default(), &mean)
}
