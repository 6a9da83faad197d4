//! Files as people have them: in other types, in shards, with more at the end, or in Hugging Face's cache.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use wavefuse::{Tensor, Weights};
use wavefuse_onnx::proto::Message;

use crate::damaged::external;
use crate::onnx::{stored, tensor};
use crate::sandbox::{Sandbox, floats, npy, npz};

const OUTPUTS: &str = "--device reference --outputs y.safetensors";

#[test]
fn a_conversion_is_made_if_it_keeps_every_value() {
    let sandbox = Sandbox::new();
    for (descr, given, dtype, expected) in [
        ("<i4", "i32[2] -7 2147483647", "i64", Ok("i64[2] -7 2147483647")),
        ("<i8", "i64[2] 0 255", "u8", Ok("u8[2] 0 255")),
        ("<i8", "i64[2] 0 1", "bool", Ok("bool[2] 0 1")),
        ("|b1", "bool[2] 0 1", "f16", Ok("f16[2] 0 1")),
        ("<f8", "f64[2] -3 4", "i32", Ok("i32[2] -3 4")),
        ("<f4", "f32[2] 0.5 -inf", "bf16", Ok("bf16[2] 0.5 -inf")),
        ("<f2", "f16[2] 0.25 65504", "f32", Ok("f32[2] 0.25 65504")),
        ("<V2", "bf16[2] 0.25 -3", "f32", Ok("f32[2] 0.25 -3")),
        ("<f8", "f64[2] 0.1 inf", "f32", Ok("f32[2] 0.1 inf")),
        ("<i8", "i64[2] 0 2147483648", "i32", Err("element 1, 2147483648")),
        ("<i8", "i64[2] -1 0", "u64", Err("element 0, -1")),
        ("<i8", "i64[2] 0 2", "bool", Err("element 1, 2")),
        ("<i8", "i64[2] 0 9007199254740993", "f64", Err("element 1, 9007199254740993")),
        ("<f8", "f64[2] 0 9223372036854775808", "i64", Err("element 1")),
        ("<f4", "f32[2] 1.5 0", "i32", Err("element 0, 1.5")),
        ("<f4", "f32[2] nan 0", "i32", Err("element 0, NaN")),
        ("<f4", "f32[2] 0 0.1", "f16", Err("element 1, 0.1")),
        ("<f8", "f64[2] 0 1e39", "f32", Err("element 1, 1e39")),
    ] {
        sandbox.write(
            "m.wf",
            format!(
                "pub fn m(x: {dtype}[n], weight w: {dtype}[2]) -> (x: {dtype}[n], w: {dtype}[2]) {{ (x, w) }}"
            ),
        );
        let array = npy(descr, false, "2,", tensor(given).bytes());
        sandbox.write("w.npz", npz(&[("w", array.clone())]));
        sandbox.write("x.npy", array);
        let line = format!("run m.wf --input x=x.npy --inputs w.npz {OUTPUTS}");
        match expected {
            Err(cause) => sandbox.refuses(&line, cause),
            Ok(expected) => {
                let notes = String::from_utf8(sandbox.command(&line).output().unwrap().stderr).unwrap();
                let is_rounded = (descr, dtype) == ("<f8", "f32");
                assert!(
                    if is_rounded { notes.contains("rounded to f32") } else { notes.is_empty() },
                    "{given}: {notes}"
                );
                assert_eq!(
                    ["x", "w"].map(|name| sandbox.tensor("y.safetensors", name)),
                    [expected; 2].map(tensor)
                );
            }
        }
    }
}

#[test]
fn an_array_may_be_followed_by_more() {
    let sandbox = Sandbox::new();
    sandbox.write("m.wf", "pub fn m(x: f32[n]) -> (y: f32[n]) { x }");
    let two_arrays = [floats("2,", &[1.0, 2.0]), floats("1,", &[3.0])].concat();
    sandbox.write("x.npz", npz(&[("x", two_arrays.clone())]));
    sandbox.write("x.npy", two_arrays);
    for source in ["--input x=x.npy", "--inputs x.npz"] {
        sandbox.succeeds(&format!("run m.wf {source} {OUTPUTS}"));
        assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2] 1 2"));
    }
}

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "shards/model.safetensors.index.json";

