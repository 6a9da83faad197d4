//! `image-classes` follows a checkpoint's preprocessing, or refuses it.

use serde_json::{Value, json};

use crate::folder::Folder;

const CLASSES: &str = env!("CARGO_BIN_EXE_image-classes");
const PREPROCESSOR: &str = "preprocessor_config.json";

fn preprocessor() -> Value {
    json!({ "size": 224, "resample": 3, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25] })
}

/// A ResNet without stages, whose logits are the normalised red and 0, and `red.png`.
fn red_meter(labels: Option<Value>) -> Folder {
    let (folder, stem) = (Folder::new(), "resnet.embedder.embedder");
    let norm = ["running_mean", "running_var", "weight", "bias"];
    let mut shapes = Vec::from(norm.map(|part| (format!("{stem}.normalization.{part}"), vec![1])));
    shapes.push((format!("{stem}.convolution.weight"), vec![1, 3, 7, 7]));
    shapes.extend([("classifier.1.weight".into(), vec![2, 1]), ("classifier.1.bias".into(), vec![2])]);
    folder.write_weights(&shapes, |name, values| {
        if name.ends_with("convolution.weight") {
            values[3 * 7 + 3] = 1.0;
        } else if name.ends_with("weight") || name.ends_with("running_var") {
            values[0] = 1.0;
        }
    });
    let mut config = json!({ "embedding_size": 1, "hidden_sizes": [], "depths": [] });
    if let Some(labels) = labels {
        config["id2label"] = labels;
    }
    folder.write("config.json", config);
    folder.write(PREPROCESSOR, preprocessor());
    image::RgbImage::from_pixel(8, 8, [255, 0, 0].into()).save(folder.path("red.png")).unwrap();
    folder
}

#[test]
fn escape_codes_in_labels_and_file_names_are_quoted() {
    let folder = red_meter(Some(json!({ "0": "\x1b[2Jred", "1": "two\nlines" })));
    let printed = folder.run(CLASSES, &["red.png"]).unwrap();
    assert!(printed.ends_with("%  \"\\u{1b}[2Jred\"\n   11.9%  \"two\\nlines\"\n"), "{printed}");
    let error = folder.run(CLASSES, &["\x1b[2J\n.png"]).unwrap_err();
    assert!(error.starts_with(r#"error: "\u{1b}[2J\n.png": "#), "{error}");
}

#[test]
fn no_input_is_written_over() {
    let folder = red_meter(None);
    std::fs::hard_link(folder.path("model.safetensors"), folder.path("weights.safetensors")).unwrap();
    for arguments in [
        &["red.png", "--logits", "./red.png"][..],
        &["red.png", "--logits", "weights.safetensors"],
        &["--export", ".", "--target", "cpu"],
    ] {
        assert!(folder.run(CLASSES, arguments).unwrap_err().contains("as it is the input"), "{arguments:?}");
    }
    assert!(folder.run(CLASSES, &["red.png"]).unwrap().contains("88.1%"));
}

#[test]
fn classes_that_do_not_exclude_each_other_are_refused() {
    let folder = red_meter(None);
    folder.write("config.json", json!({ "problem_type": "multi_label_classification" }));
    assert!(folder.run(CLASSES, &["red.png"]).unwrap_err().contains("sets problem_type"));
}

#[test]
fn colours_are_normalised_as_the_checkpoint_says_and_labels_have_defaults() {
    let folder = red_meter(None);
    let printed = folder.run(CLASSES, &["red.png"]).unwrap();
    // The softmax of 2 and 0.
    assert!(printed.ends_with("   88.1%  LABEL_0\n   11.9%  LABEL_1\n"), "{printed}");
}

#[test]
fn other_preprocessing_is_refused() {
    let changes = json!({
        "size": { "shortest_edge": 384 }, "crop_pct": 0.95, "resample": 2, "do_normalize": false,
        "rescale_factor": 1, "image_processor_type": "ViTImageProcessor",
    });
    Folder::new().assert_refused(CLASSES, PREPROCESSOR, &preprocessor(), &changes);
}
