//! What the sizes of a run decide, with no device: which steps are queued, and how large each buffer is.

use std::collections::BTreeSet;

use wavefuse_ir::program::{Buffer, Executable, Launch, MalformedProgram, Route, Routed, Step};
use wavefuse_ir::{Bindings, Expr, Target};

use crate::error::{Result, RuntimeError};

/// The value of an extent, a stride or another count.
pub(crate) fn count(expression: &Expr, bindings: &Bindings) -> u64 {
    expression.evaluate(bindings).max(0) as u64
}

/// The size of a buffer. It saturates.
pub fn buffer_bytes(Buffer { ty, .. }: &Buffer, bindings: &Bindings) -> u64 {
    let extents = ty.shape.iter().map(|extent| count(extent, bindings));
    extents.fold(ty.dtype.bytes() as u64, u64::saturating_mul)
}

/// The steps that are left once the sizes have made their choices, and launches of empty grids are dropped.
pub(crate) fn taken<'a>(steps: &'a [Step], bindings: &Bindings) -> Vec<&'a Step> {
    let mut left = Vec::with_capacity(steps.len());
    for step in steps {
        match step {
            Step::Choose { non_negative, then, otherwise } => {
                let chosen = if non_negative.evaluate(bindings) >= 0 { then } else { otherwise };
                left.extend(taken(chosen, bindings));
            }
            Step::Launch(launch) if launch.grid.iter().any(|extent| count(extent, bindings) == 0) => {}
            _ => left.push(step),
        }
    }
    left
}

/// The launches and library calls that are queued, in order, when each routed step takes the route that `route_of` gives.
pub(super) fn queued<'a>(
    executable: &Executable,
    steps: &'a [Step],
    bindings: &Bindings,
    mut route_of: impl FnMut(&'a Routed) -> Result<&'a Route>,
) -> Result<Vec<&'a Step>> {
    let mut queued = Vec::with_capacity(steps.len());
    for step in taken(steps, bindings) {
        match step {
            Step::Routed(routed) => queued.extend(taken(&route_of(routed)?.steps, bindings)),
            _ => queued.push(step),
        }
    }
    drop_needless_copies(executable, bindings, &mut queued);
    Ok(queued)
}

/// A scatter that updates a temporary works in that one's memory, so the copy that it starts with is left out.
fn drop_needless_copies(executable: &Executable, bindings: &Bindings, queued: &mut Vec<&Step>) {
    let Executable { updates, buffers, .. } = executable;
    let outputs = updates.iter().filter(|update| update.is_of_temporary(buffers)).map(|update| update.output);
    // The copy of an empty tensor is gone already.
    let mut copied = BTreeSet::from_iter(outputs.filter(|id| buffer_bytes(&buffers[id.0], bindings) > 0));
    queued.retain(|step| match step {
        Step::Launch(launch) => !launch.writes.first().is_some_and(|output| copied.remove(output)),
        _ => true,
    });
}

/// The kernels that those of the steps run which are launches.
pub(super) fn kernels_of<'a>(steps: &'a [&Step]) -> impl Iterator<Item = usize> + 'a {
    steps.iter().filter_map(|step| match step {
        Step::Launch(launch) => Some(launch.kernel),
        _ => None,
    })
}

/// The sizes, with the compute units of the largest chip that runs the executable, for a plan without a device.
pub fn on_largest_chip(executable: &Executable, sizes: &Bindings) -> Bindings {
    let mut bindings = sizes.clone();
    let most = Target::named(&executable.isa).map_or(1, |target| target.compute_unit_range[1]);
    Target::bind_compute_units(&mut bindings, most);
    bindings
}

/// The launches of a run in which each routed step takes its default route. `bindings` has every symbol.
pub fn default_launches<'a>(executable: &'a Executable, bindings: &Bindings) -> Result<Vec<&'a Launch>> {
    let steps = queued(executable, &executable.steps, bindings, |routed| {
        routed.own_routes(bindings).into_iter().next().ok_or_else(|| no_route(executable))
    })?;
    let launches = steps.into_iter().filter_map(|step| match step {
        Step::Launch(launch) => Some(launch),
        _ => None,
    });
    Ok(launches.collect())
}

/// The error for a step none of whose own routes is open at the sizes at hand.
pub(crate) fn no_route(executable: &Executable) -> RuntimeError {
    MalformedProgram { isa: executable.isa.clone(), reason: "a step has no route at these sizes".into() }
        .into()
}
