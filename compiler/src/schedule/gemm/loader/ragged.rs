//! Keeps whole vectors where the inner axis of a plain operand is no multiple of them. It needs buffer loads.
//!
//! The vector that straddles the end of the axis must not read past it. So it is loaded from further back, to end at the
//! edge, and its elements are then shifted to their places. For vectors of four, and an extent of ten:
//!
//! ```text
//!   loaded     0 1 2 3   4 5 6 7   6 7 8 9
//!   shifted    0 1 2 3   4 5 6 7   8 9 . .     the dots are zeros
//! ```
//!
//! Only the last step along the depth, or the last tile along the lines, takes the branch that shifts.

use wavefuse_ir::{DType, Expr};

use super::coordinate::Vector;
use super::{OperandTile, TileLoader};
use crate::formula::Formula;
use crate::kernel::{Binary, Comparison, Value};
use crate::schedule::Writer;
use crate::schedule::buffer_load::BufferLoad;

const HALF_VECTOR_BITS: i64 = 64;

/// Whether an operand can be loaded so, in vectors of `width` along an `axis` that is no multiple of them.
pub fn is_possible(writer: &mut Writer<'_>, operand: &OperandTile, (axis, width): (usize, i64)) -> bool {
    let (fused, entry) = (writer.fused, &writer.fused.entries[operand.formula]);
    let Formula::Load { read, offset } = &entry.formula else { return false };
    let is_contiguous = !(offset - fused.variable(axis)).uses_variable(axis as u32);
    is_contiguous
        && entry.uses(operand.depth.axis)
        && !fused.extents[axis].is_multiple_of(width)
        && writer.has_buffer_loads(*read)
        && writer.holds(&(&fused.extents[axis] - width))
}

impl TileLoader {
    /// The load of the vector from `start` on, moved back if it straddles the edge.
    pub(super) fn moved_back(&self, writer: &Writer<'_>, load: BufferLoad, start: &[Expr]) -> BufferLoad {
        let (position, extent) = (&start[self.inner_axis], &writer.fused.extents[self.inner_axis]);
        let moved = position.minimum((extent - self.width).maximum(0));
        BufferLoad { first: &load.first - position + moved, ..load }
    }

    /// The words of some vectors of a step, with their elements in their places.
    pub(super) fn shifted(
        &self,
        writer: &mut Writer<'_>,
        vectors: &[Vector],
        step: &Expr,
        loaded: Vec<Value>,
    ) -> Vec<Value> {
        let (OperandTile { lines, depth, formula, .. }, fused) = (&self.operand, writer.fused);
        let (span, extent) =
            (if lines.axis == self.inner_axis { lines } else { depth }, &fused.extents[self.inner_axis]);
        let element_bits = 8 * fused.entries[*formula].dtype.bytes() as i64;
        let shift_all = |writer: &mut Writer<'_>| {
            let shift = |(vector, &words): (&Vector, &Value)| {
                let end = &self.operand.start(&vector.coordinates, step)[self.inner_axis] + self.width;
                let bits = writer.index(&((end - extent).maximum(0).minimum(self.width - 1) * element_bits));
                shift_down(writer, words, bits)
            };
            Vec::from_iter(vectors.iter().zip(&loaded).map(shift))
        };
        let span_end = (span.number_in(step) + 1) * span.length;
        let Some(has_edge) = writer.is_below(extent, &span_end) else { return shift_all(writer) };
        writer.code.begin_if();
        let shifted = shift_all(writer);
        writer.code.end_if(has_edge, &Vec::from_iter(shifted.into_iter().zip(loaded)))
    }
}

/// A value of 2 to 16 bytes, shifted right as one number by fewer `bits` than it has.
fn shift_down(writer: &mut Writer<'_>, value: Value, bits: Value) -> Value {
    let (ty, code) = (writer.code.type_of(value), &mut writer.code);
    let whole = match ty.bytes() {
        ..=2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    };
    let (number, bits) = (code.bitcast(value, whole), code.convert(bits, DType::U64));
    let shifted = if let [low, high] = code.elements(number)[..] {
        let [zero, one, last_bit] = [0, 1, HALF_VECTOR_BITS - 1].map(|it| code.integer(DType::U64, it));
        let is_short = code.compare(Comparison::LessEqual, bits, last_bit);
        let (low, high) = (code.select(is_short, low, high), code.select(is_short, high, zero));
        let count = code.binary(Binary::And, bits, last_bit);
        // A shift by all 64 bits is not defined, so the bits that cross between the halves go in two.
        let (doubled, rest) =
            (code.binary(Binary::ShiftLeft, high, one), code.binary(Binary::Sub, last_bit, count));
        let crossing = code.binary(Binary::ShiftLeft, doubled, rest);
        let [low, high] = [low, high].map(|half| code.binary(Binary::ShiftRight, half, count));
        let low = code.binary(Binary::Or, low, crossing);
        code.build(&[low, high])
    } else {
        let wide = code.convert(number, DType::U64);
        let wide = code.binary(Binary::ShiftRight, wide, bits);
        code.convert(wide, whole)
    };
    code.bitcast(shifted, ty.dtype)
}
