//! The names of tensors and dimensions are text wherever they go.

use std::fs;

use wavefuse::Tensor;
use wavefuse_onnx::proto;

use crate::onnx::graph;
use crate::sandbox::{Sandbox, floats};

const NAMES: [&str; 6] = ["a\"b'c", "../up/x", "back\\slash\\", "two\nlines\r", "名前 ü=n, <b>&%s", "x.npy"];

/// `m.onnx` has an input and a dimension of each name, and doubles each input by a product.
fn write_model(sandbox: &Sandbox) {
    let mut whole = proto::Graph { name: NAMES.concat(), ..graph("", "w := f32[2,2] 2 0 0 2", "") };
    for name in NAMES {
        let mut part = graph("x:f32[n,2]", "y = MatMul x w", "y");
        let ty = part.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
        ty.shape.as_mut().unwrap().dim[0].dim_param = name.into();
        (part.input[0].name, part.node[0].input[0]) = (name.into(), name.into());
        (part.output[0].name, part.node[0].output[0]) = (output(name), output(name));
        whole.input.append(&mut part.input);
        whole.node.append(&mut part.node);
        whole.output.append(&mut part.output);
    }
    sandbox.write_model("m.onnx", whole);
}

fn output(name: &str) -> String {
    format!("{name} out")
}

