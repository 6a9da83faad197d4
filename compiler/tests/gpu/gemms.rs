//! Each chip multiplies with the best instruction that it has for the type, and spills nothing.

use rayon::prelude::*;
use wavefuse_compiler::{Options, Stage, emit};

use crate::{faults_of, graph, target};

/// For each family and its generic: the instruction for f16, bf16, f32, f64 and i8.
const INSTRUCTIONS: [([&str; 2], [&str; 5]); 6] = [
    (["gfx90c", "gfx9-generic"], ["v_fma_f32", "v_fma_f32", "v_fma_f32", "v_fma_f64", "v_m"]),
    (
        ["gfx942", "gfx9-4-generic"],
        [
            "v_mfma_f32_16x16x16_f16",
            "v_mfma_f32_16x16x16_bf16",
            "v_mfma_f32_16x16x4_f32",
            "v_mfma_f64_16x16x4_f64",
            "v_mfma_i32_16x16x32_i8",
        ],
    ),
    (
        ["gfx1032", "gfx10-3-generic"],
        ["v_dot2c_f32_f16", "v_fmac_f32", "v_fmac_f32", "v_fma_f64", "v_dot4c_i32_i8"],
    ),
    (["gfx1152", "gfx11-generic"], WMMA),
    (["gfx1201", "gfx12-generic"], WMMA),
    (
        ["sm_80", "sm_90"],
        ["f32.f16.f16.f32", "f32.bf16.bf16.f32", "fma.rn.f32", "fma.rn.f64", "s32.s8.s8.s32"],
    ),
];
const WMMA: [&str; 5] = [
    "v_wmma_f32_16x16x16_f16",
    "v_wmma_f32_16x16x16_bf16",
    "fmac_f32",
    "v_fma_f64",
    "v_wmma_i32_16x16x16_iu8",
];

#[test]
fn each_chip_uses_its_instruction() {
    let types = [("f16", "f16"), ("bf16", "f32"), ("f32", "f32"), ("f64", "f64"), ("i8", "i32")];
    INSTRUCTIONS.par_iter().for_each(|(names, instructions)| {
        for (name, ((operand, sum), instruction)) in
            names.iter().flat_map(|name| types.iter().zip(instructions).map(move |case| (name, case)))
        {
            let graph = graph(&format!(
                "product(a: {operand}[4096, 512], b: {operand}[512, 4096]) {{ a as {sum} @ b as {sum} }}"
            ));
            let text =
                String::from_utf8(emit(&graph, target(name), &Options::default(), Stage::Asm).unwrap())
                    .unwrap();
            assert!(text.contains(instruction), "{name} has no {instruction} for {operand}");
            assert!(
                !text.contains("scratch_store") && !text.contains("buffer_store"),
                "{name} spills for {operand}"
            );
        }
    });
}

#[test]
fn no_form_spills() {
    let functions = [
        "ragged(a: bf16[12, 509, 67], b: bf16[12, 67, 509]) { a @ b }",
        "mlp(x: f16[rows, 768], w: f16[768, 3072], b: f16[3072]) { gelu(x @ w + b) }",
        "turned(a: f16[1024, 2048], b: f16[2048, 1024], c: f32[2048, 2048]) { gelu(a.T as f32 @ b.T as f32 + c) }",
        "both_turned(a: bf16[1024, 2048], b: bf16[1024, 2048]) { a.T @ b }",
        "one_row(x: bf16[1, 8192], a: bf16[8192, 8192], b: bf16[8192, 8192]) { (x @ a) @ b.T }",
        "few_rows(x: f32[7, 4096], a: f32[4096, 4096], b: f32[4096, 4096]) { ((x @ a) * (x @ b)) @ a.T }",
        "any_size(a: f32[m, k], b: f32[n, k]) { a @ b.T }",
        "long(a: f16[4096, 28672], b: f16[28672, 4096]) { a @ b }",
        "long_sums(a: bf16[65536, 2048], b: bf16[65536, 4096]) { a.T as f32 @ b as f32 }",
        "any_depth(a: bf16[m, k], b: bf16[k, n]) { a @ b }",
        "any_length(q: bf16[16, n, 64], k: bf16[16, n, 64], v: bf16[16, n, 64]) { softmax(q @ k.mT * 0.125) @ v }",
        "long_causal(q: f16[8, 32768, 128], k: f16[8, 32768, 128], v: f16[8, 32768, 128]) { attention(q, k, v, causal = true) }",
        "gated(x: bf16[2048, 512], gate: bf16[512, 4096], up: bf16[512, 4096]) { silu(x @ gate) * (x @ up) }",
        "grouped(x: f16[8, 576], q: f16[576, 576], k: f16[192, 576], v: f16[192, 576]) { (x @ q.T, x @ k.T, x @ v.T) }",
        "windows(x: f16[64, 28, 28, 128], weight k: f16[128, 128, 3, 3]) { relu(conv(x.permute(0, 3, 1, 2), k, padding = 1)) }",
        "any_image(x: bf16[n, h, w, 96], weight k: bf16[48, 96, 5, 5]) { conv(x.permute(0, 3, 1, 2), k, padding = 2).permute(0, 2, 3, 1) }",
        "phases(x: f16[64, 28, 28, 128], weight k: f16[128, 64, 4, 4]) { conv_transpose(x.permute(0, 3, 1, 2), k, stride = 2, padding = 1) }",
        "small(a: f64[n, 8, 24], b: f64[n, 24, 12]) { a @ b }",
        "attend(q: bf16[16, 2048, 64], k: bf16[16, 2048, 64], v: bf16[16, 2048, 64]) { softmax(q @ k.mT * 0.125) @ v }",
        "causal(q: f16[8, 999, 128], k: f16[8, 999, 128], v: f16[8, 999, 128]) { attention(q, k, v, causal = true) }",
        "wide_heads(q: f16[16, 2048, 256], k: f16[8, 2048, 256], v: f16[8, 2048, 256]) { attention(q, k, v, causal = true) }",
        "grouped_decoding(q: bf16[b, 32, 1, 128], k: bf16[b, 8, n, 128], v: bf16[b, 8, n, 128]) { attention(q, k, v) }",
        "added_mask(q: f16[64, n, 128], k: f16[64, n, 128], v: f16[64, n, 128], mask: f16[n, n]) { softmax(q @ k.mT * 0.125 + mask) @ v }",
    ];
    let cases = Vec::from_iter(
        functions
            .iter()
            .flat_map(|function| INSTRUCTIONS[..5].iter().map(move |(names, _)| (function, names[0]))),
    );
    let faults = cases.par_iter().flat_map_iter(|(function, name)| {
        let faults = faults_of(&graph(function), target(name));
        faults.into_iter().map(|fault| format!("{}: {fault}", function.split('(').next().unwrap()))
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}
