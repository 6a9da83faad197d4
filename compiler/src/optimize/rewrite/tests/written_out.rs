//! Written-out norms, softmaxes and GELU: which are worked in f32, and what stays as it was written.

use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{DType, Graph, MapOp, Op, Scalar, Tensor};

use super::super::{RuleSet, rewrite};
use super::{assert_exact, graph};

const PARAMETERS: &str = "x: T[3, 96], w: T[96], b: T[96]";
/// What the forms below are written with. Constants are those of bf16, so that every type has the same ones.
const PARTS: &str = "
    let (epsilon, root_2, root_half, slope, cubic) = (0.0078125, 1.4140625, 0.70703125, 0.796875, 0.044677734375);
    let m = mean(x, -1, keepdims = true);
    let d = x - m;
    let v = mean(d * d, -1, keepdims = true);
    let squares = mean(x ** 2, -1)[.., None];
    let peak = max(x, -1, keepdims = true);
    let e = exp(x - peak);
    let total = sum(e, -1, keepdims = true);";
const NORMS: &[&str] = &[
    "d / sqrt(v + epsilon)",
    "d / sqrt(v + epsilon) * w + b",
    "b + w * (d * rsqrt(epsilon + v))",
    "d * reciprocal(sqrt(variance(x, -1, keepdims = true) + epsilon))",
    "w * d / (std(x, -1, keepdims = true, ddof = 1) + epsilon) + b",
    "d * (squares - m * m + epsilon) ** -0.5",
    "let scale = rsqrt(v + epsilon) * w; x * scale + (b - m * scale)",
    "x / sqrt(squares + epsilon) * w",
    "x * rsqrt(sum(x * x, 0) / 3 + epsilon)",
    "x / maximum(sum(abs(x) ** 2, -1, keepdims = true) ** 0.5, epsilon)",
];
const SOFTMAXES: &[&str] =
    &["e / total", "e * (1 / total)", "exp(x) / sum(exp(x), 0)", "x - (log(total) + peak)", "log(e / total)"];
const LOG_SOFTMAX: &str = "x - peak - log(total)";
const GELUS: &[&str] = &[
    "x * (erf(x / root_2) + 1) * 0.5",
    "0.5 * x * (1 + erf(x * root_half))",
    "x * (0.5 + 0.5 * erf(x / root_2))",
    "0.5 * x * (1 + tanh(slope * (x + cubic * x ** 3)))",
    "x / 2 * (1 + tanh(slope * x * (1 + cubic * x * x)))",
];

fn written(dtype: DType, body: &str) -> Graph {
    graph(&PARAMETERS.replace("T[", &format!("{dtype}[")), &format!("{PARTS} {body}"))
}

/// Asserts that each form, once rewritten, is within one rounding of its value in f64, for `x` up to `reach`.
fn assert_rounded_once(forms: &[&str], reach: f64) {
    for (dtype, unit) in [(DType::F16, 2_f64.powi(-11)), (DType::BF16, 2_f64.powi(-8))] {
        let wave = |shape: &[usize], reach: f64, rate: f64| {
            let element = |at: usize| Scalar::from_f64(dtype, reach * (rate * (at + 1) as f64).sin());
            Tensor::from_fn(dtype, shape, element).unwrap()
        };
        let inputs = [wave(&[3, 96], reach, 1.7), wave(&[96], 2.0, 0.3), wave(&[96], 1.0, 2.9)];
        let doubles = inputs.each_ref().map(|input| input.cast(DType::F64).unwrap());
        for form in forms {
            let exact = interpret(&written(DType::F64, form), &doubles.each_ref().map(Tensor::view)).unwrap();
            let is_rounded_once = |rules| {
                let rewritten = rewrite(&written(dtype, form), rules);
                let found = interpret(&rewritten, &inputs.each_ref().map(Tensor::view)).unwrap();
                (0..exact[0].len()).all(|at| {
                    let [exact, found] = [&exact, &found].map(|outputs| outputs[0].get(at).to_f64());
                    // The second term is the error of f32 where terms near 1 cancel.
                    (found - exact).abs() <= unit * exact.abs() + 1e-6
                })
            };
            let by_rules = [RuleSet::Exact, RuleSet::Accurate, RuleSet::Reassociate].map(is_rounded_once);
            assert_eq!(by_rules, [false, true, true], "`{form}` in {dtype}");
        }
    }
}

#[test]
fn a_norm_of_16_bits_rounds_once_though_its_squares_overflow() {
    assert_rounded_once(NORMS, 900.0);
}

