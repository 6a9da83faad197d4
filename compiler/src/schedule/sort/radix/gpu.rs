//! The kernels of a pass on a GPU. A workgroup takes a tile, and has a lane for each digit, or for a vector of them. It
//! orders the tile's records in shared memory first, so that those of one digit are stored side by side.

use wavefuse_ir::{DType, Expr, ReduceOp, TensorType};

use super::RadixSort;
use crate::kernel::{Atomic, Binary, Memory, Unary, Value};
use crate::schedule::index::vector_at;
use crate::schedule::sort::rows::{Rows, Write};
use crate::schedule::{Launch, WORKGROUP_LANES as LANES, Writer, power_above};

/// The digits whose running totals a workgroup makes. A tile's counts of them fill the least that memory moves.
const DIGITS_IN_A_WORKGROUP: i64 = 8;
/// The most counts that a lane loads at once.
const MAX_COUNTS_IN_A_LANE: i64 = 8;
/// With fewer tiles in a compute unit, nothing would run while one waits for memory.
const RESIDENT_TILES: u32 = 2;

/// The digits that this lane stands for.
fn own_digits(sort: &RadixSort<'_>, writer: &Writer<'_>) -> Expr {
    vector_at(&writer.lane, sort.radix() / LANES)
}

/// The kernel that counts each tile's digits. Padding has the greatest digit, so its count moves no record.
pub fn count(sort: &RadixSort<'_>, rows: &Rows<'_>, pass: &Expr, scratch: &[TensorType]) -> Launch {
    let launch = rows.writer(LANES, scratch).launch([&rows.count, &sort.tiles], |writer, [row, tile]| {
        let items = sort.tile_length / LANES;
        let (width, lane) = (rows.width.min(items), writer.lane.clone());
        let vectors = items / width;
        let numbers = Vec::from_iter((0..vectors).map(|vector| (&tile * vectors + vector) * LANES + &lane));
        let records = rows.records(writer, &row, &numbers, width);
        let (histogram, one) = (writer.shared_zeros(DType::U32, sort.radix()), writer.word(1));
        writer.code.barrier();
        for record in &records {
            let digit = sort.digit_of(writer, record, pass);
            writer.atomic(Atomic::Add, histogram, &digit, one);
        }
        writer.code.barrier();
        let digits = own_digits(sort, writer);
        let (count, [counts, _]) = (writer.load(histogram, &digits), sort.counts_and_totals(writer));
        writer.store(counts, &sort.count_offset(&row, &tile, &digits), count);
    });
    launch.only_if(&sort.has_several_tiles())
}

/// The counts of a digit in so many tiles from the `first` on, each with its tile. They are 0 past the row's last tile.
fn load_counts(
    sort: &RadixSort<'_>,
    writer: &mut Writer<'_>,
    [row, first, digit]: [&Expr; 3],
    tiles: i64,
) -> Vec<(Value, Expr)> {
    let (zero, [counts, _]) = (writer.word(0), sort.counts_and_totals(writer));
    let load = |tile: Expr| {
        let (clamped, exists) = writer.clamp(&tile, &sort.tiles);
        let count = writer.load(counts, &sort.count_offset(row, &clamped, digit));
        (exists.map_or(count, |exists| writer.code.select(exists, count, zero)), tile)
    };
    (0..tiles).map(|step| first + step).map(load).collect()
}

