//! Updates whose indices are proved to differ, as those that append to a KV cache do. One launch applies them all.

use wavefuse_ir::{Expr, MapOp, ReduceOp};

use super::Updates;
use super::lists::{Lists, Part};
use super::output::{load_output, store_output};
use crate::formula::{COLUMN, Formula, FormulaId, Fused};

/// Whether each update's index is one more than that of the update before. Such indices name different positions,
/// counted from either end, as long as there are no more of them than positions.
pub fn counts_up(fused: &Fused, index: FormulaId) -> bool {
    let (entry, column) = (&fused.entries[index], Expr::variable(COLUMN as u32, &fused.extents[COLUMN]));
    let is_fixed = |id: FormulaId| !fused.entries[id].uses(COLUMN);
    // A float or a narrower integer could come to one value twice.
    let keeps_apart = entry.dtype.is_integer() && entry.dtype.bytes() >= 4;
    match &entry.formula {
        _ if fused.extents[COLUMN].high() <= 1 => true,
        _ if !keeps_apart => false,
        Formula::Index(position) => !(position - column).uses_variable(COLUMN as u32),
        Formula::Map(MapOp::Cast(_), operands) => counts_up(fused, operands[0]),
        Formula::Map(MapOp::Add, operands) => {
            [0, 1].iter().any(|&side| is_fixed(operands[1 - side]) && counts_up(fused, operands[side]))
        }
        _ => false,
    }
}

pub fn updates(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Updates {
    let launch = lists.for_each_part(&lists.updates, &[], |writer, Part { list, item: update, row }| {
        let at = lists.point(&row, &update);
        writer.request(&[lists.update], &at);
        let (position, is_valid) = lists.positions(writer, &[[list, update]]).remove(0);
        let (mut value, offset) = (writer.value(lists.update, &at), lists.output_offset(&row, &position));
        writer.when(Some(is_valid), |writer| {
            if let Some(op) = combine {
                let old = load_output(writer, &offset);
                value = writer.code.map(op.combiner(), lists.fused.writes[0].ty.dtype, &[old, value]);
            }
            store_output(writer, &offset, value);
        });
    });
    (vec![launch], Vec::new())
}
