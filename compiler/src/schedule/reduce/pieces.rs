//! What a lane does with some pieces of a row: it loads them, adds them to a partial, and writes the outputs there.

use std::collections::BTreeMap;

use wavefuse_ir::Expr;

use super::config::ReduceConfig;
use super::partial::{Partial, Reduction};
use super::position::Positions;
use crate::formula::{COLUMN, Formula, FormulaId, Fused, ROW, Write};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, width_of};
use crate::schedule::strided_loop::Piece;

/// More loads for each piece than this, as a stencil has, would take too many registers if they all started at once.
const MAX_EARLY_LOADS: usize = 4;
/// What a lane may load ahead of its outputs, beside its row: 16 registers.
const MAX_SHARED_BY_ROWS_BYTES: usize = 64;

/// A row, or a vector of rows, that this lane's team takes.
#[derive(Clone)]
pub struct Row {
    pub number: Expr,
    pub exists: Option<Value>,
}

impl Row {
    pub fn at(&self, column: &Expr) -> Vec<Expr> {
        point([(ROW, &self.number), (COLUMN, column)])
    }
}

/// Whether a streamed row must be read again for an output. One that waits for no reduction is written by the first
/// sweep, if there is one.
pub fn is_written_last(fused: &Fused, write: &Write) -> bool {
    !write.is_per_row && (fused.entries[write.value].level > 0 || last_level(fused) == 0)
}

pub fn is_written_early(fused: &Fused, write: &Write) -> bool {
    !write.is_per_row && !is_written_last(fused, write)
}

pub fn last_level(fused: &Fused) -> usize {
    fused.entries.iter().map(|entry| entry.level).fold(0, usize::max)
}

/// Writes the `chosen` outputs at some pieces.
pub fn write_pieces(writer: &mut Writer<'_>, chosen: impl Fn(&Write) -> bool, row: &Row, pieces: &[Piece]) {
    let place = |piece: &Piece| (row.at(&piece.position), writer.both(row.exists, piece.condition));
    let points = Vec::from_iter(pieces.iter().map(place));
    let roots =
        Vec::from_iter(writer.fused.writes.iter().filter(|write| chosen(write)).map(|write| write.value));
    request(writer, &roots, row, pieces);
    writer.write_outputs(chosen, &points);
}

/// Starts a GPU's loads of a row's own elements at some pieces. A division or a root has a branch for rare operands,
/// and no back end moves a later load above that, so the lane would wait for memory once for each piece.
pub fn request(writer: &mut Writer<'_>, roots: &[FormulaId], row: &Row, pieces: &[Piece]) {
    let fused = writer.fused;
    let is_large = |&id: &FormulaId| matches!(fused.entries[id].formula, Formula::Load { read, .. } if fused.is_large(&fused.reads[read]));
    let loads = Vec::from_iter(fused.sure_loads(roots).into_iter().filter(is_large));
    if writer.code.target().has_lanes() && loads.len() <= MAX_EARLY_LOADS {
        for piece in pieces {
            writer.request(&loads, &row.at(&piece.position));
        }
    }
}

/// Starts the loads that are the same for every row, such as a norm's gain, if they take few registers.
pub fn request_shared_by_rows(writer: &mut Writer<'_>, row: &Row, pieces: &[Piece]) {
    let fused = writer.fused;
    let outputs = Vec::from_iter(fused.writes.iter().map(|write| write.value));
    let loads = Vec::from_iter(
        fused.sure_loads(&outputs).into_iter().filter(|&id| fused.entries[id].variables == 1 << COLUMN),
    );
    let bytes: usize = loads.iter().map(|&id| fused.entries[id].dtype.bytes()).sum();
    if bytes * pieces.iter().map(Piece::width).sum::<usize>() <= MAX_SHARED_BY_ROWS_BYTES {
        for piece in pieces {
            writer.request(&loads, &row.at(&piece.position));
        }
    }
}

/// Loads the neighbouring elements of an axis that is written out, such as a point's coordinates, as whole vectors.
pub fn request_written_out(writer: &mut Writer<'_>, root: FormulaId, row: &Row, pieces: &[Piece]) {
    let fused = writer.fused;
    let mut by_start: BTreeMap<(usize, Expr), Vec<&Expr>> = BTreeMap::new();
    for id in fused.sure_loads(&[root]) {
        if let Formula::Load { read, offset } = &fused.entries[id].formula {
            by_start.entry((*read, offset - offset.constant_term())).or_default().push(offset);
        }
    }
    for ((read, _), offsets) in by_start.into_iter().filter(|(_, offsets)| offsets.len() > 1) {
        let points = pieces.iter().map(|piece| row.at(&piece.position));
        for offset in points.flat_map(|at| offsets.iter().map(move |offset| offset.at(&at))) {
            let singly = |element| {
                let (vector, place) = writer.vector_around(read, &element_of(&offset, element), false);
                writer.code.extract(vector, place)
            };
            let elements = Vec::from_iter((0..width_of(std::slice::from_ref(&offset))).map(singly));
            let vector = writer.code.build(&elements);
            writer.reads.insert((read, offset), vector);
        }
    }
}

/// The partial with the row's elements at some pieces.
pub fn add_pieces(
    writer: &mut Writer<'_>,
    config: &ReduceConfig,
    (reduction, row): (&Reduction, &Row),
    mut partial: Partial,
    pieces: &[Piece],
) -> Partial {
    let fused = writer.fused;
    for alike in pieces.chunk_by(|a, b| a.condition == b.condition) {
        let mut at_pieces = |id, dtype| {
            let mut values = Vec::new();
            for piece in alike {
                let value = writer.value(id, &row.at(&piece.position));
                let value = writer.cast(value, dtype);
                let vector = writer.code.splat(value, config.row_width as usize * piece.width());
                values.extend(deal(writer, vector, config.rows_in_partial as usize));
            }
            values
        };
        let elements = at_pieces(reduction.source, reduction.dtype);
        let positions = reduction.position.map_or_else(Positions::default, |first| Positions {
            values: at_pieces(first.position, first.dtype),
            are_in_order: config.rows_in_partial == 1 && first.rises_with_column(fused),
        });
        let added = reduction.add(writer, &partial, &elements, &positions);
        let choose = |(added, before)| {
            alike[0].condition.map_or(added, |exists| writer.code.select(exists, added, before))
        };
        partial = added.into_iter().zip(partial).map(choose).collect();
    }
    partial
}

/// Deals a vector's elements out to so many narrower vectors, in each of which neighbours then have the same place.
fn deal(writer: &mut Writer<'_>, vector: Value, count: usize) -> Vec<Value> {
    if count == 1 || count == writer.code.type_of(vector).width {
        return vec![vector];
    }
    let elements = writer.code.elements(vector);
    let hand =
        |first: usize| writer.code.build(&Vec::from_iter(elements[first..].iter().copied().step_by(count)));
    (0..count).map(hand).collect()
}
