//! Finds the first `k` records of long rows, where those are too many for a [tournament](super::select).
//!
//! A radix select over the whole row finds the *threshold*, the key of the `k`th record. Each of its launches counts one
//! more digit of the keys that agree with the threshold so far. The records below the threshold, and as many of the
//! *ties* with it as are still wanted, are then copied in the order of their positions, and a radix sort orders them.

use wavefuse_ir::{DType, Expr, ReduceOp, TensorType};

use super::radix::{DIGIT_BITS, RADIX, RadixSort};
use super::record::Record;
use super::rows::{Rows, Write};
use super::select::find_digit;
use crate::kernel::{Atomic, Binary, Memory, Value};
use crate::schedule::combine::Team;
use crate::schedule::{Launch, Schedule, Writer};

/// A workgroup has a lane for each digit.
const LANES: i64 = RADIX;
/// Each tile adds up the counts of all before it, which in a longer row would take more time than the rest.
pub const MAX_LENGTH: i64 = 1 << 27;
/// The launches that count a digit share their kernel, to which this is an argument.
const PASS_SYMBOL: [&str; 1] = ["#pass"];
/// A *tally* is a u32 with the count of some of a tile's records below the threshold, and above that, of its ties.
const TALLY_BITS: i64 = 16;

/// Writes the first `kept` records of each row. The rows' length is proved to be within [`MAX_LENGTH`].
pub fn schedule(rows: &Rows<'_>, kept: &Expr, write: Write<'_>) -> Schedule {
    let packing = rows.packing;
    let first_own = RadixSort::new(rows).scratch().len();
    let read = |writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| -> Vec<Record> {
        let chosen = packing.in_scratch_from(writer, first_own + 2);
        places.iter().map(|place| chosen.load(writer, &(row * kept + place))).collect()
    };
    let chosen = Rows { length: kept.clone(), read: &read, width: 1, ..rows.clone() };
    let sort = RadixSort::new(&chosen);

    let passes = (packing.key_bits + DIGIT_BITS - 1) / DIGIT_BITS;
    let tiles = rows.length.div_ceil(LANES * packing.most_in_a_lane());
    let mut scratch = sort.scratch();
    scratch.push(TensorType::new(DType::U32, [&rows.count, &passes.into(), &RADIX.into()]));
    scratch.push(TensorType::new(DType::U32, [&rows.count, &tiles]));
    scratch.extend(packing.scratch(&[rows.count.clone(), kept.clone()]));
    let selection = Selection { rows, kept, passes, tiles, first_own, scratch: &scratch };

    let count = selection.count_digit(&Expr::symbol(PASS_SYMBOL[0]).minimum(passes - 1));
    let mut launches = vec![selection.clear()];
    launches.extend((0..passes).map(|pass| count.with_arguments(PASS_SYMBOL, [pass.into()])));
    launches.extend([selection.tally_tiles(), selection.copy_chosen()]);
    launches.extend(sort.launches(&scratch, Some(write)));
    Schedule::of_irregular(launches, scratch)
}

struct Selection<'a> {
    rows: &'a Rows<'a>,
    kept: &'a Expr,
    passes: i64,
    tiles: Expr,
    /// The number of the scratch tensor with each pass's histogram. Each tile's tally and the chosen records follow it.
    first_own: usize,
    scratch: &'a [TensorType],
}

