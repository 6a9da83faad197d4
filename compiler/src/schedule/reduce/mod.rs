//! The reduce schedule: a [team](super::combine::Team) of lanes takes each row through its reductions, then writes the
//! outputs. A reduction's *level* is how many reductions must finish one after another to give it: in a softmax, the
//! maximum has level 1 and the sum level 2.
//!
//! A row that fits is *held*: it is read once and stays in registers (a persistent reduction). A longer one is
//! *streamed*: it is read again for each level, except for [online sums](online), and for the outputs. When a few very
//! long rows would leave the device idle, each is *split* among workgroups. Each such level is then a launch that
//! leaves [partials](partial) in scratch memory.
//!
//! The thresholds of this folder were fitted on an NVIDIA H200, unless they give another reason.

mod config;
mod kernel;
mod online;
mod partial;
mod row_block;

use std::collections::BTreeSet;

use config::{MAX_LANES, ReduceConfig};
use kernel::{Split, kernel};
use partial::Reduction;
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
/// Splitting aims at so many workgroups, about four for each compute unit of a large chip, and starts at half that.
const ENOUGH_WORKGROUPS: i64 = 512;
/// So many workgroups, one for nearly each compute unit, can still keep memory busy.
const FEWEST_WORKGROUPS: i64 = 112;
/// A part has at least so many elements, which make up for storing and joining its partials.
const MIN_ELEMENTS_IN_PART: i64 = 1 << 14;
/// Rows are also split when a GPU's lane would add more terms in f32, as equal ones could then end 1e-4 off.
const MAX_TERMS_IN_LANE: i64 = 2 * F32_BLOCK_DEPTH;
/// The results of up to this many parts are joined within a wave.
const FEW_PARTS: i64 = 32;
/// The team for a block of short rows. Each lane has work for all rows of the block, so few lanes are enough.
const SHORT_BLOCK_LANES: i64 = 8;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let config = ReduceConfig::streamed(fused, target);
    // A long row that needs reading only once gains nothing by being held.
    if !Reduction::is_one_pass(fused) || fused.extents[COLUMN].high() < LONG_ROW {
        let held = config.held(fused, target).iter().find_map(|held| fitting_kernel(fused, target, held));
        if let Some(launch) = held {
            return launch.into();
        }
    }

    let config = config.unheld(fused, target);
    let columns = &fused.extents[COLUMN];
    let (workgroups, elements) =
        (config.workgroups(), columns * config.rows().min(fused.extents[ROW].high()));
    let is_starved = (&elements - MIN_ELEMENTS_TO_SPLIT).minimum(-workgroups.clone() + ENOUGH_WORKGROUPS / 2);
    let sums_f32 = |reduction: &Reduction| reduction.sums_floats() && reduction.dtype == DType::F32;
    let parts_for_accuracy = if target.has_lanes() && Reduction::all(fused, true).iter().any(sums_f32) {
        columns.div_ceil(config.team_lanes * MAX_TERMS_IN_LANE).minimum(ENOUGH_WORKGROUPS)
    } else {
        1.into()
    };
    let is_too_long = &parts_for_accuracy - 2;

    let split = || {
        let parts_for_speed =
            (Expr::from(ENOUGH_WORKGROUPS) / &workgroups).minimum(&elements / MIN_ELEMENTS_IN_PART);
        let wanted = parts_for_speed.maximum(&parts_for_accuracy);
        // Each part is a whole number of the unrolled loop's rounds.
        let round = config.team_lanes * config.column_width * config.unroll;
        let span = columns.div_ceil(wanted * round) * round;
        split_rows(fused, target, &config, columns.div_ceil(&span).minimum(ENOUGH_WORKGROUPS), span)
    };
    let deep_or_split = || {
        if !target.has_lanes() || config.block.rows() > 1 || !Reduction::is_one_pass(fused) {
            return split();
        }
        // While nearly every compute unit has a workgroup, more loads in flight cost less than a second launch.
        let deep = config.deep();
        let one_launch = || fitting_kernel(fused, target, &deep).map_or_else(split, Schedule::from);
        let is_enough = (deep.workgroups() - FEWEST_WORKGROUPS).minimum(-is_too_long.clone() - 1);
        Schedule::choose(is_enough, one_launch, split)
    };
    Schedule::choose(is_starved.maximum(&is_too_long), deep_or_split, || whole_rows(fused, target, &config))
}

