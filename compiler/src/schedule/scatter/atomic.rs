//! Sums, minima and maxima of single elements, as atomics on unsigned words in scratch memory.
//!
//! One launch clears the words, the next combines the updates into them, and the last combines the words with the
//! output. A word of 0 stands for no update. A sum of floats goes through the updates twice: first for each place's
//! scale, and then for its [fixed-point](super::fixed_point) sum.

use wavefuse_ir::{DType, Expr, ReduceOp, TensorType};

use super::bins::{self, Update};
use super::lists::Lists;
use super::{Updates, fixed_point};
use crate::kernel::{Atomic, KernelBuilder, Value};
use crate::schedule::Writer;
use crate::schedule::sort::key::{Keys, ordered_bits, unordered_bits, word_dtype};

/// The scratch tensors. Only a sum of floats has the last two, and its first holds the scales.
const WORDS: usize = 0;
const HALVES: [usize; 2] = [1, 2];

/// The types of the words that each place has.
pub fn word_dtypes(lists: &Lists<'_>, op: ReduceOp) -> Vec<DType> {
    match lists.accumulator(op).sums_floats() {
        true => vec![DType::U32, DType::U64, DType::U64],
        false => vec![word_dtype(lists.fused.writes[0].ty.dtype)],
    }
}

pub fn bytes_for_each_place(lists: &Lists<'_>, op: ReduceOp) -> i64 {
    word_dtypes(lists, op).iter().map(|dtype| dtype.bytes() as i64).sum()
}

/// How the first of a place's words is combined.
pub fn first_op(lists: &Lists<'_>, op: ReduceOp) -> Atomic {
    if op == ReduceOp::Sum && !lists.accumulator(op).sums_floats() { Atomic::Add } else { Atomic::Max }
}

pub fn updates(lists: &Lists<'_>, op: ReduceOp) -> Updates {
    let (dtype, sums_floats) = (lists.fused.writes[0].ty.dtype, lists.accumulator(op).sums_floats());
    let dtypes = word_dtypes(lists, op).into_iter();
    let scratch = Vec::from_iter(dtypes.map(|dtype| TensorType::new(dtype, [&lists.places()])));

    let words = |writer: &mut Writer<'_>, updates: &[Update]| -> Vec<(Expr, Vec<Value>)> {
        let pairs = updates.iter().zip(bins::values(writer, lists, updates));
        pairs
            .map(|(update, value)| (update.place.clone(), vec![word_of(&mut writer.code, op, dtype, value)]))
            .collect()
    };
    let halves = |writer: &mut Writer<'_>, updates: &[Update]| -> Vec<(Expr, Vec<Value>)> {
        let scales =
            Vec::from_iter(updates.iter().map(|update| writer.load(writer.scratch(WORDS), &update.place)));
        let pairs = bins::values(writer, lists, updates).into_iter().zip(scales);
        let halves = pairs.map(|(term, scale)| fixed_point::halves(&mut writer.code, term, scale).into());
        updates.iter().map(|update| update.place.clone()).zip(halves).collect()
    };
    let mut launches = vec![
        bins::clear(lists, &scratch),
        bins::kernel(lists, first_op(lists, op), &[WORDS], &words, &scratch),
    ];
    if sums_floats {
        launches.push(bins::kernel(lists, Atomic::Add, &HALVES, &halves, &scratch));
    }

    launches.push(lists.for_each_item(&lists.visits(), &scratch, |writer, list, visit| {
        let position = lists.visited(writer, list, visit);
        let (place, offset) = (lists.place(list, &position), lists.output_offset(list, &position));
        // Of several visits to one place, only the first finds its word.
        let zero = writer.code.integer(scratch[WORDS].dtype, 0);
        let word = writer.atomic(Atomic::Exchange, writer.scratch(WORDS), &place, zero);
        let changes = writer.code.compute([word], |[word]| word.differs(0));
        lists.change_output(writer, &offset, changes, |writer, old| {
            combine(writer, op, [old, word], |writer, half| writer.load(writer.scratch(HALVES[half]), &place))
        });
    }));
    (launches, scratch)
}

/// The word that stands for an update, whose type in the graph is `dtype`.
pub fn word_of(code: &mut KernelBuilder, op: ReduceOp, dtype: DType, update: Value) -> Value {
    match (op, dtype.is_float()) {
        (ReduceOp::Sum, true) => fixed_point::scale(code, update),
        (ReduceOp::Sum, false) => code.convert(update, word_dtype(dtype)),
        (_, false) => Keys { elements: dtype, descending: op == ReduceOp::Min }.of(code, update),
        (_, true) => {
            let ordered = ordered_bits(code, update);
            code.compute([ordered, update], |[ordered, update]| {
                let word = if op == ReduceOp::Min { !ordered } else { ordered };
                word.unless(update.differs(update), -1)
            })
        }
    }
}

/// An old element, combined with the updates that a place's word stands for. `load_half` gives the high (0) or the low (1)
/// sum of a sum of floats.
pub fn combine(
    writer: &mut Writer<'_>,
    op: ReduceOp,
    [old, word]: [Value; 2],
    load_half: impl Fn(&mut Writer<'_>, usize) -> Value,
) -> Value {
    let dtype = writer.fused.writes[0].ty.dtype;
    let combined = match (op, dtype.is_float()) {
        (ReduceOp::Sum, true) => {
            let halves = [0, 1].map(|half| load_half(writer, half));
            let total = fixed_point::total(&mut writer.code, dtype.widened(), word, halves);
            return writer.code.compute([old, total], |[old, total]| old.convert(DType::F64) + total);
        }
        (ReduceOp::Sum, false) => writer.cast(word, dtype),
        (_, false) => {
            Keys { elements: dtype, descending: op == ReduceOp::Min }.element(&mut writer.code, word)
        }
        (_, true) => {
            let ordered =
                writer.code.compute([word], |[word]| if op == ReduceOp::Min { !word } else { word });
            let bits = unordered_bits(&mut writer.code, ordered);
            writer.code.bitcast(bits, dtype.widened())
        }
    };
    writer.code.map(op.combiner(), dtype, &[old, combined])
}
