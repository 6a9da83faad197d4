wavefuse_macros::graph! {
    pub fn mlp(x: f16[batch, 768], w: f16[3072, 768]) -> f16[batch, 3072] {
        gelu(x @ w)
    }
}

wavefuse_macros::graph! {
    pub fn biased<T>(x: T[batch, 768], b: T[3072]) -> T[batch, 768] {
        x + b
    }
}

wavefuse_macros::graph! {
    pub fn differences(x: f32[n]) -> f32[n] {
        x[1..] - x[..-1]
    }
}

fn main() {}
