//! Facts about the kernels that the schedules write.

use wavefuse_compiler::{Options, RuleSet, Stage};
use wavefuse_ir::Target;

use crate::emit;

fn kernels(source: &str, target: &str) -> String {
    emit(source, target, Stage::Kernels).split_once("\nkernel ").unwrap().1.into()
}

#[test]
fn a_row_that_fits_is_read_once_in_whole_vectors() {
    for target in ["gfx942", "gfx1152", "sm_90"] {
        let text = kernels("pub fn f(x: bf16[rows, 32768]) { softmax(x) }", target);
        assert!(text.contains("lanes 512") && !text.contains("loop"), "{target}: {text}");
        assert_eq!(text.matches("load buffer").count(), 8, "{target}");
        assert_eq!(text.matches("bf16x8 = load buffer").count(), 8, "{target}");
        // With NVIDIA's fewer registers, two workgroups fit only if they work out the exponentials twice.
        assert_eq!(text.matches("exp2").count(), if target == "sm_90" { 16 } else { 8 }, "{target}");
    }
}

#[test]
fn shuffles_follow_the_wave_width() {
    let source = "pub fn f(x: f32[rows, 4096]) { sum(x, 1) }";
    let has_mask_32 = |target| {
        kernels(source, target).lines().any(|line| line.contains("shuffle") && line.ends_with(" 32"))
    };
    assert_eq!([has_mask_32("gfx942"), has_mask_32("gfx1152")], [true, false]);
}

#[test]
fn offsets_are_wide_only_where_they_must_be() {
    let offset_type = |side: i64| {
        let text = kernels(&format!("pub fn f(x: i8[{side}, {side}]) {{ x.T + 1 }}"), "gfx942");
        let offset = text.split_once("load buffer0[").unwrap().1.split([']', ' ']).next().unwrap();
        text.split_once(&format!(" {offset}: ")).unwrap().1[..3].to_string()
    };
    assert_eq!([offset_type(1024), offset_type(46352)], ["u32", "i64"]);
}

#[test]
fn a_gemm_is_tiled_in_shared_memory_and_blocked_in_registers() {
    let text = kernels("pub fn f(a: f32[4096, 4096], b: f32[4096, 4096]) { a @ b }", "gfx1032");
    let (_, inner_loop) = text.split_once("barrier").unwrap();
    let (inner_loop, _) = inner_loop.split_once("barrier").unwrap();
    let (shared_loads, multiply_adds) =
        (inner_loop.matches("x4 = load shared").count(), inner_loop.matches("= multiply_add").count());
    assert!(
        shared_loads > 0 && multiply_adds >= 16 * shared_loads,
        "{shared_loads} loads for {multiply_adds}"
    );
    assert_eq!(text.matches("= buffer_load").count(), text.matches("32x4 = buffer_load").count());
    assert!(text.contains("= buffer_load") && !text.contains("= load buffer"));
}

#[test]
fn neighbours_share_their_loads_and_their_sums() {
    let body = "for _ in 0..3 { u = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]; } u";
    let text = kernels(&format!("pub fn f(mut u: f32[3006, 2006]) {{ {body} }}"), "gfx942");
    let text = text.split("\nkernel ").next().unwrap();
    let points = 4 * text.matches("store ").count();
    // A point by itself has 16 loads, and 14 sums of four.
    assert!(text.matches("load buffer").count() < 2 * points, "{text}");
    assert!(text.matches("f32 = add").count() < 20 * points, "{text}");
    let any_size = kernels(&format!("pub fn f(mut u: f32[n, m]) {{ {body} }}"), "sm_90");
    assert!(any_size.contains("f32x2 = load buffer"), "{any_size}");
}

#[test]
fn a_depthwise_convolution_shares_its_windows_in_either_layout() {
    let layer = "conv(x, k, padding = 1, groups = 96)";
    let around = format!("let x = x.permute(0, 3, 1, 2); {layer}.permute(0, 2, 3, 1)");
    for (shape, body) in [("64, 96, 56, 56", layer), ("64, 56, 56, 96", &around)] {
        let text =
            kernels(&format!("pub fn f(x: f16[{shape}], weight k: f16[96, 1, 3, 3]) {{ {body} }}"), "gfx942");
        let kernel = text.split("\nkernel ").find(|kernel| kernel.contains("multiply_add")).unwrap();
        // Each point is one chain of a multiplication and eight multiply-adds.
        let points = kernel.matches("multiply_add").count() / 8;
        assert!(points >= 8 && kernel.matches("load buffer").count() <= 2 * points, "{kernel}");
        assert!(!kernel.contains("f32 = add"), "{kernel}");
    }
}