/// The kernel for whole rows, if it fits into a lane's registers.
fn fitting_kernel(fused: &Fused, target: &'static Target, config: &ReduceConfig) -> Option<Launch> {
    Some(kernel(fused, target, config, None)).filter(|launch| config.fits(launch, target))
}

/// One launch that streams whole rows. The size of its teams follows the rows' length.
fn whole_rows(fused: &Fused, target: &'static Target, config: &ReduceConfig) -> Schedule {
    let (columns, wave) = (&fused.extents[COLUMN], i64::from(target.wave_width));
    let usual = || kernel(fused, target, config, None);
    if config.team_stride > 1 || config.team_lanes <= wave {
        return usual().into();
    }
    let is_block = config.block.rows() > 1;
    let (team_lanes, short_row) =
        if is_block { (SHORT_BLOCK_LANES, SHORT_ROW / 2) } else { (wave, SHORT_ROW) };
    let short =
        || kernel(fused, target, &ReduceConfig { team_lanes, unroll: 1, ..config.clone() }, None).into();
    // With few loads in flight in each lane, two of the largest workgroups fit into a compute unit.
    let largest = ReduceConfig { unroll: config.unroll.min(2), ..config.reshaped(MAX_LANES, 1) };
    let long = || fitting_kernel(fused, target, &largest).unwrap_or_else(usual).into();
    let is_long = if Reduction::is_one_pass(fused) || is_block { (-1).into() } else { columns - LONG_ROW };
    Schedule::choose(-columns.clone() + short_row, short, || {
        Schedule::choose(is_long, long, || usual().into())
    })
}

/// Splits each row into `parts` of `span` columns. Each level is a launch, and a last one writes the outputs.
fn split_rows(
    fused: &Fused,
    target: &'static Target,
    config: &ReduceConfig,
    parts: Expr,
    span: Expr,
) -> Schedule {
    let reductions = Reduction::all(fused, true);
    let partials = |reduction: &Reduction| {
        vec![TensorType::new(reduction.dtype, [&parts, &fused.extents[ROW]]); reduction.ops().len()]
    };
    let scratch: Vec<TensorType> = reductions.iter().flat_map(partials).collect();
    let launch = |config: &ReduceConfig, level| {
        kernel(fused, target, config, Some(Split { parts: &parts, span: &span, scratch: &scratch, level }))
    };
    let levels: BTreeSet<usize> = reductions.iter().map(|reduction| reduction.level).collect();
    let level_launches: Vec<Launch> = levels.into_iter().map(|level| launch(config, Some(level))).collect();
    let ending_with = |last: &ReduceConfig| {
        let launches = level_launches.iter().cloned().chain([launch(last, None)]).collect();
        Schedule::Launches { launches, scratch: scratch.clone() }
    };
    // A launch that only joins the parts takes as long as one lane's instructions, so each lane gets few.
    // But with several levels, a later one joins the earlier parts too, and both must do so in the same order.
    let only_joins =
        target.has_lanes() && level_launches.len() == 1 && fused.writes.iter().all(|write| write.is_per_row);
    let has_few_parts = if only_joins { -parts.clone() + FEW_PARTS } else { (-1).into() };
    let joining = || ending_with(&ReduceConfig::for_joining(fused, parts.high().min(FEW_PARTS)));
    Schedule::choose(has_few_parts, joining, || ending_with(config))
}
