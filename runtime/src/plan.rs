//! An executable's steps at real sizes: what is left once choices are made, products routed and empty grids
//! dropped, and a place in the arena for each fault flag and temporary.

use std::collections::BTreeMap;

use wavefuse_ir::program::{BufferId, Executable, Launch, Product, Role, Step};
use wavefuse_ir::{Bindings, DType, Expr};

use crate::arena::{self, Lifetime};
use crate::device::{Device, Function, Resource};
use crate::error::{Result, RuntimeError};
use crate::planner::Planner;

/// The distance between fault flags, which are aligned as any buffer is.
pub const FLAG_STRIDE: usize = 16;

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
    pub route: &'static str,
}

/// A launch or a library call, which lacks only its addresses.
pub struct PlannedStep {
    /// The kernel's, or the library's.
    pub name: String,
    /// The reads, then the writes.
    pub buffers: Vec<BufferId>,
    /// How many of them are reads.
    pub reads: usize,
    work: Work,
}

enum Work {
    Kernel { function: Function, grid: [u64; 2], scalars: Vec<u64> },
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
        _arena: u64,
    ) -> Result<()> {
        let buffers = self.buffers.iter().map(|id| addresses[id.0]);
        match &self.work {
            Work::Kernel { function, grid, scalars } => {
                let arguments: Vec<u64> = buffers.chain(scalars.iter().copied()).collect();
                // SAFETY: the caller's promise; the plan has checked the grid.
                unsafe { device.launch(stream, *function, *grid, &arguments) }
            }
        }
    }
}

#[derive(Default)]
pub struct Plan {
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

impl Plan {
    pub fn new(planner: &Planner, steps: &[Step], bindings: Bindings) -> Result<Self> {
        let mut plan = Plan { bindings, ..Plan::default() };
        plan.add_steps(planner, steps)?;
        plan.lay_out_arena(&planner.executable)?;
        Ok(plan)
    }

    fn count(&self, expression: &Expr) -> u64 {
        expression.evaluate(&self.bindings).max(0) as u64
    }

    fn add_steps(&mut self, planner: &Planner, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Launch(launch) => self.add_launch(planner, launch),
            Step::Choose { non_negative, then, otherwise } => {
                let chosen = if non_negative.evaluate(&self.bindings) >= 0 { then } else { otherwise };
                self.add_steps(planner, chosen)
            }
            Step::Product(product) => self.add_product(planner, product),
            Step::Gemm(_) => unreachable!("no library route is chosen"),
        })
    }

    fn add_product(&mut self, planner: &Planner, product: &Product) -> Result<()> {
        let [batch, m, n, k] = product.shape.extents().map(|extent| self.count(extent));
        let holds = |test: &Expr| test.evaluate(&self.bindings) >= 0;
        let route = product.routes.iter().find(|route| route.conditions.iter().all(holds));
        let steps = &route.expect("a product has a default route").steps;
        if ![batch, m, n].contains(&0) {
            let gemm = Gemm { dtype: product.shape.dtype, batch, m, n, k, route: "wavefuse" };
            self.gemms.extend(vec![gemm; product.count]);
        }
        self.add_steps(planner, steps)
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
        let (step, buffers) = (self.steps.len(), [&launch.reads[..], &launch.writes].concat());
        for &id in &buffers {
            let ty = &executable.buffers[id.0].ty;
            let extents = ty.shape.iter().map(|extent| self.count(extent));
            let bytes = extents.fold(ty.dtype.bytes() as u64, u64::saturating_mul);
            if bytes > 0 {
                self.lifetimes.entry(id).or_insert(Lifetime { bytes, first: step, last: step }).last = step;
            }
        }
        let scalars = launch.scalars.iter().map(|scalar| scalar.evaluate(&self.bindings) as u64).collect();
        let work = Work::Kernel { function: planner.functions[launch.kernel], grid, scalars };
        self.steps.push(PlannedStep { name: kernel.name.clone(), buffers, reads: launch.reads.len(), work });
        Ok(())
    }

    fn lay_out_arena(&mut self, executable: &Executable) -> Result<()> {
        let (mut ids, mut temporaries) = (Vec::new(), Vec::new());
        for (&id, &lifetime) in &self.lifetimes {
            match &executable.buffers[id.0].role {
                Role::Fault(message) => {
                    self.offsets.push((id, (self.faults.len() * FLAG_STRIDE) as u64));
                    self.faults.push(message.clone());
                }
                Role::Temporary => {
                    ids.push(id);
                    temporaries.push(lifetime);
                }
                _ => {}
            }
        }
        let start = ((self.faults.len() * FLAG_STRIDE) as u64).next_multiple_of(arena::ALIGNMENT);
        let (offsets, bytes) = arena::pack(&temporaries)
            .filter(|(_, bytes)| bytes.checked_add(start).is_some())
            .ok_or(RuntimeError::OutOfMemory { requested_bytes: u64::MAX, free_bytes: None })?;
        self.offsets.extend(ids.into_iter().zip(offsets).map(|(id, offset)| (id, start + offset)));
        self.arena_bytes = start + bytes;
        Ok(())
    }
}
