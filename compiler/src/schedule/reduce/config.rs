//! Chooses how the reduce schedule lays rows and columns over lanes.

use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{Expr, Target};

use super::lines::Lines;
use super::partial::Reduction;
use super::row_block::RowBlock;
use super::split::JOINED_AT_ONCE;
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::index::fitting_width;
use crate::schedule::team_size::TeamSize;
use crate::schedule::{
    Launch, MAX_UNROLL, WORKGROUP_LANES, power_above, power_below, unroll_limit, vector_width,
};

/// The largest workgroup that GPUs have.
pub const MAX_LANES: i64 = 1024;
/// The elements of a row that a lane should hold. Fewer would not make up for combining the team's totals.
pub const MIN_HELD_ELEMENTS: i64 = 16;
/// The vectors that a lane should take at least, so that enough loads are in flight.
const MIN_LANE_VECTORS: i64 = 4;
/// The lanes that lie side by side when memory runs along the rows: two cache lines of vectors.
pub const LANES_ACROSS: i64 = 16;
/// In a block of rows, arithmetic decides the time. A lane then takes so many vectors, which make up for combining its
/// totals with its team's, unless that leaves fewer lanes than fill a large GPU.
const BUSY_VECTORS: i64 = 32;
const MIN_BLOCK_TEAM_LANES: i64 = 4;
/// The most registers that a lane is given, however small its workgroup, so that several workgroups stay resident.
pub const MAX_LANE_REGISTERS: i64 = 160;
/// A shorter row would have too large a share of its elements outside its aligned vectors.
const MIN_COLUMNS_TO_ALIGN: i64 = 256;

/// The lanes that keep the memory of the target's largest chip busy: as many for each compute unit as the largest
/// workgroup has.
pub fn enough_lanes(target: &Target) -> i64 {
    target.compute_units().high() * MAX_LANES
}

/// Where a row is between one reduction and the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// In memory.
    Streamed,
    /// In registers, with whatever was worked out from it.
    Held,
    /// In registers, in its 16-bit type. That takes half as many, at the price of working things out again.
    HeldAsStored,
}

/// How a reduction is shared among lanes.
///
/// Vectors and neighbouring lanes run along whichever axis is contiguous in memory. These show the lane that reads each
/// vector, for teams of 4:
///
/// ```text
/// Along the columns: team_stride is 1      Across the rows: team_stride is 2
///            columns →                                   columns →
///   row 0    0 1 2 3 0 1 2 3                 rows 0-3    0 2 4 6 0 2 4 6
///   row 1    4 5 6 7 4 5 6 7                 rows 4-7    1 3 5 7 1 3 5 7
/// ```
#[derive(Clone, Debug)]
pub struct ReduceConfig {
    pub workgroup_lanes: i64,
    /// How many lanes share a row at most, and how far apart they are.
    pub team_lanes: i64,
    pub team_stride: i64,
    /// How many share it, if that follows a symbolic size.
    pub team_size: Option<TeamSize>,
    /// How the lanes lie instead, if that is over whole lines.
    pub lines: Option<Lines>,
    /// The rows, or vectors of rows, that a team takes together.
    pub block: RowBlock,
    /// How many such blocks it takes. With short rows, it takes several to keep enough loads in flight.
    pub turns: i64,
    /// Whether memory runs across the rows.
    pub is_across: bool,
    /// The elements of a vector along each axis. One of the two is 1.
    pub row_width: i64,
    pub column_width: i64,
    /// How many neighbours in a vector of [sub-rows](super::sub_rows) share a partial.
    pub rows_in_partial: i64,
    /// The vectors that a lane reads in one round of its loop. A held row has one round.
    pub unroll: i64,
    pub reading: Reading,
    /// Whether each row's vectors start at its first aligned element, as its length is no multiple of theirs.
    pub aligns_rows: bool,
    /// Whether the rows pass through a [tile](super::tile) in shared memory.
    pub is_tiled: bool,
    /// Whether the sizes forced vectors to be narrower than the types allow.
    pub is_narrowed: bool,
    /// Whether it is the [deep](Self::deep) configuration.
    pub is_deep: bool,
    /// The workgroups that its grid expects to share a compute unit, if it counts on that.
    pub resident: Option<i64>,
}