impl Selection<'_> {
    fn histograms_and_tallies(&self, writer: &Writer<'_>) -> [Memory; 2] {
        [0, 1].map(|number| writer.scratch(self.first_own + number))
    }

    fn clear(&self) -> Launch {
        let count = &self.rows.count * self.passes;
        self.rows.writer(LANES, self.scratch).launch([&count], |writer, [histogram]| {
            let (zero, [histograms, _]) = (writer.word(0), self.histograms_and_tallies(writer));
            writer.store(histograms, &(histogram * RADIX + &writer.lane), zero);
        })
    }

    /// A kernel with a workgroup for each tile. `body` gets its row, its number, and the lane's records, which follow
    /// those of the lane before if they are to be `in_order`.
    fn for_each_tile(
        &self,
        in_order: bool,
        body: impl FnOnce(&mut Writer<'_>, [&Expr; 2], &[Record]),
    ) -> Launch {
        let rows = self.rows;
        let tiles = &self.tiles * self.kept.minimum(1);
        rows.writer(LANES, self.scratch).launch([&rows.count, &tiles], |writer, [row, tile]| {
            let (lane, vectors) = (writer.lane.clone(), rows.packing.most_in_a_lane() / rows.width);
            let in_tile = |vector| if in_order { &lane * vectors + vector } else { &lane + vector * LANES };
            let numbers =
                Vec::from_iter((0..vectors).map(|vector| &tile * (vectors * LANES) + in_tile(vector)));
            let records = rows.records(writer, &row, &numbers, rows.width);
            body(writer, [&row, &tile], &records);
        })
    }

    /// How far the digit of a pass lies from the low end of a key.
    fn shift(&self, writer: &mut Writer<'_>, pass: &Expr) -> Value {
        let shift = writer.word((-pass.clone() + self.passes - 1) * DIGIT_BITS);
        writer.code.convert(shift, self.key_dtype())
    }

    fn key_dtype(&self) -> DType {
        if self.rows.packing.key_bits > 32 { DType::U64 } else { DType::U32 }
    }

    /// The digits of the threshold that so many passes have found, with zeros after them, and how many of the records
    /// that agree with those are wanted.
    fn threshold_so_far(&self, writer: &mut Writer<'_>, row: &Expr, passes: &Expr) -> [Value; 2] {
        let start = vec![writer.code.integer(self.key_dtype(), 0), writer.word(self.kept)];
        let found = writer.repeat(passes, start, |writer, pass, before| {
            let (shift, [histograms, _]) = (self.shift(writer, &pass), self.histograms_and_tallies(writer));
            let [digit, below, _] = find_digit(writer, histograms, &(row * self.passes + pass), before[1]);
            let threshold = writer.code.compute([before[0], digit, shift], |[key, digit, shift]| {
                key | (digit.convert(key.dtype()) << shift)
            });
            vec![threshold, writer.code.binary(Binary::Sub, before[1], below)]
        });
        [found[0], found[1]]
    }

    /// Padding has the greatest key, so to count it too changes no digit.
    fn count_digit(&self, pass: &Expr) -> Launch {
        self.for_each_tile(false, |writer, [row, _], records| {
            let (own_counts, one) = (writer.shared_zeros(DType::U32, RADIX), writer.word(1));
            let ([lowest, _], shift) = (self.threshold_so_far(writer, row, pass), self.shift(writer, pass));
            writer.code.barrier();
            for record in records {
                let key = self.rows.packing.sorted_bits(&mut writer.code, record);
                let digit =
                    writer.code.compute([key, lowest, shift], |[key, lowest, shift]| (key ^ lowest) >> shift);
                let agrees = writer.code.compute([digit], |[digit]| digit.below(RADIX));
                writer.when(Some(agrees), |writer| {
                    let bin = writer.bind(digit, &RADIX.into());
                    writer.atomic(Atomic::Add, own_counts, &bin, one);
                });
            }
            writer.code.barrier();
            let (digit, [histograms, _]) = (writer.lane.clone(), self.histograms_and_tallies(writer));
            let count = writer.load(own_counts, &digit);
            let occurs = writer.code.compute([count], |[count]| count.differs(0));
            writer.when(Some(occurs), |writer| {
                writer.atomic(Atomic::Add, histograms, &((row * self.passes + pass) * RADIX + digit), count);
            });
        })
    }

    /// The tally of each record alone, and how many ties are wanted in the whole row.
    fn tallies(&self, writer: &mut Writer<'_>, row: &Expr, records: &[Record]) -> (Vec<Value>, Value) {
        let ([threshold, ties], zero) =
            (self.threshold_so_far(writer, row, &self.passes.into()), writer.word(0));
        let tally = |record: &Record| {
            let key = self.rows.packing.sorted_bits(&mut writer.code, record);
            writer.code.compute([zero, key, threshold], |[zero, key, threshold]| {
                zero.unless(key.below(threshold), 1).unless(key.equals(threshold), 1_i64 << TALLY_BITS)
            })
        };
        (records.iter().map(tally).collect(), ties)
    }

    fn tally_tiles(&self) -> Launch {
        self.for_each_tile(false, |writer, [row, tile], records| {
            let (tallies, _) = self.tallies(writer, row, records);
            let in_lane = writer.combine_all(ReduceOp::Sum, &tallies);
            let in_tile = Team::new(LANES, 1, LANES).combine(writer, ReduceOp::Sum, in_lane);
            let (lane, [_, tallies]) = (writer.lane.clone(), self.histograms_and_tallies(writer));
            let is_first = writer.is_below(&lane, &1.into());
            writer.when(is_first, |writer| writer.store(tallies, &(row * &self.tiles + tile), in_tile));
        })
    }

    /// The records below the threshold, and the ties, in the tiles before this one.
    fn counts_before(&self, writer: &mut Writer<'_>, row: &Expr, tile: &Expr) -> Vec<Value> {
        let (zero, [_, tallies]) = (writer.word(0), self.histograms_and_tallies(writer));
        let in_lane =
            writer.repeat(&(tile - &writer.lane).div_ceil(LANES), vec![zero; 2], |writer, round, sums| {
                let tally = writer.load(tallies, &(row * &self.tiles + round * LANES + &writer.lane));
                add_tally(writer, &sums, tally)
            });
        let partials = Vec::from_iter(in_lane.into_iter().map(|sum| (ReduceOp::Sum, sum)));
        Team::new(LANES, 1, LANES).combine_each(writer, &partials)
    }

    /// The ties come after all records that are below the threshold, so those that are not wanted get no slot.
    fn copy_chosen(&self) -> Launch {
        self.for_each_tile(true, |writer, [row, tile], records| {
            let ((tallies, ties), mut slots) =
                (self.tallies(writer, row, records), self.counts_before(writer, row, tile));
            let kept = writer.word(self.kept);
            slots[1] =
                writer.code.compute([slots[1], kept, ties], |[earlier, kept, ties]| kept - ties + earlier);
            let in_lane = writer.combine_all(ReduceOp::Sum, &tallies);
            let [before_lane] = writer.sums_before_lane([in_lane]);
            slots = add_tally(writer, &slots, before_lane);

            let chosen = self.rows.packing.in_scratch_from(writer, self.first_own + 2);
            for (record, tally) in records.iter().zip(tallies) {
                let slot =
                    writer.code.compute([slots[0], slots[1], tally, kept], |[below, tie, tally, none]| {
                        tie.unless(tally.equals(1), below).unless(tally.equals(0), none)
                    });
                let is_chosen = writer.code.compute([slot, kept], |[slot, kept]| slot.below(kept));
                writer.when(Some(is_chosen), |writer| {
                    let slot = writer.bind(slot, self.kept);
                    chosen.store(writer, &(row * self.kept + slot), record);
                });
                slots = add_tally(writer, &slots, tally);
            }
        })
    }
}

/// Adds each of a tally's counts to its own sum.
fn add_tally(writer: &mut Writer<'_>, sums: &[Value], tally: Value) -> Vec<Value> {
    vec![
        writer.code.compute([sums[0], tally], |[sum, tally]| sum + (tally & ((1_i64 << TALLY_BITS) - 1))),
        writer.code.compute([sums[1], tally], |[sum, tally]| sum + (tally >> TALLY_BITS)),
    ]
}
