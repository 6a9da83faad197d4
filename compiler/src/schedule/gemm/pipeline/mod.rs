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
//! AMD's chips have less shared memory than registers, so there a pipeline may have one stage, and a second barrier
//! after each step's MMAs. That leaves room for twice the workgroups, or for steps that are twice as deep.
//!
//! | File | The loop |
//! |---|---|
//! | This one | With any body, which has a step's stage to itself |
//! | [`copies`] | With asynchronous copies |
//! | [`interleaved`] | With one stage, and every load and store placed between MMAs |

mod copies;
mod interleaved;

use wavefuse_ir::Expr;

use super::loader::{OperandTile, TileLoader, can_copy_directly};
use super::mma::WaveMma;
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::index::extent_for;

pub const DOUBLE_BUFFERED: i64 = 2;

/// A loader, one of its blocks, and the vectors in that.
type Part<'p> = (&'p TileLoader, usize, usize);

pub struct Pipeline {
    pub loaders: Vec<TileLoader>,
    /// For each loader, whether it copies asynchronously, and not through registers.
    is_copied: Vec<bool>,
    stages: i64,
    /// Whether the loop is unrolled over the stages. Every address in shared memory is then worked out before the
    /// loop, which matters where a step is short and runs often.
    pub is_unrolled: bool,
}

impl Pipeline {
    /// If it `is_async`, the target must copy asynchronously, and the operands that are fit for it are
    /// [copied directly](can_copy_directly). One stage is then only enough for one step.
    pub fn new(
        writer: &mut Writer<'_>,
        operands: Vec<OperandTile>,
        mma: WaveMma,
        lanes: i64,
        is_async: bool,
        stages: i64,
    ) -> Self {
        let is_copied =
            Vec::from_iter(operands.iter().map(|OperandTile { formula, lines, depth, .. }| {
                is_async && can_copy_directly(writer.fused, *formula, [lines.axis, depth.axis], mma)
            }));
        let loaders =
            operands.into_iter().map(|operand| TileLoader::new(writer, operand, mma, lanes, stages));
        Self { loaders: loaders.collect(), is_copied, stages, is_unrolled: false }
    }

    /// The loaders that copy asynchronously, or the others.
    fn loaders_that(&self, copy: bool) -> impl Iterator<Item = &TileLoader> {
        let pairs = self.loaders.iter().zip(&self.is_copied);
        pairs.filter(move |(_, is_copied)| **is_copied == copy).map(|(loader, _)| loader)
    }

    /// Whether no operand passes through registers.
    pub fn only_copies(&self) -> bool {
        !self.is_copied.contains(&false)
    }

    /// Writes the loop. For each step, `body` gets the step's number, the stage that holds its tiles, and the
    /// values that the step before handed on. Behind those, the loop carries the tiles that are loaded for the next.
    pub fn run(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        initial: Vec<Value>,
        body: impl Fn(&mut Writer<'_>, [&Expr; 2], Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let (body_values, ahead) = (initial.len(), self.steps_ahead(steps));
        let first_tiles = self.start_loads(writer, &0.into(), steps, &[]);
        self.fill(writer, steps);
        let write_step = |writer: &mut Writer<'_>, step: Expr, mut carried: Vec<Value>| {
            let (stage, loaded) = (&step % self.stages, carried.split_off(body_values));
            let next_tiles = self.store_and_reload(writer, [&step, &stage], steps, &loaded);
            let later = &step + ahead;
            self.start_copies(writer, [&later, &(&later % self.stages)], steps);
            let carried = body(writer, [&step, &stage], carried);
            self.await_next_step(writer, steps);
            if steps.high() > 1 && !writer.code.target().paces_loads() {
                // The back end must not start the next step's stores early, as they wait for its loads.
                writer.code.push(Statement::Boundary);
            }
            if steps.high() > 1 && self.stages == 1 {
                writer.code.barrier();
            }
            [carried, next_tiles].concat()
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

    /// Stores the `loaded` tiles of a step to its stage, and starts to load the next step's into their registers. It
    /// has the barrier after which the stage may be read.
    fn store_and_reload(
        &self,
        writer: &mut Writer<'_>,
        [step, stage]: [&Expr; 2],
        steps: &Expr,
        loaded: &[Value],
    ) -> Vec<Value> {
        if self.only_copies() {
            writer.code.barrier();
            return Vec::new();
        }
        let mut unstored = loaded.iter().copied();
        for loader in self.loaders_that(false) {
            loader.store(writer, step, stage, &mut unstored);
        }
        let target = writer.code.target();
        if target.barrier_awaits_loads() {
            writer.code.barrier();
        }
        // The back end must keep the loads after the stores, whose registers they reuse, and before the MMAs.
        writer.code.push(Statement::Boundary);
        let next_tiles = if target.has_buffer_loads() && steps.high() > 1 {
            let (next, is_needed) = clamped(writer, &(step + 1), steps);
            let load = |(loader, block, _): Part<'_>| loader.load_block(writer, block, &next, is_needed);
            // What is stored first is loaded last, so that one wait serves all the stores.
            let backwards = Vec::from_iter(Vec::from_iter(self.parts()).into_iter().rev().map(load));
            backwards.into_iter().rev().flatten().collect()
        } else {
            // In a short step, loading the last tiles twice costs less than a branch around the loads.
            let next = if self.is_unrolled { (step + 1).minimum(steps - 1) } else { step + 1 };
            self.start_loads(writer, &next, steps, loaded)
        };
        writer.code.push(Statement::Boundary);
        if !target.barrier_awaits_loads() {
            writer.code.barrier();
        }
        next_tiles
    }

    /// The blocks that pass through this lane's registers, in the order of their stores.
    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.loaders_that(false).flat_map(|loader| {
            loader.block_sizes().enumerate().map(move |(block, size)| (loader, block, size))
        })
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
        if self.only_copies() {
            return Vec::new();
        }
        let load = |writer: &mut Writer<'_>| {
            let step = bounded(writer, step, steps);
            Vec::from_iter(self.loaders_that(false).flat_map(|loader| loader.load(writer, &step)))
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

/// `step`, or the last one if there is no such step, and the condition that there is. Buffer loads need no branch
/// around them, as they read nothing where that fails. Any other loads then read the last step's tiles again.
fn clamped(writer: &mut Writer<'_>, step: &Expr, steps: &Expr) -> (Expr, Option<Value>) {
    // The test is not written as the loop's own, which LLVM would keep in a lane mask to use it twice.
    (bounded(writer, &step.minimum(steps - 1), steps), writer.is_below(&(step - 1), &(steps - 1)))
}

/// `step` as a variable that is known to be below `steps`, which spares the loaders their own checks of the depth.
/// What is worked out from it may only be used where that holds.
fn bounded(writer: &mut Writer<'_>, step: &Expr, steps: &Expr) -> Expr {
    if step.as_constant().is_some_and(|_| step.is_below(steps)) {
        return step.clone();
    }
    writer.named(step, &extent_for(steps))
}
