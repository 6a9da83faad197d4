//! Combines the partial results of the lanes that share a row: by shuffles within a wave, and through
//! shared memory between waves. Every lane ends with the same total, and the order is always the same.

use std::collections::BTreeMap;

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::Writer;
use super::index::vector_at;
use crate::kernel::{Instruction, Memory, Value};

/// Which lanes of a workgroup share a row: `lanes` of them, `stride` apart. Both are powers of two, and
/// the stride is at most a wave.
pub struct Team {
    pub lanes: i64,
    pub stride: i64,
    workgroup_lanes: i64,
    arrays: BTreeMap<DType, Memory>,
}

impl Team {
    pub fn new(lanes: i64, stride: i64, workgroup_lanes: i64) -> Self {
        Self { lanes, stride, workgroup_lanes, arrays: BTreeMap::new() }
    }

    /// A lane's position in its team.
    pub fn member(&self, lane: &Expr) -> Expr {
        lane / self.stride % self.lanes
    }

    /// The position of a lane's team in the workgroup.
    pub fn number(&self, lane: &Expr) -> Expr {
        lane / (self.stride * self.lanes) * self.stride + lane % self.stride
    }

    /// The team's total. The whole workgroup must get here, with values of the same width each time.
    pub fn combine(&mut self, writer: &mut Writer<'_>, op: ReduceOp, partial: Value) -> Value {
        let in_wave = self.lanes.min(i64::from(writer.code.target().wave_width) / self.stride);
        let (waves, total) = (self.lanes / in_wave, self.shuffle(writer, op, partial, in_wave));
        if waves == 1 {
            return total;
        }
        let (ty, teams) = (writer.code.type_of(total), self.workgroup_lanes / self.lanes);
        if self.arrays.contains_key(&ty.dtype) {
            // Another wave may still be reading the totals of the reduction before.
            writer.code.barrier();
        }
        let length = (waves * teams) as usize * ty.width;
        let array = *self.arrays.entry(ty.dtype).or_insert_with(|| writer.code.shared(ty.dtype, length));
        let (member, number) = (self.member(&writer.lane), self.number(&writer.lane));
        let slot = |wave: Expr| vector_at(&(wave * teams + &number), ty.width as i64);

        let is_first = writer.is_below(&(&member % in_wave), &1.into());
        writer.when(is_first, |writer| writer.store(array, &slot(&member / in_wave), total));
        writer.code.barrier();
        let readers = in_wave.min(waves);
        let parts: Vec<Value> = (0..waves / readers)
            .map(|k| writer.load(array, &slot(&member % readers + k * readers)))
            .collect();
        let total = writer.combine_all(op, &parts);
        self.shuffle(writer, op, total, readers)
    }

    /// Combines over the first `members` neighbours, which lie in one wave.
    fn shuffle(&self, writer: &mut Writer<'_>, op: ReduceOp, value: Value, members: i64) -> Value {
        let width = writer.code.type_of(value).width;
        (0..members.ilog2()).fold(value, |value, bit| {
            let other = |element| {
                let own = writer.code.extract(value, element);
                writer.code.define(
                    writer.code.type_of(own),
                    Instruction::ShuffleXor(own, (self.stride as u32) << bit),
                )
            };
            let others: Vec<Value> = (0..width).map(other).collect();
            let others = writer.code.build(&others);
            writer.combine_all(op, &[value, others])
        })
    }
}

impl Writer<'_> {
    /// Combines values of one type pairwise, which rounds less and waits less than one after another.
    pub fn combine_all(&mut self, op: ReduceOp, values: &[Value]) -> Value {
        if let [only] = values {
            return *only;
        }
        let (low, high) = values.split_at(values.len() / 2);
        let pair = [self.combine_all(op, low), self.combine_all(op, high)];
        self.code.map(op.combiner(), self.code.type_of(pair[0]).dtype, &pair)
    }

    /// Combines the elements of a vector.
    pub fn combine_elements(&mut self, op: ReduceOp, vector: Value) -> Value {
        let elements: Vec<Value> =
            (0..self.code.type_of(vector).width).map(|k| self.code.extract(vector, k)).collect();
        self.combine_all(op, &elements)
    }
}
