//! Combines a word of each update into scratch memory, by integer atomics. The result does not depend on their order.
//!
//! Atomics on one address take turns, so each workgroup keeps private *bins* in shared memory, and adds them to the
//! scratch memory at its end. If there are more places than bins, the bins are a direct-mapped cache, whose tags are
//! set once from a sample of the workgroup's updates. A place that many updates name is thus likely to get a bin. If
//! there are few places, each gets several copies of its bin, so that the lanes of a wave do not meet.

use wavefuse_ir::{DType, Expr, TensorType};

use super::lists::Lists;
use super::shared_words::{SharedWords, unless_zero};
use crate::kernel::{Atomic, Binary, Memory, Value};
use crate::schedule::index::dtype_for;
use crate::schedule::{Launch, Writer, power_above, power_below, unroll_limit};

/// Many lanes share one set of bins, as shared memory holds only a set or two on some chips.
pub const LANES: i64 = 512;
/// The shared memory for the bins and their tags.
pub const BIN_BYTES: i64 = 40 << 10;
/// One copy of a bin for each bank of shared memory.
const MAX_COPIES: i64 = 32;
/// The updates that a lane loads at once, if their formulas are small.
const MAX_ITEMS: i64 = 8;
/// The updates that a lane samples.
const SAMPLES: i64 = 2;
/// Fewer workgroups have fewer bins to add in the end. This many fill a compute unit evenly, whether it holds one,
/// two or three at a time.
const WORKGROUPS_FOR_EACH_UNIT: i64 = 6;

/// An update that is about to be combined.
pub struct Update {
    /// Where its formulas are evaluated.
    pub at: Vec<Expr>,
    pub place: Expr,
}

/// Gives, for each of some updates, an offset in the scratch tensors and its words for them.
pub type Words<'a> = &'a dyn Fn(&mut Writer<'_>, &[Update]) -> Vec<(Expr, Vec<Value>)>;

/// The updates of some numbers among those of all lists. Each number comes with the condition that it is a real one, and
/// each update with that and the condition that its index is valid.
pub fn locate(
    writer: &mut Writer<'_>,
    lists: &Lists<'_>,
    numbers: Vec<(Expr, Option<Value>)>,
) -> (Vec<Update>, Vec<Value>) {
    let which =
        Vec::from_iter(numbers.iter().map(|(number, _)| lists.unflatten(writer, number, &lists.updates)));
    let positions = lists.positions(writer, &which);
    let (mut updates, mut conditions) = (Vec::new(), Vec::new());
    for (([list, update], (position, is_valid)), (_, exists)) in which.iter().zip(positions).zip(numbers) {
        let place = writer.named(&lists.place(list, &position), &lists.places());
        updates.push(Update { at: lists.point(&(list * lists.rows()), update), place });
        conditions.push(writer.both(exists, Some(is_valid)).unwrap_or(is_valid));
    }
    (updates, conditions)
}

/// The value of each update.
pub fn values(writer: &mut Writer<'_>, lists: &Lists<'_>, updates: &[Update]) -> Vec<Value> {
    for update in updates {
        writer.request(&[lists.update], &update.at);
    }
    updates.iter().map(|update| writer.value(lists.update, &update.at)).collect()
}

/// Room for so many places, of a length that gives the same place in three neighbouring such rooms different bins.
pub fn staggered(places: &Expr) -> Expr {
    let most_bins = power_below(BIN_BYTES / 8);
    places.div_ceil(most_bins) * most_bins + most_bins / 8 * 3
}

/// The kernel that combines the `words` of each update into the scratch tensors of these `numbers`, which start as zeros.
pub fn kernel(
    lists: &Lists<'_>,
    op: Atomic,
    numbers: &[usize],
    words: Words<'_>,
    scratch: &[TensorType],
) -> Launch {
    let items = (2 * unroll_limit(lists.fused, 1)).min(MAX_ITEMS);
    let total = lists.count() * &lists.updates;
    let tiles = total.div_ceil(LANES * items);
    let rounds = tiles.div_ceil(lists.target.compute_units().high() * WORKGROUPS_FOR_EACH_UNIT);
    let span = &rounds * (LANES * items);
    let writer = Writer::new(lists.fused, lists.target, LANES, scratch);
    writer.launch([&tiles.div_ceil(&rounds)], |writer, [workgroup]| {
        let first = writer.named(&(workgroup * &span), &total);
        let updates = |writer: &mut Writer<'_>, numbers: Vec<Expr>| -> (Vec<Update>, Vec<Value>) {
            let clamped = numbers.iter().map(|number| writer.clamp(&(&first + number), &total)).collect();
            locate(writer, lists, clamped)
        };

        let [first_list, _] = lists.unflatten(writer, &first, &lists.updates);
        let bins = Bins::new(
            writer,
            op,
            &scratch[numbers[0]].elements(),
            &lists.place(&first_list, &0.into()),
            numbers,
        );
        if let Some(tags) = bins.tags {
            let stride = &span / (LANES * SAMPLES);
            let samples = (0..SAMPLES).map(|sample| (&writer.lane + sample * LANES) * &stride).collect();
            let (samples, _) = updates(writer, samples);
            for (place, _) in words(writer, &samples) {
                let place = writer.named(&place, &bins.places);
                let tag = bins.tag_of(writer, &place);
                writer.atomic(Atomic::Exchange, tags, &(place % bins.length), tag);
            }
            writer.code.barrier();
        }
        writer.repeat(&rounds, Vec::new(), |writer, round, nothing| {
            let numbers = (0..items).map(|item| (&round * items + item) * LANES + &writer.lane).collect();
            let (updates, conditions) = updates(writer, numbers);
            for ((place, words), condition) in words(writer, &updates).into_iter().zip(conditions) {
                let place = writer.named(&place, &bins.places);
                writer.when(Some(condition), |writer| bins.combine(writer, &place, &words));
            }
            nothing
        });
        writer.code.barrier();
        bins.flush(writer);
    })
}

