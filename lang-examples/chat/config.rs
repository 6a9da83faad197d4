//! A Llama-shaped model's `config.json`. What the graph does not implement is refused here.

use std::f32::consts::TAU;

use lang_examples::{Checkpoint, Result, refuse_others};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    #[serde(default = "default_epsilon")]
    pub rms_norm_eps: f32,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    max_position_embeddings: usize,
    sliding_window: Option<usize>,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    /// The other settings, whose forms vary.
    #[serde(flatten)]
    pub rest: Value,
}

fn default_epsilon() -> f32 {
    1e-6
}

impl Config {
    pub fn read(checkpoint: &Checkpoint<'_>) -> Result<Self> {
        let mut settings: Value = checkpoint.json("config.json")?;
        let implemented = json!({
            "model_type": ["llama", "mistral"],
            "hidden_act": ["silu"],
            "attention_bias": [false],
            "mlp_bias": [false],
            "partial_rotary_factor": [1],
            "quantization_config": [null],
        });
        refuse_others("config.json", &settings, &implemented)?;
        refuse_others("config.json", &settings["rope_parameters"], &implemented)?;
        refuse_others("config.json", &settings["rope_scaling"], &implemented)?;
        // Only a null turns Mistral's window off.
        if settings["model_type"] == "mistral" && settings.get("sliding_window").is_none() {
            settings["sliding_window"] = 4096.into();
        }
        let config: Self =
            serde_json::from_value(settings).map_err(|error| format!("config.json: {error}"))?;
        let (heads, groups) = (config.num_attention_heads, config.groups());
        if heads == 0 || !heads.is_multiple_of(groups) || !config.head_width().is_multiple_of(2) {
            let need = "they must share evenly, and have an even width";
            return Err(
                format!("config.json has {heads} heads on {groups} of keys and values; {need}").into()
            );
        }
        Ok(config)
    }

    /// The most tokens of a conversation. It ends where a window would start to slide.
    pub fn longest_context(&self) -> usize {
        self.max_position_embeddings.min(self.sliding_window.unwrap_or(usize::MAX))
    }

    /// The heads of keys and values, each of which serves a group of the query's.
    pub fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The angle by which each pair of a head's elements turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        // Transformers has kept these settings in three places over time.
        let places = [&self.rest["rope_scaling"], &self.rest["rope_parameters"], &self.rest];
        let setting = |name| places.iter().map(|place| &place[name]).find(|value| !value.is_null());
        let number = |name| {
            let found = setting(name).and_then(Value::as_f64).map(|value| value as f32);
            found.ok_or_else(|| format!("the rope settings of config.json lack the number {name}"))
        };
        let theta = if setting("rope_theta").is_some() { number("rope_theta")? } else { 10_000.0 };
        let kind = setting("rope_type").or(setting("type")).map_or(Some("default"), Value::as_str);
        let scaled = |pair: usize| {
            let frequency = 1.0 / theta.powf((2 * pair) as f32 / self.head_width() as f32);
            // How much of the frequency is left as it is.
            let kept = match kind.unwrap_or_default() {
                "default" => return Ok(frequency),
                "linear" => 0.0,
                "llama3" => {
                    let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                    let turns = number("original_max_position_embeddings")? * frequency / TAU;
                    ((turns - low) / (high - low)).clamp(0.0, 1.0)
                }
                other => Err(format!(
                    "the rope type {other:?} is not implemented; default, linear and llama3 are"
                ))?,
            };
            Ok(kept * frequency + (1.0 - kept) * frequency / number("factor")?)
        };
        (0..self.head_width() / 2).map(scaled).collect()
    }
}
