//! Running totals and sorting, over every type, any axis and rows of any length.

use wavefuse::DType::*;

use super::LENGTHS;
use crate::harness::{Data, Rig};

pub fn scans(on: &Rig) {
    let body = "(cumsum(x, 1), cumprod(x / 4 + 1, 1), cummax(x, 0), cummin(x, 1))";
    on.case("x: T[20, 67]", body).of(&[F16, F64]).data(Data::Sprinkled).check();
    on.case("x: T[16, 36]", body).of(&[I8, U64]).check();
    on.case("x: bool[5, 70]", "(cumsum(x, 1), cummax(x & flip(x), 1))").check();
    // A running total in f16 would stick at 1024.
    on.case("x: f16[6000]", "cumsum(x, 0)[-1]").given("x", &[0.5]).gives(&[3000.0]).check();
    let body = "(cumsum(x, 0, exclusive = true), cumprod(x, 0, reverse = true))";
    on.case("x: i32[3]", body).given("x", &[2., 3., 4.]).gives(&[0., 2., 5.]).gives(&[24., 12., 4.]).check();
}

pub fn scan_sizes(on: &Rig) {
    on.case("x: i32[2, 2]", "cumsum(x, 1)").given("x", &[1., 2., 3., 4.]).gives(&[1., 3., 3., 7.]).check();
    on.case("x: i32[n]", "cumsum(x, 0)").fixed([[2], [3], [4], [6], [8]]).check();
    let sizes = LENGTHS.map(|n| [3, n]).into_iter().chain([[0, 5], [257, 3], [1, 270_001]]);
    on.case("x: i32[m, n]", "cumsum(x * 3, 1) + x").symbolic(sizes).fixed([[300, 3], [2, 33_000]]).check();
    let case = on.case("x: i32[a, n, b]", "cumsum(x, 1)");
    case.symbolic([[2, 5, 70], [1, 3, 9001], [3, 0, 2]]).fixed([[2, 32, 130]]).check();
}

pub fn sorts(on: &Rig) {
    let body = "(argsort(x), argsort(x, descending = true))";
    on.case("x: T[2, 300]", body).of(&[BF16, F64, I8, U64, Bool]).data(Data::Special).check();
    on.case("x: f32[7, 5]", "(sort(x, 0), argsort(-x) + 1)").data(Data::Sprinkled).check();
    let data = [1.0, f64::NAN, -0.0, 3.0, 0.0, 3.0];
    let case =
        on.case("x: f32[6]", "(argsort(x), topk(x, 3).1, topk(x, 2, largest = false).1)").given("x", &data);
    case.gives(&[2., 4., 0., 3., 5., 1.]).gives(&[1., 3., 5.]).gives(&[2., 4.]).check();
}

pub fn sort_sizes(on: &Rig) {
    let sizes = LENGTHS.map(|n| [2, n]).into_iter().chain([[0, 5], [3, 512], [1, 513]]);
    on.case("x: i32[m, n]", "argsort(x % 50)").symbolic(sizes).fixed([[70, 3], [1, 2500]]).check();
    // The bound on this length is past 64 bits.
    let flat = on.case("x: i8[m, n]", "argsort(flatten(x))").given("x", &[3., 1., 4., 2.]);
    flat.symbolic([[2, 2]]).gives(&[1., 3., 0., 2.]).check();
    on.case("x: f32[n, 3]", "topk(x, 4, axis = 0)").symbolic([[4], [700]]).check();
}

pub fn sorts_on_chip(on: &Rig) {
    let body = "(argsort(x), sort(x, descending = true))";
    on.case("x: T[m, n]", body).of(&[F16, F32, I64]).data(Data::Sprinkled).fixed([[3, 1000]]).check();
    on.case("x: f32[m, n]", "sort(x * 2) + 1").data(Data::Special).fixed([[1, 8192], [700, 24]]).check();
    on.case("x: i16[2, n, 5]", "sort(x, 1)").symbolic([[17], [130], [4096]]).check();
}

