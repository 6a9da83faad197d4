//! The loop over the depth: while one slab of each operand is multiplied, the next is on its way.
//!
//! It comes through registers into the other of two copies, or where the target can, straight into one of
//! up to four. Either way a step has one barrier.

use wavefuse_ir::Expr;

use super::source::{Operand, Source};
use super::unit::Unit;
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::index::extent_for;

const MAX_COPIES: i64 = 4;
/// This leaves room for as many workgroups as the registers do.
const SHARED_BYTES_PER_LANE: i64 = 768;

pub struct Pipeline {
    pub sources: Vec<Source>,
    is_direct: bool,
    copies: i64,
    /// Whether a step is short enough for its addresses to matter, and runs often enough to be worth more code.
    pub is_unrolled: bool,
}

impl Pipeline {
    /// If it `is_direct`, the target must copy asynchronously and the operands must be plain.
    pub fn new(
        writer: &mut Writer<'_>,
        operands: Vec<Operand>,
        unit: Unit,
        lanes: i64,
        is_direct: bool,
    ) -> Self {
        let elements: i64 = operands.iter().map(|operand| operand.lines.length * operand.depth.length).sum();
        let spare_bytes = (writer.code.spare_shared_bytes() as i64).min(SHARED_BYTES_PER_LANE * lanes);
        let copies = if is_direct {
            (spare_bytes / (elements * unit.dtype.bytes() as i64)).clamp(2, MAX_COPIES)
        } else {
            2
        };
        let sources = operands.into_iter().map(|operand| Source::new(writer, operand, unit, lanes, copies));
        Self { sources: sources.collect(), is_direct, copies, is_unrolled: false }
    }

    /// Writes `body` for each step, given its number, the copy that holds its slabs, and the values that
    /// the step before handed on.
    pub fn run(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        initial: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, [&Expr; 2], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        if self.is_direct {
            let ahead = self.copies - 1;
            for step in 0..ahead {
                self.copy(writer, &step.into(), steps);
                writer.code.push(Statement::AwaitCopies(ahead as u32 - 1));
            }
            return writer.repeat(steps, initial, |writer, step, carried| {
                writer.code.barrier();
                self.copy(writer, &(&step + ahead), steps);
                let carried = body(writer, [&step, &(&step % self.copies)], carried);
                writer.code.push(Statement::AwaitCopies(ahead as u32 - 1));
                carried
            });
        }
        let count = initial.len();
        let first = self.fetch(writer, &0.into(), steps, &[]);
        let advance = |writer: &mut Writer<'_>, step: Expr, copy: Expr, mut carried: Vec<Value>| {
            let fetched = carried.split_off(count);
            let mut unused = fetched.iter().copied();
            self.sources.iter().for_each(|source| source.put(writer, &step, &copy, &mut unused));
            // The reads take over the registers of the stores, and must start before the products.
            writer.code.push(Statement::Boundary);
            // A branch costs a short step more than reading the last slab twice does.
            let next = if self.is_unrolled { (&step + 1).minimum(steps - 1) } else { &step + 1 };
            let next = self.fetch(writer, &next, steps, &fetched);
            writer.code.push(Statement::Boundary);
            writer.code.barrier();
            [body(writer, [&step, &copy], carried), next].concat()
        };
        // With a round for both copies, every address in shared memory is worked out before the loop.
        let per_round = if self.is_unrolled && steps.is_multiple_of(self.copies) { self.copies } else { 1 };
        let mut carried =
            writer.repeat(&(steps / per_round), [initial, first].concat(), |writer, round, carried| {
                let steps = (0..per_round).map(|step| &round * per_round + step);
                steps
                    .fold(carried, |carried, step| advance(writer, step.clone(), step % self.copies, carried))
            });
        carried.truncate(count);
        carried
    }

    fn copy(&self, writer: &mut Writer<'_>, step: &Expr, steps: &Expr) {
        let exists = writer.is_below(step, steps);
        writer.when(exists, |writer| {
            let bounded = bounded(writer, step, steps);
            self.sources.iter().for_each(|source| source.copy(writer, &bounded, &(step % self.copies)));
        });
    }

    /// What the sources read for a step. If there is no such step it is `otherwise`, or zeros if that is empty.
    fn fetch(&self, writer: &mut Writer<'_>, step: &Expr, steps: &Expr, otherwise: &[Value]) -> Vec<Value> {
        let read = |writer: &mut Writer<'_>| {
            let step = bounded(writer, step, steps);
            Vec::from_iter(self.sources.iter().flat_map(|source| source.fetch(writer, &step)))
        };
        let Some(exists) = writer.is_below(step, steps) else { return read(writer) };
        writer.code.begin_if();
        let fetched = read(writer);
        match otherwise {
            [] => writer.code.end_if_or_zeros(exists, &fetched),
            _ => writer
                .code
                .end_if(exists, &Vec::from_iter(fetched.into_iter().zip(otherwise.iter().copied()))),
        }
    }
}

/// `step` as a variable that is known to be below `steps`, which spares the slab's own checks.
fn bounded(writer: &mut Writer<'_>, step: &Expr, steps: &Expr) -> Expr {
    if step.as_constant().is_some_and(|_| step.is_below(steps)) {
        return step.clone();
    }
    writer.named(step, &extent_for(steps))
}
