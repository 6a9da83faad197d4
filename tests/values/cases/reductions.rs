//! Reductions over every type, any axes and rows of any length, and what is built on them.

use wavefuse::DType::*;

use super::{FLOATS, INTEGERS, LENGTHS};
use crate::harness::{Data, Rig};

pub fn reduction_types(on: &Rig) {
    let body = "(sum(x, 1), min(x, 1), max(x, 1), product(x / 4 + 1, 1))";
    on.case("x: T[40, 67]", body).of(FLOATS).data(Data::Sprinkled).check();
    on.case("x: T[5, 131]", "(sum(x, 1), min(x, 1), max(x, 1), product(x | 1, 1))").of(INTEGERS).check();
    let bytes = on.case("x: u8[300]", "(sum(x), cumsum(x, 0)[-1], product(x[..5]))").given("x", &[200.0]);
    bytes.gives(&[60000.0]).gives(&[60000.0]).gives(&[3.2e11]).check();
    // Unlike `sum`, `einsum` keeps the type.
    on.case("x: T[5, 131]", r#"einsum("ij->i", x)"#).of(&[I8, U16]).check();
    on.case("x: i32[40, 67]", "let x = x % 60 == 0; (any(x, 1), all(!x, 1), sum(x, 1))").check();
    // Only the sign of a zero tells these rows apart.
    on.case("x: f32[9, 70]", "let x = copysign(0.0, x + 1.95); (min(x, 1), max(-x, 1))").check();
}

pub fn reduction_axes(on: &Rig) {
    let body = "(sum(x, 0), sum(x, 1), max(x, 2), sum(x, [0, 2]), min(x, [0, 1], keepdims = true), sum(x))";
    on.case("x: T[a, b, c]", body)
        .of(&[I32])
        .symbolic([
            [0, 2, 3],
            [2, 0, 3],
            [2, 3, 0],
            [1, 1, 1],
            [3, 5, 7],
            [65, 2, 4],
            [2, 257, 3],
            [4, 33, 65],
        ])
        .check();
    on.case("x: T[a, b, c]", body).of(&[F16]).fixed([[5, 33, 24]]).check();
    let body = "(mean(x, 0), variance(x, 0), std(x.T[1..], 0, correction = 1), logsumexp(x, 0))";
    on.case("x: f32[m, n]", body).fixed([[131, 36]]).check();
}

pub fn row_lengths(on: &Rig) {
    // Integers show one lost element in a row of any length; the second use keeps the row on chip.
    let case = || on.case("x: i32[m, n]", "x - sum(x, 1, keepdims = true)");
    case().symbolic(LENGTHS.map(|n| [3, n]).into_iter().chain([[0, 5], [1, 64], [257, 3]])).check();
    case()
        .fixed([[300, 1], [300, 3], [9, 33], [9, 65], [5, 257], [4, 1024], [3, 4099], [2, 32768], [2, 32769]])
        .check();
    on.case("x: u8[m, n]", "x - max(x / 2, 0)").fixed([[3, 300], [65, 16], [1025, 17]]).check();
}

/// A row's last piece is read by few lanes, but its elements may be wanted by all.
pub fn rows_with_their_own_ends(on: &Rig) {
    let body = "let y = x * x[.., -1..] + x[.., ..1] - x[0]; y - sum(y, 1, keepdims = true) as T";
    on.case("x: T[m, n]", body).of(&[I8, I32]).fixed([[1, 5], [1, 17], [1, 65], [3, 9], [3, 257]]).check();
    let body = r#"let y = resize(x, [3, 5], "linear", true); (all(y), y)"#;
    on.case("x: u32[2, 2]", body).data(Data::Small).check();
}

/// Few long rows are split among workgroups.
pub fn long_reductions(on: &Rig) {
    on.case("x: i32[m, n]", "sum(x, 1)").symbolic([[1, 131_071], [1, 131_072], [2, 140_009], [2, 9]]).check();
    on.case("x: i16[m, n]", "sum(x, 0)").symbolic([[50_021, 3], [9, 2]]).fixed([[9001, 16]]).check();
    on.case("x: f32[n]", "softmax(x)").fixed([[140_009]]).check();
}

/// The order of a sum's terms is open, but all who use it must see the same result.
pub fn sums_have_one_value(on: &Rig) {
    let text = "pub fn f(x: f32[64, 8, 8]) {
        let sums = sum(x, 2);
        sum(x * 0 + (sums == max(sums, 1, keepdims = true))[..., None] as f32, 2)
    }";
    let outputs = on.run(text, &[Data::Random.tensor(0, F32, &[64, 8, 8])]);
    for marks in outputs[0].as_slice::<f32>().unwrap().chunks(8) {
        assert_eq!(marks.iter().sum::<f32>(), 8.0, "one row has the greatest sum");
    }
    // These columns are split among workgroups, and two launches need their sums.
    for shape @ [rows, columns] in [[5000, 200], [8000, 128]] {
        let text = format!(
            "pub fn f(x: f32[{rows}, {columns}]) {{ let s = sum(x, 0); max(minimum(x + 1e9, s), 0) == s }}"
        );
        let outputs = on.run(&text, &[Data::Random.tensor(0, F32, &shape)]);
        assert!(outputs[0].bytes().iter().all(|&is_same| is_same == 1));
    }
}

