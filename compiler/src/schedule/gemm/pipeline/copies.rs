//! The asynchronous copies of a pipeline.
//!
//! Where the target has asynchronous copies (NVIDIA's `cp.async`), an operand without a prologue goes straight to one
//! of up to four stages, whichever way the other operand takes. With three:
//!
//! ```text
//!                      before                   step 0                  step 1
//! memory → stage       copy 0, copy 1, wait 0   | copy 2        wait 1  | copy 3        wait 2
//! stage → MMAs                                  |        mul 0          |        mul 1
//! ```

use wavefuse_ir::{DType, Expr};

use super::{Pipeline, bounded};
use crate::kernel::{Binary, Comparison, Statement, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::loader::AsyncCopy;

impl Pipeline {
    /// Writes a loop in which the fragments are double-buffered too, as a pipeline that [`Self::only_copies`] has
    /// the registers for. A step has so many `rounds`. `read` gives the fragments of a stage and a round, and
    /// `multiply` adds their products to the sums.
    ///
    /// Each round reads the next one's fragments before it multiplies its own, so the barrier stands before a step's
    /// last round. The copies are spread over the earlier rounds, where the MMAs hide them.
    pub fn run_reading_ahead(
        &self,
        writer: &mut Writer<'_>,
        (steps, rounds): (&Expr, i64),
        sums: Vec<Value>,
        read: impl Fn(&mut Writer<'_>, &Expr, &Expr) -> Vec<Value>,
        multiply: impl Fn(&mut Writer<'_>, &[Value], &mut [Value]),
    ) -> Vec<Value> {
        let (sum_count, ahead) = (sums.len(), self.steps_ahead(steps));
        self.fill(writer, steps);
        writer.code.barrier();
        // The stages are counted along, which is cheaper than a remainder by three.
        let stages = [0, ahead % self.stages].map(|stage| writer.code.integer(DType::I32, stage));
        let initial = [sums, stages.into(), read(writer, &0.into(), &0.into())].concat();
        let mut sums = writer.repeat(steps, initial, |writer, step, mut sums| {
            let mut fragments = sums.split_off(sum_count + stages.len());
            let counters = sums.split_off(sum_count);
            let next_counters = Vec::from_iter(counters.iter().map(|&stage| self.stage_after(writer, stage)));
            let [stage, free_stage, next_stage] =
                [counters[0], counters[1], next_counters[0]].map(|it| writer.bind(it, &self.stages.into()));
            let (copies, exists) = self.copies(writer, [&(&step + ahead), &free_stage], steps);
            let mut shares = copies.chunks(copies.len().div_ceil((rounds as usize - 1).max(1)).max(1));
            for round in 1..=rounds {
                let mut next = if round < rounds { read(writer, &stage, &round.into()) } else { Vec::new() };
                if let Some(share) = shares.next() {
                    start_all(writer, share, exists);
                }
                if round == rounds {
                    self.await_next_step(writer, steps);
                    writer.code.barrier();
                    // After the last step this reads a stale stage, whose fragments are never multiplied.
                    next = read(writer, &next_stage, &0.into());
                }
                multiply(writer, &fragments, &mut sums);
                fragments = next;
            }
            [sums, next_counters, fragments].concat()
        });
        sums.truncate(sum_count);
        sums
    }

    fn stage_after(&self, writer: &mut Writer<'_>, stage: Value) -> Value {
        let [zero, one, last] = [0, 1, self.stages - 1].map(|number| writer.code.integer(DType::I32, number));
        let is_last = writer.code.compare(Comparison::Equal, stage, last);
        let next = writer.code.binary(Binary::Add, stage, one);
        writer.code.select(is_last, zero, next)
    }

    /// How many steps the copies run ahead. One stage is in use meanwhile, unless every step has its own.
    pub(super) fn steps_ahead(&self, steps: &Expr) -> i64 {
        if steps.high() <= self.stages { self.stages } else { self.stages - 1 }
    }

    /// Starts the first steps' copies, and waits for those of step 0.
    pub(super) fn fill(&self, writer: &mut Writer<'_>, steps: &Expr) {
        for step in 0..self.steps_ahead(steps) {
            self.start_copies(writer, [&step.into(), &step.into()], steps);
            self.await_next_step(writer, steps);
        }
    }

    /// Closes one step's group of copies, and waits for the oldest of those that run ahead.
    pub(super) fn await_next_step(&self, writer: &mut Writer<'_>, steps: &Expr) {
        if self.is_copied.contains(&true) {
            writer.code.push(Statement::AwaitCopies(self.steps_ahead(steps) as u32 - 1));
        }
    }

    /// The asynchronous copies of a step's tiles to a stage, and the condition that there is such a step.
    fn copies(
        &self,
        writer: &mut Writer<'_>,
        [step, stage]: [&Expr; 2],
        steps: &Expr,
    ) -> (Vec<AsyncCopy>, Option<Value>) {
        if step.low() >= steps.high() || !self.is_copied.contains(&true) {
            return (Vec::new(), None);
        }
        let (exists, step) = (writer.is_below(step, steps), bounded(writer, step, steps));
        (self.loaders_that(true).flat_map(|loader| loader.copies(writer, &step, stage)).collect(), exists)
    }

    pub(super) fn start_copies(&self, writer: &mut Writer<'_>, step_and_stage: [&Expr; 2], steps: &Expr) {
        let (copies, exists) = self.copies(writer, step_and_stage, steps);
        start_all(writer, &copies, exists);
    }
}

fn start_all(writer: &mut Writer<'_>, copies: &[AsyncCopy], condition: Option<Value>) {
    writer.when(condition, |writer| {
        for copy in copies {
            copy.start(writer);
        }
    });
}
