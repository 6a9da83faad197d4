//! Chooses the reads that ask a GPU's cache not to keep them: large tensors that a kernel reads just once.

use wavefuse_ir::index::element_count;

use super::Writer;
use crate::formula::{COLUMN, Entry, Formula, FormulaId};

/// The kernel before a reduction may have left its operand in the cache, and the next may read it again. So
/// that is streamed only where it would not fit anyway.
const MIN_SWEPT_BYTES: i64 = 64 << 20;
/// A product's large operand is usually a weight, which the model's others push out before it is read again.
const MIN_OPERAND_BYTES: i64 = 16 << 20;

impl Writer<'_> {
    /// Streams each large tensor of which one sweep over the rows reads every element once.
    pub fn stream_large_reads(&mut self) {
        let points = element_count(&self.fused.extents);
        for (number, ty) in self.fused.reads.iter().enumerate() {
            let is_load = |entry: &&Entry| {
                entry.uses(COLUMN) && matches!(entry.formula, Formula::Load { read, .. } if read == number)
            };
            let is_large = points.high() >= MIN_SWEPT_BYTES / ty.dtype.bytes() as i64;
            if is_large && ty.elements() == points && self.fused.entries.iter().filter(is_load).count() == 1 {
                self.code.stream(number);
            }
        }
    }

    /// Streams an operand that a product reads once, if it is a large tensor.
    pub fn stream_operand(&mut self, operand: FormulaId) {
        if let Formula::Load { read, .. } = self.fused.entries[operand].formula
            && self.fused.reads[read].bytes().low() >= MIN_OPERAND_BYTES
        {
            self.code.stream(read);
        }
    }
}
