//! Combines the partial results of the lanes that share a row: by shuffles within a wave, and through
//! shared memory between waves. Every lane ends with the same total, and the order is always the same.

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar};

use super::Writer;
use super::index::vector_at;
use crate::kernel::{Binary, Comparison, Memory, Type, Value};

/// About how much shared memory partial results take between two barriers.
const BATCH_BYTES: usize = 4096;

/// A *team* is the lanes of a workgroup that share one row, or one sum. It has `lanes` *members*, `stride` apart. Both
/// are powers of two, and the stride is at most a wave. With 4 lanes and a stride of 2:
///
/// ```text
/// lane     0  1  2  3  4  5  6  7  8  9 ...
/// team     0  1  0  1  0  1  0  1  2  3
/// member   0  0  1  1  2  2  3  3  0  0
/// ```
pub struct Team {
    pub lanes: i64,
    pub stride: i64,
    workgroup_lanes: i64,
    /// The shared arrays that some wave may still be reading, and the others, each with its bytes.
    used: Vec<(usize, Memory)>,
    free: Vec<(usize, Memory)>,
}

impl Team {
    pub fn new(lanes: i64, stride: i64, workgroup_lanes: i64) -> Self {
        Self { lanes, stride, workgroup_lanes, used: Vec::new(), free: Vec::new() }
    }

    /// A lane's position in its team.
    pub fn member(&self, lane: &Expr) -> Expr {
        lane / self.stride % self.lanes
    }

    /// The position of a lane's team in the workgroup.
    pub fn number(&self, lane: &Expr) -> Expr {
        // Each `stride` teams are interleaved in one block of lanes.
        let (block, in_block) = (lane / (self.stride * self.lanes), lane % self.stride);
        block * self.stride + in_block
    }

    /// The team's total. The whole workgroup must get here.
    pub fn combine(&mut self, writer: &mut Writer<'_>, op: ReduceOp, partial: Value) -> Value {
        self.combine_each(writer, &[(op, partial)])[0]
    }

    /// The team's total of each of several partial results, with as few barriers as shared memory allows.
    pub fn combine_each(&mut self, writer: &mut Writer<'_>, partials: &[(ReduceOp, Value)]) -> Vec<Value> {
        let in_wave = self.lanes.min(i64::from(writer.code.target().wave_width) / self.stride);
        let partials: Vec<(ReduceOp, Value)> =
            partials.iter().map(|&(op, partial)| (op, self.shuffle(writer, op, partial, in_wave))).collect();
        if in_wave == self.lanes {
            return partials.into_iter().map(|(_, total)| total).collect();
        }
        let slots = (self.workgroup_lanes / in_wave) as usize;
        let largest =
            partials.iter().map(|&(_, value)| slots * writer.code.type_of(value).bytes()).fold(1, usize::max);
        let batches = partials.chunks((BATCH_BYTES / largest).max(1));
        batches.flat_map(|batch| self.between_waves(writer, batch, in_wave)).collect()
    }

    /// Each wave stores its total to shared memory. Then every wave reads them all, and combines them for itself.
    fn between_waves(
        &mut self,
        writer: &mut Writer<'_>,
        partials: &[(ReduceOp, Value)],
        in_wave: i64,
    ) -> Vec<Value> {
        let (waves, teams) = (self.lanes / in_wave, self.workgroup_lanes / self.lanes);
        let slots = (waves * teams) as usize;
        if self.used.iter().map(|&(bytes, _)| bytes).sum::<usize>() >= BATCH_BYTES {
            // Another wave may still be reading the totals before.
            writer.code.barrier();
            self.free.append(&mut self.used);
        }
        let mut array_for = |&(_, partial): &(ReduceOp, Value)| {
            let ty = writer.code.type_of(partial);
            let (bytes, length) = (slots * ty.bytes(), slots * ty.width);
            let fitting = (0..self.free.len()).filter(|&place| self.free[place].0 >= bytes);
            let (room, array) = match fitting.min_by_key(|&place| self.free[place].0) {
                Some(place) => {
                    let (room, old) = self.free.remove(place);
                    (room, writer.code.shared_over(old, ty.dtype, length))
                }
                None => (bytes, writer.code.shared(ty.dtype, length)),
            };
            self.used.push((room, array));
            (ty, array)
        };
        let arrays: Vec<(Type, Memory)> = partials.iter().map(&mut array_for).collect();
        let (member, number) = (self.member(&writer.lane), self.number(&writer.lane));
        let slot = |wave: Expr, ty: Type| vector_at(&(wave * teams + &number), ty.width as i64);

        let is_first = writer.is_below(&(&member % in_wave), &1.into());
        writer.when(is_first, |writer| {
            for (&(_, partial), &(ty, array)) in partials.iter().zip(&arrays) {
                writer.store(array, &slot(&member / in_wave, ty), partial);
            }
        });
        writer.code.barrier();
        let readers = in_wave.min(waves);
        let total = |(&(op, _), (ty, array)): (&(ReduceOp, Value), _)| {
            let parts: Vec<Value> = (0..waves / readers)
                .map(|k| writer.load(array, &slot(&member % readers + k * readers, ty)))
                .collect();
            let total = writer.combine_all(op, &parts);
            self.shuffle(writer, op, total, readers)
        };
        partials.iter().zip(arrays).map(total).collect()
    }

