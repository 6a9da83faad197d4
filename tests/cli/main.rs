//! The `wavefuse` command, run as a user runs it.

#![cfg(feature = "cli")]

#[cfg(all(feature = "emulator", feature = "llvm"))]
mod amd_gemms;
mod changed_files;
mod doctor;
mod fixtures;
mod insight;
mod killed;
mod origins;
#[cfg(all(feature = "emulator", feature = "llvm"))]
mod placement;
mod programs;
mod tensor_files;
mod tune;
mod writing;

use serde_json::json;
use test_support::sandbox::{self, AFFINE, Sandbox, floats, npy, npz};
use wavefuse::Tensor;

const FILES: &str = "--inputs weights.npz --input x=x.npy --outputs y.safetensors";

#[track_caller]
fn check_affine(sandbox: &Sandbox) {
    assert_eq!(
        sandbox.tensor("y.safetensors", "y"),
        Tensor::new(&[2, 2], &[104_f32, 205., 110., 211.]).unwrap()
    );
    std::fs::remove_file(sandbox.0.path().join("y.safetensors")).unwrap();
}

#[test]
fn reports_time_each_pass() {
    let sandbox = Sandbox::new();
    let passes = |command: &str| {
        sandbox.succeeds(&format!("{command} --report report.json"));
        let report = sandbox.json("report.json");
        let passes = report["passes"].as_array().unwrap();
        let times_ms = Vec::from_iter(passes.iter().map(|pass| pass["time_ms"].as_f64().unwrap()));
        assert!(times_ms.iter().sum::<f64>() <= report["compile_ms"].as_f64().unwrap(), "{report}");
        assert!(times_ms.last().is_none_or(|&codegen_ms| codegen_ms > 0.0), "{report}");
        Vec::from_iter(passes.iter().map(|pass| pass["name"].as_str().unwrap())).join(" ")
    };
    let all = "rewrite layout verify fuse schedule codegen";
    assert_eq!(passes(&format!("run affine.wf --device cpu {FILES}")), all);
    assert_eq!(passes("compile affine.wf --target cpu,cpu-generic -o affine.wfp"), all);
    assert_eq!(passes(&format!("run affine.wfp --device cpu {FILES}")), "");
}

#[test]
fn a_source_file_runs_and_reports() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(&format!("run affine.wf --device CPU {FILES} --report report.json"));
    check_affine(&sandbox);
    let report = sandbox.json("report.json");
    let gemm = json!({ "dtype": "f32", "batch": 1, "m": 2, "n": 2, "k": 3, "route": "wavefuse", "solution": "blocks" });
    let expected =
        json!({ "device": "cpu", "isa": "cpu", "launches": 1, "copied_bytes": 0, "gemms": [gemm] });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&report[key], value, "{key}"));
    assert!(["compile_ms", "aliased_bytes"].iter().all(|key| report[key].as_f64() > Some(0.0)));
    assert!(report["device_bytes"].is_u64());

    sandbox
        .succeeds(&format!("run affine.wf --device cpu {FILES} --no-fuse --rules none --report report.json"));
    check_affine(&sandbox);
    assert!(sandbox.json("report.json")["launches"].as_u64() > Some(1));
}

#[test]
fn a_source_file_may_come_from_windows_and_have_several_entries() {
    let sandbox = Sandbox::new();
    sandbox
        .write("TWO.WF", format!("\u{feff}{AFFINE}\npub fn other(x: f32[n]) {{ x }}").replace('\n', "\r\n"));
    sandbox.fails(&format!("run TWO.WF {FILES}"), 1, "`affine`, `other`");
    sandbox.succeeds(&format!("run TWO.WF --entry affine {FILES}"));
    check_affine(&sandbox);
}

#[test]
fn a_compiled_file_runs_at_the_sizes_it_was_made_for() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("compile affine.wf --target cpu -o any.WFP --report report.json");
    assert_eq!(sandbox.json("report.json")["gemms"][0]["m"], "rows");
    sandbox.succeeds(&format!("run any.WFP --device cpu {FILES} --report report.json"));
    check_affine(&sandbox);
    assert_eq!(sandbox.json("report.json")["compile_ms"], 0.0);

    sandbox.succeeds("compile any.WFP --target cpu --dim rows=1 --no-graph -o one.wfp");
    sandbox.fails(&format!("run one.wfp {FILES}"), 1, "`x` is f32[2, 3], but the model expects f32[1, 3]");
    sandbox.fails("compile one.wfp --target cpu -o again.wfp", 1, "without its graph");
    sandbox.write("cut.wfp", &sandbox.read("one.wfp")[..100]);
    sandbox.fails(&format!("run cut.wfp {FILES}"), 1, "cut.wfp: the program is truncated");
}

#[test]
#[cfg(all(feature = "llvm", feature = "emulator"))]
fn one_file_runs_on_several_chips() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("compile affine.wf --target gfx942,GFX11-generic,sm_80 -o affine.wfp");
    for (chip, isa) in [("mi300a", "gfx942"), ("gfx1152", "gfx11-generic"), ("gfx1032", "gfx1032")] {
        sandbox.succeeds(&format!("run affine.wfp --device emu:{chip} {FILES} --report report.json"));
        check_affine(&sandbox);
        let report = sandbox.json("report.json");
        assert_eq!((&report["isa"], &report["emulator"]["global_bytes_written"]), (&json!(isa), &json!(16)));
    }
}

