//! The scatter schedule. One launch copies the target to the output, and the others apply the updates. They touch only
//! the places that an update names, so a scatter in place costs nothing for the rest. One that cannot be in place may
//! have no copy, and write every place in its last launch. Repeated indices give the same result in every run.
//!
//! | File | Job |
//! |---|---|
//! | [`lists`], [`output`] | Which rows share their indices, and what all forms do with them |
//! | [`distinct`] | Indices that count up: one launch |
//! | [`pairs`] | Short lists: one launch, in which each update compares its index with all the others |
//! | [`sequential`] | The CPU: one lane takes a row's updates in order |
//! | [`atomic`], [`bins`], [`shared_words`], [`fixed_point`] | Updates of single elements: integer atomics, whose order does not matter |
//! | [`limbs`] | The same for sums of many floats in each of many places |
//! | [`replace`] | Updates that replace: the last one for each place is found, and copied |
//! | [`on_chip`] | Either of those in one launch, for lists whose places fit into shared memory |
//! | [`segments`] | Whole slices, products, and few updates for many places: the indices are sorted, and each segment is reduced |

mod atomic;
mod bins;
mod distinct;
mod fixed_point;
mod limbs;
mod lists;
mod on_chip;
mod output;
mod pairs;
mod replace;
mod segments;
mod sequential;
mod shared_words;

use lists::Lists;
use wavefuse_ir::{DType, Expr, ReduceOp, Target, TensorType};

use super::words::MAX_COUNT;
use super::{Candidate, Launch, Schedule, Search, map};
use crate::formula::{COLUMN, DEPTH, Domain, Fused, ROW};

/// With fewer updates in a list, to compare all pairs takes fewer instructions than atomics in shared memory do.
const MIN_UPDATES_ON_CHIP: i64 = 16;
/// Sorting an index costs about as much as the atomics for a slice of this many elements.
const MIN_SLICE_TO_SORT: i64 = 4;
/// A CPU's lane takes a row alone, so it loads a cache line of each slice for one element. From this length on, the
/// sort costs less than that.
const MIN_SLICE_TO_SORT_ON_CPU: i64 = 16;
/// With longer slices, atomics cannot win on any chip, and their scratch memory would be large.
const MAX_SLICE_FOR_ATOMICS: i64 = 16;
/// Each list takes at least a workgroup to sort. With so many lists for each update of one, sorting does not pay.
const LISTS_FOR_EACH_UPDATE: i64 = 16;
/// With fewer places, the two passes of an atomic sum of floats keep all their words in shared memory, and beat every
/// other form.
const MIN_PLACES_PAST_BINS: i64 = 2049;
/// With more places, those two passes take longer for each update than a sort does. So many updates make up for the
/// sort's further launches.
const MIN_UPDATES_TO_SORT: i64 = 1 << 19;
/// A form with scratch memory for each place is taken only where that is at most so much for each element of the
/// updates, beyond an amount that is too small to matter.
const MAX_BYTES_FOR_EACH_UPDATE: i64 = 64;
const NEGLIGIBLE_BYTES: i64 = 1 << 20;

/// The launches that apply the updates, and their scratch tensors.
type Updates = (Vec<Launch>, Vec<TensorType>);

/// The two ways to a sum, minimum or maximum.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Atomics,
    Segments,
}

pub fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    let Domain::Scatter { combine, index, .. } = fused.domain else { unreachable!("it is a scatter") };
    let scatter = Scatter { lists: Lists::shared(fused, target), combine };
    let (updates, extent) = (&fused.extents[COLUMN], &fused.extents[DEPTH]);
    // The forms other than the sequential one count updates in 32 bits, and need a place to stand in for a bad index.
    let can_spread = (-updates.clone() + MAX_COUNT).minimum(extent - 1);
    let in_turn = || scatter.in_turn();
    if distinct::counts_up(fused, index) {
        let at_once = || launches(&scatter.lists, |lists| distinct::updates(lists, combine));
        return Schedule::choose(extent.minimum(MAX_COUNT) - updates, at_once, in_turn);
    }
    if !target.has_lanes() {
        return scatter.on_cpu(&can_spread);
    }
    scatter.on_chip_or(&can_spread, || {
        scatter.in_pairs_or(|| Schedule::choose(can_spread.clone(), || scatter.spread(search), in_turn))
    })
}

struct Scatter<'a> {
    /// As few as the indices allow.
    lists: Lists<'a>,
    combine: Option<ReduceOp>,
}

