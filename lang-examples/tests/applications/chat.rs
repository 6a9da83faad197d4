//! `chat` on a Llama without layers, whose next token depends on the last alone.

use serde_json::{Value, json};
use wavefuse::{DType, Tensor};

use crate::folder::Folder;

const CHAT: &str = env!("CARGO_BIN_EXE_chat");

fn config() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 3, "hidden_size": 4, "intermediate_size": 4,
        "num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 64,
    })
}

/// It counts 0, 1, 2, 0, by a margin that is lost in bf16, the type of its embeddings alone.
fn counter(config: &Value) -> Folder {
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