    /// Combines over each `members` neighbouring members, which lie in one wave, by a butterfly of shuffles.
    fn shuffle(&self, writer: &mut Writer<'_>, op: ReduceOp, value: Value, members: i64) -> Value {
        (0..members.ilog2()).fold(value, |value, bit| {
            let others = writer.code.shuffle_xor(value, (self.stride as u32) << bit);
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
        let is_extreme = matches!(op, ReduceOp::Min | ReduceOp::Max);
        if is_extreme && self.code.type_of(values[0]).dtype == DType::F64 && self.code.target().has_lanes() {
            return self.extreme_by_comparing(values, op == ReduceOp::Max);
        }
        let (low, high) = values.split_at(values.len() / 2);
        let pair = [self.combine_all(op, low), self.combine_all(op, high)];
        self.code.map(op.combiner(), self.code.type_of(pair[0]).dtype, &pair)
    }

    /// The greatest or least of some f64. A GPU has no instruction for that which keeps a NaN and orders the zeros, so
    /// those are looked after once for all the values. The greatest is negative if all are, and the least if any is.
    fn extreme_by_comparing(&mut self, values: &[Value], is_greatest: bool) -> Value {
        let code = &mut self.code;
        let (mut best, mut signs) = (values[0], code.bitcast(values[0], DType::U64));
        let mut has_nan = code.compare(Comparison::NotEqual, best, best);
        for &value in &values[1..] {
            let [low, high] = if is_greatest { [best, value] } else { [value, best] };
            let is_better = code.compare(Comparison::Less, low, high);
            best = code.select(is_better, value, best);
            let (bits, is_nan) =
                (code.bitcast(value, DType::U64), code.compare(Comparison::NotEqual, value, value));
            signs = code.binary(if is_greatest { Binary::And } else { Binary::Or }, signs, bits);
            has_nan = code.binary(Binary::Or, has_nan, is_nan);
        }
        let (signs, nan) =
            (code.bitcast(signs, DType::F64), code.constant(Scalar::from_f64(DType::F64, f64::NAN)));
        let best = code.binary(Binary::CopySign, best, signs);
        code.select(has_nan, nan, best)
    }

    /// Combines the elements of a vector.
    pub fn combine_elements(&mut self, op: ReduceOp, vector: Value) -> Value {
        let elements = self.code.elements(vector);
        self.combine_all(op, &elements)
    }

    /// `sum + left * right`, for a GEMM. Floats are rounded once.
    pub fn multiply_accumulate(&mut self, sum: Value, left: Value, right: Value) -> Value {
        if self.code.type_of(sum).dtype.is_float() {
            return self.code.multiply_add(left, right, sum);
        }
        let term = self.code.binary(Binary::Mul, left, right);
        self.code.binary(Binary::Add, sum, term)
    }

    /// `sum` plus the dot product of two vectors of `width` elements.
    pub fn dot_accumulate(&mut self, sum: Value, factors: [Value; 2], width: i64) -> Value {
        (0..width as usize).fold(sum, |sum, element| {
            let [left, right] = factors.map(|factor| self.code.extract(factor, element));
            self.multiply_accumulate(sum, left, right)
        })
    }
}
