//! Where each segment starts and ends in its sorted list. That is noted for each visit: for a position if the visits go
//! to all positions, and else for a place of the sorted list.

use std::ops::Range;

use wavefuse_ir::Expr;

use super::Segments;
use crate::kernel::Value;
use crate::schedule::index::vector_at;
use crate::schedule::words::bit_length;
use crate::schedule::{Launch, Writer};

/// Where the visits go to the updates, most segments are short. A bisection of so many steps finds their ends among the
/// keys that the lane's neighbours load anyway.
const NEAR_STEPS: i64 = 3;

impl Segments<'_> {
    /// The kernel that notes the bounds. Nothing is written for a position that has no segment.
    pub(super) fn mark_bounds(&self) -> Launch {
        let lists = self.lists;
        lists.for_each_item(&lists.updates, self.scratch, |writer, list, place| {
            let own = self.key(writer, list, place);
            writer.repeat(&(-lists.visits_updates.clone() + 1), Vec::new(), |writer, _, nothing| {
                self.mark_if_bound(writer, list, place, own);
                nothing
            });
            writer.repeat(&lists.visits_updates, Vec::new(), |writer, _, nothing| {
                let bounds = self.search_bounds(writer, list, place, own);
                let bounds = writer.code.build(&bounds);
                writer.store(writer.scratch(self.bounds), &vector_at(&self.slot(list, place), 2), bounds);
                nothing
            });
        })
    }

    /// The number of a visit among those of all lists.
    fn slot(&self, list: &Expr, visit: &Expr) -> Expr {
        list * self.lists.visits() + visit
    }

    /// Notes a place for its position, if it is the first or the last with its key.
    fn mark_if_bound(&self, writer: &mut Writer<'_>, list: &Expr, place: &Expr, own: Value) {
        let neighbours = [(place - 1).maximum(0), (place + 1).minimum(&self.lists.updates - 1)];
        let others = neighbours.each_ref().map(|other| self.key(writer, list, other));
        let position = writer.bind(own, self.lists.extent);
        for (side, (neighbour, other)) in (0_i64..).zip(neighbours.iter().zip(others)) {
            let [neighbour, here, bound] =
                [neighbour, place, &(place + side)].map(|place| writer.word(place));
            let is_bound =
                writer.code.compute([own, other, here, neighbour], |[own, other, here, neighbour]| {
                    own.differs(other) | here.equals(neighbour)
                });
            let offset = self.slot(list, &position) * 2 + side;
            writer.when(Some(is_bound), |writer| writer.store(writer.scratch(self.bounds), &offset, bound));
        }
    }

    /// The start and end of the segment that a place lies in, by bisection.
    fn search_bounds(&self, writer: &mut Writer<'_>, list: &Expr, place: &Expr, own: Value) -> [Value; 2] {
        let updates = &self.lists.updates;
        let (here, last_place) = (writer.word(place), writer.word(updates - 1));
        // For each of these powers of two, downwards, each end moves that far outwards if it stays in the segment.
        let widen = |writer: &mut Writer<'_>, ends: Vec<Value>, bits: Range<i64>| {
            writer.repeat(&(bits.end - bits.start).into(), ends, |writer, round, ends| {
                let bit = writer.word(-round + (bits.end - 1));
                let step = writer.code.compute([bit], |[bit]| bit.like(1) << bit);
                let trials = [
                    writer.code.compute([ends[0], step], |[first, step]| first - step.min(first)),
                    writer
                        .code
                        .compute([ends[1], step, last_place], |[last, step, limit]| (last + step).min(limit)),
                ];
                let moved = |(trial, end): (Value, Value)| {
                    let place = writer.bind(trial, updates);
                    let key = self.key(writer, list, &place);
                    writer.code.compute([end, trial, key, own], |[end, trial, key, own]| {
                        end.unless(key.equals(own), trial)
                    })
                };
                trials.into_iter().zip(ends).map(moved).collect()
            })
        };
        let probed = widen(writer, vec![here, here], NEAR_STEPS..NEAR_STEPS + 1);
        let is_long = writer.code.compute([probed[0], probed[1]], |[first, last]| first.differs(last));
        writer.code.begin_if();
        let far = widen(writer, probed.clone(), NEAR_STEPS..bit_length(updates.high()));
        let ends = writer.code.end_if(is_long, &Vec::from_iter(far.into_iter().zip(probed)));
        let ends = widen(writer, ends, 0..NEAR_STEPS);
        [ends[0], writer.code.compute([ends[1]], |[last]| last + 1)]
    }

    fn bounds_of_visit(&self, writer: &mut Writer<'_>, list: &Expr, visit: &Expr) -> [Value; 2] {
        let range = writer.load(writer.scratch(self.bounds), &vector_at(&self.slot(list, visit), 2));
        [0, 1].map(|element| writer.code.extract(range, element))
    }

    /// The start and end of the segment that a place lies in.
    pub(super) fn bounds_around(&self, writer: &mut Writer<'_>, list: &Expr, place: &Expr) -> [Value; 2] {
        let key = self.key(writer, list, place);
        let visit = self.lists.by_kind_of_visit(writer, vec![key], |writer| vec![writer.word(place)])[0];
        let visit = writer.bind(visit, &self.lists.visits());
        self.bounds_of_visit(writer, list, &visit)
    }

    /// The position of a visit, the start and end of its segment, and whether it is the one visit that takes that.
    pub(super) fn segment(
        &self,
        writer: &mut Writer<'_>,
        list: &Expr,
        visit: &Expr,
    ) -> (Expr, [Value; 2], Value) {
        let (lists, own) = (self.lists, writer.word(visit));
        let [start, end] = self.bounds_of_visit(writer, list, visit);
        // A position with no segment has whatever bounds the memory held. They cannot lead to its key.
        let last = writer.word(&lists.updates - 1);
        let first = writer.code.compute([start, last], |[start, last]| start.min(last));
        let first = writer.bind(first, &lists.updates);
        let key = self.key(writer, list, &first);
        let [is_own_position, is_own_start] =
            [key, start].map(|found| writer.code.compute([found, own], |[found, own]| found.equals(own)));
        let found = lists.by_kind_of_visit(writer, vec![own, is_own_position], |_| vec![key, is_own_start]);
        (writer.bind(found[0], lists.extent), [start, end], found[1])
    }
}
