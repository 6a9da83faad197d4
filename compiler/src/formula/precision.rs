//! Finds the exponentials of a softmax whose results are rounded to 16 bits, which need no more than 17.

use wavefuse_ir::{DType, MapOp, ReduceOp};

use super::statistics::log_softmax_steps;
use super::{Formula, Fused};

impl Fused {
    /// Whether every f32 exponential is summed, and reaches the outputs only through that sum, multiplications,
    /// divisions, the last steps of a `log_softmax` and a rounding to 16 bits. None of these magnifies a relative error.
    /// It is all or none, as one
    /// node may be several formulas at other indices, which must agree.
    pub fn has_coarse_exponentials(&self) -> bool {
        let is_exponential = |id: usize| {
            matches!(self.entries[id].formula, Formula::Map(MapOp::Exp, _))
                && self.entries[id].dtype == DType::F32
        };
        let [mut is_summed, mut must_be_precise] = [0; 2].map(|_| vec![false; self.entries.len()]);
        for root in self.roots() {
            must_be_precise[root] = true;
        }
        let mut is_harmless = vec![false; self.entries.len()];
        for (steps, exponential) in (0..self.entries.len()).filter_map(|id| log_softmax_steps(self, id)) {
            is_summed[exponential] = true;
            for step in steps {
                is_harmless[step] = true;
            }
        }
        for (id, entry) in self.entries.iter().enumerate().rev() {
            let operands_must_be_precise = match entry.formula {
                _ if is_harmless[id] => must_be_precise[id],
                Formula::Map(MapOp::Cast(DType::F16 | DType::BF16), _) => false,
                Formula::Map(MapOp::Mul | MapOp::Div, _) => must_be_precise[id],
                Formula::Reduce(ReduceOp::Sum, source) if is_exponential(source) => {
                    is_summed[source] = true;
                    must_be_precise[id]
                }
                _ => true,
            };
            for operand in entry.formula.operands() {
                must_be_precise[operand] |= operands_must_be_precise;
            }
        }
        let mut exponentials = (0..self.entries.len()).filter(|&id| is_exponential(id));
        self.permissions.coarse_softmax && exponentials.all(|id| is_summed[id] && !must_be_precise[id])
    }
}