/// An element that is picked from a row equals itself in that row.
pub fn softmax_has_one_value(on: &Rig) {
    let text = "pub fn f(x: f16[8192, 32]) { let p = softmax(x); any(p == take_along_axis(p, argmin(x, 1, keepdims = true), 1), 1) }";
    let outputs = on.run(text, &[Data::Random.tensor(0, F16, &[8192, 32])]);
    assert!(outputs[0].bytes().iter().all(|&is_found| is_found == 1));
}

/// The partial results of all types take turns in shared memory.
pub fn reductions_of_many_types(on: &Rig) {
    let sums = ["f32", "i32", "i64", "u64", "f64"].map(|dtype| format!("sum(x as {dtype}, 0) as f64"));
    on.case("x: u8[100, 256]", &format!("max(x, 0) as f64 + {}", sums.join(" + "))).check();
}

pub fn arg_extremes(on: &Rig) {
    let case = || on.case("x: T[m, n]", "(argmax(x, 1), argmin(x, 0), argmax(x))");
    case().of(&[F16]).data(Data::Sprinkled).symbolic([[1, 1], [7, 3], [33, 65], [2, 1031]]).check();
    case().of(&[I8]).data(Data::Small).fixed([[19, 257]]).check();
}

pub fn softmax_and_norms(on: &Rig) {
    let parameters = "x: T[m, n], gain: T[n], bias: T[n]";
    let body = "(softmax(x * 4), layer_norm(x + 100, gain, bias), rms_norm(x, gain))";
    on.case(parameters, body).symbolic([[0, 4], [4, 0], [3, 2], [5, 65], [2, 1025]]).check();
    on.case(parameters, body).of(&[BF16]).fixed([[6, 384]]).check();
    on.case("x: T[m, n]", "(softmax(x, 0), log_softmax(x))").of(&[F16, F64]).fixed([[37, 12]]).check();
    on.case("x: f32[60, 9]", "softmax(x)").data(Data::Sprinkled).check();
    // Neighbouring rows share a vector here, and each picks from its own.
    let picked = "take_along_axis(log_softmax(x, 1), labels % 5, 1)";
    on.case("x: f32[3, 5, n], labels: i64[3, 1, n]", picked).fixed([[180]]).symbolic([[8], [7]]).check();
    let causal = "let n = iota(n); softmax(select(n[.., None] >= n, x, -inf))";
    on.case("x: f32[2, n, n]", causal).symbolic([[1], [33]]).check();
}

/// NVIDIA's assembler loses a negation that it folds into a minimum or maximum.
pub fn negated_extremes(on: &Rig) {
    let body = "let y = flip(x, 1); (-y, abs(y), min(-y), max(0 - x, 1), min(x * -1, 0), max(abs(x), 1))";
    on.case("x: T[m, n]", body).of(&[I16, I32]).symbolic([[1, 32], [5, 67]]).check();
    let body = "let y = -w; let z = y - max(y, -1, keepdims = true); (z, argmax(z, 0))";
    on.case("weight w: T[3, 3]", body).of(&[I8, I16, I32]).data(Data::Small).check();
}
