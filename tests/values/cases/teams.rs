//! Teams whose size or stride follows the shape: in scans, over whole lines of a matrix, and for many short rows.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

/// Integers show one element that is lost or taken twice. The sizes give teams of each size, and split rows.
pub fn scan_tiles(on: &Rig) {
    let along = [[700, 1], [67, 17], [9, 512], [3, 513], [1100, 600], [2, 8193], [1, 60_001]];
    on.case("x: i32[m, n]", "cumsum(x, 1)").symbolic(along).fixed([[130, 37], [2, 50_001]]).check();
    let across = [[1, 600], [17, 1100], [300, 70], [3000, 17], [30_001, 2], [0, 3]];
    on.case("x: i64[m, n]", "cumsum(x, 0) - x").symbolic(across).fixed([[2100, 17], [9, 700]]).check();
    let case = || on.case("x: T[m, n]", "(cummax(x, 1), cummin(x, 0))").of(&[F64]);
    case().data(Data::Sprinkled).fixed([[40, 1500]]).check();
    // Most of these factors have the largest significand, whose product a tile must not let overflow.
    on.case("x: f64[n]", "cumprod(x, 0)").given("x", &[1.4999, 1.4999, 0.4445]).symbolic([[20_001]]).check();
}

/// A line of the matrix is a number of vectors that is no power of two.
pub fn teams_over_whole_lines(on: &Rig) {
    let body = "(sum(x, 1), argmax(x, 1), x - min(x, 1, keepdims = true))";
    on.case("x: i32[a, b, 92]", body).symbolic([[1, 3], [9, 70], [2, 3001]]).check();
    // With a line of symbolic length, its lanes and those of a team follow the sizes too.
    let sizes =
        [[2, 5000, 1], [3, 40, 3], [1, 2001, 7], [2, 300, 65], [1, 17, 200], [2, 90, 24], [1, 600, 520]];
    on.case("x: T[a, b, c]", body).of(&[I16]).symbolic(sizes).fixed([[2, 333, 131]]).check();
    on.case("x: T[a, b, 24]", "(variance(x, 1), argmin(x, 1))").of(&[BF16, F64]).fixed([[2, 4100]]).check();
    on.case("x: f32[7, 1500, 20]", "(max(x, 1), sum(x, 1))").data(Data::Sprinkled).check();
}

/// Several lines of odd length make whole vectors. The lines that are then left over hold the only extremes here.
pub fn ragged_lines(on: &Rig) {
    let body = "let y = x + iota(m)[.., None] as T; (sum(y, 0), argmax(y / 2, 0), variance(y as f32, 0))";
    let sizes = [[2051, 3], [263, 131], [520, 7], [9, 5]];
    on.case("x: T[m, n]", body).of(&[I16]).data(Data::Small).symbolic(sizes).fixed([[4101, 5]]).check();
    // The channels of a batch norm, whose images are long runs but no whole vectors.
    let body = "x - max(x, [0, 2], keepdims = true) + sum(x, [0, 2], keepdims = true) as i16";
    on.case("x: i16[n, 8, s]", body).symbolic([[40, 361], [3, 361]]).fixed([[150, 225]]).check();
}

/// With enough rows to fill the device, a team is smaller than a wave, or is one lane.
pub fn small_teams(on: &Rig) {
    let body = "(argmax(x, 1), variance(x, 1))";
    on.case("x: f32[m, n]", body).symbolic([[600, 133], [600, 260]]).fixed([[600, 301]]).check();
    let nearest = "argmin(sum((x[.., None] - centres) * (x[.., None] - centres), -1), 1)";
    on.case("x: i32[n, 2], centres: i32[k, 2]", nearest).data(Data::Small).symbolic([[19, 40_001]]).check();
}

/// The extremes of f64 are found by comparing, which by itself would lose a NaN and the sign of a zero.
pub fn extremes_of_doubles(on: &Rig) {
    let case = || on.case("x: f64[4, 40]", "(1 / max(x, 1), 1 / min(x, 1), 1 / max(x, 0), 1 / min(x, 0))");
    for elements in [&[-0.0, 0.0, -0.0][..], &[-0.0, -1.0, -0.0], &[0.0, 1.0, 0.0], &[1.0, f64::NAN, 2.0]] {
        case().given("x", elements).check();
    }
}
