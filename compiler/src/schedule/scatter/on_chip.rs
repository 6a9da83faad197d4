//! Lists whose places fit into shared memory, in one launch and with no scratch memory. The words are those of the
//! [`atomic`] form, or the winners of the [`replace`](super::replace) form.
//!
//! A *block* is the lists that are interleaved in memory, so its places lie side by side, and so do its updates. A
//! workgroup takes a few blocks. A block with more places than fit is cut into *parts*, and the workgroup of each part
//! goes through all of the block's updates.

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::bins::{self, BIN_BYTES, LANES, Update};
use super::lists::Lists;
use super::shared_words::SharedWords;
use super::{Updates, atomic, fixed_point, replace};
use crate::kernel::{Atomic, Value};
use crate::schedule::words::MAX_COUNT;
use crate::schedule::{Writer, power_above, unroll_limit};

/// A workgroup takes as many blocks as have about so many updates.
const WANTED_UPDATES: i64 = 4 * LANES;
/// One workgroup goes through so many updates in about the time of the further launches that the other forms need.
const FEW_UPDATES: i64 = 16 * LANES;
/// To read an update so many times costs about as much as one pass of atomics on scratch memory does.
const MAX_PARTS: i64 = 8;
/// A scatter that may be in place takes this form only with up to so many places for each update.
const MAX_PLACES_IN_PLACE: i64 = 8;

/// How the blocks are dealt to workgroups.
struct Blocks {
    count: Expr,
    /// Those of one block.
    places: Expr,
    updates: Expr,
    /// The places that fit into shared memory.
    room: i64,
    parts: Expr,
    in_workgroup: Expr,
}

