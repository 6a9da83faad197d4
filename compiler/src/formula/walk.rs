//! Walks formulas as often as code is written for them, and estimates how many instructions that takes.

use wavefuse_ir::MapOp;

use super::{Entry, Formula, FormulaId, Fused};

impl Fused {
    /// Calls `visit` for each formula that is evaluated on the way to `roots`, as often as code is written
    /// for it: what stands inside a padded view or a gather is written again there. It does not enter a
    /// contraction or its repair, and stops early when `visit` gives false.
    pub fn walk(&self, roots: &[FormulaId], visit: &mut impl FnMut(&Entry) -> bool) -> bool {
        let mut is_seen = vec![false; self.entries.len()];
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut is_seen[id], true) {
                continue;
            }
            let entry = &self.entries[id];
            let goes_on = visit(entry)
                && match entry.formula {
                    Formula::Padded { inside, .. } => self.walk(&[inside], visit),
                    Formula::Gather { index, source, .. } => {
                        pending.push(index);
                        self.walk(&[source], visit)
                    }
                    Formula::Contract { .. } => true,
                    Formula::Repaired { sum, .. } => {
                        pending.push(sum);
                        true
                    }
                    _ => {
                        pending.extend(entry.formula.operands());
                        true
                    }
                };
            if !goes_on {
                return false;
            }
        }
        true
    }

    /// The formulas of the outputs.
    pub fn roots(&self) -> Vec<FormulaId> {
        self.writes.iter().map(|write| write.value).collect()
    }

    /// About how many instructions it takes to evaluate `roots` once.
    pub fn instructions(&self, roots: &[FormulaId]) -> usize {
        let mut total = 0;
        self.walk(roots, &mut |entry| {
            total += entry.instructions();
            true
        });
        total
    }
}

impl Entry {
    /// About how many instructions one element of it takes, apart from its operands.
    pub fn instructions(&self) -> usize {
        use MapOp::*;
        let slowdown = if self.dtype.bytes() == 8 { 3 } else { 1 };
        match &self.formula {
            Formula::Constant(_) | Formula::Contract { .. } => 0,
            Formula::Map(Pow | Sin | Cos | Rem, _) => 60 * slowdown,
            Formula::Map(Exp | Expm1 | Log | Log1p | Atan | Tanh | Erf, _) => 15 * slowdown,
            Formula::Map(Div | Sqrt | Rsqrt, _) => 8 * slowdown,
            Formula::Gather { .. } | Formula::Line(_) => 6,
            Formula::Load { .. } | Formula::Padded { .. } | Formula::Repaired { .. } => 2,
            Formula::Index(_) | Formula::Map(..) | Formula::MultiplyAdd(_) => 1,
            Formula::Reduce(..) | Formula::ColumnTotal(..) => 1,
        }
    }
}