impl ReduceConfig {
    /// The configuration that streams over the longest rows that the sizes allow.
    pub fn streamed(fused: &Fused, target: &Target) -> ReduceConfig {
        Self::with_vectors(fused, target, vector_width(fused, target))
    }

    /// As [`Self::streamed`], with vectors of at most `widest` elements.
    pub fn with_vectors(fused: &Fused, target: &Target, widest: i64) -> ReduceConfig {
        let columns = fused.extents[COLUMN].high().min(MAX_EXTENT);
        let rows = &fused.extents[ROW];
        let shared = RowBlock::shared(fused).filter(|_| target.has_lanes());
        let is_across = shared.is_none() && fused.is_denser_along(ROW, COLUMN);
        // A GPU's vector must not run over the end of the fastest axis, where its elements would lie apart.
        let axes = if target.has_lanes() { fused.memory_axes() } else { Vec::new() };
        let run = |variable: usize| match axes.first() {
            Some(fastest) if fastest.variable == variable && fastest.stride == 1.into() => &fastest.extent,
            _ => &fused.extents[variable],
        };
        // Rows after the first would start out of alignment.
        let needs_whole_vectors = !target.unaligned_vectors() && rows.high() > 1;
        let (row_width, column_width) = match is_across {
            true => (fitting_width(widest, run(ROW)), 1),
            false if needs_whole_vectors || *run(COLUMN) != fused.extents[COLUMN] => {
                (1, fitting_width(widest, run(COLUMN)))
            }
            false => (1, widest),
        };
        let is_narrowed = row_width * column_width < widest;
        let column_width = column_width.min(power_below(columns));
        let vectors = columns / column_width;
        let (team_lanes, team_stride) = match &shared {
            _ if !target.has_lanes() => (1, 1),
            Some(block) => {
                let for_work =
                    (vectors / BUSY_VECTORS).max(enough_lanes(target) / block.count().high().max(1));
                (power_below(for_work.clamp(MIN_BLOCK_TEAM_LANES, WORKGROUP_LANES).min(vectors)), 1)
            }
            None if is_across => {
                let stride = power_above((rows / row_width).high())
                    .min(LANES_ACROSS * widest / row_width)
                    .min(target.wave_width.into());
                (power_below(vectors / MIN_LANE_VECTORS).min(WORKGROUP_LANES / stride), stride)
            }
            None => {
                let per_lane = (MIN_HELD_ELEMENTS / column_width).max(MIN_LANE_VECTORS);
                let coalesced = power_below(vectors).min(target.wave_width.into());
                (power_above((vectors + per_lane - 1) / per_lane).max(coalesced).min(MAX_LANES), 1)
            }
        };
        ReduceConfig {
            workgroup_lanes: if target.has_lanes() {
                (team_lanes * team_stride).max(WORKGROUP_LANES)
            } else {
                1
            },
            team_lanes,
            team_stride,
            // With narrower vectors it takes more loads to keep as many bytes in flight.
            unroll: match shared {
                Some(_) => 1,
                None => unroll_limit(fused, widest) * (widest / (row_width * column_width)).min(MAX_UNROLL),
            },
            block: shared.unwrap_or_else(|| RowBlock::single(rows / row_width)),
            is_across,
            row_width,
            column_width,
            is_narrowed,
            ..Self::one_lane_for_each_row(fused)
        }
    }

    pub fn one_lane_for_each_row(fused: &Fused) -> ReduceConfig {
        ReduceConfig {
            workgroup_lanes: WORKGROUP_LANES,
            team_lanes: 1,
            team_stride: 1,
            team_size: None,
            lines: None,
            block: RowBlock::single(fused.extents[ROW].clone()),
            turns: 1,
            is_across: false,
            row_width: 1,
            column_width: 1,
            rows_in_partial: 1,
            unroll: 1,
            reading: Reading::Streamed,
            aligns_rows: false,
            is_tiled: false,
            is_narrowed: false,
            is_deep: false,
            resident: None,
        }
    }

    /// The configuration of a launch that joins so many partials of each row. It takes as long as one lane's
    /// instructions, so each lane gets few.
    pub fn for_joining(fused: &Fused, partials: &Expr) -> ReduceConfig {
        Self::one_lane_for_each_row(fused).with_team_for(partials, JOINED_AT_ONCE, [1, WORKGROUP_LANES])
    }