impl Scatter<'_> {
    fn in_turn(&self) -> Schedule {
        launches(&self.lists, |lists| sequential::updates(lists.fused, lists.target))
    }

    fn in_pairs_or(&self, otherwise: impl FnOnce() -> Schedule) -> Schedule {
        let in_pairs = || launches(&self.lists, |lists| pairs::updates(lists, self.combine));
        Schedule::choose(pairs::suits(&self.lists), in_pairs, otherwise)
    }

    fn on_chip_or(&self, can_spread: &Expr, otherwise: impl FnOnce() -> Schedule) -> Schedule {
        if self.combine == Some(ReduceOp::Product) {
            return otherwise();
        }
        let lists = Lists::separate(self.lists.fused, self.lists.target).covering().visiting_all();
        let has_short_slices = -self.lists.rows() + (MIN_SLICE_TO_SORT - 1);
        let beats_pairs = &lists.updates - MIN_UPDATES_ON_CHIP;
        let suits = on_chip::suits(&lists, self.combine)
            .minimum(has_short_slices)
            .minimum(beats_pairs)
            .minimum(can_spread);
        Schedule::choose(suits, || launches(&lists, |lists| on_chip::updates(lists, self.combine)), otherwise)
    }

    fn by_segments(&self) -> Schedule {
        launches(&self.lists.covering(), |lists| segments::updates(lists, self.combine))
    }

    fn on_cpu(&self, can_spread: &Expr) -> Schedule {
        let Lists { fused, target, .. } = self.lists;
        let is_sparse = is_sparse(&Lists::separate(fused, target), sequential::bytes_for_each_place(fused));
        let spreads = is_sparse.maximum(self.lists.rows() - MIN_SLICE_TO_SORT_ON_CPU);
        let can_sort = can_spread.minimum(segments::serves(&self.lists));
        let by_segments = || Schedule::choose(can_sort, || self.by_segments(), || self.in_turn());
        Schedule::choose(spreads, || self.in_pairs_or(by_segments), || self.in_turn())
    }

    /// The forms for many updates on a GPU.
    fn spread(&self, search: Search<'_>) -> Schedule {
        let (lists, by_segments) = (&self.lists, || self.by_segments());
        match self.combine {
            None => {
                let sorts = is_sparse(lists, replace::BYTES_FOR_EACH_PLACE).minimum(segments::serves(lists));
                Schedule::choose(sorts, by_segments, || launches(&lists.covering(), replace::updates))
            }
            Some(ReduceOp::Product) => {
                Schedule::choose(segments::serves(lists), by_segments, || self.in_turn())
            }
            Some(op) => self.by_atomics_or_segments(op, search),
        }
    }

    fn by_atomics_or_segments(&self, op: ReduceOp, search: Search<'_>) -> Schedule {
        let (lists, separate) = (&self.lists, Lists::separate(self.lists.fused, self.lists.target));
        let is_sparse = is_sparse(&separate, atomic::bytes_for_each_place(lists, op));
        let are_lists_long = lists.updates.maximum(1) * LISTS_FOR_EACH_UPDATE - lists.count();
        let is_past_bins = match lists.accumulator(op).sums_floats() {
            true => lists.extent - MIN_PLACES_PAST_BINS,
            false => (-1).into(),
        };
        let suits_limbs = match lists.fused.writes[0].ty.dtype.widened() {
            DType::F32 => is_past_bins.minimum(limbs::suits(lists)),
            _ => (-1).into(),
        };
        let has_many_updates = &lists.updates * &lists.fused.extents[ROW] - MIN_UPDATES_TO_SORT;
        let are_atomics_slow = is_past_bins.minimum(-suits_limbs.clone() - 1).minimum(has_many_updates);
        let is_sort_faster = (lists.rows() - MIN_SLICE_TO_SORT).maximum(are_atomics_slow);
        let can_sort = segments::serves(lists);
        let sorts = is_sort_faster.minimum(&are_lists_long).maximum(&is_sparse).minimum(&can_sort);

        let emit = |form: &Form| {
            Some(match form {
                Form::Segments => self.by_segments(),
                Form::Atomics => {
                    let lists = separate.covering();
                    let by_limbs = || launches(&lists.visiting_all(), limbs::updates);
                    let by_words = || launches(&lists, |lists| atomic::updates(lists, op));
                    Schedule::choose(suits_limbs.clone(), by_limbs, by_words)
                }
            })
        };
        // Where the other form is not far behind, a chip's own atomics decide.
        let offer = |usual: Form| {
            let atomics = Candidate::new("atomics", Form::Atomics);
            let segments = Candidate::new("segments", Form::Segments);
            let candidates = match usual {
                Form::Atomics => vec![atomics, segments.when(can_sort.minimum(&are_lists_long)).wide()],
                Form::Segments => {
                    let has_room = (-lists.rows() + MAX_SLICE_FOR_ATOMICS).minimum(-is_sparse.clone() - 1);
                    vec![segments, atomics.when(has_room).wide()]
                }
            };
            search.offer(candidates, emit)
        };
        Schedule::choose(sorts, || offer(Form::Segments), || offer(Form::Atomics))
    }
}

/// It is 0 or more at the sizes where so much scratch memory for each place of the lists would be out of proportion to
/// the updates.
fn is_sparse(lists: &Lists<'_>, bytes_for_each_place: i64) -> Expr {
    let update_elements = &lists.updates * &lists.fused.extents[ROW];
    lists.places() * bytes_for_each_place - update_elements * MAX_BYTES_FOR_EACH_UPDATE - NEGLIGIBLE_BYTES
}

/// The launches of a form, after the copy where it needs one.
fn launches(lists: &Lists<'_>, form: impl FnOnce(&Lists<'_>) -> Updates) -> Schedule {
    let (mut launches, scratch) = form(lists);
    let needs_copy = if lists.covers_output { lists.visits_updates.clone() } else { 1.into() };
    if needs_copy.high() > 0 {
        launches.insert(0, map::flat(lists.fused, lists.target, &scratch).only_if(&needs_copy));
    }
    match lists.target.has_lanes() {
        true => Schedule::of_irregular(launches, scratch),
        false => Schedule::Launches { launches, scratch },
    }
}
