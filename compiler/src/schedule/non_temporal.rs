//! Chooses the non-temporal loads, which ask a GPU's cache not to keep their data: those of large tensors that a
//! kernel reads just once.

use wavefuse_ir::index::element_count;

use super::Writer;
use crate::formula::{COLUMN, Entry, Formula, FormulaId};

/// The kernel before a reduction may have left its operand in the cache, and the next may read it again. So
/// its loads are non-temporal only if it would not fit there anyway.
const MIN_REDUCED_BYTES: i64 = 64 << 20;
/// A GEMM's large operand is usually a weight, which the model's others push out before it is read again.
const MIN_OPERAND_BYTES: i64 = 16 << 20;

impl Writer<'_> {
    /// Marks each large tensor of which a one-pass reduction reads every element once.
    pub fn mark_large_reads_non_temporal(&mut self) {
        let points = element_count(&self.fused.extents);
        for (number, ty) in self.fused.reads.iter().enumerate() {
            let is_load = |entry: &&Entry| {
                entry.uses(COLUMN) && matches!(entry.formula, Formula::Load { read, .. } if read == number)
            };
            let is_large = points.high() >= MIN_REDUCED_BYTES / ty.dtype.bytes() as i64;
            if is_large && ty.elements() == points && self.fused.entries.iter().filter(is_load).count() == 1 {
                self.code.stream(number);
            }
        }
    }

    /// Marks an operand that a GEMM reads once, if it is a large tensor.
    pub fn mark_operand_non_temporal(&mut self, operand: FormulaId) {
        if let Formula::Load { read, .. } = self.fused.entries[operand].formula
            && self.fused.reads[read].bytes().low() >= MIN_OPERAND_BYTES
        {
            self.code.stream(read);
        }
    }
}
