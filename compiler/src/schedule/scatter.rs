//! Applies a scatter's updates to its output. One lane owns each line along the axis and takes that line's
//! updates in order, so repeated indices give the same result in every run, with no atomics.

use wavefuse_ir::Target;

use super::evaluate::point;
use super::{Launch, WORKGROUP_LANES, Writer};
use crate::formula::{COLUMN, DEPTH, Domain, Fused, ROW};

pub fn schedule(fused: &Fused, target: &'static Target) -> Launch {
    let Domain::Scatter { index, update, offset, combine, fault } = &fused.domain else {
        unreachable!("it is a scatter")
    };
    let (rows, dtype) = (&fused.extents[ROW], fused.writes[0].ty.dtype);
    let lanes = if target.has_lanes() { WORKGROUP_LANES } else { 1 };
    Writer::new(fused, target, lanes, &[]).launch([&rows.div_ceil(lanes)], |writer, [workgroup]| {
        let row = workgroup * lanes + &writer.lane;
        let exists = writer.is_below(&row, rows);
        writer.when(exists, |writer| {
            writer.repeat(&fused.extents[COLUMN], Vec::new(), |writer, column, nothing| {
                let mut at = point([(ROW, &row), (COLUMN, &column)]);
                let (index, update) = (writer.value(*index, &at), writer.value(*update, &at));
                let is_valid;
                (at[DEPTH], is_valid) = writer.checked_position(index, &fused.extents[DEPTH], *fault);
                writer.when(Some(is_valid), |writer| {
                    let (output, offset) = (writer.output(0), offset.at(&at));
                    let value = combine.map_or(update, |op| {
                        let stored = writer.load(output, &offset);
                        let old = writer.code.widen(stored);
                        writer.code.map(op.combiner(), dtype, &[old, update])
                    });
                    let value = writer.code.narrow(value, dtype);
                    writer.store(output, &offset, value);
                });
                nothing
            });
        });
    })
}
