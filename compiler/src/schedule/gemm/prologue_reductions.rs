//! The reductions in the prologue of a GEMV with one row, such as a norm's. Each wave works them out for
//! itself, from a row that is in the cache. That takes less time than a launch would.

use wavefuse_ir::Expr;

use crate::formula::{BATCH, DEPTH, Formula};
use crate::schedule::Writer;
use crate::schedule::accumulator::Accumulator;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, full_vector, vector_at};
use crate::schedule::long_depth::F32_BLOCK_DEPTH;

/// The most elements in a vector: a full one of 16 bits.
const MAX_WIDTH: i64 = 8;

/// Tells the evaluator the value of each reduction, for the row of this batch.
pub fn provide(writer: &mut Writer<'_>, batch: &Expr) {
    let (fused, lanes) = (writer.fused, i64::from(writer.code.target().wave_width));
    let widest = fused.reads.iter().map(|ty| full_vector(ty.dtype)).fold(1, i64::max);
    let width = fitting_width(widest.min(MAX_WIDTH), &fused.extents[DEPTH]);
    let (vectors, mut wave) = (&fused.extents[DEPTH] / width, Team::new(lanes, 1, lanes));
    let member = wave.member(&writer.lane);
    for (id, entry) in fused.entries.iter().enumerate() {
        let Formula::Reduce(op, source) = entry.formula else { continue };
        // One wave adds the whole row, so a long one needs more than f32.
        let is_long = vectors.div_ceil(lanes).high() > F32_BLOCK_DEPTH;
        let accumulator = if is_long { Accumulator::sequential } else { Accumulator::new }(op, entry.dtype);
        let (empty, term_dtype) = (accumulator.empty(writer, 1), Accumulator::new(op, entry.dtype).dtype);
        let partial = writer.repeat(&vectors.div_ceil(lanes), empty, |writer, step, partial| {
            let (position, exists) = writer.clamp(&(step * lanes + &member), &vectors);
            let terms = writer.value(source, &point([(BATCH, batch), (DEPTH, &vector_at(&position, width))]));
            let terms = writer.cast(terms, term_dtype);
            let terms = writer.code.splat(terms, width as usize);
            let term = writer.combine_elements(op, terms);
            let term = accumulator.of(writer, term);
            let combined = accumulator.join(writer, &partial, &term)[0];
            vec![exists.map_or(combined, |exists| writer.code.select(exists, combined, partial[0]))]
        });
        let total = wave.combine(writer, op, partial[0]);
        writer.provide(id, &point([(BATCH, batch)]), total);
    }
}
