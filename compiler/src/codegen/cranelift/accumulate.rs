//! Lets a loop's multiply-adds accumulate in place on x86.
//!
//! Cranelift has only the forms of the instruction that overwrite a factor (`vfmadd132` and `vfmadd213`), so
//! each costs a copy, and a GEMM spills its sums. The form that overwrites the addend (`vfmadd231`)
//! has the same operands and encoding but for one byte. So the addend is handed to Cranelift as the first
//! factor, and that byte is set afterwards. Source locations say where each instruction went.

use std::collections::HashSet;

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::{Function, Inst, Opcode, SourceLoc, Value};

/// Rotates the operands of the vector multiply-adds that add to a carried value, and gives their number.
/// Every multiply-add gets a location of its own, which is odd if it was rotated. The function must not be
/// optimised afterwards.
pub(super) fn rotate_operands(function: &mut Function) -> usize {
    let layout = &function.layout;
    let all = layout.blocks().flat_map(|block| layout.block_insts(block));
    let multiply_adds: Vec<Inst> =
        all.filter(|&inst| function.dfg.insts[inst].opcode() == Opcode::Fma).collect();
    function.srclocs.clear();
    let mut rotated = HashSet::new();
    for (number, &instruction) in multiply_adds.iter().enumerate() {
        let dfg = &function.dfg;
        let source = |value: Value| dfg.value_def(value).inst();
        let [a, b, addend] = [0, 1, 2].map(|position| dfg.inst_args(instruction)[position]);
        // Cranelift would fold a negation into the opcode, and an addend that is a load into the operands.
        let is_negated =
            [a, b].into_iter().filter_map(source).any(|inst| dfg.insts[inst].opcode() == Opcode::Fneg);
        let is_carried = source(addend).is_none_or(|inst| rotated.contains(&inst));
        let rotates = is_carried && !is_negated && dfg.value_type(addend).is_vector();
        if rotates {
            function.dfg.inst_args_mut(instruction).rotate_right(1);
            rotated.insert(instruction);
        }
        function.set_srcloc(instruction, SourceLoc::new(2 * number as u32 + u32::from(rotates)));
    }
    rotated.len()
}

/// Gives the rotated instructions their opcode, in the code and in its text.
pub(super) fn set_opcodes(code: &mut CompiledCode, rotated: usize) -> Result<(), String> {
    let located = code.buffer.get_srclocs_sorted().iter().filter(|range| !range.loc.is_default());
    let multiply_adds: Vec<(usize, bool)> =
        located.map(|range| (range.start as usize, range.loc.bits() % 2 == 1)).collect();
    let mut changed = 0;
    for &(start, _) in multiply_adds.iter().filter(|(_, is_rotated)| *is_rotated) {
        // A three-byte VEX prefix, then the opcode (Intel's manual, volume 2, VFMADD132PS).
        if let [0xc4, _, _, opcode @ (0x98 | 0xa8), ..] = &mut code.buffer.data_mut()[start..] {
            *opcode = 0xb8;
            changed += 1;
        }
    }
    if let Some(text) = &mut code.vcode {
        let mut multiply_adds = multiply_adds.iter();
        let correct = |line: &str| {
            let is_multiply_add = line.contains("vfm") || line.contains("vfnm");
            match is_multiply_add && multiply_adds.next().is_some_and(|&(_, is_rotated)| is_rotated) {
                true => line.replace("vfmadd132", "vfmadd231").replace("vfmadd213", "vfmadd231"),
                false => line.into(),
            }
        };
        *text = text.split_inclusive('\n').map(correct).collect();
    }
    match changed == rotated {
        true => Ok(()),
        false => Err(format!("found {changed} of {rotated} multiply-adds in Cranelift's code")),
    }
}
