//! An executable's steps and buffers for one set of sizes.
//!
//! The sizes make the program's choices and drop its empty launches. Each routed step gets one of its candidates, from
//! whatever the caller hands in to choose. Then each fault flag, temporary and workspace gets a place in the arena.

mod buffers;
mod candidate;
mod code;
pub(crate) mod sizes;

use std::collections::VecDeque;
use std::sync::Arc;

pub use buffers::BufferPlan;
pub(crate) use buffers::FLAG_STRIDE;
pub(crate) use candidate::{Candidate, OURS, Site, is_numbered, split};
pub(crate) use code::LoadedCode;
pub(crate) use sizes::no_route;
pub use sizes::{buffer_bytes, default_launches, on_largest_chip};
use sizes::{count, queued, taken};
use wavefuse_ir::program::{self, BufferId, Launch, Step};
use wavefuse_ir::{Bindings, DType};

use crate::blas::{Addresses, Call};
use crate::device::{Device, Function, KernelLaunch, Resource};
use crate::error::{Result, RuntimeError};

/// `batch` GEMMs of an `m` by `k` matrix and a `k` by `n` one, as a report lists them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's note explains the extents")]
pub struct Gemm {
    /// The type of the operands.
    pub dtype: DType,
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    /// The provider: `wavefuse` or a library.
    pub route: String,
    /// The rest of the candidate's name: its route, and perhaps the library's solution.
    pub solution: String,
}

/// A launch or a library call, which lacks only its addresses.
pub(crate) struct PlannedStep {
    /// The kernel's, or the library's.
    pub name: String,
    /// Which of the executable's kernels runs; none for a call.
    pub kernel: Option<usize>,
    /// The reads, then the writes.
    pub buffers: Vec<BufferId>,
    /// How many of them are reads.
    pub reads: usize,
    work: Work,
}

enum Work {
    Kernel {
        function: Function,
        grid: [u64; 2],
        scalars: Vec<u64>,
    },
    /// Where the operands start in their buffers, and the workspace in the arena.
    Library {
        call: Arc<dyn Call>,
        offsets_bytes: [u64; 2],
        workspace_offset: u64,
    },
}

impl PlannedStep {
    fn new(name: String, kernel: Option<usize>, reads: &[BufferId], writes: &[BufferId], work: Work) -> Self {
        Self { name, kernel, buffers: [reads, writes].concat(), reads: reads.len(), work }
    }

    fn launch(code: &LoadedCode, launch: &Launch, bindings: &Bindings) -> Result<Self> {
        let (kernel, device) = (&code.executable.kernels[launch.kernel], code.device.description());
        let grid = launch.grid.each_ref().map(|extent| count(extent, bindings));
        let [max_x, max_y] = device.max_grid;
        let limit = [max_x.min(device.max_lanes / u64::from(kernel.workgroup_size)), max_y];
        if grid[0] > limit[0] || grid[1] > limit[1] {
            return Err(RuntimeError::Grid { kernel: kernel.name.clone(), grid, limit });
        }
        let scalars = launch.scalars.iter().map(|scalar| scalar.evaluate(bindings) as u64).collect();
        let work = Work::Kernel { function: code.function(launch.kernel)?, grid, scalars };
        Ok(Self::new(kernel.name.clone(), Some(launch.kernel), &launch.reads, &launch.writes, work))
    }

    /// Its workspace is yet to get a place.
    fn library_call(
        gemm: &program::Gemm,
        provider: String,
        call: Arc<dyn Call>,
        bindings: &Bindings,
    ) -> Self {
        let element_bytes = gemm.shape.dtype.bytes() as u64;
        let offsets_bytes = [&gemm.left, &gemm.right].map(|it| count(&it.offset, bindings) * element_bytes);
        let work = Work::Library { call, offsets_bytes, workspace_offset: 0 };
        Self::new(provider, None, &gemm.reads(), &[gemm.result], work)
    }

    fn workspace_bytes(&self) -> u64 {
        match &self.work {
            Work::Kernel { .. } => 0,
            Work::Library { call, .. } => call.workspace_bytes(),
        }
    }

    /// Its launch with these addresses of the executable's buffers, unless it calls a library.
    pub fn kernel_launch(&self, addresses: &[u64]) -> Option<KernelLaunch> {
        let Work::Kernel { function, grid, scalars } = &self.work else { return None };
        Some(KernelLaunch { function: *function, grid: *grid, arguments: self.arguments(addresses, scalars) })
    }

    fn arguments(&self, addresses: &[u64], scalars: &[u64]) -> Vec<u64> {
        self.buffers.iter().map(|id| addresses[id.0]).chain(scalars.iter().copied()).collect()
    }

