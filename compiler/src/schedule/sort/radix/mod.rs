//! Sorts long rows by a stable radix sort, the least significant digit first.
//!
//! Each *pass* orders the records by one digit, from one half of the scratch memory into the other, in three launches.
//! The first counts the digits in each tile. The second makes running totals of the counts. The third stores each record
//! where the totals say. No workgroup waits for another.

mod cpu;
mod gpu;

use wavefuse_ir::{DType, Expr, TensorType};

use super::record::Record;
use super::rows::{Read, Rows, Write};
use crate::kernel::Memory;
use crate::schedule::{Launch, WORKGROUP_LANES, Writer, power_above};

/// The bits of a usual digit, and its values.
pub const DIGIT_BITS: i64 = 8;
pub const RADIX: i64 = 1 << DIGIT_BITS;
/// A digit of this width may spare a pass. With a wider one, a tile has so few records of each digit that storing them
/// costs more than the pass would.
const MAX_DIGIT_BITS: i64 = 9;
/// With up to so many tiles in a row, each adds up the counts for itself, which spares a launch in each pass.
const FEW_TILES: i64 = 32;
/// With fewer records in a lane, a tile's work on its counts would outweigh that on its records.
const MIN_ITEMS: i64 = 4;
/// The tiles that a compute unit holds at once.
const RESIDENT_TILES: i64 = 3;
/// A CPU's tile has enough records for each digit to make up for the work on its counts.
const CPU_TILE_LENGTH: i64 = 256 * RADIX;
/// The passes after the first share their kernels, to which this is an argument.
const PASS_SYMBOL: [&str; 1] = ["#pass"];

pub struct RadixSort<'a> {
    rows: &'a Rows<'a>,
    /// What the first pass counts: records with the keys of the rows' own.
    read_keys: Read<'a>,
    digit_bits: i64,
    /// For each pass, 1 if it is needed and 0 if not. The first always is.
    is_needed: Vec<Expr>,
    tile_length: i64,
    /// The tiles in a row.
    tiles: Expr,
}

impl<'a> RadixSort<'a> {
    pub fn new(rows: &'a Rows<'a>) -> Self {
        Self::with_digits(rows, DIGIT_BITS)
    }

    /// A sort of keys of which none is greater than this, in as few passes as will do. `read_keys` may leave out the
    /// payload.
    pub fn up_to(rows: &'a Rows<'a>, greatest_key: &Expr, read_keys: Read<'a>) -> Self {
        let key_bits = rows.packing.key_bits;
        let digit_bits = match greatest_key.as_constant() {
            _ if !rows.target.has_lanes() => DIGIT_BITS,
            // Narrow digits take less time, so all passes share the bits evenly.
            Some(_) => div_ceil(key_bits, div_ceil(key_bits, MAX_DIGIT_BITS)),
            None => MAX_DIGIT_BITS,
        };
        let mut sort = Self { read_keys, ..Self::with_digits(rows, digit_bits) };
        for (is_needed, pass) in sort.is_needed.iter_mut().zip(0_i64..).skip(1) {
            *is_needed = (greatest_key / (1 << (pass * digit_bits))).minimum(1);
        }
        sort
    }

    fn with_digits(rows: &'a Rows<'a>, digit_bits: i64) -> Self {
        let tile_length =
            if rows.target.has_lanes() { WORKGROUP_LANES * items_in_a_lane(rows) } else { CPU_TILE_LENGTH };
        Self {
            rows,
            read_keys: rows.read,
            digit_bits,
            is_needed: vec![1.into(); div_ceil(rows.packing.key_bits, digit_bits) as usize],
            tile_length,
            tiles: rows.length.div_ceil(tile_length),
        }
    }

    /// The scratch tensors, which must be the schedule's first: the records, the counts, and each digit's total.
    pub fn scratch(&self) -> Vec<TensorType> {
        let Rows { count, length, packing, .. } = self.rows;
        let mut scratch = packing.scratch(&[2.into(), count.clone(), length.clone()]);
        scratch.push(TensorType::new(DType::U32, [count, &self.tiles, &self.radix().into()]));
        scratch.push(TensorType::new(DType::U32, [count, &self.radix().into()]));
        scratch
    }

    /// The counts that a tile has. Each lane of a GPU has at least one, even if no digit is that large.
    fn radix(&self) -> i64 {
        RADIX.max(1 << self.digit_bits)
    }

    fn count_offset(&self, row: &Expr, tile: &Expr, digit: &Expr) -> Expr {
        (row * &self.tiles + tile) * self.radix() + digit
    }

