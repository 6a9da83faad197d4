//! How much work neighbouring points of a domain have in common, and so what a lane saves by taking several.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use rustc_hash::{FxHashSet, FxHasher};
use wavefuse_ir::Expr;
use wavefuse_ir::index::Atom;

use super::{Entry, Formula, Fused};

/// What stands for every symbol in a sample. It is large enough for any block of points to fit.
const SAMPLE_SIZE: i64 = 1024;
/// A larger block costs registers, so it must save at least one instruction in this many.
const LEAST_SAVING: usize = 20;

/// The value of an expression at a point, with every symbol at [`SAMPLE_SIZE`].
pub fn sample(expr: &Expr, point: &[i64]) -> i64 {
    expr.evaluate_with(&|leaf| match leaf {
        Atom::Variable(id, _) => point.get(*id as usize).copied().unwrap_or(0),
        _ => SAMPLE_SIZE,
    })
}

/// The numbers by which some expressions divide `position` to take it apart, the least first.
pub fn divisors(mut pending: Vec<Expr>, position: &Expr) -> Vec<Expr> {
    let mut found = Vec::new();
    while let Some(expr) = pending.pop() {
        for atom in expr.terms().iter().flat_map(|term| &term.atoms) {
            match atom {
                Atom::Div(a, divisor) | Atom::Mod(a, divisor) if a == position => found.push(divisor.clone()),
                // A digit in the middle ends where the next begins, even if nothing uses that one.
                Atom::Mod(a, extent) if matches!(a.as_atom(), Some(Atom::Div(x, _)) if x == position) => {
                    let unit = a.as_atom().and_then(Atom::operands).expect("it is a quotient")[1];
                    found.extend([unit.clone(), unit * extent]);
                }
                Atom::Div(a, _) | Atom::Mod(a, _) => pending.push(a.clone()),
                Atom::Min(a, b) | Atom::Max(a, b) => pending.extend([a.clone(), b.clone()]),
                Atom::Symbol(_) | Atom::Variable(..) => {}
            }
        }
    }
    found.sort_by_key(|divisor| sample(divisor, &[]));
    found.dedup();
    found
}

impl Fused {
    /// The numbers by which loads divide a variable to take it apart: the strides of the axes that it covers.
    pub fn strides_within(&self, variable: usize) -> Vec<Expr> {
        let offsets = Vec::from_iter(self.loads_using(&[variable]).map(|(_, offset)| offset.clone()));
        divisors(offsets, &Expr::variable(variable as u32, &self.extents[variable]))
    }

    /// About how many instructions the `counted` formulas take at all the points, if equal values are worked
    /// out once.
    pub fn shared_instructions(&self, points: &[Vec<i64>], counted: impl Fn(&Entry) -> bool) -> usize {
        // This is value numbering: formulas with the same operator and the same parts get the same number. A hash
        // serves as the number, as a rare collision only spoils an estimate.
        let operands = Vec::from_iter(self.entries.iter().map(|entry| entry.formula.operands()));
        let (mut seen, mut values, mut total) = (FxHashSet::default(), vec![0; self.entries.len()], 0);
        for point in points {
            for (id, entry) in self.entries.iter().enumerate() {
                let mut hasher = FxHasher::default();
                (discriminant(&entry.formula), entry.dtype).hash(&mut hasher);
                for &operand in &operands[id] {
                    hasher.write_u64(values[operand]);
                }
                match &entry.formula {
                    Formula::Map(op, _) => op.hash(&mut hasher),
                    Formula::MultiplyAdd(_) | Formula::Padded { .. } => {}
                    Formula::Index(value) => sample(value, point).hash(&mut hasher),
                    Formula::Load { read, offset } => (read, sample(offset, point)).hash(&mut hasher),
                    _ => id.hash(&mut hasher),
                }
                let number = hasher.finish();
                // In a patch, an element is padded alike for all taps that reach it, whichever margins they have.
                values[id] =
                    if let Formula::Padded { inside, .. } = entry.formula { values[inside] } else { number };
                total += if seen.insert(number) && counted(entry) { entry.instructions() } else { 0 };
            }
        }
        total
    }
}

/// The quotient, if it is proved to leave no remainder.
pub fn exact_quotient(dividend: &Expr, divisor: &Expr) -> Option<Expr> {
    Some(dividend / divisor).filter(|quotient| quotient * divisor == *dividend)
}

/// Every index of a block with these sides, the last axis fastest.
pub fn indices(sides: &[i64]) -> Vec<Vec<i64>> {
    sides.iter().fold(vec![Vec::new()], |indices, &side| {
        indices.iter().flat_map(|index| (0..side).map(move |at| [&index[..], &[at]].concat())).collect()
    })
}

/// Lengthens one side of a block after another, each time the one that leaves the fewest instructions for a
/// point, while that saves enough. `instructions` gives those of a whole block, if it is allowed.
pub fn grow(sides: Vec<i64>, instructions: impl Fn(&[i64]) -> Option<usize>) -> Vec<i64> {
    let Some(before) = instructions(&sides) else { return sides };
    // Where only every other point shares anything, as on a chessboard, doubling is not enough.
    let larger = [2, 4].into_iter().find_map(|factor| {
        let candidates = (0..sides.len()).rev().filter_map(|axis| {
            let mut larger = sides.clone();
            larger[axis] *= factor;
            Some((instructions(&larger)?, larger))
        });
        candidates
            .min_by_key(|(cost, _)| *cost)
            .filter(|(cost, _)| LEAST_SAVING * cost <= (LEAST_SAVING - 1) * factor as usize * before)
    });
    larger.map_or(sides, |(_, larger)| grow(larger, instructions))
}
