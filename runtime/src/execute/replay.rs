//! A run's launches as one HIP or CUDA graph, which the driver replays for much less than they cost one by one.
//!
//! A graph holds its sizes and addresses, so it serves only runs that have the same. The first such run
//! launches plainly, which also lets libraries set themselves up; the second makes the graph. Where there
//! can be none, it makes a list of the launches, so that later runs have only the driver to call.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::run::queue_step;
use crate::device::{Device, KernelLaunch, Resource};
use crate::error::{Result, RuntimeError};
use crate::plan::OURS;
use crate::plan::{Plan, PlannedStep};

/// How many kinds of run one stream remembers. Callers that swap a few buffers round have a graph for each.
const REMEMBERED: usize = 8;

/// The variable with which a user turns graphs `on` or `off`, whatever is known of the driver.
const SWITCH: &str = "WAVEFUSE_REPLAY";

fn uses_graphs(device: &dyn Device) -> Result<bool> {
    static SETTING: LazyLock<String> = LazyLock::new(|| {
        std::env::var_os(SWITCH).unwrap_or_default().to_string_lossy().trim().to_lowercase()
    });
    match SETTING.as_str() {
        "" | "auto" => Ok(device.replays_soundly()),
        "on" | "1" => Ok(true),
        "off" | "0" => Ok(false),
        other => Err(RuntimeError::Unavailable(format!("{SWITCH} is `{other}`, not on, off or auto"))),
    }
}

/// All that a run's launches depend on.
pub struct Launches<'a> {
    pub plan: &'a Arc<Plan>,
    pub addresses: &'a [u64],
    pub arena: u64,
    /// The numbers of the steps, which are all of the plan's unless the run waits halfway.
    pub part: Range<usize>,
    /// The steps that are left out, in order.
    pub skipped: &'a [usize],
}

enum State {
    Seen,
    Graph(Resource),
    /// Only kernels, of which there is no graph.
    Listed(Vec<KernelLaunch>),
    /// It calls a library and has no graph. The driver is not asked again.
    Plain,
}

struct Replay {
    plan: Arc<Plan>,
    addresses: Vec<u64>,
    arena: u64,
    part: Range<usize>,
    skipped: Vec<usize>,
    state: State,
}

/// The graphs of one stream. The most recently used is last.
#[derive(Default)]
pub struct Replays(Vec<Replay>);

impl Launches<'_> {
    fn steps(&self) -> impl Iterator<Item = &PlannedStep> {
        let steps = self.part.clone().zip(&self.plan.steps[self.part.clone()]);
        steps.filter(|(number, _)| self.skipped.binary_search(number).is_err()).map(|(_, step)| step)
    }

    /// # Safety
    /// As for [`Replays::queue`].
    unsafe fn queue(&self, device: &dyn Device, stream: &Resource) -> Result<()> {
        // SAFETY: the caller's promise.
        self.steps().try_for_each(|step| unsafe {
            queue_step(device, stream, self.plan, step, self.addresses, self.arena)
        })
    }

    /// The cheapest way to repeat them. None of the work is done.
    ///
    /// # Safety
    /// As for [`Replays::queue`].
    unsafe fn for_repeating(&self, device: &dyn Device, stream: &Resource, uses_graphs: bool) -> State {
        let listed: Option<Vec<_>> = self.steps().map(|step| step.kernel_launch(self.addresses)).collect();
        // SAFETY: the caller's promise.
        let make_graph = || unsafe {
            let built = listed.as_ref().and_then(|launches| device.build_graph(launches));
            built.or_else(|| device.capture(stream, &|| self.queue(device, stream)))
        };
        match uses_graphs.then(make_graph).flatten() {
            Some(graph) => State::Graph(graph),
            None => listed.map_or(State::Plain, State::Listed),
        }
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
        let Launches { plan, addresses, arena, ref part, skipped } = launches;
        let uses_graphs = uses_graphs(device)?;
        let is_same = |it: &Replay| {
            Arc::ptr_eq(&it.plan, plan)
                && (it.arena, &it.addresses[..], &it.part, &it.skipped[..])
                    == (arena, addresses, part, skipped)
        };
        let Some(position) = self.0.iter().rposition(is_same) else {
            // At other sizes a library may reallocate scratch memory of its own. A graph that calls it would
            // still have the old address, so those of other plans are dropped.
            let calls_library = |plan: &Plan| plan.gemms.iter().any(|gemm| gemm.route != OURS);
            self.0.retain(|it| {
                Arc::ptr_eq(&it.plan, plan) || !(calls_library(plan) && calls_library(&it.plan))
            });
            // A graph of one launch saves nothing.
            if launches.steps().count() < 2 {
                return plainly();
            }
            self.0.drain(..self.0.len().saturating_sub(REMEMBERED - 1));
            let (plan, addresses, skipped) = (plan.clone(), addresses.into(), skipped.into());
            self.0.push(Replay { plan, addresses, arena, part: part.clone(), skipped, state: State::Seen });
            return plainly();
        };
        self.0[position..].rotate_left(1);
        let state = &mut self.0.last_mut().expect("it was just found").state;
        // SAFETY: the caller's promise. A graph launches what it was made from, which is the same.
        unsafe {
            if let State::Seen = state {
                *state = launches.for_repeating(device, stream, uses_graphs);
            }
            match state {
                State::Graph(graph) => device.replay(stream, graph),
                State::Listed(list) => device.launch_each(stream, list),
                State::Seen | State::Plain => plainly(),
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
        let seen = |plan| Replay {
            plan,
            addresses: Vec::new(),
            arena: 0,
            part: 0..0,
            skipped: Vec::new(),
            state: State::Seen,
        };
        let mut replays = Replays(vec![seen(plan("rocblas")), seen(plan(OURS))]);
        let launches =
            Launches { plan: &plan("rocblas"), addresses: &[], arena: 0, part: 0..0, skipped: &[] };
        // SAFETY: the plan has no steps.
        unsafe { replays.queue(&Cpu::default(), &Resource::unowned(0), launches) }.unwrap();
        assert_eq!(Vec::from_iter(replays.0.iter().map(|kept| &kept.plan.gemms[0].route)), [OURS]);
    }
}
