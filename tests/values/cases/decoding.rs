//! What a decoder's step is made of: norms inside GEMVs of one row, and updates inside their scatters.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

pub fn norms_in_gemms(on: &Rig) {
    let parameters = "x: T[1, k], g: T[k], a: T[n, k], b: T[k, n]";
    for body in
        ["(rms_norm(x, g) @ a.T, rms_norm(x, g) @ a[1..].T)", "layer_norm(x, g, g) @ b", "softmax(x) @ b"]
    {
        on.case(parameters, body).of(&[BF16, F32]).fixed([[72, 40], [301, 9]]).check();
    }
    let signed = "(select(any(x > 8), x, -x) @ w, select(all(x > 1), x, -x) @ w)";
    let case =
        on.case("x: i32[1, 9], w: i32[9, 1]", signed).given("x", &[1., 2., 3., 4., 5., 6., 7., 8., 9.]);
    case.given("w", &[1.0]).gives(&[45.0]).gives(&[-45.0]).check();
    on.case("x: T[2, 1, k], w: T[2, k, n]", "(x - max(x, -1, keepdims = true)) @ w")
        .of(&[I32, F32])
        .data(Data::Small)
        .symbolic([[1, 3], [130, 20], [256, 16]])
        .check();
    let tests = "(x * (any(x > 0) as i32) + (all(x > 0) as i32)) @ w";
    on.case("x: i32[1, 70], w: i32[70, 9]", tests).data(Data::Small).check();
}

pub fn fused_scatters(on: &Rig) {
    let body = "scatter(-cache, at % 9, stack([k * flip(k, 1), k + 1]), 1)";
    on.case("cache: T[2, 9, 24], at: i32[n], k: T[n, 24]", body)
        .of(&[F16, I32])
        .symbolic([[0], [1], [12]])
        .check();
}

pub fn attention_of_few_queries(on: &Rig) {
    let plain = |parameters: &str| on.case(parameters, "softmax(q @ k.mT * 0.125) @ v");
    // As c, d, m, n: whole vectors, odd lengths, more columns than a team holds, and several steps.
    let sizes = [[64, 64, 1, 200], [3, 127, 2, 33], [300, 5, 1, 7], [8, 128, 3, 300]];
    plain("q: T[2, m, d], k: T[2, n, d], v: T[2, n, c]").of(&[BF16, F32]).fixed(sizes).check();
    plain("q: f16[b, 2, 16], k: f16[b, n, 16], v: f16[b, n, 16]").symbolic([[1, 0], [3, 1], [65, 5]]).check();
    let masked = "attention(rotary(q, cos, sin), k, v, mask = iota(70) <= last % 70) + q";
    let parameters =
        "q: T[4, 1, 16], k: T[2, 70, 16], v: T[2, 70, 16], cos: T[1, 8], sin: T[1, 8], last: i64[1, 1]";
    on.case(parameters, masked).of(&[BF16, F32]).check();
    // One key's score, which the epilogue needs too.
    let outlives = "let s = (q @ k.T)[.., 3..4] / 64; softmax(s * b) @ v + s";
    let case = on.case("q: f32[1, 8], k: f32[9, 8], v: f32[40, 5], b: f32[1, 40]", outlives);
    case.data(Data::Small).check();
    // Lanes past the last key read its value, and must not multiply that by their weight of 0.
    let infinite = plain("q: f32[1, 4], k: f32[9, 4], v: f32[9, 1]").given("q", &[0.0]);
    infinite.given("v", &[f64::INFINITY]).gives(&[f64::INFINITY]).check();
}
