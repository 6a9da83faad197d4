//! Chooses how the reduce schedule lays rows and columns over lanes.

use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{Expr, Target};

use super::index::fitting_width;
use super::{WORKGROUP_LANES, unroll_limit, vector_width};
use crate::formula::{COLUMN, Fused, ROW};

const MAX_LANES: i64 = 1024;
/// The elements of a row that a lane should hold, at least, and at most.
const HELD_ELEMENTS: [i64; 2] = [16, 64];
/// The vectors that a lane should hold at least, so that enough loads are in flight.
const HELD_VECTORS: i64 = 4;
/// The lanes that lie side by side when memory runs along the rows: two cache lines of vectors.
const LANES_ACROSS: i64 = 16;

/// Vectors run along either the columns or the rows, whichever way memory does.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub workgroup_lanes: i64,
    /// How many lanes share a row, and how far apart they are.
    pub team_lanes: i64,
    pub team_stride: i64,
    pub row_width: i64,
    pub column_width: i64,
    pub unroll: i64,
    /// Whether a row stays in registers from one reduction to the next, rather than being read again.
    pub is_held: bool,
    /// Whether the sizes forced vectors to be narrower than the types allow.
    pub is_narrowed: bool,
}

impl Layout {
    /// The layout that streams over the longest rows that the sizes allow.
    pub fn streaming(fused: &Fused, target: &Target) -> Layout {
        let columns = fused.extents[COLUMN].high().min(MAX_EXTENT);
        let (widest, rows) = (vector_width(fused, target), &fused.extents[ROW]);
        let is_across = fused.is_denser_along(ROW, COLUMN);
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
        let (team_lanes, team_stride) = match is_across {
            _ if !target.has_lanes() => (1, 1),
            true => {
                let stride = power_above((rows / row_width).high()).min(LANES_ACROSS);
                (power_below(chunks / 4).min(WORKGROUP_LANES / stride), stride)
            }
            false => {
                let per_lane = (HELD_ELEMENTS[0] / column_width).max(HELD_VECTORS);
                let coalesced = power_below(chunks).min(target.wave_width.into());
                (power_above((chunks + per_lane - 1) / per_lane).max(coalesced).min(MAX_LANES), 1)
            }
        };
        Layout {
            workgroup_lanes: if target.has_lanes() { team_lanes.max(WORKGROUP_LANES) } else { 1 },
            team_lanes,
            team_stride,
            row_width,
            column_width,
            unroll: unroll_limit(fused, row_width * column_width),
            is_held: false,
            is_narrowed,
        }
    }

    /// The same lanes holding their row, if its length is a number and small enough.
    pub fn held(self, fused: &Fused) -> Option<Layout> {
        let (columns, width) = (fused.extents[COLUMN].as_constant()?, self.row_width * self.column_width);
        let elements = (columns + self.team_lanes - 1) / self.team_lanes * self.row_width;
        let most = if self.workgroup_lanes == 1 { 2 * width } else { HELD_ELEMENTS[1] };
        let is_short =
            elements * fused.instructions(&fused.roots()) as i64 <= 4 * super::MAX_UNROLLED_INSTRUCTIONS;
        (elements <= most && is_short).then_some(Layout { is_held: true, ..self })
    }

    /// A streaming lane has few registers to spare in a larger workgroup, and gains nothing there.
    pub fn with_usual_workgroup(self) -> Layout {
        let [workgroup_lanes, team_lanes] =
            [self.workgroup_lanes, self.team_lanes].map(|lanes| lanes.min(WORKGROUP_LANES));
        Layout { workgroup_lanes, team_lanes, ..self }
    }

    /// The most 32-bit values that a kernel may have live at once. Every GPU has 64 Ki registers for a
    /// workgroup, and an eighth is left for addresses. Back ends finish one element of a vector before
    /// the next, so two vectors of temporaries cost next to nothing.
    pub fn register_budget(&self) -> usize {
        (((1 << 16) / self.workgroup_lanes).min(160) * 7 / 8 + 2 * self.row_width * self.column_width)
            as usize
    }

    /// The rows that one workgroup takes.
    pub fn rows(&self) -> i64 {
        self.workgroup_lanes / self.team_lanes * self.row_width
    }

    /// The workgroups that all rows take.
    pub fn workgroups(&self, fused: &Fused) -> Expr {
        fused.extents[ROW].div_ceil(self.rows())
    }
}

fn power_below(n: i64) -> i64 {
    1 << n.max(1).ilog2()
}

fn power_above(n: i64) -> i64 {
    power_below(n.saturating_mul(2) - 1)
}
