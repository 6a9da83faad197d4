//! The program and the tuning table that each release left in `tests/fixtures` still open whole, and work.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use wavefuse::{DType, Device, Graph, Options, Program, RuleSet, Tensor, Tuning, Weights};
use wavefuse_format::ProgramFile;

use crate::sandbox::Sandbox;

const RELEASES: [&str; 1] = ["0.1.0"];

fn fixture(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(release).join(name)
}

/// They tell each operator from every other, and each type.
fn inputs(size: usize) -> [Tensor; 5] {
    let wave = |count: usize| Vec::from_iter((0..count).map(|at| (at as f32).sin()));
    [
        Tensor::new(&[5], &[-2.7_f32, 0.3, 1.5, 2.5, -0.4]),
        Tensor::new(&[5], &[-1, 300, 2049, -70_001, 16_777_217]),
        Tensor::new(&[3], &[3, -1, 3]),
        Tensor::new(&[size], &wave(size)),
        Tensor::new(&[size, 16], &wave(16 * size)).and_then(|floats| floats.cast(DType::F16)),
    ]
    .map(Result::unwrap)
}

fn agrees(found: &Tensor, right: &Tensor) -> bool {
    let tolerance = match right.dtype() {
        DType::F16 => 4e-3,
        DType::F32 => 1e-5,
        _ => return found == right,
    };
    let [a, b] = [found, right].map(|tensor| tensor.cast(DType::F64).unwrap());
    let mut pairs = a.as_slice::<f64>().unwrap().iter().zip(b.as_slice::<f64>().unwrap());
    (found.dtype(), found.shape()) == (right.dtype(), right.shape())
        && pairs.all(|(a, b)| (a - b).abs() <= tolerance * b.abs().max(1.0))
}

/// The right values come from the source, read today. So a stored number that has changed its meaning shows:
/// in the steps on the devices that run the old code, and in the graph on `reference`.
#[test]
fn programs_give_the_values_of_their_source() {
    let mut devices = vec!["reference", "cpu"];
    devices.extend(cfg!(feature = "emulator").then_some("emu:mi300a"));
    for release in RELEASES {
        let program = Program::open(fixture(release, "model.wfp")).unwrap();
        assert_eq!(Vec::from_iter(program.targets()), ["cpu", "cpu-generic", "gfx942"]);
        let source = Graph::open(fixture(release, "model.wf"), None).unwrap();
        let weights = Weights::open(fixture(release, "weights.safetensors")).unwrap();
        let judge = Device::open("reference").unwrap().compile_with(&source, &weights, &Options::default());
        let judge = judge.unwrap();
        for name in &devices {
            let model = Device::open(name).unwrap().load(&program, &Weights::new()).unwrap();
            assert_eq!((model.inputs(), model.outputs()), (judge.inputs(), judge.outputs()));
            // The CPU code is for x86-64, with or without AVX2. Elsewhere the stored graph is compiled.
            assert!(model.report().compile_ms == 0.0 || !cfg!(target_arch = "x86_64"), "{name}");
            for size in [1, 7, 1100] {
                let [found, right] = [&model, &judge].map(|model| model.run(&inputs(size)).unwrap());
                for (number, (found, right)) in found.iter().zip(&right).enumerate() {
                    assert!(
                        agrees(found, right),
                        "{release}, {name}, size {size}, {number}: {found:?}, not {right:?}"
                    );
                }
            }
            assert!(model.run(&inputs(0)).is_err(), "{name}: the source slices `v[1..]`");
        }
    }
}

#[test]
fn programs_keep_the_options_that_they_were_compiled_with() {
    let default = Options::default().rules(RuleSet::Reassociate);
    let source = Graph::open(fixture("0.1.0", "options/scale.wf"), None).unwrap();
    let weights = Weights::from_iter([("gain", Tensor::new(&[], &[3_f32]).unwrap())]);
    for (name, options) in [
        ("none", Some(default.clone().rules(RuleSet::None))),
        ("exact", Some(default.clone().rules(RuleSet::Exact))),
        ("reassociate", Some(default.clone())),
        ("no-fuse", Some(default.clone().fuse(false))),
        ("no-graph", None),
    ] {
        let (sandbox, path) = (Sandbox::new(), fixture("0.1.0", &format!("options/{name}.wfp")));
        let program = Program::open(&path).unwrap();
        assert_eq!(program.graph().is_some(), options.is_some());
        if cfg!(target_arch = "x86_64") {
            let model = Device::open("cpu").unwrap().load(&program, &weights).unwrap();
            assert_eq!(model.run([&[1_f32, 2.0]]).unwrap()[0].as_slice::<f32>().unwrap(), [4.0, 7.0]);
        }
        let Some(options) = options else { continue };
        sandbox.write("old.wfp", fs::read(path).unwrap());
        sandbox.succeeds("compile old.wfp --target cpu -o new.wfp");
        let expected = Program::compile(&source, &["cpu"], &options).unwrap();
        let [found, mut expected] = [sandbox.read("new.wfp"), expected.to_bytes()]
            .map(|bytes| ProgramFile::read(&(Arc::new(bytes) as _)).unwrap());
        // The old file's graph does not know its lines.
        expected.program.origins = found.program.origins.clone();
        assert!(found == expected, "{name}");
    }
}

#[test]
fn tables_lose_nothing_when_they_are_added_to() {
    for release in RELEASES {
        let (sandbox, bytes) = (Sandbox::new(), fs::read(fixture(release, "tuning.json")).unwrap());
        sandbox.write("tuning.json", &bytes);
        sandbox.succeeds("tune affine.wf --device cpu --each rows=2 --table tuning.json");
        let (old, new): (Value, _) = (serde_json::from_slice(&bytes).unwrap(), sandbox.json("tuning.json"));
        let (products, now) = (old["products"].as_object().unwrap(), new["products"].as_object().unwrap());
        assert_eq!(now.len(), products.len() + 1);
        products.iter().for_each(|(product, entries)| assert_eq!(now.get(product), Some(entries)));
        assert_eq!(new["imported"], old["imported"]);
    }
}

#[test]
#[cfg(feature = "emulator")]
fn tables_route_their_programs() {
    for release in RELEASES {
        let program = Program::open(fixture(release, "model.wfp")).unwrap();
        // Another release sets these times aside as stale, so they pose as this one's.
        let table = fs::read_to_string(fixture(release, "tuning.json")).unwrap();
        let table = table.replace(release, env!("CARGO_PKG_VERSION"));
        let by_rule = Tuning::default().first_run(false).without_table();
        let solutions = [by_rule.clone(), by_rule.shipped(table.as_bytes())].map(|tuning| {
            let device = Device::open("emu:gfx942").unwrap().with_tuning(tuning).unwrap();
            let model = device.load(&program, &Weights::new()).unwrap();
            model.run(&inputs(2)).unwrap();
            model.report().gemms.remove(0).solution
        });
        assert_eq!(solutions, ["1-row", "16x16"]);
    }
}
