//! MFMA, WMMA and dot products.
//!
//! Each case states its layout from the lane's side: which k, or which row, an item of a lane holds. The
//! emulator has it from the element's side.

use half::{bf16, f16};

use emulator_test_support::{Random, run_on_registers};

#[derive(Clone, Copy)]
enum Element {
    F64,
    F32,
    F16,
    Bf16,
    Integer(usize),
}

use Element::*;

impl Element {
    fn encode(self, value: i32) -> (u64, usize) {
        match self {
            F64 => (f64::from(value).to_bits(), 64),
            F32 => ((value as f32).to_bits().into(), 32),
            F16 => (f16::from_f32(value as f32).to_bits().into(), 16),
            Bf16 => (bf16::from_f32(value as f32).to_bits().into(), 16),
            Integer(bits) => (value as u64 & ((1 << bits) - 1), bits),
        }
    }

    /// The registers in which each lane has `items` values.
    fn registers(self, lanes: usize, items: usize, value: impl Fn(usize, usize) -> i32) -> Vec<Vec<u32>> {
        let size = self.encode(0).1;
        let mut rows = vec![vec![0; lanes]; items * size / 32];
        for (lane, item) in (0..lanes).flat_map(|lane| (0..items).map(move |item| (lane, item))) {
            let bits = self.encode(value(lane, item)).0 << (item * size % 32);
            (0..size.div_ceil(32))
                .for_each(|word| rows[item * size / 32 + word][lane] |= (bits >> (32 * word)) as u32);
        }
        rows
    }
}

/// Items in each lane, and a function of lane and item.
type Layout = (usize, fn(usize, usize) -> usize);

/// A's row and the column of B and D are the lane's number modulo the side.
fn check(chip: &str, lanes: usize, instruction: &str, [input, output]: [Element; 2], k: Layout, row: Layout) {
    let (mnemonic, modifiers) = instruction.split_once(' ').unwrap_or((instruction, ""));
    let side = if mnemonic.contains("32x32") { 32 } else { 16 };
    let depth = 1 + (0..lanes).map(|lane| k.1(lane, k.0 - 1)).max().unwrap();
    let mut random = Random(3);
    let [a, b, c] = [(); 3].map(|()| [[(); 64]; 64].map(|row| row.map(|()| random.below(7) as i32 - 3)));
    let d = |i: usize, j: usize| c[i][j] + (0..depth).map(|k| a[i][k] * b[k][j]).sum::<i32>();

    let operands = [
        output.registers(lanes, row.0, |lane, item| c[row.1(lane, item)][lane % side]),
        input.registers(lanes, k.0, |lane, item| a[lane % side][k.1(lane, item)]),
        input.registers(lanes, k.0, |lane, item| b[k.1(lane, item)][lane % side]),
    ];
    let mut next = 4;
    let [sums, left, right] = operands.each_ref().map(|rows| {
        next += rows.len();
        format!("v[{}:{}]", next - rows.len(), next - 1)
    });
    let body = format!("{mnemonic} {sums}, {left}, {right}, {sums} {modifiers}");
    let found = run_on_registers(chip, lanes as u32, "", &body, &operands.concat());
    let expected = output.registers(lanes, row.0, |lane, item| d(row.1(lane, item), lane % side));
    assert_eq!(found[..expected.len()], expected, "{chip}, {lanes} lanes: {body}");
}

#[test]
fn mfma_has_amds_layouts() {
    let fours: Layout = (4, |lane, item| 4 * (lane / 16) + item);
    let eights: Layout = (8, |lane, item| 8 * (lane / 16) + item);
    let ones: Layout = (1, |lane, _| lane / 16);
    let tall: Layout = (16, |lane, item| 8 * (item / 4) + 4 * (lane / 32) + item % 4);
    check("gfx942", 64, "v_mfma_f32_16x16x16_f16", [F16, F32], fours, fours);
    check("gfx942", 64, "v_mfma_f32_16x16x16_bf16", [Bf16, F32], fours, fours);
    check("gfx90a", 64, "v_mfma_f32_16x16x16bf16_1k", [Bf16, F32], fours, fours);
    check("gfx942", 64, "v_mfma_f32_32x32x8_f16", [F16, F32], (4, |lane, item| 4 * (lane / 32) + item), tall);
    check("gfx942", 64, "v_mfma_f32_16x16x4_f32", [F32, F32], ones, fours);
    check("gfx942", 64, "v_mfma_f32_32x32x2_f32", [F32, F32], (1, |lane, _| lane / 32), tall);
    check("gfx942", 64, "v_mfma_f64_16x16x4_f64", [F64, F64], ones, (4, |lane, item| 4 * item + lane / 16));
    check("gfx942", 64, "v_mfma_i32_16x16x32_i8", [Integer(8), Integer(32)], eights, fours);
    check("gfx950", 64, "v_mfma_f32_16x16x32_f16", [F16, F32], eights, fours);
}

