//! Stored tensors, external data, and damaged files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use prost::Message;
use wavefuse_ir::Op;
use wavefuse_onnx::proto;

use crate::support::*;

/// A model that gives its one initializer.
fn holding(tensor: proto::Tensor) -> proto::Model {
    model(13, proto::Graph { initializer: vec![tensor], ..graph("", "y = Identity w", "y") })
}

fn write_external(path: &Path, entries: &[(&str, &str)]) {
    let entry = |&(key, value): &(&str, &str)| proto::Entry { key: key.into(), value: value.into() };
    let (external_data, raw_data) = (entries.iter().map(entry).collect(), Default::default());
    let tensor = proto::Tensor { data_location: 1, external_data, raw_data, ..stored("w", "i16[2]") };
    fs::write(path, holding(tensor).encode_to_vec()).unwrap();
}

#[test]
fn external_data_is_mapped_at_any_offset() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::create_dir(folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/w.bin"), [9, 1, 0, 2, 0, 9]).unwrap();
    write_external(&path, &[("location", "./data/w.bin"), ("offset", "1")]);
    let graph = import_file(&path, &[]).unwrap();
    assert_gives(&graph, &[], &["i16[2] 1 2"]);
    assert!(graph.nodes().any(|(_, node)| matches!(&node.op, Op::Const(it) if it.block().is_some())));

    for (key, value, cause) in [
        ("offset", "3", "ends too early"),
        ("offset", "18446744073709551615", "ends too early"),
        ("offset", "-1", "is no size"),
        ("length", "6", "6 bytes are no tensor"),
    ] {
        write_external(&path, &[("location", "data/w.bin"), (key, value)]);
        assert_fails(import_file(&path, &[]), cause);
    }
}

#[test]
fn external_data_stays_in_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let [folder, other] = ["model", "other"].map(|name| root.path().join(name));
    [&folder, &other].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(other.join("data"), [1, 0, 2, 0]).unwrap();
    symlink(other.join("data"), folder.join("link")).unwrap();
    symlink(&other, folder.join("linked")).unwrap();
    let path = folder.join("model.onnx");
    for location in ["../other/data", other.join("data").to_str().unwrap(), "link", "linked/data"] {
        write_external(&path, &[("location", location)]);
        assert_fails(import_file(&path, &[]), "outside the model's folder");
    }

    // As in Hugging Face's cache, where both files are links into one folder.
    write_external(&other.join("blob"), &[("location", "link")]);
    symlink("../other/blob", folder.join("cached.onnx")).unwrap();
    assert_gives(&import_file(&folder.join("cached.onnx"), &[]).unwrap(), &[], &["i16[2] 1 2"]);
}

#[test]
fn a_damaged_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let whole = holding(stored("w", "f32[3]")).encode_to_vec();
    for length in 0..whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        assert_fails(import_file(file.path(), &[]), "ONNX model");
    }
    fs::write(&file, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_fails(import_file(file.path(), &[]), "Git LFS pointer");
    for (dims, cause) in
        [(vec![i64::MAX, 4], "no tensor has"), (vec![-3], "no tensor has"), (vec![1 << 40], "bytes")]
    {
        assert_fails(import_for(&holding(proto::Tensor { dims, ..stored("w", "f32[3]") }), &[]), cause);
    }
}

#[test]
fn typed_and_sparse_tensors_are_read() {
    let typed = proto::Tensor {
        raw_data: Default::default(),
        int32_data: vec![0x3c00, 0xc000],
        ..stored("w", "f16[2]")
    };
    assert_gives(&import_for(&holding(typed.clone()), &[]).unwrap(), &[], &["f16[2] 1 -2"]);
    assert_fails(import_for(&holding(proto::Tensor { dims: vec![1 << 40], ..typed }), &[]), "2 elements");

    for indices in ["i64[2] 1 2", "i64[2,2] 0 1 1 0"] {
        let (values, indices) = (Some(stored("w", "f32[2] 5 7")), Some(stored("", indices)));
        let sparse_initializer = vec![proto::SparseTensor { values, indices, dims: vec![2, 2] }];
        let graph = import(13, proto::Graph { sparse_initializer, ..graph("", "y = Identity w", "y") });
        assert_gives(&graph, &[], &["f32[2,2] 0 5 7 0"]);
    }
}
