//! Each way in which the reduce schedule lays rows over lanes: held at any length, tiled, and taken apart.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

/// The size of a team follows the length of its row, so these lie on either side of each change of size or kernel.
pub fn held_rows_of_any_length(on: &Rig) {
    let lengths =
        [1, 8, 9, 16, 17, 36, 255, 256, 257, 516, 1031, 2052, 4096, 4097, 8196, 16_383, 16_384, 16_385];
    let case = on.case("x: i32[m, n]", "(x - sum(x, 1, keepdims = true), max(x, 1))");
    case.symbolic(lengths.map(|n| [3, n]).into_iter().chain([[1100, 3], [70, 33]])).check();
    let sizes = [[5, 7], [600, 13], [140, 49], [37, 77], [9, 64], [3, 513], [2, 8200]];
    on.case("x: f16[m, n], gain: f16[n]", "layer_norm(x + 9, gain)").symbolic(sizes).check();
    on.case("x: T[m, n]", "softmax(x)").of(&[BF16]).fixed([[3, 1001], [2, 4099]]).check();
}

/// Short rows whose length is no multiple of a vector pass through shared memory. The last tile is short.
pub fn tiled_rows(on: &Rig) {
    let body = "(x - sum(x * y, 1, keepdims = true) as T, x == max(x, 1, keepdims = true), min(y, 1))";
    on.case("x: T[m, 3], y: T[m, 3]", body).of(&[I8, I64]).symbolic([[0], [1], [5], [2051]]).check();
    on.case("x: T[m, 49], y: T[m, 49]", body).of(&[I16]).symbolic([[1], [131]]).fixed([[4101]]).check();
    on.case("x: T[m, 10]", "softmax(x)").of(&[F16, F32]).data(Data::Sprinkled).symbolic([[517]]).check();
    on.case("x: bool[m, 21]", "x ^ all(x[.., ..2], 1, keepdims = true) ^ any(x, 1, keepdims = true)")
        .symbolic([[259]])
        .check();
    let picked = "take_along_axis(log_softmax(x), labels % 10, 1)";
    on.case("x: f32[m, 10], labels: i64[m, 1]", picked).symbolic([[300]]).check();
    // Rows of whole vectors need no tile, but a team takes several.
    on.case("x: i32[m, 16]", "x - sum(x, 1, keepdims = true)").symbolic([[1], [333]]).check();
}

pub fn group_norms_with_channels_last(on: &Rig) {
    let norm = "silu(group_norm(x.permute(0, 3, 1, 2), 4, gain, bias)).permute(0, 2, 3, 1)";
    let case = |channels: usize| {
        on.case(&format!("x: T[n, h, w, {channels}], gain: T[{channels}], bias: T[{channels}]"), norm)
    };
    let sizes = [[1, 1, 1], [3, 0, 2], [3, 2, 5], [41, 1, 43]];
    let reports = case(40).of(&[F16]).symbolic(sizes).fixed([[8, 3, 8], [70, 1, 61]]).check();
    assert!(on.is_plain() || reports.iter().all(|report| report.launches <= 3));
    case(16).of(&[BF16]).fixed([[96, 2, 97]]).check();
    case(12).fixed([[83, 1, 81]]).check();
}

/// Integers show one element that is lost or taken twice.
pub fn interleaved_rows(on: &Rig) {
    let body = "let y = x - sum(x, [1, 3], keepdims = true); y * max(y, [1, 3], keepdims = true)";
    let sizes = [[2, 0, 3, 2], [1, 70, 1, 1], [2, 9000, 4, 3], [1, 3001, 3, 8], [1, 300, 2, 70]];
    on.case("x: i32[a, b, c, d]", body).symbolic(sizes).fixed([[2, 5000, 6, 6]]).check();
    let body = "(sum(x, [0, 2]), argmax(x.permute(1, 2, 0).reshape(b, a * c), 1))";
    on.case("x: i8[a, b, c]", body).fixed([[2500, 16, 7], [4100, 8, 4]]).check();
    // Several lines of a narrow matrix are one line of whole vectors.
    let body = "(x - max(x, 1, keepdims = true), argmin(x, 1))";
    on.case("x: i16[a, b, 3]", body).symbolic([[2, 4104], [1, 515]]).fixed([[2, 30_000]]).check();
    let joined = "let x = concat([x, y], 2).reshape(2, 5000, 4, 6); x - max(x, [1, 3], keepdims = true)";
    on.case("x: i32[2, 5000, 16], y: i32[2, 5000, 8]", joined).check();
}

