//! Writes the kernel in which each lane takes a patch of the output, in its registers.
//!
//! It loads aligned vectors straight from the buffers. The last patch along an axis is moved back to fit, and stores
//! the same values as the neighbour that it overlaps.

use wavefuse_ir::index::{element_count, unflatten};
use wavefuse_ir::{Expr, Target};

use super::config::Patch;
use super::points::{Buffers, Point};
use crate::formula::BATCH;
use crate::formula::patch::MapAxes;
use crate::kernel::{MAX_WIDTH, Value};
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::{Launch, Writer};

/// The most registers that a lane may need. With more, too few waves would be resident to keep memory busy.
const MAX_LIVE_WORDS: usize = 128;
/// With so many taps, arithmetic decides the time, and fewer waves are enough.
const MANY_TAPS: usize = 25;
const MAX_BUSY_LIVE_WORDS: usize = 168;
/// A lane with a patch has much to do, so small workgroups share the work more evenly among the compute units.
pub const LANES: i64 = 128;

/// The order in which a lane works through its patch.
#[derive(Clone, Copy)]
enum Traversal {
    /// Each formula at all points, and then the stores. A filter's weights are used once, and all loads come before
    /// any division, whose branch for rare operands would hold later ones back.
    ByFormula,
    /// Each point through all formulas, with a store as soon as a vector is complete. That takes fewer registers, as
    /// it keeps only a few rows of each step of a stencil.
    ByPoint,
}

/// The kernel, if it fits into a lane's registers.
pub fn kernel(axes: &MapAxes<'_>, target: &'static Target, patch: &Patch) -> Option<Launch> {
    // Blocks serve transposes and stencils of several steps, which are short of registers.
    let traversals = match patch.block.is_some() && !axes.is_padded() {
        true => [Traversal::ByPoint, Traversal::ByFormula],
        false => [Traversal::ByFormula, Traversal::ByPoint],
    };
    let mut launches = traversals.into_iter().map(|traversal| write(axes, target, patch, traversal));
    launches.find(|launch| fits_registers(axes, launch))
}

pub fn fits_registers(axes: &MapAxes<'_>, launch: &Launch) -> bool {
    launch.kernel.peak_live_words()
        <= if axes.taps() >= MANY_TAPS { MAX_BUSY_LIVE_WORDS } else { MAX_LIVE_WORDS }
}

fn write(axes: &MapAxes<'_>, target: &'static Target, patch: &Patch, traversal: Traversal) -> Launch {
    let (fused, by_axes, counts) = (axes.fused, axes.expressions(), patch.counts(&axes.extents));
    let (lanes, workgroups) = match &patch.block {
        None => (LANES, element_count(&counts).div_ceil(LANES)),
        Some(block) => {
            let groups = Vec::from_iter(block.iter().map(|&(axis, lanes)| counts[axis].div_ceil(lanes)));
            (block.iter().map(|&(_, lanes)| lanes).product(), element_count(&groups))
        }
    };
    let width = fitting_width(MAX_WIDTH as i64, &patch.run(&axes.extents).into());
    Writer::new(fused, target, lanes, &[]).launch([&workgroups], |writer, [workgroup]| {
        let (numbers, exists) = locate(writer, patch, &counts, workgroup);
        let origin = patch.origin(writer, &axes.extents, &numbers);
        writer.when(exists, |writer| {
            let indices = patch.indices(&origin);
            let points = Vec::from_iter(indices.iter().map(|index| Point::new(axes, &by_axes, index)));
            if let Traversal::ByFormula = traversal {
                Point::evaluate_all(&points, writer, &mut Buffers);
            }
            for vector in points.chunks(width as usize) {
                if let Traversal::ByPoint = traversal {
                    for point in vector.chunks(1) {
                        Point::evaluate_all(point, writer, &mut Buffers);
                    }
                }
                store(writer, vector);
            }
        });
    })
}

/// The number of this lane's patch along each axis, and the condition that it has one.
fn locate(
    writer: &mut Writer<'_>,
    patch: &Patch,
    counts: &[Expr],
    mut workgroup: Expr,
) -> (Vec<Expr>, Option<Value>) {
    let Some(block) = &patch.block else {
        let (number, exists) = writer.clamp(&(workgroup * LANES + &writer.lane), &element_count(counts));
        return (unflatten(&number, counts), exists);
    };
    let (mut numbers, mut exists) = (vec![Expr::from(0); counts.len()], None);
    let mut lane = writer.lane.clone();
    for (place, &(axis, lanes)) in block.iter().enumerate() {
        let groups = counts[axis].div_ceil(lanes);
        let group = if place + 1 == block.len() { workgroup.clone() } else { &workgroup % &groups };
        numbers[axis] = group * lanes + &lane % lanes;
        (workgroup, lane) = (workgroup / groups, lane / lanes);
        let is_inside = writer.is_below(&numbers[axis], &counts[axis]);
        exists = writer.both(exists, is_inside);
    }
    (numbers, exists)
}

/// Stores each output at points that are neighbours in it.
fn store(writer: &mut Writer<'_>, points: &[Point]) {
    let offset = &points[0].at[BATCH] + vector_at(&0.into(), points.len() as i64);
    for number in 0..writer.fused.writes.len() {
        let elements = Vec::from_iter(points.iter().map(|point| point.result(writer, number)));
        let vector = writer.code.build(&elements);
        writer.store(writer.output(number), &offset, vector);
    }
}
