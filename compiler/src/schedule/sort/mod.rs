//! The sort schedule. Each row has `DEPTH` elements, and the outputs take the first `COLUMN` of them in order. If those
//! are few, as for a top-k, they are selected, and the rest are never sorted.
//!
//! | File | Job |
//! |---|---|
//! | [`key`], [`record`], [`rows`] | What is sorted, and how it comes from the formulas and becomes the outputs |
//! | [`network`], [`runs`] | Rows that fit a workgroup, and the first few elements of longer ones |
//! | [`select`], [`threshold`] | The first elements of long rows |
//! | [`radix`] | Long rows |
//! | [`heap`], [`merge`] | The CPU's selection, and its sort of short rows |

mod heap;
pub mod key;
mod merge;
mod network;
pub mod radix;
pub mod record;
pub mod rows;
mod runs;
mod select;
mod threshold;

use key::Keys;
use radix::RadixSort;
use record::{Packing, Record};
use rows::{Operand, Rows, Write, needs_only_values};
use wavefuse_ir::{Expr, Target};

use super::index::{fitting_width, full_vector};
use super::words::MAX_COUNT;
use super::{Candidate, Schedule, Search, Writer, power_above};
use crate::formula::{COLUMN, DEPTH, Fused, ROW};

/// Fewer records in a lane take more steps and fewer registers, which may suit a chip better.
const LANE_LIMITS: [i64; 2] = [8, 4];
/// A CPU's heap is faster than its sort where a row has at least this many elements for each that is kept.
const HEAP_RATIO: i64 = 4;
/// A CPU's radix sort goes through its counts in each pass, which a row makes up for with so many elements for each
/// bit of its keys.
const CPU_RADIX_LENGTH_FOR_EACH_BIT: i64 = 8;
/// A network sorts so many records in less time than one more round of selection takes.
const FEW_RECORDS: i64 = 256;
/// The same where the length is symbolic, as a round then has a large tile, however short the row is.
const FEW_RECORDS_OF_ANY_LENGTH: i64 = 1024;
/// The same for a truncated network.
const FEW_RECORDS_TO_TRUNCATE: i64 = 8192;
/// The most elements that are selected where their number is symbolic.
const MAX_SYMBOLIC_KEPT: i64 = 1024;
/// To find a threshold takes about a third of the time of a whole sort, so it pays where a row has so many elements for
/// each that is kept. So many elements in all make up for its launches.
const THRESHOLD_RATIO: i64 = 2;
const MIN_ELEMENTS_FOR_THRESHOLD: i64 = 1 << 19;
/// With so many rows for each compute unit, a truncated network fills the chip, however long they are.
const ROWS_FOR_EACH_UNIT: i64 = 2;

pub fn schedule(fused: &Fused, target: &'static Target, descending: bool, search: Search<'_>) -> Schedule {
    let operand = Operand { keys: Keys { elements: fused.entries[fused.line()[0]].dtype, descending } };
    let usual = Sort { fused, target, operand, lane_limit: i64::MAX, is_bare: false };
    let (length, kept) = (&fused.extents[DEPTH], &fused.extents[COLUMN]);
    let merged = || merge::schedule(fused, target, operand);
    // Only the merge sort has positions of 64 bits.
    let room = -length.clone() + MAX_COUNT;
    if !target.has_lanes() {
        let by_heap = || {
            usual.with_rows(MAX_COUNT, |rows, write| heap::schedule(rows, &kept.minimum(MAX_COUNT), write))
        };
        let suits_heap = if kept == length { (-1).into() } else { room.minimum(length - kept * HEAP_RATIO) };
        let suits_radix = room.minimum(length - operand.keys.bits() * CPU_RADIX_LENGTH_FOR_EACH_BIT);
        return Schedule::choose(suits_heap, by_heap, || {
            Schedule::choose(suits_radix, || usual.by_radix(), merged)
        });
    }
    let mut candidates = vec![Candidate::new("records", usual)];
    for lane_limit in LANE_LIMITS {
        candidates.push(Candidate::new(format!("records-{lane_limit}"), Sort { lane_limit, ..usual }).wide());
    }
    let emit = |sort: &Sort<'_>| Some(if kept == length { sort.whole() } else { sort.partial() });
    Schedule::choose(room, || search.offer(candidates, emit), merged)
}

#[derive(Clone, Copy)]
struct Sort<'a> {
    fused: &'a Fused,
    target: &'static Target,
    operand: Operand,
    /// See [`Packing::lane_limit`].
    lane_limit: i64,
    /// Whether its records are bare where they can be.
    is_bare: bool,
}

