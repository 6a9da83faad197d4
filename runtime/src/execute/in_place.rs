//! Decides whether an output that overlaps inputs of a run can be computed where it lies.

use wavefuse_ir::program::{BufferId, Update};

use crate::memory::{Location, RawTensor};
use crate::plan::Plan;

/// How an output is computed in the memory of an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InPlace {
    /// By the usual steps, once the run is known to have no bad index.
    Overwritten,
    /// By a scatter, without the copy that it starts with.
    Scattered,
}

/// `inputs` are those of the run that its steps use.
pub fn decide(
    plan: &Plan,
    updates: &[Update],
    (output, tensor): (BufferId, &RawTensor),
    inputs: &[(BufferId, &RawTensor)],
) -> Option<InPlace> {
    let lifetimes = &plan.memory.lifetimes;
    let mut is_scattered = false;
    for &(input, overlapping) in inputs.iter().filter(|(_, input)| input.overlaps(tensor)) {
        if lifetimes[&input].last < lifetimes[&output].first {
            continue;
        }
        let update = updates.iter().find(|it| (it.input, it.output) == (input, output));
        is_scattered |= !update.filter(|_| overlapping.bytes == tensor.bytes)?.is_element_wise;
    }
    if is_scattered {
        // A host's tensor may have a copy for each of its roles, and then the scatter's own is needed.
        return (tensor.location == Location::Device).then_some(InPlace::Scattered);
    }
    // A run that fails on an index must leave the input as it was, so every index must be checked before it changes.
    (lifetimes[&output].first >= plan.memory.first_after_faults).then_some(InPlace::Overwritten)
}
