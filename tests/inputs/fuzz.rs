//! Damaged tuning files and tensor files. Programs and the front ends have fuzz tests of their own.

use fastrand::Rng;
use serde_json::{Value, json};
use wavefuse::Weights;
use wavefuse_runtime::tune::Import;

use crate::sandbox::{Sandbox, floats, npy, npz};
use test_support::fuzz::{EDGES, damaged, fuzz, pick, rewrite};

#[test]
fn tunableop_files() {
    let whole = "Validator,HIPBLASLT_VERSION,1000-b4e5\nValidator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_BFloat16_TN,tn_3072_64_768_ld_768_1024_3072,Gemm_Hipblaslt_TN_7,0.02
\"GemmStridedBatchedTunableOp_Half_NN\",nn_64_128_32_B_12,Gemm_Rocblas_-5,0.1\n";
    fuzz(5_000, |rng| damaged(rng, whole.as_bytes()), |bytes, _| Import::parse(bytes).is_ok());
}

/// Replaces some part of the value by another, mostly of its own kind.
fn change(rng: &mut Rng, value: &mut Value) {
    let goes_on = rng.u8(..10) > 0;
    match value {
        Value::Array(items) if goes_on && !items.is_empty() => {
            let item = rng.choice(items).unwrap();
            change(rng, item);
        }
        Value::Object(fields) if goes_on && !fields.is_empty() => {
            let field = rng.choice(fields.values_mut()).unwrap();
            change(rng, field);
        }
        Value::Array(items) => {
            *items = Vec::from_iter(items.iter().flat_map(|item| vec![item.clone(); rng.usize(..3)]))
        }
        Value::String(text) => *text = String::from_utf8_lossy(&damaged(rng, text.as_bytes())).into(),
        Value::Number(_) => *value = json!(pick(rng, EDGES)),
        _ => *value = pick(rng, &[json!({}), json!([]), json!(null), json!(1e308)]).clone(),
    }
}

#[test]
fn no_table_changes_a_result() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("compile affine.wf --weights weights.npz --target cpu -o affine.wfp");
    sandbox.succeeds("tune affine.wfp --device cpu --each rows=2 --table tuned.json");
    let make = |rng: &mut Rng| {
        let mut table = sandbox.json("tuned.json");
        match rng.u8(..4) {
            0 => return String::from_utf8_lossy(&damaged(rng, table.to_string().as_bytes())).into_owned(),
            times => (0..times).for_each(|_| change(rng, &mut table["products"])),
        }
        table.to_string()
    };
    fuzz(30, make, |table, _| {
        sandbox.write("table.json", table);
        let line =
            "run affine.wfp --device cpu --tuning off --table table.json --input x=x.npy --outputs y.npy";
        let output = sandbox.command(line).output().unwrap();
        // Without this key it is a file of another kind, which is refused.
        if !table.contains("\"products\"") && output.status.code() == Some(1) {
            return false;
        }
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(sandbox.read("y.npy").ends_with(bytemuck::cast_slice(&[104_f32, 205.0, 110.0, 211.0])));
        output.stderr.is_empty()
    });
}

#[test]
fn numpy_files() {
    const ARRAYS: usize = 64;
    let sandbox = Sandbox::new();
    let names = Vec::from_iter((0..ARRAYS).map(|number| format!("x{number}")));
    let parameters = String::from_iter(names.iter().map(|name| format!("{name}: f32, ")));
    sandbox.write("many.wf", format!("pub fn many({parameters}) {{ x0 }}"));
    sandbox.write("one.wf", "pub fn one(x: f32[n, m]) { x }");
    let seeds =
        [floats("2, 3", &[1.0; 6]), npy(">f4", true, "3, 2", &[1; 24]), npy("|b1", true, "0, 2", &[])];
    let array = |rng: &mut Rng| {
        // Most of a header is padding.
        let (text, rest) = pick(rng, &seeds).split_at(72);
        let mut text = damaged(rng, text);
        text.resize(text.len().max(72), b' ');
        [&text, &rest[(text.len() - 72).min(50)..]].concat()
    };
    // One process reads all the arrays of an archive before it refuses any.
    let make = |rng: &mut Rng| match rng.u8(..4) {
        0 => ("one.wf --input x=in.npy", if rng.bool() { array(rng) } else { damaged(rng, &seeds[0]) }),
        1 => {
            ("many.wf --inputs in.npz", npz(&Vec::from_iter(names.iter().map(|name| (&**name, array(rng))))))
        }
        _ => ("one.wf --inputs in.npz", damaged(rng, &npz(&[("x", seeds[1].clone())]))),
    };
    fuzz(60, make, |(arguments, bytes), _| {
        sandbox.write(&arguments[arguments.len() - "in.npy".len()..], bytes);
        sandbox.capped(&format!("run {arguments} --device reference --outputs y.npy")).is_ok()
    });
}

#[test]
fn safetensors_files() {
    let (file, data) = (tempfile::NamedTempFile::new().unwrap(), [1; 15]);
    let header = json!({
        "__metadata__": { "format": "pt" },
        "a": { "dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12] },
        "b": { "dtype": "BOOL", "shape": [3], "data_offsets": [12, 15] },
        "c": { "dtype": "F64", "shape": [0, 4, 4], "data_offsets": [15, 15] },
    });
    let whole = |header: &[u8]| [&(header.len() as u64).to_le_bytes(), header, &data].concat();
    let make = |rng: &mut Rng| {
        let mut changed = header.clone();
        change(rng, &mut changed);
        match rng.u8(..3) {
            0 => damaged(rng, &whole(header.to_string().as_bytes())),
            1 => whole(&damaged(rng, header.to_string().as_bytes())),
            _ => whole(changed.to_string().as_bytes()),
        }
    };
    fuzz(2_000, make, |bytes, _| {
        rewrite(file.path(), bytes);
        let Ok(weights) = Weights::open(&file) else { return false };
        weights.names().all(|name| weights.get(name).is_ok_and(|tensor| tensor.to_tensor().is_ok()))
    });
}
