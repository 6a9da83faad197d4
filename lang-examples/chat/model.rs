//! A Llama-shaped decoder: from some tokens, and the cache of those before them, to the next token.

use lang_examples::Result;
use wavefuse::{Builder, DType, Dim, Graph, Tensor, Value};

use crate::config::Config;

wavefuse::graph! {
    /// `W` is the weights' type. Widening it to `T` costs nothing, so a checkpoint is read as it is stored.
    fn attend<T, W>(
        x: T[n, width], cache: T[2, groups, capacity, d],
        positions: i64[n], cos: T[n, d / 2], sin: T[n, d / 2], epsilon: f32,
        gain: W[width], wq: W[all, width], wk: W[groups * d, width], wv: W[groups * d, width], wo: W[width, all],
    ) -> (x: T[n, width], cache: T[2, groups, capacity, d]) {
        let normed = norm(x, gain, epsilon);
        let q = rotary(heads(normed @ wq.T as T, d), cos, sin);
        let k = rotary(heads(normed @ wk.T as T, d), cos, sin);
        let v = heads(normed @ wv.T as T, d);
        // The caller passes one tensor as the old cache and the new, so only these rows are written.
        let cache = scatter(cache, positions, stack([k, v]), axis = 2);
        let mixed = attention(q, cache[0], cache[1], mask = iota(capacity) <= positions[.., None]);
        (x + mixed.transpose(0, 1).reshape(n, all) @ wo.T as T, cache)
    }

    fn feed_forward<T, W>(
        x: T[n, width], epsilon: f32,
        gain: W[width], gate: W[inner, width], up: W[inner, width], down: W[width, inner],
    ) -> T[n, width] {
        let normed = norm(x, gain, epsilon);
        x + (silu(normed @ gate.T as T) * (normed @ up.T as T)) @ down.T as T
    }

    /// Only the last token's successor is wanted.
    fn choose<T, W>(x: T[n, width], epsilon: f32, gain: W[width], words: W[vocabulary, width]) -> (i64[1], T[1, vocabulary]) {
        let logits = norm(x[n - 1..], gain, epsilon) @ words.T as T;
        (logits.argmax(-1), logits)
    }

    fn norm<T, W>(x: T[n, width], gain: W[width], epsilon: f32) -> T[n, width] {
        let wide = x as f32;
        (wide * rsqrt(mean(wide * wide, -1, keepdims = true) + epsilon)) as T * gain as T
    }

    fn heads(x, d: usize) {
        x.reshape(len(x), -1, d).transpose(0, 1)
    }
}

pub struct Llama<'a> {
    pub config: &'a Config,
    /// The type of the arithmetic and the cache.
    pub dtype: DType,
    pub weight_dtype: DType,
    /// How many tokens the cache has room for.
    pub capacity: usize,
}

impl Llama<'_> {
    /// One layer's keys, then its values.
    pub fn cache_shape(&self) -> [usize; 4] {
        [2, self.config.groups(), self.capacity, self.config.head_width()]
    }

    /// The graph for `count` tokens, which may be a symbol. It takes the tokens, the position of the first and
    /// each layer's cache, and gives what the next run takes in the same order, and then the logits.
    pub fn graph(&self, name: &str, count: Dim) -> Result<Graph> {
        let (&Self { config, dtype, weight_dtype, .. }, builder) = (self, Builder::new(name));
        let (width, inner, epsilon) = (config.hidden_size, config.intermediate_size, config.rms_norm_eps);
        let [all, shared] = [config.num_attention_heads, config.groups()].map(|n| n * config.head_width());
        let weight =
            |name: &str, shape: &[usize]| builder.weight(&format!("{name}.weight"), weight_dtype, shape);

        let tokens = builder.input("tokens", DType::I64, [&count]);
        let start = builder.input("position", DType::I64, ());
        let positions = &start + builder.iota(&count, DType::I64);
        let frequencies = config.frequencies()?;
        let frequencies = builder.constant(Tensor::new(&[frequencies.len()], &frequencies)?);
        let angles = positions.cast(DType::F32).unsqueeze(1) * frequencies;
        let (cos, sin) = (angles.cos().cast(dtype), angles.sin().cast(dtype));

        let words = weight("model.embed_tokens", &[config.vocab_size, width]);
        let mut x = words.gather(&tokens, 0).cast(dtype);
        let (attend, feed_forward) = (attend(dtype, weight_dtype)?, feed_forward(dtype, weight_dtype)?);
        let (epsilon, mut caches) = (builder.full((), epsilon, DType::F32), Vec::new());
        for layer in 0..config.num_hidden_layers {
            let weight = |name: &str, shape: &[usize]| weight(&format!("model.layers.{layer}.{name}"), shape);
            let cache = builder.input(&format!("cache.{layer}"), dtype, self.cache_shape());
            let mut attended = builder.apply(
                &attend,
                [
                    &x,
                    &cache,
                    &positions,
                    &cos,
                    &sin,
                    &epsilon,
                    &weight("input_layernorm", &[width]),
                    &weight("self_attn.q_proj", &[all, width]),
                    &weight("self_attn.k_proj", &[shared, width]),
                    &weight("self_attn.v_proj", &[shared, width]),
                    &weight("self_attn.o_proj", &[width, all]),
                ],
            );
            caches.push((format!("next_cache.{layer}"), attended.remove(1)));
            x = builder
                .apply(
                    &feed_forward,
                    [
                        &attended[0],
                        &epsilon,
                        &weight("post_attention_layernorm", &[width]),
                        &weight("mlp.gate_proj", &[inner, width]),
                        &weight("mlp.up_proj", &[inner, width]),
                        &weight("mlp.down_proj", &[width, inner]),
                    ],
                )
                .remove(0);
        }

        let head =
            if config.tie_word_embeddings { words } else { weight("lm_head", &[config.vocab_size, width]) };
        let chosen: Vec<Value> =
            builder.apply(&choose(dtype, weight_dtype)?, (x, epsilon, weight("model.norm", &[width]), head));
        let state = [("next_token".into(), chosen[0].clone()), ("next_position".into(), start + count)];
        Ok(builder.finish(state.into_iter().chain(caches).chain([("logits".into(), chosen[1].clone())]))?)
    }
}
