//! The software pipeline of a main loop: while one step's shared tiles are multiplied, those of later steps are
//! on their way. Each operand has a ring of buffers in shared memory, the *stages*. A step has one barrier.
//!
//! Usually the operands pass through registers, where their prologue is applied, into one of two stages (double
//! buffering). Time runs to the right, and `|` is the barrier:
//!
//! ```text
//!                      before   step 0                      step 1
//! memory → registers   load 0             load 1 |                    load 2 |
//! registers → stage             store 0          |          store 1          |
//! stage → MMAs                                   | mul 0                     | mul 1
//! ```
//!
//! A load is only waited for by the next step's store, so the MMAs between them hide it. A fast wave may store tile
//! 1 while a slow one still multiplies tile 0, which is why there are two stages.
//!
//! Where the target has asynchronous copies (NVIDIA's `cp.async`) and no operand has a prologue, the operands go
//! straight to one of up to four stages. With three:
//!
//! ```text
//!                      before                   step 0                  step 1
//! memory → stage       copy 0, copy 1, wait 0   | copy 2        wait 1  | copy 3        wait 2
//! stage → MMAs                                  |        mul 0          |        mul 1
//! ```

use wavefuse_ir::Expr;

use super::loader::{OperandTile, TileLoader};
use super::mma::WaveMma;
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::index::extent_for;

const DOUBLE_BUFFERED: i64 = 2;
/// The most stages of asynchronous copies. Fitted on an NVIDIA H200.
const MAX_STAGES: i64 = 4;
/// Stages take no more than this, so that shared memory has room for as many workgroups as the registers have.
const SHARED_BYTES_PER_LANE: i64 = 768;

pub struct Pipeline {
    pub loaders: Vec<TileLoader>,
    is_async: bool,
    stages: i64,
    /// Whether the loop is unrolled over the stages. Every address in shared memory is then worked out before the
    /// loop, which matters where a step is short and runs often.
    pub is_unrolled: bool,
}

impl Pipeline {
    /// If it `is_async`, the target must copy asynchronously, and every operand must be fit to be
    /// [copied directly](super::loader::can_copy_directly).
    pub fn new(
        writer: &mut Writer<'_>,
        operands: Vec<OperandTile>,
        mma: WaveMma,
        lanes: i64,
        is_async: bool,
    ) -> Self {
        let elements: i64 = operands.iter().map(|operand| operand.lines.length * operand.depth.length).sum();
        let spare_bytes = (writer.code.spare_shared_bytes() as i64).min(SHARED_BYTES_PER_LANE * lanes);
        let stages = if is_async {
            (spare_bytes / (elements * mma.dtype.bytes() as i64)).clamp(DOUBLE_BUFFERED, MAX_STAGES)
        } else {
            DOUBLE_BUFFERED
        };
        let loaders =
            operands.into_iter().map(|operand| TileLoader::new(writer, operand, mma, lanes, stages));
        Self { loaders: loaders.collect(), is_async, stages, is_unrolled: false }
    }

    /// Writes the loop. For each step, `body` gets the step's number, the stage that holds its tiles, and the
    /// values that the step before handed on.
    pub fn run(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        initial: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, [&Expr; 2], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        if self.is_async {
            self.run_with_async_copies(writer, steps, initial, body)
        } else {
            self.run_through_registers(writer, steps, initial, body)
        }
    }

    fn run_with_async_copies(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        initial: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, [&Expr; 2], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let ahead = self.stages - 1;
        // When no more than this many steps' copies are pending, those of the next step have arrived.
        let may_be_pending = ahead as u32 - 1;
        for step in 0..ahead {
            self.start_copies(writer, &step.into(), steps);
            writer.code.push(Statement::AwaitCopies(may_be_pending));
        }
        writer.repeat(steps, initial, |writer, step, carried| {
            writer.code.barrier();
            self.start_copies(writer, &(&step + ahead), steps);
            let carried = body(writer, [&step, &(&step % self.stages)], carried);
            writer.code.push(Statement::AwaitCopies(may_be_pending));
            carried
        })
    }

    /// The loop carries the body's values, and behind them the tiles that were loaded for the next step.
    fn run_through_registers(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        initial: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, [&Expr; 2], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let body_values = initial.len();
        let first_tiles = self.start_loads(writer, &0.into(), steps, &[]);
        let write_step = |writer: &mut Writer<'_>, step: Expr, mut carried: Vec<Value>| {
            let (stage, loaded) = (&step % self.stages, carried.split_off(body_values));
            let mut unstored = loaded.iter().copied();
            for loader in &self.loaders {
                loader.store(writer, &step, &stage, &mut unstored);
            }
            // The back end must keep the loads after the stores, whose registers they reuse, and before the MMAs.
            writer.code.push(Statement::Boundary);
            // In a short step, loading the last tiles twice costs less than a branch around the loads.
            let next = if self.is_unrolled { (&step + 1).minimum(steps - 1) } else { &step + 1 };
            let next_tiles = self.start_loads(writer, &next, steps, &loaded);
            writer.code.push(Statement::Boundary);
            writer.code.barrier();
            [body(writer, [&step, &stage], carried), next_tiles].concat()
        };
        let unroll = if self.is_unrolled && steps.is_multiple_of(self.stages) { self.stages } else { 1 };
        let initial = [initial, first_tiles].concat();
        let mut carried = writer.repeat(&(steps / unroll), initial, |writer, iteration, mut carried| {
            for number in 0..unroll {
                carried = write_step(writer, &iteration * unroll + number, carried);
            }
            carried
        });
        carried.truncate(body_values);
        carried
    }

    /// Starts the asynchronous copies of a step's tiles, if there is such a step.
    fn start_copies(&self, writer: &mut Writer<'_>, step: &Expr, steps: &Expr) {
        let exists = writer.is_below(step, steps);
        writer.when(exists, |writer| {
            let bounded = bounded(writer, step, steps);
            for loader in &self.loaders {
                loader.start_copy(writer, &bounded, &(step % self.stages));
            }
        });
    }

    /// Starts to load a step's tiles into registers. If there is no such step, the registers get `otherwise`, or
    /// zeros if that is empty.
    fn start_loads(
        &self,
        writer: &mut Writer<'_>,
        step: &Expr,
        steps: &Expr,
        otherwise: &[Value],
    ) -> Vec<Value> {
        let load = |writer: &mut Writer<'_>| {
            let step = bounded(writer, step, steps);
            Vec::from_iter(self.loaders.iter().flat_map(|loader| loader.load(writer, &step)))
        };
        let Some(exists) = writer.is_below(step, steps) else { return load(writer) };
        writer.code.begin_if();
        let loaded = load(writer);
        if otherwise.is_empty() {
            return writer.code.end_if_or_zeros(exists, &loaded);
        }
        writer.code.end_if(exists, &Vec::from_iter(loaded.into_iter().zip(otherwise.iter().copied())))
    }
}

/// `step` as a variable that is known to be below `steps`, which spares the loaders their own checks of the depth.
fn bounded(writer: &mut Writer<'_>, step: &Expr, steps: &Expr) -> Expr {
    if step.as_constant().is_some_and(|_| step.is_below(steps)) {
        return step.clone();
    }
    writer.named(step, &extent_for(steps))
}
