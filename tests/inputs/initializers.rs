//! A tensor that is given under the name of an ONNX initializer replaces it, or is refused.

use wavefuse::{Device, Graph, Options, Program, Tensor, Weights};
use wavefuse_onnx::proto;

use crate::onnx::{graph, stored, tensor, with_subgraph};
use crate::sandbox::{Sandbox, floats, npy, npz};

const RUN: &str = "--device cpu --input x=x.npy --outputs y.safetensors";

/// `m.onnx` gives `old` for `x = [1, 2]`, and `new` once `w` is `given`, by every way of giving it.
#[track_caller]
fn assert_replaced(model: proto::Graph, given: &str, [old, new]: [&str; 2]) {
    let (sandbox, given, old, new) = (Sandbox::new(), tensor(given), tensor(old), tensor(new));
    sandbox.write_model("m.onnx", model);
    sandbox.write("x.npy", floats("2,", &[1.0, 2.0]));
    let descr = format!("<{}{}", &given.dtype().name()[..1], given.dtype().bytes());
    let shape = String::from_iter(given.shape().iter().map(|extent| format!("{extent},")));
    sandbox.write("w.npz", npz(&[("w", npy(&descr, false, &shape, given.bytes()))]));
    sandbox.succeeds("compile m.onnx --target cpu -o old.wfp");
    sandbox.succeeds("compile m.onnx --weights w.npz --target cpu -o new.wfp");
    // The runs share a cache, which must tell the two programs apart.
    for (model, expected) in [
        ("m.onnx", &old),
        ("m.onnx --inputs w.npz", &new),
        ("m.onnx", &old),
        ("new.wfp", &new),
        ("new.wfp --inputs w.npz", &new),
    ] {
        sandbox.succeeds(&format!("run {model} {RUN}"));
        assert_eq!(&sandbox.tensor("y.safetensors", "y"), expected, "{model}");
    }
    sandbox.refuses(&format!("run old.wfp --inputs w.npz {RUN}"), "the given one differs");
    sandbox.refuses("compile old.wfp --weights w.npz --target cpu -o again.wfp", "the given one differs");

    let (device, options) = (Device::open("reference").unwrap(), Options::default());
    let (path, weights) = (sandbox.0.path().join("m.onnx"), Weights::from_iter([("w", given)]));
    let opened = Graph::open(&path, None).unwrap();
    for (model, expected) in [
        (device.compile_with(&opened, &weights, &options), &new),
        (device.compile(&opened.with_weights(&weights).unwrap()), &new),
        (device.compile(&opened), &old),
    ] {
        assert_eq!(&model.unwrap().run([&[1_f32, 2.0]]).unwrap()[0], expected);
    }
    assert!(device.load(&Program::open(sandbox.0.path().join("old.wfp")).unwrap(), &weights).is_err());
}

#[test]
fn a_scalar_that_rewrites_would_drop_and_one_that_equals_another() {
    let model = graph("x:f32[2]", "w := f32[] 1; v := f32[] 1; a = Mul x w; y = Add a v", "y");
    assert_replaced(model, "f32[] 5", ["f32[2] 2 3", "f32[2] 6 11"]);
}

#[test]
fn one_that_decides_a_shape() {
    let model = graph("x:f32[2]", "w := i64[2] 1 2; y = Reshape x w", "y");
    assert_replaced(model, "i64[2] 2 1", ["f32[1,2] 1 2", "f32[2,1] 1 2"]);
}

#[test]
fn one_that_is_an_input_too() {
    let model = graph("x:f32[2] w:f32[2]", "w := f32[2] 0 0; y = Add x w", "y");
    assert_replaced(model, "f32[2] 10 20", ["f32[2] 1 2", "f32[2] 11 22"]);
}

#[test]
fn one_that_is_an_input_too_stays_an_input_with_the_option_for_inputs() {
    let sandbox = Sandbox::new();
    sandbox.write_model("m.onnx", graph("x:f32[2] w:f32[1]", "w := f32[1] 0; y = Add x w", "y"));
    sandbox.write("w.npz", npz(&[("w", floats("1,", &[1.0]))]));
    for (option, signature) in [("--inputs", "fn m(x: f32[2], w: f32[1])"), ("--weights", "fn m(x: f32[2])")]
    {
        let text = sandbox.succeeds(&format!("compile m.onnx {option} w.npz --emit graph"));
        assert!(text.starts_with(signature), "{text}");
    }
}

#[test]
fn one_that_only_a_subgraph_reads_or_has() {
    for (outer, inner) in [("w := f32[1] 3", ""), ("", "w := f32[1] 3")] {
        let model = graph("x:f32[2]", &format!("{outer}; c := bool[] 1; y = If c"), "y");
        let model = with_subgraph(model, "then_branch", graph("", &format!("{inner}; a = Mul x w"), "a"));
        let model = with_subgraph(model, "else_branch", graph("", &format!("{inner}; b = Add x w"), "b"));
        assert_replaced(model, "f32[1] 4", ["f32[2] 3 6", "f32[2] 4 8"]);
    }
}

#[test]
fn a_sparse_one_and_one_of_four_bits() {
    let (values, indices) = (Some(stored("w", "f32[1] 7")), Some(stored("", "i64[1] 1")));
    let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![2] }];
    let model = proto::Graph { sparse_initializer, ..graph("x:f32[2]", "y = Add x w", "y") };
    assert_replaced(model, "f32[2] 10 20", ["f32[2] 1 9", "f32[2] 11 22"]);

    const INT4: i32 = 22;
    let mut model = graph("x:f32[2]", "s := f32[] 1; d = DequantizeLinear w s; y = Add x d", "y");
    model.initializer.push(proto::Tensor { data_type: INT4, dims: vec![2], ..stored("w", "u8[1] 33") });
    assert_replaced(model, "i8[2] -8 7", ["f32[2] 2 4", "f32[2] -7 9"]);
}

#[test]
fn a_tensor_that_cannot_replace_one_is_refused_and_one_that_is_not_used_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write_model("m.onnx", graph("x:f32[2,3]", "w := f32[3]; y = Add x w", "y"));
    sandbox.write("short.npz", npz(&[("w", floats("1,", &[1.0]))]));
    sandbox.write("other.npz", npz(&[("fc.weight", floats("1,", &[1.0]))]));
    sandbox.write("w.npy", floats("3,", &[1.0; 3]));
    sandbox.refuses(&format!("run m.onnx --inputs short.npz {RUN}"), "initializer `w`: it is f32[3], so");
    sandbox.refuses("compile m.onnx --weights other.npz --emit graph", "no tensor of --weights");
    sandbox.write("w.npz", npz(&[("w", floats("3,", &[1.0; 3]))]));
    sandbox.refuses("compile m.onnx --weights w.npz other.npz --emit graph", "other.npz: no tensor of");
    sandbox.write("x.npz", npz(&[("x", floats("2, 3", &[1.0; 6]))]));
    sandbox.fails("compile m.onnx --weights x.npz --emit graph", 0, "stay inputs: `x`");
    sandbox.fails(&format!("run m.onnx --inputs other.npz {RUN}"), 0, "or weight: `fc.weight`");
    sandbox.fails(
        &format!("run m.onnx --inputs other.npz --input w=w.npy {RUN}"),
        0,
        "or weight: `fc.weight`",
    );

    let integers = Weights::from_iter([("w", Tensor::new(&[3], &[1_i32; 3]).unwrap())]);
    let refusal = Graph::open_onnx(sandbox.0.path().join("m.onnx"), &[], &integers).unwrap_err();
    assert!(refusal.to_string().contains("which is i32[3], cannot replace it"), "{refusal}");
}
