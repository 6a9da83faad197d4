//! The numerical contract of the default rule set, with the right values stated: finite data gives no inf, NaN
//! or 0 that the written graph would not.

use wavefuse::DType::{self, *};
use wavefuse::{Model, Tensor};
use wavefuse_ir::Scalar;

use super::FLOATS;
use crate::harness::{Data, Rig};

fn filled(dtype: DType, shape: &[usize], element: f64) -> Tensor {
    Tensor::from_fn(dtype, shape, |_| Scalar::from_f64(dtype, element)).unwrap()
}

fn elements(tensor: &Tensor) -> Vec<f64> {
    (0..tensor.len()).map(|at| tensor.get(at).to_f64()).collect()
}

/// The first output by each candidate of the model's GEMMs, with the candidate's name.
fn by_each_route(model: &Model, inputs: &[Tensor]) -> Vec<(String, Tensor)> {
    let mut results: Vec<(String, Tensor)> = Vec::new();
    loop {
        model.force_candidate(Some(results.len()));
        let output = model.run(inputs).unwrap().remove(0);
        let name = format!("{:?}", model.report().gemms);
        if results.last().is_some_and(|(previous, _)| *previous == name) {
            return results;
        }
        results.push((name, output));
    }
}

pub fn written_arithmetic_keeps_its_roundings(on: &Rig) {
    let body = "(sqrt(a * a - b * b), a * a + -(b * b), floor(a * 10 - b * 10))";
    let case = on.case("a: T[3], b: T[3]", body).of(&[F32, F64]);
    let values = [0.1, 0.3, 1e10 / 3.0];
    case.given("a", &values).given("b", &values).gives(&[0.0; 3]).gives(&[0.0; 3]).gives(&[0.0; 3]).check();
}

pub fn scales_follow_their_gemm(on: &Rig) {
    // With the third folded into the weights, each is rounded and they no longer cancel.
    let case = on.case("x: T[1, 3], weight w: T[3, 1]", "(x @ w) / 3.0").of(FLOATS);
    case.given("x", &[256.0]).given("w", &[1.0, 2.0, -3.0]).gives(&[0.0]).every_route().check();
    let case = on.case("x: f32[1, 1, 6, 6], weight k: f32[1, 1, 5, 5]", "(conv(x, k) / 25.0) as u8");
    case.given("x", &[255.0]).given("k", &[1.0]).gives(&[255.0; 4]).every_route().check();
}

pub fn regrouped_gemms_stay_in_range(on: &Rig) {
    let power = |exponent| 2_f64.powi(exponent);
    // `b @ v` is far above f16's range in the first case, and far below it in the second.
    for ([a, b, v], right) in
        [([power(-14), 64.0, 64.0], 128.0), ([power(15), power(-20), power(-20)], power(-16))]
    {
        let case = on.case("a: f16[256, 2], b: f16[2, 256], v: f16[256]", "a @ b @ v");
        case.given("a", &[a]).given("b", &[b]).given("v", &[v]).gives(&[right; 256]).every_route().check();
    }
    // As written, the large parts cancel first. `t @ w` would lose its 1 beside them.
    let case = on.case("d: f32[64, 2], t: f32[2, 64], w: f32[64]", "d @ t @ w");
    let t = Vec::from_iter((0..128).map(|at| if at % 64 == 0 { power(30) } else { f64::from(at == 1) }));
    case.given("d", &[1.0, -1.0]).given("t", &t).given("w", &[1.0]).gives(&[1.0; 64]).check();
}

pub fn scatter_adds_accumulate_wide(on: &Rig) {
    let body = "scatter_add(start, i, ones([n], T))";
    for (dtype, right) in [(BF16, 4992.0), (F16, 5000.0)] {
        let case = on.case("start: T[2], i: i64[n]", body).of(&[dtype]).given("start", &[0.0, 7.0]);
        case.given("i", &[0.0]).symbolic([[5000]]).gives(&[right, 7.0]).check();
    }
    let case = on.case("start: f16[1], i: i32[4], u: f16[4]", "scatter_add(start, i, u)");
    let updates = [60000.0, 60000.0, -60000.0, -59968.0];
    case.given("start", &[1.0]).given("i", &[0.0, -1.0]).given("u", &updates).gives(&[33.0]).check();

    let text = "pub fn f(u: f32[n]) { scatter_add(zeros([1], f32), zeros([n], i32), u) }";
    let total = on.run(text, &[filled(F32, &[200_000], 0.1)]).remove(0);
    assert_eq!(elements(&total), [20_000.0]);
}

