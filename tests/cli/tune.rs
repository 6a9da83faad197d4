//! `wavefuse tune`, and the options by which a run routes its products.

use crate::sandbox::{Sandbox, floats};
use crate::{FILES, check_affine};

const CACHED: &str = "cache/wavefuse/tuning.json";

fn route(sandbox: &Sandbox, options: &str) -> String {
    sandbox.succeeds(&format!("run affine.wf --device cpu {FILES} --report report.json {options}"));
    check_affine(sandbox);
    sandbox.json("report.json")["gemms"][0]["route"].as_str().unwrap().into()
}

#[test]
fn a_tuned_table_routes_later_runs_and_can_be_shipped() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("tune affine.wf --device cpu --each rows=2,100 --report tuned.json");
    for expected in ["f32 m=2 n=2 k=3 nn +add", "m=97..128", "winner", "gemm library+bias", "2 tuned"] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(sandbox.json("tuned.json")["products"][1]["candidates"].as_array().unwrap().len(), 3);

    // The rule would give so small a product to our own kernel.
    let table = String::from_utf8(sandbox.read(CACHED)).unwrap().replace("wavefuse blocks", "gemm library");
    sandbox.write(CACHED, &table);
    sandbox.write("shipped.json", &table);
    for (options, expected) in [
        ("", "gemm"),
        ("--tuning table", "gemm"),
        ("--tuning off", "wavefuse"),
        ("--tuning OFF --table shipped.json", "gemm"),
        ("--provider wavefuse", "wavefuse"),
        ("--tuning off --provider GEMM", "gemm"),
    ] {
        assert_eq!(route(&sandbox, options), expected, "{options}");
    }
    sandbox.write("shipped.json", &table[..100]);
    assert_eq!(route(&sandbox, "--tuning off --table shipped.json"), "wavefuse");
    assert_eq!(sandbox.read("shipped.json"), table.as_bytes()[..100]);
}

#[test]
fn a_fixed_size_tunes_both_programs() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("tune affine.wf --device cpu --dim rows=50 --table mine.json");
    assert!(printed.contains("m=50 ") && printed.contains("m=49..64 "), "{printed}");
    assert!(sandbox.read("mine.json").starts_with(b"{\n") && !sandbox.0.path().join(CACHED).exists());
}

#[cfg(all(feature = "emulator", feature = "llvm"))]
#[test]
fn a_right_candidate_is_not_refused_where_the_result_is_rounding_noise() {
    let sandbox = Sandbox::new();
    sandbox.write("f.wf", "pub fn f(x: f32[8, 3000]) { sum(x - mean(x, -1, keepdims = true), -1) }");
    let printed = sandbox.succeeds("tune f.wf --device emu:gfx1152");
    assert!(printed.matches("us  wavefuse").count() > 1 && !printed.contains("refused"), "{printed}");
}

#[test]
fn processes_that_start_together_give_the_same_bits() {
    let sandbox = Sandbox::new();
    sandbox.write("f.wf", "pub fn f(x: f32[n, 512]) { x @ x.T }");
    sandbox.write("x.npy", floats("24, 512", &Vec::from_iter((0..24 * 512).map(|at| (at as f32).sin()))));
    let start = |number| {
        sandbox.command(&format!("run f.wf --device cpu --input x=x.npy --outputs {number}.npy")).spawn()
    };
    [0, 1, 2, 3].map(start).into_iter().for_each(|child| assert!(child.unwrap().wait().unwrap().success()));
    assert!((1..4).all(|number| sandbox.read(&format!("{number}.npy")) == sandbox.read("0.npy")));
    let table = sandbox.json(CACHED);
    let entries = Vec::from_iter(
        table["products"].as_object().unwrap().values().flat_map(|all| all.as_array().unwrap()),
    );
    assert!(entries.len() == 1 && entries[0]["search"] == "first-run", "{table}");
}

