//! Tells which groups have the same formulas but for their order and their sizes, and gives one the order of another.
//!
//! The graph orders the operands of `a + b` by age, and the tracer follows that order. A constant or a mask that
//! several layers use is older than all but the first of them, so equal layers are traced in different orders. They
//! would then have different kernels, which each take time to compile and to tune.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use wavefuse_ir::Scalar;

use super::{Entry, Formula, FormulaId, Fused, position_or_push};

/// A group's formulas without sizes or constants, in an order that their structure decides.
#[derive(PartialEq, Eq, Hash)]
pub struct Outline {
    entries: Vec<Entry>,
    roots: Vec<usize>,
    reads: usize,
}

/// Which of a group's formulas and reads stands at each place of its [`Outline`].
pub struct Numbering {
    formulas: Vec<FormulaId>,
    reads: Vec<usize>,
}

impl Fused {
    pub fn outline(&self) -> (Outline, Numbering) {
        let mut entries = self.blank_entries();

        // The walk starts at the outputs. Formulas that those do not need come last.
        let mut places = vec![None; entries.len()];
        let mut formulas = Vec::new();
        let mut pending = Vec::from_iter((0..entries.len()).chain(self.roots()));
        while let Some(id) = pending.pop() {
            if places[id].is_none() {
                places[id] = Some(formulas.len());
                formulas.push(id);
                pending.extend(entries[id].formula.operands());
            }
        }

        let place = |id: FormulaId| places[id].expect("the walk has met every formula");
        let mut reads = Vec::new();
        for &id in &formulas {
            for operand in entries[id].formula.operands_mut() {
                *operand = place(*operand);
            }
            if let Formula::Load { read, .. } = &mut entries[id].formula {
                *read = position_or_push(&mut reads, *read);
            }
        }
        for read in 0..self.reads.len() {
            position_or_push(&mut reads, read);
        }
        let outline = Outline {
            entries: formulas.iter().map(|&id| entries[id].clone()).collect(),
            roots: self.roots().into_iter().map(place).collect(),
            reads: reads.len(),
        };
        (outline, Numbering { formulas, reads })
    }

    /// The entries without sizes or constants, with operands that commute in the order of their structures' digests.
    fn blank_entries(&self) -> Vec<Entry> {
        let (mut entries, mut digests) = (self.entries.clone(), Vec::<u64>::new());
        for entry in &mut entries {
            entry.formula.expressions_mut().fill(0.into());
            match &mut entry.formula {
                Formula::Constant(value) => *value = Scalar::zero(entry.dtype),
                Formula::Map(op, operands) if op.commutes() => operands.sort_by_key(|&id| digests[id]),
                Formula::MultiplyAdd([factors @ .., _]) => factors.sort_by_key(|&id| digests[id]),
                _ => {}
            }
            // The numbers of its operands and of its read depend on the order, so they have no part in the digest.
            let mut structure = entry.clone();
            for operand in structure.formula.operands_mut() {
                *operand = digests[*operand] as usize;
            }
            if let Formula::Load { read, .. } = &mut structure.formula {
                *read = 0;
            }
            digests.push(FxBuildHasher.hash_one(structure));
        }
        entries
    }

    /// Puts the formulas, their operands and the reads into the order that `model` has, whose outline is the same.
    /// It gives each read's earlier number.
    pub fn take_order(&mut self, own: &Numbering, model: &Fused, of_model: &Numbering) -> Vec<usize> {
        let mut entries = self.entries.clone();
        for (&from, &to) in own.formulas.iter().zip(&of_model.formulas) {
            let (entry, like) = (&mut entries[to], &model.entries[to].formula);
            entry.clone_from(&self.entries[from]);
            for (operand, id) in entry.formula.operands_mut().into_iter().zip(like.operands()) {
                *operand = id;
            }
            if let (Formula::Load { read, .. }, Formula::Load { read: number, .. }) =
                (&mut entry.formula, like)
            {
                *read = *number;
            }
        }
        self.entries = entries;
        for (write, like) in self.writes.iter_mut().zip(&model.writes) {
            write.value = like.value;
        }
        let mut earlier = vec![0; self.reads.len()];
        for (&from, &to) in own.reads.iter().zip(&of_model.reads) {
            earlier[to] = from;
        }
        self.reads = earlier.iter().map(|&from| self.reads[from].clone()).collect();
        earlier
    }
}
