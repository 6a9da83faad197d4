//! Each rule alone: where it applies and keeps the values, and where it must not apply.

use wavefuse_ir::{DType, MapOp, Op, comma_separated};

use super::super::{RULES, Rule, RuleSet, improve, rewrite};
use super::{assert_close, assert_exact, graph};

const FLOATS: &[&str] = &["f16", "bf16", "f32", "f64"];
const INTEGERS: &[&str] = &["i8", "u8", "i32", "u64"];
const PAIR: &str = "x: T[500], y: T[500]";

fn rule(name: &str) -> &'static Rule {
    RULES.iter().find(|rule| rule.name == name).unwrap()
}

/// Checks that the rule changes each body, with each of `dtypes` for `T`, and keeps what its set promises.
fn applies(name: &str, dtypes: &[&str], parameters: &str, bodies: &[&str]) {
    let rule = rule(name);
    for (dtype, body) in dtypes.iter().flat_map(|dtype| bodies.iter().map(move |body| (dtype, body))) {
        let before = graph(&parameters.replace("T[", &format!("{dtype}[")), body);
        let after = improve(&before, &[rule], RuleSet::Reassociate.permissions());
        assert_ne!(before, after, "{name} left `{body}` on {dtype}");
        let assert_kept = if rule.set == RuleSet::Exact { assert_exact } else { assert_close };
        assert_kept(&before, &after);
    }
}

fn no_rule_applies(parameters: &str, bodies: &[&str]) {
    for body in bodies {
        let before = graph(parameters, body);
        assert_eq!(
            rewrite(&before, RuleSet::Reassociate).to_string(),
            before.to_string(),
            "`{body}` changed"
        );
    }
}

#[test]
fn neutral_operand() {
    let floats = ["x * 1", "1 * x", "x / 1", "x - 0", "x + -0.0", "maximum(x, -inf)", "minimum(inf, x)"];
    applies("neutral_operand", FLOATS, PAIR, &floats);
    let integers =
        ["x * 1", "x / 1", "x + 0", "x - 0", "x | 0", "0 ^ x", "x << 0", "x >> 0", "x & !zeros_like(x)"];
    applies("neutral_operand", INTEGERS, PAIR, &integers);
    applies("neutral_operand", &["bool"], PAIR, &["x & true", "x | false", "x ^ false", "minimum(x, true)"]);
}

#[test]
fn repeated_operand() {
    applies("repeated_operand", FLOATS, PAIR, &["minimum(x, x)", "maximum(x, x)"]);
    applies("repeated_operand", INTEGERS, PAIR, &["x & x", "x | x"]);
}

#[test]
fn double_negation() {
    applies("double_negation", &[FLOATS, INTEGERS].concat(), PAIR, &["-(-x)", "-(-(-x))", "!(!(x < y))"]);
}

#[test]
fn absorbed_negation() {
    let bodies = ["x + -y", "-x + y", "x - -y", "select(!(x < y), x, y)"];
    applies("absorbed_negation", &[FLOATS, INTEGERS].concat(), PAIR, &bodies);
    applies("absorbed_negation", &["f16", "f32", "i8", "i64"], PAIR, &["abs(-x)"]);
    no_rule_applies("x: u8[9]", &["abs(-x)"]);
}

#[test]
fn already_whole() {
    applies("already_whole", FLOATS, PAIR, &["floor(ceil(x))", "round(trunc(x))", "ceil(round(x))"]);
}

#[test]
fn lossless_cast() {
    applies(
        "lossless_cast",
        &["bool", "i8", "u8", "f16", "bf16"],
        PAIR,
        &["(x as f32).cast(x.dtype)", "x as f64 as f32"],
    );
    for from in DType::ALL {
        for via in DType::ALL {
            let casts = comma_separated(DType::ALL.iter().map(|to| format!("x as {via} as {to}")));
            let before = graph(&format!("x: {from}[500]"), &format!("({casts})"));
            assert_exact(&before, &improve(&before, &[rule("lossless_cast")], RuleSet::Exact.permissions()));
        }
    }
}

