//! A mapped file that is changed in place fails whatever uses it next. One that is replaced or deleted does not.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use wavefuse::{Device, DeviceTensor, Error, Graph, Model, Options, Program, Tensor, Weights};

/// A weight of many pages, so that a file which is cut short leaves some of them with nothing behind them.
const ELEMENTS: usize = 1 << 15;

fn graph() -> Graph {
    Graph::parse("pub fn shift(x: f32[n], weight w: f32[n]) { x + w }", None).unwrap()
}

fn filled(value: f32) -> Tensor {
    Tensor::new(&[ELEMENTS], &vec![value; ELEMENTS]).unwrap()
}

/// A kind of file from which `y = x + w` can take `w`.
struct Kind {
    name: &'static str,
    /// The file's bytes for a value of `w`.
    bytes: fn(f32) -> Vec<u8>,
    load: fn(&Device, &Path) -> Result<Model, Error>,
}

const SAFETENSORS: Kind = Kind {
    name: "w.safetensors",
    bytes: |value| {
        let tensor = filled(value);
        let view =
            safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![ELEMENTS], tensor.bytes());
        safetensors::serialize([("w", view.unwrap())], None).unwrap()
    },
    load: |device, path| device.compile_with(&graph(), &Weights::open(path)?, &Options::default()),
};

const PROGRAM: Kind = Kind {
    name: "model.wfp",
    bytes: |value| {
        let graph = graph().with_weights(&Weights::from_iter([("w", filled(value))])).unwrap();
        Program::compile(&graph, &["cpu"], &Options::default()).unwrap().to_bytes()
    },
    load: |device, path| device.load(&Program::open(path)?, &Weights::new()),
};

#[cfg(feature = "onnx")]
fn onnx_model(w: impl FnOnce(wavefuse_onnx::proto::Tensor) -> wavefuse_onnx::proto::Tensor) -> Vec<u8> {
    use test_support::onnx::{graph, model, stored};
    use wavefuse_onnx::proto::{self, Message};

    let w = w(proto::Tensor {
        dims: vec![ELEMENTS as i64],
        raw_data: Default::default(),
        ..stored("w", "f32[3]")
    });
    let graph =
        proto::Graph { initializer: vec![w], ..graph(&format!("x:f32[{ELEMENTS}]"), "y = Add x w", "y") };
    model(18, graph).encode_to_vec()
}

const KINDS: &[Kind] = &[
    SAFETENSORS,
    PROGRAM,
    #[cfg(feature = "onnx")]
    Kind {
        name: "model.onnx",
        bytes: |value| {
            onnx_model(|w| wavefuse_onnx::proto::Tensor {
                raw_data: filled(value).bytes().to_vec().into(),
                ..w
            })
        },
        load: |device, path| device.compile(&Graph::open(path, None)?),
    },
    #[cfg(feature = "onnx")]
    Kind {
        name: "w.data",
        bytes: |value| filled(value).bytes().to_vec(),
        load: |device, path| {
            let external_data =
                vec![wavefuse_onnx::proto::Entry { key: "location".into(), value: "w.data".into() }];
            let model = onnx_model(|w| wavefuse_onnx::proto::Tensor { data_location: 1, external_data, ..w });
            fs::write(path.with_extension("onnx"), model).unwrap();
            device.compile(&Graph::open(path.with_extension("onnx"), None)?)
        },
    },
];

/// A moment long past, so that no write falls within the same tick of the file system's clock.
fn long_ago() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

/// A new folder with a file in which `w` is 1.
fn stored(kind: &Kind) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(kind.name);
    fs::write(&path, (kind.bytes)(1.0)).unwrap();
    writable(&path).set_modified(long_ago()).unwrap();
    (folder, path)
}

/// Runs the model, which must give the result for a `w` of 1, if it gives any.
fn run(model: &Model) -> Result<(), Error> {
    assert!(model.run([&filled(10.0)])? == [filled(11.0)]);
    Ok(())
}

#[track_caller]
fn assert_names<T>(outcome: Result<T, Error>, name: &str) {
    let message = outcome.err().unwrap_or_else(|| panic!("the change to {name} went unseen")).to_string();
    assert!(message.contains(&format!("{name}: it was changed in place")), "{message}");
}

