//! The order in which workgroups take the tiles of a result.
//!
//! Workgroups that run at the same time should share operands in the cache. So they are numbered down a *group* of
//! a few rows of tiles first, and only then across (threadblock swizzling, or grouped ordering). A result of at most
//! [`GROUP_ROWS`] tiles across is numbered row by row. In miniature, with groups of three rows, the workgroups of a
//! result of 5 by 4 tiles are:
//!
//! ```text
//!     0   3   6   9
//!     1   4   7  10     group 0
//!     2   5   8  11
//!    12  14  16  18     group 1
//!    13  15  17  19
//! ```
//!
//! The last group may be shorter. No workgroup is left without a tile, so each [die](crate::schedule::dies) has its share.

use wavefuse_ir::Expr;

use crate::schedule::Writer;

/// The most rows of tiles in a group. The 128 or so workgroups that run together then cover 8 by 16 tiles, which is
/// nearly a square, and so reads few bytes of the operands.
const GROUP_ROWS: i64 = 8;

pub struct GroupedOrder {
    /// The tiles down and across the result.
    extents: [Expr; 2],
    groups: Expr,
    group_rows: Expr,
}

impl GroupedOrder {
    pub fn new(down: Expr, across: Expr) -> Self {
        let groups = if across.high() > GROUP_ROWS { down.div_ceil(GROUP_ROWS) } else { down.clone() };
        let group_rows = if groups == down { 1.into() } else { down.div_ceil(groups.maximum(1)).maximum(1) };
        Self { extents: [down, across], groups, group_rows }
    }

    pub fn tiles(&self) -> Expr {
        &self.extents[0] * &self.extents[1]
    }

    /// The number down and across of the tile at a position in this order.
    pub fn tile(&self, writer: &mut Writer<'_>, position: &Expr) -> [Expr; 2] {
        let [down, across] = &self.extents;
        let group_tiles = (&self.group_rows * across).maximum(1);
        let group = writer.named(&(position / &group_tiles), &self.groups);
        let in_group = writer.named(&(position - &group * &group_tiles), &group_tiles);
        let last_rows = (down - (&self.groups - 1) * &self.group_rows).maximum(1);
        // A division is only cheap if the host knows its divisor, so the last group has one of its own.
        let is_last = (&group + 2 - &self.groups).maximum(0);
        let by_last = |usual: Expr, last: Expr| &usual + &is_last * (last - &usual);
        let column = by_last(&in_group / &self.group_rows, &in_group / &last_rows);
        let column = writer.named(&column, across);
        let row =
            &group * &self.group_rows + in_group - &column * by_last(self.group_rows.clone(), last_rows);
        [writer.named(&row, down), column]
    }
}
