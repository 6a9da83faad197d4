//! Graphs of 100,000 nodes are read, verified, printed, interpreted and dropped, on a small stack.

use wavefuse::{Builder, DType, Device, Graph, Tensor, Weights};

use crate::onnx;
use crate::sandbox::Sandbox;

const NODES: usize = 100_000;

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

/// The graph has `NODES` nodes at least, and its outputs for `x = [1]` add up to `expected`.
fn assert_sums_to(expected: usize, read: impl FnOnce() -> Graph + Send) {
    let check = || {
        let (graph, one) = (read(), Tensor::new(&[1], &[1_i64]).unwrap());
        assert!(graph.to_string().lines().count() > NODES);
        let weights = Weights::from_iter(graph.inputs().iter().map(|input| (input.name(), one.clone())));
        let model = Device::open("reference").unwrap().compile_with(&graph, &weights, &Default::default());
        let outputs = model.unwrap().run([&one]).unwrap();
        assert_eq!(
            outputs.iter().flat_map(|output| output.as_slice::<i64>().unwrap()).sum::<i64>(),
            expected as i64
        );
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, check).unwrap();
    });
}

#[test]
fn in_the_language() {
    let half = NODES / 2;
    for (parameters, body, expected) in [
        (
            String::new(),
            lines(NODES, |at| format!("let x{} = x{at} + x0;\n", at + 1)) + &format!("x{NODES}"),
            NODES + 1,
        ),
        (
            lines(half, |at| format!("weight w{at}: i64[1], ")),
            lines(half, |at| format!("w{at} + ")) + "x0",
            half + 1,
        ),
        (String::new(), format!("({})", lines(half, |at| format!("x0 * {at}, "))), half * (half - 1) / 2),
    ] {
        let text = format!("pub fn f(x0: i64[n], {parameters}) {{ {body} }}");
        assert_sums_to(expected, || Graph::parse(&text, None).unwrap());
    }
}

#[test]
fn from_the_builder() {
    assert_sums_to(NODES / 2 + 1, || {
        let builder = Builder::new("f");
        let x = builder.input("x", DType::I64, ["n"]);
        let sum = (0..NODES / 2).fold(x, |x, at| x + builder.weight(&format!("w{at}"), DType::I64, [1]));
        builder.finish([("y", sum)]).unwrap()
    });
}

#[test]
fn in_onnx() {
    let (sandbox, half) = (Sandbox::new(), NODES / 2);
    let fan = lines(half, |at| format!("w{at} := i64[1] {at}; v{at} = Mul x w{at};"));
    for (lines, expected) in [
        (
            lines(NODES, |at| format!("v{at} = Add v{} x;", at + 1))
                + &format!("v{NODES} = Abs x; y = Abs v0"),
            NODES + 1,
        ),
        (fan + "y = Sum" + &lines(half, |at| format!(" v{at}")), half * (half - 1) / 2),
    ] {
        sandbox.write_model("m.onnx", onnx::graph("x:i64[n]", &lines, "y"));
        assert_sums_to(expected, || Graph::open(sandbox.0.path().join("m.onnx"), None).unwrap());
    }
}