struct Bins {
    op: Atomic,
    places: Expr,
    /// The bins of each word, copies included.
    length: i64,
    copies: Expr,
    /// The place that each bin stands for, unless every place has a bin.
    tags: Option<Memory>,
    /// For each word: its scratch tensor, and its bins.
    words: Vec<(Memory, SharedWords)>,
}

impl Bins {
    /// Empty bins, which stand for the places from `nearest` on. Where lists are short, a workgroup's updates lie there.
    fn new(writer: &mut Writer<'_>, op: Atomic, places: &Expr, nearest: &Expr, numbers: &[usize]) -> Self {
        let tensors = Vec::from_iter(numbers.iter().map(|&number| writer.scratch(number)));
        let tag_dtype = if dtype_for(places) == DType::I32 { DType::U32 } else { DType::U64 };
        let bytes = tensors.iter().map(|&tensor| writer.code.dtype_of(tensor).bytes() as i64).sum::<i64>();
        let has_tags = places.high() > power_below(BIN_BYTES / bytes);
        let most = power_below(BIN_BYTES / (bytes + if has_tags { tag_dtype.bytes() as i64 } else { 0 }));
        let length = most.min(power_above(places.high().min(most) * MAX_COPIES));
        let mut words = Vec::new();
        for tensor in tensors {
            let dtype = writer.code.dtype_of(tensor);
            words.push((tensor, SharedWords::zeros(writer, op, dtype, length)));
        }
        let copies = (Expr::from(length) / places).maximum(1).minimum(MAX_COPIES);
        let tags = has_tags.then(|| writer.code.shared(tag_dtype, length as usize));
        let bins = Self { op, places: places.clone(), length, copies, tags, words };
        if let Some(tags) = tags {
            // If there are enough bins, each stands for the place of its own number.
            let nearest = writer.named(&(nearest * (places / (length + 1)).minimum(1)), places);
            for first in (0..length).step_by(LANES as usize) {
                let place = &nearest + &writer.lane + first;
                let tag = bins.tag_of(writer, &place);
                writer.store(tags, &(place % length), tag);
            }
        }
        writer.code.barrier();
        bins
    }

    fn tag_of(&self, writer: &mut Writer<'_>, place: &Expr) -> Value {
        let place = writer.index(place);
        writer.code.convert(place, writer.code.dtype_of(self.tags.expect("there are tags")))
    }

    fn combine(&self, writer: &mut Writer<'_>, place: &Expr, words: &[Value]) {
        let bin = place % self.length;
        let is_cached = self.tags.map(|tags| {
            let (tag, own) = (writer.load(tags, &bin), self.tag_of(writer, place));
            writer.code.compute([tag, own], |[tag, own]| tag.equals(own))
        });
        writer.when(is_cached, |writer| {
            let slot = writer.named(&(bin * &self.copies + &writer.lane % &self.copies), &self.length.into());
            for ((_, bins), &word) in self.words.iter().zip(words) {
                bins.combine(writer, &slot, word);
            }
        });
        if let Some(is_cached) = is_cached {
            let misses = writer.code.compute([is_cached], |[is_cached]| !is_cached);
            writer.when(Some(misses), |writer| self.combine_in_scratch(writer, place, words));
        }
    }

    fn combine_in_scratch(&self, writer: &mut Writer<'_>, place: &Expr, words: &[Value]) {
        for (&(tensor, _), &word) in self.words.iter().zip(words) {
            unless_zero(writer, word, |writer| {
                writer.atomic(self.op, tensor, place, word);
            });
        }
    }

    /// Combines the copies of each bin, and then the result into the scratch memory.
    fn flush(&self, writer: &mut Writer<'_>) {
        let used = self.places.minimum(self.length);
        writer.repeat(&(used - &writer.lane).div_ceil(LANES), Vec::new(), |writer, round, nothing| {
            let bin = round * LANES + &writer.lane;
            let dtypes = Vec::from_iter(self.words.iter().map(|&(tensor, _)| writer.code.dtype_of(tensor)));
            let zeros = dtypes.into_iter().map(|dtype| writer.code.integer(dtype, 0)).collect();
            let totals = writer.repeat(&self.copies, zeros, |writer, copy, totals| {
                let slot = writer.named(&(&bin * &self.copies + copy), &self.length.into());
                let op = if self.op == Atomic::Add { Binary::Add } else { Binary::Max };
                let combined = |((_, bins), total): (&(Memory, SharedWords), Value)| {
                    let word = bins.load(writer, &slot);
                    writer.code.binary(op, total, word)
                };
                self.words.iter().zip(totals).map(combined).collect()
            });
            let place = self.tags.map_or(bin.clone(), |tags| {
                let tag = writer.load(tags, &bin);
                writer.bind(tag, &self.places)
            });
            self.combine_in_scratch(writer, &place, &totals);
            nothing
        });
    }
}

/// The kernel that sets the scratch tensors to 0 at each place that an update names.
pub fn clear(lists: &Lists<'_>, scratch: &[TensorType]) -> Launch {
    lists.for_each_item(&lists.visits(), scratch, |writer, list, visit| {
        let position = lists.visited(writer, list, visit);
        for (number, ty) in scratch.iter().enumerate() {
            let zero = writer.code.integer(ty.dtype, 0);
            writer.store(writer.scratch(number), &lists.place(list, &position), zero);
        }
    })
}
