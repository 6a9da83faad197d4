//! How a checkpoint wants its answers generated: where they end, and how each token is chosen.
//! The settings mean what they do in transformers. Those that are not implemented are refused.

use std::collections::BTreeSet;

use fastrand::Rng;
use lang_examples::{Checkpoint, Result, refuse_others};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Config;

/// What transformers takes for `top_k` if a model that samples does not set it.
const DEFAULT_TOP_K: i64 = 50;
/// Old versions of transformers wrote this default into every file, and later ones take it for no setting.
const UNSET_MAX_LENGTH: usize = 20;

#[derive(Deserialize)]
pub struct Generation {
    /// The tokens that end an answer.
    #[serde(skip)]
    pub ends: Vec<i64>,
    pub max_new_tokens: Option<usize>,
    /// The most tokens of the prompt and the answer together, unless `max_new_tokens` is set.
    pub max_length: Option<usize>,
    do_sample: Option<bool>,
    repetition_penalty: Option<f64>,
    temperature: Option<f64>,
    top_k: Option<i64>,
    top_p: Option<f64>,
    min_p: Option<f64>,
}

impl Generation {
    /// With `is_greedy`, the likeliest token is always taken, whatever the checkpoint says on choosing one.
    pub fn read(checkpoint: &Checkpoint<'_>, config: &Config, is_greedy: bool) -> Result<Self> {
        // Older checkpoints have these settings among the model's own.
        let (file, settings) = match checkpoint.optional_json::<Value>("generation_config.json")? {
            Some(settings) => ("generation_config.json", settings),
            None => ("config.json", config.rest.clone()),
        };
        let mut generation = Self::deserialize(&settings).map_err(|error| format!("{file}: {error}"))?;
        generation.max_length = generation.max_length.filter(|&length| length != UNSET_MAX_LENGTH);
        if is_greedy {
            (generation.do_sample, generation.repetition_penalty) = (None, None);
        } else {
            generation.refuse_others(file, &settings).map_err(|error| {
                format!("{error}. --greedy takes the likeliest token, whatever the model's settings")
            })?;
        }
        let ids = settings.get("eos_token_id").filter(|ids| !ids.is_null());
        let ids = ids.unwrap_or(&config.rest["eos_token_id"]);
        let each = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
        generation.ends = each.iter().filter_map(Value::as_i64).collect();
        Ok(generation)
    }

    fn refuse_others(&self, file: &str, settings: &Value) -> Result<()> {
        let implemented = json!({
            "num_beams": [1], "num_return_sequences": [1], "penalty_alpha": [0], "guidance_scale": [1],
            "min_length": [0], "min_new_tokens": [0], "no_repeat_ngram_size": [0],
            "encoder_repetition_penalty": [1], "encoder_no_repeat_ngram_size": [0], "token_healing": [false],
            "bad_words_ids": [[]], "suppress_tokens": [[]], "begin_suppress_tokens": [[]], "stop_strings": [[]],
            "forced_bos_token_id": [null], "forced_eos_token_id": [null], "force_words_ids": [null],
            "sequence_bias": [null], "exponential_decay_length_penalty": [null], "dola_layers": [null],
            "watermarking_config": [null], "max_time": [null],
        });
        refuse_others(file, settings, &implemented)?;
        let require = |name: &str, holds: fn(f64) -> bool, range: &str| match settings[name].as_f64() {
            Some(value) if !holds(value) => {
                Err(format!("{file} sets {name} to {}; it must be {range}", settings[name]))
            }
            _ => Ok(()),
        };
        require("repetition_penalty", |penalty| penalty > 0.0, "above 0")?;
        if self.samples() {
            let implemented =
                json!({ "typical_p": [1], "epsilon_cutoff": [0], "eta_cutoff": [0], "top_h": [null] });
            refuse_others(file, settings, &implemented)?;
            require("temperature", |temperature| temperature > 0.0, "above 0")?;
            require("top_k", |count| count >= 0.0, "0 or more")?;
            for name in ["top_p", "min_p"] {
                require(name, |share| (0.0..=1.0).contains(&share), "from 0 to 1")?;
            }
        }
        Ok(())
    }

    fn samples(&self) -> bool {
        self.do_sample == Some(true)
    }

    /// Whether the token with the greatest logit is the choice, so that the logits can stay on the device.
    pub fn takes_likeliest(&self) -> bool {
        !self.samples() && self.repetition_penalty.is_none_or(|penalty| penalty == 1.0)
    }

    /// The token that follows `earlier`, given the logits of all tokens.
    pub fn choose(&self, logits: &[f32], earlier: &[i64], random: &mut Rng) -> Result<i64> {
        if logits.iter().any(|&logit| logit.is_nan() || logit == f32::INFINITY) {
            return Err("the model's logits overflowed; try --dtype f32".into());
        }
        let (penalty, seen) = (self.repetition_penalty.unwrap_or(1.0), BTreeSet::from_iter(earlier));
        let mut ranking = Vec::from_iter((0..).zip(logits).map(|(token, &logit)| {
            let (logit, factor) = (f64::from(logit), if seen.contains(&token) { penalty } else { 1.0 });
            (token, if logit < 0.0 { logit * factor } else { logit / factor })
        }));
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        if !self.samples() {
            return Ok(ranking[0].0);
        }
        let weights = self.weights(&Vec::from_iter(ranking.iter().map(|&(_, score)| score)));
        let mut rest = random.f64() * weights.iter().sum::<f64>();
        for (&(token, _), weight) in ranking.iter().zip(weights) {
            rest -= weight;
            if rest < 0.0 {
                return Ok(token);
            }
        }
        // Only rounding leaves a rest.
        Ok(ranking[0].0)
    }

    /// For falling scores, the relative probabilities of those that pass top-k, then top-p, and then min-p.
    fn weights(&self, scores: &[f64]) -> Vec<f64> {
        // A `top_k` of 0 keeps all, and scores that tie with the last one kept stay too.
        let last =
            usize::try_from(self.top_k.unwrap_or(DEFAULT_TOP_K) - 1).ok().and_then(|last| scores.get(last));
        let best = scores.iter().take_while(|&score| last.is_none_or(|last| score >= last));
        let temperature = self.temperature.unwrap_or(1.0);
        let weights = Vec::from_iter(best.map(|score| ((score - scores[0]) / temperature).exp()));

        // The likeliest token has the weight 1, and always stays.
        let wanted = self.top_p.unwrap_or(1.0) * weights.iter().sum::<f64>();
        let (mut kept, mut total) = (vec![1.0], 1.0);
        for &weight in weights.iter().skip(1) {
            if total >= wanted || weight < self.min_p.unwrap_or(0.0) {
                break;
            }
            kept.push(weight);
            total += weight;
        }
        kept
    }
}