    /// Queues it. `addresses` has one for each of the executable's buffers.
    ///
    /// # Safety
    /// The device and the stream must be the plan's. The arena, and each buffer of the step that is not
    /// empty, must have memory of its size until the next wait.
    pub unsafe fn queue(
        &self,
        device: &dyn Device,
        stream: &Resource,
        addresses: &[u64],
        arena: u64,
    ) -> Result<()> {
        match &self.work {
            Work::Kernel { function, grid, scalars } => {
                let arguments = self.arguments(addresses, scalars);
                // SAFETY: the caller's promise; the plan has checked the grid.
                unsafe { device.launch(stream, *function, *grid, &arguments) }
            }
            Work::Library { call, offsets_bytes: [left, right], workspace_offset } => {
                let address = |number: usize| addresses[self.buffers[number].0];
                let addresses = Addresses {
                    left: address(0) + left,
                    right: address(1) + right,
                    bias: if self.reads > 2 { address(2) } else { 0 },
                    result: address(self.reads),
                    workspace: arena + workspace_offset,
                };
                // SAFETY: the caller's promise; the call was prepared for these buffers' sizes.
                unsafe { call.queue(stream, &addresses) }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    pub bindings: Bindings,
    pub steps: Vec<PlannedStep>,
    pub gemms: Vec<Gemm>,
    /// The name of the candidate that each routed step takes.
    pub candidates: Vec<String>,
    pub memory: BufferPlan,
}

/// Gives the candidate that is to compute a routed step.
type Choose<'a> = dyn for<'site> Fn(&Site<'site>) -> Result<Candidate<'site>> + 'a;

/// What follows from the candidates that were chosen, in the order of the steps.
#[derive(Default)]
struct Chosen {
    gemms: Vec<Gemm>,
    candidates: Vec<String>,
    /// Each library call, with its provider's name.
    calls: VecDeque<(String, Arc<dyn Call>)>,
}

impl Chosen {
    fn add(&mut self, site: &Site<'_>, candidate: &Candidate<'_>) {
        let (provider, solution) = split(&candidate.name);
        if let Some(shape) = site.routed.subject.gemm_shape().filter(|_| !site.is_empty()) {
            let [batch, m, _, k] = shape.extents().map(|extent| site.count(extent));
            self.gemms.extend(site.routed.widths().into_iter().map(|width| Gemm {
                dtype: shape.dtype,
                batch,
                m,
                n: site.count(width),
                k,
                route: provider.into(),
                solution: solution.into(),
            }));
        }
        self.candidates.push(candidate.name.clone());
        self.calls.extend(candidate.calls.iter().map(|call| (provider.into(), call.clone())));
    }
}

impl Plan {
    pub fn new(code: &LoadedCode, steps: &[Step], bindings: &Bindings, choose: &Choose<'_>) -> Result<Self> {
        let mut chosen = Chosen::default();
        let steps = queued(&code.executable, steps, bindings, |routed| {
            let site = Site { code, routed, bindings };
            let candidate = choose(&site)?;
            chosen.add(&site, &candidate);
            Ok(candidate.route)
        })?;
        Self::assemble(code, &steps, bindings, chosen, &[])
    }

    /// The plan of one routed step alone. It leaves the buffers that the step takes and gives to the caller.
    pub fn for_candidate(site: &Site<'_>, candidate: &Candidate<'_>) -> Result<Self> {
        let mut chosen = Chosen::default();
        chosen.add(site, candidate);
        let steps = taken(&candidate.route.steps, site.bindings);
        let callers = [&site.routed.reads[..], &site.routed.writes].concat();
        Self::assemble(site.code, &steps, site.bindings, chosen, &callers)
    }

    /// `queued` has only launches and library calls. The buffers in `callers` get no memory from the plan.
    fn assemble(
        code: &LoadedCode,
        queued: &[&Step],
        bindings: &Bindings,
        Chosen { gemms, candidates, mut calls }: Chosen,
        callers: &[BufferId],
    ) -> Result<Self> {
        let mut steps = Vec::with_capacity(queued.len());
        for step in queued {
            steps.push(match step {
                Step::Launch(launch) => PlannedStep::launch(code, launch, bindings)?,
                Step::Gemm(gemm) => {
                    let (provider, call) = calls.pop_front().expect("a candidate has a call for each GEMM");
                    PlannedStep::library_call(gemm, provider, call, bindings)
                }
                _ => unreachable!("the choices are made, and a route holds no routed step"),
            });
        }
        let uses = steps.iter().map(|step| {
            (step.buffers.iter().copied().filter(|id| !callers.contains(id)), step.workspace_bytes())
        });
        let memory = BufferPlan::new(&code.executable, bindings, uses)?;
        for (&number, &offset) in &memory.workspace_offsets {
            if let Work::Library { workspace_offset, .. } = &mut steps[number].work {
                *workspace_offset = offset;
            }
        }
        Ok(Self { bindings: bindings.clone(), steps, gemms, candidates, memory })
    }
}
