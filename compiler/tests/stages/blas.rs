//! Which BLAS routes a GEMM gets, and what they need besides the library.

use wavefuse_compiler::{Options, RuleSet};
use wavefuse_ir::Target;
use wavefuse_ir::program::Step;

use crate::graph;

/// Each BLAS route's name and steps, with `k` for a kernel and `g` for a call of the library, and the GEMM's key.
fn routes(parameters: &str, body: &str, target: &str, rules: RuleSet) -> (String, String) {
    let graph = graph(&format!("pub fn f({parameters}) {{ {body} }}"));
    let options = Options { rules, ..Options::default() };
    let program = wavefuse_compiler::compile(&graph, &[Target::named(target).unwrap()], &options).unwrap();
    let Some(Step::Routed(routed)) = program.executables[0].steps.last() else { panic!("{program}") };
    let routes = routed.routes.iter().filter(|route| !route.is_own()).map(|route| {
        let letters = route.steps.iter().map(|step| if matches!(step, Step::Gemm(_)) { 'g' } else { 'k' });
        format!("{} {}", route.name, String::from_iter(letters))
    });
    (wavefuse_ir::comma_separated(routes), routed.key.clone())
}

const HALVES: &str = "x: f16[32, 32], w: f16[32, 32], b: f16[32]";

#[test]
fn only_what_is_no_strided_matrix_gets_a_kernel() {
    for (body, expected) in [
        ("x[1.., 8..] @ w[.., ..24].T", "library g"),
        ("x.flip(0) @ w", "library kg"),
        ("x[.., 0..32;2] @ w[..16]", "library kg"),
        ("x @ w + b", "library+bias g, library gk"),
        ("x @ w + b[.., None]", "library gk"),
        ("relu(x @ w + b)", "library gk"),
        ("x as f32 @ w as f32", "library g"),
        ("(x as f32 @ w as f32 + b as f32) as f16", "library+bias g, library gk"),
        ("relu((x as f32 @ w as f32 + b as f32) as f16)", "library+bias gk, library gk"),
        ("let y = x as f32 @ w as f32; (y + b as f32) as f16 * y as f16", "library gk"),
        ("(x as f32 @ w as f32 + b as f32) as bf16", "library gk"),
        ("x as i32 @ w as i32", ""),
    ] {
        assert_eq!(routes(HALVES, body, "cpu", RuleSet::Reassociate).0, expected, "{body}");
    }
    assert_eq!(routes(HALVES, "x @ w + b", "cpu", RuleSet::Exact).0, "library gk");
}

#[cfg(feature = "llvm")]
#[test]
fn blas_applies_only_the_gelu_that_it_has() {
    for (body, expected) in [
        ("gelu_tanh(x @ w + b)", "library+bias+gelu g, library gk"),
        ("gelu(x @ w + b)", "library gk"),
        ("(x as i8) as i32 @ (w as i8) as i32", "library kkg"),
        (
            "let y = (x @ w) as f32; (y / 2 * (1 + tanh(0.7978845608 * (y + 0.044715 * y * y * y)))) as f16",
            "library+gelu g, library gk",
        ),
        ("(x @ w + b, x @ w[.., ..8])", "library+bias gg, library gkg"),
        ("(x @ b[.., None], x @ b[.., None].broadcast(32, 8))", "library gkg"),
        ("minimum(gelu_tanh(x @ w), 60000)", "library gk"),
    ] {
        assert_eq!(routes(HALVES, body, "gfx942", RuleSet::Reassociate).0, expected, "{body}");
    }
}

#[cfg(feature = "llvm")]
#[test]
fn by_default_blas_adds_the_bias_but_applies_no_gelu() {
    for (body, expected) in
        [("x @ w + b", "library+bias g, library gk"), ("gelu_tanh(x @ w + b)", "library gk")]
    {
        assert_eq!(routes(HALVES, body, "gfx942", RuleSet::Accurate).0, expected, "{body}");
    }
}

#[test]
fn blas_gets_a_long_depth_only_in_blocks() {
    for (parameters, expected) in [
        ("a: f32[4, 16384], b: f32[16384, 4]", "library g"),
        ("a: f32[4, 16385], b: f32[16385, 4]", "library/blocks ggk"),
        ("a: f32[4, 20000], b: f32[20000, 4]", "library/blocks gk"),
        ("a: bf16[4, k], b: bf16[k, 4]", "library g, library/blocks ggk"),
        ("a: f32[2, 4, 16385], b: f32[2, 16385, 4]", "library/blocks gggggggggk"),
        ("a: f32[2, 4, 65537], b: f32[2, 65537, 4]", ""),
        ("a: f64[4, 16385], b: f64[16385, 4]", "library g"),
    ] {
        assert_eq!(routes(parameters, "a @ b", "cpu", RuleSet::Accurate).0, expected, "{parameters}");
    }
}

#[cfg(feature = "llvm")]
#[test]
fn blas_gets_ragged_lines_padded_if_the_gemm_is_large() {
    for (parameters, expected) in [
        ("a: f16[1024, 1024], b: f16[1024, 1001]", "library g, library/padded kgk"),
        ("a: f16[1023, 1001], b: f16[1001, 1024]", "library g, library/padded kkg"),
        ("a: f16[1023, 1024], b: f16[1024, 1024]", "library g"),
        ("a: f16[128, 101], b: f16[101, 128]", "library g"),
    ] {
        assert_eq!(routes(parameters, "a @ b", "gfx942", RuleSet::Accurate).0, expected, "{parameters}");
    }
}

#[test]
fn a_key_tells_layouts_and_epilogues_apart_but_not_sizes() {
    let key = |parameters: &str, body| routes(parameters, body, "cpu", RuleSet::Reassociate).1;
    assert_eq!(key(HALVES, "x @ w + b"), key(&HALVES.replace("32", "48"), "x @ w + b"));
    let keys = ["x @ w + b", "x @ w.T + b", "x @ w + b[.., None]", "x @ w - b"].map(|body| key(HALVES, body));
    assert_eq!(std::collections::BTreeSet::from_iter(&keys).len(), keys.len(), "{keys:?}");
}
