//! Chooses how the reduce schedule lays rows and columns over lanes.

use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{Expr, Target};

use super::row_block::RowBlock;
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::index::fitting_width;
use crate::schedule::{
    ENOUGH_LANES, Launch, MAX_UNROLL, MAX_UNROLLED_INSTRUCTIONS, WORKGROUP_LANES, power_above, power_below,
    unroll_limit, vector_width,
};

/// The largest workgroup that GPUs have.
pub const MAX_LANES: i64 = 1024;
/// The elements of a row that a lane should hold. Fewer would not make up for combining the team's totals, and more
/// would take too many registers.
const MIN_HELD_ELEMENTS: i64 = 16;
const MAX_HELD_ELEMENTS: i64 = 64;
/// The vectors that a lane should take at least, so that enough loads are in flight.
const MIN_LANE_VECTORS: i64 = 4;
/// The lanes that lie side by side when memory runs along the rows: two cache lines of vectors.
const LANES_ACROSS: i64 = 16;
/// In a block of rows, arithmetic decides the time. A lane then takes so many vectors, which make up for combining its
/// totals with its team's, unless that leaves fewer lanes than fill a large GPU.
const BUSY_VECTORS: i64 = 32;
const MIN_BLOCK_TEAM_LANES: i64 = 4;
/// The most vectors that a lane has in flight in a deep kernel.
const MAX_DEEP_UNROLL: i64 = 16;
/// The most registers that a lane is given, however small its workgroup, so that several workgroups stay resident.
const MAX_LANE_REGISTERS: i64 = 160;
/// With fewer registers than this, widened rows leave too few waves to keep memory busy.
const ROOMY_REGISTER_BYTES: u32 = 512 << 10;
/// A shorter row would have too large a share of its elements outside its aligned vectors.
const MIN_COLUMNS_TO_ALIGN: i64 = 512;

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
    /// How many lanes share a row, and how far apart they are.
    pub team_lanes: i64,
    pub team_stride: i64,
    /// The rows, or vectors of rows, that a team takes.
    pub block: RowBlock,
    /// The elements of a vector along each axis. One of the two is 1.
    pub row_width: i64,
    pub column_width: i64,
    /// The vectors that a lane reads in one round of its loop.
    pub unroll: i64,
    pub reading: Reading,
    /// Whether each row's vectors start at its first aligned element, as its length is no multiple of theirs.
    pub aligns_rows: bool,
    /// Whether the sizes forced vectors to be narrower than the types allow.
    pub is_narrowed: bool,
    /// Whether it is the [deep](Self::deep) configuration.
    pub is_deep: bool,
}

