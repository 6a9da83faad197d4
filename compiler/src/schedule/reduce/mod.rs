//! The reduce schedule: a team of lanes takes each row through its chain of reductions, then writes the
//! outputs.
//!
//! A row that fits is read once and stays in registers. A longer one is read again for each link of the
//! chain that is no [follower](followers). When a few very long rows would leave the device idle, each is split
//! among workgroups, and each such link is a launch that leaves partial results in scratch memory.

mod block;
mod followers;
mod kernel;
mod layout;
mod tally;

use kernel::{Split, kernel};
use layout::Layout;
use tally::Reduction;
use wavefuse_ir::{Expr, Target, TensorType};

use super::Schedule;
use crate::formula::{COLUMN, Fused, ROW};

/// A row of symbolic length up to this gets one wave, and a longer one a workgroup.
const SHORT_ROW: i64 = 1024;
/// Rows are split when a workgroup would have this many elements, and there are too few workgroups.
const MIN_ELEMENTS_TO_SPLIT: i64 = 1 << 17;
const ENOUGH_WORKGROUPS: i64 = 1024;
const MIN_ELEMENTS_IN_PART: i64 = 1 << 14;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let columns = &fused.extents[COLUMN];
    let long = Layout::streaming(fused, target);
    let whole = |layout: &Layout| kernel(fused, target, layout, None);
    for held in long.held(fused, target) {
        let launch = whole(&held);
        if !target.has_lanes() || launch.kernel.peak_live_words() <= held.register_budget(target) {
            return launch.into();
        }
    }

    let long = long.unheld(fused, target);
    let unsplit = || {
        let wave = i64::from(target.wave_width);
        if long.team_stride > 1 || long.team_lanes <= wave || columns.as_constant().is_some() {
            return whole(&long).into();
        }
        let (team_lanes, longest) =
            if long.block.rows() > 1 { (8, SHORT_ROW / 2) } else { (wave, SHORT_ROW) };
        let short = Layout { team_lanes, unroll: 1, ..long.clone() };
        Schedule::choose(-columns.clone() + longest, || whole(&short).into(), || whole(&long).into())
    };
    let (workgroups, elements) = (long.workgroups(), columns * long.rows().min(fused.extents[ROW].high()));
    let is_starved = (&elements - MIN_ELEMENTS_TO_SPLIT).minimum(-workgroups.clone() + ENOUGH_WORKGROUPS / 2);
    let split = || {
        let wanted = (Expr::from(ENOUGH_WORKGROUPS) / workgroups).minimum(elements / MIN_ELEMENTS_IN_PART);
        let granule = long.team_lanes * long.column_width * long.unroll;
        let span = columns.div_ceil(wanted * granule) * granule;
        split_rows(fused, target, &long, columns.div_ceil(&span).minimum(ENOUGH_WORKGROUPS), span)
    };
    Schedule::choose(is_starved, split, unsplit)
}

fn split_rows(fused: &Fused, target: &'static Target, layout: &Layout, parts: Expr, span: Expr) -> Schedule {
    let reductions = Reduction::all(fused, true);
    let tallies = |reduction: &Reduction| {
        vec![TensorType::new(reduction.dtype, [&parts, &fused.extents[ROW]]); reduction.ops().len()]
    };
    let scratch: Vec<TensorType> = reductions.iter().flat_map(tallies).collect();
    let levels: std::collections::BTreeSet<usize> =
        reductions.iter().map(|reduction| reduction.level).collect();
    let launch = |level| {
        kernel(fused, target, layout, Some(Split { parts: &parts, span: &span, scratch: &scratch, level }))
    };
    Schedule::Launches { launches: levels.into_iter().map(Some).chain([None]).map(launch).collect(), scratch }
}
