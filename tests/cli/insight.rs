//! `inspect`, `check`, the kernels' times of `bench`, and what else helps a user to see.

use std::sync::Arc;

use serde_json::{Value, json};
use wavefuse_format::ProgramFile;
use wavefuse_ir::program::Step;

use crate::sandbox::Sandbox;

/// A scatter takes in neither its target nor its user, so this is three kernels, after one at load.
const CHAIN: &str = "
pub fn chain(x: f32[n, 300], z: f32[n, 300], at: i32[n, 1], weight w: f32[300]) -> (y: f32[n, 300]) {
    softmax(scatter_along_axis(x - z * exp(w), at, x[.., ..1], 1))
}";

fn chain() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("chain.wf", CHAIN);
    sandbox
}

fn parsed(text: String) -> Value {
    serde_json::from_str(&text).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn inspect_tells_the_same_of_a_source_and_of_its_program() {
    let sandbox = chain();
    sandbox.succeeds("compile chain.wf --target cpu --dim n=5 -o chain.wfp");
    let inspection = parsed(sandbox.succeeds("inspect chain.wfp --json"));
    assert_eq!(inspection, parsed(sandbox.succeeds("inspect chain.wf --target cpu --dim n=5 --json")));
    assert_eq!(inspection["inputs"][3], "weight w: f32[300]");
    let memory = &inspection["targets"][0]["memory"];
    let totals = ["input", "weight", "prepared", "output"].map(|role| &memory[format!("{role}_bytes")]);
    assert_eq!(json!(totals), json!([12020, 1200, 1200, 6000]));
    sandbox.succeeds("bench chain.wfp --device cpu --bandwidth 1 --report report.json");
    // Both count the scatter's fault flag.
    assert_eq!(sandbox.json("report.json")["arena_bytes"], memory["arena_bytes"]);

    let text = sandbox.succeeds("inspect chain.wfp");
    assert!(text.contains("are not fused: a scatter shares its kernel only with"), "{text}");
    sandbox.fails("inspect chain.wfp --target gfx942", 1, "it has code for cpu, not for gfx942");
    sandbox.succeeds("compile chain.wfp --target cpu --no-graph -o bare.wfp");
    assert!(sandbox.succeeds("inspect bare.wfp").contains("that needs the graph"));
}

#[test]
#[cfg(feature = "llvm")]
fn inspect_gives_the_registers_and_shared_memory_that_the_assembly_declares() {
    let sandbox = Sandbox::new();
    sandbox.write("sum.wf", "pub fn total(x: f32[4096, 4096]) { sum(x, 0) }");
    let inspection = parsed(sandbox.succeeds("inspect sum.wf --target gfx1152,sm_90 --json"));
    let assembly = sandbox.succeeds("compile sum.wf --target gfx1152,sm_90 --emit asm");
    let [amd, nvidia] = [0, 1].map(|target| &inspection["targets"][target]["kernels"][0]);
    assert!(amd["vector_registers"].as_u64() > Some(0) && amd["shared_bytes"].as_u64() > Some(0), "{amd}");
    for declaration in [
        format!(".vgpr_count:     {}\n", amd["vector_registers"]),
        format!(".amdhsa_group_segment_fixed_size {}\n", amd["shared_bytes"]),
        format!("[{}];", nvidia["shared_bytes"]),
    ] {
        assert!(assembly.contains(&declaration), "{declaration}");
    }
}

#[test]
#[cfg(feature = "llvm")]
fn inspect_names_the_kernels_that_spill() {
    let sandbox = Sandbox::new();
    sandbox.write("twice.wf", "pub fn twice(x: f32[64]) { x + x }");
    assert!(!sandbox.succeeds("inspect twice.wf --target sm_90").contains("spill"));
    sandbox.succeeds("compile twice.wf --target gfx1152 -o twice.wfp");
    assert!(sandbox.succeeds("inspect twice.wfp").contains("  no kernel spills\n"));

    // In the code object's metadata, a small number is the one byte that follows its key.
    let mut file = ProgramFile::read(&(Arc::new(sandbox.read("twice.wfp")) as _)).unwrap();
    let (executable, key) = (&mut file.program.executables[0], b".private_segment_fixed_size");
    let module = &mut executable.modules[0];
    let start = module.windows(key.len()).position(|bytes| bytes == key).unwrap();
    module[start + key.len()] = 16;
    let line = format!("  these spill: {}\n", executable.kernels[0].name);
    sandbox.write("twice.wfp", file.to_bytes());
    assert!(sandbox.succeeds("inspect twice.wfp").contains(&line));
}

#[test]
fn check_passes_a_right_program_and_names_the_first_wrong_kernel() {
    let emulated = cfg!(all(feature = "llvm", feature = "emulator"));
    let rigs = [("cpu", "cpu"), ("emu:mi300a", "gfx942")];
    for (device, target) in &rigs[..if emulated { 2 } else { 1 }] {
        let sandbox = chain();
        sandbox.succeeds(&format!("compile chain.wf --target {target} --dim n=3 -o chain.wfp"));
        let check = format!("check chain.wfp --device {device} --report report.json");
        assert!(sandbox.succeeds(&check).contains("y: 900 elements agree"));
        assert_eq!(sandbox.json("report.json")["passed"], true);

        // The first kernel of a run gets x for z and z for x, which spoils all that follows.
        let mut file = ProgramFile::read(&(Arc::new(sandbox.read("chain.wfp")) as _)).unwrap();
        let executable = &mut file.program.executables[0];
        let Step::Launch(first) = &mut executable.steps[0] else { panic!("a launch") };
        first.reads.iter_mut().filter(|buffer| buffer.0 < 2).for_each(|buffer| buffer.0 ^= 1);
        let name = executable.kernels[first.kernel].name.clone();
        sandbox.write("chain.wfp", file.to_bytes());
        sandbox.fails(&check, 1, &format!("the first kernel that differs is {name} (launch 0: "));
        let report = sandbox.json("report.json");
        assert_eq!(
            json!([report["passed"], report["first_kernel_that_differs"]["kernel"]]),
            json!([false, name])
        );
        sandbox.succeeds(&format!("{check} --atol 1"));
    }
}

#[test]
fn check_refuses_what_it_cannot_compare() {
    let sandbox = chain();
    sandbox.fails("check chain.wf --dim n=1 --device reference", 2, "name another");
    sandbox.fails("check chain.wf --dim n=1 --rtol nan", 2, "a number from 0 up");
    sandbox.succeeds("compile chain.wf --target cpu --no-graph -o chain.wfp");
    sandbox.fails("check chain.wfp --dim n=1", 1, "without its graph");
}

#[test]
fn bench_gives_each_kernel_its_floor_and_its_place_in_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.write("two.wf", "pub fn two(x: f32[1000], z: f16[70]) { (exp(x), -z) }");
    let text =
        sandbox.succeeds("bench two.wf --device cpu --bandwidth 2 --report report.json --trace trace.json");
    let (report, trace) = (sandbox.json("report.json"), sandbox.json("trace.json"));
    let mut floors =
        Vec::from_iter(list(&report["kernels"]).iter().map(|it| it["floor_us"].as_f64().unwrap()));
    floors.sort_by(f64::total_cmp);
    assert_eq!(floors, [0.14, 4.0]);
    let slices = Vec::from_iter(list(&trace["traceEvents"]).iter().filter(|event| event["ph"] == "X"));
    assert_eq!(json!([slices.len(), slices[0]["ts"], slices[1]["ts"]]), json!([2, 0.0, slices[0]["dur"]]));
    for (kernel, slice) in list(&report["kernels"]).iter().zip(slices) {
        assert_eq!((&kernel["name"], &kernel["time_us"]), (&slice["name"], &slice["dur"]));
        assert!(text.contains(kernel["name"].as_str().unwrap()));
    }
    assert!(
        parsed(sandbox.succeeds("bench two.wf --device cpu --report -"))["copy_bandwidth"].as_f64()
            > Some(0.0)
    );
}

#[test]
fn every_subcommand_has_examples_and_is_completed() {
    let sandbox = Sandbox::new();
    let help = sandbox.succeeds("--help");
    let lines =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = Vec::from_iter(
        lines.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help"),
    );
    assert!(names.contains(&"inspect"), "{help}");
    let scripts = ["bash", "zsh", "fish"].map(|shell| sandbox.succeeds(&format!("completions {shell}")));
    for name in names {
        assert!(sandbox.succeeds(&format!("{name} --help")).contains("Examples:"), "{name}");
        assert!(scripts.iter().all(|script| script.contains(name) && script.contains("no-cache")), "{name}");
    }
}
