//! Finds the first `k` records of long rows by radix select, as a tournament.
//!
//! A workgroup holds a tile of a row in its registers, and finds the tile's `k`th record one digit at a time: it counts
//! the next digit of the records that agree with it so far. The records up to that one are the tile's *candidates*.
//! They are stored in no order, and make up the row of the next round. When few are left, a network sorts them.

use wavefuse_ir::{DType, Expr, ReduceOp, TensorType};

use super::key::low_bits;
use super::network;
use super::radix::{DIGIT_BITS, RADIX};
use super::record::{Packing, Record, precedes};
use super::rows::{Rows, Write};
use crate::kernel::{Atomic, Binary, KernelBuilder, Memory, Unary, Value};
use crate::schedule::index::vector_at;
use crate::schedule::{Launch, Schedule, WORKGROUP_LANES, Writer, power_above};

/// A lane holds its records in about 64 registers, which a larger workgroup may not have.
const MAX_LANES: i64 = 512;
/// A tile is to be this many times as long as its candidates, so that few rounds are needed.
const WANTED_SHRINKAGE: i64 = 8;
/// All later rounds are one kernel, to which these are arguments: the candidates in a row, and the half of the scratch
/// memory that holds them.
const ROUND_SYMBOLS: [&str; 2] = ["#candidates", "#half"];

/// The most records that can be selected from a row: each round must halve it.
pub fn capacity(packing: Packing) -> i64 {
    MAX_LANES * packing.most_in_a_lane() / 2
}

/// Writes the first `kept` records of each row, which are proved to be within the [`capacity`]. The rounds go on while
/// a row has more than `few` candidates, which is at least `kept`, and what a network takes.
pub fn schedule(rows: &Rows<'_>, kept: &Expr, few: i64, write: Write<'_>) -> Schedule {
    let (packing, items) = (rows.packing, rows.packing.most_in_a_lane());
    let lanes_for = |length: i64| {
        let wanted = power_above(kept.high() * WANTED_SHRINKAGE / items).clamp(WORKGROUP_LANES, MAX_LANES);
        let enough = power_above(length.max(2 * kept.high())) / items;
        wanted.min(enough).max(rows.target.wave_width.into())
    };
    let candidates_of = |length: &Expr, lanes: i64| length.div_ceil(lanes * items) * kept;
    let first_lanes = lanes_for(rows.length.high());
    let most = candidates_of(&rows.length, first_lanes);
    let scratch = packing.scratch(&[2.into(), rows.count.clone(), most.clone()]);
    let start = |half: &Expr, row: &Expr| (half * &rows.count + row) * &most;
    let read_half = |half: &Expr, writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| -> Vec<Record> {
        let records = packing.in_scratch(writer);
        places.iter().map(|place| records.load(writer, &(start(half, row) + place))).collect()
    };

    let mut launches = vec![round(rows, kept, first_lanes, &scratch, &|row| start(&0.into(), row))];
    // If two tiles can leave more than a few, the rounds go on until there is one. So the network's rows have a known
    // length, where a sum over many rounds would stand in each of its arguments.
    let ends_with_one_tile = 2 * kept.high() > few;
    let most_finalists = if ends_with_one_tile { kept.clone() } else { few.into() };
    // What the last round that is needed leaves: how many candidates, and in which half.
    let (mut left, mut later_rounds) = (most.clone(), Expr::from(0));
    if most.high() > few {
        let [length, half] = ROUND_SYMBOLS.map(Expr::symbol);
        let (length, half, lanes) = (length.minimum(most.high()), half.minimum(1), lanes_for(most.high()));
        let read =
            |writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| read_half(&half, writer, row, places);
        let candidates = Rows { length, read: &read, width: 1, ..rows.clone() };
        let later = round(&candidates, kept, lanes, &scratch, &|row| start(&(-half.clone() + 1), row));
        let mut length = most.clone();
        while length.high() > few {
            let (is_needed, half) =
                ((&length / (&most_finalists + 1)).minimum(1), (launches.len() as i64 - 1) % 2);
            launches
                .push(later.with_arguments(ROUND_SYMBOLS, [length.clone(), half.into()]).only_if(&is_needed));
            let next = candidates_of(&length, lanes);
            left = left + (&next - &length) * &is_needed;
            (length, later_rounds) = (next, later_rounds + is_needed);
        }
    }
    let half = later_rounds % 2;
    let read = |writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| read_half(&half, writer, row, places);
    let length = if ends_with_one_tile { most_finalists } else { left.maximum(0).minimum(few) };
    let finalists = Rows { length, read: &read, width: 1, ..rows.clone() };
    launches.push(network::kernel(&finalists, kept, write, &scratch));
    Schedule::of_irregular(launches, scratch)
}

