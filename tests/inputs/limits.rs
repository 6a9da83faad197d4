//! Each limit of docs/limits.md refuses within 4 GiB and 10 seconds.

use wavefuse_onnx::proto::{self, Message};

use crate::onnx::{graph, model, stored, with_subgraph};
use crate::sandbox::Sandbox;
use crate::with_functions;

fn function(body: &str) -> String {
    format!("pub fn f(x: f32[n]) {{ {body} }}")
}

fn repeated(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

#[test]
fn of_the_language() {
    let sandbox = Sandbox::new();
    let calls = repeated(200, |level| format!("fn g{level}(x) {{ g{}(x) }}", level + 1));
    for (text, cause) in [
        (" ".repeat((16 << 20) + 1), "limit of 16777216 bytes"),
        (function(&"(".repeat(16_000_000)), "limit of 4194304 tokens"),
        (function(&"x".repeat(257)), "limit of 256 bytes"),
        (function(&format!("{}x{}", "(".repeat(100_000), ")".repeat(100_000))), "limit of 256 levels"),
        (calls + &function("g0(x)"), "limit of 128 levels"),
        ("fn f<A, B, C, D, E>() { 0 }".into(), "limit is 4 type parameters"),
        (function("for _ in 0..1000000000 { x = gelu(x); } x"), "steps is above the limit of 4194304"),
        (function("let a = [0]; for _ in 0..30 { a = [a, a]; } a"), "steps is above the limit"),
        (function("for _ in 0..40 { x = [x]; } x"), "depth of a list is above the limit of 32"),
        (
            function("let k = n; for _ in 0..9 { k = k * (k + 1); } k"),
            "symbolic number is above the limit of 256",
        ),
        (function(&format!("[{}]", "0,".repeat(1 << 20))), "size of a list is above the limit of 1048576"),
        (function("zeros(n * (1 << 30) * (1 << 30))"), "symbol is above the limit of 72057594037927936"),
        (function("split(x, 100000)"), "1 to 65536 parts"),
        (function(&format!("einsum(\"\", {})", "x, ".repeat(65))), "operands is above the limit of 64"),
        (function(&format!("x[{}]", "None, ".repeat(16))), "a rank of 17 is above the limit of 16"),
        (function("zeros(1 << 24, 1 << 23)"), "above the limit of 70368744177664"),
        (function(&format!("zeros({})", "n + 1, ".repeat(11))), "symbolic shape is above the limit of 1024"),
    ] {
        sandbox.refuses_text(&text, cause);
    }
}

#[test]
fn of_onnx() {
    let sandbox = Sandbox::new();
    let refuses = |graph, cause| sandbox.refuses_model(&model(18, graph), cause);
    refuses(graph(&format!("x:f32[{}]", "1,".repeat(17)), "y = Abs x", "y"), "a rank of 17");
    refuses(graph("x:f32[1]", "s := i64[60000]; y = Reshape x s allowzero=1", "y"), "a rank of 60000");
    let lines =
        "s := i64[1] 70000; big = ConstantOfShape s; c = Cast big to=7; m = ReduceMax c; y = Expand x m";
    refuses(graph("x:f32[1]", lines, "y"), "above the limit of 65536 elements");
    let slices = repeated(200, |at| format!("v{} = Slice v{at} a b;", at + 1));
    let lines = format!("a := i64[1] 1; b := i64[1] {}; {slices}", i64::MAX);
    refuses(graph("v0:f32[n]", &lines, "v200"), "extent or index is above the limit of 128");

    let (values, indices) = (Some(stored("w", "f32[1]")), Some(stored("", "i64[1]")));
    let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![1 << 16, 1 << 15] }];
    refuses(
        proto::Graph { sparse_initializer, ..graph("", "y = Abs w", "y") },
        "at most 1073741824 elements",
    );

    let looping = graph("x:f32[1]", "k := i64[] 1000000000; y = Loop k _ x", "y");
    refuses(with_subgraph(looping, "body", graph("i go v", "w = Abs v", "go w")), "limit of 65536");
    refuses(graph("x:f32[70000,1,1] w:f32[1,1,1]", "y = RNN x w w", "y"), "limit of 65536");

    let chain = (0..40).map(|level| (format!("F{level}"), format!("b = F{} a", level + 1)));
    sandbox.refuses_model(&with_functions("y = F0 x", chain), "calls is above the limit of 32");
    let branch = |inner, _| with_subgraph(graph("", "y = If x", "y"), "then_branch", inner);
    refuses((0..50).fold(graph("", "", "x"), branch), "the nesting of its subgraphs is above the limit");

    // Ten million nodes with nothing in them, which are field 1 of field 7.
    let mut file = model(18, graph("", "", "")).encode_to_vec();
    file.extend([0x3a, 0x80, 0xda, 0xc4, 0x09].iter().chain(&[0x0a, 0].repeat(10_000_000)));
    sandbox.write("nodes.onnx", file);
    sandbox.refuses("compile nodes.onnx --emit graph", "the number of nodes is above the limit of 1048576");
}

#[test]
fn of_a_run() {
    let sandbox = Sandbox::new();
    sandbox.write("power.wf", function(&format!("({}1) as f64", "n * ".repeat(7))));
    sandbox.refuses("check power.wf --device cpu --dim n=1000", "may exceed 2^60");

    let large = std::fs::File::create(sandbox.0.path().join("large.csv")).unwrap();
    large.set_len((64 << 20) + 1).unwrap();
    sandbox.refuses("tune large.csv --table table.json", "more than the 64 MiB");
}

#[test]
#[ignore = "it takes a few seconds to reach each of these limits"]
fn that_are_reached_only_by_counting() {
    let sandbox = Sandbox::new();
    let nested = |body| function(&format!("for _ in 0..9999 {{ for _ in 0..9999 {{ {body} }} }} x"));
    let doubling = repeated(60, |level| format!("fn g{}(x) {{ g{level}(g{level}(x)) }}", level + 1));
    for (text, cause) in [
        (function(&"x ".repeat(8_000_000)), "limit of 4194304 tokens"),
        (nested("x = gelu(x);"), "above the limit"),
        (nested("let y = softmax(x);"), "operations, with those that repeat, is above the limit"),
        (nested("let y = 1 + 2;"), "steps is above the limit"),
        (doubling + "fn g0(x) { sin(cos(x)) }" + &function("g60(x)"), "above the limit"),
    ] {
        sandbox.refuses_text(&text, cause);
    }

    for leaf in ["b = Sin a", "b = Mystery a"] {
        let twice = |level| (format!("F{}", level + 1), format!("c = F{level} a; b = F{level} c"));
        let functions = (0..30).map(twice).chain([("F0".into(), leaf.into())]);
        sandbox.refuses_model(&with_functions("y = F30 x", functions), "nodes is above the limit of 1048576");
    }
    let repeat =
        |body: proto::Graph, _| with_subgraph(graph("i go v", "w = Loop k _ v", "go w"), "body", body);
    let body = (0..3).fold(graph("i go v", "", "go v"), repeat);
    let loops = with_subgraph(graph("x:f32[1]", "k := i64[] 4000; y = Loop k _ x", "y"), "body", body);
    sandbox.refuses_model(&model(18, loops), "nodes is above the limit of 1048576");

    let sums = repeated(10_000, |at| format!("v{} = Add v{at} v0;", at + 1));
    let lines = format!("v0 := i64[65536]; {sums} m = ReduceMin v10000; y = Expand x m");
    sandbox.refuses_model(&model(18, graph("x:f32[1]", &lines, "y")), "limit of 8388608 elements");
}
