//! Attention leaves room for enough waves on AMD's chips, and spills nothing.

use rayon::prelude::*;

use crate::code_object::{CodeObject, Metadata};
use crate::{faults_of, graph, modules_of, target};

/// The waves that fit on one of a compute unit's four SIMDs, by its registers and its shared memory.
fn waves_on_a_simd(kernel: &Metadata, chip: &str) -> u32 {
    let (lanes, chip) = (kernel.workgroup_size[0], target(chip));
    // RDNA gives a workgroup a pair of compute units.
    let shared_bytes = chip.shared_bytes * if chip.wave_width == 32 { 2 } else { 1 };
    let by_registers = chip.register_bytes / (4 * kernel.vector_registers * lanes);
    by_registers.min(shared_bytes / kernel.shared_bytes) * lanes / chip.wave_width / 4
}

#[test]
fn every_tile_leaves_room_for_several_waves() {
    // The least waves for heads of 64 and of 128.
    let chips = [
        ("gfx90c", [2, 2]),
        ("gfx942", [2, 2]),
        ("gfx1032", [2, 3]),
        ("gfx1151", [6, 6]),
        ("gfx1201", [8, 7]),
    ];
    chips.par_iter().for_each(|&(chip, least_waves)| {
        for (head, least) in [64, 128].into_iter().zip(least_waves) {
            let ty = format!("bf16[64, 2048, {head}]");
            let causal =
                graph(&format!("f(q: {ty}, k: {ty}, v: {ty}) {{ attention(q, k, v, causal = true) }}"));
            for object in modules_of(&causal, target(chip)).iter().map(|module| CodeObject::read(module)) {
                assert_eq!(object.faults(), [""; 0]);
                for kernel in &object.kernels {
                    let waves = waves_on_a_simd(kernel, chip);
                    assert!(
                        waves >= least,
                        "{} with heads of {head} has {waves} waves on {chip}",
                        kernel.name
                    );
                }
            }
        }
    });
}

/// A program has a fallback only if it also has kernels that work in 32 bits.
#[test]
fn keys_that_lie_far_apart_keep_their_narrow_kernels() {
    let body = "attention(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1))";
    let function = format!("f(q: f16[n, 64, 64], k: f16[n, 64, 64], v: f16[n, 64, 64]) {{ {body} }}");
    let modules = modules_of(&graph(&function), target("gfx942"));
    let mut kernels = modules.iter().flat_map(|module| CodeObject::read(module).kernels);
    assert!(kernels.any(|kernel| kernel.name.contains("fallback")));
}

/// RDNA 3 holds each fragment twice, so its registers run out first.
#[test]
fn masks_and_symbolic_lengths_spill_nothing() {
    let functions = [
        "f(q: f16[25, 12, 1256, 128], k: f16[25, 12, 1256, 128], v: f16[25, 12, 1256, 128], mask: f16[1256, 1256]) { softmax(q @ k.mT * 0.125 + mask) @ v }",
        "f(q: f16[b, 12, n, 64], k: f16[b, 12, n, 64], v: f16[b, 12, n, 64], mask: f16[b, 1, n, n]) { softmax(q @ k.mT * 0.125 + mask) @ v }",
        "f(q: bf16[b, m, 28, 128], k: bf16[b, n, 4, 128], v: bf16[b, n, 4, 128]) { attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), causal = true) }",
    ];
    let faults =
        functions.par_iter().flat_map_iter(|function| faults_of(&graph(function), target("gfx1151")));
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}
