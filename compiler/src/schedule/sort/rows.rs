//! Rows of records, from wherever they come, and how a sorted record becomes the group's outputs.

use std::collections::HashSet;

use wavefuse_ir::index::Atom;
use wavefuse_ir::{Expr, Target, TensorType};

use super::key::Keys;
use super::record::{Packing, Record, select};
use crate::formula::{COLUMN, DEPTH, Formula, FormulaId, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, vector_at, width_of};

/// Gives the records at some places of a row. A place may be a vector, which gives a record for each element.
pub type Read<'a> = &'a dyn Fn(&mut Writer<'_>, &Expr, &[Expr]) -> Vec<Record>;
/// Takes the record that belongs at a place of a row.
pub type Write<'a> = &'a dyn Fn(&mut Writer<'_>, &Expr, &Expr, &Record);

/// The rows that a kernel orders.
#[derive(Clone)]
pub struct Rows<'a> {
    pub fused: &'a Fused,
    pub target: &'static Target,
    pub count: Expr,
    /// It is at most [`MAX_COUNT`](crate::schedule::words::MAX_COUNT).
    pub length: Expr,
    pub packing: Packing,
    pub read: Read<'a>,
    /// The widest vector that `read` takes. It divides the length.
    pub width: i64,
}

impl<'a> Rows<'a> {
    pub fn writer(&self, lanes: i64, scratch: &[TensorType]) -> Writer<'a> {
        Writer::new(self.fused, self.target, lanes, scratch)
    }

    /// The records in the vectors of these numbers. Those past the row's end are padding.
    pub fn records(&self, writer: &mut Writer<'_>, row: &Expr, vectors: &[Expr], width: i64) -> Vec<Record> {
        let (mut places, mut conditions) = (Vec::new(), Vec::new());
        for vector in vectors {
            let (vector, exists) = writer.clamp(vector, &(&self.length / width));
            places.push(vector_at(&vector, width));
            conditions.extend(std::iter::repeat_n(exists, width as usize));
        }
        let (records, padding) = ((self.read)(writer, row, &places), self.packing.padding(&mut writer.code));
        let pad = |(record, exists): (Record, Option<Value>)| match exists {
            Some(exists) => {
                // Padding may keep any payload, so nothing waits for that to arrive.
                let (ordering, payload) = record.split_at(padding.len());
                [&select(&mut writer.code, exists, ordering, &padding), payload].concat()
            }
            None => record,
        };
        records.into_iter().zip(conditions).map(pad).collect()
    }
}

/// The operand and the outputs of a group's sort.
#[derive(Clone, Copy)]
pub struct Operand {
    pub keys: Keys,
}

impl Operand {
    /// The keys at a place of a row.
    pub fn key(self, writer: &mut Writer<'_>, row: &Expr, place: &Expr) -> Value {
        let element = writer.value(writer.fused.line()[0], &point([(ROW, row), (DEPTH, place)]));
        self.keys.of(&mut writer.code, element)
    }

    /// See [`Read`].
    pub fn read(self, writer: &mut Writer<'_>, packing: Packing, row: &Expr, places: &[Expr]) -> Vec<Record> {
        for place in places {
            writer.request(&writer.fused.line()[..1], &point([(ROW, row), (DEPTH, place)]));
        }
        let mut records = Vec::new();
        for place in places {
            let keys = self.key(writer, row, place);
            for element in 0..width_of(std::slice::from_ref(place)) {
                let (key, position) =
                    (writer.code.extract(keys, element), writer.word(element_of(place, element)));
                records.push(packing.pack(&mut writer.code, key, position));
            }
        }
        records
    }

    /// Writes the outputs at a column, given the key and the position of the element that belongs there.
    pub fn write(self, writer: &mut Writer<'_>, row: &Expr, column: &Expr, [key, position]: [Value; 2]) {
        let (fused, at) = (writer.fused, point([(ROW, row), (COLUMN, column)]));
        writer.provide(fused.line()[1], &at, position);
        // The key spares a read from a random place, unless it is that of a zero, whose sign it lacks.
        for id in (0..fused.entries.len()).filter(|&id| is_sorted_operand(fused, id)) {
            let mut element = self.keys.element(&mut writer.code, key);
            if self.keys.elements.is_float() {
                let is_zero = writer.code.compute([element], |[x]| x.equals(0.0));
                writer.code.begin_if();
                let gathered = writer.value(id, &at);
                element = writer.code.end_if(is_zero, &[(gathered, element)])[0];
            }
            writer.remember(id, &at, element);
        }
        writer.write_outputs(|_| true, &[(at, None)]);
    }
}

/// Whether the outputs need no positions, apart from those that gather the sorted values.
pub fn needs_only_values(fused: &Fused) -> bool {
    let [_, positions] = fused.line();
    let mut users =
        (0..fused.entries.len()).filter(|&id| fused.entries[id].formula.operands().contains(&positions));
    !fused.roots().contains(&positions) && users.all(|id| is_sorted_operand(fused, id))
}

/// Whether a formula gathers the sort's own operand, from its own row, at the sorted positions.
fn is_sorted_operand(fused: &Fused, id: FormulaId) -> bool {
    let [operand, positions] = fused.line();
    let Formula::Gather { index, variable, source, extent, .. } = &fused.entries[id].formula else {
        return false;
    };
    let along_depth = |expr: &Expr| {
        expr.substitute(&|leaf| {
            let is_gathered = matches!(leaf, Atom::Variable(id, _) if *id as usize == *variable);
            is_gathered.then(|| Expr::variable(DEPTH as u32, extent))
        })
    };
    let (mut pending, mut seen) = (vec![(*source, operand)], HashSet::new());
    while let Some(pair) = pending.pop() {
        let (gathered, sorted) = (&fused.entries[pair.0], &fused.entries[pair.1]);
        let is_alike = match (&gathered.formula, &sorted.formula) {
            (Formula::Constant(a), Formula::Constant(b)) => a == b,
            (Formula::Load { read: a, offset }, Formula::Load { read: b, offset: same }) => {
                a == b && along_depth(offset) == *same
            }
            (Formula::Map(a, _), Formula::Map(b, _)) => a == b,
            _ => false,
        };
        if !is_alike {
            return false;
        }
        if seen.insert(pair) {
            pending.extend(gathered.formula.operands().into_iter().zip(sorted.formula.operands()));
        }
    }
    *index == positions && *extent == fused.extents[DEPTH]
}