    /// The same with the least team, within the `bounds`, in which no lane has more than `per_lane` of the `pieces`.
    pub fn with_team_for(&self, pieces: &Expr, per_lane: i64, bounds: [i64; 2]) -> ReduceConfig {
        let size = TeamSize::for_pieces(pieces, per_lane, bounds);
        let team_lanes = size.lanes().high();
        ReduceConfig {
            workgroup_lanes: team_lanes.max(WORKGROUP_LANES),
            team_lanes,
            team_size: size.lanes().as_constant().is_none().then_some(size),
            ..self.clone()
        }
    }

    /// The same with so many lanes in a workgroup, of which `team_stride` lie side by side.
    pub fn reshaped(&self, workgroup_lanes: i64, team_stride: i64) -> ReduceConfig {
        ReduceConfig {
            workgroup_lanes,
            team_lanes: workgroup_lanes / team_stride,
            team_stride,
            lines: None,
            ..self.clone()
        }
    }

    /// The same with full vectors from each row's first aligned element on, if only the rows' length narrowed them.
    pub fn aligned(&self, fused: &Fused, target: &Target) -> Option<ReduceConfig> {
        let row_major = fused.row_major_offset();
        // A small tensor, such as a mask, may be read an element at a time.
        let mut large = fused.loads_using(&[ROW, COLUMN]).filter(|(ty, _)| fused.is_large(ty));
        let is_possible = large.all(|(_, offset)| *offset == row_major)
            && self.is_narrowed
            && !self.is_across
            && self.block.rows() == 1
            && fused.extents[COLUMN].high() >= MIN_COLUMNS_TO_ALIGN;
        let column_width = vector_width(fused, target);
        let unroll = unroll_limit(fused, column_width);
        is_possible.then(|| ReduceConfig { column_width, unroll, aligns_rows: true, ..self.clone() })
    }

    /// Whether its kernel fits into a lane's registers, of which an eighth is left for addresses. Back ends
    /// finish one element of a vector before the next, so two vectors of temporaries cost next to nothing.
    pub fn fits(&self, launch: &Launch, target: &Target) -> bool {
        let registers = (i64::from(target.register_bytes) / 4 / self.workgroup_lanes).min(MAX_LANE_REGISTERS);
        let budget = registers * 7 / 8 + 2 * self.row_width * self.column_width;
        !target.has_lanes() || launch.kernel.peak_live_words() as i64 <= budget
    }

    /// The teams in a workgroup.
    pub fn teams(&self) -> Expr {
        if let Some(lines) = &self.lines {
            return lines.teams.clone();
        }
        let fixed = (self.workgroup_lanes / self.team_lanes).into();
        self.team_size.as_ref().map_or(fixed, |size| size.teams(self.workgroup_lanes))
    }

    /// The workgroups that all rows take.
    pub fn workgroups(&self) -> Expr {
        self.block.count().div_ceil(self.teams() * self.turns)
    }

    /// The lanes in a streaming team.
    pub fn streaming_lanes(&self) -> Expr {
        self.lines.as_ref().map_or(self.team_lanes.into(), |lines| lines.team_lanes.clone())
    }

    /// The columns that a streaming team takes in one round of its loop.
    pub fn round(&self) -> Expr {
        self.streaming_lanes() * (self.unroll * self.column_width)
    }

    /// The most columns that a team takes in one round, and so the most that a held row has.
    pub fn columns_in_round(&self) -> i64 {
        self.team_lanes * self.unroll * self.column_width
    }

    /// The elements in each value of a partial.
    pub fn partial_width(&self) -> i64 {
        self.row_width / self.rows_in_partial
    }

    /// Whether a held row's pieces go into a reduction one by one as they arrive. An extreme that is one instruction is
    /// so little work that a back end which leaves loads in their place would otherwise wait for all of them first.
    pub fn is_paced(&self, reduction: &Reduction, target: &Target) -> bool {
        let is_cheap = reduction.is_extreme() && target.extremes_keep_nan();
        self.reading != Reading::Streamed && is_cheap && target.has_lanes() && !target.paces_loads()
    }

    /// Pieces that are worked on together have their loads in flight together, and their results in registers.
    pub fn pieces_at_once(&self) -> usize {
        if self.reading == Reading::HeldAsStored { 1 } else { usize::MAX }
    }
}
