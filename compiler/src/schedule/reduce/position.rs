//! Argmax and argmin in one pass. Beside the extreme so far, a partial keeps the first position at which it was seen.
//! When the extreme moves on, that position becomes *nowhere*, the greatest integer, which any real one then replaces.

use wavefuse_ir::index::{Atom, Monomial};
use wavefuse_ir::{DType, Expr, ReduceOp, Scalar};

use crate::formula::{COLUMN, FirstPosition, Formula, Fused};
use crate::kernel::{Binary, Comparison, Value};
use crate::schedule::Writer;

/// With no greater step between columns, the distances within a round fit 32 bits.
const MAX_STEP: i64 = 1 << 10;

/// The positions of some elements.
#[derive(Default)]
pub struct Positions {
    pub values: Vec<Value>,
    /// Whether each is known to lie a little after the one before.
    pub are_in_order: bool,
}

impl FirstPosition {
    pub fn nowhere(&self, writer: &mut Writer<'_>, width: usize) -> Value {
        writer.constant(Scalar::highest(self.dtype), width)
    }

    /// The position that goes with a partial's `own` extreme, if that is still the `extreme`.
    pub fn moved(&self, writer: &mut Writer<'_>, [own, position]: [Value; 2], extreme: Value) -> Value {
        let (stays, nowhere) = (is_hit(writer, own, extreme), self.nowhere(writer, 1));
        writer.code.select(stays, position, nowhere)
    }

    /// Whether the position rises by a small, fixed step from one column of a row to the next.
    pub fn rises_with_column(&self, fused: &Fused) -> bool {
        let Formula::Index(position) = &fused.entries[self.position].formula else { return false };
        let uses_column = |term: &&Monomial| Expr::from((*term).clone()).uses_variable(COLUMN as u32);
        let terms = Vec::from_iter(position.terms().iter().filter(uses_column));
        matches!(terms[..], [Monomial { atoms, coefficient: 1..=MAX_STEP }] if matches!(atoms[..], [Atom::Variable(..)]))
    }

    /// The first of the `positions` at which one of the `elements` is the `extreme`. Vectors that are wider than the
    /// extreme give one position.
    pub fn among(
        &self,
        writer: &mut Writer<'_>,
        elements: &[Value],
        Positions { values: positions, are_in_order }: &Positions,
        extreme: Value,
    ) -> Value {
        // Positions that are in order lie at small, fixed distances from the round's first, the same in each row of a
        // vector. So 64-bit positions cost no more for each element than 32-bit ones, and neither needs working out.
        let narrow = if *are_in_order { DType::I32 } else { self.dtype };
        let (mut first, far) =
            (writer.code.extract(positions[0], 0), writer.constant(Scalar::highest(narrow), 1));
        // Each element and its distance, in order, at the extreme's width.
        let (width, mut candidates) = (writer.code.type_of(extreme).width, Vec::new());
        for (&element, &position) in elements.iter().zip(positions) {
            let position =
                if *are_in_order && width > 1 { writer.code.extract(position, 0) } else { position };
            let distance = writer.code.binary(Binary::Sub, position, first);
            let distance = writer.code.convert(distance, narrow);
            match width {
                1 => candidates
                    .extend(writer.code.elements(element).into_iter().zip(writer.code.elements(distance))),
                _ => candidates.push((element, distance)),
            }
        }
        if *are_in_order && width > 1 {
            first = positions[0];
        }
        let least_where = |writer: &mut Writer<'_>, test: &dyn Fn(&mut Writer<'_>, Value) -> Value| {
            let far = writer.code.splat(far, width);
            candidates.iter().rfold(far, |later, &(element, distance)| {
                let least =
                    if *are_in_order { distance } else { writer.code.binary(Binary::Min, distance, later) };
                let is_hit = test(writer, element);
                writer.code.select(is_hit, least, later)
            })
        };
        let mut least =
            least_where(writer, &|writer, element| writer.code.compare(Comparison::Equal, element, extreme));
        // NaNs are rare, so the elements are only tested for them where the extreme is one.
        if writer.code.type_of(extreme).dtype.is_float() {
            let is_nan = writer.code.compare(Comparison::NotEqual, extreme, extreme);
            let has_nan = writer.combine_elements(ReduceOp::Max, is_nan);
            writer.code.begin_if();
            let first_nan = least_where(writer, &|writer, element| {
                writer.code.compare(Comparison::NotEqual, element, element)
            });
            let with_nans = writer.code.select(is_nan, first_nan, least);
            least = writer.code.end_if(has_nan, &[(with_nans, least)])[0];
        }
        let (is_found, nowhere) =
            (writer.code.compare(Comparison::Less, least, far), self.nowhere(writer, 1));
        let least = writer.code.convert(least, self.dtype);
        let position = writer.code.binary(Binary::Add, first, least);
        writer.code.select(is_found, position, nowhere)
    }
}

/// Whether a value is the extreme. A NaN always is, as it makes the extreme NaN too.
fn is_hit(writer: &mut Writer<'_>, value: Value, extreme: Value) -> Value {
    let is_equal = writer.code.compare(Comparison::Equal, value, extreme);
    if !writer.code.type_of(value).dtype.is_float() {
        return is_equal;
    }
    let is_nan = writer.code.compare(Comparison::NotEqual, value, value);
    writer.code.binary(Binary::Or, is_equal, is_nan)
}
