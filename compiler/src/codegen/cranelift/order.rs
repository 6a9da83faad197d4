//! Puts the instructions of each block back in the order of the kernel.
//!
//! Cranelift's optimiser leaves loads where they were, and computes everything else as late as it can. A loop
//! of multiply-adds then loads all of its operands first, and spills them. The translation numbers arithmetic
//! through its source location, and this module sorts by that number. What has no number goes just before its
//! first use.

use std::collections::HashMap;

use cranelift_codegen::ir::{Function, Inst};

pub(super) fn restore(function: &mut Function) {
    for block in function.layout.blocks().collect::<Vec<_>>() {
        let mut instructions: Vec<Inst> = function.layout.block_insts(block).collect();
        let Some(terminator) = instructions.pop() else { continue };
        // No rank is above that of an instruction which must follow, so a stable sort keeps the meaning.
        let mut ranks: HashMap<Inst, u32> = HashMap::new();
        let (mut next_store, mut next_access) = (u32::MAX, u32::MAX);
        for &instruction in instructions.iter().rev() {
            let own = function.srcloc(instruction).bits();
            let mut rank = ranks.get(&instruction).map_or(own, |&users| own.min(users));
            let opcode = function.dfg.insts[instruction].opcode();
            if opcode.can_store() {
                rank = rank.min(next_access);
                (next_store, next_access) = (rank, rank);
            } else if opcode.can_load() {
                rank = rank.min(next_store);
                next_access = next_access.min(rank);
            }
            ranks.insert(instruction, rank);
            for &operand in function.dfg.inst_args(instruction) {
                if let Some(source) = function.dfg.value_def(operand).inst() {
                    ranks.entry(source).and_modify(|users| *users = rank.min(*users)).or_insert(rank);
                }
            }
        }
        instructions.sort_by_key(|instruction| ranks[instruction]);
        for instruction in instructions {
            function.layout.remove_inst(instruction);
            function.layout.insert_inst(instruction, terminator);
        }
    }
}
