//! Finds what a group may write in the memory of a tensor that it reads: an output in that of an input, and a scatter's
//! result in that of a temporary.

use std::collections::{BTreeMap, BTreeSet};

use wavefuse_ir::Op;
use wavefuse_ir::program::{Buffer, BufferId, Role, Update};

use crate::formula::{Domain, Fused};
use crate::fuse::{Fusion, Group};
use crate::schedule::{Launch, Schedule};

/// Whether a group is a reduction that may update an input. Its kernels then cannot promise the back end that their
/// arguments lie apart, as those of other reductions do.
pub fn is_updating_reduction(fusion: &Fusion<'_>, group: &Group) -> bool {
    let updates = |(read, write): (usize, usize)| {
        matches!(fusion.graph[group.reads[read]].op, Op::Input(_))
            && fusion.outputs.contains(&group.writes[write])
    };
    group.fused.domain == Domain::Reduce && group.fused.element_wise_pairs().into_iter().any(updates)
}

/// Lets each read of a reduction be the same memory as the outputs that it could become.
pub fn allow_overlap(fused: &Fused, schedule: &mut Schedule) {
    match schedule {
        Schedule::Launches { launches, .. } => {
            let pairs = fused.element_wise_pairs().into_iter();
            let buffers =
                BTreeSet::from_iter(pairs.flat_map(|(read, write)| [read, fused.reads.len() + write]));
            for launch in launches {
                launch.kernel.overlapping = buffers.iter().copied().collect();
            }
        }
        Schedule::Choose(_, alternatives) => {
            for alternative in alternatives.iter_mut() {
                allow_overlap(fused, alternative);
            }
        }
        Schedule::Routes(routes) => {
            for route in routes {
                allow_overlap(fused, &mut route.schedule);
            }
        }
    }
}

/// The updates of the groups so far that no later group has spoilt, in the order of the groups.
#[derive(Default)]
pub struct Updates(Vec<Update>);

impl Updates {
    /// Takes in the next group of a run.
    pub fn add(&mut self, fused: &Fused, schedule: &Schedule, reads: &[BufferId], writes: &[BufferId]) {
        self.0.retain(|update| !reads.contains(&update.input));
        let update = |(read, write): (usize, usize), is_element_wise| Update {
            input: reads[read],
            output: writes[write],
            is_element_wise,
        };
        let allows_overlap = |&(read, write): &(usize, usize)| {
            let allows = |launch: &&Launch| {
                [read, reads.len() + write].iter().all(|it| launch.kernel.overlapping.contains(it))
            };
            schedule.launches().iter().all(allows)
        };
        self.0.extend(
            fused.element_wise_pairs().into_iter().filter(allows_overlap).map(|pair| update(pair, true)),
        );
        self.0.extend(fused.updated_read().map(|read| update((read, 0), false)));
    }

    /// Those that a run can make use of. An input that a chain of scatters updates is paired with the last one's result.
    pub fn finish(self, buffers: &[Buffer]) -> Vec<Update> {
        let (mut useful, mut ends) = (Vec::new(), BTreeMap::new());
        for update in self.0.into_iter().rev() {
            let end = *ends.get(&update.output).filter(|_| !update.is_element_wise).unwrap_or(&update.output);
            match (&buffers[update.input.0].role, &buffers[end.0].role) {
                (Role::Input(_), Role::Output(_)) => useful.push(Update { output: end, ..update }),
                (Role::Temporary, _) if !update.is_element_wise => {
                    ends.insert(update.input, end);
                    useful.push(update);
                }
                _ => {}
            }
        }
        useful.reverse();
        useful
    }
}