#[test]
fn each_way_to_change_each_kind_of_file_fails_every_later_run() {
    let changes: [fn(&Path, &[u8]); 6] = [
        |path, new| fs::write(path, new).unwrap(),
        |path, _| writable(path).set_len(100).unwrap(),
        |path, new| writable(path).write_all_at(&[7], new.len() as u64 / 3).unwrap(),
        // As `cp -p` does, from a file of the same age. The pause lets a coarse clock move the ctime.
        |path, new| {
            std::thread::sleep(Duration::from_millis(20));
            fs::write(path, new).unwrap();
            writable(path).set_modified(long_ago()).unwrap();
        },
        // The same, where the two files differ in one byte.
        |path, new| {
            std::thread::sleep(Duration::from_millis(20));
            writable(path).write_all_at(&[7], new.len() as u64 / 3 + 301).unwrap();
            writable(path).set_modified(long_ago()).unwrap();
        },
        |path, new| {
            fs::rename(path, path.with_extension("moved")).unwrap();
            fs::write(path.with_extension("moved"), new).unwrap();
        },
    ];
    for kind in KINDS {
        let new = (kind.bytes)(2.0);
        for (device, change) in
            ["cpu", "reference"].into_iter().flat_map(|it| changes.map(|change| (it, change)))
        {
            let (_folder, path) = stored(kind);
            let model = (kind.load)(&Device::open(device).unwrap(), &path).unwrap();
            run(&model).unwrap();
            change(&path, &new);
            assert_names(run(&model), kind.name);
            assert_names(run(&model), kind.name);
        }
    }
}

#[test]
fn a_file_may_be_linked_protected_replaced_and_deleted() {
    for kind in KINDS {
        let (_folder, path) = stored(kind);
        let (device, other) = (Device::open("cpu").unwrap(), path.with_extension("other"));
        let model = (kind.load)(&device, &path).unwrap();
        for (from, to) in [(&path, &other), (&other, &path)] {
            fs::rename(from, to).unwrap();
            run(&model).unwrap();
        }
        fs::hard_link(&path, &other).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
        run(&model).unwrap();
        fs::remove_file(&other).unwrap();
        fs::write(&other, (kind.bytes)(2.0)).unwrap();
        fs::rename(&other, &path).unwrap();
        run(&model).unwrap();
        assert!((kind.load)(&device, &path).unwrap().run([&filled(10.0)]).unwrap() == [filled(12.0)]);
        fs::remove_file(&path).unwrap();
        run(&model).unwrap();
    }
}

#[test]
fn a_change_during_runs_gives_the_old_result_or_an_error() {
    for kind in KINDS {
        let (new, (_folder, path)) = ((kind.bytes)(2.0), stored(kind));
        let (model, has_run) =
            ((kind.load)(&Device::open("cpu").unwrap(), &path).unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let runs = scope.spawn(|| {
                std::iter::repeat(())
                    .try_for_each(|()| run(&model).map(|()| has_run.store(true, Ordering::Relaxed)))
            });
            while !has_run.load(Ordering::Relaxed) && !runs.is_finished() {
                std::thread::yield_now();
            }
            fs::write(&path, new).unwrap();
            assert_names(runs.join().unwrap(), kind.name);
        });
    }
}

#[test]
fn a_tensor_whose_file_is_cut_short_kills_nobody_and_feeds_nothing() {
    let (_folder, path) = stored(&SAFETENSORS);
    let (weights, device) = (Weights::open(&path).unwrap(), Device::open("cpu").unwrap());
    let (view, whole) = (weights.get("w").unwrap(), graph().with_weights(&weights).unwrap());
    let program = Program::compile(&whole, &["cpu"], &Options::default()).unwrap();
    let model = device.compile_with(&graph(), &Weights::from_iter([("w", filled(1.0))]), &Options::default());
    writable(&path).set_len(0).unwrap();
    // Without the handler of SIGBUS, this would end the process.
    assert_eq!(std::hint::black_box(view.bytes()).last(), Some(&0));

    assert_names(model.unwrap().run([&view]), SAFETENSORS.name);
    assert_names(weights.get("w"), SAFETENSORS.name);
    assert_names(graph().with_weights(&weights), SAFETENSORS.name);
    assert_names(view.to_tensor().map_err(Error::from), SAFETENSORS.name);
    assert_names(DeviceTensor::new(&device, &view), SAFETENSORS.name);
    assert_names(device.compile_with(&graph(), &weights, &Options::default()), SAFETENSORS.name);
    assert_names(Program::compile(&whole, &["cpu"], &Options::default()), SAFETENSORS.name);
    assert_names(program.save(path.with_extension("wfp")), SAFETENSORS.name);
    assert!(!path.with_extension("wfp").exists());
}

#[test]
#[cfg(all(feature = "emulator", feature = "llvm"))]
fn an_apu_and_a_card_notice_too() {
    for device in ["emu:gfx1152", "emu:gfx942"] {
        let (_folder, path) = stored(&SAFETENSORS);
        let model = (SAFETENSORS.load)(&Device::open(device).unwrap(), &path).unwrap();
        run(&model).unwrap();
        fs::write(&path, []).unwrap();
        assert_names(run(&model), SAFETENSORS.name);
    }
}
