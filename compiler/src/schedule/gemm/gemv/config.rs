//! Chooses how a GEMV is shared among lanes.
//!
//! The constants were fitted on an NVIDIA H200, unless they give another reason.

use wavefuse_ir::Target;

use crate::formula::{BATCH, COLUMN, DEPTH, Fused};
use crate::schedule::gemm::FusedGemm;
use crate::schedule::index::{VECTOR_BYTES, fitting_width, full_vector};
use crate::schedule::{WORKGROUP_LANES, power_within};

/// Teams are gathered into workgroups of this many lanes, if there are that many.
const SMALL_WORKGROUP_LANES: i64 = 128;
/// What a symbolic extent is taken to be.
const ASSUMED_EXTENT: f64 = 1024.0;
/// With vectors along the long axis, each of their elements has its own sum. These bound the registers that a lane's
/// sums take, and the elements of such a vector.
const MAX_SUM_REGISTERS: i64 = 64;
const MAX_LONG_WIDTH: i64 = 8;
/// The elements of the long axis that neighbouring lanes read side by side: a 128-byte cache line of 16-bit ones.
const COALESCED_ELEMENTS: f64 = 64.0;
/// A prologue of more instructions is *heavy*: unrolling it would cost too much code and too many registers.
const MAX_LIGHT_INSTRUCTIONS: usize = 12;
/// The loads that a lane has in flight, if it has one sum of one register. With more sums it has fewer.
pub const LOADS_IN_FLIGHT: i64 = 8;
/// The same for one sum with vectors along the long axis. Each step goes down to another row of memory there, and
/// fewer lanes with more loads each stay closer together. It needs a back end that paces loads, or it would spill.
const DEEP_LOADS_IN_FLIGHT: i64 = 32;
/// Where loads are [rolling](super::rolling): the bytes of the large operand that a wave has in flight along the depth.
const ROLLING_BYTES_PER_WAVE: i64 = 8 << 10;
/// There, a team takes up to so many vectors of the large operands for each load of the small one, which would otherwise
/// be half of the first-level cache's work. A heavy prologue leaves registers for half as many.
const MAX_SHARING_VECTORS: i64 = 4;
/// The lanes that keep a compute unit's share of the memory busy.
const LANES_PER_UNIT: f64 = 1024.0;
/// The most workgroups that share a sum (split-K).
const MAX_SPLITS: i64 = 32;
/// Each split of split-K leaves a lane at least so many vectors to read, which pays for the second launch.
const MIN_LOADS_IN_SPLIT: f64 = 32.0;

/// How a GEMV is shared among lanes.
#[derive(Clone, Copy)]
pub struct GemvConfig {
    /// The long axis: [`COLUMN`] if there are few rows, and else `ROW`.
    pub long: usize,
    /// Whether vectors run along the depth, rather than along the long axis.
    pub is_along_depth: bool,
    /// The elements of a vector, where the extent allows.
    pub widest: i64,
    /// The neighbouring vectors of the long axis that one team takes. They share each load of the small operand.
    pub team_vectors: i64,
    /// The lanes that share a sum, and how far apart they are.
    pub team_lanes: i64,
    pub team_stride: i64,
    pub workgroup_lanes: i64,
    /// The positions of the depth that a lane reads in each step.
    pub unroll: i64,
    /// The workgroups that share a sum (split-K).
    pub splits: i64,
}

