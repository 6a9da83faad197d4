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
