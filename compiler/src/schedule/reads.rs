//! Reads from a kernel's inputs, each of which is made once. Elements that lie near each other, but not in one
//! aligned vector, come out of the aligned vectors around them.

use std::collections::BTreeSet;

use wavefuse_ir::{DType, Expr};

use super::Writer;
use super::arithmetic::unsigned;
use super::index::{consecutive_from, element_of, fitting_width, full_vector, vector_at, width_of};
use crate::formula::{Formula, FormulaId};
use crate::kernel::{Address, Binary, Memory, Value};

/// Elements within this many vector widths of each other come from a few wide loads, rather than one load each.
const NEAR_VECTORS: i64 = 4;

impl Writer<'_> {
    /// The elements of a read at `offset`, in the type that memory holds.
    pub fn read(&mut self, read: usize, offset: &Expr) -> Value {
        let key = (read, offset.clone());
        let known = self.reads.get(&key).copied().filter(|&value| self.code.is_visible(value));
        let value = known.unwrap_or_else(|| self.read_anew(read, offset));
        self.reads.insert(key, value);
        value
    }

    /// Starts the reads that `roots` are sure to need at a point, so that they overlap whatever comes first.
    pub fn request(&mut self, roots: &[FormulaId], at: &[Expr]) {
        let (entries, mut pending) = (&self.fused.entries, BTreeSet::from_iter(roots.iter().copied()));
        while let Some(id) = pending.pop_last() {
            match &entries[id].formula {
                Formula::Load { read, offset } => {
                    self.read(*read, &offset.at(at));
                }
                formula @ (Formula::Map(..) | Formula::MultiplyAdd(_)) => pending.extend(formula.operands()),
                Formula::Gather { index, .. } => pending.extend([index]),
                _ => {}
            }
        }
    }

    /// Forgets all values that depend on `variable`, and keeps only the elements as they were read, to free registers.
    /// The back end would see that the values are then worked out a second time, and keep the first ones after all.
    /// So each 16-bit vector gets a 0 added that is an argument of the launch, which the back end cannot see through.
    pub fn keep_only_reads(&mut self, variable: usize) {
        self.values.retain(|(id, _), _| !self.fused.entries[*id].uses(variable));
        let zero = self.argument(&0.into());
        let zero = self.code.convert(zero, DType::U32);
        for stored in self.reads.values_mut() {
            let ty = self.code.type_of(*stored);
            if ty.dtype.bytes() == 2 && ty.width > 1 && self.code.is_visible(*stored) {
                let words = self.code.bitcast(*stored, DType::U32);
                let words = self.code.binary(Binary::Add, words, zero);
                *stored = self.code.bitcast(words, ty.dtype);
            }
        }
    }

    fn read_anew(&mut self, read: usize, offset: &Expr) -> Value {
        let width = width_of(std::slice::from_ref(offset));
        let offsets: Vec<Expr> = (0..width).map(|element| element_of(offset, element)).collect();
        if let Some(straddle) = self.straddle_of(offset).filter(|straddle| straddle.is_of_row(offset)) {
            self.narrowed += 1;
            let ends = [0, width - 1].map(|end| self.read(read, &offsets[end]));
            let elements = self.by_row(&straddle, ends);
            return self.code.build(&elements);
        }
        let aligned = self.aligned_width(read, &offsets[0]);
        let is_near = |other: &Expr| {
            (other - &offsets[0]).as_constant().is_some_and(|d| d.abs() < NEAR_VECTORS * width as i64)
        };
        let is_plain = consecutive_from(offset, width).is_some_and(|start| {
            self.code.target().unaligned_vectors() || start.is_multiple_of(aligned.min(width as i64))
        });
        if is_plain || !self.code.target().has_lanes() || aligned == 1 || !offsets.iter().all(is_near) {
            return self.load(Memory::Buffer(read), offset);
        }
        let elements = Vec::from_iter(offsets.iter().map(|offset| {
            let (vector, element) = self.vector_around(read, offset, false);
            self.code.extract(vector, element)
        }));
        self.code.build(&elements)
    }

    /// The aligned vector that holds one element of a read, and the element's place in it. If that `may_be_outside`
    /// the tensor, which must not be empty, the vector is then any other.
    pub fn vector_around(&mut self, read: usize, offset: &Expr, may_be_outside: bool) -> (Value, usize) {
        let (width, memory) = (self.aligned_width(read, offset), Memory::Buffer(read));
        let element = offset.constant_term().rem_euclid(width);
        let (start, last) = (offset - element, self.fused.reads[read].elements() - width);
        let elements = vector_at(&(&start / width), width);
        if !may_be_outside || start.is_within(&(&last + 1)) {
            return (self.load(memory, &elements), element as usize);
        }
        // Without its sign a negative offset is huge, so one minimum keeps both ends inside.
        let dtype = self.common_dtype(&[&start, &last]);
        let [start, last] = [start, last].map(|offset| self.wrapped_as(&offset, unsigned(dtype)));
        let offset = self.code.binary(Binary::Min, start, last);
        let offset = self.code.convert(offset, if dtype == DType::I32 { DType::U32 } else { dtype });
        let address = Address { offset, displacement: 0, ..self.addresses(memory, &elements)[0] };
        (self.code.load(address, width as usize), element as usize)
    }

    /// The widest vector that tiles the tensor, and in which the element's place is known.
    fn aligned_width(&self, read: usize, offset: &Expr) -> i64 {
        let ty = &self.fused.reads[read];
        let tiling = fitting_width(full_vector(ty.dtype), &ty.elements());
        fitting_width(tiling, &(offset - offset.constant_term()))
    }
}
