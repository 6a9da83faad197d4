//! What the schedules make of real graphs needs no hostcall buffer and fits the registers, on every AMD target.

use rayon::prelude::*;
use wavefuse_ir::Target;
use wavefuse_ir::target::Vendor;

use crate::{faults_of, graph, targets_of};

fn assert_lean(functions: &[&str]) {
    let targets: Vec<_> = targets_of(Vendor::Amd).collect();
    let mut faults = Vec::new();
    for function in functions {
        let graph = graph(function);
        faults.par_extend(
            targets
                .par_iter()
                .flat_map(|&target| faults_of(&graph, target))
                .map(|fault| format!("{}: {fault}", function.split('(').next().unwrap())),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn maps() {
    assert_lean(&[
        "bias_gelu(x: bf16[rows, 3072], b: bf16[3072]) -> bf16[rows, 3072] { gelu(x + b) }",
        "doubles(x: f64[n], y: f64[n]) -> f64[n] { pow(x, y) + sin(x) * erf(y) }",
        "bytes(x: i8[n], y: i8[n]) -> i8[n] { x / y + x * y }",
    ]);
}

/// A large patch takes long to compile, so one chip of each family stands for the others.
#[test]
fn patches_and_shared_tiles() {
    let graph = graph(
        "both(x: f16[128, 28, 28, 192], weight k: f16[192, 1, 7, 7], odd: f16[16, 1265, 2047], planes: f16[n, 192, h, w]) {
            let layer = conv(x.permute(0, 3, 1, 2), k, padding = 3, groups = 192).permute(0, 2, 3, 1);
            (layer, odd.mT, conv(planes, k, padding = 3, groups = 192))
        }",
    );
    let targets =
        ["gfx90c", "gfx942", "gfx1030", "gfx1152", "gfx1201"].map(|name| Target::named(name).unwrap());
    let faults: Vec<_> = targets.par_iter().flat_map(|&target| faults_of(&graph, target)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn long_rows() {
    assert_lean(&[
        "logits(x: f16[rows, 32768]) -> f16[rows, 32768] { softmax(x) }",
        "any_length(x: f32[rows, n]) -> f32[rows, n] { softmax(x) }",
        "residual(x: bf16[rows, 8192], r: bf16[rows, 8192], w: bf16[8192]) -> bf16[rows, 8192] { rms_norm(x + r, w) }",
        "odd(x: f64[rows, 16381], w: f64[16381], b: f64[16381]) -> f64[rows, 16381] { layer_norm(x, w, b) }",
    ]);
}

#[test]
fn scans_and_small_teams() {
    let graph = graph(
        "all(x: f32[m, n], points: f32[p, 8], centres: f32[k, 8]) {
            (cumsum(x, 0), cumsum(x, 1), argmin(sum((points[.., None] - centres) ** 2, -1), 1))
        }",
    );
    let targets = ["gfx90c", "gfx942", "gfx1151"].map(|name| Target::named(name).unwrap());
    let faults: Vec<_> = targets.par_iter().flat_map(|&target| faults_of(&graph, target)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn sorts_and_scatters() {
    assert_lean(&[
        "long(x: f32[4, 50000]) -> i64[4, 50000] { argsort(x) }",
        "best(x: f64[4, 50000]) -> i64[4, 1000] { topk(x, 1000).1 }",
        "sums(x: f64[90000], i: i64[99999], u: f64[99999]) -> f64[90000] { scatter_add(x, i, u) }",
    ]);
}

#[test]
fn gemms() {
    assert_lean(&[
        "square(a: f16[4096, 4096], b: f16[4096, 4096]) -> f16[4096, 4096] { a @ b }",
        "bytes(a: i8[2048, 64], b: i8[64, 8192]) -> i8[2048, 8192] { a @ b }",
    ]);
}
