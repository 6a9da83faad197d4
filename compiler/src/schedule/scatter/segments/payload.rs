//! What is sorted along with each index, so that its update can be worked out afterwards.
//!
//! The update's number would always do. But once the list is sorted, each load by that number goes to a random place
//! and uses a few bytes of a cache line. So the scalars that an update needs are loaded before the sort, while they lie
//! in order, and travel with the index. For `x[source] * value[:, None]` those are `source` and `value`, and for a
//! slice of one element it is the update itself.

use std::collections::BTreeSet;

use wavefuse_ir::{DType, Expr};

use crate::formula::{COLUMN, Formula, FormulaId};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::scatter::lists::Lists;
use crate::schedule::sort::record::Record;

/// A payload is one word, which a lane loads with one instruction.
const MAX_BYTES: usize = 8;
/// What an update is made of may take several times the registers of its record, so only so many are loaded at once.
const UPDATES_AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    /// That of the update in its list.
    Number,
    /// The value of a formula that is the same for a whole slice.
    Scalar(FormulaId),
    /// Such a value of 64 bits that is only the index of gathers, in 32 bits. If it does not fit, it becomes the nearest
    /// that does, which is a bad index too.
    Index(FormulaId),
}

pub struct Payload<'a> {
    lists: &'a Lists<'a>,
    /// One, or two of 32 bits each.
    fields: Vec<Field>,
    /// The extents of the axes that each [`Field::Index`] is for. They must be below 2^31.
    pub gathered_extents: Vec<Expr>,
}

impl<'a> Payload<'a> {
    pub fn number(lists: &'a Lists<'a>) -> Self {
        Self { lists, fields: vec![Field::Number], gathered_extents: Vec::new() }
    }

    /// The scalars of an update if they fit, and else its number.
    pub fn of(lists: &'a Lists<'a>) -> Self {
        let entries = &lists.fused.entries;
        let is_scalar = |id: FormulaId| {
            let is_whole_slice = id == lists.update && lists.rows() == 1.into();
            entries[id].dtype != DType::Bool && (is_whole_slice || entries[id].variables == 1 << COLUMN)
        };
        let (mut fields, mut gathered_extents) = (BTreeSet::new(), Vec::new());
        let mut pending = BTreeSet::from([lists.update]);
        while let Some(id) = pending.pop_last() {
            match &entries[id].formula {
                _ if !entries[id].uses(COLUMN) => {}
                _ if is_scalar(id) => fields.extend([Field::Scalar(id)]),
                Formula::Gather { index, source, extent, .. }
                    if is_scalar(*index) && entries[*index].dtype.bytes() > 4 && extent.low() < 1 << 31 =>
                {
                    fields.insert(Field::Index(*index));
                    gathered_extents.push(extent.clone());
                    pending.insert(*source);
                }
                formula @ (Formula::Map(..) | Formula::MultiplyAdd(_) | Formula::Gather { .. }) => {
                    pending.extend(formula.operands());
                }
                _ => fields.extend([Field::Number]),
            }
        }
        let payload = Self { lists, fields: fields.into_iter().collect(), gathered_extents };
        if (1..=MAX_BYTES).contains(&payload.bytes()) { payload } else { Self::number(lists) }
    }

    /// The type of a field's value.
    fn dtype_of(&self, field: Field) -> DType {
        let entries = &self.lists.fused.entries;
        match field {
            Field::Scalar(id) => entries[id].dtype.widened(),
            Field::Index(id) if entries[id].dtype.is_signed() => DType::I32,
            Field::Index(_) | Field::Number => DType::U32,
        }
    }

    fn bytes(&self) -> usize {
        self.fields.iter().map(|&field| self.dtype_of(field).bytes()).sum()
    }

    pub fn dtype(&self) -> DType {
        if self.bytes() > 4 { DType::U64 } else { DType::U32 }
    }

    /// For the updates of these numbers: the position that each names, and its payload.
    pub fn records(&self, writer: &mut Writer<'_>, list: &Expr, numbers: &[Expr]) -> Vec<Record> {
        let lists = self.lists;
        let which = Vec::from_iter(numbers.iter().map(|number| [list.clone(), number.clone()]));
        let positions = lists.positions(writer, &which).into_iter();
        let mut keys = Vec::from_iter(positions.map(|(position, _)| writer.word(position))).into_iter();
        writer.code.store_flags();
        // The payloads come last, so that they are on their way while the keys are ranked.
        let mut records = Vec::new();
        for numbers in numbers.chunks(UPDATES_AT_ONCE) {
            let points =
                Vec::from_iter(numbers.iter().map(|number| lists.point(&(list * lists.rows()), number)));
            for at in &points {
                writer.request(&[lists.update], at);
            }
            for (at, key) in points.iter().zip(&mut keys) {
                records.push(vec![key, self.pack(writer, at)]);
            }
            writer.code.store_flags();
        }
        records
    }

    fn pack(&self, writer: &mut Writer<'_>, at: &[Expr]) -> Value {
        let values = Vec::from_iter(self.fields.iter().map(|&field| self.value(writer, field, at)));
        match values[..] {
            [low, high] => writer.code.compute([low, high], |[low, high]| {
                (high.unsigned_bits().convert(DType::U64) << 32) | low.unsigned_bits().convert(DType::U64)
            }),
            _ => writer.code.bitcast(values[0], self.dtype()),
        }
    }

    fn value(&self, writer: &mut Writer<'_>, field: Field, at: &[Expr]) -> Value {
        match field {
            Field::Number => writer.word(&at[COLUMN]),
            Field::Scalar(id) => writer.value(id, at),
            Field::Index(id) => {
                let (index, dtype) = (writer.value(id, at), self.dtype_of(field));
                writer.code.compute([index], |[index]| match dtype {
                    DType::I32 => index.max(i64::from(i32::MIN)).min(i64::from(i32::MAX)).convert(dtype),
                    _ => index.min(i64::from(u32::MAX)).convert(dtype),
                })
            }
        }
    }

    /// A point at which the update's formulas give the update with this payload, for one of the list's rows or a vector
    /// of them.
    pub fn point(&self, writer: &mut Writer<'_>, row: &Expr, payload: Value) -> Vec<Expr> {
        let words = match self.fields.len() {
            1 => vec![payload],
            _ => Vec::from([0, 32].map(|shift: i64| {
                writer.code.compute([payload], |[payload]| (payload >> shift).convert(DType::U32))
            })),
        };
        // The number is the first field if there is one. If not, no formula asks for it, and its variable only tells this
        // point from others.
        let number = writer.bind(words[0], &self.lists.updates);
        let at = self.lists.point(row, &number);
        for (&field, word) in self.fields.iter().zip(words) {
            if let Field::Scalar(id) | Field::Index(id) = field {
                let value = writer.code.bitcast(word, self.dtype_of(field));
                writer.remember(id, &at, value);
            }
        }
        at
    }
}
