//! For how many cycles an instruction keeps its unit busy. These are peak rates, with no latency or stall.
//!
//! The rates of matrix instructions are those of ROCm/amd_matrix_instruction_calculator, and of CDNA 4's manual.

use super::{Context, Instruction};
use crate::chip::Family;
use crate::syntax::registers_in;

/// The part of a compute unit that executes an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Scalar arithmetic and loads, branches and waits.
    Scalar,
    Vector,
    Matrix,
    /// Global and scratch memory.
    Memory,
    Shared,
}

/// What the first-level cache and shared memory move in a cycle.
const MEMORY_BYTES_PER_CYCLE: u32 = 64;
const SHARED_BYTES_PER_CYCLE: u32 = 128;
/// These run at a quarter of the rate.
const SLOW: [&str; 12] = [
    "v_rcp",
    "v_rsq",
    "v_sqrt",
    "v_exp",
    "v_log",
    "v_sin",
    "v_cos",
    "v_mul_lo_u32",
    "v_mul_hi_u32",
    "v_mul_hi_i32",
    "v_mad_u64_u32",
    "v_mad_i64_i32",
];

#[derive(Clone, Copy)]
pub struct Issue {
    pub unit: Unit,
    pub cycles: u32,
}

impl Issue {
    pub(super) fn of(context: &Context, instruction: &Instruction) -> Issue {
        let text = &context.line.text;
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        let lanes = context.width.lanes() as u32;
        // Before RDNA a wave issues every fourth cycle, to a SIMD of 16 lanes. RDNA's SIMD has 32.
        let (slot, pass) = if context.is_from(Family::Gfx10) { (1, lanes / 32) } else { (4, 4) };
        let (unit, cycles) = match instruction {
            Instruction::Matrix(_) => {
                (Unit::Matrix, matrix_cycles(context, mnemonic, operands).unwrap_or(pass))
            }
            Instruction::Access(access) if mnemonic.starts_with("ds_") => {
                (Unit::Shared, pass.max(access.lane_bytes() * lanes / SHARED_BYTES_PER_CYCLE))
            }
            Instruction::Access(access) => {
                (Unit::Memory, pass.max(access.lane_bytes() * lanes / MEMORY_BYTES_PER_CYCLE))
            }
            _ if mnemonic.starts_with("ds_") => (Unit::Shared, pass),
            _ if mnemonic.starts_with("v_") => (Unit::Vector, pass * slowness(context, mnemonic)),
            _ => (Unit::Scalar, slot),
        };
        Issue { unit, cycles }
    }
}

fn slowness(context: &Context, mnemonic: &str) -> u32 {
    let for_doubles = match context.chip.isa {
        _ if !mnemonic.contains("f64") || context.chip.family == Family::Cdna => 1,
        "gfx906" | "gfx908" => 2,
        _ if context.is_from(Family::Gfx11) => 32,
        _ => 16,
    };
    let is_slow = SLOW.iter().any(|slow| mnemonic.starts_with(slow)) || mnemonic.starts_with("v_mad_co_");
    for_doubles * if is_slow { 4 } else { 1 }
}

fn matrix_cycles(context: &Context, mnemonic: &str, operands: &str) -> Option<u32> {
    // As in `v_mfma_f32_16x16x4f32` or `v_wmma_i32_16x16x16_iu8`.
    let (_, last) = mnemonic.rsplit_once('x')?;
    let (depth, input) = last.split_at(last.find(|character: char| !character.is_ascii_digit())?);
    let depth: u32 = depth.parse().ok()?;
    let has = |name: &str| input.contains(name);
    let (outputs, products_per_cycle) = match context.chip.family {
        Family::Gfx11 => (256, if has("iu4") { 256 } else { 128 }),
        Family::Gfx12 if has("iu4") => (256, 32 * depth),
        Family::Gfx12 => (256, if has("iu8") { 512 } else { 256 }),
        _ => {
            let words = registers_in(operands).next()?.1 as u32 * 64;
            let is_from_cdna3 = matches!(context.chip.isa, "gfx942" | "gfx950");
            let is_32_wide = mnemonic.contains("_32x32");
            // CDNA 4 doubles the rate of the instructions that it doubles in depth.
            let doubling =
                |usual_depth: u32| if depth << u32::from(is_32_wide) > usual_depth { 2 } else { 1 };
            // The instructions that multiply several blocks, such as `4x4x4_16b_f16`, have kept CDNA 2's rate.
            let has_blocks = has("b_");
            if has("f64") {
                let rate = if context.chip.isa == "gfx950" { 16 } else { 32 };
                (words / 2, if mnemonic.contains("_4x4") { rate / 2 } else { rate })
            } else if has("f32") {
                (words, 32)
            } else if is_from_cdna3 && has_blocks {
                (words, 128)
            } else if !is_from_cdna3 {
                (words, if has("bf16") && !has("1k") { 64 } else { 128 })
            } else {
                (words, if has("i8") { 512 * doubling(32) } else { 256 * doubling(16) })
            }
        }
    };
    Some(outputs * depth / products_per_cycle)
}
