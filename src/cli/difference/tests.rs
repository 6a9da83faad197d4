use super::*;

/// A tensor of seeded numbers from -1 to 1.
fn noise(shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(1);
    Tensor::from_fn(DType::F32, shape, |_| Scalar::from_f64(DType::F32, random.f64() * 2.0 - 1.0)).unwrap()
}

/// How many elements are wrong if a device works out `found` in place of `right`. Both are functions of `x`.
fn wrong_elements(x: &Tensor, right: &str, found: &str) -> usize {
    let parse = |body| Graph::parse(&format!("pub fn f(x: {:?}) {{ {body} }}", x.view()), None).unwrap();
    let (graph, tensors) = (parse(right), Weights::from_iter([("x", x.clone())]));
    let found = wavefuse_ir::interpret::interpret(&parse(found).0, &[x.view()]).unwrap();
    Tolerance::default().compare_outputs(&graph.0, &tensors, &found).unwrap()[0].wrong_elements
}

#[test]
fn large_elements_do_not_hide_a_wrong_one() {
    let x = noise(&[40, 40]);
    for body in [
        "select(iota(40) == 7, -1e4, SCORES)",
        "select(iota(40) <= iota(40)[.., None], SCORES, -1e4)",
        "SCORES + select(iota(40) == 0, 0.0, -1e9)",
        "select(iota(40) == 0, SCORES, -inf)",
        "SCORES * select(iota(40) == 7, 1e6, 1.0)[.., None]",
        "concat([SCORES, x * 1e5], 0)",
    ] {
        let slip = "(x @ x.T + select(iota(40) + iota(40)[.., None] == 0, 0.1, 0.0))";
        let [right, wrong] = ["(x @ x.T)", slip].map(|scores| body.replace("SCORES", scores));
        assert_eq!([&right, &wrong].map(|found| wrong_elements(&x, &right, found)), [0, 1], "{body}");
    }
    let with_large_row = "(x * select(iota(40) == 7, 1e6, 1.0)[.., None]) @ x";
    assert_eq!(wrong_elements(&x, with_large_row, &format!("{with_large_row} + 0.1")), 39 * 40);
}

#[test]
fn plain_arithmetic_that_cancels_is_held_to_its_result() {
    let (x, right) = (noise(&[40]), "let y = x * 1000; y * y - select(iota(40) == 7, 1e4, y * y)");
    assert_eq!(wrong_elements(&x, right, &format!("{right} + 0.02")), 39);
}

#[test]
fn a_narrow_float_widens_only_the_tolerance_of_what_comes_of_it() {
    let x = noise(&[40]);
    assert_eq!(wrong_elements(&x, "(exp(x), x as bf16)", "(exp(x) * 1.01, x as bf16)"), 40);
    assert_eq!(wrong_elements(&x, "exp(x as bf16 as f32)", "exp(x as bf16 as f32) * 1.01"), 0);
}

#[test]
fn sums_that_cancel_may_be_taken_in_another_order() {
    // The rows of this matrix, a discrete cosine transform, are orthogonal.
    let cosine =
        |at: usize| (std::f64::consts::PI / 32.0 * (at / 32) as f64 * ((at % 32) as f64 + 0.5)).cos();
    let x = Tensor::from_fn(DType::F32, &[32, 32], |at| Scalar::from_f64(DType::F32, cosine(at))).unwrap();
    for body in [
        "GRAM",
        "relu(GRAM)",
        "select(GRAM > 0, GRAM, 0)",
        "max(GRAM[1.., 1..], 0) - GRAM[1.., 1..]",
        "select(iota(32) <= iota(32)[.., None], GRAM, -1e4)",
        "tanh(GRAM) @ x",
    ] {
        let in_parts = "(x[.., ..11] @ x[.., ..11].T + x[.., 11..] @ x[.., 11..].T)";
        let [right, found] = ["(x @ x.T)", in_parts].map(|gram| body.replace("GRAM", gram));
        assert_eq!(wrong_elements(&x, &right, &found), 0, "{body}");
    }
}

#[test]
fn a_sum_that_is_all_rounding_error_may_be_another_such_error() {
    let x = noise(&[8, 200]);
    let centered = "(x - mean(x, 1, keepdims = true))";
    let [whole, in_parts] = [
        format!("sum({centered}, 1)"),
        format!("(sum({centered}[.., ..77], 1) + sum({centered}[.., 77..], 1))"),
    ];
    for body in ["NOISE", "NOISE ** 2 + select(iota(8) == 3, 100.0, 0.0)"] {
        let right = body.replace("NOISE", &whole);
        assert_eq!(wrong_elements(&x, &right, &body.replace("NOISE", &in_parts)), 0, "{body}");
        assert_eq!(wrong_elements(&x, &right, &format!("{right} + 0.5")), 8, "{body}");
    }
}

#[test]
fn the_tail_of_a_sigmoid_may_be_off_by_a_factor() {
    let x = noise(&[30, 30]).cast(DType::BF16).unwrap();
    assert_eq!(wrong_elements(&x, "gelu_tanh(x @ x.T - 4)", "gelu_tanh((x @ x.T - 4) * 1.01)"), 0);
}

#[test]
fn an_element_may_be_near_the_value_in_f64() {
    // In f16 the squares overflow, and the reference gives zeros.
    let x = noise(&[4, 50]).cast(DType::F16).unwrap();
    let right = "let y = x * 1000; y / sqrt(mean(y * y, 1, keepdims = true))";
    let found = [right, "rms_norm(x * 1000)", "rms_norm(x * 1000) + 0.5"];
    assert_eq!(found.map(|found| wrong_elements(&x, right, found) > 100), [false, false, true]);
    assert_eq!(wrong_elements(&x, right, found[1]), 0);
}

#[test]
fn special_values_and_integers_must_match() {
    let tolerance = Tolerance { rtol: Some(1e-3), atol: Some(1e-3) };
    let wrong = |found: [f32; 2], right: [f32; 2]| {
        let [found, right] = [found, right].map(|elements| Tensor::new(&[1, 2], &elements).unwrap());
        tolerance.compare(&found, &right).first_wrong
    };
    for special in [f32::NAN, f32::INFINITY, f32::MIN] {
        assert_eq!(wrong([special, 1.001], [special, 1.0]), None);
        assert_eq!(wrong([special, 1.01], [special, 1.0]).unwrap(), "[0, 1] is 1.01, not 1.0");
        assert!(wrong([special, 1.0], [1.0; 2]).is_some() && wrong([1.0; 2], [special, 1.0]).is_some());
    }
    let [found, right] = [i64::MAX, i64::MAX - 1].map(|element| Tensor::new(&[1], &[element]).unwrap());
    assert_eq!(tolerance.compare(&found, &right).wrong_elements, 1);
}
