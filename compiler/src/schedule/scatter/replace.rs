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
        updates.iter().map(|update| (update.place.clone(), vec![word_of(writer, update)])).collect()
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
            update_of(writer, lists, &row, winner)
        });
    });
    (
        vec![bins::clear(lists, &scratch), bins::kernel(lists, Atomic::Max, &[0], &numbers, &scratch), copy],
        scratch,
    )
}

/// The word that stands for an update.
pub fn word_of(writer: &mut Writer<'_>, update: &Update) -> Value {
    writer.word(&update.at[COLUMN] + 1)
}

/// The value in a row of the update that a word stands for.
pub fn update_of(writer: &mut Writer<'_>, lists: &Lists<'_>, row: &Expr, word: Value) -> Value {
    let number = writer.code.compute([word], |[word]| word - 1);
    let number = writer.bind(number, &lists.updates);
    writer.value(lists.update, &lists.point(row, &number))
}