#[test]
fn wmma_has_amds_layouts_on_gfx11() {
    let whole: Layout = (16, |_, item| item);
    let rows: Layout = (8, |lane, item| 2 * item + lane / 16);
    check("gfx1152", 32, "v_wmma_f32_16x16x16_f16", [F16, F32], whole, rows);
    check("gfx1152", 32, "v_wmma_f32_16x16x16_bf16", [Bf16, F32], whole, rows);
    check("gfx1152", 32, "v_wmma_i32_16x16x16_iu8 neg_lo:[1,1,0]", [Integer(8), Integer(32)], whole, rows);
    check(
        "gfx1152",
        64,
        "v_wmma_f32_16x16x16_f16",
        [F16, F32],
        whole,
        (4, |lane, item| 4 * item + lane / 16),
    );
}

#[test]
fn wmma_has_amds_layouts_on_gfx12() {
    let k: Layout = (8, |lane, item| 8 * (item / 4) + 4 * (lane / 16) + item % 4);
    let eights: Layout = (8, |lane, item| 8 * (lane / 16) + item);
    check("gfx1201", 32, "v_wmma_f32_16x16x16_f16", [F16, F32], k, eights);
    check("gfx1201", 32, "v_wmma_bf16_16x16x16_bf16", [Bf16, Bf16], k, eights);
    check("gfx1201", 32, "v_wmma_i32_16x16x16_iu4 neg_lo:[1,1,0]", [Integer(4), Integer(32)], eights, eights);
    let rows: Layout = (4, |lane, item| [0, 8, 4, 12][lane / 16] + item);
    check(
        "gfx1201",
        64,
        "v_wmma_f32_16x16x16_f16",
        [F16, F32],
        (4, |lane, item| 4 * (lane / 16) + item),
        rows,
    );
}

#[test]
fn accumulation_registers_are_apart_from_the_others() {
    // Every element of A is 2 and of B 3, so that every one of D is 4 * 6, plus C's 1.
    let body = "v_accvgpr_write_b32 a5, 1.0
        v_mfma_f32_16x16x4f32 a[4:7], v4, v5, a[4:7]
        v_accvgpr_read_b32 v4, a5";
    for chip in ["gfx908", "gfx90a"] {
        let row = |value: f32| vec![value.to_bits(); 64];
        assert_eq!(run_on_registers(chip, 64, "", body, &[row(2.0), row(3.0)]), [row(25.0), row(3.0)]);
    }
}

fn dot(chip: &str, instruction: &str, [a, b, c]: [u32; 3]) -> u32 {
    let lanes = if chip.starts_with("gfx9") { 64 } else { 32 };
    run_on_registers(chip, lanes, "", instruction, &[c, a, b].map(|word| vec![word; lanes as usize]))[0][0]
}

#[test]
fn float_dots_add_two_products() {
    // (2, -3) and (5, 7), as halves and as bf16.
    let (halves, brains) =
        ([0xc200_4000, 0x4700_4500, 0.5f32.to_bits()], [0xc040_4000, 0x40e0_40a0, 0.5f32.to_bits()]);
    let dot = |chip, instruction, words| f32::from_bits(dot(chip, instruction, words));
    assert_eq!(dot("gfx906", "v_dot2_f32_f16 v4, v5, v6, v4", halves), -10.5);
    assert_eq!(dot("gfx1032", "v_dot2c_f32_f16 v4, v5, v6", halves), -10.5);
    assert_eq!(dot("gfx1152", "v_dot2_f32_f16 v4, v5, v6, v4 neg_lo:[0,0,1] neg_hi:[1,0,0]", halves), 30.5);
    assert_eq!(dot("gfx1201", "v_dot2_f32_bf16 v4, v5, v6, v4", brains), -10.5);
}

#[test]
fn some_families_flush_denormals_in_dots() {
    let halves = |chip| dot(chip, "v_dot2_f32_f16 v4, v5, v6, v4", [2, 0x4000, 0]);
    assert_eq!(
        ["gfx942", "gfx1152", "gfx1201"].map(halves),
        [0, 2f32.powi(-22).to_bits(), 2f32.powi(-22).to_bits()]
    );
    let brains = |chip| dot(chip, "v_dot2_f32_bf16 v4, v5, v6, v4", [0x40, 0x4080, 0]);
    assert_eq!(["gfx1152", "gfx1201"].map(brains), [0, 2f32.powi(-125).to_bits()]);
}

#[test]
fn integer_dots_mind_signs_and_saturate() {
    // The bytes are (1, 2, 3, -1 or 255) and (10, 20, 30, 2).
    let words = |c: i32| [0xff03_0201, 0x021e_140a, c as u32];
    assert_eq!(dot("gfx906", "v_dot4_i32_i8 v4, v5, v6, v4", words(1000)), 1138);
    assert_eq!(dot("gfx1032", "v_dot4_u32_u8 v4, v5, v6, v4", words(1000)), 1650);
    assert_eq!(dot("gfx1152", "v_dot4_i32_iu8 v4, v5, v6, v4 neg_lo:[1,0,0]", words(1000)), 1138);
    assert_eq!(dot("gfx1152", "v_dot4_i32_iu8 v4, v5, v6, v4 neg_lo:[0,1,0]", words(1000)), 1650);
    assert_eq!(dot("gfx942", "v_dot4_i32_i8 v4, v5, v6, v4 clamp", words(i32::MAX - 1)), i32::MAX as u32);
    assert_eq!(dot("gfx942", "v_dot8_i32_i4 v4, v5, v6, v4", [0xf000_0002, 0x3000_0007, 0]), 11);
}
