//! Joins the small groups of a convolution into larger ones, whose weights are block diagonal.
//!
//! A group of four channels fills a sixteenth of a matrix instruction, and each of its loads moves a few bytes. Joined
//! groups multiply zeros as well, in time that was idle, and read and write whole lines of the cache:
//!
//! ```text
//!                 filters of group
//!                    0   1   2
//!   channels of 0  [ w   0   0 ]
//!   group       1  [ 0   w   0 ]
//!               2  [ 0   0   w ]
//! ```
//!
//! The graph does not multiply those zeros, so the GEMM has a [repair](crate::formula::repair).

use wavefuse_ir::index::{flatten, unflatten};
use wavefuse_ir::{Builder, Expr, NodeId, Scalar};

use super::Built;
use crate::formula::repair::{self, MAX_REPAIRED_DEPTH, is_inside};
use crate::fuse::stored_copy;

/// Joined groups have at most so many channels, and so many filters.
const MAX_JOINED_WIDTH: i64 = 32;

pub struct JoinedGroups {
    /// How many groups become one.
    pub count: i64,
    /// The channels and the filters of each of those.
    channels: i64,
    filters: i64,
}

impl JoinedGroups {
    /// Those for weights of the shape `[groups, filters, depth]`, where the depth's fastest digit has the `channels`.
    pub fn of(weights: &[Expr], channels: &Expr) -> Option<Self> {
        let [groups, filters, depth] = weights else { return None };
        let (channels, filters) = (channels.as_constant()?, filters.as_constant()?);
        let most = MAX_JOINED_WIDTH / channels.max(filters);
        let count = (2..=most).rfind(|&count| groups.is_multiple_of(count))?;
        ((depth * count).high() <= MAX_REPAIRED_DEPTH).then_some(Self { count, channels, filters })
    }

    /// For a term of the joined depth: which of the joined groups it is of, and its place in that one's depth.
    fn split(&self, term: &Expr) -> (Expr, Expr) {
        let (tap, channel) = (term / (self.count * self.channels), term % self.channels);
        (term / self.channels % self.count, tap * self.channels + channel)
    }

    /// Adds the GEMM of windows `[groups, rows.., depth]` and weights `[groups, filters, depth]`. Gives its sums as
    /// `[joined groups, rows.., count, filters]`.
    pub fn add_gemm(&self, builder: &mut Builder, [windows, weights]: [NodeId; 2]) -> Built {
        let (mut shape, columns) =
            (builder.ty(windows).shape.clone(), [self.count.into(), self.filters.into()]);
        let last = shape.len() - 1;
        (shape[0], shape[last]) = (&shape[0] / self.count, &shape[last] * self.count);
        let left = builder.view(windows, &shape, None, |at| {
            let (own, term) = self.split(&at[last]);
            [&[&at[0] * self.count + own], &at[1..last], &[term]].concat()
        })?;

        // It is 0 on the diagonal, and so lies inside an axis of one element only there.
        let off_diagonal = |column: &Expr, term: &Expr| column / self.filters - self.split(term).0;
        let weights = builder.unsqueeze(weights, &[0])?;
        let packed = [shape[0].clone(), (self.count * self.filters).into(), shape[last].clone()];
        let packed = builder.view(weights, &packed, Some(Scalar::zero(builder.ty(weights).dtype)), |at| {
            let [own, filter] = &unflatten(&at[1], &columns)[..] else { unreachable!("it has two digits") };
            vec![
                off_diagonal(&at[1], &at[2]),
                &at[0] * self.count + own,
                filter.clone(),
                self.split(&at[2]).1,
            ]
        })?;
        let packed = stored_copy(builder, packed)?;
        let right = builder.transpose(packed, -1, -2)?;

        let sums = repair::add_gemm(builder, [left, right], |builder, terms| {
            is_inside(builder, terms, &[1.into()], |at| vec![off_diagonal(&at[last], &at[last + 1])])
        })?;
        builder.view(sums, &[&shape[..last], &columns].concat(), None, |at| {
            [&at[..last], &[flatten(&at[last..], &columns)]].concat()
        })
    }
}