#[test]
fn only_lines_that_split_sectors_are_copied_through_the_cache() {
    for (depth, is_cached) in [(72, true), (80, false)] {
        let source = format!("pub fn f(x: f16[65536, {depth}], w: f16[64, {depth}]) {{ x @ w.T }}");
        assert_eq!(emit(&source, "sm_90", Stage::Kernels).contains("bytes 16 cached"), is_cached);
    }
}

#[test]
fn a_roll_is_no_stencil() {
    let rolled = |axis: usize| {
        let skipped = ".., ".repeat(axis);
        format!("let x = concat([x[{skipped}3..], x[{skipped}..3]], {axis});")
    };
    let text =
        kernels(&format!("pub fn f(x: f16[64, 56, 56, 96]) {{ {} {} x }}", rolled(1), rolled(2)), "sm_90");
    assert!(!text.contains("\nkernel ") && text.contains("if "), "{text}");
}

#[test]
fn a_transpose_reads_and_writes_whole_vectors() {
    let text = kernels("pub fn f(x: f16[64, 200, 96]) { x.mT }", "sm_90");
    // One kernel goes through shared memory, and its rival through registers.
    for kernel in text.split("\nkernel ") {
        let loads = kernel.matches("load buffer").count();
        assert!(loads > 0 && kernel.matches("f16x8 = load buffer").count() == loads, "{kernel}");
        assert!(kernel.matches("store buffer").count() <= loads, "{kernel}");
    }
}

#[test]
fn statistics_take_one_pass_unless_the_rules_are_exact() {
    for function in ["variance(x, 1)", "logsumexp(x, 1)", "take_along_axis(log_softmax(x), i, 1)"] {
        let graph =
            crate::graph(&format!("pub fn f(x: f32[65536, 131072], i: i32[65536, 1]) {{ {function} }}"));
        let sweeps = |rules| {
            let (target, options) =
                (Target::named("gfx942").unwrap(), Options { rules, ..Options::default() });
            let text = wavefuse_compiler::emit(&graph, target, &options, Stage::Kernels).unwrap();
            String::from_utf8(text).unwrap().matches("loop ").count()
        };
        assert_eq!([RuleSet::Reassociate, RuleSet::Exact].map(sweeps), [1, 2], "{function}");
    }
}

#[test]
fn the_rows_of_a_tiny_axis_share_their_work() {
    let body = "let d = p[None] - p[:, None]; (d * ((d * d).sum(-1, keepdims = true) + 1).rsqrt()).sum(1)";
    let text = kernels(&format!("pub fn f(p: f32[16384, 3]) {{ {body} }}"), "gfx942");
    assert_eq!(3 * text.matches("rsqrt").count(), text.matches("store buffer").count(), "{text}");
}

#[test]
fn padded_views_share_their_divisions_by_a_symbol() {
    let divisions = |shifts: usize| {
        let shifted = (1..=shifts).map(|by| format!("pad(x, ({by}, 0), axis = 2)[.., .., ..1000]"));
        let body = format!("let x = permute(x, [1, 0, 2]); max({}, 2)", Vec::from_iter(shifted).join(" + "));
        kernels(&format!("pub fn f(x: f32[m, n, 1000]) {{ {body} }}"), "cpu").matches("= div").count()
    };
    assert_eq!(divisions(3), divisions(1));
}

#[test]
fn a_reduction_over_many_padded_views_is_not_unrolled() {
    let loads = |shifts: usize| {
        let shifted = (1..=shifts).map(|by| format!("pad(x, [[{by}, 0], [0, 0]])[..rows]"));
        let sum = Vec::from_iter(shifted).join(" + ");
        let text = kernels(&format!("pub fn f(x: f32[rows, 100000]) {{ max({sum}, 1) }}"), "gfx942");
        text.split("\nkernel ").map(|kernel| kernel.matches("load buffer0").count()).max().unwrap() / shifts
    };
    assert!(loads(16) < loads(2), "{} and {} loads of each view", loads(16), loads(2));
}
