//! The columns of a row that one lane takes: a loop over them, or a fixed list of pieces that stay in registers.

use wavefuse_ir::Expr;

use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::cascade::Merge;
use crate::schedule::index::{element_of, extent_for, vector_at};
use crate::schedule::strided_loop::{Piece, StridedLoop, Visit};

pub enum Columns {
    Streamed(StridedLoop),
    /// The lane's `own` positions, which stand for the columns from `first` on, `step` apart.
    Spread {
        own: StridedLoop,
        first: Expr,
        step: Expr,
    },
    /// Every visit meets the same pieces, and so finds their values in registers.
    Held {
        vectors: Vec<Piece>,
        leftovers: Vec<Piece>,
    },
}

impl Columns {
    /// Visits the whole vectors to add them to totals. See [`StridedLoop::totals`].
    pub fn totals<'a>(
        &self,
        writer: &mut Writer<'a>,
        empty: &[Value],
        order_matters: bool,
        merge: Merge<'_, 'a>,
        visit: Visit<'_, 'a>,
    ) -> Vec<Value> {
        match self {
            Columns::Streamed(along) => along.totals(writer, empty, order_matters, merge, visit),
            Columns::Spread { own, first, step } => {
                own.totals(writer, empty, order_matters, merge, &mut |writer, pieces, totals| {
                    visit(writer, &spread(pieces, first, step), totals)
                })
            }
            Columns::Held { vectors, .. } => visit(writer, vectors, empty.to_vec()),
        }
    }

    /// Visits the elements outside the whole vectors.
    pub fn leftovers<'a>(
        &self,
        writer: &mut Writer<'a>,
        carried: Vec<Value>,
        visit: Visit<'_, 'a>,
    ) -> Vec<Value> {
        match self {
            Columns::Streamed(along) => along.leftovers(writer, carried, visit),
            Columns::Spread { .. } => carried,
            Columns::Held { leftovers, .. } => visit(writer, leftovers, carried),
        }
    }

    /// Visits everything for the last time. A loop that `is_backwards` starts with the end of the row, which an
    /// earlier loop is most likely to have left in the cache.
    pub fn for_each<'a>(
        &self,
        writer: &mut Writer<'a>,
        is_backwards: bool,
        mut visit: impl FnMut(&mut Writer<'a>, &[Piece]),
    ) {
        let along = match self {
            Columns::Streamed(along) if is_backwards => along,
            Columns::Streamed(along) => return along.for_each(writer, visit),
            Columns::Spread { own, first, step } => {
                let last = first + (&own.count - 1) * step;
                let (first, step) =
                    if is_backwards { (last, -step.clone()) } else { (first.clone(), step.clone()) };
                return own.for_each(writer, |writer, pieces| visit(writer, &spread(pieces, &first, &step)));
            }
            Columns::Held { vectors, leftovers } => {
                visit(writer, vectors);
                return visit(writer, leftovers);
            }
        };
        let last = &along.start + (&along.count / along.width - 1) * along.width;
        let mirrored = |piece: &Piece| {
            let from_start = element_of(&piece.position, 0) - &along.start;
            Piece { position: &last - from_start + vector_at(&0.into(), along.width), condition: None }
        };
        along.vectors(writer, Vec::new(), &mut |writer, pieces, nothing| {
            visit(writer, &Vec::from_iter(pieces.iter().map(mirrored)));
            nothing
        });
        along.leftovers(writer, Vec::new(), &mut |writer, pieces, nothing| {
            visit(writer, pieces);
            nothing
        });
    }
}

fn spread(pieces: &[Piece], first: &Expr, step: &Expr) -> Vec<Piece> {
    pieces.iter().map(|piece| Piece { position: first + &piece.position * step, condition: None }).collect()
}

/// How `lanes` lanes, of which this is number `lane`, take turns at the places of a range.
pub struct Turns<'t> {
    pub lane: &'t Expr,
    pub lanes: &'t Expr,
}

impl Turns<'_> {
    /// This lane's place among `count` in each of some rounds, and the condition that there is one. If there is none,
    /// it is the last place, or 0, under a variable of its own.
    pub fn places(&self, writer: &mut Writer<'_>, count: &Expr, rounds: i64) -> Vec<(Expr, Option<Value>)> {
        let place = |round: i64| {
            let place = self.lane + self.lanes * round;
            match writer.is_below(&place, count) {
                None => (place, None),
                exists => {
                    let last = (count - 1).maximum(0);
                    (writer.named(&place.minimum(last), &extent_for(count).maximum(1)), exists)
                }
            }
        };
        (0..rounds).map(place).collect()
    }
}
