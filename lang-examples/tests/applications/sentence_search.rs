//! `sentence-search` follows a checkpoint's settings, or refuses them.

use serde_json::{Value, json};
use wavefuse::Weights;

use crate::folder::Folder;

const SEARCH: &str = env!("CARGO_BIN_EXE_sentence-search");

const WIDTH: usize = 384;

/// A BERT of MiniLM's width, whose weights are zeros until `fill` changes them.
fn bert(layers: usize, fill: impl Fn(&str, &mut [f32])) -> Folder {
    let tables = [("word", 30522), ("position", 512), ("token_type", 2)];
    let mut shapes = Vec::from(
        tables.map(|(kind, rows)| (format!("embeddings.{kind}_embeddings.weight"), vec![rows, WIDTH])),
    );
    let mut add = |module: String, shape: &[usize]| {
        shapes
            .extend([(format!("{module}.weight"), shape.into()), (format!("{module}.bias"), vec![shape[0]])]);
    };
    add("embeddings.LayerNorm".into(), &[WIDTH]);
    for layer in (0..layers).map(|number| format!("encoder.layer.{number}")) {
        for module in ["self.query", "self.key", "self.value", "output.dense"] {
            add(format!("{layer}.attention.{module}"), &[WIDTH, WIDTH]);
        }
        add(format!("{layer}.attention.output.LayerNorm"), &[WIDTH]);
        add(format!("{layer}.intermediate.dense"), &[4 * WIDTH, WIDTH]);
        add(format!("{layer}.output.dense"), &[WIDTH, 4 * WIDTH]);
        add(format!("{layer}.output.LayerNorm"), &[WIDTH]);
    }
    let folder = Folder::new();
    folder.write("config.json", json!({ "num_hidden_layers": layers }));
    folder.write_tokenizer();
    folder.write_weights(&shapes, fill);
    folder
}

fn embedding(folder: &Folder, query: &str) -> Vec<f32> {
    folder.run(SEARCH, &["--no-emulator", "--embeddings", "found.safetensors", query, "b c"]).unwrap();
    let found = Weights::open(folder.path("found.safetensors")).unwrap();
    found.get("embeddings").unwrap().to_tensor().unwrap().as_slice().unwrap()[..WIDTH].into()
}

/// It has no layers. The first three elements of an embedding are in the ratio of the counts of a, b and c.
fn word_counter() -> Folder {
    bert(0, |name, values| match name {
        "embeddings.LayerNorm.weight" => values.fill(1.0),
        "embeddings.word_embeddings.weight" => {
            for word in 0..3 {
                // The -1 gives each row the mean 0, which the norm keeps.
                (values[word * WIDTH + word], values[word * WIDTH + 3 + word]) = (1.0, -1.0);
            }
        }
        _ => {}
    })
}

/// How many times the model read b and c in this query, for each a.
fn counts(folder: &Folder, query: &str) -> [usize; 2] {
    let found = embedding(folder, query);
    [1, 2].map(|word| (found[word] / found[0]).round() as usize)
}

#[test]
fn every_layer_runs() {
    let folder =
        bert(7, |name, values| values[0] = f32::from(name == "encoder.layer.6.output.LayerNorm.bias"));
    assert_eq!(embedding(&folder, "a")[..2], [1.0, 0.0]);
}

#[test]
fn the_length_is_max_seq_length_or_else_the_tokenizers_as_far_as_there_are_positions() {
    let (folder, query) = (word_counter(), format!("a{}", " b".repeat(600)));
    let length = || 1 + counts(&folder, &query)[0];
    assert_eq!(length(), 512);
    folder.write("tokenizer_config.json", r#"{ "model_max_length": 1000000000000000019884624838656 }"#);
    assert_eq!(length(), 512);
    folder.write("tokenizer_config.json", json!({ "model_max_length": 128 }));
    assert_eq!(length(), 128);
    folder.write("sentence_bert_config.json", json!({ "max_seq_length": null }));
    assert_eq!(length(), 128);
    folder.write("sentence_bert_config.json", json!({ "max_seq_length": 300 }));
    assert_eq!(length(), 300);
}

#[test]
fn the_tokenizers_settings_come_before_its_file() {
    let folder = word_counter();
    let mut tokenizer: Value =
        serde_json::from_slice(&std::fs::read(folder.path("tokenizer.json")).unwrap()).unwrap();
    tokenizer["normalizer"] = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false,
    });
    folder.write("tokenizer.json", tokenizer);
    assert_eq!(counts(&folder, "B"), [0, 0]);
    let settings = json!({ "do_lower_case": true, "model_max_length": 3, "truncation_side": "left" });
    folder.write("tokenizer_config.json", settings);
    assert_eq!(counts(&folder, "c c a B B"), [2, 0]);
}

#[test]
fn the_default_prompt_goes_before_each_sentence() {
    let (folder, file) = (word_counter(), "config_sentence_transformers.json");
    let mut settings = json!({ "prompts": { "query": "c c ", "other": "b " }, "default_prompt_name": null });
    folder.write(file, &settings);
    assert_eq!(counts(&folder, "a"), [0, 0]);
    settings["default_prompt_name"] = "query".into();
    folder.write(file, &settings);
    assert_eq!(counts(&folder, "a"), [0, 2]);
    let changes = json!({ "default_prompt_name": "absent", "similarity_fn_name": "dot", "truncate_dim": 64 });
    folder.assert_refused(SEARCH, file, &settings, &changes);
    folder.assert_refused(SEARCH, "1_Pooling/config.json", &json!({}), &json!({ "include_prompt": false }));
}

#[test]
fn other_settings_are_refused() {
    let folder = Folder::new();
    let changes = json!({
        "model_type": "roberta", "num_attention_heads": 6, "hidden_act": "relu", "layer_norm_eps": 1e-5,
        "position_embedding_type": "relative_key", "is_decoder": true,
    });
    folder.assert_refused(SEARCH, "config.json", &json!({ "num_hidden_layers": 6 }), &changes);
    let changes = json!({ "pooling_mode_cls_token": true, "pooling_mode": "max" });
    folder.assert_refused(SEARCH, "1_Pooling/config.json", &json!({}), &changes);
    let changes = json!({ "max_seq_length": 1, "do_lower_case": true, "tokenizer_args": { "a": 1 } });
    folder.assert_refused(SEARCH, "sentence_bert_config.json", &json!({}), &changes);
    let changes = json!({ "model_max_length": "many", "padding_side": "left" });
    folder.assert_refused(SEARCH, "tokenizer_config.json", &json!({}), &changes);
    folder.write("modules.json", json!([{ "path": "" }, { "path": "2_Dense" }]));
    assert!(folder.run(SEARCH, &[]).unwrap_err().contains("2_Dense"));
}