/// The standard output of the command, with one more `option` for each name.
#[track_caller]
fn with_each(sandbox: &Sandbox, line: &str, option: &str, value: &str) -> String {
    let arguments = NAMES.iter().flat_map(|name| [option.into(), format!("{name}={value}")]);
    let output = sandbox.command(line).args(arguments).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn in_arguments_tensor_files_and_reports() {
    let sandbox = Sandbox::new();
    write_model(&sandbox);
    sandbox.write("a=b.npy", floats("1, 2", &[1.0, 2.0]));
    sandbox.succeeds("compile m.onnx --target cpu -o m.wfp");
    for file in ["y.safetensors", "y.npz"] {
        with_each(
            &sandbox,
            &format!("run m.wfp --device cpu --outputs {file} --report r.json"),
            "--input",
            "a=b.npy",
        );
    }
    let mut archive = zip::ZipArchive::new(fs::File::open(sandbox.0.path().join("y.npz")).unwrap()).unwrap();
    let report = sandbox.json("r.json").to_string();
    for name in NAMES.map(output) {
        assert_eq!(sandbox.tensor("y.safetensors", &name), Tensor::new(&[1, 2], &[2_f32, 4.0]).unwrap());
        assert!(
            archive.by_name(&format!("{name}.npy")).is_ok()
                && report.contains(&serde_json::json!(name).to_string())
        );
    }
    for line in [
        "inspect m.wfp --json",
        "bench m.wfp --device cpu --trace -",
        "compile m.wfp --target cpu -o n.wfp --report -",
    ] {
        let text = with_each(&sandbox, line, "--dim", "1");
        assert!(serde_json::from_str::<serde_json::Value>(&text).is_ok(), "{line}: {text}");
    }
}

#[test]
fn in_each_stage() {
    let sandbox = Sandbox::new();
    write_model(&sandbox);
    let target = if cfg!(feature = "llvm") { "gfx1152" } else { "cpu" };
    let emit = |stage| sandbox.succeeds(&format!("compile m.onnx --target {target} --emit {stage}"));
    for stage in ["graph", "kernels", "plan"] {
        let text = emit(stage);
        assert!(text.contains(r#""two\nlines\r""#) && !text.contains(['\r']), "{text}");
    }
    // Every string ends on its own line, and nothing but a string holds a part of a name.
    for line in emit("dot").lines() {
        let parts = line.replace(r"\\", "").replace("\\\"", "");
        let outside = String::from_iter(parts.split('"').step_by(2));
        assert!(
            parts.matches('"').count().is_multiple_of(2) && !outside.contains(['\'', '/', '\\', '&', '名']),
            "{line}"
        );
    }
    if cfg!(feature = "llvm") {
        let code = emit("llvm");
        assert!(
            code.contains("define") && !["slash", "/up/", "名"].iter().any(|part| code.contains(part)),
            "{code}"
        );
    }
}

#[test]
fn a_name_that_a_format_cannot_hold_is_refused() {
    let sandbox = Sandbox::new();
    for (name, refusing, holding) in [
        ("__metadata__", "safetensors", "npz"),
        ("a\0b", "npz", "safetensors"),
        (&"y".repeat(70_000), "npz", "safetensors"),
    ] {
        sandbox.write_model("m.onnx", graph("x:f32[2,3]", &format!("{name} = Abs x"), name));
        let run = "run m.onnx --device reference --input x=x.npy --outputs y";
        sandbox.refuses(&format!("{run}.{refusing}"), &format!("use a .{holding} file"));
        sandbox.succeeds(&format!("{run}.{holding}"));
    }
}

#[test]
fn an_output_that_numpy_would_take_for_another_is_refused() {
    let sandbox = Sandbox::new();
    let run = "run m.onnx --device reference --input x=x.npy --outputs y";
    sandbox.write_model("m.onnx", graph("x:f32[2,3]", "y = Abs x; y.npy = Neg x", "y y.npy"));
    sandbox.refuses(&format!("{run}.npz"), "NumPy would read the output `y` for `y.npy`");
    sandbox.succeeds(&format!("{run}.safetensors"));
    sandbox.write_model("m.onnx", graph("x:f32[2,3]", "z = Abs x; y.npy = Neg x", "z y.npy"));
    sandbox.succeeds(&format!("{run}.npz"));
}

#[test]
fn no_name_reaches_the_terminal_as_it_is() {
    const NAME: &str = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\nFORGED";
    let sandbox = Sandbox::new();
    let mut model =
        proto::Graph { name: NAME.into(), ..graph("x:f32[n,2]", "w := f32[2,2]; y = MatMul x w", "y") };
    let ty = model.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    ty.shape.as_mut().unwrap().dim[0].dim_param = NAME.into();
    (model.input[0].name, model.node[0].input[0], model.node[0].name) =
        (NAME.into(), NAME.into(), NAME.into());
    (model.output[0].name, model.node[0].output[0]) = (output(NAME), output(NAME));
    sandbox.write_model("m.onnx", model.clone());
    fs::create_dir_all(sandbox.0.path().join("tests").join(NAME)).unwrap();
    sandbox.write_model(&format!("tests/{NAME}/model.onnx"), model.clone());
    (model.node[0].op_type, model.node[0].domain) = (NAME.into(), NAME.into());
    sandbox.write_model("unknown.onnx", model);
    sandbox.write(&format!("{NAME}.wf"), format!("pub fn f(x: f32) {{ x + \"{NAME}\" }}"));
    sandbox.write("index.json", serde_json::json!({ "weight_map": { NAME: NAME } }).to_string());
    sandbox.write("table.json", serde_json::json!({ "version": 1, "products": {}, NAME: 1 }).to_string());
    let stages = ["graph", "optimized", "kernels", "plan", "dot"]
        .map(|it| format!("compile m.onnx --target cpu --emit {it}"));
    for line in stages.iter().map(String::as_str).chain([
        "inspect m.onnx --target cpu",
        "inspect m.onnx --target cpu --json",
        "inspect m.onnx --dim @2=1",
        "inspect unknown.onnx",
        "inspect @.wf",
        "inspect @.wfp",
        "inspect affine.wf --entry @",
        "inspect affine.wf --target @",
        "inspect affine.wf --rules @",
        "inspect affine.wf --inputs index.json",
        "@",
        "bench m.onnx --device cpu",
        "bench affine.wf --device @ --dim rows=1",
        "check m.onnx --device cpu --dim @=1",
        "check affine.wf --device cpu --dim rows=1 --table table.json",
        "check tests --device cpu",
        "run m.onnx --outputs y.npy",
        "run m.onnx --outputs @.npy --report @.npy",
        "tune m.onnx --device cpu --each @=1 --table @.json",
        "doctor --device @",
    ]) {
        let output =
            sandbox.command("").args(line.split(' ').map(|word| word.replace('@', NAME))).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let is_raw =
            text.contains(['\u{1b}', '\u{9b}', '\u{7f}', '\u{202e}', '\r']) || text.contains("\nFORGED");
        assert!(text.contains("FORGED") && !is_raw, "{line}: {text:?}");
    }
}
