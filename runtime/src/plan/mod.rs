//! An executable's steps at real sizes: what is left once choices are made, products routed and empty grids
//! dropped, and a place in the arena for each fault flag, temporary and library workspace.

mod candidate;
pub mod sizes;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use candidate::{Candidate, OURS, Site, split};
use wavefuse_ir::program::{self, BufferId, Launch, Role, Step};
use wavefuse_ir::{Bindings, DType, Expr};

use crate::blas::{Addresses, Call};
use crate::device::{Device, Function, Resource};
use crate::error::{Result, RuntimeError};
use crate::execute::planner::Planner;
use crate::memory::arena::{self, Lifetime};
use crate::plan::sizes::{keep_alive, taken};

/// The distance between fault flags, which are aligned as any buffer is.
pub(crate) const FLAG_STRIDE: usize = 16;

/// `batch` products of an `m` by `k` matrix and a `k` by `n` one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's note explains the extents")]
pub struct Gemm {
    /// The type of the operands.
    pub dtype: DType,
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    /// Who computes it.
    pub route: String,
    /// How they do.
    pub solution: String,
}

/// A launch or a library call, which lacks only its addresses.
pub(crate) struct PlannedStep {
    /// The kernel's, or the library's.
    pub name: String,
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
        let buffers = self.buffers.iter().map(|id| addresses[id.0]);
        match &self.work {
            Work::Kernel { function, grid, scalars } => {
                let arguments: Vec<u64> = buffers.chain(scalars.iter().copied()).collect();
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
    /// The buffers that the steps use, less the empty ones.
    pub lifetimes: BTreeMap<BufferId, Lifetime>,
    /// The message of each flag. The flags lie side by side at the start of the arena.
    pub faults: Vec<String>,
    /// Where flags and temporaries lie in the arena.
    pub offsets: Vec<(BufferId, u64)>,
    pub arena_bytes: u64,
}

/// Gives the candidate that is to compute a product.
type Choose<'a> = dyn for<'site> Fn(&Site<'site>) -> Result<Candidate<'site>> + 'a;

impl Plan {
    pub fn new(planner: &Planner, steps: &[Step], bindings: &Bindings, choose: &Choose<'_>) -> Result<Self> {
        let mut plan = Plan { bindings: bindings.clone(), ..Plan::default() };
        for step in taken(steps, bindings) {
            match step {
                Step::Launch(launch) => plan.add_launch(planner, launch)?,
                Step::Product(product) => {
                    let site = Site { planner, product, bindings };
                    plan.add_product(&site, &choose(&site)?)?;
                }
                _ => unreachable!("choices are made, and a gemm stands only in a route"),
            }
        }
        plan.lay_out_arena(planner).map(|()| plan)
    }

    /// The plan of one product alone. It leaves the product's own buffers to the caller.
    pub fn for_candidate(site: &Site<'_>, candidate: &Candidate<'_>) -> Result<Self> {
        let mut plan = Plan { bindings: site.bindings.clone(), ..Plan::default() };
        plan.add_product(site, candidate)?;
        site.product.reads.iter().chain(&site.product.writes).for_each(|id| _ = plan.lifetimes.remove(id));
        plan.lay_out_arena(site.planner).map(|()| plan)
    }

    fn count(&self, expression: &Expr) -> u64 {
        expression.evaluate(&self.bindings).max(0) as u64
    }

    fn add_product(&mut self, site: &Site<'_>, candidate: &Candidate<'_>) -> Result<()> {
        let ([batch, m, _, k], (route, solution)) = (site.extents(), split(&candidate.name));
        let gemm = |width| Gemm {
            dtype: site.product.shape.dtype,
            batch,
            m,
            n: site.count(width),
            k,
            route: route.into(),
            solution: solution.into(),
        };
        self.gemms.extend(site.product.widths().into_iter().filter(|_| !site.is_empty()).map(gemm));
        let mut calls = candidate.calls.iter().cloned();
        for step in taken(&candidate.route.steps, site.bindings) {
            match step {
                Step::Launch(launch) => self.add_launch(site.planner, launch)?,
                Step::Gemm(gemm) => {
                    self.add_call(site.planner, gemm, route, calls.next().expect("each gemm has a call"))
                }
                _ => unreachable!("choices are made, and a route holds no product"),
            }
        }
        Ok(())
    }

    fn add_call(&mut self, planner: &Planner, gemm: &program::Gemm, provider: &str, call: Arc<dyn Call>) {
        let offsets_bytes =
            [&gemm.left, &gemm.right].map(|it| self.count(&it.offset) * gemm.shape.dtype.bytes() as u64);
        let work = Work::Library { call, offsets_bytes, workspace_offset: 0 };
        self.push(planner, provider, &gemm.reads(), &[gemm.result], work);
    }

    fn add_launch(&mut self, planner: &Planner, launch: &Launch) -> Result<()> {
        let (executable, device) = (&planner.executable, planner.device.description());
        let grid = launch.grid.each_ref().map(|extent| self.count(extent));
        if grid.contains(&0) {
            return Ok(());
        }
        let kernel = &executable.kernels[launch.kernel];
        let [max_x, max_y] = device.max_grid;
        let limit = [max_x.min(device.max_lanes / u64::from(kernel.workgroup_size)), max_y];
        if grid[0] > limit[0] || grid[1] > limit[1] {
            return Err(RuntimeError::Grid { kernel: kernel.name.clone(), grid, limit });
        }
        let scalars = launch.scalars.iter().map(|scalar| scalar.evaluate(&self.bindings) as u64).collect();
        let work = Work::Kernel { function: planner.functions[launch.kernel], grid, scalars };
        self.push(planner, &kernel.name, &launch.reads, &launch.writes, work);
        Ok(())
    }

    fn push(&mut self, planner: &Planner, name: &str, reads: &[BufferId], writes: &[BufferId], work: Work) {
        let (step, buffers) = (self.steps.len(), [reads, writes].concat());
        for &id in &buffers {
            keep_alive(&mut self.lifetimes, id, planner.bytes(id, &self.bindings), step);
        }
        self.steps.push(PlannedStep { name: name.into(), buffers, reads: reads.len(), work });
    }

    fn lay_out_arena(&mut self, planner: &Planner) -> Result<()> {
        let mut temporaries = Vec::new();
        for (&id, &lifetime) in &self.lifetimes {
            match &planner.executable.buffers[id.0].role {
                Role::Fault(message) => {
                    self.offsets.push((id, (self.faults.len() * FLAG_STRIDE) as u64));
                    self.faults.push(message.clone());
                }
                Role::Temporary => temporaries.push((id, lifetime)),
                _ => {}
            }
        }
        let flags = self.offsets.len();
        self.offsets.extend(temporaries.iter().map(|&(id, _)| (id, 0)));
        let places =
            self.offsets[flags..].iter_mut().zip(temporaries).map(|(place, it)| (&mut place.1, it.1));
        let workspaces =
            self.steps.iter_mut().enumerate().filter_map(|(step, planned)| match &mut planned.work {
                Work::Library { call, workspace_offset, .. } if call.workspace_bytes() > 0 => Some((
                    workspace_offset,
                    Lifetime { bytes: call.workspace_bytes(), first: step, last: step },
                )),
                _ => None,
            });
        let (places, lifetimes): (Vec<&mut u64>, Vec<Lifetime>) = places.chain(workspaces).unzip();
        let start = ((flags * FLAG_STRIDE) as u64).next_multiple_of(arena::ALIGNMENT);
        let (offsets, bytes) = arena::pack(&lifetimes)
            .filter(|(_, bytes)| bytes.checked_add(start).is_some())
            .ok_or(RuntimeError::OutOfMemory { requested_bytes: u64::MAX, free_bytes: None })?;
        places.into_iter().zip(offsets).for_each(|(place, offset)| *place = start + offset);
        self.arena_bytes = start + bytes;
        Ok(())
    }
}