#[test]
fn exact_reciprocal() {
    applies("exact_reciprocal", FLOATS, PAIR, &["x / 8", "x / -0.25", "x / 32768"]);
    no_rule_applies("x: f16[9], i: i32[9]", &["x / 3", "x / 0", "x / inf", "x / 2.0 ** -20", "i / 4"]);
}

#[test]
fn identities_that_fail_for_some_value_are_not_used() {
    let bodies =
        ["x * 0", "x - x", "x / x", "x == x", "!(x < 1)", "x + 0", "0 - x", "x - -0.0", "x * 1e30 * 1e-30"];
    no_rule_applies("x: f32[9]", &bodies);
    no_rule_applies("x: f32[9]", &["x as i32 as f32", "x as f16 as f32", "x as i32 as bool", "exp(log(x))"]);
}

#[test]
fn order_chain() {
    let parameters = "a: T[40, 3], b: T[3, 50], c: T[50, 2], v: T[50]";
    let bodies = [
        "a @ b @ c",
        "a @ b @ v",
        "v @ (a @ b).T",
        "c.T @ (b.T @ a.T)",
        "(a @ b).T @ a",
        "a @ b @ v[.., None]",
    ];
    applies("order_chain", &["f16", "bf16", "f32", "f64", "i8", "i32"], parameters, &bodies);
    let batches = "a: T[n, 40, 3], b: T[3, 50], c: T[n, 50, 2], d: T[3, 1, 3, 50], e: T[40, 3], v: T[50]";
    applies("order_chain", &["f32", "i32"], batches, &["a @ b @ c", "a @ b @ v", "a @ d @ c", "e @ d @ v"]);
    applies("order_chain", &["f32"], "x: T[n, 30], weight a: T[30, 40], weight b: T[40, 20]", &["x @ a @ b"]);
}

#[test]
fn a_chain_is_kept_where_a_change_could_lose() {
    no_rule_applies("q: f32[n, 128], k: f32[n, 128], v: f32[n, 128]", &["q @ (k.T @ v)"]);
    no_rule_applies("x: f32[4, 900], weight a: f32[900, 8], weight b: f32[8, 900]", &["x @ a @ b"]);
    no_rule_applies("a: f32[40, 3], b: f32[3, 50], v: f32[50]", &["(a @ b, a @ b @ v)"]);
}

#[test]
fn distribute_product() {
    let parameters = "x: T[2, 192], w: T[192, 200], a: T[192, 2], b: T[2, 200], y: T[2, 1, 200], s: T";
    let bodies = [
        "x @ (w + a @ b)",
        "x @ (w - a @ b)",
        "x[0] @ (a @ b - w)",
        "x @ (w + 0.5 * (a @ b))",
        "x @ (w + (a @ b) / s)",
        "y @ (w + a @ b).T",
        "y @ (w.T + (a @ b).T * s)",
        "(w + a @ b) @ y[0, 0]",
        "(w + a @ b) @ y[.., 0].T",
        "x @ (w + a @ b + x.T @ b)",
    ];
    let parameters = parameters.replace("s: T", "s: T[]");
    applies("distribute_product", &["f32", "f64"], &parameters, &bodies);
    applies("distribute_product", &["i32"], &parameters, &bodies[..3]);
    let wide = "x: T[n, 1, 400], weight w: T[400, 400], a: T[400, 2], b: T[2, 400]";
    applies("distribute_product", &["f16", "bf16"], wide, &["x @ (w + 2 * (a @ b))"]);
}

#[test]
fn an_update_stays_merged_for_many_rows_or_at_load() {
    let body = ["x @ (w + a @ b)"];
    no_rule_applies("x: f32[16384, 1024], w: f32[1024, 1024], a: f32[1024, 16], b: f32[16, 1024]", &body);
    no_rule_applies(
        "x: f32[4, 1024], w: f32[1024, 1024], a: f32[1024, 1024], b: f32[1024, 1024]",
        &["(x @ (w + a @ b), a @ b + w)"],
    );
    let weights =
        "x: f32[4, 1024], weight w: f32[1024, 1024], weight a: f32[1024, 16], weight b: f32[16, 1024]";
    no_rule_applies(weights, &body);
}

