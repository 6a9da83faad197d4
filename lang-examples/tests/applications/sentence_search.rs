//! `sentence-search` follows a checkpoint's settings, or refuses them.

use serde_json::json;
use wavefuse::{DType, Weights};

use crate::folder::Folder;
use crate::minilm::minilm;

const SEARCH: &str = env!("CARGO_BIN_EXE_sentence-search");

#[test]
fn every_layer_runs() {
    let folder = Folder::new();
    folder.write("config.json", json!({ "num_hidden_layers": 7 }));
    folder.write_tokenizer();
    folder.write_weights(&minilm(7, DType::F32).unwrap(), |name, values| {
        values[0] = f32::from(name == "encoder.layer.6.output.LayerNorm.bias");
    });
    folder.run(SEARCH, &["--no-emulator", "--embeddings", "found.safetensors", "a", "b c"]).unwrap();
    let found = Weights::open(folder.path("found.safetensors")).unwrap();
    assert_eq!(
        found.get("embeddings").unwrap().to_tensor().unwrap().as_slice::<f32>().unwrap()[..2],
        [1.0, 0.0]
    );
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
    let changes = json!({ "max_seq_length": 1, "do_lower_case": true });
    folder.assert_refused(SEARCH, "sentence_bert_config.json", &json!({}), &changes);
    folder.write("modules.json", json!([{ "path": "" }, { "path": "2_Dense" }]));
    assert!(folder.run(SEARCH, &[]).unwrap_err().contains("2_Dense"));
}
