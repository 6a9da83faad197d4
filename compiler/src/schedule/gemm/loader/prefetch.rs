//! The loads that bring an operand to registers a step ahead of its prologue.

use std::collections::BTreeSet;

use wavefuse_ir::{DType, Expr};

use super::source::WORD_BYTES;
use crate::formula::{Formula, FormulaId, Fused};
use crate::kernel::Value;
use crate::schedule::Writer;

/// One of an operand's [`leaves`].
#[derive(Clone, Copy)]
pub struct Leaf {
    pub formula: FormulaId,
    /// Whether it comes by a [buffer load](crate::schedule::buffer_load), and so is zeros past the operand's edges.
    pub is_buffer_load: bool,
}

/// One of an operand's [`leaves`] at a point, [`packed`].
pub fn load_leaf(writer: &mut Writer<'_>, leaf: FormulaId, at: &[Expr]) -> Value {
    let value = writer.value(leaf, at);
    let stored = writer.code.narrow(value, writer.fused.entries[leaf].dtype);
    packed(writer, stored)
}

/// Narrow elements as whole words, which LLVM moves without taking them apart.
pub fn packed(writer: &mut Writer<'_>, value: Value) -> Value {
    let ty = writer.code.type_of(value);
    let is_packable = ty.dtype.bytes() < WORD_BYTES && ty.bytes() >= WORD_BYTES && ty.dtype != DType::Bool;
    if is_packable { writer.code.bitcast(value, DType::U32) } else { value }
}

/// What to load a step ahead for an operand: the reads of memory under its formula. If those would take more than
/// twice the registers of the formula's own value, it is that value, and the prologue is applied at once.
pub fn leaves(fused: &Fused, formula: FormulaId) -> Vec<FormulaId> {
    let (mut pending, mut seen, mut leaves) = (vec![formula], BTreeSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        match &fused.entries[id].formula {
            Formula::Load { .. } | Formula::Padded { .. } | Formula::Gather { .. } => leaves.push(id),
            other => pending.extend(other.operands()),
        }
    }
    let bytes = |id: &FormulaId| fused.entries[*id].dtype.bytes();
    if leaves.iter().map(bytes).sum::<usize>() <= 2 * bytes(&formula) { leaves } else { vec![formula] }
}
