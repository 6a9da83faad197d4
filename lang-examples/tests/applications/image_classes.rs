//! `image-classes` follows a checkpoint's preprocessing, or refuses it.

use serde_json::{Value, json};
use wavefuse::DType;

use crate::folder::Folder;
use crate::resnet::resnet;

const CLASSES: &str = env!("CARGO_BIN_EXE_image-classes");
const PREPROCESSOR: &str = "preprocessor_config.json";

fn preprocessor() -> Value {
    json!({ "size": 224, "resample": 3, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25] })
}

#[test]
fn colours_are_normalised_as_the_checkpoint_says_and_labels_have_defaults() {
    let (folder, config) = (Folder::new(), json!({ "embedding_size": 1, "hidden_sizes": [], "depths": [] }));
    let graph = resnet(&serde_json::from_value(config.clone()).unwrap(), DType::F32, 224).unwrap();
    // The logits are the normalised red and 0.
    folder.write_weights(&graph, |name, values| {
        if name.ends_with("convolution.weight") {
            values[3 * 7 + 3] = 1.0;
        } else if name.ends_with("weight") || name.ends_with("running_var") {
            values[0] = 1.0;
        }
    });
    folder.write("config.json", config);
    folder.write(PREPROCESSOR, preprocessor());
    image::RgbImage::from_pixel(8, 8, [255, 0, 0].into()).save(folder.path("red.png")).unwrap();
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
