//! Which nodes share a kernel, and the reason that is given where they do not.

use wavefuse_compiler::{Options, RuleSet, Stage};
use wavefuse_ir::Target;

use crate::{emit, graph};

/// The schedule of each group, and the refusals.
fn fusion(parameters: &str, body: &str) -> (Vec<String>, Vec<String>) {
    let text = emit(&format!("pub fn f({parameters}) {{ {body} }}"), "gfx942", Stage::Kernels);
    let after = |prefix: &str, marker: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.split_once(marker).unwrap().1.split('(').next().unwrap().to_string()).collect()
    };
    (after("group ", " = "), after("groups ", "not fused: "))
}

#[test]
fn whole_patterns_are_one_kernel() {
    let cases = [
        ("x: f32[m, n], y: f32[m, n]", "let h = x + y; (h, layer_norm(h), argmax(h, 1))", "reduce"),
        ("x: f32[m, n]", "(sum(x, 0), sum(x * x, 0))", "reduce"),
        ("x: f32[n]", "(sin(x), cos(x))", "map"),
        ("x: f32[m, 3], y: f32[m, 64]", "y * sum(x, 1, keepdims = true)", "map"),
        (
            "p: f32[n, 3]",
            "let d = p[None] - p[:, None]; sum(d * sum(d * d, -1, keepdims = true), 1)",
            "reduce",
        ),
        ("ids: i32[b, s], t: f16[999, 64]", "rms_norm(t[ids])", "reduce"),
        ("ids: i32[100], t: f32[50000, 512], p: f32[100, 512]", "layer_norm(t[ids] + p)", "reduce"),
        ("x: f16[m, 64], w: f16[96, 64], b: f16[96]", "reshape(gelu(x @ w.T + b), m, 3, 32)", "contract"),
    ];
    for (parameters, body, schedule) in cases {
        assert_eq!(fusion(parameters, body).0, [schedule], "{body}");
    }
}

#[test]
fn each_boundary_has_its_reason() {
    let square = "x: f32[512, 512], y: f32[512, 512]";
    let cases = [
        (
            square,
            "(x @ y) @ relu(y)",
            "a GEMM shares its kernel with no long reduction, and with other GEMMs only on a GPU, if they have its size and operand",
        ),
        (square, "let p = x @ y; p + p.T", "a GEMM is needed outside its own tile"),
        (square, "x - sum(x, 1, keepdims = true) - sum(x, 0)", "a reduction is needed outside its own row"),
        ("x: f32[4096, 4096], y: f32[4096, 4096]", "tanh(x) @ y", "recomputing costs more than it saves"),
        ("x: f32[n], weight w: f32[n]", "x + exp(w)", "one runs once at load, the other in each run"),
        (
            "x: f32[9], i: i32[2], u: f32[2]",
            "exp(scatter(x, i, u))",
            "a scatter shares its kernel only with element-wise work on its indices and updates",
        ),
        (square, "let e = exp(x); (e, sin(e[1..]))", "their outputs differ in size"),
    ];
    for (parameters, body, reason) in cases {
        let refusals = fusion(parameters, body).1;
        assert!(refusals.iter().any(|refusal| refusal == reason), "{body}: {refusals:?}");
    }
}

#[test]
fn a_softmax_is_whole_between_two_gemms() {
    let schedules = |length: &str| {
        let parameters = ["q", "k", "v"].map(|name| format!("{name}: f32[h, s, {length}]")).join(", ");
        fusion(&parameters, "softmax(q @ k.mT * 0.2) @ v").0
    };
    assert_eq!(schedules("32"), ["attention"]);
    assert_eq!(schedules("d"), ["contract", "reduce", "contract"]);
}

#[test]
fn exact_rules_make_no_attention() {
    for queries in [1, 20] {
        let parameters = format!("q: f16[4, {queries}, 64], k: f16[4, 100, 64], v: f16[4, 100, 64]");
        let graph = graph(&format!("pub fn f({parameters}) {{ softmax(q @ k.mT * 0.125) @ v }}"));
        let is_one_kernel = |rules| {
            let (target, options) =
                (Target::named("gfx942").unwrap(), Options { rules, ..Options::default() });
            wavefuse_compiler::explain(&graph, target, &options).unwrap().groups.len() == 1
        };
        assert_eq!([RuleSet::Exact, RuleSet::Reassociate].map(is_one_kernel), [false, true]);
    }
}

#[test]
fn a_norm_between_gemvs_is_a_prologue() {
    let schedules = |rows: usize| {
        let parameters =
            format!("x: bf16[{rows}, 256], a: bf16[256, 256], b: bf16[256, 512], c: bf16[256, 512]");
        fusion(&parameters, "let h = x + x @ a; let y = rms_norm(h); (h, silu(y @ b) * (y @ c))").0
    };
    assert_eq!(schedules(1), ["contract", "contract"]);
    assert_eq!(schedules(3), ["contract", "reduce", "contract"]);
}

#[test]
fn a_scatter_works_out_its_own_updates() {
    let parameters = "cache: f16[2, 99, 64], at: i32[1], k: f16[1, 64], v: f16[1, 64]";
    assert_eq!(fusion(parameters, "scatter(cache, at + 1, stack([k * flip(k), v]), 1)").0, ["scatter"]);
}

