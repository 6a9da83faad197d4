//! A run's launches as one HIP or CUDA graph, which the driver replays for much less than they cost one by one.
//!
//! A graph holds its sizes and addresses, so it serves only runs that have the same. The first such run
//! launches plainly, which also lets libraries set themselves up; the second is captured.

use std::sync::Arc;

use crate::device::{Device, Resource};
use crate::error::Result;
use crate::plan::OURS;
use crate::plan::Plan;

/// How many kinds of run one stream remembers. Callers that swap a few buffers round have a graph for each.
const REMEMBERED: usize = 8;

/// All that a run's launches depend on.
pub struct Launches<'a> {
    pub plan: &'a Arc<Plan>,
    pub addresses: &'a [u64],
    pub arena: u64,
    /// The steps that are left out, in order.
    pub skipped: &'a [usize],
}

enum State {
    Seen,
    Captured(Resource),
    /// The driver or a library refused to have it captured, and is not asked again.
    Refused,
}

struct Replay {
    plan: Arc<Plan>,
    addresses: Vec<u64>,
    arena: u64,
    skipped: Vec<usize>,
    state: State,
}

/// The graphs of one stream. The most recently used is last.
#[derive(Default)]
pub struct Replays(Vec<Replay>);

impl Launches<'_> {
    /// # Safety
    /// As for [`Replays::queue`].
    unsafe fn queue(&self, device: &dyn Device, stream: &Resource) -> Result<()> {
        let steps = self.plan.steps.iter().enumerate();
        let mut steps = steps.filter(|(number, _)| self.skipped.binary_search(number).is_err());
        // SAFETY: the caller's promise.
        steps.try_for_each(|(_, step)| unsafe { step.queue(device, stream, self.addresses, self.arena) })
    }
}

impl Replays {
    /// Queues the launches, as a graph if they have been seen before.
    ///
    /// # Safety
    /// The stream must be the same in each call, and have no graph at work unless this call is like the last.
    /// The arena, and each buffer that is not empty, must have memory of its size until the next wait.
    pub unsafe fn queue(
        &mut self,
        device: &dyn Device,
        stream: &Resource,
        launches: Launches<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let plainly = || unsafe { launches.queue(device, stream) };
        let Launches { plan, addresses, arena, skipped } = launches;
        let is_same = |it: &Replay| {
            Arc::ptr_eq(&it.plan, plan)
                && (it.arena, &it.addresses[..], &it.skipped[..]) == (arena, addresses, skipped)
        };
        let Some(position) = self.0.iter().rposition(is_same) else {
            // At other sizes a library may reallocate scratch memory of its own. A graph that calls it would
            // still have the old address, so those of other plans are dropped.
            let calls_library = |plan: &Plan| plan.gemms.iter().any(|gemm| gemm.route != OURS);
            self.0.retain(|it| {
                Arc::ptr_eq(&it.plan, plan) || !(calls_library(plan) && calls_library(&it.plan))
            });
            // A graph of one launch saves nothing.
            if plan.steps.len() - skipped.len() < 2 {
                return plainly();
            }
            self.0.drain(..self.0.len().saturating_sub(REMEMBERED - 1));
            let (plan, addresses, skipped) = (plan.clone(), addresses.into(), skipped.into());
            self.0.push(Replay { plan, addresses, arena, skipped, state: State::Seen });
            return plainly();
        };
        self.0[position..].rotate_left(1);
        let state = &mut self.0.last_mut().expect("it was just found").state;
        // SAFETY: the caller's promise. A graph launches what it was captured from, which is the same.
        unsafe {
            if let State::Seen = state {
                *state = device.capture(stream, &plainly).map_or(State::Refused, State::Captured);
            }
            match state {
                State::Captured(graph) => device.replay(stream, graph),
                State::Seen | State::Refused => plainly(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wavefuse_ir::DType;

    use super::*;
    use crate::Gemm;
    use crate::device::cpu::Cpu;

    #[test]
    fn even_a_run_too_short_to_capture_ends_the_graphs_of_a_library_at_other_sizes() {
        let plan = |route: &str| {
            let (route, solution) = (route.into(), String::new());
            let gemm = Gemm { dtype: DType::F32, batch: 1, m: 1, n: 1, k: 1, route, solution };
            Arc::new(Plan { gemms: vec![gemm], ..Plan::default() })
        };
        let seen =
            |plan| Replay { plan, addresses: Vec::new(), arena: 0, skipped: Vec::new(), state: State::Seen };
        let mut replays = Replays(vec![seen(plan("rocblas")), seen(plan(OURS))]);
        let launches = Launches { plan: &plan("rocblas"), addresses: &[], arena: 0, skipped: &[] };
        // SAFETY: the plan has no steps.
        unsafe { replays.queue(&Cpu::default(), &Resource::unowned(0), launches) }.unwrap();
        assert_eq!(Vec::from_iter(replays.0.iter().map(|kept| &kept.plan.gemms[0].route)), [OURS]);
    }
}