/// The kernel that replaces each count of a digit with the sum of those before it. Each lane takes a *run* of tiles,
/// and goes through it twice: for its sum, and once it has the sums of the runs before it.
pub fn running_totals(sort: &RadixSort<'_>, scratch: &[TensorType]) -> Launch {
    let runs = LANES / DIGITS_IN_A_WORKGROUP;
    let items = power_above(sort.tiles.div_ceil(runs).high()).min(MAX_COUNTS_IN_A_LANE);
    let rounds = sort.tiles.div_ceil(runs * items);
    let grid = [&sort.rows.count, &(sort.radix() / DIGITS_IN_A_WORKGROUP).into()];
    sort.rows.writer(LANES, scratch).launch(grid, |writer, [row, digits]| {
        let lane = writer.lane.clone();
        let (run, in_workgroup) = (&lane / DIGITS_IN_A_WORKGROUP, &lane % DIGITS_IN_A_WORKGROUP);
        let digit = digits * DIGITS_IN_A_WORKGROUP + &in_workgroup;
        let (zero, [counts, totals]) = (writer.word(0), sort.counts_and_totals(writer));
        let first = writer.named(&(&run * &rounds * items), &(&rounds * (runs * items)));
        let add_run = |writer: &mut Writer<'_>, start: Value, stores: bool| {
            let own_rounds = (&sort.tiles - &first).maximum(0).div_ceil(items).minimum(&rounds);
            writer.repeat(&own_rounds, vec![start], |writer, round, total| {
                let mut total = total[0];
                for (count, tile) in
                    load_counts(sort, writer, [&row, &(&first + round * items), &digit], items)
                {
                    if stores {
                        let exists = writer.is_below(&tile, &sort.tiles);
                        writer.when(exists, |writer| {
                            writer.store(counts, &sort.count_offset(&row, &tile, &digit), total)
                        });
                    }
                    total = writer.code.binary(Binary::Add, total, count);
                }
                vec![total]
            })[0]
        };

        let (own_sum, sums) = (add_run(writer, zero, false), writer.code.shared(DType::U32, LANES as usize));
        writer.store(sums, &lane, own_sum);
        writer.code.barrier();
        let start = writer.repeat(&run, vec![zero], |writer, earlier, start| {
            let sum = writer.load(sums, &(earlier * DIGITS_IN_A_WORKGROUP + &in_workgroup));
            vec![writer.code.binary(Binary::Add, start[0], sum)]
        });
        let total = add_run(writer, start[0], true);
        let is_last = writer.is_below(&(runs - 2).into(), &run);
        writer.when(is_last, |writer| writer.store(totals, &(&row * sort.radix() + &digit), total));
    })
}

/// How many records of the row have this lane's digits: in the tiles before this one, and in all. Both are 0 if there
/// is only one tile.
fn counts_around(sort: &RadixSort<'_>, writer: &mut Writer<'_>, row: &Expr, tile: &Expr) -> [Value; 2] {
    let (digits, [counts, totals]) = (own_digits(sort, writer), sort.counts_and_totals(writer));
    let (has_many, zero) = (sort.has_many_tiles(), writer.word(0));
    let zeros = writer.code.splat(zero, (sort.radix() / LANES) as usize);
    let ready = writer.repeat(&has_many, vec![zeros, zeros], |writer, _, _| {
        let before = writer.load(counts, &sort.count_offset(row, tile, &digits));
        vec![before, writer.load(totals, &(row * sort.radix() + &digits))]
    });
    let has_few = sort.has_several_tiles() * (-has_many + 1);
    let items = power_above(sort.tiles.high()).min(MAX_COUNTS_IN_A_LANE);
    let sums = writer.repeat(&(sort.tiles.div_ceil(items) * has_few), ready, |writer, round, mut sums| {
        let own = writer.word(tile);
        for (count, other) in load_counts(sort, writer, [row, &(round * items), &digits], items) {
            let other = writer.word(other);
            let before = writer.code.compute([sums[0], count, other, own], |[sum, count, other, own]| {
                sum.unless(other.below(own), sum + count)
            });
            sums = vec![before, writer.code.binary(Binary::Add, sums[1], count)];
        }
        sums
    });
    [sums[0], sums[1]]
}

