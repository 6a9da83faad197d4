//! The map schedule: each workgroup takes a run of positions, and each lane a few vectors of it. Stencils and
//! transposes go by [patches](patch), [shared planes](planes) or [shared tiles](shared_tile) instead.

mod candidates;
mod config;
mod patch;
mod planes;
mod points;
mod search;
mod shared_tile;

use std::collections::BTreeSet;

use wavefuse_ir::{Expr, Target, TensorType};

use super::evaluate::point;
use super::index::full_vector;
use super::strided_loop::StridedLoop;
use super::{
    Launch, MAX_UNROLLED_ELEMENTS, Schedule, Search, WORKGROUP_LANES, Writer, power_below, unroll_limit,
    vector_width,
};
use crate::formula::{BATCH, Fused};

/// The positions in a CPU's workgroup: enough to hide the call, few enough to share among threads.
const CPU_SPAN: i64 = 4096;
/// What a GPU's lane should be loading at once to keep memory busy.
const BYTES_IN_FLIGHT: i64 = 32;
/// With fewer elements, more workgroups are worth more than more loads in each lane.
const MIN_ELEMENTS_TO_UNROLL: i64 = 1 << 21;
/// More loads than this, as a stencil has, would take too many registers if they all started at once.
const MAX_EARLY_LOADS: usize = 8;

pub fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    candidates::schedule(fused, target, search).unwrap_or_else(|| flat(fused, target, &[]).into())
}

/// The kernel that takes no notice of the output's axes. `scratch` is that of the launches beside it.
pub fn flat(fused: &Fused, target: &'static Target, scratch: &[TensorType]) -> Launch {
    let mut width = vector_width(fused, target);
    if target.has_lanes() {
        // A vector that took two stores would fill only half of each sector with either.
        width = fused.writes.iter().map(|write| full_vector(write.ty.dtype)).fold(width, i64::min);
        // A fallback also serves windows, all of whose loads may be in registers at once.
        if fused.is_fallback() {
            width = width
                .min(power_below(MAX_UNROLLED_ELEMENTS / fused.loads_using(&[BATCH]).count().max(1) as i64));
        }
    }
    flat_in_vectors(fused, target, scratch, width)
}

fn flat_in_vectors(fused: &Fused, target: &'static Target, scratch: &[TensorType], width: i64) -> Launch {
    let count = &fused.extents[BATCH];
    let (lanes, unroll, span) = if target.has_lanes() {
        let is_large = |elements: Expr| elements.estimate() * 2.0 >= count.estimate();
        let streams = fused.loads_using(&[BATCH]).filter(|(ty, _)| is_large(ty.elements()));
        let bytes = streams.map(|(ty, _)| ty.dtype.bytes() as i64 * width).sum::<i64>().max(1);
        let wanted = if count.high() < MIN_ELEMENTS_TO_UNROLL { 1 } else { BYTES_IN_FLIGHT / bytes };
        let unroll = power_below(wanted.min(unroll_limit(fused, width)));
        (WORKGROUP_LANES, unroll, WORKGROUP_LANES * unroll * width)
    } else {
        (1, 1, CPU_SPAN)
    };
    // A division or a root has a branch for rare operands, and no back end moves a later load above that. The lane
    // would then wait for memory twice.
    let reads_first = target.has_lanes() && fused.loads_using(&[BATCH]).count() <= MAX_EARLY_LOADS;
    let mut launch =
        Writer::new(fused, target, lanes, scratch).launch([&count.div_ceil(span)], |writer, [workgroup]| {
            let positions =
                StridedLoop::new(count, &writer.lane, lanes, width, unroll).part(&workgroup, &span.into());
            positions.for_each(writer, |writer, pieces| {
                let points: Vec<_> =
                    pieces.iter().map(|piece| (point([(BATCH, &piece.position)]), None)).collect();
                if reads_first {
                    for (at, _) in &points {
                        writer.request(&fused.roots(), at);
                    }
                }
                writer.write_outputs(|_| true, &points);
            });
        });
    // Each position belongs to one lane, which has all its values before it stores any.
    let buffers =
        fused.element_wise_pairs().into_iter().flat_map(|(read, write)| [read, fused.reads.len() + write]);
    launch.kernel.overlapping = BTreeSet::from_iter(buffers).into_iter().collect();
    launch
}