impl ReduceConfig {
    /// The configuration that streams over the longest rows that the sizes allow.
    pub fn streamed(fused: &Fused, target: &Target) -> ReduceConfig {
        let columns = fused.extents[COLUMN].high().min(MAX_EXTENT);
        let (widest, rows) = (vector_width(fused, target), &fused.extents[ROW]);
        let shared = RowBlock::shared(fused).filter(|_| target.has_lanes());
        let is_across = shared.is_none() && fused.is_denser_along(ROW, COLUMN);
        let (row_width, column_width) = match is_across {
            true => (fitting_width(widest, rows), 1),
            // Rows after the first would start out of alignment.
            false if !target.unaligned_vectors() && rows.high() > 1 => {
                (1, fitting_width(widest, &fused.extents[COLUMN]))
            }
            false => (1, widest),
        };
        let is_narrowed = row_width * column_width < widest;
        let column_width = column_width.min(power_below(columns));
        let vectors = columns / column_width;
        let (team_lanes, team_stride) = match &shared {
            _ if !target.has_lanes() => (1, 1),
            Some(block) => {
                let for_work = (vectors / BUSY_VECTORS).max(ENOUGH_LANES / block.count().high().max(1));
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
            row_width,
            column_width,
            reading: Reading::Streamed,
            aligns_rows: false,
            is_narrowed,
            is_deep: false,
        }
    }

    /// The configuration in which a team of about `parts` lanes takes a single row.
    pub fn for_joining(fused: &Fused, parts: i64) -> ReduceConfig {
        ReduceConfig {
            workgroup_lanes: WORKGROUP_LANES,
            team_lanes: power_above(parts),
            team_stride: 1,
            block: RowBlock::single(fused.extents[ROW].clone()),
            row_width: 1,
            column_width: 1,
            unroll: 1,
            reading: Reading::Streamed,
            aligns_rows: false,
            is_narrowed: false,
            is_deep: false,
        }
    }

    /// The configurations in which lanes hold their row, if its length is a number and small enough; the best first.
    pub fn held(&self, fused: &Fused, target: &Target) -> Vec<ReduceConfig> {
        let Some(columns) = fused.extents[COLUMN].as_constant() else { return Vec::new() };
        let elements =
            |config: &ReduceConfig| (columns + config.team_lanes - 1) / config.team_lanes * self.row_width;
        let most =
            if target.has_lanes() { MAX_HELD_ELEMENTS } else { 2 * self.row_width * self.column_width };
        let instructions = fused.instructions(&fused.roots()) as i64;
        let is_short = |config: &ReduceConfig| {
            elements(config) <= most && elements(config) * instructions <= 4 * MAX_UNROLLED_INSTRUCTIONS
        };
        let mut configs = vec![self.clone()];
        if self.workgroup_lanes == MAX_LANES {
            // Half the lanes are tried first: two workgroups then share a compute unit, so that one loads while the
            // other combines, and each has half as many totals to combine.
            configs.insert(0, self.reshaped(MAX_LANES / 2, 1));
        } else if self.team_stride >= LANES_ACROSS
            && self.team_lanes * self.team_stride == self.workgroup_lanes
        {
            configs.extend([2, 4].map(|fewer| self.reshaped(self.workgroup_lanes, self.team_stride / fewer)));
        }
        let row_bytes: usize = fused.loads_using(&[ROW, COLUMN]).map(|(ty, _)| ty.dtype.bytes()).sum();
        let held = |config: ReduceConfig| {
            let is_tight = target.has_lanes() && target.register_bytes < ROOMY_REGISTER_BYTES;
            let stays_packed = is_tight && row_bytes == 2 && elements(&config) > MIN_HELD_ELEMENTS;
            ReduceConfig {
                reading: if stays_packed { Reading::HeldAsStored } else { Reading::Held },
                ..config
            }
        };
        configs.into_iter().filter(|config| self.block.rows() == 1 && is_short(config)).map(held).collect()
    }

    /// The same with so many lanes in a workgroup, of which `team_stride` lie side by side.
    pub fn reshaped(&self, workgroup_lanes: i64, team_stride: i64) -> ReduceConfig {
        ReduceConfig {
            workgroup_lanes,
            team_lanes: workgroup_lanes / team_stride,
            team_stride,
            ..self.clone()
        }
    }

    /// The *deep* configuration, for when there are too few workgroups. Each row gets more lanes, and each lane more
    /// loads in flight: four times as many if it had no more than 16 elements in flight, and else twice as many.
    pub fn deep(&self) -> ReduceConfig {
        let reshaped = match self.team_stride {
            stride @ LANES_ACROSS.. => self.reshaped(self.workgroup_lanes, stride / 2),
            stride => self.reshaped(MAX_LANES / 2, stride),
        };
        let is_narrow = self.row_width * self.column_width * self.unroll <= 16;
        ReduceConfig {
            unroll: (self.unroll * if is_narrow { 4 } else { 2 }).min(MAX_DEEP_UNROLL),
            is_deep: true,
            ..reshaped
        }
    }

    /// The configuration for rows that are not held. A streaming lane has few registers to spare in a large workgroup,
    /// and gains nothing there.
    pub fn unheld(self, fused: &Fused, target: &Target) -> ReduceConfig {
        let lanes = WORKGROUP_LANES;
        let [workgroup_lanes, team_lanes] = [self.workgroup_lanes, self.team_lanes].map(|n| n.min(lanes));
        let config = ReduceConfig { workgroup_lanes, team_lanes, ..self };
        let [rows, columns] = [ROW, COLUMN].map(|axis| &fused.extents[axis]);
        let in_order = Expr::variable(ROW as u32, rows) * columns + Expr::variable(COLUMN as u32, columns);
        let is_in_order = fused.loads_using(&[ROW, COLUMN]).all(|(_, offset)| *offset == in_order);
        if !(is_in_order
            && config.is_narrowed
            && config.block.rows() == 1
            && columns.high() >= MIN_COLUMNS_TO_ALIGN)
        {
            return config;
        }
        let column_width = vector_width(fused, target);
        ReduceConfig { column_width, unroll: unroll_limit(fused, column_width), aligns_rows: true, ..config }
    }

    /// Whether its kernel fits into a lane's registers, of which an eighth is left for addresses. Back ends
    /// finish one element of a vector before the next, so two vectors of temporaries cost next to nothing.
    pub fn fits(&self, launch: &Launch, target: &Target) -> bool {
        let registers = (i64::from(target.register_bytes) / 4 / self.workgroup_lanes).min(MAX_LANE_REGISTERS);
        let budget = registers * 7 / 8 + 2 * self.row_width * self.column_width;
        !target.has_lanes() || launch.kernel.peak_live_words() as i64 <= budget
    }

    /// The teams in a workgroup.
    pub fn teams(&self) -> i64 {
        self.workgroup_lanes / self.team_lanes
    }

    /// The rows that one workgroup takes.
    pub fn rows(&self) -> i64 {
        self.teams() * self.block.rows() * self.row_width
    }

    /// The workgroups that all rows take.
    pub fn workgroups(&self) -> Expr {
        self.block.count().div_ceil(self.teams())
    }
}