#[test]
fn a_distributed_f16_gemm_does_not_overflow_on_the_way() {
    let before = graph("x: f16[1, 400], w: f16[400, 400], a: f16[400, 1], b: f16[1, 400]", "x @ (w + a @ b)");
    let after = rewrite(&before, RuleSet::Reassociate);
    assert_ne!(before, after);
    let element = |input: usize, dtype, _| {
        wavefuse_ir::Scalar::from_f64(dtype, [16.0, 0.5, 1024.0, 1.0 / 1024.0][input])
    };
    let [expected, found] = &super::run_both([&before, &after], element)[0];
    assert_eq!((expected, found.get(0).to_f64()), (found, 9600.0));
}

#[test]
fn factor_products() {
    let parameters = "x: T[9, 20], y: T[9, 20], a: T[20, 7], weight b: T[20, 7], weight c: T[20, 7]";
    let bodies =
        ["x @ a + x @ b", "x @ b - x @ c", "x @ a - y @ a", "x @ a + x @ b + x @ c", "x @ y[0] - x @ y[1]"];
    applies("factor_products", &["f16", "f32", "i8"], parameters, &bodies);
    no_rule_applies(&parameters.replace('T', "f32"), &["x @ a + y @ b", "(x @ a, x @ b, x @ a + x @ b)"]);
    no_rule_applies("x: f32[30, 2], a: f32[2, 30]", &["x @ a + x @ a"]);
}

const LAYER: &str = "x: T[n, 12], weight w: T[12, 8], weight b: T[8], weight s: T[8], weight g: T[12]";

#[test]
fn fold_result_scale() {
    let bodies = [
        "x @ w * 0.3",
        "x @ w / 3",
        "x @ w * s",
        "(x @ w + b) / s",
        "(b - x @ w) * s[2]",
        "(x @ w + 1) * 3",
        "(x[..3] @ w + b) * s * 2",
        "(x @ w).T * s[.., None]",
        "w.T @ x.T * s[.., None]",
        "w.T @ x[0] * 0.1",
        "let q = (x @ w + b).reshape(n, 2, 4).permute(1, 0, 2); q.mT[0] @ x / sqrt(3.0)",
    ];
    applies("fold_result_scale", &FLOATS[1..], LAYER, &bodies);
    applies("fold_result_scale", &["i8", "i64"], LAYER, &["(x @ w + b) * s", "x @ w * 100"]);
    for body in bodies {
        let after = rewrite(&graph(&LAYER.replace("T[", "f32["), body), RuleSet::Reassociate);
        for ((_, node), known_at_load) in after.nodes().zip(after.known_at_load()) {
            assert!(known_at_load || !matches!(node.op, Op::Map(MapOp::Mul | MapOp::Div, _)), "{after}");
        }
    }
}

#[test]
fn fold_operand_scale() {
    applies(
        "fold_operand_scale",
        &FLOATS[1..],
        LAYER,
        &["(x * 0.3) @ w", "(x / g) @ w", "w.T @ (x.T * g[.., None])"],
    );
}

#[test]
fn a_scale_that_could_leave_the_range_of_the_weights_stays() {
    no_rule_applies(
        &LAYER.replace("T[", "f16["),
        &["x @ w * 1000", "x @ w * 0.001", "x @ w * s", "(x * g) @ w"],
    );
    let extreme =
        ["x @ w * 1e30", "x @ w * 1e-30", "x @ w / 0", "x @ w * inf", "x @ w[.., ..2] / [0.0, 1.0]"];
    no_rule_applies(&LAYER.replace("T[", "f32["), &extreme);
    no_rule_applies(
        &LAYER.replace("T[", "f32["),
        &["x[.., ..2] @ [[3e38, 1.0], [1.0, 1.0]] * 3", "x @ w * x[0, 0]"],
    );
    no_rule_applies(&LAYER.replace("T[", "i32["), &["x @ w / 3"]);
}

#[test]
fn every_rule_is_tested_alone_and_is_in_the_manual() {
    let tests = String::from_iter(include_str!("rules.rs").split_whitespace());
    let manual = include_str!("../../../../../docs/rewrites.md");
    for Rule { name, .. } in RULES {
        assert!(
            tests.contains(&format!("fn{name}(){{")) && tests.contains(&format!("applies({name:?},")),
            "{name}"
        );
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
    }
}
