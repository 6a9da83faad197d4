//! Files that are not what they should be.

use std::fs;
use std::os::unix::fs::symlink;

use wavefuse::Tensor;
use wavefuse_onnx::proto;

use crate::onnx::{graph, model, stored};
use crate::sandbox::{AFFINE, Sandbox, floats};
use crate::with_functions;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 12345\n";
const RUN: &str = "--device reference --input x=x.npy --outputs y.safetensors";

/// `y = x + w`, with `w` in another file.
pub fn external(location: &str) -> proto::Graph {
    let external_data = vec![proto::Entry { key: "location".into(), value: location.into() }];
    let w = proto::Tensor {
        data_location: 1,
        external_data,
        raw_data: Default::default(),
        ..stored("w", "f32[3]")
    };
    proto::Graph { initializer: vec![w], ..graph("x:f32[2,3]", "y = Add x w", "y") }
}

#[test]
fn each_kind_of_file_is_refused_when_cut_short_empty_a_pointer_or_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write_model("add.onnx", external("w.data"));
    sandbox.write("w.data", [0; 12]);
    sandbox.succeeds("compile affine.wf --target cpu -o affine.wfp");
    sandbox.succeeds(&format!("run add.onnx {RUN}"));
    sandbox.write(
        "rows.csv",
        "Validator,ROCBLAS_VERSION,4\nGemmTunableOp_Half_TN,tn_8_4_16,Gemm_Rocblas_5,0.1\n",
    );
    let affine = format!("run affine.wf --inputs weights.npz {RUN}");
    for (name, line, if_cut, if_empty) in [
        ("affine.wf", &affine, "never closed", "there is no graph here"),
        ("weights.npz", &affine, "not a whole .npz file", "not a whole .npz file"),
        ("x.npy", &affine, "no .npy array", "no .npy array"),
        (
            "y.safetensors",
            &"run add.onnx --device reference --input x=x.npy --inputs y.safetensors --outputs z.npy".into(),
            "not a whole",
            "not a whole",
        ),
        ("affine.wfp", &format!("run affine.wfp --inputs weights.npz {RUN}"), "truncated", "it has 0 bytes"),
        ("add.onnx", &format!("run add.onnx {RUN}"), "cut short", "an empty one"),
        ("w.data", &format!("run add.onnx {RUN}"), "ends too early, after 6 bytes", "after 0 bytes"),
        ("rows.csv", &"tune rows.csv --device cpu".into(), "line 2 is not", "no `Validator` lines"),
    ] {
        let (whole, path) = (sandbox.read(name), sandbox.0.path().join(name));
        for (bytes, cause) in
            [(&whole[..whole.len() / 2], if_cut), (&[], if_empty), (POINTER.as_bytes(), "Git LFS")]
        {
            sandbox.write(name, bytes);
            let message = sandbox.capped(line).expect_err(line);
            assert!(message.contains(name) && message.contains(cause), "{name}, {cause}: {message}");
        }
        fs::remove_file(&path).unwrap();
        sandbox.refuses(line, "No such file");
        // To open a pipe that nobody writes to would wait for ever.
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        sandbox.refuses(line, "not a regular file");
        fs::remove_file(&path).unwrap();
        sandbox.write(name, whole);
    }
}

#[test]
fn a_pointer_in_place_of_a_table_is_named_and_the_run_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.write("table.json", POINTER);
    let line =
        "run affine.wf --device cpu --inputs weights.npz --input x=x.npy --table table.json --outputs y.npz";
    sandbox.fails(line, 0, "Git LFS pointer");
}

#[test]
fn cycles_are_named() {
    let sandbox = Sandbox::new();
    sandbox.refuses_model(&model(18, graph("x:f32[2]", "a = Add x y; y = Relu a", "y")), "has a cycle");
    sandbox.refuses_model(&model(18, graph("x:f32[2]", "y = Add x y", "y")), "`y` depends on itself");
    let functions =
        [("F", "b = G a"), ("G", "c = F a; b = F c")].map(|(name, lines)| (name.into(), lines.into()));
    sandbox.refuses_model(&with_functions("y = F x", functions), "the function `F` is recursive");
    sandbox.refuses_text("pub fn f(x: f32) { g(x) } fn g(x) { f(x) }", "recursive (f -> g -> f)");
    sandbox.refuses_text("const A = B; const B = A; pub fn f(x: f32[A]) { x }", "recursive (A -> B -> A)");
}

