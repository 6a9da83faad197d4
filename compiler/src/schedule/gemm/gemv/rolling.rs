//! A GEMV's main loop with *rolling* loads, where the target has [buffer loads](crate::schedule::buffer_load).
//!
//! A step has several *turns*, each for one vector of the depth. As soon as a turn has been multiplied, its registers are
//! loaded anew for the next step. So a lane always has about a step's loads in flight, and widens one turn at a time.

use std::collections::BTreeSet;

use wavefuse_ir::Expr;

use super::terms::Terms;
use crate::formula::{DEPTH, Formula, FormulaId};
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::buffer_load::Uniform;
use crate::schedule::gemm::loader::prefetch::packed;
use crate::schedule::index::{element_of, extent_for};

pub struct Rolling<'t> {
    terms: &'t Terms<'t>,
    /// What a turn loads: a read under the operands, at one of the lane's points.
    loads: Vec<(FormulaId, usize)>,
    /// The axis along which vectors run, and their elements.
    vectors: (usize, i64),
    /// Whether the operands are the loads themselves, whose zeros past the depth then need no select.
    is_masked: bool,
}

impl<'t> Rolling<'t> {
    /// There is such a loop if buffer loads can bring all that changes along the depth.
    pub fn of(writer: &mut Writer<'_>, terms: &'t Terms<'t>) -> Option<Self> {
        writer.code.target().has_buffer_loads().then_some(())?;
        let (entries, [long_width, depth_width]) = (&writer.fused.entries, terms.widths);
        let vectors =
            if terms.config.is_along_depth { (DEPTH, depth_width) } else { (terms.config.long, long_width) };
        let operands = BTreeSet::from_iter(terms.gemms.iter().flat_map(|gemm| gemm.operands));
        let (mut pending, mut loads) = (operands.clone(), Vec::new());
        while let Some(id) = pending.pop_last() {
            match &entries[id].formula {
                Formula::Reduce(..) | Formula::Index(_) => {}
                _ if !entries[id].uses(DEPTH) => {}
                formula @ (Formula::Map(..) | Formula::MultiplyAdd(_)) => pending.extend(formula.operands()),
                _ if writer.is_buffer_load(id, vectors) => {
                    let mut seen = Vec::new();
                    for (number, at) in terms.points.iter().enumerate() {
                        let key = writer.key(id, at);
                        if !seen.contains(&key) {
                            seen.push(key);
                            loads.push((id, number));
                        }
                    }
                }
                _ => return None,
            }
        }
        let is_masked = operands.iter().all(|operand| loads.iter().any(|(id, _)| id == operand));
        Some(Self { terms, loads, vectors, is_masked })
    }

    fn load_turn(&self, writer: &mut Writer<'_>, step: &Expr, turn: i64) -> Vec<Value> {
        let points = self.terms.points_at(&self.terms.vector(step, turn));
        let uniform = Uniform { variables: step.clone(), exists: None };
        let load = |&(id, point): &(FormulaId, usize)| {
            let start = Vec::from_iter(points[point].iter().map(|coordinate| element_of(coordinate, 0)));
            let load = writer.buffer_load_of(id, self.vectors, &start, (&[DEPTH], &uniform));
            let stored = writer.buffer_load(&load, &uniform);
            packed(writer, stored)
        };
        self.loads.iter().map(load).collect()
    }

    /// Starts all loads of a step.
    pub fn load_step(&self, writer: &mut Writer<'_>, step: &Expr) -> Vec<Value> {
        let mut loaded = Vec::new();
        for turn in 0..self.terms.config.unroll {
            loaded.extend(self.load_turn(writer, step, turn));
            // Loads are waited for in order, so they must start in the order of their turns.
            writer.code.push(Statement::Boundary);
        }
        loaded
    }

    /// Adds a step, whose loads are given, to the `sums`. Also gives the next step's loads, if it `has_next`.
    pub fn add_step(
        &self,
        writer: &mut Writer<'_>,
        step: &Expr,
        loaded: &[Value],
        mut sums: Vec<Value>,
        has_next: bool,
    ) -> (Vec<Value>, Vec<Value>) {
        let (mut loaded, mut next) = (loaded.iter(), Vec::new());
        for turn in 0..self.terms.config.unroll {
            let (vector, exists) = self.terms.position(writer, step, turn);
            let points = self.terms.points_at(&vector);
            for (&(id, point), &words) in self.loads.iter().zip(&mut loaded) {
                let stored = writer.code.bitcast(words, writer.fused.entries[id].dtype);
                let value = writer.code.widen(stored);
                writer.remember(id, &points[point], value);
            }
            self.terms.add(writer, &[(vector, exists.filter(|_| !self.is_masked))], &mut sums);
            writer.code.push(Statement::Boundary);
            if has_next {
                next.extend(self.load_turn(writer, &(step + 1), turn));
                writer.code.push(Statement::Boundary);
            }
        }
        (sums, next)
    }

    /// Adds so many `steps`, from number `first` on, to sums that are `zeros`. The last step stands after the loop, as it
    /// loads nothing.
    pub fn add_steps(
        &self,
        writer: &mut Writer<'_>,
        first: &Expr,
        steps: &Expr,
        zeros: Vec<Value>,
    ) -> Vec<Value> {
        writer.repeat(&steps.minimum(1), zeros, |writer, _, zeros| {
            let (count, loaded) = (zeros.len(), self.load_step(writer, first));
            let mut sums = writer.repeat(&(steps - 1), [zeros, loaded].concat(), |writer, step, mut sums| {
                let loaded = sums.split_off(count);
                let (sums, next) = self.add_step(writer, &(first + step), &loaded, sums, true);
                [sums, next].concat()
            });
            let loaded = sums.split_off(count);
            let last = writer.named(&(steps - 1), &extent_for(steps));
            self.add_step(writer, &(first + last), &loaded, sums, false).0
        })
    }
}