/// The kernel of a round. It stores a row's candidates from the offset that `start` gives.
fn round(
    rows: &Rows<'_>,
    kept: &Expr,
    lanes: i64,
    scratch: &[TensorType],
    start: &dyn Fn(&Expr) -> Expr,
) -> Launch {
    let (packing, items) = (rows.packing, rows.packing.most_in_a_lane());
    let tiles = rows.length.div_ceil(lanes * items) * kept.minimum(1);
    rows.writer(lanes, scratch).launch([&rows.count, &tiles], |writer, [row, tile]| {
        let vectors = items / rows.width;
        let numbers =
            Vec::from_iter((0..vectors).map(|vector| (&tile * vectors + vector) * lanes + &writer.lane));
        let records = rows.records(writer, &row, &numbers, rows.width);
        let fields = Vec::from_iter(records.iter().map(|record| fields(&mut writer.code, packing, record)));
        let (taken, limit) = (writer.shared_zeros(DType::U32, 1), find_limit(writer, packing, &fields, kept));

        let (first, candidates) = (start(&row) + tile * kept, packing.in_scratch(writer));
        let (one, padding) = (writer.word(1), packing.padding(&mut writer.code));
        for (record, fields) in records.iter().zip(&fields) {
            // There may be more padding than room, so it is left out here, and fills whatever room is left.
            let (is_beyond, position) =
                (precedes(&mut writer.code, &limit, fields), fields[fields.len() - 1]);
            let is_taken = writer.code.compute([is_beyond, position], |[is_beyond, position]| {
                !is_beyond & position.differs(low_bits(packing.position_bits))
            });
            writer.when(Some(is_taken), |writer| {
                let slot = writer.atomic(Atomic::Add, taken, &0.into(), one);
                let slot = writer.bind(slot, kept);
                candidates.store(writer, &(&first + slot), record);
            });
        }
        writer.code.barrier();
        let taken = writer.load(taken, &0.into());
        let slot = writer.bind(taken, &(kept + 1)) + &writer.lane;
        writer.repeat(&(kept - &slot).div_ceil(lanes), Vec::new(), |writer, round, nothing| {
            candidates.store(writer, &(&first + &slot + round * lanes), &padding);
            nothing
        });
    })
}

/// A record as u32 *fields*, the most significant first.
fn fields(code: &mut KernelBuilder, packing: Packing, record: &Record) -> Vec<Value> {
    let (key, position) = (packing.key(code, record), packing.position(code, record));
    if packing.key_bits <= 32 {
        return vec![key, position];
    }
    let [high, low] =
        [32, 0].map(|shift: i64| code.compute([key], |[key]| (key >> shift).convert(DType::U32)));
    vec![high, low, position]
}