/// Has the weights of `affine.wf` in the folder `shards`, with an index that was saved on Windows.
fn with_shards() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.0.path().join("shards")).unwrap();
    for (shard, (name, ty)) in SHARDS.iter().zip([("w", "f32[3, 2]"), ("b", "f32[2]")]) {
        sandbox.write("copy.wf", format!("pub fn copy({name}: {ty}) -> ({name}: {ty}) {{ {name} }}"));
        sandbox.succeeds(&format!(
            "run copy.wf --device reference --inputs weights.npz --outputs shards/{shard}"
        ));
    }
    let index = json!({ "metadata": { "total_size": 32 }, "weight_map": { "w": SHARDS[0], "b": SHARDS[1] } });
    sandbox.write(INDEX, format!("\u{feff}{index:#}").replace('\n', "\r\n"));
    sandbox
}

#[test]
fn shards_are_found_by_index_folder_or_glob() {
    let sandbox = with_shards();
    let glob = format!("shards/{} shards/{}", SHARDS[0], SHARDS[1]);
    let check = |arguments: &str| {
        sandbox.succeeds(&format!("run {arguments} --input x=x.npy {OUTPUTS}"));
        assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 104 205 110 211"), "{arguments}");
    };
    // The same weights in a second form, which the index leaves out.
    sandbox.write("shards/consolidated.safetensors", sandbox.read(&format!("shards/{}", SHARDS[0])));
    for files in [INDEX, "shards", "shards/", &glob, &format!("{glob} ./{INDEX}")] {
        check(&format!("affine.wf --inputs {files}"));
    }
    check(&format!("--inputs {glob} affine.wf"));
    sandbox.succeeds(&format!("compile affine.wf --weights {glob} --target cpu -o m.wfp"));
    check("m.wfp");
    let open = |path: &str| Weights::open(sandbox.0.path().join(path));
    for path in [INDEX, "shards"] {
        assert_eq!(Vec::from_iter(open(path).unwrap().names()), ["b", "w"]);
    }

    fs::remove_file(sandbox.0.path().join(INDEX)).unwrap();
    assert!(open("shards").unwrap_err().to_string().contains("`w` is also in"));
    fs::remove_file(sandbox.0.path().join("shards/consolidated.safetensors")).unwrap();
    // A variant of a shard has its tensors again.
    let variant = format!("shards/{}", SHARDS[0].replace(".safetensors", ".fp16.safetensors"));
    sandbox.write(&variant, sandbox.read(&format!("shards/{}", SHARDS[0])));
    check("affine.wf --inputs shards");
    fs::remove_file(sandbox.0.path().join("shards").join(SHARDS[1])).unwrap();
    assert!(open("shards").unwrap_err().to_string().contains("one of 2 shards, but only 1 can be found"));
}

#[test]
fn the_index_decides_between_two_copies_of_a_tensor() {
    let sandbox = with_shards();
    let text = "pub fn stale(w: f32[3, 2], b: f32[2]) -> (w: f32[3, 2], b: f32[2]) { (w * 9, b) }";
    sandbox.write("stale.wf", text);
    sandbox.succeeds(&format!(
        "run stale.wf --inputs weights.npz --device reference --outputs shards/{}",
        SHARDS[1]
    ));
    sandbox.succeeds(&format!("run affine.wf --inputs shards --input x=x.npy {OUTPUTS}"));
    assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 104 205 110 211"));
}

#[test]
fn half_a_checkpoint_is_not_mixed_with_a_models_own_weights() {
    let sandbox = with_shards();
    let nodes = "w := f32[3,2]; b := f32[2]; p = MatMul x w; y = Add p b";
    sandbox.write_model("m.onnx", crate::onnx::graph("x:f32[2,3]", nodes, "y"));
    let line = format!("run m.onnx --input x=x.npy {OUTPUTS} --inputs shards/{}", SHARDS[0]);
    sandbox.refuses(&line, "one of 2 shards");
    sandbox.succeeds(&format!("{line} shards/{}", SHARDS[1]));
    assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,2] 104 205 110 211"));
}

