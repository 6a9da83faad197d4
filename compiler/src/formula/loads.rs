//! Finds the loads that a schedule may start ahead of the work that needs them.

use std::collections::BTreeSet;

use super::{Formula, FormulaId, Fused};

impl Fused {
    /// The loads that `roots` make at their own point, whatever the data. Only element-wise work lies between.
    pub fn sure_loads(&self, roots: &[FormulaId]) -> Vec<FormulaId> {
        let (mut pending, mut loads) = (BTreeSet::from_iter(roots.iter().copied()), Vec::new());
        while let Some(id) = pending.pop_last() {
            match &self.entries[id].formula {
                Formula::Load { .. } => loads.push(id),
                formula @ (Formula::Map(..) | Formula::MultiplyAdd(_)) => pending.extend(formula.operands()),
                _ => {}
            }
        }
        loads
    }
}
