//! Large programs work, and those past a limit are refused. None overflows the stack.

use crate::{mistake, run};

fn function(body: &str) -> String {
    format!("pub fn f(x: i64[n]) {{ {body} }}")
}

#[test]
fn long_programs() {
    assert_eq!(run(&function(&format!("x{}", " + x".repeat(30_000))), &["[1]"]), "i64[1] 30001");
    assert_eq!(run(&function(&format!("{} x", "let x = x + 1;\n".repeat(30_000))), &["[1]"]), "i64[1] 30001");
    assert_eq!(run(&function(&format!("x{}", ".negative()[::-1]".repeat(2_000))), &["[1, 2]"]), "i64[2] 1 2");
    assert_eq!(run(&function(&format!("sum(concat([{}]))", "x, ".repeat(1_000))), &["[1, 2]"]), "i64[] 3000");
    assert_eq!(run(&function(&format!("{}x{}", "(".repeat(250), ")".repeat(250))), &["[1]"]), "i64[1] 1");
}

#[test]
fn calls_that_form_a_dag_cost_once() {
    let levels = (0..64).map(|level| format!("fn g{}(x) {{ (g{level}(x) + g{level}(x)) / 2 }}\n", level + 1));
    let text = format!("fn g0(x) {{ x }} {} {}", String::from_iter(levels), function("g64(x)"));
    assert_eq!(run(&text, &["[3]"]), "i64[1] 3");
}

#[test]
fn past_the_limits() {
    let deep =
        |opening: &str, closing: &str| format!("{}x{}", opening.repeat(50_000), closing.repeat(50_000));
    let chain =
        String::from_iter((0..1_000).map(|level| format!("fn g{level}(x) {{ g{}(x) }}\n", level + 1)));
    for text in [
        function(&deep("(", ")")),
        function(&deep("{", "}")),
        function(&deep("-", "")),
        function(&deep("x ** ", "")),
        function(&deep("if true { x } else ", "")),
        function(&deep("for _ in 0..1 { ", "}")),
        function(&format!("let {} = x; x", deep("[", "]"))),
        function(&format!("{} x", "let x = [x];".repeat(1_000))),
        function(&format!("{} x", "let x = [x, x, x, x];".repeat(20))),
        function(&format!("{} x", "let n = n * (n + 1);".repeat(100))),
        function(&format!("{} x", "let n = sqrt(n) + sqrt(n);".repeat(100))),
        function(&format!("{} x", "let n = n * 1000;".repeat(100))),
        function("for _ in 0..i64::MAX { } x"),
        function(&"9".repeat(100_000)),
        function("zeros(1 << 30, 1 << 30)"),
        function("let parts = split(x, 4096); for _ in 0..1 << 20 { let _ = len(parts); } x"),
        function(&format!("x[{}]", "None, ".repeat(50_000))),
        function(&format!("x.unsqueeze([{}])", wavefuse_ir::comma_separated(0..50_000))),
        chain + &function("g0(x)"),
        " ".repeat(wavefuse_lang::MAX_SOURCE_BYTES + 1),
    ] {
        let message = mistake(&text);
        assert!(message.contains("limit") && message.len() < 1_000, "{message:.2000}");
    }
}

#[test]
fn a_product_of_symbols_past_64_bits_fails_the_run() {
    let power = crate::graph(&function(&format!("({}1) as f64", "n * ".repeat(7))));
    let bind = |length: usize| {
        let x = wavefuse_ir::Tensor::zeros(wavefuse_ir::DType::I64, &[length]).unwrap();
        power.signature().bind(&[x.view()]).map_err(|error| error.to_string())
    };
    assert!(bind(100).is_ok());
    assert!(bind(1000).unwrap_err().contains("may exceed 2^60"));
}
