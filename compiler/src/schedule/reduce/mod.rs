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

use std::collections::BTreeSet;

use kernel::{Split, kernel};
use layout::{LANES_ACROSS, Layout, MAX_LANES};
use tally::Reduction;
use wavefuse_ir::{DType, Expr, Target, TensorType};

use super::long_depth::F32_BLOCK_DEPTH;
use super::{Launch, Schedule};
use crate::formula::{COLUMN, Fused, ROW};

/// A row of symbolic length up to this gets one wave, and a longer one a workgroup.
const SHORT_ROW: i64 = 1024;
/// A longer row that is read twice gets the largest workgroup, so that fewer rows share the cache meanwhile.
const LONG_ROW: i64 = 1 << 14;
/// Rows are split when a workgroup would have this many elements, and there are too few workgroups.
const MIN_ELEMENTS_TO_SPLIT: i64 = 1 << 17;
const ENOUGH_WORKGROUPS: i64 = 512;
/// So many workgroups, one for nearly each compute unit, can still keep memory busy.
const FEWEST_WORKGROUPS: i64 = 112;
const MIN_ELEMENTS_IN_PART: i64 = 1 << 14;
/// Rows are also split when a GPU's lane would add more terms in f32, as equal ones could then end 1e-4 off.
const MAX_TERMS_IN_LANE: i64 = 2 * F32_BLOCK_DEPTH;
/// The results of up to this many parts are joined within a wave.
const FEW_PARTS: i64 = 32;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let columns = &fused.extents[COLUMN];
    let (long, takes_one_sweep) = (Layout::streaming(fused, target), Reduction::take_one_sweep(fused));
    let whole = |layout: &Layout| kernel(fused, target, layout, None);
    let fitting = |layout: &Layout| Some(whole(layout)).filter(|launch| layout.fits(launch, target));
    let is_worth_holding = !takes_one_sweep || columns.high() < LONG_ROW;
    if let Some(launch) = long.held(fused, target).iter().filter(|_| is_worth_holding).find_map(fitting) {
        return launch.into();
    }

    let long = long.unheld(fused, target);
    let is_block = long.block.rows() > 1;
    let unsplit = || {
        let wave = i64::from(target.wave_width);
        if long.team_stride > 1 || long.team_lanes <= wave {
            return whole(&long).into();
        }
        let (team_lanes, short_row) = if is_block { (8, SHORT_ROW / 2) } else { (wave, SHORT_ROW) };
        let short = || whole(&Layout { team_lanes, unroll: 1, ..long.clone() }).into();
        // With few loads in flight in each lane, two of the largest workgroups fit into a compute unit.
        let widest = Layout { unroll: long.unroll.min(2), ..long.reshaped(MAX_LANES, 1) };
        let longest = || fitting(&widest).unwrap_or_else(|| whole(&long)).into();
        let beyond_long = if takes_one_sweep || is_block { (-1).into() } else { columns - LONG_ROW };
        Schedule::choose(-columns.clone() + short_row, short, || {
            Schedule::choose(beyond_long, longest, || whole(&long).into())
        })
    };

    let (workgroups, elements) = (long.workgroups(), columns * long.rows().min(fused.extents[ROW].high()));
    let is_starved = (&elements - MIN_ELEMENTS_TO_SPLIT).minimum(-workgroups.clone() + ENOUGH_WORKGROUPS / 2);
    let sums_f32 = |reduction: &Reduction| reduction.sums_floats() && reduction.dtype == DType::F32;
    let parts_for_accuracy = match target.has_lanes() && Reduction::all(fused, true).iter().any(sums_f32) {
        true => columns.div_ceil(long.team_lanes * MAX_TERMS_IN_LANE).minimum(ENOUGH_WORKGROUPS),
        false => 1.into(),
    };
    let is_too_long = &parts_for_accuracy - 2;
    let split = || {
        let wanted = (Expr::from(ENOUGH_WORKGROUPS) / &workgroups).minimum(&elements / MIN_ELEMENTS_IN_PART);
        let wanted = wanted.maximum(&parts_for_accuracy);
        let granule = long.team_lanes * long.column_width * long.unroll;
        let span = columns.div_ceil(wanted * granule) * granule;
        split_rows(fused, target, &long, columns.div_ceil(&span).minimum(ENOUGH_WORKGROUPS), span)
    };
    let starved = || {
        if !target.has_lanes() || is_block || !takes_one_sweep {
            return split();
        }
        // A second launch takes longer than a few busy workgroups lose.
        let deep = match long.team_stride {
            stride @ LANES_ACROSS.. => long.reshaped(long.workgroup_lanes, stride / 2),
            stride => long.reshaped(MAX_LANES / 2, stride),
        };
        let deep = deep.deeper();
        let single = || fitting(&deep).map_or_else(split, Schedule::from);
        let is_enough = (deep.workgroups() - FEWEST_WORKGROUPS).minimum(-is_too_long.clone() - 1);
        Schedule::choose(is_enough, single, split)
    };
    Schedule::choose(is_starved.maximum(&is_too_long), starved, unsplit)
}

fn split_rows(fused: &Fused, target: &'static Target, layout: &Layout, parts: Expr, span: Expr) -> Schedule {
    let reductions = Reduction::all(fused, true);
    let tallies = |reduction: &Reduction| {
        vec![TensorType::new(reduction.dtype, [&parts, &fused.extents[ROW]]); reduction.ops().len()]
    };
    let scratch: Vec<TensorType> = reductions.iter().flat_map(tallies).collect();
    let launch = |layout: &Layout, level| {
        kernel(fused, target, layout, Some(Split { parts: &parts, span: &span, scratch: &scratch, level }))
    };
    let levels: BTreeSet<usize> = reductions.iter().map(|reduction| reduction.level).collect();
    let sweeps: Vec<Launch> = levels.into_iter().map(|level| launch(layout, Some(level))).collect();
    let ending_with = |last: &Layout| {
        let launches = sweeps.iter().cloned().chain([launch(last, None)]).collect();
        Schedule::Launches { launches, scratch: scratch.clone() }
    };
    // A launch that only joins the parts takes as long as one lane's instructions, so each lane gets few.
    // But a later sweep joins the earlier parts too, and both must do so in the same order.
    let only_joins =
        target.has_lanes() && sweeps.len() == 1 && fused.writes.iter().all(|write| write.is_per_row);
    let has_few_parts = if only_joins { -parts.clone() + FEW_PARTS } else { (-1).into() };
    let joining = || ending_with(&Layout::for_joining(fused, parts.high().min(FEW_PARTS)));
    Schedule::choose(has_few_parts, joining, || ending_with(layout))
}
