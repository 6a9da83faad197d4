//! The configurations for rows that are not held, and so are read in a loop.

use wavefuse_ir::{DType, Expr, Target};

use super::config::{LANES_ACROSS, MAX_LANE_REGISTERS, MAX_LANES, ReduceConfig};
use super::partial::Reduction;
use super::sub_rows::SubRows;
use crate::formula::{COLUMN, Fused, OnlineSum, ROW, Terms};
use crate::schedule::{WORKGROUP_LANES, power_below};

/// The most vectors that a lane has in flight in a deep kernel.
const MAX_DEEP_UNROLL: i64 = 16;
/// With more partials than this in a lane, too few waves are resident, and combining them takes too long.
const MAX_PARTIAL_BYTES: i64 = 128;
/// A small team's lanes take about so many vectors each, and together at least a cache line at a time.
const SMALL_TEAM_VECTORS: i64 = 12;
pub const MIN_SMALL_TEAM_LANES: i64 = 8;
/// What a streaming lane needs for addresses, counters and temporaries.
const OTHER_REGISTERS: i64 = 28;
/// Strides that only a run knows take up that room. The temporaries of a position then need registers of their own, as
/// do those of an online sum that has exponentials or is in f64.
const POSITION_REGISTERS: i64 = 40;
const ONLINE_REGISTERS: i64 = 24;

impl ReduceConfig {
    /// The configuration for rows that are not held. A streaming lane has few registers to spare in a large workgroup,
    /// and gains nothing there.
    pub fn unheld(self, fused: &Fused, target: &Target) -> ReduceConfig {
        let lanes = WORKGROUP_LANES;
        let [workgroup_lanes, team_lanes] = [self.workgroup_lanes, self.team_lanes].map(|n| n.min(lanes));
        let config = ReduceConfig { workgroup_lanes, team_lanes, ..self };
        config.aligned(fused, target).or_else(|| config.over_lines(fused, target, lanes)).unwrap_or(config)
    }

    /// The same with small teams, for rows that are many and need reading only once. Each lane then has enough
    /// vectors to make up for combining its partials with its team's.
    pub fn with_small_teams(&self, vectors: &Expr) -> ReduceConfig {
        let wanted = vectors.as_constant().map_or(0, |vectors| vectors / SMALL_TEAM_VECTORS);
        let team_lanes = power_below(wanted).max(MIN_SMALL_TEAM_LANES);
        ReduceConfig { workgroup_lanes: WORKGROUP_LANES, team_lanes, ..self.clone() }
    }

    /// The *deep* configuration, for when there are too few workgroups. Each row gets more lanes, and each lane more
    /// loads in flight: four times as many if it had no more than 16 elements in flight, and else twice as many.
    pub fn deep(&self, fused: &Fused, target: &Target) -> ReduceConfig {
        let over_lines = self.lines.as_ref().and_then(|_| self.over_lines(fused, target, MAX_LANES / 2));
        let reshaped = match (over_lines, self.team_stride) {
            (Some(larger), _) => ReduceConfig { resident: Some(1), ..larger },
            (None, stride @ LANES_ACROSS..) => self.reshaped(self.workgroup_lanes, stride / 2),
            (None, stride) => self.reshaped(MAX_LANES / 2, stride),
        };
        let is_narrow = self.row_width * self.column_width * self.unroll <= 16;
        ReduceConfig {
            unroll: (self.unroll * if is_narrow { 4 } else { 2 }).min(MAX_DEEP_UNROLL),
            is_deep: true,
            ..reshaped
        }
    }

    /// The configuration that sweeps parts of some sub-rows, given their usual one. Each row of a vector has partials
    /// of its own, so if those are many, a lane takes twice as many vectors of half the width.
    pub fn for_parts(&self, sub_rows: &SubRows, target: &Target) -> ReduceConfig {
        let fused = &sub_rows.fused;
        let sharing = |config: ReduceConfig| ReduceConfig {
            rows_in_partial: sub_rows.sharing_a_partial(config.row_width),
            ..config
        };
        let usual = sharing(self.clone());
        let reductions = Reduction::all(fused, true);
        // Each sub-row of a vector also keeps the position at which it starts.
        let starts = reductions.iter().filter_map(|it| it.position).filter(|_| sub_rows.count != 1.into());
        let dtypes = reductions.iter().flat_map(Reduction::dtypes).chain(starts.map(|start| start.dtype));
        let bytes: usize = dtypes.map(DType::bytes).sum();
        if !target.has_lanes()
            || usual.partial_width() == 1
            || bytes as i64 * usual.partial_width() <= MAX_PARTIAL_BYTES
        {
            return usual;
        }
        let halved = Self::with_vectors(fused, target, self.row_width / 2).unheld(fused, target);
        sharing(ReduceConfig { unroll: 2 * self.unroll, is_narrowed: self.is_narrowed, ..halved })
    }

    /// How many of its workgroups share a compute unit while they stream, up to so many `lanes`. A lane has its
    /// partials and one round's elements in registers.
    pub fn resident_workgroups(&self, fused: &Fused, target: &Target, lanes: i64) -> i64 {
        let words = |dtype: DType| dtype.widened().bytes().div_ceil(4) as i64;
        let partials: i64 = Reduction::all(fused, true).iter().flat_map(Reduction::dtypes).map(words).sum();
        let loaded: i64 = fused.loads_using(&[ROW, COLUMN]).map(|(ty, _)| words(ty.dtype)).sum();
        let has_free_strides = self.lines.is_some() && fused.extents[ROW].as_constant().is_none();
        let temporaries = |reduction: &Reduction| match (reduction.position, reduction.online) {
            _ if !has_free_strides => 0,
            (Some(_), _) => POSITION_REGISTERS,
            (None, Some(OnlineSum { terms: Terms::Squares { .. }, .. })) if reduction.dtype == DType::F32 => {
                0
            }
            (None, Some(_)) => ONLINE_REGISTERS,
            (None, None) => 0,
        };
        let streaming = OTHER_REGISTERS
            + Reduction::all(fused, true).iter().map(temporaries).sum::<i64>()
            + partials * self.partial_width()
            + loaded.max(1) * self.unroll * self.row_width * self.column_width;
        // A block of rows also keeps all that its rows have of their own.
        let registers = if self.block.rows() > 1 { MAX_LANE_REGISTERS } else { streaming };
        let occupied = (self.workgroup_lanes as u32).next_multiple_of(target.wave_width);
        (lanes.min(i64::from(target.register_bytes) / 4 / registers) / i64::from(occupied)).max(1)
    }
}
