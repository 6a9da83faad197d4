//! The kernels of a pass on a CPU. They are a counting sort, in which one lane takes a whole tile.

use wavefuse_ir::{Expr, TensorType};

use super::{RADIX, RadixSort};
use crate::kernel::{Binary, Value};
use crate::schedule::sort::record::Record;
use crate::schedule::sort::rows::{Rows, Write};
use crate::schedule::{Launch, Writer};

/// Adds 1 to the count of each record's digit in turn. `visit` gets the record, and that count as it was before.
fn count_each(
    writer: &mut Writer<'_>,
    (sort, rows, pass): (&RadixSort<'_>, &Rows<'_>, &Expr),
    [row, tile]: &[Expr; 2],
    visit: impl FnOnce(&mut Writer<'_>, &Record, Value),
) {
    let (first, [counts, _]) = (tile * sort.tile_length, sort.counts_and_totals(writer));
    writer.repeat(&(&rows.length - &first).minimum(sort.tile_length), Vec::new(), |writer, item, nothing| {
        let place = writer.named(&(first + item), &rows.length);
        let record = (rows.read)(writer, row, &[place]).remove(0);
        let offset = sort.count_offset(row, tile, &sort.digit_of(writer, &record, pass));
        let before = writer.load(counts, &offset);
        let after = writer.code.compute([before], |[before]| before + 1);
        writer.store(counts, &offset, after);
        visit(writer, &record, before);
        nothing
    });
}

pub fn count(sort: &RadixSort<'_>, rows: &Rows<'_>, pass: &Expr, scratch: &[TensorType]) -> Launch {
    rows.writer(1, scratch).launch([&rows.count, &sort.tiles], |writer, at| {
        let (zero, [counts, _]) = (writer.word(0), sort.counts_and_totals(writer));
        writer.repeat(&RADIX.into(), Vec::new(), |writer, digit, nothing| {
            writer.store(counts, &sort.count_offset(&at[0], &at[1], &digit), zero);
            nothing
        });
        count_each(writer, (sort, rows, pass), &at, |_, _, _| {});
    })
}

/// Replaces each count with the place of the first of its records.
pub fn running_totals(sort: &RadixSort<'_>, scratch: &[TensorType]) -> Launch {
    sort.rows.writer(1, scratch).launch([&sort.rows.count], |writer, [row]| {
        let (zero, [counts, _]) = (writer.word(0), sort.counts_and_totals(writer));
        writer.repeat(&RADIX.into(), vec![zero], |writer, digit, total| {
            writer.repeat(&sort.tiles, total, |writer, tile, total| {
                let offset = sort.count_offset(&row, &tile, &digit);
                let count = writer.load(counts, &offset);
                writer.store(counts, &offset, total[0]);
                vec![writer.code.binary(Binary::Add, total[0], count)]
            })
        });
    })
}

pub fn distribute(
    sort: &RadixSort<'_>,
    rows: &Rows<'_>,
    pass: &Expr,
    write: Write<'_>,
    scratch: &[TensorType],
) -> Launch {
    rows.writer(1, scratch).launch([&rows.count, &sort.tiles], |writer, at| {
        count_each(writer, (sort, rows, pass), &at, |writer, record, place| {
            let place = writer.bind(place, &rows.length);
            write(writer, &at[0], &place, record);
        });
    })
}
