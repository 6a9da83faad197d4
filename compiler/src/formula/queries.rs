//! What fusion and the schedules ask of a group's formulas: its contractions, its reductions, and which of its reads
//! an output may overwrite.

use wavefuse_ir::{Expr, MapOp, TensorType};

use super::{COLUMN, DEPTH, Domain, Entry, Formula, FormulaId, Fused, IndexWidth, ROW, Write};

impl Fused {
    /// The operands of each contraction over the depth, and its own formula.
    pub fn contractions(&self) -> impl Iterator<Item = [FormulaId; 3]> {
        self.entries.iter().enumerate().filter_map(|(id, entry)| match entry.formula {
            Formula::Contract { left, right } if !entry.uses(DEPTH) => Some([left, right, id]),
            _ => None,
        })
    }

    /// The operands of every contraction, an attention's scores included.
    pub fn operands_of_contractions(&self) -> impl Iterator<Item = FormulaId> {
        let contractions =
            self.entries.iter().filter(|entry| matches!(entry.formula, Formula::Contract { .. }));
        contractions.flat_map(|entry| entry.formula.operands())
    }

    /// The first of [`Self::contractions`], if the domain has one.
    pub fn contraction(&self) -> Option<[FormulaId; 3]> {
        self.contractions().next()
    }

    /// A contraction's operands, without a cast of both to the type in which they are summed anyway.
    pub fn narrowed(&self, operands: [FormulaId; 2]) -> [FormulaId; 2] {
        let dtype = |id: FormulaId| self.entries[id].dtype;
        match operands.map(|id| &self.entries[id].formula) {
            [Formula::Map(MapOp::Cast(to), left), Formula::Map(MapOp::Cast(_), right)]
                if dtype(left[0]) == dtype(right[0]) && dtype(left[0]).widened() == *to =>
            {
                [left[0], right[0]]
            }
            _ => operands,
        }
    }

    /// Whether its kernels only serve sizes that are too large for 32-bit indices. Few runs have those and every
    /// compile pays for them, so a schedule should write few and small kernels.
    pub fn is_fallback(&self) -> bool {
        self.index_width == IndexWidth::Fallback
    }

    pub fn has_one_row(&self) -> bool {
        self.extents[ROW].as_constant() == Some(1)
    }

    /// Whether a reduction is evaluated on the way to `roots`, outside any contraction.
    pub fn reduces(&self, roots: &[FormulaId]) -> bool {
        !self.walk(roots, &mut |entry| !matches!(entry.formula, Formula::Reduce(..)))
    }

    /// Whether it reduces along both axes.
    pub fn has_column_totals(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.formula, Formula::ColumnTotal(..)))
    }

    /// Whether an output follows from a [`Formula::ColumnTotal`], and so has one element for each column.
    pub fn is_column_total(&self, write: &Write) -> bool {
        !self.walk(&[write.value], &mut |entry| !matches!(entry.formula, Formula::ColumnTotal(..)))
    }

    /// Whether it is a GEMV whose prologue holds reductions, such as a norm's.
    pub fn has_statistics(&self) -> bool {
        self.domain == Domain::Contract && self.reduces(&Vec::from_iter(self.operands_of_contractions()))
    }

    /// The read that a scatter can update in place: its output starts as a plain copy of that read, and neither its
    /// indices nor its updates load from it.
    pub fn updated_read(&self) -> Option<usize> {
        let Domain::Scatter { index, update, .. } = self.domain else { return None };
        let Write { ty, offset: position, value, .. } = &self.writes[0];
        let Formula::Load { read, offset } = &self.entries[*value].formula else { return None };
        let is_other =
            &mut |entry: &Entry| !matches!(entry.formula, Formula::Load { read: own, .. } if own == *read);
        let is_whole = offset == position && self.reads[*read].elements() == ty.elements();
        (is_whole && self.walk(&[index, update], is_other)).then_some(*read)
    }

    /// Each read and write of a map or a reduction that have the same size, where the read is only loaded at the
    /// position that is being written. The two can be the same memory, if no position is written twice.
    pub fn element_wise_pairs(&self) -> Vec<(usize, usize)> {
        let is_written_after_loads = |write: &Write| match self.domain {
            Domain::Map => true,
            // An output that waits for a reduction is written when the last reduction of its row is done. Any other may
            // be written in the first sweep over the row, so that must be the only one.
            Domain::Reduce => {
                let waits = |write: &Write| !write.is_per_row && self.entries[write.value].level > 0;
                let sweeps_once =
                    self.entries.iter().all(|entry| entry.level <= 1) && !self.writes.iter().any(waits);
                // Outputs in different orders are written one after the other, and the later may load its operands again.
                let has_one_order =
                    self.writes.iter().all(|other| other.is_per_row || other.offset == write.offset);
                (waits(write) || sweeps_once)
                    && has_one_order
                    && write.offset.uses_variable(COLUMN as u32)
                    && !self.has_column_totals()
            }
            _ => false,
        };
        let mut pairs = Vec::new();
        for (number, write) in
            self.writes.iter().enumerate().filter(|(_, write)| is_written_after_loads(write))
        {
            let mut is_paired = Vec::from_iter(
                self.reads
                    .iter()
                    .map(|ty| ty.dtype == write.ty.dtype && ty.elements() == write.ty.elements()),
            );
            for entry in &self.entries {
                if let Formula::Load { read, offset } = &entry.formula {
                    is_paired[*read] &= *offset == write.offset;
                }
            }
            pairs.extend((0..self.reads.len()).filter(|&read| is_paired[read]).map(|read| (read, number)));
        }
        pairs
    }

    /// The operand of the domain's scan or sort, and its own formula.
    pub fn line(&self) -> [FormulaId; 2] {
        let line = self.entries.iter().enumerate().find_map(|(id, entry)| match entry.formula {
            Formula::Line(source) => Some([source, id]),
            _ => None,
        });
        line.expect("the domain has a scan or sort")
    }

    /// The buffer and offset of each load that depends on all of `variables`.
    pub fn loads_using<'a>(
        &'a self,
        variables: &'a [usize],
    ) -> impl Iterator<Item = (&'a TensorType, &'a Expr)> {
        self.entries.iter().filter_map(move |entry| match &entry.formula {
            Formula::Load { read, offset } if variables.iter().all(|&variable| entry.uses(variable)) => {
                Some((&self.reads[*read], offset))
            }
            _ => None,
        })
    }
}
