//! Where a run would keep its intermediate results, worked out with no device.

use std::collections::BTreeMap;

use wavefuse_ir::Bindings;
use wavefuse_ir::program::{BufferId, Executable, Launch, Role, Step};

use crate::arena::{self, Lifetime};

/// A temporary's place in the arena.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The temporary.
    pub buffer: BufferId,
    /// Where it starts.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// The first and the last launch that use it.
    pub launches: [usize; 2],
}

/// The slots and the size of the arena when each product takes its default route, or `None` if that is beyond
/// 64 bits. `bindings` has every symbol.
pub fn default_arena(executable: &Executable, bindings: &Bindings) -> Option<(Vec<Slot>, u64)> {
    let mut lifetimes = BTreeMap::new();
    for (step, launch) in launches(&executable.steps, bindings).into_iter().enumerate() {
        for &id in launch.reads.iter().chain(&launch.writes) {
            let buffer = &executable.buffers[id.0];
            let bytes = buffer.ty.bytes().evaluate(bindings).max(0) as u64;
            if buffer.role == Role::Temporary && bytes > 0 {
                lifetimes.entry(id).or_insert(Lifetime { bytes, first: step, last: step }).last = step;
            }
        }
    }
    let (offsets, total) = arena::pack(&Vec::from_iter(lifetimes.values().copied()))?;
    let slots =
        lifetimes.into_iter().zip(offsets).map(|((buffer, Lifetime { bytes, first, last }), offset)| Slot {
            buffer,
            offset,
            bytes,
            launches: [first, last],
        });
    Some((slots.collect(), total))
}

fn launches<'a>(steps: &'a [Step], bindings: &Bindings) -> Vec<&'a Launch> {
    let holds = |test: &wavefuse_ir::Expr| test.evaluate(bindings) >= 0;
    let chosen = steps.iter().flat_map(|step| match step {
        Step::Launch(launch) if launch.grid.iter().all(|extent| extent.evaluate(bindings) > 0) => {
            vec![launch]
        }
        Step::Launch(_) | Step::Gemm(_) => Vec::new(),
        Step::Choose { non_negative, then, otherwise } => {
            launches(if holds(non_negative) { then } else { otherwise }, bindings)
        }
        Step::Product(product) => {
            let mut own = product.routes.iter().filter(|route| route.gemms().next().is_none());
            let default = own.find(|route| route.conditions.iter().all(holds));
            default.map_or(Vec::new(), |route| launches(&route.steps, bindings))
        }
    });
    chosen.collect()
}