/// The kernel that moves each record to its place in the order of this pass's digit.
pub fn distribute(
    sort: &RadixSort<'_>,
    rows: &Rows<'_>,
    pass: &Expr,
    write: Write<'_>,
    scratch: &[TensorType],
) -> Launch {
    let (tile_length, radix) = (sort.tile_length, sort.radix());
    rows.writer(LANES, scratch).launch([&rows.count, &sort.tiles], |writer, [row, tile]| {
        let (lane, width, items) = (writer.lane.clone(), writer.wave_width(), tile_length / LANES);
        let (wave, waves) = (&lane / width, LANES / width);
        writer.keep_loads_together(RESIDENT_TILES);
        // The order of the records is that of their waves, then of their items, and then of their lanes.
        let place = |item: i64| &tile * tile_length + (&wave * items + item) * width + &lane % width;
        let records = rows.records(writer, &row, &Vec::from_iter((0..items).map(place)), 1);
        let [in_earlier_tiles, in_row] = counts_around(sort, writer, &row, &tile);

        // Each wave has a counter for each digit.
        let counters = writer.shared_zeros(DType::U32, waves * radix);
        writer.code.barrier();
        let digits = Vec::from_iter(records.iter().map(|record| sort.digit_of(writer, record, pass)));
        let ranks = Vec::from_iter(digits.iter().map(|digit| rank_in_wave(sort, writer, counters, digit)));
        writer.code.barrier();

        // Here a lane stands for its digits. It turns each wave's count into where that wave's records start.
        let own = own_digits(sort, writer);
        let in_waves = Vec::from_iter((0..waves).map(|wave| writer.load(counters, &(&own + wave * radix))));
        let in_tile = writer.combine_all(ReduceOp::Sum, &in_waves);
        // This changes only the zeros of a row that has no other tile.
        let in_row = writer.code.binary(Binary::Max, in_row, in_tile);
        let [mut start, start_in_row] = sums_before_digit(writer, [in_tile, in_row]);
        let displacement =
            writer.code.compute([start_in_row, in_earlier_tiles, start], |[first, earlier, start]| {
                first + earlier - start
            });
        for (wave, count) in (0_i64..).zip(in_waves) {
            writer.store(counters, &(&own + wave * radix), start);
            start = writer.code.binary(Binary::Add, start, count);
        }
        writer.code.barrier();
        let slot = |(digit, rank): (Expr, Value)| {
            let start = writer.load(counters, &(&wave * radix + digit));
            writer.code.binary(Binary::Add, start, rank)
        };
        let slots = Vec::from_iter(digits.into_iter().zip(ranks).map(slot));

        writer.code.release_shared();
        let displacements = writer.code.shared(DType::U32, radix as usize);
        writer.store(displacements, &own, displacement);
        let ordered = rows.packing.in_shared(writer, tile_length);
        for (record, slot) in records.iter().zip(slots) {
            let slot = writer.bind(slot, &tile_length.into());
            ordered.store(writer, &slot, record);
        }
        writer.code.barrier();

        let present = (&rows.length - tile * tile_length).minimum(tile_length);
        writer.repeat(&(present - &lane).div_ceil(LANES), Vec::new(), |writer, round, nothing| {
            let slot = round * LANES + &lane;
            let record = ordered.load(writer, &slot);
            let digit = sort.digit_of(writer, &record, pass);
            let (displacement, slot) = (writer.load(displacements, &digit), writer.word(slot));
            let place = writer.code.binary(Binary::Add, slot, displacement);
            let place = writer.bind(place, &rows.length);
            write(writer, &row, &place, &record);
            nothing
        });
    })
}

/// Counts one more record for each lane, and gives how many of the wave's records had its digit before it.
fn rank_in_wave(sort: &RadixSort<'_>, writer: &mut Writer<'_>, counters: Memory, digit: &Expr) -> Value {
    let counter = &writer.lane / writer.wave_width() * sort.radix() + digit;
    let (own, member) = (writer.word(digit), writer.word(&writer.lane % writer.wave_width()));
    // A back end that knows these masks tests each bit twice, and takes nearly twice the instructions.
    let one = writer.argument(&1.into());
    let code = &mut writer.code;
    let one = code.convert(one, DType::U32);
    // A lane's *peers* are the lanes with the same digit, itself included.
    let mut others = None;
    for bit in 0..sort.digit_bits {
        let is_set = code.compute([own, one], |[digit, one]| (digit & (one << bit)).differs(0));
        let votes = code.ballot(is_set);
        let differing = code.compute([votes, is_set], |[votes, is_set]| votes.unless(is_set, !votes));
        others = Some(others.map_or(differing, |others| code.binary(Binary::Or, others, differing)));
    }
    let peers = code.unary(Unary::Not, others.expect("a digit has bits"));
    let earlier = code.compute([peers, member], |[peers, member]| {
        peers & ((peers.like(1) << member.convert(peers.dtype())) - 1)
    });
    let before_first = code.compute([peers], |[peers]| {
        // The last lane changes nothing here, but tells the back end that it need not test for no peers.
        let peers = peers | (1_i64 << (peers.target().wave_width - 1));
        (peers - 1) & !peers
    });
    let [peers, earlier, first] = [peers, earlier, before_first]
        .map(|lanes| code.compute([lanes], |[lanes]| lanes.unary(Unary::CountOnes).convert(DType::U32)));

    // The first peer counts them all, and tells the others where they start.
    let is_first = code.compute([earlier], |[earlier]| earlier.equals(0));
    code.begin_if();
    let start = writer.atomic(Atomic::Add, counters, &counter, peers);
    let start = writer.code.end_if_or_zeros(is_first, &[start])[0];
    let start = writer.code.shuffle(start, first);
    writer.code.binary(Binary::Add, start, earlier)
}

/// For each vector of counts, the sum of all before each element, in this lane and in those before it.
fn sums_before_digit(writer: &mut Writer<'_>, counts: [Value; 2]) -> [Value; 2] {
    let in_lane = counts.map(|counts| writer.combine_elements(ReduceOp::Sum, counts));
    let starts = writer.sums_before_lane(in_lane);
    [0, 1].map(|which| {
        let (mut sums, mut sum) = (Vec::new(), starts[which]);
        for count in writer.code.elements(counts[which]) {
            sums.push(sum);
            sum = writer.code.binary(Binary::Add, sum, count);
        }
        writer.code.build(&sums)
    })
}
