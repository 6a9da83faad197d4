//! Takes rows apart where memory interleaves them so finely that no lane could read whole vectors of one.
//!
//! In a group norm with channels last, a row is a few neighbouring channels of every pixel. Each of those channels
//! becomes a row of its own, a *sub-row*. Vectors then run across the sub-rows, whatever the size of a group, and a
//! later launch joins the partials of each row's sub-rows. With groups of 3 channels and vectors of 4:
//!
//! ```text
//! row        0 0 0 1   1 1 2 2   2 3 3 3
//! sub-row    0 1 2 3   4 5 6 7   8 9 A B
//! pixel 0   |x x x x| |x x x x| |x x x x|
//! pixel 1   |x x x x| |x x x x| |x x x x|
//! ```
//!
//! The same serves a sum over the first axis of a matrix of odd width. Several lines of it together are a whole
//! number of vectors, so a row has a sub-row for each of those lines.

use wavefuse_ir::{Expr, Target};

use super::config::ReduceConfig;
use super::partial::Reduction;
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::evaluate::point;
use crate::schedule::index::{VECTOR_BYTES, fitting_width};
use crate::schedule::vector_width;

/// A row whose elements lie side by side for this many vectors, two cache lines, is read well enough as it is.
const LONG_RUN_VECTORS: i64 = 16;
/// With fewer bytes side by side than a sector of the cache, even a row that is read only once is slow.
const SECTOR_BYTES: i64 = 32;
/// A sub-row has at least so many columns, which make up for storing and joining its partials.
const MIN_COLUMNS: i64 = 32;
/// Where fewer lines than this make whole vectors, each load has four bytes or more, which is enough as it is.
const MIN_LINES_TO_LEAVE_SOME: i64 = 8;
/// With fewer elements in all, the launches that sub-rows take cost more than narrow accesses do.
const MIN_ELEMENTS_TO_BEAT_HOLDING: i64 = 1 << 22;

/// How each row is taken apart. Sub-row `k` of a row has its columns `k`, `k + count`, `k + 2 count` and so on.
pub struct SubRows {
    /// The group's formulas, with the sub-rows for rows.
    pub fused: Fused,
    /// The sub-rows of a row.
    pub count: Expr,
    /// So many rows lie side by side in memory, between one sub-row of a row and its next.
    rows_between: Expr,
    /// It is not negative at the sizes where memory interleaves the rows finely enough to call for sub-rows.
    is_fine: Expr,
    /// It is not negative at the sizes where sub-rows are better even than held rows.
    pub beats_holding: Expr,
}

impl SubRows {
    /// Each row as its own one sub-row.
    pub fn whole(fused: &Fused) -> Self {
        let (one, never) = (Expr::from(1), Expr::from(-1));
        let (count, rows_between) = (one.clone(), one);
        Self { fused: fused.clone(), count, rows_between, is_fine: never.clone(), beats_holding: never }
    }

    /// The sub-rows that give a group wider vectors than its usual configuration has, if any do.
    pub fn of(fused: &Fused, target: &Target, usual: &ReduceConfig) -> Option<Self> {
        let (axes, widest) = (fused.memory_axes(), vector_width(fused, target));
        let [fastest, next, ..] = &axes[..] else { return None };
        let (rows, columns) = (&fused.extents[ROW], &fused.extents[COLUMN]);
        let is_interleaved =
            fastest.stride == 1.into() && next.variable != fastest.variable && next.follows(fastest);
        if !target.has_lanes() || !is_interleaved || usual.block.rows() > 1 || fused.is_fallback() {
            return None;
        }
        let (count, rows_between, is_fine, is_very_fine) = if fastest.variable == COLUMN {
            let fewer_than = |elements: i64| -fastest.extent.clone() + (elements - 1);
            let sector = widest * SECTOR_BYTES / VECTOR_BYTES as i64;
            // A run of any length is too fine if it is so ragged that its vectors would be less than half as wide.
            let is_ragged = 2 * fitting_width(widest, &fastest.extent) < widest && fastest.extent != *columns;
            let is_fine = if is_ragged { 0.into() } else { fewer_than(LONG_RUN_VECTORS * widest) };
            (fastest.extent.clone(), 1.into(), is_fine, fewer_than(sector))
        } else {
            let lines = widest / usual.row_width;
            // The launch that joins the partials can add the lines that are left over, but writes no outputs for them.
            let may_leave_lines = lines >= MIN_LINES_TO_LEAVE_SOME
                && axes.len() == 2
                && Reduction::is_one_pass(fused)
                && fused.writes.iter().all(|write| write.is_per_row);
            if lines == 1 || !(may_leave_lines || next.extent.is_multiple_of(lines)) {
                return None;
            }
            (lines.into(), fastest.extent.clone(), 0.into(), (-1).into())
        };

        let mut extents = fused.extents.clone();
        (extents[ROW], extents[COLUMN]) = (rows * &count, columns / &count);
        let is_fine = is_fine.minimum(&count - 1);
        let is_worthwhile = is_fine.minimum(&extents[COLUMN] - MIN_COLUMNS);
        if is_worthwhile.high() < 0 {
            return None;
        }
        let is_large = rows * columns - MIN_ELEMENTS_TO_BEAT_HOLDING;
        let beats_holding = is_worthwhile.minimum(is_very_fine).minimum(is_large);
        let [sub_row, column] = [ROW, COLUMN].map(|axis| Expr::variable(axis as u32, &extents[axis]));
        let mut sub_rows = Self { count, rows_between, is_fine, beats_holding, ..Self::whole(fused) };
        let column = column * &sub_rows.count + &sub_row / &sub_rows.rows_between % &sub_rows.count;
        sub_rows.fused =
            fused.renumbered(extents, &point([(ROW, &sub_rows.row_of(&sub_row)), (COLUMN, &column)]));
        Some(sub_rows)
    }

    /// It is not negative at the sizes where sub-rows are better than streamed rows, if those up to the length
    /// `covered` are held.
    pub fn beats_streaming(&self, covered: i64) -> Expr {
        let are_all_long = covered / MIN_COLUMNS >= self.count.high();
        if are_all_long {
            self.is_fine.clone()
        } else {
            self.is_fine.minimum(&self.fused.extents[COLUMN] - MIN_COLUMNS)
        }
    }

    /// How many columns at the end of a row of this length belong to no sub-row.
    pub fn leftovers(&self, columns: &Expr) -> Expr {
        columns % &self.count
    }

    /// The row that a sub-row is part of.
    pub fn row_of(&self, sub_row: &Expr) -> Expr {
        let (outer, inner) = (sub_row / (&self.rows_between * &self.count), sub_row % &self.rows_between);
        outer * &self.rows_between + inner
    }

    /// How many neighbours in a vector of `width` sub-rows always belong to one row, and so can share a partial.
    pub fn sharing_a_partial(&self, width: i64) -> i64 {
        if self.rows_between == 1.into() { fitting_width(width, &self.count) } else { 1 }
    }

    /// The place of a row's partial number `k` among those of all rows, if each row has so many `partials`.
    pub fn place(&self, row: &Expr, k: &Expr, partials: &Expr) -> Expr {
        let (outer, inner) = (row / &self.rows_between, row % &self.rows_between);
        (outer * partials + k) * &self.rows_between + inner
    }
}
