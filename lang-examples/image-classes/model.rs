//! A ResNet with bottleneck layers, as its paper writes it. The compiler folds each batch norm into the
//! weights, and puts the ReLU and the residual into the convolution's kernel.

use std::collections::BTreeMap;

use lang_examples::Result;
use serde::Deserialize;
use wavefuse::{Builder, DType, Graph, Value};

wavefuse::graph! {
    fn classify<T>(x: T[b, c, h, w], matrix: T[classes, c], bias: T[classes]) -> f32[b, classes] {
        (mean(x, [2, 3]) @ matrix.T + bias) as f32
    }
}

/// The settings of `config.json`.
#[derive(Deserialize)]
pub struct Config {
    embedding_size: usize,
    /// The channels of each stage, and its layers.
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    #[serde(default = "default_labels")]
    pub id2label: BTreeMap<usize, String>,
}

/// Transformers leaves these out of the file.
fn default_labels() -> BTreeMap<usize, String> {
    (0..2).map(|class| (class, format!("LABEL_{class}"))).collect()
}

/// The whole model for one image, with its weights named as in the checkpoint.
pub fn resnet(config: &Config, dtype: DType, side: usize) -> Result<Graph> {
    let builder = Builder::new("resnet");
    let weight = |name: String, shape: &[usize]| builder.weight(&name, dtype, shape);

    // A convolution from so many channels to so many, and its batch norm.
    let unit = |x: &Value, name: String, [from, to]: [usize; 2], size: usize, stride: usize| {
        let filters = weight(format!("resnet.{name}.convolution.weight"), &[to, from, size, size]);
        let [mean, variance, gain, shift] = ["running_mean", "running_var", "weight", "bias"]
            .map(|part| weight(format!("resnet.{name}.normalization.{part}"), &[to]));
        let x = builder.call("conv", &[x, &filters, &None::<Value>, &stride, &(size / 2)]);
        builder.call("batch_norm", &[&x, &mean, &variance, &gain, &shift])
    };

    let (pixels, mut channels) = (builder.input("pixels", dtype, [1, 3, side, side]), config.embedding_size);
    let stem = unit(&pixels, "embedder.embedder".into(), [3, channels], 7, 2).relu();
    let mut x = builder.call("max_pool", &[&stem, &3, &2, &1]);
    for (stage, (&wide, &depth)) in config.hidden_sizes.iter().zip(&config.depths).enumerate() {
        for layer in 0..depth {
            let name = |part: &str| format!("encoder.stages.{stage}.layers.{layer}.{part}");
            let (narrow, stride) = (wide / 4, if stage > 0 && layer == 0 { 2 } else { 1 });
            let y = unit(&x, name("layer.0"), [channels, narrow], 1, 1).relu();
            let y = unit(&y, name("layer.1"), [narrow, narrow], 3, stride).relu();
            let y = unit(&y, name("layer.2"), [narrow, wide], 1, 1);
            if channels != wide || stride > 1 {
                x = unit(&x, name("shortcut"), [channels, wide], 1, stride);
            }
            (x, channels) = ((y + x).relu(), wide);
        }
    }

    let classes = config.id2label.len();
    let head = (
        weight("classifier.1.weight".into(), &[classes, channels]),
        weight("classifier.1.bias".into(), &[classes]),
    );
    let logits = builder.apply(&classify(dtype)?, (x, head.0, head.1)).remove(0);
    Ok(builder.finish([("probabilities", logits.softmax(-1)), ("logits", logits)])?)
}
