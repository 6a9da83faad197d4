//! Chooses how the reduce schedule lays rows and columns over lanes.

use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{Expr, Target};

use super::block::Block;
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::index::fitting_width;
use crate::schedule::{
    Launch, MAX_UNROLLED_INSTRUCTIONS, WORKGROUP_LANES, power_above, power_below, unroll_limit, vector_width,
};

pub const MAX_LANES: i64 = 1024;
/// The elements of a row that a lane should hold, at least, and at most.
const HELD_ELEMENTS: [i64; 2] = [16, 64];
/// The vectors that a lane should hold at least, so that enough loads are in flight.
const HELD_VECTORS: i64 = 4;
/// The lanes that lie side by side when memory runs along the rows: two cache lines of vectors.
pub const LANES_ACROSS: i64 = 16;
/// Where arithmetic decides the time: the vectors that make up for combining a lane's totals with its team's,
/// and the lanes that fill a large GPU.
const BUSY_VECTORS: i64 = 32;
const ENOUGH_LANES: i64 = 1 << 17;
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

/// Vectors run along either the columns or the rows, whichever way memory does.
#[derive(Clone, Debug)]
pub struct Layout {
    pub workgroup_lanes: i64,
    /// How many lanes share a row, and how far apart they are.
    pub team_lanes: i64,
    pub team_stride: i64,
    /// The rows, or vectors of rows, that a team takes.
    pub block: Block,
    pub row_width: i64,
    pub column_width: i64,
    pub unroll: i64,
    pub reading: Reading,
    /// Whether each row's vectors start at its first aligned element, as its length is no multiple of theirs.
    pub aligns_rows: bool,
    /// Whether the sizes forced vectors to be narrower than the types allow.
    pub is_narrowed: bool,
}

impl Layout {
    /// The layout that streams over the longest rows that the sizes allow.
    pub fn streaming(fused: &Fused, target: &Target) -> Layout {
        let columns = fused.extents[COLUMN].high().min(MAX_EXTENT);
        let (widest, rows) = (vector_width(fused, target), &fused.extents[ROW]);
        let shared = Block::shared(fused).filter(|_| target.has_lanes());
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
        let chunks = columns / column_width;
        let (team_lanes, team_stride) = match &shared {
            _ if !target.has_lanes() => (1, 1),
            Some(block) => {
                let for_work = (chunks / BUSY_VECTORS).max(ENOUGH_LANES / block.count().high().max(1));
                (power_below(for_work.clamp(4, WORKGROUP_LANES).min(chunks)), 1)
            }
            None if is_across => {
                let stride = power_above((rows / row_width).high())
                    .min(LANES_ACROSS * widest / row_width)
                    .min(target.wave_width.into());
                (power_below(chunks / 4).min(WORKGROUP_LANES / stride), stride)
            }
            None => {
                let per_lane = (HELD_ELEMENTS[0] / column_width).max(HELD_VECTORS);
                let coalesced = power_below(chunks).min(target.wave_width.into());
                (power_above((chunks + per_lane - 1) / per_lane).max(coalesced).min(MAX_LANES), 1)
            }
        };
        Layout {
            workgroup_lanes: if target.has_lanes() {
                (team_lanes * team_stride).max(WORKGROUP_LANES)
            } else {
                1
            },
            team_lanes,
            team_stride,
            // Narrow loads must be more, to keep as many bytes in flight.
            unroll: match shared {
                Some(_) => 1,
                None => unroll_limit(fused, widest) * (widest / (row_width * column_width)).min(4),
            },
            block: shared.unwrap_or_else(|| Block::single(rows / row_width)),
            row_width,
            column_width,
            reading: Reading::Streamed,
            aligns_rows: false,
            is_narrowed,
        }
    }

    /// The layout in which a team of about `parts` lanes takes a single row.
    pub fn for_joining(fused: &Fused, parts: i64) -> Layout {
        Layout {
            workgroup_lanes: WORKGROUP_LANES,
            team_lanes: power_above(parts),
            team_stride: 1,
            block: Block::single(fused.extents[ROW].clone()),
            row_width: 1,
            column_width: 1,
            unroll: 1,
            reading: Reading::Streamed,
            aligns_rows: false,
            is_narrowed: false,
        }
    }

