//! all-MiniLM-L6-v2, a small BERT: from a padded batch of tokens to one unit vector for each sentence.

use wavefuse::{Builder, DType, Error, Graph, Value};

wavefuse::graph! {
    const WIDTH: usize = 384;
    const HEADS: usize = 12;
    const INNER: usize = 1536;
    const EPSILON: f32 = 1e-12;

    /// `b` and `s`, the batch size and the sentence length, are symbols: one program serves them all.
    fn embed<T>(
        ids: i64[b, s],
        words: T[30522, WIDTH], places: T[512, WIDTH], segments: T[2, WIDTH],
        gain: T[WIDTH], shift: T[WIDTH],
    ) -> T[b, s, WIDTH] {
        layer_norm(words[ids] + segments[0] + places[..s], gain, shift, EPSILON)
    }

    fn attend<T>(
        x: T[b, s, WIDTH], mask: i64[b, s],
        wq: T[WIDTH, WIDTH], bq: T[WIDTH],
        wk: T[WIDTH, WIDTH], bk: T[WIDTH],
        wv: T[WIDTH, WIDTH], bv: T[WIDTH],
        wo: T[WIDTH, WIDTH], bo: T[WIDTH],
        gain: T[WIDTH], shift: T[WIDTH],
    ) -> T[b, s, WIDTH] {
        let (q, k, v) = (heads(x @ wq.T + bq), heads(x @ wk.T + bk), heads(x @ wv.T + bv));
        let scores = q @ k.mT * rsqrt(WIDTH / HEADS);
        let scores = where(mask[.., None, None, ..] != 0, scores, T::MIN);
        let mixed = (softmax(scores) @ v).transpose(1, 2).reshape(b, s, WIDTH);
        layer_norm(mixed @ wo.T + bo + x, gain, shift, EPSILON)
    }

    fn heads<T>(x: T[b, s, WIDTH]) -> T[b, HEADS, s, WIDTH / HEADS] {
        x.reshape(b, s, HEADS, -1).transpose(1, 2)
    }

    fn feed_forward<T>(
        x: T[b, s, WIDTH],
        w_up: T[INNER, WIDTH], b_up: T[INNER],
        w_down: T[WIDTH, INNER], b_down: T[WIDTH],
        gain: T[WIDTH], shift: T[WIDTH],
    ) -> T[b, s, WIDTH] {
        layer_norm(gelu(x @ w_up.T + b_up) @ w_down.T + b_down + x, gain, shift, EPSILON)
    }

    /// The mean over the real tokens, scaled to the length 1.
    fn pool<T>(x: T[b, s, WIDTH], mask: i64[b, s]) -> f32[b, WIDTH] {
        let is_real = (mask[.., .., None] != 0) as f32;
        let mean = sum(x as f32 * is_real, 1) / sum(is_real, 1).max(1.0);
        mean / sum(mean * mean, -1, keepdims = true).sqrt().max(EPSILON)
    }
}

/// The whole model, with its weights named as in the checkpoint.
pub fn minilm(layers: usize, dtype: DType) -> Result<Graph, Error> {
    let builder = Builder::new("minilm");
    let ids = builder.input("input_ids", DType::I64, ["batch", "length"]);
    let mask = builder.input("attention_mask", DType::I64, ["batch", "length"]);

    // Applies a block to some values, and to new weights of the types that its other parameters have.
    let apply = |block: &Graph, values: &[&Value], names: Vec<String>| {
        let parameters = block.inputs().split_off(values.len());
        let weights =
            names.iter().zip(parameters).map(|(name, like)| builder.weight(name, dtype, like.shape()));
        let arguments: Vec<Value> = values.iter().copied().cloned().chain(weights).collect();
        builder.apply(block, arguments).remove(0)
    };

    let tables =
        ["word", "position", "token_type"].map(|kind| format!("embeddings.{kind}_embeddings.weight"));
    let names = [tables.to_vec(), weights_and_biases("embeddings", &["LayerNorm"])].concat();
    let mut x = apply(&embed(dtype)?, &[&ids], names);

    let (attend, feed_forward) = (attend(dtype)?, feed_forward(dtype)?);
    for layer in (0..layers).map(|number| format!("encoder.layer.{number}")) {
        let modules = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"];
        x = apply(&attend, &[&x, &mask], weights_and_biases(&format!("{layer}.attention"), &modules));
        let modules = ["intermediate.dense", "output.dense", "output.LayerNorm"];
        x = apply(&feed_forward, &[&x], weights_and_biases(&layer, &modules));
    }

    let embeddings = apply(&pool(dtype)?, &[&x, &mask], Vec::new());
    builder.finish([("embeddings", embeddings)])
}

fn weights_and_biases(prefix: &str, modules: &[&str]) -> Vec<String> {
    modules
        .iter()
        .flat_map(|module| ["weight", "bias"].map(|kind| format!("{prefix}.{module}.{kind}")))
        .collect()
}