#[test]
fn sizes_that_overflow_are_refused() {
    let (sandbox, most) = (Sandbox::new(), i64::MAX);
    for (inputs, lines, cause) in [
        ("x:f32[4294967296,4294967296]", "y = Relu x".into(), "the number of elements"),
        ("x:f32[2]", format!("s := i64[1] {most}; y = Tile x s"), "the number of elements"),
        ("x:f32[2]", format!("p := i64[2] {most} -{most}; y = Pad x p"), "an amount of padding"),
        (
            "x:f32[1,1,2]",
            format!("y = MaxPool x kernel_shape=[1] pads=[{most},-{most}]"),
            "an amount of padding",
        ),
        (
            "",
            format!("a := i64[] -{most}; b := i64[] {most}; y = Range a b b"),
            "the distance between its ends",
        ),
    ] {
        sandbox.refuses_model(&model(18, graph(inputs, &lines, "y")), cause);
    }
    sandbox.refuses_text("pub fn f(x: f32[1 << 32, 1 << 32]) { x }", "the number of elements");
    sandbox.refuses_text("pub fn f(x: f32[1 << 200]) { x }", "overflows");

    sandbox.write("outer.wf", "pub fn f(x: f32[k, n, m]) { x.sum(0) }");
    sandbox.write("none.npy", floats("0, 4294967296, 4294967296", &[]));
    sandbox.write("few.npy", floats("0, 1048576, 1048576", &[]));
    sandbox.write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{");
    for device in ["reference", "cpu"] {
        for (name, cause) in [("none", "may have at most"), ("few", "memory"), ("long", "above the limit")] {
            sandbox.refuses(
                &format!("run outer.wf --device {device} --input x={name}.npy --outputs y.npy"),
                cause,
            );
        }
    }
}

#[test]
fn external_data_comes_only_from_the_models_folder_or_the_hubs_cache() {
    let sandbox = Sandbox::new();
    let path = |name: &str| sandbox.0.path().join(name);
    ["model", "blobs", "snapshots/1/onnx"]
        .into_iter()
        .for_each(|name| fs::create_dir_all(path(name)).unwrap());
    sandbox.write("blobs/data", bytemuck::cast_slice(&[10_f32, 20.0, 30.0]));
    symlink("../blobs/data", path("model/link")).unwrap();
    symlink("../blobs", path("model/folder")).unwrap();
    let absolute = path("blobs/data").display().to_string();
    for location in ["../blobs/data", "folder/../blobs/data", &absolute, "link", "folder/data"] {
        sandbox.write_model("model/m.onnx", external(location));
        sandbox.refuses(&format!("run model/m.onnx {RUN}"), "outside the model's folder");
    }
    sandbox.write_model("blobs/graph", external("model.onnx_data"));
    symlink("../../../blobs/graph", path("snapshots/1/onnx/model.onnx")).unwrap();
    symlink("../../../blobs/data", path("snapshots/1/onnx/model.onnx_data")).unwrap();
    sandbox.succeeds(&format!("run snapshots/1/onnx/model.onnx {RUN}"));
    let sums = Tensor::new(&[2, 3], &[11_f32, 22.0, 33.0, 14.0, 25.0, 36.0]).unwrap();
    assert_eq!(sandbox.tensor("y.safetensors", "y"), sums);
}

#[test]
fn a_program_that_an_editor_saved_reads_as_a_clean_one() {
    let (sandbox, clean) = (Sandbox::new(), format!("// A comment.{AFFINE}\n"));
    let emitted = |text: &str| {
        sandbox.write("saved.WF", text);
        sandbox.succeeds("compile saved.WF --emit graph")
    };
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace(' ', "\t"),
    ] {
        assert_eq!(emitted(&saved), emitted(&clean));
    }
    sandbox.refuses_text("\u{feff}pub fn f(x: f32) {\r\n  y }", "model.wf:2:3: unknown name `y`");
    sandbox.write(
        "wide.wf",
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes)),
    );
    sandbox.refuses("compile wide.wf --emit graph", "not UTF-8");
}
