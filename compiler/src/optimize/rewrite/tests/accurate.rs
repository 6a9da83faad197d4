//! What the default rule set may and may not do to GEMMs.

use wavefuse_ir::{DType, Graph, Op, Scalar};

use super::super::{RuleSet, rewrite};
use super::{assert_close, graph, multiply_adds, run_both};

/// The operands are large enough for each body to be worth regrouping.
const OPERANDS: &str = "x: T[2, 400], y: T[2, 400], w: T[400, 400], a: T[400, 2], b: T[2, 400], v: T[400]";
const BODIES: [&str; 4] = ["a @ b @ v", "x @ (w + a @ b)", "x @ (w - (a @ b) * 3)", "x @ a + y @ a"];

fn before_and_after(parameters: &str, dtype: &str, body: &str) -> [Graph; 2] {
    let before = graph(&parameters.replace("T[", &format!("{dtype}[")), body);
    let after = rewrite(&before, RuleSet::Accurate);
    [before, after]
}

#[test]
fn gemms_in_f32_and_f64_keep_their_written_order() {
    for (dtype, body) in ["f32", "f64"].into_iter().flat_map(|dtype| BODIES.map(|body| (dtype, body))) {
        let [before, after] = before_and_after(OPERANDS, dtype, body);
        assert_eq!(before.to_string(), after.to_string());
        assert!(multiply_adds(&rewrite(&before, RuleSet::Reassociate)) < multiply_adds(&before), "{body}");
    }
}

#[test]
fn regrouped_16_bit_gemms_round_only_their_result() {
    for (dtype, body) in ["f16", "bf16"].into_iter().flat_map(|dtype| BODIES.map(|body| (dtype, body))) {
        let [before, after] = before_and_after(OPERANDS, dtype, body);
        assert!(multiply_adds(&after) < multiply_adds(&before), "{after}");
        let is_work = |op: &Op| matches!(op, Op::Map(..) | Op::Contract { .. });
        let rounded = after.nodes().filter(|(_, node)| is_work(&node.op) && node.ty.dtype != DType::F32);
        assert_eq!(rounded.count(), 1, "{after}");
        assert_close(&before, &after);
    }
}

#[test]
fn integer_gemms_are_regrouped_in_their_own_type() {
    for body in BODIES {
        let [before, after] = before_and_after(OPERANDS, "i32", body);
        assert!(multiply_adds(&after) < multiply_adds(&before), "{after}");
        assert_close(&before, &after);
    }
}

#[test]
fn new_partial_results_neither_overflow_nor_vanish() {
    // Each input is one number everywhere. `b @ v` or `x + y` is out of f16's range, and the result is not.
    for (body, elements, right) in [
        ("a @ b @ v", [0.0, 0.0, 0.0, 2_f64.powi(-14), 64.0, 64.0], 200.0),
        ("a @ b @ v", [0.0, 0.0, 0.0, 2_f64.powi(15), 2_f64.powi(-20), 2_f64.powi(-20)], 25.0 / 1_048_576.0),
        ("x @ a + y @ a", [49152.0, 49152.0, 0.0, 2_f64.powi(-16), 0.0, 0.0], 600.0),
    ] {
        let [before, after] = before_and_after(OPERANDS, "f16", body);
        assert_ne!(before, after);
        let [_, found] =
            &run_both([&before, &after], |input, dtype, _| Scalar::from_f64(dtype, elements[input]))[0];
        assert_eq!(found.get(0).to_f64(), right, "{body}");
    }
}

#[test]
fn no_rule_makes_a_copy_of_the_weights() {
    let parameters = "x: T[1, 64], weight w: T[64, 64], weight u: T[64, 64], weight s: T[64]";
    for dtype in ["bf16", "f32", "i32"] {
        for body in ["x @ w * s", "x @ w * 3", "(x @ w + s) * 3", "(x * s) @ w", "x @ w + x @ u", "x @ w @ u"]
        {
            let [before, after] = before_and_after(parameters, dtype, body);
            assert_eq!(before.to_string(), after.to_string());
            assert_ne!(before.to_string(), rewrite(&before, RuleSet::Reassociate).to_string(), "{body}");
        }
    }
    let narrowing = "x: T[n, 8], weight w: T[8, 512], weight u: T[512, 8]";
    let [before, after] = before_and_after(narrowing, "f16", "x @ w @ u");
    assert!(multiply_adds(&after) < multiply_adds(&before) / 100, "{after}");
}
