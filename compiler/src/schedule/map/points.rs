//! Evaluates the points of one lane's patch, in its registers.
//!
//! Points are evaluated one by one and without branches: what stands in padding is loaded too, and then dropped. The
//! kernel builder writes no instruction twice, so whatever two points have in common is loaded or worked out once.

use wavefuse_ir::{DType, Expr, Scalar};

use crate::formula::patch::MapAxes;
use crate::formula::{BATCH, Formula, FormulaId};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::evaluate::point;

/// Where a patch finds its operands' elements.
pub trait Source {
    /// The vector, in the type that memory holds, that has the element of a read at `offset`, and the element's place
    /// in it. If the offset `may_be_outside` the tensor, the vector is then any other.
    fn vector_around(
        &mut self,
        writer: &mut Writer<'_>,
        read: usize,
        offset: &Expr,
        may_be_outside: bool,
    ) -> (Value, usize);
}

/// The kernel's own buffers.
pub struct Buffers;

impl Source for Buffers {
    fn vector_around(
        &mut self,
        writer: &mut Writer<'_>,
        read: usize,
        offset: &Expr,
        may_be_outside: bool,
    ) -> (Value, usize) {
        writer.vector_around(read, offset, may_be_outside)
    }
}

/// One point of a patch.
pub struct Point {
    /// Its point of the domain.
    pub at: Vec<Expr>,
    /// Each formula's offset or value there, or those of its margins that may be negative.
    expressions: Vec<Vec<Expr>>,
    /// For each formula: whether it is evaluated even where it stands in padding, and its value is then dropped.
    may_be_outside: Vec<bool>,
}

impl Point {
    /// The point at this index along the map's axes. `by_axes` is what [`MapAxes::expressions`] gives.
    pub fn new(axes: &MapAxes<'_>, by_axes: &[Vec<Expr>], index: &[Expr]) -> Point {
        let at_index = |own: &Vec<Expr>| Vec::from_iter(own.iter().map(|expr| expr.at(index)));
        let mut expressions = Vec::from_iter(by_axes.iter().map(at_index));
        let mut may_be_outside = vec![false; by_axes.len()];
        for (id, entry) in axes.fused.entries.iter().enumerate().rev() {
            let is_padded = matches!(entry.formula, Formula::Padded { .. });
            expressions[id].retain(|margin| !is_padded || !margin.is_non_negative());
            if may_be_outside[id] || is_padded && !expressions[id].is_empty() {
                for operand in entry.formula.operands() {
                    may_be_outside[operand] = true;
                }
            }
        }
        Point { at: point([(BATCH, &axes.position(index))]), expressions, may_be_outside }
    }

    /// Works out each formula at all the points, before it goes on to the next formula.
    pub fn evaluate_all(points: &[Point], writer: &mut Writer<'_>, source: &mut impl Source) {
        for id in 0..writer.fused.entries.len() {
            for point in points {
                let value = point.evaluate(writer, source, id);
                writer.remember(id, &point.at, value);
            }
        }
    }

    /// Its element of an output, in the type that memory holds.
    pub fn result(&self, writer: &mut Writer<'_>, number: usize) -> Value {
        let write = &writer.fused.writes[number];
        let value = writer.value(write.value, &self.at);
        writer.code.narrow(value, write.ty.dtype)
    }

    /// The value of a formula whose operands are known.
    fn evaluate(&self, writer: &mut Writer<'_>, source: &mut impl Source, id: FormulaId) -> Value {
        let (entry, expressions) = (&writer.fused.entries[id], &self.expressions[id]);
        match entry.formula {
            Formula::Load { .. } => self.load(writer, source, id, None),
            Formula::Index(_) => {
                let value = writer.index(&expressions[0]);
                writer.cast(value, entry.dtype)
            }
            Formula::Padded { fill, .. } if expressions.iter().any(|margin| margin.high() < 0) => {
                writer.constant(fill, 1)
            }
            Formula::Padded { inside, fill, .. } => {
                let is_inside = expressions.iter().fold(None, |all, margin| {
                    let this_side = writer.is_below(&(-1).into(), margin);
                    writer.both(all, this_side)
                });
                match (is_inside, writer.plain_load(inside, fill)) {
                    (None, _) => writer.value(inside, &self.at),
                    (Some(is_inside), Some((load, fill))) => {
                        self.load(writer, source, load, Some((is_inside, fill)))
                    }
                    (Some(is_inside), None) => {
                        let (inside, fill) = (writer.value(inside, &self.at), writer.constant(fill, 1));
                        writer.code.select(is_inside, inside, fill)
                    }
                }
            }
            _ => writer.value(id, &self.at),
        }
    }

    /// The widened value of a load. With `padding`, it is that fill wherever its condition fails.
    fn load(
        &self,
        writer: &mut Writer<'_>,
        source: &mut impl Source,
        id: FormulaId,
        padding: Option<(Value, Scalar)>,
    ) -> Value {
        let Formula::Load { read, .. } = writer.fused.entries[id].formula else {
            unreachable!("it is a load")
        };
        let (vector, element) =
            source.vector_around(writer, read, &self.expressions[id][0], self.may_be_outside[id]);
        let ty = writer.code.type_of(vector);
        if ty.width == 1 || !matches!(ty.dtype, DType::F16 | DType::BF16) {
            let stored = writer.code.extract(vector, element);
            let value = writer.code.widen(stored);
            let Some((is_inside, fill)) = padding else { return value };
            let fill = writer.constant(fill, 1);
            return writer.code.select(is_inside, value, fill);
        }
        // Two 16-bit floats share a register, so one choice serves both, and each is widened from where it lies.
        let words = writer.code.bitcast(vector, DType::U32);
        let mut word = writer.code.extract(words, element / 2);
        if let Some((is_inside, fill)) = padding {
            let fill = writer.code.integer(DType::U32, (fill.bits() << 16 | fill.bits()) as i64);
            word = writer.code.select(is_inside, word, fill);
        }
        let pair = writer.code.bitcast(word, ty.dtype);
        let pair = writer.code.widen(pair);
        writer.code.extract(pair, element % 2)
    }
}
