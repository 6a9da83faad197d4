//! Opens and closes the blocks of a kernel: branches, loops, and the flags that a block's end raises.

use wavefuse_ir::{DType, Scalar};

use super::KernelBuilder;
use crate::kernel::{Address, Binary, Carried, Instruction, Memory, Merged, Statement, Value};

/// An open block, and the number that tells it from every other block of the kernel.
#[derive(Debug, Default)]
pub(super) struct Block {
    pub number: usize,
    pub statements: Vec<Statement>,
    /// The flags that its end raises, each with its condition.
    flags: Vec<(Memory, Value)>,
}

impl KernelBuilder {
    /// Stores 1 to an array of one u32 if `condition` holds. That waits for the end of the block, as no back end
    /// moves a load above a branch, and one branch then serves all the block's conditions.
    pub fn raise_flag(&mut self, flag: Memory, condition: Value) {
        self.open.last_mut().expect("the outermost block stays open").flags.push((flag, condition));
    }

    /// Stores the block's flags so far, so that what their conditions are made of need not stay in registers.
    pub fn store_flags(&mut self) {
        let mut flags = std::mem::take(&mut self.open.last_mut().expect("a block is open").flags);
        while let Some((memory, mut condition)) = flags.pop() {
            for (_, other) in Vec::from_iter(flags.extract_if(.., |(other, _)| *other == memory)) {
                condition = self.binary(Binary::Or, condition, other);
            }
            self.begin_if();
            let (offset, raised) = (self.integer(DType::U32, 0), self.integer(DType::U32, 1));
            self.store(Address { memory, offset, displacement: 0, alignment_bytes: 4 }, raised);
            self.end_if(condition, &[]);
        }
    }

    pub(super) fn close_block(&mut self) -> Vec<Statement> {
        self.store_flags();
        self.open.pop().expect("a block is open").statements
    }

    /// Opens the body of an `If`, which [`Self::end_if`] closes.
    pub fn begin_if(&mut self) {
        self.blocks_opened += 1;
        self.open.push(Block { number: self.blocks_opened, ..Block::default() });
    }

    /// Closes the body of an `If`. Each pair is a value from the body and one from before it, of one type.
    pub fn end_if(&mut self, condition: Value, alternatives: &[(Value, Value)]) -> Vec<Value> {
        let body = self.close_block();
        let merge = |&(then, otherwise)| Merged { then, otherwise, result: self.fresh(self.type_of(then)) };
        let merged: Vec<Merged> = alternatives.iter().map(merge).collect();
        let results = merged.iter().map(|merged| merged.result).collect();
        self.push(Statement::If { condition, body, merged });
        results
    }

    /// As [`Self::end_if`], for values that are zero if the body does not run.
    pub fn end_if_or_zeros(&mut self, condition: Value, values: &[Value]) -> Vec<Value> {
        let body = self.open.pop().expect("a block is open");
        let with_zero = |&value: &Value| {
            let ty = self.type_of(value);
            (value, self.define(ty, Instruction::Constant(Scalar::zero(ty.dtype))))
        };
        let alternatives: Vec<_> = values.iter().map(with_zero).collect();
        self.open.push(body);
        self.end_if(condition, &alternatives)
    }

    /// Opens the body of a loop over `0..count` that carries values from `initial`.
    pub fn begin_loop(&mut self, count: Value, initial: &[Value]) -> OpenLoop {
        self.begin_if();
        self.open_loops += 1;
        let counter = self.fresh(self.type_of(count));
        let current = initial.iter().map(|&value| self.fresh(self.type_of(value))).collect();
        OpenLoop { counter, current, count, initial: initial.to_vec() }
    }

    /// Closes the body of a loop, which hands `next` on, and gives the values after the last round.
    pub fn end_loop(&mut self, open: OpenLoop, next: &[Value]) -> Vec<Value> {
        let OpenLoop { counter, current, count, initial } = open;
        self.open_loops -= 1;
        let body = self.close_block();
        let carry = |k: usize| Carried {
            initial: initial[k],
            current: current[k],
            next: next[k],
            result: self.fresh(self.type_of(initial[k])),
        };
        let carried: Vec<Carried> = (0..initial.len()).map(carry).collect();
        let results = carried.iter().map(|carried| carried.result).collect();
        self.push(Statement::Loop { counter, count, body, carried });
        results
    }
}

/// A loop whose body is being written.
#[derive(Debug)]
pub struct OpenLoop {
    /// The number of this round.
    pub counter: Value,
    /// What the round before handed on.
    pub current: Vec<Value>,
    count: Value,
    initial: Vec<Value>,
}
