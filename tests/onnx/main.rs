//! ONNX models through the command and the public API. `run`, beside this file, has ONNX's own tests.

#![cfg(feature = "cli")]

#[cfg(all(feature = "emulator", feature = "llvm"))]
mod values;

use test_support::onnx::{graph, model, stored, tensor};
use test_support::sandbox::{Sandbox, floats, npy, npz};
use wavefuse::{Device, Graph, Weights};
use wavefuse_onnx::proto::Message;

/// A sandbox with `model.ONNX`, whose `shape` decides a shape and whose `bias` may be left out.
fn sandbox() -> Sandbox {
    let lines = "bias := f32[2] 10 20; rows = Reshape x shape; y = Add rows bias";
    let sandbox = Sandbox::new();
    sandbox.write(
        "model.ONNX",
        model(17, graph("x:f32[n] shape:i64[2] bias:f32[2]", lines, "y")).encode_to_vec(),
    );
    let shape = npy("<i8", false, "2,", tensor("i64[2] -1 2").bytes());
    sandbox.write("shape.npy", &shape);
    sandbox.write("shape.npz", npz(&[("shape", shape)]));
    sandbox.write("x.npy", floats("4,", &[1., 2., 3., 4.]));
    sandbox.write("bias.npy", floats("2,", &[0., 1.]));
    sandbox
}

const RUN: &str = "--device cpu --input x=x.npy --outputs y.safetensors";

#[test]
fn a_model_runs_with_the_inputs_that_decide_its_shapes() {
    let sandbox = sandbox();
    sandbox.succeeds(&format!("run model.ONNX {RUN} --input shape=shape.npy"));
    assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 11 22 13 24"));
    sandbox.succeeds(&format!("run model.ONNX {RUN} --inputs shape.npz --input bias=bias.npy --dim n=4"));
    assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 1 3 3 5"));
    sandbox.succeeds("check model.ONNX --device cpu --inputs shape.npz --dim n=6");
    sandbox.fails(&format!("run model.ONNX {RUN}"), 1, "the input `shape`");
    sandbox.fails(&format!("run model.ONNX {RUN} --inputs shape.npz --dim n=6"), 1, "expects f32[6]");
}

#[test]
fn a_compiled_model_needs_no_other_file() {
    let sandbox = sandbox();
    sandbox.fails("compile model.ONNX --target cpu -o model.wfp", 1, "the input `shape`");
    sandbox.succeeds("compile model.ONNX --target cpu -o model.wfp --inputs shape.npz");
    std::fs::remove_file(sandbox.0.path().join("model.ONNX")).unwrap();
    sandbox.succeeds(&format!("run model.wfp {RUN}"));
    assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 11 22 13 24"));
}

#[test]
fn the_library_opens_a_model() {
    let sandbox = sandbox();
    let path = sandbox.0.path().join("model.ONNX");
    assert!(Graph::open(&path, None).unwrap_err().to_string().contains("Reshape node `/rows`"));
    let given = Weights::from_iter([("shape", tensor("i64[2] -1 2"))]);
    assert!(
        Graph::open_onnx(&path, &[("m", 2)], &given).unwrap_err().to_string().contains("no dimension `m`")
    );
    let graph = Graph::open_onnx(&path, &[("n", 2)], &given).unwrap();
    let outputs = Device::open("cpu").unwrap().compile(&graph).unwrap().run([&tensor("f32[2]")]).unwrap();
    assert_eq!(outputs, [tensor("f32[1,2] 10 21")]);
}

#[test]
fn test_folders_are_checked_and_counted() {
    let sandbox = Sandbox::new();
    for (name, operator, output) in
        [("right", "Neg", -2.001), ("off", "Neg", -2.003), ("odd", "Mystery", 0.0)]
    {
        let data = format!("tests/{name}/test_data_set_0");
        std::fs::create_dir_all(sandbox.0.path().join(&data)).unwrap();
        let model = model(17, graph("x:f32[n]", &format!("y = {operator} x"), "y"));
        sandbox.write(&format!("tests/{name}/model.onnx"), model.encode_to_vec());
        sandbox.write(&format!("{data}/input_0.pb"), stored("", "f32[2] NaN 2").encode_to_vec());
        sandbox.write(
            &format!("{data}/output_0.pb"),
            stored("", &format!("f32[2] NaN {output}")).encode_to_vec(),
        );
    }
    sandbox.succeeds("check tests/right --device cpu");
    sandbox.fails("check tests/off --device cpu", 1, "[1] is -2.0, not -2.003");
    sandbox.fails("check tests/odd --device cpu", 1, "`Mystery` is not supported");
    sandbox.succeeds("check tests/off --device cpu --rtol 0.01");
    let all = sandbox.command("check tests --device cpu").output().unwrap();
    assert!(
        String::from_utf8(all.stdout).unwrap().ends_with("cpu: 1 passed, 1 refused, 1 wrong, 0 crashed\n")
    );
    assert_eq!(all.status.code(), Some(1));
    sandbox.write("tests/off/data.json", r#"{"atol": 0.1}"#);
    sandbox.succeeds("check tests/off --device cpu");
}