pub fn products_keep_their_exponent_apart(on: &Rig) {
    for (dtype, exponent) in [(F16, 14), (BF16, 120), (F32, 120), (F64, 1000)] {
        let (large, small) = (2_f64.powi(exponent), 2_f64.powi(-exponent));
        let model = on.compile(&format!("pub fn f(x: {dtype}[m, n]) {{ (product(x, 1), cumprod(x, 1)) }}"));
        let across = format!("pub fn f(x: {dtype}[2, 3000]) {{ let y = x.T * 1.0; product(y, 0) }}");
        for half in [2, 37, 1500, 70_000] {
            // Each row has all its large factors first, or all its small ones, and one factor is -3 times that.
            let factor = |at: usize| {
                let (row, column) = (at / (2 * half), at % (2 * half));
                let size = if (column < half) == (row == 0) { large } else { small };
                Scalar::from_f64(dtype, if column == 1 { -3.0 * size } else { size })
            };
            let x = Tensor::from_fn(dtype, &[2, 2 * half], factor).unwrap();
            let outputs = model.run([&x]).unwrap();
            assert_eq!(elements(&outputs[0]), [-3.0; 2], "{dtype}, {half}");
            let running = elements(&outputs[1]);
            assert_eq!(running[..2], [large, f64::NEG_INFINITY]);
            assert_eq!(running[2 * half - 2..2 * half + 2], [-3.0 * large, -3.0, small, -0.0]);
            assert_eq!(running[4 * half - 2..], [-3.0 * small, -3.0]);
            if half == 1500 {
                assert_eq!(elements(&on.run(&across, &[x])[0]), [-3.0; 2], "{dtype}");
            }
        }
        // Short rows are written out. A zero wins over factors that would overflow, and NaN comes only of inf * 0.
        let rows =
            [[large, large, small, small], [large, large, large, 0.0], [small, small, small, f64::INFINITY]];
        let case = on.case("x: T[3, 4]", "product(x, 1)").of(&[dtype]).given("x", rows.as_flattened());
        case.gives(&[1.0, 0.0, f64::INFINITY]).check();
    }
    let least = f64::from_bits(1);
    let case = on.case("x: f64[9]", "(product(x), product(x[..8]))");
    let factors = [least, least, 2_f64.powi(1000), 2_f64.powi(1000), 2_f64.powi(148), 1.0, 1.0, 3.0, least];
    case.given("x", &factors).gives(&[3.0 * least]).gives(&[3.0]).check();
}

pub fn constant_rows_have_no_deviation(on: &Rig) {
    let body = "(layer_norm(x, eps = 1e-12), variance(x, 1), variance(x.T, 0))";
    let values = [0.1, -1000.0 / 3.0, 7.7e-3, 12345.678, 3e30];
    for (dtype, columns) in [(F32, "7"), (F32, "1000"), (F32, "n"), (F64, "777"), (BF16, "n")] {
        let model = on.compile(&format!("pub fn f(x: {dtype}[5, {columns}]) {{ {body} }}"));
        for length in columns.parse().map_or(vec![3, 769, 20_011], |length| vec![length]) {
            let x = Tensor::from_fn(dtype, &[5, length], |at| Scalar::from_f64(dtype, values[at / length]));
            for output in model.run([&x.unwrap()]).unwrap() {
                assert_eq!(elements(&output).iter().find(|&&it| it != 0.0), None, "{dtype}[5, {length}]");
            }
        }
    }
}

/// A norm of 16-bit elements takes no extremes while their sum is exact. These have all the digits of their types.
pub fn constant_rows_of_halves_are_normalised_to_zero(on: &Rig) {
    let extremes = [(F16, [65504.0, 6e-8, -2047.0]), (BF16, [3.38e38, 9.2e-41, -255.0])];
    for ((dtype, values), length) in extremes.into_iter().flat_map(|it| [7, 8191, 8193].map(|n| (it, n))) {
        let x = Tensor::from_fn(dtype, &[3, length], |at| Scalar::from_f64(dtype, values[at / length]));
        let text = format!("pub fn f(x: {dtype}[3, {length}]) {{ layer_norm(x, eps = 1e-12) }}");
        let norm = elements(&on.run(&text, &[x.unwrap()])[0]);
        assert_eq!(norm.iter().find(|&&it| it != 0.0), None, "{dtype}[3, {length}]");
    }
}

