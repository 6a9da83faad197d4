//! Which tensors are stored with their channels last, and which are copied for that.

use wavefuse_compiler::Stage;

use crate::emit;

/// The shape of each GEMM's result.
fn gemms(source: &str) -> Vec<String> {
    let optimized = emit(source, "cpu", Stage::Optimized);
    let shape = |line: &str| Some(line.split_once("] = contract")?.0.split_once('[')?.1.to_string());
    optimized.lines().filter_map(shape).collect()
}

/// The groups of each run.
fn groups(source: &str) -> usize {
    let kernels = emit(source, "cpu", Stage::Kernels);
    kernels.lines().filter(|line| line.starts_with("group ") && !line.contains("at load")).count()
}

#[test]
fn only_the_last_convolution_has_its_channels_first() {
    for (batch, role) in [("1", "weight"), ("b", "weight"), ("b", "")] {
        let source = format!(
            "pub fn f(x: f32[{batch}, 8, 30, 20], {role} k: f32[8, 8, 3, 3], {role} g: f32[8]) {{
                conv(relu(batch_norm(conv(x, k, padding = 1), g, g)), k, padding = 1)
            }}"
        );
        assert_eq!(gemms(&source), [format!("{batch}, 600, 8"), format!("{batch}, 8, 600")]);
    }
}

#[test]
fn an_image_with_its_channels_last_is_never_copied() {
    let layers = [
        "relu(conv(y, k, g, padding = 1))",
        "conv(y, k[.., .., ..1, ..1], g)",
        "silu(conv(y, k[.., ..1], g, padding = 1, groups = 16))",
        "max_pool(y, 3, stride = 2, padding = 1)",
        "avg_pool(y, 2)",
        "group_norm(y, 4, g, g)",
    ];
    for layer in layers {
        let source = format!(
            "pub fn f(x: f32[8, 30, 20, 16], weight k: f32[16, 16, 3, 3], weight g: f32[16]) {{
                let y = x.permute(0, 3, 1, 2);
                ({layer}).permute(0, 2, 3, 1)
            }}"
        );
        assert_eq!(groups(&source), 1, "{layer}");
    }
}

#[test]
fn the_layout_lasts_through_the_layers_between_convolutions() {
    let layers = [
        "concat([y[.., 8..], relu(y[.., ..8])], 1)",
        "resize(y, [24, 20])",
        r#"pad(y, (1, 1), axis = 2, mode = "reflect")"#,
        "y * sigmoid(conv(mean(y, [2, 3], keepdims = true), k[.., .., ..1, ..1]))",
        "y.reshape(2, 2, 8, 12, 10).transpose(1, 2).reshape(2, 16, 12, 10)",
        "concat([y, y, y, y], 1).reshape(2, 16, 2, 2, 12, 10).permute(0, 1, 4, 2, 5, 3).reshape(2, 16, 24, 20)",
    ];
    for layer in layers {
        let source = format!(
            "pub fn f(x: f32[2, 16, 12, 10], weight k: f32[16, 16, 3, 3]) {{
                let y = conv(x, k, padding = 1);
                conv(tanh({layer}), k)
            }}"
        );
        let optimized = emit(&source, "cpu", Stage::Optimized);
        assert!(optimized.contains(", 16] = tanh"), "{optimized}");
    }
}

#[test]
fn only_a_matrix_instruction_joins_small_groups() {
    let source = "pub fn f(x: f16[2, 9, 9, 64], weight k: f16[64, 4, 3, 3]) {
        conv(x.permute(0, 3, 1, 2), k, groups = 16).permute(0, 2, 3, 1)
    }";
    assert!(emit(source, "gfx1152", Stage::Optimized).contains("f32[2, 2, 49, 32] = contract"));
    assert!(emit(source, "gfx90c", Stage::Optimized).contains("f32[16, 2, 49, 4] = contract"));
}

#[test]
fn a_photograph_gets_a_fourth_channel() {
    let source = "pub fn f(x: f16[4, 3, 64, 64], k: f16[32, 3, 7, 7]) { conv(x, k, padding = 3) }";
    let optimized = emit(source, "cpu", Stage::Optimized);
    assert!(optimized.contains("f16[4, 64, 64, 4] = mul") && optimized.contains("f16[32, 196] = mul"));
    assert_eq!(groups(source), 3);
}
