//! The float mode, output modifiers, and behaviour that differs between families.

use emulator_test_support::{FAMILIES, run_on_registers};

/// The first lane's `v4` after the body, which starts with `inputs` in `v4` and on.
fn result(chip: &str, directives: &str, body: &str, inputs: &[u32]) -> u32 {
    let lanes = if chip.starts_with("gfx9") { 64 } else { 32 };
    let rows: Vec<_> = inputs.iter().map(|&input| vec![input; lanes as usize]).collect();
    run_on_registers(chip, lanes, directives, body, &rows)[0][0]
}

const LEAST_NORMAL: u32 = 0x0080_0000;

#[test]
fn the_descriptor_chooses_which_denormals_are_flushed() {
    let denormal = LEAST_NORMAL / 2;
    for (chip, _) in FAMILIES {
        for mode in 0..4 {
            let run =
                |body, input| result(chip, &format!(".amdhsa_float_denorm_mode_32 {mode}"), body, &[input]);
            let (keeps_input, keeps_output) = (mode & 1, mode >> 1);
            assert_eq!(run("v_mul_f32 v4, 2.0, v4", denormal), keeps_input * LEAST_NORMAL, "{chip}");
            assert_eq!(
                run("v_mul_f32 v4, -0.5, v4", LEAST_NORMAL),
                (1 << 31) + keeps_output * denormal,
                "{chip}"
            );
        }
    }
}

#[test]
fn halves_and_doubles_have_a_mode_of_their_own() {
    for mode in [0, 3] {
        let directives =
            format!(".amdhsa_float_denorm_mode_16_64 {mode}\n.amdhsa_float_denorm_mode_32 {}", 3 - mode);
        let run = |body| result("gfx1152", &directives, body, &[1, 0]);
        let kept = if mode == 3 { 2 } else { 0 };
        assert_eq!([run("v_add_f64 v[4:5], v[4:5], v[4:5]"), run("v_pk_add_f16 v4, v4, v4")], [kept; 2]);
        assert_eq!([run("v_add_f32 v4, v4, v4"), run("s_add_f32 s2, 1, 1\nv_mov_b32 v4, s2")], [2 - kept; 2]);
    }
}

#[test]
fn a_kernel_can_change_its_mode() {
    let flushing = ".amdhsa_float_denorm_mode_32 0";
    assert_eq!(result("gfx1032", flushing, "s_denorm_mode 15\nv_add_f32 v4, v4, v4", &[1]), 2);
    assert_eq!(
        result(
            "gfx90c",
            flushing,
            "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 3\nv_add_f32 v4, v4, v4",
            &[1]
        ),
        2
    );
    assert_eq!(
        result("gfx90c", flushing, "s_getreg_b32 s2, hwreg(HW_REG_MODE, 4, 4)\nv_mov_b32 v4, s2", &[1]),
        12
    );
}

#[test]
fn approximations_flush_in_every_mode() {
    let run = |body, input: f32| {
        f32::from_bits(result("gfx942", ".amdhsa_float_denorm_mode_32 3", body, &[input.to_bits()]))
    };
    assert_eq!([run("v_exp_f32 v4, v4", -3.0), run("v_exp_f32 v4, v4", -127.0)], [0.125, 0.0]);
    assert_eq!([run("v_log_f32 v4, v4", 8.0), run("v_log_f32 v4, v4", 1e-40)], [3.0, f32::NEG_INFINITY]);
    assert_eq!([run("v_rcp_f32 v4, v4", 4.0), run("v_rcp_f32 v4, v4", f32::MAX)], [0.25, 0.0]);
    assert_eq!([run("v_rsq_f32 v4, v4", 16.0), run("v_rsq_f32 v4, v4", 1e-40)], [0.25, f32::INFINITY]);
    assert_eq!([run("v_sin_f32 v4, v4", 0.75), run("v_cos_f32 v4, v4", 2.5)], [-1.0, -1.0]);
}

#[test]
fn output_modifiers_scale_and_clamp() {
    let run = |directives, body, input: f32| {
        f32::from_bits(result("gfx1032", directives, body, &[input.to_bits()]))
    };
    let clamp = |input| run("", "v_max_f32 v4, v4, v4 clamp", input);
    assert_eq!([-2.0, 0.25, 7.0, f32::NAN].map(clamp), [0.0, 0.25, 1.0, 0.0]);
    // The scale is ignored in IEEE mode.
    let scale = |directives| run(directives, "v_add_f32 v4, -|v4|, 1.0 mul:4", 3.0);
    assert_eq!([".amdhsa_ieee_mode 0", ".amdhsa_ieee_mode 1"].map(scale), [-8.0, -2.0]);
}

#[test]
fn only_ieee_mode_lets_a_signalling_nan_win_a_maximum() {
    let run = |chip, directives| result(chip, directives, "v_max_f32 v4, 1.0, v4", &[0x7f80_0001]);
    assert_eq!(run("gfx1152", ".amdhsa_ieee_mode 1"), 0x7fc0_0001);
    assert_eq!([run("gfx1152", ".amdhsa_ieee_mode 0"), run("gfx1201", "")], [1f32.to_bits(); 2]);
}

#[test]
fn a_half_result_clears_the_upper_half_only_on_gfx9() {
    let run = |chip, body| result(chip, "", body, &[0xabcd_3c00]);
    assert_eq!(run("gfx90c", "v_add_f16 v4, v4, v4"), 0x4000);
    assert_eq!(
        [run("gfx90c", "v_fma_f16 v4, v4, v4, v4"), run("gfx1032", "v_add_f16 v4, v4, v4")],
        [0xabcd_4000; 2]
    );
}
