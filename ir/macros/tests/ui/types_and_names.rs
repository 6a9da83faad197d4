wavefuse_macros::graph! {
    pub fn scaled(x: f16[n], scale: f32) -> f16[n] {
        x * scale
    }
}

wavefuse_macros::graph! {
    pub fn probabilities(x: f32[n]) -> f32[n] {
        x.sofmax(-1)
    }
}

wavefuse_macros::graph! {
    pub fn unfinished(x: f32[n]) -> f32[n] {
        let y = x * 2.0
        y
    }
}

fn main() {}
