//! GEMMs: every type, sizes around the tiles, and the forms that fuse or are rewritten.

use wavefuse::DType::*;
use wavefuse::Report;

use super::{FLOATS, INTEGERS};
use crate::harness::{Data, Rig};

const MATRICES: &str = "a: T[m, k], b: T[k, n]";

pub fn gemm_types(on: &Rig) {
    on.case(MATRICES, "a @ b").of(&[FLOATS, INTEGERS].concat()).fixed([[19, 17, 33]]).check();
    on.case(MATRICES, "a @ b").of(&[F16, F32]).data(Data::Sprinkled).fixed([[9, 35, 18]]).check();
    on.case("a: i8[20, 40], b: i8[40, 12]", "a as i32 @ b as i32").check();
}

pub fn gemm_sizes(on: &Rig) {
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
}

/// Asserts that a GPU ran a route whose name has this part.
pub fn assert_route(reports: Vec<Report>, part: &str) {
    let on_gpu = reports.iter().filter(|report| !report.isa.starts_with("cpu"));
    let routes = Vec::from_iter(on_gpu.flat_map(|report| &report.gemms).map(|gemm| &gemm.solution));
    assert!(routes.is_empty() || routes.iter().any(|route| route.contains(part)), "{routes:?} lack {part}");
}

/// A run with symbolic sizes works out whether it splits the depth, and how often.
pub fn split_depths(on: &Rig) {
    let case = on.case("x: f16[m, 4104], w: f16[24, 4104], bias: f16[24]", "relu(x @ w.T + bias)");
    let reports = case.data(Data::Small).symbolic([[0], [17], [300]]).every_route().check();
    let own =
        Vec::from_iter(reports.iter().filter(|report| report.gemms.iter().any(|it| it.route == "wavefuse")));
    assert!(on.is_cpu() || own.iter().any(|report| report.launches == 2), "{reports:?}");
    let case = on.case("x: f32[k, 20], y: f32[k, 9]", "x.T @ y").data(Data::Small);
    case.symbolic([[0], [5], [9001], [70001]]).fixed([[70001]]).every_route().check();
}

pub fn many_small_matrices(on: &Rig) {
    let case = || on.case("a: T[b, m, k], c: T[b, k, n]", "a @ c").every_route();
    // As b, k, m, n.
    assert_route(case().of(&[F16, F64, I32]).fixed([[300, 8, 4, 3], [200, 5, 7, 12]]).check(), "lanes");
    assert_route(case().of(&[F32]).data(Data::Sprinkled).fixed([[300, 3, 5, 7]]).check(), "lanes");
    let parameters = "a: T[b, 6, 12], c: T[b, n, 6], bias: T[n]";
    let case = on.case(parameters, "relu(abs(a).mT @ c.mT + bias)").of(&[BF16]).every_route();
    assert_route(case.symbolic([[0, 3], [70, 1], [33, 10]]).check(), "lanes");
}

/// Sizes at which each tiling is due, with each side of an operand in memory.
pub fn gemm_tilings(on: &Rig) {
    let both = "let t = a as W; (t @ b as W, t @ c.T as W, d.T as W @ b as W)";
    for (narrow, wide) in [(F16, F16), (BF16, F32), (I8, I32), (F32, F32), (F64, F64)] {
        let body = both.replace('W', wide.name());
        let case = || on.case("a: T[m, k], b: T[k, n], c: T[n, k], d: T[k, m]", &body).of(&[narrow]);
        case().fixed([[144, 48, 80], [70, 13, 35]]).check();
    }
    // A batch gives enough tiles at little cost.
    let batched = |count: usize| {
        on.case(&format!("a: T[{count}, m, k], b: T[{count}, k, n]"), "a @ b").data(Data::Small).every_route()
    };
    let reports = batched(2).of(&[F16]).symbolic([[40, 129, 72]]).check();
    // With symbolic sizes, a Vega has the registers for half of the largest tile.
    let is_vega = ["gfx900", "gfx906", "gfx90c", "gfx9-generic"].contains(&reports[0].isa.as_str());
    assert_route(reports, if is_vega { "128x64" } else { "128x128" });
    assert_route(batched(2).of(&[BF16, F32]).symbolic([[24, 65, 65]]).check(), "64x64");
    // Tiles are cut down to what the extents need.
    let case = on.case("a: f16[b, 88, 136], c: f16[b, 136, 72]", "a @ c").data(Data::Small);
    assert_route(case.symbolic([[2]]).every_route().check(), "96x");
    let plain = || on.case(MATRICES, "a @ b + 1").of(&[F16, F32]).data(Data::Small).every_route();
    assert_route(plain().fixed([[16001, 17, 24], [16000, 9, 16]]).check(), "/");
    let deep_row = on.case(MATRICES, "a @ b + 1").of(&[F16, F32]).data(Data::Small);
    let deep_row = deep_row.fixed([[40000, 1, 8]]).check();
    assert!(
        deep_row.iter().all(|report| report.isa.starts_with("cpu") || report.launches == 2),
        "{deep_row:?}"
    );
    assert_route(plain().fixed([[300, 1, 136], [33, 2, 7]]).check(), "-row");
    assert_route(plain().fixed([[264, 70, 3]]).check(), "-column");
}

pub fn sibling_gemms(on: &Rig) {
    let parameters =
        "x: T[m, 48], weight u: T[48, 40], weight v: T[48, 40], weight w: T[40, 48], weight b: T[40]";
    for body in [
        "silu(x @ u) * (x @ v)",
        "(x @ u + b, x @ v, relu(x @ w.T))",
        "(x @ u[.., ..8], x @ w.T + b, x @ v[.., 3..11] * 2)",
    ] {
        let reports = on.case(parameters, body).of(&[F16, F32]).symbolic([[1], [9], [70]]).check();
        assert!(
            reports.iter().all(|report| report.isa.starts_with("cpu") || report.launches == 1),
            "{reports:?}"
        );
    }
}

pub fn gemm_forms(on: &Rig) {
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

pub fn rewritten_gemms(on: &Rig) {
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