    fn digit_of(&self, writer: &mut Writer<'_>, record: &Record, pass: &Expr) -> Expr {
        let key = self.rows.packing.sorted_bits(&mut writer.code, record);
        let shift = writer.word(pass * self.digit_bits);
        let digit = writer.code.compute([key, shift], |[key, shift]| {
            (key >> shift.convert(key.dtype())).convert(DType::U32) & ((1_i64 << self.digit_bits) - 1)
        });
        writer.bind(digit, &self.radix().into())
    }

    fn counts_and_totals(&self, writer: &Writer<'_>) -> [Memory; 2] {
        [0, 1].map(|number| writer.scratch(self.rows.packing.dtypes().len() + number))
    }

    /// Where a pass leaves a record.
    fn offset(&self, pass: &Expr, row: &Expr, place: &Expr) -> Expr {
        (pass % 2 * &self.rows.count + row) * &self.rows.length + place
    }

    /// The record at a place of a sorted row, after [`Self::launches`] with nothing else to write to.
    pub fn sorted(&self, writer: &mut Writer<'_>, row: &Expr, place: &Expr) -> Record {
        let last_pass = self.is_needed[1..].iter().cloned().sum::<Expr>();
        self.rows.packing.in_scratch(writer).load(writer, &self.offset(&last_pass, row, place))
    }

    /// The launches of all passes. The last gives the records to `write`, or else leaves them in the scratch memory.
    pub fn launches(&self, scratch: &[TensorType], write: Option<Write<'_>>) -> Vec<Launch> {
        let (packing, last) = (self.rows.packing, self.is_needed.len() - 1);
        let has_lanes = self.rows.target.has_lanes();
        let count = if has_lanes { gpu::count } else { cpu::count };
        let move_records = if has_lanes { gpu::distribute } else { cpu::distribute };
        let totals = match has_lanes {
            true => gpu::running_totals(self, scratch).only_if(&self.has_many_tiles()),
            false => cpu::running_totals(self, scratch),
        };
        let distribute = |rows: &Rows<'_>, pass: &Expr, is_last: bool| {
            let keep = |writer: &mut Writer<'_>, row: &Expr, place: &Expr, record: &Record| {
                packing.in_scratch(writer).store(writer, &self.offset(pass, row, place), record);
            };
            match write {
                Some(write) if is_last => move_records(self, rows, pass, write, scratch),
                _ => move_records(self, rows, pass, &keep, scratch),
            }
        };

        let mut launches = vec![
            count(self, &Rows { read: self.read_keys, ..self.rows.clone() }, &0.into(), scratch),
            totals.clone(),
            distribute(self.rows, &0.into(), last == 0),
        ];
        if last == 0 {
            return launches;
        }

        let pass = Expr::symbol(PASS_SYMBOL[0]).minimum(last as i64);
        let read = |writer: &mut Writer<'_>, row: &Expr, places: &[Expr]| -> Vec<Record> {
            let offsets = Vec::from_iter(places.iter().map(|place| self.offset(&(&pass - 1), row, place)));
            packing.in_scratch(writer).load_all(writer, &offsets)
        };
        let rows = Rows { read: &read, width: 1, ..self.rows.clone() };
        let (count, mut middle) = (count(self, &rows, &pass, scratch), None);
        for (number, is_needed) in self.is_needed.iter().enumerate().skip(1) {
            let third = match number == last && write.is_some() {
                true => &distribute(&rows, &pass, true),
                false => &*middle.get_or_insert_with(|| distribute(&rows, &pass, false)),
            };
            for launch in [&count, &totals, third] {
                launches
                    .push(launch.with_arguments(PASS_SYMBOL, [(number as i64).into()]).only_if(is_needed));
            }
        }
        launches
    }

    /// 1 if the running totals have a launch of their own, and else 0.
    fn has_many_tiles(&self) -> Expr {
        (&self.tiles / (FEW_TILES + 1)).minimum(1)
    }

    /// 1 if the counts have a launch of their own, and else 0.
    fn has_several_tiles(&self) -> Expr {
        (&self.tiles / 2).minimum(1)
    }
}

/// Smaller tiles take less time each, so they are as small as lets the chip hold them all at once. They are larger
/// again if that leaves few in a row.
fn items_in_a_lane(rows: &Rows<'_>) -> i64 {
    let (length, most) = (rows.length.high(), rows.packing.most_in_a_lane());
    let resident_lanes = rows.target.compute_units().high() * RESIDENT_TILES * WORKGROUP_LANES;
    let to_fill = power_above(rows.count.high().saturating_mul(length) / resident_lanes);
    let for_one = power_above(length) / WORKGROUP_LANES;
    let for_few = Some(for_one / FEW_TILES).filter(|&items| items < most).unwrap_or(1);
    to_fill.min(for_one).max(for_few).max(MIN_ITEMS).min(most)
}

fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}
