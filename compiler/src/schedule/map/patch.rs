//! Writes the kernel in which each lane takes a patch of the output, in its registers.
//!
//! Points are evaluated one by one and without branches, from elements of aligned vectors. The kernel builder
//! writes no instruction twice, so whatever two points have in common is loaded or worked out once. The last
//! patch along an axis is moved back to fit, and stores the same values as the neighbour that it overlaps.

use wavefuse_ir::index::{axes, element_count, flatten};
use wavefuse_ir::{Expr, Target};

use super::config::PatchConfig;
use crate::formula::sharing::indices;
use crate::formula::{BATCH, Formula, Fused, Write};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::{Launch, Writer};

/// The most registers that a lane may need. With more, too few waves would be resident to keep memory busy.
pub const MAX_LIVE_WORDS: usize = 128;

pub fn kernel(fused: &Fused, target: &'static Target, config: &PatchConfig) -> Launch {
    // A map's offsets divide its one position to find each axis. Written in terms of those axes, they need no division.
    let position = flatten(&axes(&config.patch.extents), &config.patch.extents);
    let by_axes = |formula: &Formula| match formula {
        Formula::Load { offset, .. } => vec![offset.at(std::slice::from_ref(&position))],
        Formula::Padded { margins, .. } => {
            margins.iter().map(|m| m.at(std::slice::from_ref(&position))).collect()
        }
        _ => Vec::new(),
    };
    let expressions: Vec<Vec<Expr>> = fused.entries.iter().map(|entry| by_axes(&entry.formula)).collect();

    let groups: Vec<Expr> =
        config.lanes.iter().map(|&(axis, lanes)| config.patch.patches(axis).div_ceil(lanes)).collect();
    let writer = Writer::new(fused, target, config.lanes.iter().map(|&(_, lanes)| lanes).product(), &[]);
    let mut launch = writer.launch([&element_count(&groups)], |writer, [workgroup]| {
        let (origin, exists) = locate(writer, config, &groups, workgroup);
        let (&width, outer) = config.patch.sides.split_last().expect("a patch has an axis");
        writer.when(exists, |writer| {
            for row in indices(outer) {
                let index = |column: i64| -> Vec<Expr> {
                    origin
                        .iter()
                        .zip(row.iter().chain([&column]))
                        .map(|(start, &step)| start + step)
                        .collect()
                };
                let outputs: Vec<Vec<Value>> = (0..width)
                    .map(|column| evaluate(writer, &expressions, &position, &index(column)))
                    .collect();
                let offset = position.at(&index(0)) + vector_at(&0.into(), width);
                for number in 0..fused.writes.len() {
                    let vector =
                        writer.code.build(&Vec::from_iter(outputs.iter().map(|stored| stored[number])));
                    writer.store(writer.output(number), &offset, vector);
                }
            }
        });
    });
    launch.narrowed = config.patch.narrowed;
    launch
}

/// The index of the first point of this lane's patch, and the condition that it has a patch.
fn locate(
    writer: &mut Writer<'_>,
    config: &PatchConfig,
    groups: &[Expr],
    mut workgroup: Expr,
) -> (Vec<Expr>, Option<Value>) {
    let (mut origin, mut exists) = (vec![Expr::from(0); groups.len()], None);
    let mut lane = writer.lane.clone();
    for (place, (&(axis, lanes), groups)) in config.lanes.iter().zip(groups).enumerate() {
        let group = if place + 1 == config.lanes.len() { workgroup.clone() } else { &workgroup % groups };
        let patch = group * lanes + &lane % lanes;
        (workgroup, lane) = (workgroup / groups, lane / lanes);
        let is_inside = writer.is_below(&patch, &config.patch.patches(axis));
        exists = writer.both(exists, is_inside);

        // Counted in steps that divide the extent, so that the alignment stays known.
        let (extent, side) = (&config.patch.extents[axis], config.patch.sides[axis]);
        let step = fitting_width(1 << side.trailing_zeros(), extent);
        let last = (extent - side) / step;
        let steps = writer.index(&(patch * (side / step)).minimum(&last));
        origin[axis] = writer.bind(steps, &(last + 1)) * step;
    }
    (origin, exists)
}

/// What each output stores at one index. `expressions` has each formula's offset or margins.
fn evaluate(
    writer: &mut Writer<'_>,
    expressions: &[Vec<Expr>],
    position: &Expr,
    index: &[Expr],
) -> Vec<Value> {
    let (fused, at) = (writer.fused, point([(BATCH, &position.at(index))]));
    let is_padded = fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Padded { .. }));
    for (id, (entry, expressions)) in fused.entries.iter().zip(expressions).enumerate() {
        let value = match entry.formula {
            Formula::Load { read, .. } => {
                let stored = writer.read_element(read, &expressions[0].at(index), is_padded);
                writer.code.widen(stored)
            }
            Formula::Padded { inside, fill, .. } => {
                let is_inside = expressions.iter().fold(None, |all, margin| {
                    let this_side = writer.is_below(&(-1).into(), &margin.at(index));
                    writer.both(all, this_side)
                });
                let (inside, fill) = (writer.value(inside, &at), writer.constant(fill, 1));
                is_inside.map_or(inside, |is_inside| writer.code.select(is_inside, inside, fill))
            }
            _ => writer.value(id, &at),
        };
        writer.remember(id, &at, value);
    }
    let stored = |write: &Write| {
        let value = writer.value(write.value, &at);
        writer.code.narrow(value, write.ty.dtype)
    };
    fused.writes.iter().map(stored).collect()
}
