//! Long sums of floats, which the CPU's kernels add up in runs and groups of runs.

use wavefuse::DType::{F32, I32};
use wavefuse::Tensor;

use crate::harness::{Data, Rig};

/// The one output of `body` for a matrix `x`, compiled for its sizes and for any.
fn results(on: &Rig, body: &str, x: &Tensor) -> [Tensor; 2] {
    [format!("{:?}", x.shape()), "[m, n]".into()].map(|shape| {
        let text = format!("pub fn f(x: {}{shape}) {{ {body} }}", x.dtype());
        on.run(&text, std::slice::from_ref(x)).remove(0)
    })
}

/// Added one after another, the longest of these end 1% off.
pub fn equal_terms_do_not_drift(on: &Rig) {
    let tenth = f64::from(0.1_f32);
    for (body, shape, right) in [
        ("sum(x, 1)", [1, 100_000], 1e5 * tenth),
        ("sum(x, 0)", [16_000, 8], 16e3 * tenth),
        ("sum(x, 0)", [100_000, 1], 1e5 * tenth),
        ("sum(x * x, 1)", [2, 60_000], 6e4 * tenth * tenth),
        ("cumsum(x, 1)[.., -1]", [1, 1_000_000], 1e6 * tenth),
        ("cumsum(x, 0)[-1]", [200_000, 4], 2e5 * tenth),
        ("x.T @ x", [1_000_000, 4], 1e6 * tenth * tenth),
        ("x @ x.T", [2, 1_000_000], 1e6 * tenth * tenth),
    ] {
        let x = Tensor::new(&shape, &vec![0.1_f32; shape[0] * shape[1]]).unwrap();
        for result in results(on, body, &x) {
            for &found in result.as_slice::<f32>().unwrap() {
                assert!(
                    (f64::from(found) / right - 1.0).abs() < 1e-5,
                    "{body} of {shape:?} is {found}, not {right}"
                );
            }
        }
    }
}

/// Sums of small whole numbers are exact, so one term too few or too many shows at any length.
pub fn runs_take_each_term_once(on: &Rig) {
    let lengths = [256, 512, 4096, 16_384, 131_072].into_iter().flat_map(|n| [n - 1, n, n + 9]);
    for (body, is_across) in [
        ("sum(X, 1)", false),
        ("sum(X, 0)", true),
        ("cumsum(X, 1)", false),
        ("cumsum(X, 0)", true),
        ("X @ X.T", false),
        ("X.T @ X", true),
    ] {
        let [floats, integers] = ["(x as f32)", "x"].map(|x| body.replace('X', x));
        let body = format!("all(({floats}) as i32 == {integers})");
        let model = on.compile(&format!("pub fn f(x: i32[m, n]) {{ {body} }}"));
        let input = |rows, n| Data::Small.tensor(0, I32, &if is_across { [n, rows] } else { [rows, n] });
        for (length, rows) in lengths.clone().flat_map(|length| [(length, 1), (length, 8)]) {
            assert_eq!(
                model.run([&input(rows, length)]).unwrap()[0].bytes(),
                [1],
                "{body}: {rows} of {length}"
            );
        }
        for result in [16_384, 33_001].into_iter().flat_map(|length| results(on, &body, &input(4, length))) {
            assert_eq!(result.bytes(), [1], "{body}");
        }
    }
}

/// A search of running totals, as in sampling, needs them in order.
pub fn running_totals_never_step_back(on: &Rig) {
    let x = Data::Random.tensor(0, F32, &[1, 70_001]);
    for totals in results(on, "cumsum(exp(x * 8), 1)", &x) {
        assert!(totals.as_slice::<f32>().unwrap().is_sorted());
    }
}

/// Each run measures its terms from a pivot of its own.
pub fn statistics_span_runs(on: &Rig) {
    let body = "let y = x + iota(n) as f32 / 1000; (variance(y + 100, 1), softmax(y), log_softmax(y))";
    on.case("x: f32[m, n]", body).symbolic([[2, 4096], [1, 40_003]]).fixed([[1, 9001]]).check();
    // Whole runs are masked, at the start and at the end.
    let body = "softmax(select((iota(n) > 5000) & (iota(n) < 9000), x, -inf))";
    on.case("x: f32[n]", body).fixed([[20_000]]).check();
}
