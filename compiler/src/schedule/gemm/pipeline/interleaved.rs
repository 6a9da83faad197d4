//! A main loop with one stage, in which each load and store stands between MMAs.
//!
//! A large tile leaves CDNA one or two waves to a SIMD, and the barriers keep those in step. So no other wave fills the
//! gaps, and each must hide its own latency. A round reads the next one's fragments while it multiplies its own. The
//! last round of a step therefore needs the stage no longer, and its MMAs hide the whole change to the next step's tiles.
//! With two rounds in a step, and `|` for a barrier:
//!
//! ```text
//!                       step 0, round 0   step 0, round 1                  step 1, round 0
//! registers → MMAs      mul 0.0 ........  mul 0.1 .......................  mul 1.0 ........
//! stage → registers     read 0.1            |                  | read 1.0  read 1.1
//! registers → stage                         | store 1  store 1 |
//! memory → registers                        |  load 2   load 2 |
//! ```
//!
//! Each block is loaded right after its registers were stored, so every load has a whole step to arrive.

use wavefuse_ir::Expr;

use super::{Pipeline, bounded, clamped};
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::rounds::Rounds;

/// A store keeps shared memory busy for twice as long as a read, since its data comes at half the rate.
const STORE_WEIGHT: usize = 2;

/// A wait is an instruction too. So many reads of fragments share one.
const READS_FOR_A_WAIT: usize = 4;

/// What a round does beside its MMAs.
#[derive(Clone, Copy)]
enum Task {
    /// Reads the next round's fragment of this number.
    Read(usize),
    /// Stores this one of the [parts](Pipeline::parts), and starts to load it anew.
    Refill(usize),
    Barrier,
}

impl Pipeline {
    /// Writes the loop, and gives the `sums` after it. The pipeline must have one stage and no asynchronous copies, and
    /// each fragment must be a single value.
    pub fn run_interleaved(
        &self,
        writer: &mut Writer<'_>,
        steps: &Expr,
        rounds: &Rounds<'_>,
        sums: Vec<Value>,
    ) -> Vec<Value> {
        let (stage, parts, places) =
            (&Expr::from(0), Vec::from_iter(self.parts()), rounds.places(READS_FOR_A_WAIT));
        let first_tiles = self.start_loads(writer, &0.into(), steps, &[]);
        let (first, mut unstored) = (bounded(writer, &0.into(), steps), first_tiles.into_iter());
        for loader in &self.loaders {
            loader.store(writer, &first, stage, &mut unstored);
        }
        writer.code.push(Statement::Boundary);
        let second_tiles = self.start_loads(writer, &1.into(), steps, &[]);
        writer.code.barrier();
        let read = |writer: &mut Writer<'_>, number: usize, round: i64| {
            rounds.fragment(writer, places[number], [stage, &round.into()])[0]
        };
        let first_fragments = Vec::from_iter((0..places.len()).map(|number| read(writer, number, 0)));

        let reads = Vec::from_iter((0..places.len()).map(|number| (Task::Read(number), 1)));
        let refills =
            parts.iter().enumerate().map(|(number, part)| (Task::Refill(number), STORE_WEIGHT * part.2));
        let barrier = [(Task::Barrier, 1)];
        let of_last_round = [&barrier[..], &Vec::from_iter(refills), &barrier, &reads].concat();

        let sum_count = sums.len();
        let mut sums =
            writer.repeat(steps, [sums, first_fragments, second_tiles].concat(), |writer, step, mut sums| {
                let mut loaded = sums.split_off(sum_count + places.len()).into_iter();
                let mut fragments = sums.split_off(sum_count);
                // What the last step stores, and then reads, is never multiplied.
                let stored_step = bounded(writer, &(&step + 1), steps);
                let (loaded_step, is_needed) = clamped(writer, &(&step + 2), steps);
                let mut later_tiles = Vec::new();
                for next_round in (1..rounds.count).chain([0]) {
                    let tasks = if next_round == 0 { &of_last_round } else { &reads };
                    let (mut next_fragments, mut done) = (Vec::new(), 0);
                    for (task, due) in spread(tasks, sum_count) {
                        for (number, sum) in sums.iter_mut().enumerate().take(due).skip(done) {
                            *sum = rounds.multiply_one(writer, (&places, &fragments), number, *sum);
                        }
                        done = due;
                        writer.code.push(Statement::Boundary);
                        match task {
                            Some(Task::Read(number)) => next_fragments.push(read(writer, number, next_round)),
                            Some(Task::Refill(number)) => {
                                let (loader, block, _) = parts[number];
                                loader.store_block(writer, block, [&stored_step, stage], &mut loaded);
                                writer.code.push(Statement::Boundary);
                                later_tiles.extend(loader.load_block(writer, block, &loaded_step, is_needed));
                            }
                            Some(Task::Barrier) => writer.code.barrier(),
                            None => {}
                        }
                        writer.code.push(Statement::Boundary);
                    }
                    fragments = next_fragments;
                }
                [sums, fragments, later_tiles].concat()
            });
        sums.truncate(sum_count);
        sums
    }
}

/// Each task with the number of MMAs that come before it, so that its weight decides how many follow it. The list
/// ends with no task, after all `mmas`.
fn spread(tasks: &[(Task, usize)], mmas: usize) -> Vec<(Option<Task>, usize)> {
    // The first task waits for one share of MMAs too, which hides the reads of the round before.
    let total = 1 + tasks.iter().map(|(_, weight)| weight).sum::<usize>();
    let (mut places, mut before) = (Vec::new(), 1);
    for &(task, weight) in tasks {
        places.push((Some(task), (before * mmas).div_ceil(total)));
        before += weight;
    }
    places.push((None, mmas));
    places
}