impl Sort<'_> {
    /// What `schedule` gives for the group's rows and outputs, at sizes where no row is longer than `longest`.
    fn with_rows(&self, longest: i64, schedule: impl FnOnce(&Rows<'_>, Write<'_>) -> Schedule) -> Schedule {
        let Self { fused, target, operand, .. } = *self;
        let (length, kept) = (fused.extents[DEPTH].minimum(longest), &fused.extents[COLUMN].minimum(longest));
        let packing = self.packing(&length);
        let read =
            |writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| operand.read(writer, packing, row, places);
        let write = |writer: &mut Writer<'_>, row: &Expr, place: &Expr, record: &Record| {
            let is_kept = writer.is_below(place, kept);
            writer.when(is_kept, |writer| {
                let (column, code) = (writer.named(place, kept), &mut writer.code);
                let parts = [packing.key(code, record), packing.position(code, record)];
                operand.write(writer, row, &column, parts);
            });
        };
        let widest = full_vector(operand.keys.elements).min(packing.most_in_a_lane());
        let is_contiguous = !fused.is_denser_along(ROW, DEPTH);
        let width = if is_contiguous { fitting_width(widest, &length) } else { 1 };
        let count = fused.extents[ROW].clone();
        schedule(&Rows { fused, target, count, length, packing, read: &read, width }, &write)
    }

    fn packing(&self, length: &Expr) -> Packing {
        let mut packing = Packing::new(self.operand.keys.bits(), length);
        packing.lane_limit = self.lane_limit;
        if self.is_bare { packing.bare(self.operand.keys) } else { packing }
    }

    /// For the forms that work with equal records, as a selection does not.
    fn bare_if_possible(&self) -> Self {
        Self { is_bare: needs_only_values(self.fused), ..*self }
    }

    fn by_network(&self, longest: i64) -> Schedule {
        self.bare_if_possible().with_rows(longest, |rows, write| {
            let kept = self.fused.extents[COLUMN].minimum(longest);
            Schedule::of_irregular(vec![network::kernel(rows, &kept, write, &[])], Vec::new())
        })
    }

    fn by_radix(&self) -> Schedule {
        self.bare_if_possible().with_rows(MAX_COUNT, |rows, write| {
            let sort = RadixSort::new(rows);
            let scratch = sort.scratch();
            Schedule::of_irregular(sort.launches(&scratch, Some(write)), scratch)
        })
    }

    /// Sorts all of each row, whatever is kept of it.
    fn whole(&self) -> Schedule {
        let (sort, length) = (self.bare_if_possible(), &self.fused.extents[DEPTH]);
        let capacity = network::capacity(sort.packing(&length.minimum(MAX_COUNT)), length);
        Schedule::choose(-length.clone() + capacity, || self.by_network(capacity), || self.by_radix())
    }

    /// Selects what is kept, unless that is too much.
    fn partial(&self) -> Schedule {
        let [rows, kept, length] = [ROW, COLUMN, DEPTH].map(|axis| &self.fused.extents[axis]);
        let packing = self.packing(&length.minimum(MAX_COUNT));
        let most = if kept.high() <= select::capacity(packing) { kept.high() } else { MAX_SYMBOLIC_KEPT };
        let selected = || {
            let kept = kept.minimum(most);
            let truncates = network::truncates(packing, &kept);
            let few = if truncates { FEW_RECORDS_TO_TRUNCATE } else { power_above(most).max(FEW_RECORDS) };
            let by_rounds =
                || self.with_rows(MAX_COUNT, |rows, write| select::schedule(rows, &kept, few, write));
            if truncates {
                let spare_rows = rows - self.target.compute_units() * ROWS_FOR_EACH_UNIT;
                return Schedule::choose(
                    spare_rows.maximum(-length.clone() + few),
                    || self.by_network(MAX_COUNT),
                    by_rounds,
                );
            }
            let short = if length.as_constant().is_some() { few } else { few.max(FEW_RECORDS_OF_ANY_LENGTH) };
            Schedule::choose(-length.clone() + short, || self.by_network(short), by_rounds)
        };
        Schedule::choose(-kept.clone() + most, selected, || self.first_many())
    }

    /// For more elements than a tournament selects.
    fn first_many(&self) -> Schedule {
        let [rows, kept, length] = [ROW, COLUMN, DEPTH].map(|axis| &self.fused.extents[axis]);
        let drops_enough =
            (length - kept * THRESHOLD_RATIO).minimum(rows * length - MIN_ELEMENTS_FOR_THRESHOLD);
        let is_long = length - network::capacity(self.packing(&length.minimum(MAX_COUNT)), length) - 1;
        let suits = drops_enough.minimum(is_long).minimum(-length.clone() + threshold::MAX_LENGTH);
        let by_threshold = || {
            self.bare_if_possible().with_rows(threshold::MAX_LENGTH, |rows, write| {
                threshold::schedule(rows, &kept.minimum(threshold::MAX_LENGTH), write)
            })
        };
        Schedule::choose(suits, by_threshold, || self.whole())
    }
}
