//! Combines updates without atomics. The indices of each list are sorted, which makes the updates of one position a
//! *segment*, and a lane takes a vector of the slice through all of a segment. So each update is read once, and the
//! scratch memory grows with the updates alone.
//!
//! | File | Job |
//! |---|---|
//! | [`payload`] | What is sorted along with each index |
//! | [`bounds`] | Where each segment starts and ends |
//! | [`reduction`] | The sum, product, minimum or maximum of a segment, however long |

mod bounds;
mod payload;
mod reduction;

use payload::Payload;
use reduction::Reduction;
use wavefuse_ir::{DType, Expr, ReduceOp, TensorType};

use super::Updates;
use super::lists::{Lists, Part};
use crate::kernel::Value;
use crate::schedule::sort::radix::RadixSort;
use crate::schedule::sort::record::{Packing, Record};
use crate::schedule::sort::rows::Rows;
use crate::schedule::words::{MAX_COUNT, bit_length};
use crate::schedule::{Launch, Writer};

/// It is 0 or more at the sizes where every position fits 32 bits, as it must.
pub fn serves(lists: &Lists<'_>) -> Expr {
    let extents = Payload::of(lists).gathered_extents.into_iter();
    -extents.fold(lists.extent.clone(), |longest, extent| longest.maximum(extent)) + MAX_COUNT
}

pub fn updates(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Updates {
    let Lists { fused, target, ref updates, .. } = *lists;
    // An update that is replaced is never read, so only its number is sorted.
    let payload = if combine.is_some() { Payload::of(lists) } else { Payload::number(lists) };
    let last_position = (lists.extent.minimum(MAX_COUNT) - 1).maximum(0);
    let packing = Packing::with_payload(bit_length(last_position.high()).max(1), payload.dtype());
    let read =
        |writer: &mut Writer<'_>, list: &Expr, numbers: &[Expr]| payload.records(writer, list, numbers);
    let keys_alone = Payload::number(lists);
    let read_keys = |writer: &mut Writer<'_>, list: &Expr, numbers: &[Expr]| -> Vec<Record> {
        let zero = writer.code.integer(payload.dtype(), 0);
        keys_alone.records(writer, list, numbers).into_iter().map(|record| vec![record[0], zero]).collect()
    };
    let rows =
        Rows { fused, target, count: lists.count(), length: updates.clone(), packing, read: &read, width: 1 };
    let sort = RadixSort::up_to(&rows, &last_position, &read_keys);

    let mut scratch = sort.scratch();
    let bounds = scratch.len();
    scratch.push(TensorType::new(DType::U32, [&lists.count(), &lists.visits(), &2.into()]));
    scratch.extend(combine.into_iter().flat_map(|op| Reduction::scratch(lists, op)));
    let segments = Segments { lists, sort: &sort, payload: &payload, bounds, scratch: &scratch };

    let mut launches = sort.launches(&scratch, None);
    launches.push(segments.mark_bounds());
    match combine {
        Some(op) => launches.extend(Reduction::new(&segments, op).launches()),
        None => launches.push(segments.copy_last_updates()),
    }
    (launches, scratch)
}

struct Segments<'a> {
    lists: &'a Lists<'a>,
    sort: &'a RadixSort<'a>,
    payload: &'a Payload<'a>,
    /// The number of the scratch tensor with the segments' starts and ends. Those of a [`Reduction`] follow it.
    bounds: usize,
    scratch: &'a [TensorType],
}

impl Segments<'_> {
    /// The position that the update at a place of the sorted list names.
    fn key(&self, writer: &mut Writer<'_>, list: &Expr, place: &Expr) -> Value {
        self.sort.sorted(writer, list, place)[0]
    }

    /// The updates at some places of the sorted list.
    fn updates_at(&self, writer: &mut Writer<'_>, part: &Part, places: &[Expr]) -> Vec<Value> {
        let records = Vec::from_iter(places.iter().map(|place| self.sort.sorted(writer, &part.list, place)));
        let points =
            Vec::from_iter(records.iter().map(|record| self.payload.point(writer, &part.row, record[1])));
        for at in &points {
            writer.request(&[self.lists.update], at);
        }
        let update = |at: &Vec<Expr>| {
            let update = writer.value(self.lists.update, at);
            writer.code.splat(update, self.lists.width() as usize)
        };
        points.iter().map(update).collect()
    }

    /// The kernel that changes the output at the position of each segment. `change` gets the segment's start and end,
    /// and the old elements.
    fn apply(&self, change: impl FnOnce(&mut Writer<'_>, &Part, [Value; 2], Value) -> Value) -> Launch {
        let lists = self.lists;
        lists.for_each_part(&lists.visits(), self.scratch, |writer, part| {
            let (position, range, is_own) = self.segment(writer, &part.list, &part.item);
            // A bad index was sorted as 0, and must not change that position.
            let has_failed = writer.load(writer.fault(lists.fault), &0.into());
            let changes =
                writer.code.compute([is_own, has_failed], |[is_own, failed]| is_own & failed.equals(0));
            let offset = lists.output_offset(&part.row, &position);
            lists.change_output(writer, &offset, changes, |writer, old| change(writer, &part, range, old));
        })
    }

    /// The sort is stable, so the last update of a segment is the one that stays.
    fn copy_last_updates(&self) -> Launch {
        self.apply(|writer, part, [_, end], _| {
            let last = writer.code.compute([end], |[end]| end - 1);
            let last = writer.bind(last, &self.lists.updates);
            self.updates_at(writer, part, &[last])[0]
        })
    }
}
