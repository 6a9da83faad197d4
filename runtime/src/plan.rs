//! An executable's steps at real sizes: the launches that are left once choices are made and empty
//! grids dropped, and a place in the arena for each fault flag and temporary.

use std::collections::BTreeMap;

use wavefuse_ir::program::{BufferId, Executable, Launch, Role, Step};
use wavefuse_ir::{Bindings, DType, Expr};

use crate::arena::{self, Lifetime};
use crate::device::Description;
use crate::error::{Result, RuntimeError};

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

pub struct PlannedLaunch {
    pub kernel: usize,
    pub grid: [u64; 2],
    /// The reads, then the writes.
    pub buffers: Vec<BufferId>,
    pub scalars: Vec<u64>,
}

#[derive(Default)]
pub struct Plan {
    pub bindings: Bindings,
    pub launches: Vec<PlannedLaunch>,
    pub gemms: Vec<Gemm>,
    /// The buffers that the launches use, less the empty ones.
    pub lifetimes: BTreeMap<BufferId, Lifetime>,
    /// The message of each flag. The flags lie side by side at the start of the arena.
    pub faults: Vec<String>,
    /// Where flags and temporaries lie in the arena.
    pub offsets: Vec<(BufferId, u64)>,
    pub arena_bytes: u64,
}

impl Plan {
    pub fn new(
        executable: &Executable,
        steps: &[Step],
        bindings: Bindings,
        device: &Description,
    ) -> Result<Self> {
        let mut plan = Plan { bindings, ..Plan::default() };
        plan.add_steps(executable, steps, device)?;
        plan.lay_out_arena(executable)?;
        Ok(plan)
    }

    fn count(&self, expression: &Expr) -> u64 {
        expression.evaluate(&self.bindings).max(0) as u64
    }

    fn add_steps(&mut self, executable: &Executable, steps: &[Step], device: &Description) -> Result<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Launch(launch) => self.add_launch(executable, launch, device),
            Step::Choose { non_negative, then, otherwise } => {
                let chosen = if non_negative.evaluate(&self.bindings) >= 0 { then } else { otherwise };
                self.add_steps(executable, chosen, device)
            }
        })
    }

    fn add_launch(&mut self, executable: &Executable, launch: &Launch, device: &Description) -> Result<()> {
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
        let (step, buffers) = (self.launches.len(), [&launch.reads[..], &launch.writes].concat());
        for &id in &buffers {
            let ty = &executable.buffers[id.0].ty;
            let extents = ty.shape.iter().map(|extent| self.count(extent));
            let bytes = extents.fold(ty.dtype.bytes() as u64, u64::saturating_mul);
            if bytes > 0 {
                self.lifetimes.entry(id).or_insert(Lifetime { bytes, first: step, last: step }).last = step;
            }
        }
        if let Some(shape) = &launch.gemm {
            let [batch, m, n, k] = [&shape.batch, &shape.m, &shape.n, &shape.k].map(|n| self.count(n));
            self.gemms.push(Gemm { dtype: shape.dtype, batch, m, n, k, route: "wavefuse" });
        }
        let scalars = launch.scalars.iter().map(|scalar| scalar.evaluate(&self.bindings) as u64).collect();
        self.launches.push(PlannedLaunch { kernel: launch.kernel, grid, buffers, scalars });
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