#[test]
fn a_softmax_of_16_bits_rounds_once() {
    assert_rounded_once(&[SOFTMAXES, &[LOG_SOFTMAX]].concat(), 12.0);
}

#[test]
fn a_log_softmax_keeps_the_logarithm_of_a_probability_near_one() {
    for dtype in [DType::BF16, DType::F32, DType::F64] {
        let body = "let d = x - max(x, 0); d - log(sum(exp(d), 0, keepdims = true))";
        let after = rewrite(&graph(&format!("x: {dtype}[2, 3]"), body), RuleSet::Accurate);
        let x = Tensor::new(&[2, 3], &[50.0, 0.0, 0.0, 0.0, 0.0, 0.0]).unwrap().cast(dtype).unwrap();
        let first = interpret(&after, &[x.view()]).unwrap()[0].get(0).to_f64();
        assert!((first / -(-50_f64).exp() - 1.0).abs() < 0.004, "{first} in {dtype}");
    }
    // Here each row's statistics are spread along the other axis.
    for body in [
        "let d = x - max(x, 1); d - log(sum(exp(d), 1))",
        "let d = x - max(x, 0); d - log(sum(exp(d), 1))[.., None]",
    ] {
        let after = rewrite(&graph("x: f32[4, 4]", body), RuleSet::Accurate);
        assert!(!after.to_string().contains("log1p"), "{after}");
    }
}

#[test]
fn a_gelu_of_16_bits_rounds_once() {
    assert_rounded_once(GELUS, 4.0);
}

#[test]
fn wider_forms_keep_their_divisions_and_their_bits() {
    for form in [NORMS, SOFTMAXES, GELUS].concat() {
        for dtype in [DType::F32, DType::F64] {
            let before = written(dtype, form);
            let after = rewrite(&before, RuleSet::Accurate);
            assert_exact(&before, &after);
            assert_eq!(before.to_string().contains("rsqrt"), after.to_string().contains("rsqrt"), "{form}");
        }
    }
}

#[test]
fn other_arithmetic_keeps_its_bits() {
    let others = [
        "(d, v, sqrt(v), e, total)",
        "x / sqrt(w)",
        "flip(x) / sqrt(v)",
        "x / sum(x, -1, keepdims = true)",
        "e * (1 / select(total < 1, 1, total))",
        "x * (1 + erf(x))",
        "x * tanh(x) * 0.5",
        "(layer_norm(x) * w + b, rms_norm(x) * w, softmax(x) * w, log(softmax(x)), gelu(x) * 1.001)",
        "let h = x as f32; (h * rsqrt(mean(h * h, -1, keepdims = true))) as f16 * w",
    ];
    for body in others {
        let before = written(DType::F16, body);
        assert_exact(&before, &rewrite(&before, RuleSet::Accurate));
    }
}

#[test]
fn a_form_ends_before_the_arithmetic_that_follows_it() {
    for form in [NORMS[0], SOFTMAXES[0], GELUS[0]] {
        for rest in ["(y + 2048) - 2048", "y + flip(x)"] {
            let after = rewrite(&written(DType::F16, &format!("let y = {form}; {rest}")), RuleSet::Accurate);
            let last = &after[after.outputs()[0]].op;
            assert!(matches!(last, Op::Map(MapOp::Add | MapOp::Sub, _)), "{after}");
        }
    }
}

#[test]
fn a_test_of_positions_goes_only_if_it_always_holds() {
    for (test, whole_maps) in [(">= 0", 1), ("> 0", 3)] {
        let body = format!("x + select((arange(n)[.., None] {test}) & (mask != 0), 0.0, -10000.0)");
        let before = graph("x: f32[n, 7], mask: i32[7]", &body);
        let after = rewrite(&before, RuleSet::Accurate);
        assert_exact(&before, &after);
        let whole = &after[after.outputs()[0]].ty.shape;
        let maps =
            after.nodes().filter(|(_, node)| matches!(node.op, Op::Map(..)) && node.ty.shape == *whole);
        assert_eq!(maps.count(), whole_maps, "{after}");
    }
}

#[test]
fn work_on_a_broadcast_is_done_before_it() {
    let before = graph("x: f32[n, 7], mask: i32[7]", "x + (1 - broadcast(mask, n, 7) as f32) * -10000");
    let after = rewrite(&before, RuleSet::Accurate);
    assert_exact(&before, &after);
    let whole_maps = after.nodes().filter(|(_, node)| matches!(node.op, Op::Map(..)) && node.ty.rank() == 2);
    assert_eq!(whole_maps.count(), 1, "{after}");
}