/// One element is the next float above the others, which is far less than the rounding of their sum.
pub fn nearly_constant_rows_keep_their_deviation(on: &Rig) {
    let (usual, step) = (1000.1_f32, f64::from(1000.1_f32.next_up() - 1000.1));
    for (columns, length) in [("4096", 4096), ("n", 771), ("n", 50_000)] {
        let text = format!("pub fn f(x: f32[{columns}]) {{ (variance(x), layer_norm(x, eps = 1e-10)) }}");
        let row = Vec::from_iter((0..length).map(|at| if at == 5 { usual.next_up() } else { usual }));
        let outputs = on.run(&text, &[Tensor::new(&[length], &row).unwrap()]);
        let [variance, norm] = [0, 1].map(|number| elements(&outputs[number]));
        // How far the mean lies above the usual element.
        let (offset, others) = (step / length as f64, length as f64 - 1.0);
        let right_variance = offset * offset * others;
        assert!(
            (variance[0] - right_variance).abs() < 1e-4 * step * step,
            "{variance:?} in a row of {length}"
        );
        for (found, distance) in [(norm[0], -offset), (norm[5], step - offset)] {
            let right = distance / (right_variance + 1e-10).sqrt();
            assert!((found - right).abs() < 1e-2, "{found} for {right} in a row of {length}");
        }
    }
}

/// Added one after another, these terms end about 1e-3 off.
pub fn long_gemms_do_not_drift(on: &Rig) {
    const DEPTH: usize = 200_000;
    let sizes = [[1, 1], [1, 12], [12, 1], [3, 9]];
    for ([m, n], term) in sizes.into_iter().zip([0.1, 0.7, 1.0 / 3.0, 0.1]) {
        let inputs = [filled(F32, &[m, DEPTH], term), filled(F32, &[DEPTH, n], 1.0)];
        let right = DEPTH as f64 * f64::from(term as f32);
        for shapes in
            [format!("a: f32[{m}, {DEPTH}], b: f32[{DEPTH}, {n}]"), "a: f32[m, k], b: f32[k, n]".into()]
        {
            for (route, found) in
                by_each_route(&on.compile(&format!("pub fn f({shapes}) {{ a @ b }}")), &inputs)
            {
                let worst =
                    elements(&found).iter().map(|found| (found / right - 1.0).abs()).fold(0.0, f64::max);
                assert!(worst < 5e-5, "{shapes} is {worst:e} off by {route}");
            }
        }
    }
}

/// Sums of small whole numbers are exact, so one term too few or too many shows at any depth.
pub fn blocks_take_each_term_once(on: &Rig) {
    let depths = [[16_384], [16_385], [18_432], [18_433]];
    let body = "(a @ b + 1, b.T @ a.T)";
    on.case("a: f32[3, k], b: f32[k, 9]", body).data(Data::Small).symbolic(depths).every_route().check();
    let body = "(a as f32 @ b.T as f32, a @ c)";
    let case = on.case("a: T[17, k], b: T[18, k], c: T[k, 16]", body).of(&[F16]).data(Data::Small);
    case.symbolic([[16_392]]).fixed([[24_577]]).every_route().check();
    on.case("a: f32[2, 1, k], b: f32[2, k, 9]", "a @ b")
        .data(Data::Small)
        .fixed([[20_001]])
        .every_route()
        .check();
}

/// With equal logits, attention is the mean of its values.
pub fn long_attention_does_not_drift(on: &Rig) {
    const KEYS: usize = 200_000;
    for queries in [1, 9] {
        let parameters = format!("q: f32[{queries}, 4], k: f32[n, 4], v: f32[n, 4]");
        let model = on.compile(&format!("pub fn f({parameters}) {{ softmax(q @ k.T) @ v }}"));
        let inputs =
            [filled(F32, &[queries, 4], 1.0), filled(F32, &[KEYS, 4], 0.5), filled(F32, &[KEYS, 4], 0.7)];
        for found in elements(&model.run(&inputs).unwrap()[0]) {
            assert!((found / 0.7 - 1.0).abs() < 5e-5, "{queries} queries give {found}");
        }
    }
    // The logits rise and fall along the keys, so each block has a peak of its own.
    let body = "softmax(q @ k.T + 4 * sin(iota(n) as f32 / 3000) as T) @ v";
    for parameters in ["q: T[1, 8], k: T[n, 8], v: T[n, 8]", "q: T[65, 8], k: T[n, 8], v: T[n, 8]"] {
        on.case(parameters, body).of(&[F32]).symbolic([[33_001]]).check();
    }
}