impl GemvConfig {
    /// The configuration for a group's sibling GEMMs of all these `widths`.
    pub fn new(widths: &[Fused], long: usize, lines: i64, target: &Target) -> Self {
        let fused = widths.iter().max_by_key(|own| own.extents[COLUMN].high()).expect("there is a GEMM");
        let (gemms, wave) = (FusedGemm::all(fused), i64::from(target.wave_width));
        let dtype = fused.entries[gemms[0].operands[0]].dtype;
        let is_along_depth = !fused.is_denser_along(long, DEPTH);

        // The vectors.
        let most_gemms = widths.iter().map(|own| own.contractions().count()).fold(1, usize::max);
        let sum_registers = lines * (most_gemms * dtype.widened().bytes() / 4) as i64;
        let widest = if is_along_depth {
            full_vector(dtype)
        } else {
            power_within((MAX_SUM_REGISTERS / sum_registers).min(MAX_LONG_WIDTH) as f64, full_vector(dtype))
        };
        let width = fitting_width(widest, &fused.extents[if is_along_depth { DEPTH } else { long }]) as f64;

        // The work: how many teams there are, and how many vectors each reads.
        let size =
            |own: &Fused, axis: usize| own.extents[axis].as_constant().map_or(ASSUMED_EXTENT, |n| n as f64);
        let length = widths.iter().map(|own| size(own, long)).sum::<f64>() * fused.extents[BATCH].estimate();
        let depth = size(fused, DEPTH);
        let (vectors, team_loads) =
            if is_along_depth { (length, depth / width) } else { (length / width, depth) };
        let is_light = gemms.iter().all(|gemm| fused.instructions(&gemm.operands) <= MAX_LIGHT_INSTRUCTIONS);
        let (units, is_sharing) =
            (target.compute_units().high() as f64, is_along_depth && target.has_buffer_loads());
        // Teams only take several vectors if enough of them are left to fill the chip.
        let to_spare = vectors * team_loads.min(WORKGROUP_LANES as f64) / (units * LANES_PER_UNIT);
        let most_shared = MAX_SHARING_VECTORS / most_gemms as i64 / if is_light { 1 } else { 2 };
        let team_vectors = if is_sharing { power_within(to_spare, most_shared) } else { 1 };
        let teams = vectors / team_vectors as f64;

        // The team. Along the depth it is at least a wave, whose loads are then coalesced.
        let (team_stride, least_team) = if is_along_depth {
            (1, wave)
        } else {
            (power_within(teams.min(COALESCED_ELEMENTS / width), wave), 1)
        };
        let wanted_team = (units * LANES_PER_UNIT / teams).max(least_team as f64).min(team_loads);
        let mut team_lanes = power_within(wanted_team, WORKGROUP_LANES / team_stride);

        // The unrolling.
        let is_deep = !is_along_depth && sum_registers <= 1 && target.paces_loads();
        let in_flight = if is_deep { DEEP_LOADS_IN_FLIGHT } else { LOADS_IN_FLIGHT };
        let in_flight =
            if team_vectors > 1 { ROLLING_BYTES_PER_WAVE / (wave * VECTOR_BYTES as i64) } else { in_flight };
        let most_unrolled = if is_light { (in_flight / (sum_registers * team_vectors)).max(2) } else { 1 };
        let mut unroll = power_within(team_loads / team_lanes as f64, most_unrolled);

        // A short sum is all latency, to which each further step and each barrier between waves adds. So it gets the
        // smallest team that can read it in one step, even if that step is somewhat longer than usual.
        if is_along_depth && team_vectors == 1 && fused.extents[DEPTH].as_constant().is_some() {
            let longest_step = if is_light { most_unrolled * 3 / 2 } else { (4 / sum_registers).max(3) };
            let loads_in_lane = |team_lanes: i64| (team_loads / team_lanes as f64).ceil() as i64;
            let smallest = (0..)
                .map(|doublings| least_team << doublings)
                .take_while(|&lanes| lanes <= team_lanes)
                .find(|&lanes| loads_in_lane(lanes) <= longest_step);
            if let Some(lanes) = smallest {
                (team_lanes, unroll) = (lanes, loads_in_lane(lanes).max(1));
            }
        }

        // The workgroups, and split-K if they are too few to fill a chip. No split is left without a step.
        let all_lanes = teams * team_lanes as f64;
        let workgroup_lanes =
            (team_lanes * team_stride).max(power_within(all_lanes, SMALL_WORKGROUP_LANES)).max(wave);
        let workgroups = all_lanes / workgroup_lanes as f64;
        let steps = team_loads / (team_lanes * unroll) as f64;
        let to_fill_chip = units / workgroups;
        let affordable = steps * unroll as f64 / MIN_LOADS_IN_SPLIT;
        let splits = power_within(to_fill_chip.min(affordable).min(steps), MAX_SPLITS);
        Self {
            long,
            is_along_depth,
            widest,
            team_vectors,
            team_lanes,
            team_stride,
            workgroup_lanes,
            unroll,
            splits,
        }
    }

    /// The teams in a workgroup.
    pub fn teams(&self) -> i64 {
        self.workgroup_lanes / self.team_lanes
    }

    /// The elements of a vector along the long axis and along the depth. One of them is 1.
    pub fn vector_widths(&self, fused: &Fused) -> [i64; 2] {
        let along = |axis: usize| fitting_width(self.widest, &fused.extents[axis]);
        if self.is_along_depth { [1, along(DEPTH)] } else { [along(self.long), 1] }
    }
}
