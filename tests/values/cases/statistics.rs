//! Chains of reductions that take one pass, and sums over all pairs, whose rows share their work.

use wavefuse::DType::*;
use wavefuse::Tensor;

use crate::harness::{Data, Rig};

const INF: f64 = f64::INFINITY;

pub fn one_pass_variance(on: &Rig) {
    let sizes = [[0, 3], [1, 4], [7, 5], [130, 8], [2051, 68]];
    on.case("x: T[m, n]", "variance(x + 1000, 0)").of(&[F32, F64]).symbolic(sizes).check();
    on.case("x: T[m, n]", "std(x, 1)").of(&[F16]).symbolic([[3, 1], [3, 1001], [1, 140_009]]).check();
    on.case("x: f32[m, n]", "variance(x, 0)").data(Data::Sprinkled).symbolic([[19, 40]]).check();
    // The squares are measured from something other than the mean.
    on.case("x: f32[m, n]", "sum((x - sum(x, 1, keepdims = true)) ** 2, 1)")
        .symbolic([[2, 0], [3, 77]])
        .check();
}

/// Sums of squares less a square of sums would lose every digit of the first, and a pivot at the first element
/// most of the second.
pub fn variance_of_a_large_mean(on: &Rig) {
    let spread = [-1.0, 1.0, 1.0, -1.0, 0.5, 0.5, -0.5, -0.5].map(|x| [x + 4096.0; 4]).concat();
    let far_first = [vec![0.0; 4], vec![1000.1; 4 * 65535]].concat();
    for elements in [spread, far_first] {
        on.case("x: f32[m, 4]", "variance(x, 0)").given("x", &elements).symbolic([[512], [65536]]).check();
    }

    // So many columns that a GPU does not split them. Column `c` is 4096 and then, in turn, `c % 7` more and less.
    let (rows, columns) = (2103, 3584);
    let side = |row: usize| if row == 0 { 0.0 } else { 1.0 - (row % 2 * 2) as f32 };
    let x = Vec::from_iter((0..rows * columns).map(|at| 4096.0 + side(at / columns) * (at % 7) as f32));
    let text = format!("pub fn f(x: f32[{rows}, {columns}]) {{ variance(x, 0) }}");
    let outputs = on.run(&text, &[Tensor::new(&[rows, columns], &x).unwrap()]);
    for (column, &found) in outputs[0].as_slice::<f32>().unwrap().iter().enumerate() {
        let right = (column % 7).pow(2) as f32 * 2102.0 / 2103.0;
        assert!((found - right).abs() <= 1e-4 * right, "column {column} has {found}, not {right}");
    }
}

/// The corrections of the one pass must not leave a sum of squares below 0.
pub fn squares_of_equal_elements(on: &Rig) {
    let text = "pub fn f(x: f32[m, n]) {
        let (mean, peak) = (mean(x, 1, keepdims = true), max(x, 1, keepdims = true));
        let (d, e) = (x - mean, x - peak);
        (sum(d * d, 1), mean[.., 0] * 0 + sum(e * e, 1))
    }";
    let model = on.compile(text);
    for (rows, columns, scale) in [(300, 30, 1e-16), (8, 20_003, 80.0)] {
        let x = (0..rows * columns).map(|at| scale * (0.5 + (at / columns) as f32 / 301.0));
        let outputs = model.run([&Tensor::new(&[rows, columns], &Vec::from_iter(x)).unwrap()]).unwrap();
        for &sum in outputs.iter().flat_map(|output| output.as_slice::<f32>().unwrap()) {
            assert!((0.0..=1e-8 * scale * scale * columns as f32).contains(&sum), "{sum} for {scale}");
        }
    }
}

pub fn one_pass_softmax(on: &Rig) {
    let steep = on.case("x: T[m, n]", "(softmax(x * 30), logsumexp(x * 30, 1))");
    steep.symbolic([[2, 0], [3, 1], [3, 515], [2, 4099], [1, 131_073]]).check();
    let case = || on.case("x: T[m, n]", "(softmax(x), logsumexp(x, 1))");
    let logarithms = || on.case("x: T[m, n]", "log_softmax(x)");
    logarithms().data(Data::Small).symbolic([[2, 0], [7, 5], [2, 2051], [1, 17_000]]).check();
    logarithms().data(Data::Sprinkled).symbolic([[40, 12]]).check();
    case().data(Data::Sprinkled).symbolic([[40, 12]]).check();
    // With six columns, each line is a row.
    let masked = [[-INF; 6], [-INF, -INF, -INF, -INF, -INF, 3.0], [-3e38, -1e38, -3e38, -INF, -2e38, -1e38]];
    let unbounded = [1.0, INF, -INF, 2.0, 3e38, INF];
    for case in [case(), logarithms()] {
        case.given("x", &[&masked.concat()[..], &unbounded].concat()).symbolic([[4, 6]]).check();
    }
    case().given("x", &[&[-INF; 2000][..], &[0.5, -1.0]].concat()).symbolic([[3, 1026]]).check();
    on.case("x: T[m, n]", "softmax(x, 0)").of(&[BF16, F64]).symbolic([[300, 8], [5, 3]]).check();
    on.case("x: T[m, n]", "softmax(x * 4)").of(&[BF16]).fixed([[2, 20_008], [2, 32_000]]).check();
    on.case("x: T[m, n], gain: T[n]", "layer_norm(x, gain)").of(&[F16]).fixed([[9, 1000]]).check();
    on.case("x: T[m, n]", "softmax(x, 0)").of(&[F16]).fixed([[200, 136]]).check();
}

pub fn cross_entropy(on: &Rig) {
    let body = "-take_along_axis(log_softmax(x as f32), labels[.., None] % n, 1)";
    let reports =
        on.case("x: f16[m, n], labels: i64[m]", body).symbolic([[1, 1], [5, 1031]]).fixed([[9, 64]]).check();
    assert!(on.is_plain() || reports.iter().all(|report| report.launches == 1));
    let outside = on.case("x: f32[3, 64], labels: i64[3, 1]", "take_along_axis(softmax(x), labels, 1)");
    outside.given("labels", &[0.0, 64.0, 1.0]).failing().check();
}

pub fn sums_over_pairs(on: &Rig) {
    let forces =
        "let d = p[None] - p[:, None]; (d * (mass * ((d * d).sum(-1) + 0.1).rsqrt() ** 3)[..., None]).sum(1)";
    on.case("p: f32[n, 3], mass: f32[n]", forces).symbolic([[0], [1], [37], [68]]).fixed([[131]]).check();
    let distances = "((x[:, None] - c[None]) ** 2).sum(-1)";
    let case = |body: &str| on.case("x: i32[n, d], c: i32[k, d]", body).data(Data::Small);
    case(distances).symbolic([[1, 1, 1], [20, 9, 33], [600, 5, 6]]).fixed([[36, 18, 35]]).check();
    case(&format!("{distances}.argmin(1)")).fixed([[3, 50, 67]]).check();
}
