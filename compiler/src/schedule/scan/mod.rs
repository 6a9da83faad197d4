//! The scan schedule goes along each row, and carries the total so far. A [GPU](gpu) does so a [tile] at a time, and
//! a [CPU](cpu) four elements at a time.
//!
//! When a few very long rows would leave the device idle, each is split among workgroups: one launch leaves
//! the total of every part in scratch memory, and the next starts each part from those before it
//! (reduce-then-scan). The order of the operations depends on the sizes alone, so every run gives the same result.

mod choice;
mod cpu;
mod gpu;
mod team;
mod tile;

use wavefuse_ir::{Expr, ReduceOp, Target, TensorType};

use super::accumulator::Accumulator;
use super::{Launch, Schedule, Writer};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::Value;

/// The values of the [`Accumulator`] for some elements.
type Partial = Vec<Value>;

pub fn schedule(fused: &Fused, target: &'static Target, op: ReduceOp) -> Schedule {
    let accumulator = Accumulator::new(op, fused.entries[fused.line()[0]].dtype);
    match target.has_lanes() {
        true => choice::schedule(fused, target, accumulator),
        false => cpu::schedule(fused, target, accumulator),
    }
}

/// How each row is split.
struct Parts {
    count: Expr,
    /// The columns in each part.
    span: Expr,
    /// For each of the accumulator's values: its total, by row and part.
    totals: Vec<TensorType>,
}

impl Parts {
    /// At most the `wanted` parts, each a multiple of so many columns.
    fn new(fused: &Fused, accumulator: Accumulator, multiple: i64, wanted: &Expr) -> Self {
        let columns = &fused.extents[COLUMN];
        let span = columns.div_ceil(multiple).div_ceil(wanted).maximum(1) * multiple;
        let count = columns.div_ceil(&span).minimum(wanted.high());
        let total = TensorType::new(accumulator.dtype, [&fused.extents[ROW], &count]);
        Self { count, span, totals: vec![total; accumulator.ops().len()] }
    }

    /// The launch that adds up each part, and then the one that scans it.
    fn schedule(&self, launches: [Launch; 2]) -> Schedule {
        Schedule::Launches { launches: launches.into(), scratch: self.totals.clone() }
    }

    fn load(&self, writer: &mut Writer<'_>, row: &Expr, part: &Expr) -> Partial {
        let offset = row * &self.count + part;
        (0..self.totals.len()).map(|number| writer.load(writer.scratch(number), &offset)).collect()
    }

    fn store(&self, writer: &mut Writer<'_>, row: &Expr, part: &Expr, total: &[Value]) {
        for (number, &value) in total.iter().enumerate() {
            writer.store(writer.scratch(number), &(row * &self.count + part), value);
        }
    }
}

/// `then` where the condition holds or there is none, and `otherwise` elsewhere.
fn select(writer: &mut Writer<'_>, condition: Option<Value>, then: Partial, otherwise: &[Value]) -> Partial {
    let Some(condition) = condition else { return then };
    let pairs = then.into_iter().zip(otherwise);
    pairs.map(|(then, &otherwise)| writer.code.select(condition, then, otherwise)).collect()
}
