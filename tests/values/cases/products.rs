//! Matrix products: every type, sizes around the tiles, and the forms that fuse or are rewritten.

use wavefuse::DType::*;

use super::{FLOATS, INTEGERS};
use crate::harness::{Data, Rig};

const MATRICES: &str = "a: T[m, k], b: T[k, n]";

pub fn product_types(on: &Rig) {
    on.case(MATRICES, "a @ b").of(&[FLOATS, INTEGERS].concat()).fixed([[19, 17, 33]]).check();
    on.case(MATRICES, "a @ b").of(&[F16, F32]).data(Data::Sprinkled).fixed([[9, 35, 18]]).check();
    on.case("a: i8[20, 40], b: i8[40, 12]", "a as i32 @ b as i32").check();
}

pub fn product_sizes(on: &Rig) {
    // As k, m, n.
    let empty = [[0, 3, 2], [3, 0, 2], [3, 2, 0]];
    let sizes = [
        [1, 1, 1],
        [7, 3, 5],
        [8, 16, 16],
        [9, 17, 15],
        [16, 64, 64],
        [17, 65, 33],
        [33, 31, 129],
        [257, 1, 67],
    ];
    on.case(MATRICES, "a @ b").of(&[F16, F32, I32]).symbolic(empty.into_iter().chain(sizes)).check();
    on.case(MATRICES, "a @ b")
        .of(&[BF16])
        .fixed([[1, 5, 3], [8, 1, 16], [32, 32, 32], [131, 65, 1], [48, 65, 129]])
        .check();
    // Wider tiles are used once there are enough of them, which a batch gives at little cost.
    on.case("a: T[32, m, k], b: T[32, k, n]", "a @ b")
        .data(Data::Small)
        .fixed([[17, 65, 65], [9, 129, 132]])
        .check();
}

pub fn product_forms(on: &Rig) {
    let body = "(a @ b.T, b @ c.T.reshape(k, m), c.T @ a, a @ v, v @ b.T, v @ v)";
    on.case("a: T[m, k], b: T[n, k], c: T[m, k], v: T[k]", body).of(&[F16]).fixed([[24, 19, 35]]).check();
    let body = "(x @ w, x @ y.mT, w.T @ y.mT, x[.., None] @ y.mT)";
    on.case("x: f32[b, n, 12], y: f32[b, 5, 12], w: f32[12, 20]", body)
        .symbolic([[0, 2], [2, 0], [1, 1], [3, 23]])
        .check();
    let parameters = "x: T[n, 40], weight w: T[36, 40], weight bias: T[36], residual: T[n, 36]";
    let body = "let y = relu(x) @ w.T + bias; (y, (silu(y) * residual) as f32, (y > 0).T)";
    on.case(parameters, body).of(&[BF16]).symbolic([[1], [67]]).check();
    let attention = "softmax(q @ k.mT / sqrt(16.0)) @ v";
    on.case("q: f32[2, m, 16], k: f32[2, n, 16], v: f32[2, n, 16]", attention)
        .symbolic([[1, 70], [19, 5]])
        .check();
}

pub fn rewritten_products(on: &Rig) {
    let parameters = "x: T[2, 300], weight w: T[300, 260], a: T[300, 3], b: T[3, 260]";
    let reports = on.case(parameters, "x @ (w + 0.5 * (a @ b))").of(&[F16, F32]).regrouped().check();
    assert!(
        reports.iter().all(|report| report.gemms.len() == if on.is_plain() { 2 } else { 3 }),
        "{reports:?}"
    );
    let parameters = "x: f32[n, 12], weight w: f32[12, 9], weight u: f32[9, 5], weight s: f32[5], v: f32[5]";
    on.case(parameters, "(x @ w @ u + s) * s @ v").symbolic([[0], [21]]).regrouped().check();
    // Scaled in f16, these weights would be infinite, and 0.
    let case = on.case("x: f16[1, 2], weight w: f16[2, 2]", "x @ w * [1024, 0.0009765625]");
    case.given("x", &[0.0009765625, 4096.0])
        .given("w", &[4096.0, 0.0, 0.0, 2_f64.powi(-20)])
        .gives(&[4096.0, 2_f64.powi(-18)])
        .check();
}
