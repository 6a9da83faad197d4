//! What the sizes of a run decide with no device: the steps that are taken, and each buffer's size and life.

use std::collections::BTreeMap;

use wavefuse_ir::Bindings;
use wavefuse_ir::program::{Buffer, BufferId, Executable, Product, Role, Route, Step};

use crate::memory::arena::{self, Lifetime};

/// The steps that are left once the sizes have made their choices.
pub(crate) fn taken<'a>(steps: &'a [Step], bindings: &Bindings) -> Vec<&'a Step> {
    let mut left = Vec::with_capacity(steps.len());
    for step in steps {
        match step {
            Step::Choose { non_negative, then, otherwise } => {
                left.extend(taken(
                    if non_negative.evaluate(bindings) >= 0 { then } else { otherwise },
                    bindings,
                ));
            }
            _ => left.push(step),
        }
    }
    left
}

/// The routes whose conditions hold.
pub(crate) fn open_routes<'a>(product: &'a Product, bindings: &Bindings) -> impl Iterator<Item = &'a Route> {
    product.routes.iter().filter(|route| route.conditions.iter().all(|test| test.evaluate(bindings) >= 0))
}

/// The size of a buffer. It saturates.
pub fn buffer_bytes(Buffer { ty, .. }: &Buffer, bindings: &Bindings) -> u64 {
    let extents = ty.shape.iter().map(|extent| extent.evaluate(bindings).max(0) as u64);
    extents.fold(ty.dtype.bytes() as u64, u64::saturating_mul)
}

/// Has a buffer live up to this step, unless it is empty.
pub(crate) fn keep_alive(
    lifetimes: &mut BTreeMap<BufferId, Lifetime>,
    id: BufferId,
    bytes: u64,
    step: usize,
) {
    if bytes > 0 {
        lifetimes.entry(id).or_insert(Lifetime { bytes, first: step, last: step }).last = step;
    }
}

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
    let routed = taken(&executable.steps, bindings).into_iter().flat_map(|step| match step {
        Step::Product(product) => open_routes(product, bindings)
            .find(|route| !route.needs_library())
            .map_or(Vec::new(), |route| taken(&route.steps, bindings)),
        _ => vec![step],
    });
    let launches = routed.filter_map(|step| match step {
        Step::Launch(launch) if launch.grid.iter().all(|extent| extent.evaluate(bindings) > 0) => {
            Some(launch)
        }
        _ => None,
    });
    let mut lifetimes = BTreeMap::new();
    for (step, launch) in launches.enumerate() {
        for &id in launch.reads.iter().chain(&launch.writes) {
            if let buffer @ Buffer { role: Role::Temporary, .. } = &executable.buffers[id.0] {
                keep_alive(&mut lifetimes, id, buffer_bytes(buffer, bindings), step);
            }
        }
    }
    let (offsets, total) = arena::pack(&Vec::from_iter(lifetimes.values().copied()))?;
    let slot = |((buffer, Lifetime { bytes, first, last }), offset)| Slot {
        buffer,
        offset,
        bytes,
        launches: [first, last],
    };
    Some((lifetimes.into_iter().zip(offsets).map(slot).collect(), total))
}