#[test]
fn layers_share_their_kernels() {
    let kernels = |layers: usize| {
        let body = format!("for _ in 0..{layers} {{ x = x + gelu(layer_norm(x) @ up) @ down; }} x");
        let source =
            format!("pub fn f(mut x: f32[m, 64], up: f32[64, 256], down: f32[256, 64]) {{ {body} }}");
        emit(&source, "gfx1152", Stage::Kernels).matches("\nkernel ").count()
    };
    assert_eq!(kernels(24), kernels(3));
}

#[test]
fn layers_share_their_kernels_whatever_the_order_of_their_operands() {
    let kernels = |body: &str| {
        let parameters = "a: f32[m, 64], b: f32[m, 64]";
        let text = emit(&format!("pub fn f({parameters}) {{ {body} }}"), "gfx1152", Stage::Kernels);
        text.matches("\nkernel ").count()
    };
    // The graph puts the older operand first, and the constant is younger than `exp(a)` but older than `exp(b)`.
    let first = "sum(exp(a) * 3.0, 1)";
    assert_eq!(kernels(&format!("({first}, sum(exp(b) * 3.0, 1))")), kernels(first));
}

#[test]
fn a_chain_of_shuffles_keeps_its_indices_small() {
    let body = "for _ in 0..16 { x = x.permute(2, 0, 1).reshape(6, 10, 7); } x";
    let text = emit(&format!("pub fn f(mut x: i32[6, 10, 7]) {{ {body} }}"), "cpu", Stage::Kernels);
    let variables = text.lines().map(|line| line.matches('#').count()).max().unwrap();
    assert!(variables < 1000, "an index has {variables} variables");
}

/// The types of what each group writes, in order.
fn written_types(parameters: &str, body: &str) -> Vec<String> {
    let graph = graph(&format!("pub fn f({parameters}) {{ {body} }}"));
    let stage = |stage| {
        let text =
            wavefuse_compiler::emit(&graph, Target::named("gfx942").unwrap(), &Options::default(), stage);
        String::from_utf8(text.unwrap()).unwrap()
    };
    let (nodes, kernels) = (stage(Stage::Optimized), stage(Stage::Kernels));
    let groups = kernels.lines().filter(|line| line.starts_with("group "));
    let writes =
        groups.flat_map(|line| line.split_once("-> (").unwrap().1.split_once(')').unwrap().0.split(", "));
    let type_of =
        |node: &str| nodes.split_once(&format!("  {node}: ")).unwrap().1.split_once(" =").unwrap().0.into();
    writes.map(type_of).collect()
}

#[test]
fn a_cross_entropy_stores_no_log_probabilities() {
    let body = "-mean(take_along_axis(log_softmax(x), labels[:, None], 1))";
    let written = written_types("x: f32[45000, 1000], labels: i64[45000]", body);
    assert!(written.iter().all(|ty| !ty.contains("1000]")), "{written:?}");
}

#[test]
fn a_matrix_that_is_reduced_along_both_axes_is_not_stored() {
    let body = "let unit = x - mean(x, 1, keepdims = true); (sum(unit * y, 0), max(unit, 1))";
    assert_eq!(fusion("x: f32[m, 512], y: f32[m, 512]", body).0, ["reduce"]);
    // These rows are too long to hold, so the second kernel subtracts the mean again.
    let written = written_types("x: f32[4096, 100000], y: f32[4096, 100000]", body);
    assert!(written.iter().all(|ty| ty != "f32[4096, 100000]"), "{written:?}");
}

#[test]
fn a_gemm_narrows_its_result_before_a_norm_reads_it() {
    let body = "layer_norm((matmul(x as f32, w as f32) + b) as f16)";
    let written = written_types("x: f16[4096, 512], w: f16[512, 512], b: f32[512]", body);
    assert_eq!(written, ["f16[4096, 512]"; 2]);
}

#[test]
fn work_on_a_large_image_is_not_repeated_for_each_tap() {
    let body = "conv(relu(x).permute(0, 3, 1, 2), k, padding = 1).permute(0, 2, 3, 1)";
    let kinds = fusion("x: f16[64, 64, 64, 32], weight k: f16[64, 32, 3, 3]", body).0;
    assert_eq!(kinds.iter().filter(|kind| *kind == "map").count(), 2, "one packs the weights: {kinds:?}");
}

#[test]
fn a_stencil_joins_neither_a_gemm_nor_a_large_reduction() {
    let pooled = "let y = relu(conv(x, k, padding = 1, groups = 64)); (y, sum(y, [2, 3]))";
    assert_eq!(fusion("x: f32[256, 64, 56, 56], k: f32[64, 1, 3, 3]", pooled).0, ["map", "reduce"]);
    let body = "(x[..-4] + x[1..-3] + x[2..-2] + x[3..-1] + x[4..]) @ w";
    assert_eq!(fusion("x: f16[n, 64], w: f16[64, 64]", body).0, ["map", "contract"]);
}