impl Blocks {
    fn new(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Self {
        let [count, lists_in_block] = lists.around_axis();
        let [places, updates] = [lists.extent, &lists.updates].map(|each| each * &lists_in_block);
        let bytes =
            combine.map_or(replace::BYTES_FOR_EACH_PLACE, |op| atomic::bytes_for_each_place(lists, op));
        let room = BIN_BYTES / bytes;
        let in_workgroup =
            (Expr::from(room) / &places).minimum(Expr::from(WANTED_UPDATES) / &updates).maximum(1);
        Self { count, parts: places.div_ceil(room), places, updates, room, in_workgroup }
    }
}

/// It is 0 or more at the sizes where this form is the fastest for lists of one row.
pub fn suits(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Expr {
    let Blocks { count, places, updates, room, parts, .. } = Blocks::new(lists, combine);
    let passes = if combine.is_some_and(|op| lists.accumulator(op).sums_floats()) { 2 } else { 1 };
    // A workgroup has more work on its places than on fewer updates than those, however many parts there are.
    let rereads_little = (-parts.clone() + MAX_PARTS / passes).maximum(-updates.clone() + room);
    let fills_chip = (count * parts - lists.target.compute_units()).maximum(-updates.clone() + FEW_UPDATES);
    let suits = rereads_little.minimum(fills_chip).minimum(-updates.clone() + MAX_COUNT);
    match lists.covers_output {
        true => suits,
        false => suits.minimum(updates * MAX_PLACES_IN_PLACE - places),
    }
}

pub fn updates(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Updates {
    let blocks = Blocks::new(lists, combine);
    let grid = [&blocks.count.div_ceil(&blocks.in_workgroup), &blocks.parts];
    let launch = Writer::new(lists.fused, lists.target, LANES, &[]).launch(grid, |writer, [group, part]| {
        let workgroup = Workgroup::new(writer, lists, &blocks, [&group, &part]);
        match combine {
            Some(op) => workgroup.combine(writer, op),
            None => workgroup.replace(writer),
        }
    });
    (vec![launch], Vec::new())
}

/// The first of a workgroup's updates and places, among those of all lists, and how many it has.
struct Workgroup<'a> {
    lists: &'a Lists<'a>,
    first_update: Expr,
    updates: Expr,
    first_place: Expr,
    places: Expr,
}

impl<'a> Workgroup<'a> {
    fn new(
        writer: &mut Writer<'_>,
        lists: &'a Lists<'a>,
        blocks: &Blocks,
        [group, part]: [&Expr; 2],
    ) -> Self {
        let first = writer.named(&(group * &blocks.in_workgroup), &blocks.count);
        let own = (&blocks.count - &first).minimum(&blocks.in_workgroup);
        let mut count = |count: Expr, most: Expr, limit: i64| {
            writer.named(&count.minimum(limit), &(most.high().min(limit) + 1).into())
        };
        Self {
            updates: count(&own * &blocks.updates, &blocks.in_workgroup * &blocks.updates, MAX_COUNT),
            places: count(
                &own * &blocks.places - part * blocks.room,
                &blocks.in_workgroup * &blocks.places,
                blocks.room,
            ),
            first_update: writer.named(&(&first * &blocks.updates), &(&blocks.count * &blocks.updates)),
            first_place: writer.named(&(&first * &blocks.places + part * blocks.room), &lists.places()),
            lists,
        }
    }

    fn zeros(&self, writer: &mut Writer<'_>, op: Atomic, dtype: DType) -> SharedWords {
        SharedWords::zeros(writer, op, dtype, self.places.high())
    }

    /// Writes `body` for each update that names one of the workgroup's places, and then a barrier.
    /// It gets the place's slot, and the update's entry of what `load` gives.
    fn sweep(
        &self,
        writer: &mut Writer<'_>,
        load: impl Fn(&mut Writer<'_>, &[Update]) -> Vec<Value>,
        body: impl Fn(&mut Writer<'_>, &Expr, Value),
    ) {
        let items = unroll_limit(self.lists.fused, 1).min(power_above(self.updates.high()) / LANES).max(1);
        writer.repeat(&self.updates.div_ceil(LANES * items), Vec::new(), |writer, round, nothing| {
            let number = |item: i64| {
                let number = (&round * items + item) * LANES + &writer.lane;
                let exists = writer.is_below(&number, &self.updates);
                let clamped = &self.first_update + number.minimum(&self.updates - 1);
                (writer.named(&clamped, &(self.lists.count() * &self.lists.updates)), exists)
            };
            let numbers = Vec::from_iter((0..items).map(number));
            let (updates, conditions) = bins::locate(writer, self.lists, numbers);
            for ((update, condition), value) in updates.iter().zip(conditions).zip(load(writer, &updates)) {
                let slot = &update.place - &self.first_place;
                let is_own = writer.is_inside(&[slot.clone(), &self.places - 1 - &slot]);
                let condition = writer.both(Some(condition), is_own);
                writer.when(condition, |writer| {
                    let slot = writer.named(&slot, &self.places.high().into());
                    body(writer, &slot, value);
                });
            }
            nothing
        });
        writer.code.barrier();
    }

    /// Changes the output at each place whose word is not 0. `change` gets the slot, the word and the old element.
    fn write(
        &self,
        writer: &mut Writer<'_>,
        words: &SharedWords,
        change: impl FnOnce(&mut Writer<'_>, &Expr, [Value; 2]) -> Value,
    ) {
        writer.repeat(
            &(&self.places - &writer.lane).div_ceil(LANES),
            Vec::new(),
            |writer, round, nothing| {
                let slot = round * LANES + &writer.lane;
                let word = words.load(writer, &slot);
                let changes = writer.code.compute([word], |[word]| word.differs(0));
                // Each list is one row, so a place is its own offset in the output.
                let offset = writer.named(&(&self.first_place + &slot), &self.lists.places());
                self.lists.change_output(writer, &offset, changes, |writer, old| {
                    change(writer, &slot, [word, old])
                });
                nothing
            },
        );
    }

    fn combine(&self, writer: &mut Writer<'_>, op: ReduceOp) {
        let (lists, dtype) = (self.lists, self.lists.fused.writes[0].ty.dtype);
        let dtypes = atomic::word_dtypes(lists, op);
        let words = self.zeros(writer, atomic::first_op(lists, op), dtypes[0]);
        let halves = Vec::from_iter(dtypes[1..].iter().map(|&dtype| self.zeros(writer, Atomic::Add, dtype)));
        writer.code.barrier();

        let values = |writer: &mut Writer<'_>, updates: &[Update]| bins::values(writer, lists, updates);
        self.sweep(writer, values, |writer, slot, value| {
            let word = atomic::word_of(&mut writer.code, op, dtype, value);
            words.combine(writer, slot, word);
        });
        if !halves.is_empty() {
            self.sweep(writer, values, |writer, slot, term| {
                let scale = words.load(writer, slot);
                for (sums, half) in halves.iter().zip(fixed_point::halves(&mut writer.code, term, scale)) {
                    sums.combine(writer, slot, half);
                }
            });
        }
        self.write(writer, &words, |writer, slot, [word, old]| {
            atomic::combine(writer, op, [old, word], |writer, half| halves[half].load(writer, slot))
        });
    }

    fn replace(&self, writer: &mut Writer<'_>) {
        let (lists, winners) = (self.lists, self.zeros(writer, Atomic::Max, DType::U32));
        writer.code.barrier();
        let numbers = |writer: &mut Writer<'_>, updates: &[Update]| {
            updates.iter().map(|update| replace::word_of(writer, update)).collect()
        };
        self.sweep(writer, numbers, |writer, slot, number| winners.combine(writer, slot, number));
        self.write(writer, &winners, |writer, slot, [winner, _]| {
            let place = writer.named(&(&self.first_place + slot), &lists.places());
            let [list, _] = lists.unflatten(writer, &place, lists.extent);
            replace::update_of(writer, lists, &list, winner)
        });
    }
}
