//! What a decoder's step is made of: norms inside products of one row, and updates inside their scatters.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

pub fn norms_in_products(on: &Rig) {
    let parameters = "x: T[1, k], g: T[k], a: T[n, k], b: T[k, n]";
    for body in
        ["(rms_norm(x, g) @ a.T, rms_norm(x, g) @ a[1..].T)", "layer_norm(x, g, g) @ b", "softmax(x) @ b"]
    {
        on.case(parameters, body).of(&[BF16, F32]).fixed([[72, 40], [301, 9]]).check();
    }
    on.case("x: T[2, 1, k], w: T[2, k, n]", "(x - max(x, -1, keepdims = true)) @ w")
        .of(&[I32, F32])
        .data(Data::Small)
        .symbolic([[1, 3], [130, 20], [256, 16]])
        .check();
}

pub fn fused_scatters(on: &Rig) {
    let body = "scatter(-cache, at % 9, stack([k * flip(k, 1), k + 1]), 1)";
    on.case("cache: T[2, 9, 24], at: i32[n], k: T[n, 24]", body)
        .of(&[F16, I32])
        .symbolic([[0], [1], [12]])
        .check();
}
