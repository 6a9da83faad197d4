//! The settings of a sentence-transformers checkpoint, which mean what they do in that library.
//! What is not implemented is refused here.

use lang_examples::{Checkpoint, Result, refuse_others};
use serde_json::{Value, json};

/// The rows of the graph's table of positions.
const POSITIONS: u64 = 512;
/// The two special tokens, and one of the sentence.
const FEWEST_TOKENS: u64 = 3;

const ENCODER_FILE: &str = "sentence_bert_config.json";
const TOKENIZER_FILE: &str = "tokenizer_config.json";
const POOLING_FILE: &str = "1_Pooling/config.json";
const MODEL_FILE: &str = "config_sentence_transformers.json";

pub struct Config {
    pub layers: usize,
    /// Longer sentences are cut, as the model's authors cut them.
    pub max_tokens: usize,
    /// What is put before each sentence.
    pub prompt: String,
    /// The settings of `tokenizer_config.json`, which come before those of `tokenizer.json`.
    pub tokenizer: Value,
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
            "max_position_embeddings": [POSITIONS],
            "position_embedding_type": ["absolute"],
            "is_decoder": [false],
            "quantization_config": [null],
        });
        refuse_others("config.json", &bert, &implemented)?;
        let layers =
            bert["num_hidden_layers"].as_u64().ok_or("config.json lacks the number num_hidden_layers")?;

        let modules: Vec<Value> = checkpoint.optional_json("modules.json")?.unwrap_or_default();
        let pooling = read_pooling(checkpoint, &modules)?;
        let prompt = read_prompt(checkpoint, &modules)?;
        if !prompt.is_empty() {
            refuse_others(POOLING_FILE, &pooling, &json!({ "include_prompt": [true] }))?;
        }

        let tokenizer: Value = checkpoint.optional_json(TOKENIZER_FILE)?.unwrap_or_default();
        let implemented = json!({ "padding_side": ["right"], "truncation_side": ["right", "left"] });
        refuse_others(TOKENIZER_FILE, &tokenizer, &implemented)?;
        let max_tokens = read_max_tokens(checkpoint, &tokenizer)?;
        Ok(Self { layers: layers as usize, max_tokens, prompt, tokenizer })
    }
}

/// All that may follow the encoder is the mean of the tokens, and its scaling to the length 1.
fn read_pooling(checkpoint: &Checkpoint<'_>, modules: &[Value]) -> Result<Value> {
    for module in modules {
        refuse_others("modules.json", module, &json!({ "path": ["", "1_Pooling", "2_Normalize"] }))?;
    }
    let pooling = match has_module(modules, "1_Pooling") {
        true => checkpoint.json(POOLING_FILE)?,
        false => checkpoint.optional_json(POOLING_FILE)?.unwrap_or_default(),
    };
    let mut mean = json!({ "pooling_mode": ["mean", ["mean"]], "pooling_mode_mean_tokens": [true] });
    for other in ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"] {
        mean[format!("pooling_mode_{other}")] = json!([false]);
    }
    refuse_others(POOLING_FILE, &pooling, &mean)?;
    Ok(pooling)
}

fn has_module(modules: &[Value], path: &str) -> bool {
    modules.iter().any(|module| module["path"] == path)
}

/// The prompt that `default_prompt_name` names, or else an empty one.
fn read_prompt(checkpoint: &Checkpoint<'_>, modules: &[Value]) -> Result<String> {
    let settings: Value = checkpoint.optional_json(MODEL_FILE)?.unwrap_or_default();
    // The dot product of unit vectors is their cosine.
    let similarities = if has_module(modules, "2_Normalize") { &["cosine", "dot"][..] } else { &["cosine"] };
    let implemented = json!({
        "model_type": ["SentenceTransformer"],
        "similarity_fn_name": similarities,
        "truncate_dim": [null, 384],
    });
    refuse_others(MODEL_FILE, &settings, &implemented)?;
    let name = &settings["default_prompt_name"];
    if name.is_null() {
        return Ok(String::new());
    }
    let prompt = name.as_str().and_then(|name| settings["prompts"][name].as_str());
    let missing = || format!("{MODEL_FILE} sets default_prompt_name to {name}, but has no such prompt");
    Ok(prompt.ok_or_else(missing)?.into())
}

/// `max_seq_length`, or else the tokenizer's `model_max_length`, as far as the model has positions.
fn read_max_tokens(checkpoint: &Checkpoint<'_>, tokenizer: &Value) -> Result<usize> {
    let encoder: Value = checkpoint.optional_json(ENCODER_FILE)?.unwrap_or_default();
    let mut implemented = json!({
        "do_lower_case": [false],
        "transformer_task": ["feature-extraction"],
        "module_output_name": ["token_embeddings"],
        "tokenizer_name_or_path": [null],
    });
    // These would replace settings of the other files.
    let overrides = ["model_args", "config_args", "tokenizer_args", "model_kwargs", "config_kwargs"];
    for name in overrides.into_iter().chain(["processor_kwargs", "processing_kwargs"]) {
        implemented[name] = json!([{}]);
    }
    refuse_others(ENCODER_FILE, &encoder, &implemented)?;

    let (file, name, value) = match (&encoder["max_seq_length"], &tokenizer["model_max_length"]) {
        (Value::Null, Value::Null) => return Ok(POSITIONS as usize),
        // A tokenizer without a limit is saved with one of 10^30.
        (Value::Null, limit) if limit.as_f64() > Some(POSITIONS as f64) => return Ok(POSITIONS as usize),
        (Value::Null, limit) => (TOKENIZER_FILE, "model_max_length", limit),
        (limit, _) => (ENCODER_FILE, "max_seq_length", limit),
    };
    let tokens = value.as_u64().filter(|tokens| (FEWEST_TOKENS..=POSITIONS).contains(tokens));
    let refusal = || format!("{file} sets {name} to {value}; {FEWEST_TOKENS} to {POSITIONS} are implemented");
    Ok(tokens.ok_or_else(refusal)? as usize)
}