    /// The layouts in which lanes hold their row, if its length is a number and small enough; the best first.
    pub fn held(&self, fused: &Fused, target: &Target) -> Vec<Layout> {
        let Some(columns) = fused.extents[COLUMN].as_constant() else { return Vec::new() };
        let elements =
            |layout: &Layout| (columns + layout.team_lanes - 1) / layout.team_lanes * self.row_width;
        let most = if target.has_lanes() { HELD_ELEMENTS[1] } else { 2 * self.row_width * self.column_width };
        let instructions = fused.instructions(&fused.roots()) as i64;
        let is_short = |layout: &Layout| {
            elements(layout) <= most && elements(layout) * instructions <= 4 * MAX_UNROLLED_INSTRUCTIONS
        };
        let mut shapes = vec![self.clone()];
        if self.workgroup_lanes == MAX_LANES {
            // Two workgroups take turns at memory, and each has half as many totals to combine.
            shapes.insert(0, self.reshaped(MAX_LANES / 2, 1));
        } else if self.team_stride >= LANES_ACROSS
            && self.team_lanes * self.team_stride == self.workgroup_lanes
        {
            shapes.extend([2, 4].map(|fewer| self.reshaped(self.workgroup_lanes, self.team_stride / fewer)));
        }
        let row_bytes: usize = fused.loads_using(&[ROW, COLUMN]).map(|(ty, _)| ty.dtype.bytes()).sum();
        let held = |layout: Layout| {
            let is_tight = target.has_lanes() && target.register_bytes < ROOMY_REGISTER_BYTES;
            let stays_packed = is_tight && row_bytes == 2 && elements(&layout) > HELD_ELEMENTS[0];
            Layout { reading: if stays_packed { Reading::HeldAsStored } else { Reading::Held }, ..layout }
        };
        shapes.into_iter().filter(|layout| self.block.rows() == 1 && is_short(layout)).map(held).collect()
    }

    /// The same with so many lanes in a workgroup, of which `team_stride` lie side by side.
    pub fn reshaped(&self, workgroup_lanes: i64, team_stride: i64) -> Layout {
        Layout { workgroup_lanes, team_lanes: workgroup_lanes / team_stride, team_stride, ..self.clone() }
    }

    /// The same with more loads in flight in each lane, for when there are few lanes.
    pub fn deeper(&self) -> Layout {
        let is_narrow = self.row_width * self.column_width * self.unroll <= 16;
        Layout { unroll: (self.unroll * if is_narrow { 4 } else { 2 }).min(16), ..self.clone() }
    }

    /// The layout for rows that are not held. A streaming lane has few registers to spare in a large workgroup,
    /// and gains nothing there.
    pub fn unheld(self, fused: &Fused, target: &Target) -> Layout {
        let lanes = WORKGROUP_LANES;
        let [workgroup_lanes, team_lanes] = [self.workgroup_lanes, self.team_lanes].map(|n| n.min(lanes));
        let layout = Layout { workgroup_lanes, team_lanes, ..self };
        let [rows, columns] = [ROW, COLUMN].map(|axis| &fused.extents[axis]);
        let in_order = Expr::variable(ROW as u32, rows) * columns + Expr::variable(COLUMN as u32, columns);
        let is_in_order = fused.loads_using(&[ROW, COLUMN]).all(|(_, offset)| *offset == in_order);
        if !(is_in_order
            && layout.is_narrowed
            && layout.block.rows() == 1
            && columns.high() >= MIN_COLUMNS_TO_ALIGN)
        {
            return layout;
        }
        let column_width = vector_width(fused, target);
        Layout { column_width, unroll: unroll_limit(fused, column_width), aligns_rows: true, ..layout }
    }

    /// Whether its kernel fits into a lane's registers, of which an eighth is left for addresses. Back ends
    /// finish one element of a vector before the next, so two vectors of temporaries cost next to nothing.
    pub fn fits(&self, launch: &Launch, target: &Target) -> bool {
        let registers = (i64::from(target.register_bytes) / 4 / self.workgroup_lanes).min(160);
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
