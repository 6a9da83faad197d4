//! AMD's raw buffer loads. Their descriptor is in section 9.1 of CDNA 3's ISA manual, and 9.6 of RDNA 3.5's.

use inkwell::values::InstructionOpcode;
use wavefuse_ir::DType;

use super::emitter::{Emitted, Emitter, Llvm};
use crate::kernel::Type;

const DESCRIPTOR_SPACE: u16 = 8;
/// The descriptor's last word. A raw load ignores the format, but one of zero would make it invalid.
const FORMAT: u32 = 7 << 12 | 4 << 15;
/// RDNA also wants bit 24 set, and the range check that suits a stride of zero.
const RDNA: u32 = 1 << 24 | 3 << 28;

impl<'c> Emitter<'_, 'c> {
    /// See [`Instruction::BufferLoad`](crate::kernel::Instruction::BufferLoad).
    pub fn buffer_load(
        &self,
        buffer: usize,
        [own, common, range]: [Llvm<'c>; 3],
        ty: Type,
    ) -> Emitted<Llvm<'c>> {
        let (base, descriptor) = (self.arguments[buffer], self.context.ptr_type(DESCRIPTOR_SPACE.into()));
        let range = self.cast(InstructionOpcode::ZExt, self.uniform(range)?, Type::scalar(DType::I64))?;
        let flags = self.word(if self.target.wave_width == 32 { FORMAT | RDNA } else { FORMAT });
        let parts = [base, self.context.i16_type().const_zero().into(), range, flags];
        let descriptor =
            self.evaluate("llvm.amdgcn.make.buffer.rsrc", &[descriptor.into(), base.get_type()], &parts)?;
        let arguments = [descriptor, own, self.uniform(common)?, self.word(0)];
        let loaded = self.evaluate("llvm.amdgcn.raw.ptr.buffer.load", &[self.llvm_type(ty)], &arguments)?;
        if self.kernel.streamed.contains(&buffer) {
            self.annotate(loaded, "nontemporal", self.numbers(&[1]));
        }
        Ok(loaded)
    }

    /// A word that all lanes share, in a scalar register. Where LLVM cannot prove that they do, it would otherwise
    /// put the load in a loop over the lanes' values.
    fn uniform(&self, word: Llvm<'c>) -> Emitted<Llvm<'c>> {
        if word.into_int_value().is_const() {
            Ok(word)
        } else {
            self.apply("llvm.amdgcn.readfirstlane", &[word])
        }
    }
}