/// The fields of a record that exactly `kept` of the workgroup's records do not exceed, if they have that many apart
/// from padding. It ends with ones once the digits before them have set those records apart.
fn find_limit(writer: &mut Writer<'_>, packing: Packing, records: &[Vec<Value>], kept: &Expr) -> Vec<Value> {
    let mut bits = if packing.key_bits > 32 { vec![32, 32] } else { vec![packing.key_bits] };
    bits.push(packing.position_bits);
    let digits = Vec::from_iter(bits.iter().map(|bits| (bits + DIGIT_BITS - 1) / DIGIT_BITS));
    // Each digit has its own histogram, so that one barrier for each is enough.
    let histograms =
        Vec::from_iter(digits.iter().map(|digits| writer.shared_zeros(DType::U32, digits * RADIX)));
    writer.code.barrier();

    // Of the records that agree with the limit so far, `wanted` are to be taken, and `excess` are not.
    let (one, mut wanted) = (writer.word(1), writer.word(kept));
    let (mut excess, mut limit) = (one, Vec::new());
    for (field, (digits, histograms)) in digits.into_iter().zip(histograms).enumerate() {
        let open = writer.code.integer(DType::U32, low_bits(digits * DIGIT_BITS));
        let found = writer.repeat(&digits.into(), vec![open, wanted, excess], |writer, pass, before| {
            let [highest, wanted, excess] = [before[0], before[1], before[2]];
            let is_open = writer.code.compute([excess], |[excess]| excess.differs(0));
            writer.code.begin_if();
            let shift = writer.word((-pass.clone() + digits - 1) * DIGIT_BITS);
            let lowest = writer
                .code
                .compute([highest, shift], |[highest, shift]| highest - (shift.like(RADIX) << shift) + 1);
            for fields in records {
                let digit = writer
                    .code
                    .compute([fields[field], lowest, shift], |[own, lowest, shift]| (own - lowest) >> shift);
                let mut agrees = writer.code.compute([digit], |[digit]| digit.below(RADIX));
                for (&own, &settled) in fields.iter().zip(&limit) {
                    agrees =
                        writer.code.compute([agrees, own, settled], |[so_far, a, b]| so_far & a.equals(b));
                }
                writer.when(Some(agrees), |writer| {
                    let bin = writer.bind(digit, &RADIX.into());
                    writer.atomic(Atomic::Add, histograms, &(&pass * RADIX + bin), one);
                });
            }
            writer.code.barrier();
            let [digit, below, through] = find_digit(writer, histograms, &pass, wanted);
            let code = &mut writer.code;
            let after = [
                code.compute([lowest, digit, shift], |[lowest, digit, shift]| {
                    lowest + ((digit + 1) << shift) - 1
                }),
                code.binary(Binary::Sub, wanted, below),
                code.binary(Binary::Sub, through, wanted),
            ];
            code.end_if(is_open, &Vec::from_iter(after.into_iter().zip(before)))
        });
        limit.push(found[0]);
        (wanted, excess) = (found[1], found[2]);
    }
    limit
}

/// The first digit at which a histogram's running total reaches `wanted`, and that total before and after the digit.
/// Every wave works this out for itself.
pub fn find_digit(writer: &mut Writer<'_>, histograms: Memory, pass: &Expr, wanted: Value) -> [Value; 3] {
    let wave = writer.wave_width();
    let (bins, member) = (RADIX / wave, &writer.lane % wave);
    let counts = writer.load(histograms, &vector_at(&(pass * wave + &member), bins));
    let own = writer.combine_elements(ReduceOp::Sum, counts);
    let (total, mut digit) = (writer.sum_up_to_lane(own), writer.word(member * bins));

    let code = &mut writer.code;
    let mut running = code.binary(Binary::Sub, total, own);
    let (mut below, mut through) = (running, total);
    for count in code.elements(counts) {
        running = code.binary(Binary::Add, running, count);
        let is_short = code.compute([running, wanted], |[running, wanted]| running.below(wanted));
        digit = code.compute([digit, is_short], |[digit, is_short]| digit.unless(is_short, digit + 1));
        below = code.select(is_short, running, below);
        through = code.compute([through, running, is_short], |[through, running, is_short]| {
            through.min(running).unless(is_short, through)
        });
    }
    let is_short = code.compute([total, wanted], |[total, wanted]| total.below(wanted));
    let earlier_lanes = code.ballot(is_short);
    let finder = code.compute([earlier_lanes], |[lanes]| lanes.unary(Unary::CountOnes).convert(DType::U32));
    [digit, below, through].map(|value| code.shuffle(value, finder))
}
