//! Updates that replace what is there. Of those that name one place, the last is its *winner*, and only that is copied.

use wavefuse_ir::{DType, Expr, TensorType};

use super::Updates;
use super::bins::{self, Update};
use super::lists::{Lists, Part};
use crate::formula::COLUMN;
use crate::kernel::{Atomic, Value};
use crate::schedule::Writer;

/// That of its winner's number.
pub const BYTES_FOR_EACH_PLACE: i64 = 4;

/// Finds the winners as the maximum of the updates' numbers, counted from 1, and then copies them.
pub fn updates(lists: &Lists<'_>) -> Updates {
    let scratch = vec![TensorType::new(DType::U32, [&lists.places()])];
    let numbers = |writer: &mut Writer<'_>, updates: &[Update]| -> Vec<(Expr, Vec<Value>)> {
        updates
            .iter()
            .map(|update| (update.place.clone(), vec![writer.word(&update.at[COLUMN] + 1)]))
            .collect()
    };
    let copy = lists.for_each_part(&lists.visits(), &scratch, |writer, Part { list, item: visit, row }| {
        let position = lists.visited(writer, &list, &visit);
        let winner = writer.load(writer.scratch(0), &lists.place(&list, &position));
        let winner = lists.by_kind_of_visit(writer, vec![winner], |writer| {
            let own = writer.word(&visit + 1);
            vec![writer.code.compute([winner, own], |[winner, own]| own.unless(winner.differs(own), 0))]
        })[0];
        let changes = writer.code.compute([winner], |[winner]| winner.differs(0));
        lists.change_output(writer, &lists.output_offset(&row, &position), changes, |writer, _| {
            let update = writer.code.compute([winner], |[winner]| winner - 1);
            let update = writer.bind(update, &lists.updates);
            writer.value(lists.update, &lists.point(&row, &update))
        });
    });
    (
        vec![bins::clear(lists, &scratch), bins::kernel(lists, Atomic::Max, &[0], &numbers, &scratch), copy],
        scratch,
    )
}
