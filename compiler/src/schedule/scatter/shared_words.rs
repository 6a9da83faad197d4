//! Unsigned words in shared memory, into which a workgroup's lanes combine others by atomics.

use wavefuse_ir::{DType, Expr};

use crate::kernel::{Atomic, Memory, Value};
use crate::schedule::Writer;

pub struct SharedWords {
    op: Atomic,
    low: Memory,
    /// A sum of 64 bits has an array for each half, as not every chip can add 64 bits in shared memory.
    high: Option<Memory>,
}

impl SharedWords {
    /// A barrier must follow.
    pub fn zeros(writer: &mut Writer<'_>, op: Atomic, dtype: DType, length: i64) -> Self {
        let has_halves = (op, dtype) == (Atomic::Add, DType::U64);
        let low = writer.shared_zeros(if has_halves { DType::U32 } else { dtype }, length);
        Self { op, low, high: has_halves.then(|| writer.shared_zeros(DType::U32, length)) }
    }

    pub fn combine(&self, writer: &mut Writer<'_>, slot: &Expr, word: Value) {
        unless_zero(writer, word, |writer| {
            let Some(highs) = self.high else {
                writer.atomic(self.op, self.low, slot, word);
                return;
            };
            // Whichever lane makes the low half wrap carries into the high one.
            let low = writer.code.convert(word, DType::U32);
            let before = writer.atomic(Atomic::Add, self.low, slot, low);
            let high = writer.code.compute([word, low, before], |[word, low, before]| {
                let high = (word >> 32).convert(DType::U32);
                high.unless((before + low).below(low), high + 1)
            });
            writer.atomic(Atomic::Add, highs, slot, high);
        });
    }

    pub fn load(&self, writer: &mut Writer<'_>, slot: &Expr) -> Value {
        let low = writer.load(self.low, slot);
        let Some(highs) = self.high else { return low };
        let high = writer.load(highs, slot);
        writer
            .code
            .compute([low, high], |[low, high]| (high.convert(DType::U64) << 32) | low.convert(DType::U64))
    }
}

/// Writes `body` for the lanes whose word is not 0, which changes neither a sum nor a maximum.
pub fn unless_zero(writer: &mut Writer<'_>, word: Value, body: impl FnOnce(&mut Writer<'_>)) {
    let counts = writer.code.compute([word], |[word]| word.differs(0));
    writer.when(Some(counts), body);
}
