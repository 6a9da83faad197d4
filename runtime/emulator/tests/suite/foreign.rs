//! Kernels that other compilers made. `tests/foreign/run` generates them, and then runs these tests.
//!
//! Beside each code object is a line with the kernel's name, its grid, workgroup and dynamic shared memory.

use std::path::PathBuf;
use std::{env, fs};

use half::f16;

use emulator_test_support::{Geometry, Gpu, Handle, Random};

/// The sizes in `tests/foreign/launch.py`.
const ROWS: usize = 5;
const COLUMNS: usize = 200;
const M: usize = 64;
const N: usize = 128;
const K: usize = 96;

fn load(gpu: &Gpu, stem: &str) -> (Handle, Geometry) {
    let folder = PathBuf::from(env::var_os("WAVEFUSE_FOREIGN_KERNELS").expect("tests/foreign/run sets this"));
    let launch = fs::read_to_string(folder.join(format!("{stem}.launch"))).unwrap();
    let (name, numbers) = launch.split_once(' ').unwrap();
    let numbers: Vec<u32> = numbers.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let [x, y, z, i, j, k, shared_bytes] = numbers[..] else {
        panic!("seven numbers must follow the name: {launch}")
    };
    let module = gpu.load(&fs::read(folder.join(format!("{stem}.hsaco"))).unwrap()).unwrap();
    (gpu.function(module, name), Geometry { grid: [x, y, z], workgroup: [i, j, k], shared_bytes })
}

fn uniform(random: &mut Random, limit: f32) -> f32 {
    random.bits() as i64 as f32 / 2f32.powi(63) * limit
}

fn softmax(compiler: &str, chip: &str) {
    let (gpu, mut random) = (Gpu::new(chip), Random(1));
    let (kernel, geometry) = load(&gpu, &format!("{compiler}_softmax_{chip}"));
    // Without the subtraction of the row's maximum, these would overflow.
    let input: Vec<f32> = (0..ROWS * COLUMNS).map(|_| 100.0 + uniform(&mut random, 4.0)).collect();
    let output = gpu.allocate(4 * input.len());
    // IREE reads only the pointers. Triton appends two more, which these kernels do not use.
    gpu.run(kernel, geometry, &[gpu.upload(&input), output, COLUMNS as u64, 0, 0]);
    for (row, found) in input.chunks(COLUMNS).zip(gpu.download::<f32>(output, input.len()).chunks(COLUMNS)) {
        let total: f64 = row.iter().map(|&value| f64::from(value).exp()).sum();
        for (&value, &found) in row.iter().zip(found) {
            let expected = f64::from(value).exp() / total;
            assert!((f64::from(found) - expected).abs() <= 2e-6 * expected, "{found} is not {expected}");
        }
    }
}

fn matmul(compiler: &str, chip: &str) {
    let (gpu, mut random) = (Gpu::new(chip), Random(2));
    let (kernel, geometry) = load(&gpu, &format!("{compiler}_matmul_{chip}"));
    let [a, b] = [M * K, K * N]
        .map(|count| (0..count).map(|_| f16::from_f32(uniform(&mut random, 1.0))).collect::<Vec<_>>());
    let output = gpu.allocate(4 * M * N);
    gpu.run(kernel, geometry, &[gpu.upload(&a), gpu.upload(&b), output, N as u64 | (K as u64) << 32, 0, 0]);
    for (at, found) in gpu.download::<f32>(output, M * N).into_iter().enumerate() {
        let products = (0..K).map(|k| a[at / N * K + k].to_f64() * b[k * N + at % N].to_f64());
        let (expected, magnitude) = (products.clone().sum::<f64>(), products.map(f64::abs).sum::<f64>());
        assert!(
            (f64::from(found) - expected).abs() <= 1e-6 * magnitude,
            "element {at}: {found} is not {expected}"
        );
    }
    assert_eq!(
        gpu.counters().matrix_instructions > 0,
        chip != "gfx1032",
        "only gfx1032 has no matrix instructions"
    );
}

macro_rules! cases {
    ($($name:ident: $compiler:literal, $chip:literal;)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs the kernels that tests/foreign/run generates"]
            fn softmax() {
                super::softmax($compiler, $chip);
            }

            #[test]
            #[ignore = "needs the kernels that tests/foreign/run generates"]
            fn matmul() {
                super::matmul($compiler, $chip);
            }
        }
    )*};
}

// IREE cannot compile for gfx1032.
cases! {
    triton_gfx942: "triton", "gfx942";
    triton_gfx1032: "triton", "gfx1032";
    triton_gfx1151: "triton", "gfx1151";
    triton_gfx1201: "triton", "gfx1201";
    iree_gfx942: "iree", "gfx942";
    iree_gfx1151: "iree", "gfx1151";
    iree_gfx1201: "iree", "gfx1201";
}
