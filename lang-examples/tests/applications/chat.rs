//! `chat` on a Llama without layers, whose next token depends on the last alone.

use serde_json::{Value, json};
use wavefuse::{DType, Tensor};

use crate::folder::Folder;

pub const CHAT: &str = env!("CARGO_BIN_EXE_chat");

pub fn config() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 3, "hidden_size": 4, "intermediate_size": 4,
        "num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 64,
    })
}

/// It counts 0, 1, 2, 0, by a margin that is lost in bf16, the type of its embeddings alone.
pub fn counter(config: &Value) -> Folder {
    let matrix = |element: fn(usize, usize) -> f32| {
        Tensor::new(&[3, 4], &Vec::from_iter((0..12).map(|k| element(k / 4, k % 4)))).unwrap()
    };
    let words = matrix(|row, column| f32::from(row == column)).cast(DType::BF16).unwrap();
    let head = matrix(|row, column| if row == (column + 1) % 3 { 1.001 } else { 1.0 });
    let folder = Folder::new();
    folder.write_tensors(&[
        ("model.embed_tokens.weight".into(), words),
        ("model.norm.weight".into(), Tensor::new(&[4], &[1.0f32; 4]).unwrap()),
        ("lm_head.weight".into(), head),
    ]);
    folder.write("config.json", config);
    folder.write_tokenizer();
    folder
}

fn answer(folder: &Folder) -> String {
    folder.run(CHAT, &["--raw", "--numbers", "--tokens", "4", "a b"]).unwrap().trim().into()
}

#[test]
fn the_prompt_is_not_cut_or_padded_and_no_weight_is_rounded() {
    assert_eq!(answer(&counter(&config())), "2 0 1 2");
}

#[test]
fn the_end_tokens_of_generation_replace_those_of_the_model() {
    let mut config = config();
    config["eos_token_id"] = 0.into();
    let folder = counter(&config);
    assert_eq!(answer(&folder), "2 0");
    folder.write("generation_config.json", json!({ "eos_token_id": [7, 1] }));
    assert_eq!(answer(&folder), "2 0 1");
}

#[test]
fn the_context_ends_where_a_window_would_slide() {
    let mut config = config();
    (config["model_type"], config["sliding_window"]) = ("mistral".into(), 3.into());
    assert_eq!(answer(&counter(&config)), "2 0");
}

#[test]
fn other_settings_are_refused() {
    let changes = json!({ "model_type": "gemma", "attention_bias": true, "quantization_config": {} });
    Folder::new().assert_refused(CHAT, "config.json", &config(), &changes);
}

/// The tokens after "a b" of a model whose logits are always `logits`.
fn generated(logits: [f32; 3], settings: &Value, arguments: &[&str]) -> Result<Vec<usize>, String> {
    let folder = Folder::new();
    let shapes = [("model.embed_tokens", vec![3, 4]), ("model.norm", vec![4]), ("lm_head", vec![3, 4])];
    folder.write_weights(&shapes.map(|(name, shape)| (format!("{name}.weight"), shape)), |name, values| {
        for (at, value) in values.iter_mut().enumerate() {
            *value = if name == "lm_head.weight" { logits[at / 4] / 4.0 } else { 1.0 };
        }
    });
    let mut config = config();
    config["max_position_embeddings"] = 1024.into();
    folder.write("config.json", config);
    folder.write("generation_config.json", settings);
    folder.write_tokenizer();
    let printed = folder.run(CHAT, &[&["--raw", "--numbers", "a b"], arguments].concat())?;
    Ok(printed.split_whitespace().map(|token| token.parse().unwrap()).collect())
}

