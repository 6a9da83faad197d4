//! One lane owns each row, and takes its updates in order.
//!
//! Sums and products of floats are accumulated in scratch tensors of the output's shape, which are wider than it.

use wavefuse_ir::{DType, Expr, Target, TensorType};

use super::Updates;
use super::output::{load_output, store_output};
use crate::formula::{COLUMN, DEPTH, Domain, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::accumulator::Accumulator;
use crate::schedule::evaluate::point;
use crate::schedule::{WORKGROUP_LANES, Writer};

/// What the rows are accumulated in, unless the output itself will do.
fn accumulator(fused: &Fused) -> Option<Accumulator> {
    let Domain::Scatter { combine, .. } = fused.domain else { unreachable!("it is a scatter") };
    let dtype = fused.writes[0].ty.dtype;
    let is_wider = |accumulator: &Accumulator| {
        accumulator.is_scaled() || (accumulator.sums_floats() && dtype != DType::F64)
    };
    // A row's only update is rounded once as it is.
    let may_repeat = fused.extents[COLUMN].high() > 1;
    combine.map(|op| Accumulator::sequential(op, dtype)).filter(|it| may_repeat && is_wider(it))
}

/// The scratch memory for each element of the output.
pub fn bytes_for_each_place(fused: &Fused) -> i64 {
    accumulator(fused).map_or(0, |accumulator| (accumulator.dtype.bytes() * accumulator.ops().len()) as i64)
}

pub fn updates(fused: &Fused, target: &'static Target) -> Updates {
    let Domain::Scatter { combine, .. } = fused.domain else { unreachable!("it is a scatter") };
    let (rows, output, accumulator) = (&fused.extents[ROW], &fused.writes[0].ty, accumulator(fused));
    let scratch = accumulator.map_or(Vec::new(), |accumulator| {
        vec![TensorType::new(accumulator.dtype, &output.shape); accumulator.ops().len()]
    });

    let lanes = if target.has_lanes() { WORKGROUP_LANES } else { 1 };
    let writer = Writer::new(fused, target, lanes, &scratch);
    let updates = writer.launch([&rows.div_ceil(lanes)], |writer, [workgroup]| {
        let row = workgroup * lanes + &writer.lane;
        let exists = writer.is_below(&row, rows);
        writer.when(exists, |writer| match accumulator {
            Some(accumulator) => accumulate(writer, &row, accumulator),
            None => for_each_update(writer, &row, |writer, offset, update| {
                let value = combine.map_or(update, |op| {
                    let old = load_output(writer, offset);
                    writer.code.map(op.combiner(), output.dtype, &[old, update])
                });
                store_output(writer, offset, value);
            }),
        });
    });
    (vec![updates], scratch)
}

/// Goes through a row twice: to start an accumulator at each place that has updates, and to add them.
fn accumulate(writer: &mut Writer<'_>, row: &Expr, accumulator: Accumulator) {
    let keep = |writer: &mut Writer<'_>, offset: &Expr, partial: &[Value]| {
        for (number, &value) in partial.iter().enumerate() {
            writer.store(writer.scratch(number), offset, value);
        }
    };
    for_each_update(writer, row, |writer, offset, _| {
        let old = load_output(writer, offset);
        let start = accumulator.of(writer, old);
        keep(writer, offset, &start);
    });
    for_each_update(writer, row, |writer, offset, update| {
        let numbers = 0..accumulator.ops().len();
        let before = Vec::from_iter(numbers.map(|number| writer.load(writer.scratch(number), offset)));
        let update = accumulator.of(writer, update);
        let after = accumulator.join(writer, &before, &update);
        let after = accumulator.normalized(writer, after);
        keep(writer, offset, &after);
        // No lane knows which update of a place is the last, so each stores the result so far.
        let result = accumulator.result(writer, &after);
        let result = writer.cast(result, writer.fused.writes[0].ty.dtype);
        store_output(writer, offset, result);
    });
}

/// Writes `body` for each update of a row whose index is valid. It gets the offset in the output, and the update.
fn for_each_update(writer: &mut Writer<'_>, row: &Expr, body: impl FnOnce(&mut Writer<'_>, &Expr, Value)) {
    let fused = writer.fused;
    let Domain::Scatter { index, update, offset, fault, .. } = &fused.domain else {
        unreachable!("it is a scatter")
    };
    writer.repeat(&fused.extents[COLUMN], Vec::new(), |writer, column, nothing| {
        let mut at = point([(ROW, row), (COLUMN, &column)]);
        let (index, update) = (writer.value(*index, &at), writer.value(*update, &at));
        let is_valid;
        (at[DEPTH], is_valid) = writer.checked_position(index, &fused.extents[DEPTH], *fault);
        writer.when(Some(is_valid), |writer| body(writer, &offset.at(&at), update));
        nothing
    });
}
