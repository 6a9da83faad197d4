//! Facts about the kernels that the schedules write.

use wavefuse_compiler::Stage;

use crate::emit;

fn kernels(source: &str, target: &str) -> String {
    emit(source, target, Stage::Kernels).split_once("\nkernel ").unwrap().1.into()
}

#[test]
fn a_row_that_fits_is_read_once_in_whole_vectors() {
    for target in ["gfx942", "gfx1152", "sm_90"] {
        let text = kernels("pub fn f(x: bf16[rows, 32768]) { softmax(x) }", target);
        assert!(text.contains("lanes 1024") && !text.contains("loop"), "{target}: {text}");
        assert_eq!(text.matches("load buffer").count(), 4, "{target}");
        assert_eq!(text.matches("bf16x8 = load buffer").count(), 4, "{target}");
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
fn a_product_is_tiled_in_shared_memory_and_blocked_in_registers() {
    let text = kernels("pub fn f(a: f32[4096, 4096], b: f32[4096, 4096]) { a @ b }", "gfx942");
    let (shared_loads, multiply_adds) =
        (text.matches("x4 = load shared").count(), text.matches("x4 = multiply_add").count());
    assert!(
        shared_loads > 0 && multiply_adds >= 4 * shared_loads,
        "{shared_loads} loads for {multiply_adds}"
    );
    assert_eq!(text.matches("load buffer").count(), text.matches("f32x4 = load buffer").count());
}