#[test]
fn tokens_are_sampled_as_the_model_says() {
    const DRAWS: usize = 1000;
    let logits = [0.5_f32, 0.3, 0.2].map(f32::ln);
    for (mut settings, expected) in [
        (json!({}), [0.5, 0.3, 0.2]),
        (json!({ "temperature": 0.5, "top_k": 0 }), [25.0 / 38.0, 9.0 / 38.0, 4.0 / 38.0]),
        (json!({ "top_k": 2 }), [0.625, 0.375, 0.0]),
        (json!({ "top_p": 0.6 }), [0.625, 0.375, 0.0]),
        (json!({ "top_k": 2, "top_p": 0.6 }), [1.0, 0.0, 0.0]),
        (json!({ "min_p": 0.5 }), [0.625, 0.375, 0.0]),
    ] {
        (settings["do_sample"], settings["max_new_tokens"]) = (true.into(), DRAWS.into());
        let tokens = generated(logits, &settings, &[]).unwrap();
        for (token, likelihood) in expected.into_iter().enumerate() {
            let share = tokens.iter().filter(|&&drawn| drawn == token).count() as f64 / DRAWS as f64;
            let deviation = f64::sqrt(likelihood * (1.0 - likelihood) / DRAWS as f64);
            assert!((share - likelihood).abs() <= 4.0 * deviation, "{settings}: {share} for {token}");
        }
    }
}

#[test]
fn the_seed_decides_a_sample_and_greedy_takes_none() {
    let run = |arguments| {
        generated([0.0, 0.1, 0.0], &json!({ "do_sample": true, "max_new_tokens": 20 }), arguments).unwrap()
    };
    assert_eq!(run(&["--seed", "7"]), run(&["--seed", "7"]));
    assert_ne!(run(&["--seed", "7"]), run(&["--seed", "8"]));
    assert_eq!(run(&["--greedy", "--tokens", "3"]), [1, 1, 1]);
}

#[test]
fn a_sampled_token_is_the_one_that_the_model_reads() {
    let folder = counter(&config());
    folder.write("generation_config.json", json!({ "repetition_penalty": 2 }));
    // After "b" the 2 wins. Its successor 0 is then new too; from there on all three have the penalty.
    assert_eq!(folder.run(CHAT, &["--raw", "--numbers", "--tokens", "4", "b"]).unwrap().trim(), "2 0 1 2");
    // After "c b" the penalty on 2 makes 0 the choice, whose successor is 1.
    assert_eq!(folder.run(CHAT, &["--raw", "--numbers", "--tokens", "3", "c b"]).unwrap().trim(), "0 1 2");
}

#[test]
fn a_penalty_lowers_the_logits_of_either_sign_and_max_length_counts_the_prompt() {
    let settings = json!({ "repetition_penalty": 2.0, "max_length": 4 });
    assert_eq!(generated([3.0, 1.0, 2.0], &settings, &[]).unwrap(), [2, 0]);
    assert_eq!(generated([-2.0, -5.0, -3.0], &settings, &[]).unwrap(), [2, 0]);
}

#[test]
fn settings_that_have_no_effect_in_transformers_pass() {
    let settings = json!({
        "max_length": 20, "do_sample": false, "temperature": 0, "top_k": -1, "typical_p": 0.5, "num_beams": 1,
        "repetition_penalty": 1.0, "bad_words_ids": null, "guidance_scale": 1.0,
    });
    assert_eq!(generated([0.0, 1.0, 0.0], &settings, &[]).unwrap(), [1; 256]);
}

#[test]
fn other_ways_to_generate_are_refused() {
    let changes = json!({
        "num_beams": 4, "no_repeat_ngram_size": 2, "suppress_tokens": [1], "stop_strings": ["c"],
        "min_new_tokens": 3, "typical_p": 0.9, "temperature": 0, "top_p": 1.5, "top_k": -1,
        "repetition_penalty": -1,
    });
    for (name, value) in changes.as_object().unwrap() {
        let error = generated([0.0; 3], &json!({ "do_sample": true, name: value }), &[]).unwrap_err();
        assert!(error.contains(&format!("sets {name} to {value}")), "{error}");
    }
    let settings = json!({ "num_beams": 4, "max_new_tokens": 1 });
    assert_eq!(generated([0.0, 0.0, 1.0], &settings, &["--greedy"]).unwrap(), [2]);
}

#[test]
fn json_may_start_with_a_byte_order_mark() {
    let folder = counter(&config());
    folder.write("generation_config.json", json!({ "eos_token_id": 1 }));
    for file in ["config.json", "generation_config.json", "tokenizer.json"] {
        folder.write(file, format!("\u{feff}{}\r\n", std::fs::read_to_string(folder.path(file)).unwrap()));
    }
    assert_eq!(answer(&folder), "2 0 1");
}
