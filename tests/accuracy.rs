//! The error of each float function on each device, against the limits in docs/numerics.md.
//!
//! It prints what it measures. `WAVEFUSE_TEST_SAMPLES` is the number of random operands, and
//! `WAVEFUSE_TEST_REQUIRE=cuda,hip` makes a missing GPU a failure.

#[macro_use]
extern crate test_macros;

use test_support::accuracy::{FLOATS, LIMITS, check, float_operands};
use test_support::runner::{gpu_or_skip, main};
use wavefuse::{Device, Graph, Tensor};
use wavefuse_ir::{MapOp, Scalar};

fn measure(device: &Device, default_samples: usize) {
    let samples =
        std::env::var("WAVEFUSE_TEST_SAMPLES").map_or(default_samples, |count| count.parse().unwrap());
    // These must be correctly rounded, though GPUs build them from approximations.
    let exact = [MapOp::Sqrt, MapOp::Div, MapOp::Rem];
    for op in LIMITS.map(|(op, _)| op).into_iter().chain(exact) {
        let errors = FLOATS.map(|dtype| {
            let source = match op {
                MapOp::Div => format!("pub fn f(x: {dtype}[n], y: {dtype}[n]) {{ x / y }}"),
                _ if op.arity() == 2 => format!("pub fn f(x: {dtype}[n], y: {dtype}[n]) {{ {op}(x, y) }}"),
                _ => format!("pub fn f(x: {dtype}[n]) {{ {op}(x) }}"),
            };
            let model = device.compile(&Graph::parse(&source, None).unwrap()).unwrap();
            let columns = float_operands(op, dtype, samples);
            let tensor =
                |column: &Vec<Scalar>| Tensor::from_fn(dtype, &[column.len()], |row| column[row]).unwrap();
            let output = model.run(&columns.iter().map(tensor).collect::<Vec<_>>()).unwrap().remove(0);
            let results: Vec<Scalar> = (0..output.len()).map(|row| output.get(row)).collect();
            format!("{dtype} {:.2}", check(op, &columns, &results, device.name() != "cpu"))
        });
        println!("{} {op}: {} ULP", device.name(), errors.join(", "));
    }
}

fn measure_if_present(kind: &str) {
    if let Some(device) = gpu_or_skip(kind, Device::open(kind)) {
        measure(&device, 1_000_000);
    }
}

#[test]
fn cpu() {
    measure(&Device::open("cpu").unwrap(), 5000);
}

#[test]
#[cfg(all(feature = "emulator", feature = "llvm"))]
fn emulated_gfx942() {
    measure(&Device::open("emu:gfx942").unwrap(), 5000);
}

#[test]
fn cuda() {
    measure_if_present("cuda");
}

#[test]
fn hip() {
    measure_if_present("hip");
}