/// Equal extremes and NaNs lie in several lanes, rounds and parts, and the first must win.
pub fn first_positions(on: &Rig) {
    let case = || on.case("x: T[m, n]", "(argmax(x, 1), argmin(x, 1), argmax(x, 0), max(x, 1))");
    let sizes = [[3, 20_001], [1, 140_000], [9000, 8]];
    case().of(&[BF16]).data(Data::Small).symbolic(sizes).check();
    case().data(Data::Sprinkled).fixed([[2, 17_000]]).check();
    case().given("x", &[f64::NEG_INFINITY]).fixed([[2, 17_000]]).check();
    let rising = "argmax(iota(n) / 3 + x % 1)";
    on.case("x: i64[n]", rising).symbolic([[2], [70_001]]).check();
}

/// The backward pass of a norm reduces its input along both axes, and on a GPU reads it once.
pub fn both_axes(on: &Rig) {
    let backward = "let x = x as f32; let dy = dy as f32;
        let scale = rsqrt(variance(x, -1, keepdims = true) + 1e-5);
        let unit = (x - mean(x, -1, keepdims = true)) * scale;
        let g = dy * gain as f32;
        let dx = (g - mean(g, -1, keepdims = true) - unit * mean(g * unit, -1, keepdims = true)) * scale;
        (dx as T, sum(dy * unit, 0) as T, sum(dy, 0))";
    let case = on.case("x: T[m, 72], dy: T[m, 72], gain: T[72]", backward).of(&[F16]);
    let reports = case.symbolic([[0], [1], [70], [1301]]).check();
    assert!(on.is_plain() || reports.iter().all(|report| report.launches <= 2));
    // With a width that only a run knows, the second kernel works out for itself what it needs of the first.
    on.case("x: T[m, n], dy: T[m, n], gain: T[n]", backward).symbolic([[37, 24]]).check();
    let body =
        "(x - max(x, 1, keepdims = true), sum(x * max(x, 1, keepdims = true), 0), min(x, 0), sum(x, 1))";
    on.case("x: i32[m, 2052]", body).symbolic([[3], [75]]).check();
    on.case("x: i64[m, n]", body).fixed([[67, 67], [700, 10]]).check();
}

/// An output that waits for no reduction is written as the row is first read.
pub fn early_outputs(on: &Rig) {
    let body = "let y = x * 3; (y, sum(y, 1), y - max(y, 1, keepdims = true))";
    on.case("x: i32[a, b, c]", body).symbolic([[2, 3, 5], [1, 9001, 4], [2, 4100, 3]]).check();
    on.case("x: i32[m, n]", "let y = x * 3; (y, sum(y, 1))").symbolic([[2, 70_001], [300, 4100]]).check();
}

/// Each channel has partials of its own, so many that a lane takes vectors of half the width.
pub fn batch_norms_in_training(on: &Rig) {
    let body = "relu(batch_norm(x, mean(x, [0, 2]), variance(x, [0, 2]), gain))";
    let channels_last = format!("let x = x.permute(0, 2, 1); {body}.permute(0, 2, 1)");
    on.case("x: f16[n, 301, 24], gain: f16[24]", &channels_last).symbolic([[1], [23]]).check();
    on.case("x: f16[n, 8, 49], gain: f16[8]", body).fixed([[70], [1400]]).check();
}
