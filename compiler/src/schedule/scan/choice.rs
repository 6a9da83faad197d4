//! Chooses a GPU's tiles for a scan, and whether its rows are split. The thresholds were fitted on an NVIDIA H100.

use wavefuse_ir::{Expr, Target};

use super::Parts;
use super::gpu::{RESIDENT_WORKGROUPS, Scan};
use super::tile::{Order, Tiling, WORKGROUP_LANES};
use crate::formula::{COLUMN, Formula, Fused, ROW};
use crate::schedule::accumulator::Accumulator;
use crate::schedule::long_depth::F32_BLOCK_DEPTH;
use crate::schedule::team_size::TeamSize;
use crate::schedule::{MAX_UNROLL, Schedule, power_above, power_below, unroll_limit};

/// The size of a lane's run. That much is in flight, and as much again in registers.
const RUN_BYTES: i64 = 64;
/// A row's team grows until the device's lanes are filled so many times. The last workgroups, which leave it partly
/// idle, are then a small share of all.
const TURNS_OF_DEVICE: i64 = 4;
/// Where memory runs across the rows, a tile has at least a cache line of them. It has at most so many that a wide
/// matrix still gives many workgroups, unless its rows are short.
const MIN_ROWS_ACROSS: i64 = 32;
const MAX_ROWS_ACROSS: i64 = 128;
/// A split row is read twice. That is quicker only if fewer than one compute unit in so many would have a workgroup.
const BUSY_UNITS_ONE_IN: i64 = 3;
/// So many tiles take longer than another launch does.
const MIN_TILES_TO_SPLIT: i64 = 6;
/// It bounds the scratch, and the totals that a workgroup adds up before it starts.
const MAX_PARTS: i64 = 1024;

pub fn schedule(fused: &Fused, target: &'static Target, accumulator: Accumulator) -> Schedule {
    let (rows, columns) = (&fused.extents[ROW], &fused.extents[COLUMN]);
    let as_load = |id: usize| match &fused.entries[id].formula {
        Formula::Load { read, offset } => Some((*read, offset)),
        _ => None,
    };
    let loads = Vec::from_iter(fused.sure_loads(&fused.line()[..1]).into_iter().filter_map(as_load));
    let loaded_bytes: usize = loads.iter().map(|&(read, _)| fused.reads[read].dtype.widened().bytes()).sum();
    let element_bytes = loaded_bytes.max(accumulator.dtype.bytes() * accumulator.ops().len());
    let run = power_below(RUN_BYTES / element_bytes as i64)
        .min(MAX_UNROLL * unroll_limit(fused, MAX_UNROLL))
        .min(power_above(columns.high()));
    let scan_by = |order, lanes: Expr, least: i64| {
        let team = TeamSize::for_pieces(&columns.div_ceil(run).minimum(lanes), 1, [least, WORKGROUP_LANES]);
        Scan { fused, target, accumulator, loads: &loads, tiling: Tiling { order, run, team } }
    };
    let units = target.compute_units().high();
    // The total so far gets one term for each tile, and too many equal ones would drift.
    let for_accuracy = columns / (run * F32_BLOCK_DEPTH);
    if fused.is_denser_along(ROW, COLUMN) {
        // The more rows a tile has, the longer are its accesses. So teams only grow until most units have a workgroup.
        let to_fill_device = Expr::from(units * WORKGROUP_LANES * 2 / 3) / rows;
        let to_fill_workgroup = Expr::from(WORKGROUP_LANES / 2) / rows + 1;
        let lanes = to_fill_device.maximum(for_accuracy).minimum(WORKGROUP_LANES / MIN_ROWS_ACROSS);
        let lanes = lanes.maximum(to_fill_workgroup).maximum(WORKGROUP_LANES / MAX_ROWS_ACROSS);
        return scan_by(Order::Across, lanes, 1).whole_or_split(MIN_ROWS_ACROSS);
    }
    let to_fill_device = Expr::from(TURNS_OF_DEVICE * units * RESIDENT_WORKGROUPS * WORKGROUP_LANES) / rows;
    let is_short = if fused.is_fallback() { (-1).into() } else { -columns.clone() + WORKGROUP_LANES };
    let short = || scan_by(Order::ShortRows, (WORKGROUP_LANES / run).into(), 1).scan(None).into();
    let long = || scan_by(Order::Along, to_fill_device.maximum(&for_accuracy), target.wave_width.into());
    Schedule::choose(is_short, short, || long().whole_or_split(1))
}

impl Scan<'_> {
    /// Rows are only split once teams have grown so far that a tile has its `least_rows`. Reckoning with those keeps
    /// the team's size out of the expressions, which would grow very large with it.
    fn whole_or_split(&self, least_rows: i64) -> Schedule {
        let (rows, columns) = (&self.fused.extents[ROW], &self.fused.extents[COLUMN]);
        let (units, workgroups) = (self.target.compute_units(), rows.div_ceil(least_rows));
        let tiles = rows.minimum(least_rows) * columns / (WORKGROUP_LANES * self.tiling.run);
        let is_starved = (&units - &workgroups * BUSY_UNITS_ONE_IN - 1).minimum(&tiles - MIN_TILES_TO_SPLIT);
        let for_accuracy = tiles.div_ceil(F32_BLOCK_DEPTH).minimum(MAX_PARTS);
        let to_fill_device = (units * RESIDENT_WORKGROUPS / workgroups).maximum(1);
        let wanted =
            (to_fill_device * (is_starved + 1).maximum(0).minimum(1)).maximum(for_accuracy).maximum(1);
        if wanted.high() == 1 {
            return self.scan(None).into();
        }
        // A row that is not split is one part, so that the same kernel scans it.
        let is_split = (&wanted - 1).minimum(1);
        let parts =
            Parts::new(self.fused, self.accumulator, WORKGROUP_LANES / least_rows * self.tiling.run, &wanted);
        parts.schedule([self.add_up(&parts).only_if(&is_split), self.scan(Some(&parts))])
    }
}
