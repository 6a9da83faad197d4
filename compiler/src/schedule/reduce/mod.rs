//! The reduce schedule: a [team] of lanes takes each row through its reductions, then writes the outputs. A
//! reduction's *level* is how many reductions must finish one after another to give it: in a softmax, the maximum has
//! level 1 and the sum level 2.
//!
//! A row that fits is [held]: it is read once and stays in registers (a persistent reduction). A longer one is
//! *streamed*: it is read again for each level, except for [online sums](online) and [positions](position), and for
//! the outputs. When a few very long rows would leave the device idle, each is [split] among workgroups. So
//! are rows that memory interleaves, after they are taken apart into [sub-rows](sub_rows). A group may also reduce
//! [both axes](both_axes) of a matrix.
//!
//! The thresholds of this folder were fitted on NVIDIA's H100 and H200, unless they give another reason.

pub mod both_axes;
mod choice;
mod columns;
mod config;
mod held;
mod kernel;
mod lines;
mod online;
mod partial;
mod pieces;
mod position;
mod row_block;
mod rows;
mod split;
mod streaming;
mod sub_rows;
mod team;
mod tile;

use choice::{Choice, Chooser, WORKGROUPS_FOR_EACH_UNIT};
use config::ReduceConfig;
use sub_rows::SubRows;
use wavefuse_ir::Target;

use super::offer::Candidate;
use super::{Schedule, Search};
use crate::formula::Fused;

pub fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    if fused.has_column_totals() {
        return both_axes::schedule(fused, target);
    }
    let fused = &fused.in_memory_order();
    let usual = ReduceConfig::streamed(fused, target);
    let sub_rows = SubRows::of(fused, target, &usual).unwrap_or_else(|| SubRows::whole(fused));
    let forms = held::forms(fused, target, &usual);
    let write = |choice: Choice| {
        Chooser { fused, target, usual: &usual, sub_rows: &sub_rows, choice }.schedule(&forms)
    };
    let by_rule = write(Choice::BY_RULE);
    // With symbolic sizes the rules need several kernels already, and rivals would multiply them.
    if !target.has_lanes() || fused.extents.iter().any(|extent| extent.as_constant().is_none()) {
        return by_rule;
    }

    // Whether narrow accesses or a second read cost more depends on the chip's caches, so that is always timed.
    let is_interleaved = sub_rows.count != 1.into() && !forms.is_empty();
    let holding = |name, holds| {
        let candidate = Candidate::new(name, Some(Choice { holds: Some(holds), ..Choice::BY_RULE }));
        if is_interleaved { candidate } else { candidate.wide() }
    };
    let splitting = |name, workgroups_for_each_unit| {
        Candidate::new(name, Some(Choice { workgroups_for_each_unit, ..Choice::BY_RULE })).wide()
    };
    let candidates = vec![
        Candidate::new("usual", None),
        holding("held", true),
        holding("streamed", false),
        splitting("fewer-parts", WORKGROUPS_FOR_EACH_UNIT / 2),
        splitting("more-parts", WORKGROUPS_FOR_EACH_UNIT * 2),
    ];
    search.offer(candidates, |choice| match choice {
        None => Some(by_rule.clone()),
        Some(choice) => Some(write(*choice)).filter(|other| !has_same_launches(other, &by_rule)),
    })
}

fn has_same_launches(a: &Schedule, b: &Schedule) -> bool {
    let [a, b] =
        [a, b].map(|schedule| schedule.launches().into_iter().map(|launch| (&launch.kernel, &launch.grid)));
    a.eq(b)
}
