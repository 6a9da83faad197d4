//! Sibling GEMMs may differ in their columns, as Q does from K and V when heads are grouped. The domain
//! then has the columns of the widest, and the GEMMs and outputs of each width are worked out apart.

use std::borrow::Cow;

use wavefuse_ir::{Expr, Scalar};

use super::{BATCH, COLUMN, Entry, Formula, Fused, ROW, Write, position_or_push};

impl Fused {
    /// The columns of an output of a GEMM.
    fn columns_of(&self, write: &Write) -> Expr {
        write.ty.elements() / (&self.extents[BATCH] * &self.extents[ROW])
    }

    /// Whether an output is this domain's to write, and not that of a sibling of another width.
    pub fn owns(&self, write: &Write) -> bool {
        // A GEMM that is cropped has no siblings.
        !self.crop.is_empty()
            || write.ty.elements() == &self.extents[BATCH] * &self.extents[ROW] * &self.extents[COLUMN]
    }

    /// The group as its GEMMs of each width see it. Buffers and formulas keep their numbers, but the
    /// formulas of the others are constants.
    pub fn by_width(&self) -> Cow<'_, [Fused]> {
        if self.writes.iter().all(|write| self.owns(write)) {
            return Cow::Borrowed(std::slice::from_ref(self));
        }
        let mut widths = Vec::new();
        for write in &self.writes {
            position_or_push(&mut widths, self.columns_of(write));
        }
        let part = |width: Expr| {
            let mut part = self.clone();
            part.extents[COLUMN] = width;
            let mut is_used = vec![false; self.entries.len()];
            for write in self.writes.iter().filter(|write| part.owns(write)) {
                is_used[write.value] = true;
            }
            for (id, entry) in part.entries.iter_mut().enumerate().rev() {
                if is_used[id] {
                    for operand in entry.formula.operands() {
                        is_used[operand] = true;
                    }
                } else {
                    let formula = Formula::Constant(Scalar::zero(entry.dtype));
                    *entry = Entry { formula, dtype: entry.dtype, variables: 0, level: 0 };
                }
            }
            part
        };
        Cow::Owned(widths.into_iter().map(part).collect())
    }
}
