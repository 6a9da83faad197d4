//! How a reduction, scan or scatter holds a partial result: in which type, and in how many values.
//!
//! Most need one value, of the widened type. A product of floats needs two, a significand and an exponent, so
//! that no order of its factors overflows or underflows. Each value is combined by an operator of its own, with
//! no regard for the other, so lanes can exchange them one at a time.

use wavefuse_ir::{DType, ReduceOp};

use super::Writer;
use crate::kernel::{Binary, Value};

#[derive(Clone, Copy)]
pub struct Accumulator {
    pub op: ReduceOp,
    /// The graph's type of the elements.
    elements: DType,
    /// The type of each of its values.
    pub dtype: DType,
}

impl Accumulator {
    pub fn new(op: ReduceOp, elements: DType) -> Self {
        let dtype = match elements {
            // Lanes cannot exchange bools.
            DType::Bool => DType::U32,
            _ if op == ReduceOp::Product && elements.is_float() => DType::F64,
            _ => elements.widened(),
        };
        Self { op, elements, dtype }
    }

    /// One for terms that come one after another. Equal ones all round the same way, which f32 shows after a
    /// few thousand, so floats are held in f64.
    pub fn sequential(op: ReduceOp, elements: DType) -> Self {
        let plain = Self::new(op, elements);
        if plain.sums_floats() { Self { dtype: DType::F64, ..plain } } else { plain }
    }

    /// Whether it keeps an exponent apart.
    pub fn is_scaled(&self) -> bool {
        self.op == ReduceOp::Product && self.elements.is_float()
    }

    pub fn sums_floats(&self) -> bool {
        self.op == ReduceOp::Sum && self.elements.is_float()
    }

    /// How each of its values is combined.
    pub fn ops(&self) -> Vec<ReduceOp> {
        if self.is_scaled() { vec![ReduceOp::Product, ReduceOp::Sum] } else { vec![self.op] }
    }

    /// The partial result of no elements.
    pub fn empty(&self, writer: &mut Writer<'_>, width: usize) -> Vec<Value> {
        let identity = |op: ReduceOp| op.identity(self.elements).cast(self.dtype);
        self.ops().into_iter().map(|op| writer.constant(identity(op), width)).collect()
    }

    /// The partial result of one element.
    pub fn of(&self, writer: &mut Writer<'_>, element: Value) -> Vec<Value> {
        let element = writer.cast(element, self.dtype);
        if self.is_scaled() { writer.code.split_exponent(element).into() } else { vec![element] }
    }

    /// The partial result of the elements of both. After 1,024 joins it must be [normalised](Self::normalized).
    pub fn join(&self, writer: &mut Writer<'_>, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        let pairs = self.ops().into_iter().zip(earlier.iter().zip(later));
        pairs.map(|(op, (&earlier, &later))| writer.combine_all(op, &[earlier, later])).collect()
    }

    /// The same partial result, with a significand that is near 1 again.
    pub fn normalized(&self, writer: &mut Writer<'_>, partial: Vec<Value>) -> Vec<Value> {
        if !self.is_scaled() {
            return partial;
        }
        let [significand, carried] = writer.code.split_exponent(partial[0]);
        vec![significand, writer.code.binary(Binary::Add, partial[1], carried)]
    }

    /// The number that a partial result stands for, in the type of its values.
    pub fn result(&self, writer: &mut Writer<'_>, partial: &[Value]) -> Value {
        if !self.is_scaled() {
            return partial[0];
        }
        let partial = self.normalized(writer, partial.to_vec());
        writer.code.join_exponent(partial[0], partial[1])
    }
}
