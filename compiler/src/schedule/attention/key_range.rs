//! Which keys a tile of queries must visit, and for which of them it need not look at its masks.
//!
//! Some row of the tile may see a *live* key, and every row sees a *clear* one. Under a causal mask with a sliding
//! window:
//!
//! ```text
//!   key        0 1 2 3 4 5 6 7 8 9
//!   row 4      · x x x x · · · · ·
//!   row 5      · · x x x x · · · ·
//!   row 6      · · · x x x x · · ·
//!                ╰───╴live╶──╯
//!                    ╰─╯ clear
//! ```
//!
//! This file has the ranges that follow from positions. Those that follow from data come from a
//! [summary](super::mask_summary).

use wavefuse_ir::Expr;

use crate::formula::masks::{KeyBound, Test};
use crate::formula::{BATCH, DEPTH, Fused, ROW, Softmax};
use crate::schedule::evaluate::point;

/// The keys from `first` on that come before `end`.
#[derive(Clone)]
pub(super) struct KeyRange {
    pub first: Expr,
    pub end: Expr,
}

#[derive(Clone)]
pub(super) struct TileKeys {
    pub live: KeyRange,
    pub clear: KeyRange,
}

/// The [`Softmax::tests`] of an attention, as far as positions decide them.
pub(super) struct Positions {
    bounds: Vec<KeyBound>,
    keys: Expr,
    /// The tests that a key within the bounds may still fail.
    pub other_tests: Vec<Test>,
}

impl KeyRange {
    /// The least range that has the keys of both.
    pub fn hull(&self, other: &KeyRange) -> KeyRange {
        KeyRange { first: self.first.minimum(&other.first), end: self.end.maximum(&other.end) }
    }

    pub fn intersection(&self, other: &KeyRange) -> KeyRange {
        KeyRange { first: self.first.maximum(&other.first), end: self.end.minimum(&other.end) }
    }
}

impl Positions {
    pub fn new(fused: &Fused, softmax: &Softmax) -> Self {
        let (mut bounds, mut other_tests) = (Vec::new(), Vec::new());
        for &test in &softmax.tests {
            if !fused.key_bounds(test, &mut bounds) {
                other_tests.push(test);
            }
        }
        Self { bounds, keys: fused.extents[DEPTH].clone(), other_tests }
    }

    /// Whether they drop any key.
    pub fn has_bounds(&self) -> bool {
        !self.bounds.is_empty()
    }

    /// The keys that a row sees.
    pub fn of_row(&self, batch: &Expr, row: &Expr) -> KeyRange {
        let (at, mut range) =
            (point([(BATCH, batch), (ROW, row)]), KeyRange { first: 0.into(), end: self.keys.clone() });
        for bound in &self.bounds {
            match bound {
                KeyBound::First(first) => {
                    range.first = range.first.maximum(first.at(&at).minimum(&self.keys))
                }
                KeyBound::End(end) => range.end = range.end.minimum(end.at(&at).maximum(0)),
            }
        }
        range
    }

    /// The keys of the tile of `height` rows from `first_row` on.
    pub fn of_tile(&self, batch: &Expr, first_row: &Expr, height: i64) -> TileKeys {
        let (top, bottom) = (self.of_row(batch, first_row), self.of_row(batch, &(first_row + height - 1)));
        TileKeys {
            live: KeyRange { first: top.first, end: bottom.end },
            clear: KeyRange { first: bottom.first, end: top.end },
        }
    }
}