#[test]
fn outputs_go_to_standard_output_as_safetensors() {
    let (sandbox, line) = (Sandbox::new(), "run affine.wf --inputs weights.npz --input x=x.npy");
    sandbox.succeeds(&format!("{line} {OUTPUTS}"));
    let piped =
        sandbox.command(&format!("{line} --device reference --outputs /dev/stdout")).output().unwrap();
    assert_eq!(piped.stdout, sandbox.read("y.safetensors"));
}

#[test]
fn no_shard_is_written_over_and_a_wrong_index_is_refused() {
    let sandbox = with_shards();
    for written in [INDEX, &format!("shards/{}", SHARDS[1])] {
        for source in [INDEX, "shards"] {
            let line = format!("compile affine.wf --weights {source} --target cpu -o {written}");
            sandbox.fails(&line, 2, "which is read");
        }
    }
    for (index, cause) in [
        (json!({ "weight_map": { "w": SHARDS[1] } }), "it lacks `w`"),
        (json!({ "weight_map": { "w": "absent.safetensors" } }), "absent.safetensors: No such file"),
        (json!({ "weight_map": { "w": "../y.safetensors" } }), "outside its folder"),
        (json!({ "hidden_size": 3 }), "no index of safetensors shards"),
    ] {
        sandbox.write(INDEX, index.to_string());
        sandbox.refuses(&format!("run affine.wf --inputs shards --input x=x.npy {OUTPUTS}"), cause);
    }
}

#[test]
fn external_data_may_be_a_shared_blob_of_the_hubs_cache_and_nothing_else() {
    const REPOSITORY: &str = "hub/models--owner--name";
    let sandbox = Sandbox::new();
    let (path, snapshot) =
        (|name: &str| sandbox.0.path().join(name), format!("{REPOSITORY}/snapshots/1/onnx"));
    let run = format!("run {snapshot}/model.onnx --input x=x.npy {OUTPUTS}");
    let relink = |link: &str, target: &str| {
        _ = fs::remove_file(path(link));
        symlink(path(target), path(link)).unwrap();
    };
    let own = format!("{REPOSITORY}/blobs");
    for folder in [&*snapshot, &own, "hub/blobs/0a", "hub/blobs/ff", "hub/blobs/keys", "blobs/0a"] {
        fs::create_dir_all(path(folder)).unwrap();
        sandbox.write(&format!("{folder}/weights"), tensor("f32[3] 10 20 30").bytes());
        sandbox.write_model(&format!("{folder}/graph"), external("data"));
    }
    sandbox.write("hub/token", [0; 12]);
    relink(&format!("{snapshot}/data"), &format!("{own}/etag"));
    for model in [&*own, "hub/blobs/ff"] {
        relink(&format!("{snapshot}/model.onnx"), &format!("{model}/graph"));
        for data in [&*own, "hub/blobs/0a"] {
            relink(&format!("{own}/etag"), &format!("{data}/weights"));
            sandbox.succeeds(&run);
            assert_eq!(sandbox.tensor("y.safetensors", "y"), tensor("f32[2,3] 11 22 33 14 25 36"));
            sandbox.fails(&format!("{run} --report {data}/weights"), 2, "which is read");
        }
        for data in ["hub/token", "hub/blobs/keys/weights", "blobs/0a/weights"] {
            relink(&format!("{own}/etag"), data);
            sandbox.refuses(&run, "outside the model's folder");
        }
    }
}

#[test]
fn a_test_folders_tolerances_may_have_a_byte_order_mark_and_its_files_are_not_written_over() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.0.path().join("all/add/test_data_set_0")).unwrap();
    sandbox.write_model("all/add/model.onnx", external("data"));
    sandbox.write("all/add/data", Tensor::new(&[3], &[0.25_f32; 3]).unwrap().bytes());
    for file in ["input_0.pb", "output_0.pb"] {
        sandbox.write(&format!("all/add/test_data_set_0/{file}"), stored("", "f32[2,3]").encode_to_vec());
    }
    sandbox.refuses("check all --device cpu", "`y` in test_data_set_0");
    sandbox.write("all/add/data.json", "\u{feff}{\"atol\": 0.5}\r\n");
    sandbox.succeeds("check all --device cpu --report all/add/report.json");
    for file in ["model.onnx", "data", "data.json", "test_data_set_0/output_0.pb"] {
        sandbox.fails(&format!("check all --device cpu --report all/add/{file}"), 2, "which is read");
    }
}