pub fn long_sorts(on: &Rig) {
    let case = |body| on.case("x: T[m, n]", body).data(Data::Sprinkled);
    // The last size has so many tiles that their running totals take a launch.
    case("(argsort(x), sort(x))").symbolic([[2, 4097], [1, 140_000]]).check();
    case("sort(x, descending = true)").of(&[BF16, F64, I8]).fixed([[2, 8200]]).check();
    on.case("x: i32[9000, 2]", "argsort(x, 0)").data(Data::Small).check();
}

pub fn sorted_values_alone(on: &Rig) {
    // A reciprocal shows the order of the zeros.
    let body = "(1 / sort(x), 1 / sort(-x, descending = true))";
    let zeros = [0.0, -0.0, -0.0, 1e-45, f64::NAN, f64::INFINITY, 0.0, -1e-45, f64::NEG_INFINITY, 0.0, 2.0];
    on.case("x: T[2, n]", body).of(&[F32, F64]).given("x", &zeros).fixed([[50], [9000]]).check();
    let case = on.case("x: T[m, n]", "(sort(x), topk(x / 3, 3).0)").data(Data::Special);
    case.of(&[I16, U32, I64]).symbolic([[3, 700], [1, 5000]]).check();
}

pub fn first_few_in_order(on: &Rig) {
    let case = |body| on.case("x: T[m, n]", body).data(Data::Sprinkled);
    case("topk(x, 2)").of(&[BF16, F32]).fixed([[300, 8], [37, 60]]).check();
    case("topk(x, 5, largest = false)").symbolic([[1, 5], [70, 33], [9, 9000], [1, 20_000]]).check();
    case("topk(x, 1, axis = 0)").of(&[U64]).fixed([[700, 3]]).check();
    on.case("x: i8[3, 1000]", "topk(x, 16)").data(Data::Small).check();
}

pub fn selections(on: &Rig) {
    let case = |body| on.case("x: T[m, n]", body).data(Data::Sprinkled);
    // A last tile of 3 elements has too few candidates, and the longest row takes three rounds.
    case("topk(x, 600)").symbolic([[2, 600], [2, 1025], [1, 8195], [1, 120_000]]).check();
    case("topk(x, 4096)").symbolic([[1, 4096], [1, 20_000]]).check();
    case("topk(x, 40, largest = false)").of(&[F16, F64, I32]).fixed([[2, 30_000]]).check();
    // Nearly all of these are ties, which their positions decide.
    on.case("x: T[3, 700]", "topk(x, 100)").of(&[F32, I64, Bool]).data(Data::Small).check();
    on.case("x: f32[n], y: f32[k]", "topk(x, k)").symbolic([[0, 5], [30, 2000], [1500, 2000]]).check();
}

pub fn selections_by_threshold(on: &Rig) {
    // The threshold has many ties in the first, and in the second it is the greatest key, which padding has too.
    on.case("x: f16[3, n]", "topk(x, 5000)").data(Data::Sprinkled).symbolic([[175_001]]).check();
    let nearly_all_least = "topk(where(iota(530000) % 200 == 0, x, 0), 4200)";
    on.case("x: u8[530000]", nearly_all_least).check();
    on.case("x: T[2, 262144]", "topk(x, 4097, largest = false).0").of(&[F64]).data(Data::Sprinkled).check();
}

pub fn sliced_sorts(on: &Rig) {
    for body in [
        "sort(x)[.., ..20]",
        "argsort(x)[.., 0]",
        "sum(sort(x, descending = true)[.., ..9], 1)",
        "let (best, at) = topk(x * 2, 3); (softmax(best), flatten(at) + 1, at[.., .., None] == iota(4))",
    ] {
        let whole = on.case("x: f32[2, 20000]", "argsort(x)").check().remove(0).launches;
        let sliced = on.case("x: f32[2, 20000]", body).check().remove(0).launches;
        assert!(sliced < whole || on.is_plain(), "`{body}` takes {sliced} launches, and a sort {whole}");
    }
    on.case("x: f32[5, 40]", "(argsort(x)[.., 2..6], sort(-x)[.., -3..], argsort(x * x)[..2])").check();
}