#[test]
#[cfg(feature = "llvm")]
fn every_stage_can_be_emitted() {
    let sandbox = Sandbox::new();
    for (stage, expected) in [
        ("graph", "contract"),
        ("optimized", "contract"),
        ("kernels", "store"),
        ("llvm", "amdgpu_kernel"),
        ("ASM", "s_endpgm"),
        ("plan", "executable gfx1152"),
        ("dot", "digraph"),
    ] {
        let text = sandbox.succeeds(&format!("compile affine.wf --target gfx1152 --emit {stage}"));
        assert!(text.contains(expected), "{stage}: {text}");
    }
    sandbox.succeeds("compile affine.wf --target gfx1152 --emit hsaco -o affine.hsaco");
    assert!(sandbox.read("affine.hsaco").starts_with(b"\x7fELF"));
}

#[test]
fn bench_times_random_or_given_inputs() {
    let sandbox = Sandbox::new();
    sandbox.fails("bench affine.wf", 1, "--dim rows=");
    for file in ["a.npz", "b.npz"] {
        let line =
            format!("bench affine.wf --device cpu --dim rows=100 --report report.json --outputs {file}");
        assert!(sandbox.succeeds(&line).contains("median"));
    }
    assert_eq!(sandbox.read("a.npz"), sandbox.read("b.npz"));
    let report = sandbox.json("report.json");
    assert_eq!((&report["input_bytes"], &report["output_bytes"]), (&json!(1232), &json!(800)));
    assert!(report["time_us"].as_f64() > Some(0.0));
    sandbox.succeeds(&format!("bench affine.wf {FILES}"));
    check_affine(&sandbox);
}

#[test]
fn a_refusal_names_its_cause_and_leaves_the_outputs_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("y.npz", "old");
    sandbox.write("misnamed.npz", npz(&[("X", floats("1, 3", &[0.; 3]))]));
    sandbox.write("wide.npy", floats("1, 4", &[0.; 4]));
    sandbox.write("double.npy", npy("<f8", false, "1, 3", bytemuck::cast_slice(&[1e300_f64; 3])));
    sandbox.write("copy.npz", sandbox.read("weights.npz"));
    sandbox.write("wrong.wf", "pub fn f(x: f32[2], y: f32[3]) {\n    x + y\n}");
    for (arguments, cause) in [
        (
            "affine.wf --inputs misnamed.npz",
            "expects `x: f32[rows, 3]`, but the given tensors are `X`, `b`, `w`",
        ),
        ("affine.wf --input z=x.npy", "no input `z`; it expects `x: f32[rows, 3]`"),
        ("affine.wf --input x=wide.npy", "`x` is f32[1, 4], but the model expects f32[rows, 3]"),
        ("affine.wf --input x=double.npy", "`x` is f64[1, 3]"),
        ("affine.wf --input x=absent.npy", "absent.npy: No such file"),
        ("affine.wf --input x=x.npy --inputs copy.npz", "`b` is also in"),
        ("affine.wf --input x=x.npy --dim batch=2", "no symbolic dimension `batch`; it has rows"),
        ("affine.wf --input x=x.npy --dim rows=5", "with rows = 5"),
        ("affine.wf --input x=x.npy --device tpu", "`tpu` is no device"),
        ("wrong.wf", "wrong.wf:2:7"),
        ("x.npy", "a model is a .wf file"),
    ] {
        sandbox.fails(&format!("run {arguments} --inputs weights.npz --outputs y.npz"), 1, cause);
    }
    assert_eq!(sandbox.read("y.npz"), b"old");
    sandbox.fails("compile affine.wf --target gfx1159 -o a.wfp", 1, "the nearest are gfx115");
    sandbox.fails(
        "compile affine.wf --target cpu -o absent/a.wfp",
        1,
        "absent/a.wfp: cannot be written: No such file",
    );
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("pick.wf", "pub fn pick(x: f32[2, 3], at: i8[n]) { x[at] }");
    sandbox.write("at.npy", npy("|i1", false, "2,", &[1, 2]));
    sandbox.fails("run pick.wf --input x=x.npy --input at=at.npy --outputs y.npz", 1, "out of range");
}

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        ("", "Usage"),
        ("run affine.wf", "--outputs"),
        ("run affine.wf --input x.npy --outputs y.npz", "NAME=FILE.npy"),
        ("compile affine.wf -o a.wfp", "--target"),
        ("compile affine.wf --target cpu", "-o FILE"),
        ("compile affine.wf --target cpu --dim rows=-1 -o a.wfp", "a whole number"),
        ("compile affine.wf --target cpu --emit sass", "hsaco"),
        ("compile affine.wf --target gfx942,gfx1152 --emit hsaco -o a", "one target"),
    ] {
        sandbox.fails(line, 2, cause);
    }
    assert!(sandbox.succeeds("run --help").contains("Examples:"));
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let sandbox = Sandbox::new();
    for (line, status) in
        [("compile affine.wf --target cpu --emit graph", 0), ("bench absent.wf", 1), ("--help", 0)]
    {
        let (_, writer) = std::io::pipe().unwrap();
        let exit = sandbox.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(exit.code(), Some(status), "{line}");
    }
}

#[test]
fn a_linked_output_is_written_through_its_link() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("real.txt", sandbox.0.path().join("link.txt")).unwrap();
    // The first time, the link leads nowhere.
    for (dimension, expected) in [("rows=1", "fn affine(x: f32[1, 3]"), ("rows=2", "fn affine(x: f32[2, 3]")]
    {
        sandbox
            .succeeds(&format!("compile affine.wf --target cpu --dim {dimension} --emit graph -o link.txt"));
        assert!(sandbox.read("real.txt").starts_with(expected.as_bytes()));
    }
}