#[test]
fn tunableop_results_are_imported_once() {
    let sandbox = Sandbox::new();
    let rows = "GemmTunableOp_Half_TN,tn_8_4_16,Gemm_Rocblas_5,0.1\r\nGemmTunableOp_Half_TN,tn_8_2_16,Default,0.1\r\n";
    sandbox.write("results.CSV", format!("\u{feff}Validator,ROCBLAS_VERSION,4.3\r\n\r\n{rows}"));
    for _ in 0..2 {
        let printed = sandbox.succeeds("tune results.CSV --device cpu");
        assert!(
            ["1 imported", "1 skipped", "1 not used"].iter().all(|part| printed.contains(part)),
            "{printed}"
        );
    }
    let solutions = &sandbox.json(CACHED)["imported"]["f16 batch=1 m=4 n=8 k=16 lda=16 ldb=16 nt"];
    assert_eq!(solutions.as_array().unwrap().len(), 1);
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("other.csv", "a,b,c\n");
    for (line, status, cause) in [
        ("tune other.csv --device cpu", 1, "other.csv: line 1 is not TunableOp's"),
        ("tune affine.wf --device cpu --each columns=1", 1, "`columns`"),
        ("tune affine.wf --device cpu --each rows=1 --table x.npy/below", 1, "cannot be written"),
        ("tune affine.wf --device reference", 1, "no kernels"),
        ("tune affine.wf --each rows=-1", 2, "whole number"),
        ("tune affine.wf --provider gemm", 2, "every provider"),
        (&format!("run affine.wf --device cpu {FILES} --provider rocblas"), 1, "only gemm, wavefuse"),
        (&format!("run affine.wf --device cpu {FILES} --table missing.json"), 1, "missing.json"),
    ] {
        sandbox.fails(line, status, cause);
    }
}

#[test]
#[cfg(all(feature = "emulator", feature = "llvm"))]
fn a_program_holds_the_winner_of_a_wide_search_only_with_the_table() {
    let sandbox = Sandbox::new();
    sandbox.write("flip.wf", "pub fn flip(x: f32[256, 256]) { x.T }");
    sandbox.succeeds("tune flip.wf --device emu:gfx1152 --table mine.json --report tuned.json");
    let plan = |options| sandbox.succeeds(&format!("compile flip.wf --target gfx1152 --emit plan {options}"));
    let holds = |plan: &str, candidate: &str| plan.contains(&(candidate.replace("wavefuse", "route") + " "));
    let (tuned, usual) = (sandbox.json("tuned.json"), plan(""));
    let candidates = tuned["products"][0]["candidates"].as_array().unwrap();
    assert!(candidates.iter().all(|candidate| candidate["refusal"].is_null()), "{tuned}");
    let mut names = candidates.iter().map(|candidate| candidate["name"].as_str().unwrap());
    let wide = names.find(|name| !holds(&usual, name)).expect("the search is wider than the program");

    let mut table = sandbox.json("mine.json");
    for entries in table["products"].as_object_mut().unwrap().values_mut() {
        let ranking = entries[0]["ranking"].as_array_mut().unwrap();
        ranking.sort_by_key(|ranked| ranked["candidate"] != wide);
    }
    sandbox.write("mine.json", table.to_string());
    assert!(holds(&plan("--table mine.json"), wide));

    let tuning = wavefuse::Tuning::default().without_table().shipped(table.to_string().as_bytes());
    let device = wavefuse::Device::open("emu:gfx1152").unwrap().with_tuning(tuning).unwrap();
    let model =
        device.compile(&wavefuse::Graph::open(sandbox.0.path().join("flip.wf"), None).unwrap()).unwrap();
    model.run(&[wavefuse::Tensor::new(&[256, 256], &vec![1_f32; 256 * 256]).unwrap()]).unwrap();
    assert_eq!(model.latest_candidates(), [wide]);

    sandbox.fails("compile flip.wf --target gfx1152 --table flip.wf -o flip.wfp", 1, "no tuning table");
}
