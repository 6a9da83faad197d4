//! Work on unsigned words, which sorts and scatters share: counts as u32, atomics, and sums along a wave.

use std::collections::BTreeMap;

use wavefuse_ir::{DType, Expr, TensorType};

use super::{Launch, Schedule, Writer};
use crate::kernel::{Atomic, Binary, Memory, Value};

/// The most elements that a count or a position in a u32 serves. One bit is spare, so that an i32 holds it too.
pub const MAX_COUNT: i64 = i32::MAX as i64;

/// How many bits a number has, up to its highest that is set.
pub fn bit_length(number: i64) -> i64 {
    number.max(0).checked_ilog2().map_or(0, |highest| i64::from(highest) + 1)
}

/// For each bit that the number can have, 1 if it or a higher one is set, and else 0. The number is not negative.
pub fn bits_reached(number: &Expr) -> impl Iterator<Item = Expr> {
    (0..bit_length(number.high())).map(move |bit| (number / (1 << bit)).minimum(1))
}

impl Launch {
    /// A launch of the same kernel, with values for the symbols that stood for what differs between its launches.
    pub(super) fn with_arguments<const N: usize>(&self, names: [&str; N], values: [Expr; N]) -> Launch {
        let values = BTreeMap::from_iter(names.map(Into::into).into_iter().zip(values));
        let mut launch = self.clone();
        for expr in launch.grid.iter_mut().chain(&mut launch.scalars) {
            *expr = expr.with_symbols(&values);
        }
        launch
    }

    /// The same launch where `is_needed` is 1, and one with an empty grid where it is 0.
    pub(super) fn only_if(mut self, is_needed: &Expr) -> Launch {
        self.grid[0] = &self.grid[0] * is_needed;
        self
    }
}

impl Schedule {
    /// Launches whose accesses follow indices, so that aligned sizes would gain too little by kernels of their own.
    pub(super) fn of_irregular(mut launches: Vec<Launch>, scratch: Vec<TensorType>) -> Schedule {
        for launch in &mut launches {
            launch.narrowed = 0;
        }
        Schedule::Launches { launches, scratch }
    }
}

impl Writer<'_> {
    /// The value of an expression that lies in `0..2^32`, as a u32.
    pub fn word(&mut self, expr: impl Into<Expr>) -> Value {
        let value = self.index(&expr.into());
        self.code.convert(value, DType::U32)
    }

    /// See [`Instruction::Atomic`](crate::kernel::Instruction::Atomic).
    pub fn atomic(&mut self, op: Atomic, memory: Memory, offset: &Expr, operand: Value) -> Value {
        let address = self.addresses(memory, offset)[0];
        self.code.atomic(op, address, operand)
    }

    /// A shared array of zeros, which a barrier must follow.
    pub fn shared_zeros(&mut self, dtype: DType, length: i64) -> Memory {
        let (array, lanes) = (self.code.shared(dtype, length as usize), self.lane.high() + 1);
        let zero = self.code.integer(dtype, 0);
        for first in (0..length).step_by(lanes as usize) {
            let slot = &self.lane + first;
            let exists = self.is_below(&slot, &length.into());
            self.when(exists, |writer| writer.store(array, &slot, zero));
        }
        array
    }

    pub fn wave_width(&self) -> i64 {
        self.code.target().wave_width.into()
    }

    /// The sum of a u32 over this lane and those before it in its wave. The whole wave must get here.
    pub fn sum_up_to_lane(&mut self, mut sum: Value) -> Value {
        let own = self.word(&self.lane % self.wave_width());
        for distance in (0..self.wave_width().ilog2()).map(|bit| 1_i64 << bit) {
            let source = self.code.compute([own], |[own]| own - distance);
            let earlier = self.code.shuffle(sum, source);
            sum = self.code.compute([sum, earlier, own], |[sum, earlier, own]| {
                sum + earlier.unless(own.below(distance), 0)
            });
        }
        sum
    }

    /// For each u32, its sum over the lanes of the workgroup that come before this one. All of them must get here.
    pub fn sums_before_lane<const N: usize>(&mut self, counts: [Value; N]) -> [Value; N] {
        let (lane, width) = (self.lane.clone(), self.wave_width());
        let (waves, own_wave) = ((lane.high() + 1) / width, self.word(&lane / width));
        let is_last = self.is_below(&(width - 2).into(), &(&lane % width));
        let partial = counts.map(|count| {
            let (in_wave, totals) =
                (self.sum_up_to_lane(count), self.code.shared(DType::U32, waves as usize));
            self.when(is_last, |writer| writer.store(totals, &(&lane / width), in_wave));
            (self.code.binary(Binary::Sub, in_wave, count), totals)
        });
        self.code.barrier();
        partial.map(|(in_wave, totals)| {
            (0..waves - 1).fold(in_wave, |sum, wave| {
                let total = self.load(totals, &wave.into());
                self.code.compute([sum, total, own_wave], |[sum, total, own]| {
                    sum.unless(own.above(wave), sum + total)
                })
            })
        })
    }
}
