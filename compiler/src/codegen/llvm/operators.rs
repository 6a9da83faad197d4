//! An instruction of the kernel IR in; LLVM's for it out.
//!
//! None carries a fast-math flag, so LLVM rounds each one as IEEE 754 says and fuses none.

use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use wavefuse_ir::{DType, Scalar};

use super::emitter::{Emitted, Emitter, Llvm, vector_of};
use crate::kernel::{Binary, Comparison, Instruction, Type, Unary};

impl<'c> Emitter<'_, 'c> {
    pub fn instruction(&self, ty: Type, instruction: &Instruction) -> Emitted<Llvm<'c>> {
        let operands: Vec<Llvm> =
            instruction.operands().into_iter().map(|operand| self.get(operand)).collect();
        if ty.width == 1 || self.stays_a_vector(ty, instruction) {
            return self.operation(ty, instruction, &operands);
        }
        let element = |position| {
            let operands = operands.iter().map(|&operand| self.extract(operand, position));
            self.operation(Type::scalar(ty.dtype), instruction, &operands.collect::<Emitted<Vec<_>>>()?)
        };
        self.assemble(&(0..ty.width as u32).map(element).collect::<Emitted<Vec<_>>>()?)
    }

    /// Whether some GPU does several elements of it at once. All else is emitted element by element: LLVM
    /// narrows vector arithmetic to types of its own choosing, and AMDGPU crashes on some, such as a
    /// division of 16 i16.
    fn stays_a_vector(&self, ty: Type, instruction: &Instruction) -> bool {
        let is_half = |dtype| matches!(dtype, DType::F16 | DType::BF16);
        match *instruction {
            Instruction::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..)
            | Instruction::MultiplyAdd(..) => ty.dtype == DType::F32,
            Instruction::Convert(a) => is_half(ty.dtype) || is_half(self.kernel.type_of(a).dtype),
            Instruction::Unary(..)
            | Instruction::Binary(..)
            | Instruction::Compare(..)
            | Instruction::Select(..) => false,
            _ => true,
        }
    }

    fn operation(&self, ty: Type, instruction: &Instruction, operands: &[Llvm<'c>]) -> Emitted<Llvm<'c>> {
        match instruction {
            Instruction::Constant(constant) => self.constant(*constant, ty.width),
            Instruction::Argument(number) => Ok(self.arguments[self.kernel.buffers.len() + number]),
            Instruction::Workgroup(axis) => self.cast(Opcode::ZExt, self.workgroup(*axis)?, ty),
            Instruction::Lane => self.lane(),
            Instruction::Unary(op, _) => self.unary(*op, ty.dtype, operands[0]),
            Instruction::Binary(op @ (Binary::Add | Binary::Sub), ..) if ty.dtype.is_float() => {
                self.binary(*op, ty.dtype, self.term(operands[0])?, self.term(operands[1])?)
            }
            Instruction::Binary(op, ..) => self.binary(*op, ty.dtype, operands[0], operands[1]),
            Instruction::MultiplyAdd(..) => {
                self.apply("llvm.fma", &[operands[0], operands[1], self.term(operands[2])?])
            }
            Instruction::Compare(comparison, a, _) => {
                self.compare(*comparison, self.kernel.type_of(*a).dtype, operands[0], operands[1])
            }
            Instruction::Select(..) => {
                self.builder.build_select(operands[0].into_int_value(), operands[1], operands[2], "")
            }
            Instruction::Convert(a) => {
                self.convert(operands[0], ty.with_dtype(self.kernel.type_of(*a).dtype), ty.dtype)
            }
            Instruction::Bitcast(_) => self.bitcast(operands[0], ty),
            Instruction::Splat(_) => self.assemble(&vec![operands[0]; ty.width]),
            Instruction::Build(_) => self.assemble(operands),
            Instruction::Extract(_, element) => self.extract(operands[0], *element as u32),
            Instruction::Load(address) => self.load(address, ty),
            Instruction::AddProducts(dtype, _) => {
                self.add_products(*dtype, [operands[0], operands[1], operands[2]], ty)
            }
            Instruction::BufferLoad { buffer, .. } => {
                self.buffer_load(*buffer, [operands[0], operands[1], operands[2]], ty)
            }
            Instruction::LoadMatrices { address, is_transposed } => {
                self.load_matrices(address, *is_transposed)
            }
            Instruction::ShuffleXor(_, mask) => {
                self.each_word(operands[0], ty, |word| self.shuffle_xor(word, *mask))
            }
            Instruction::Shuffle(..) => {
                self.each_word(operands[0], ty, |word| self.shuffle(word, operands[1]))
            }
            Instruction::Ballot(_) => self.ballot(operands[0], ty),
            Instruction::Atomic(op, address, _) => self.atomic(*op, address, operands[1]),
        }
    }

    /// Applies a function to each 32-bit word of a scalar.
    fn each_word(
        &self,
        scalar: Llvm<'c>,
        ty: Type,
        function: impl Fn(Llvm<'c>) -> Emitted<Llvm<'c>>,
    ) -> Emitted<Llvm<'c>> {
        let words = self.bitcast(scalar, Type { dtype: DType::U32, width: ty.dtype.bytes() / 4 })?;
        self.bitcast(self.each(words, function)?, ty)
    }

    fn unary(&self, op: Unary, dtype: DType, a: Llvm<'c>) -> Emitted<Llvm<'c>> {
        let integer = |bits| self.constant(Scalar::from_bits(dtype, bits), 1);
        let hardware = |amd, nvidia| self.hardware(amd, nvidia, a);
        match op {
            Unary::Neg if dtype.is_float() => {
                Ok(self.builder.build_float_neg(a.into_float_value(), "")?.into())
            }
            Unary::Neg => self.binop(Opcode::Sub, integer(0)?, a),
            Unary::Not => self.binop(Opcode::Xor, a, integer(u64::MAX)?),
            Unary::Abs => self.apply("llvm.fabs", &[a]),
            Unary::CountOnes => self.apply("llvm.ctpop", &[a]),
            Unary::Floor => self.apply("llvm.floor", &[a]),
            Unary::Ceil => self.apply("llvm.ceil", &[a]),
            Unary::Trunc => self.apply("llvm.trunc", &[a]),
            Unary::Round => self.apply("llvm.roundeven", &[a]),
            Unary::Sqrt => self.apply("llvm.sqrt", &[a]),
            Unary::HardwareExp2 => hardware("llvm.amdgcn.exp2", "llvm.nvvm.ex2.approx.ftz"),
            Unary::HardwareLog2 => hardware("llvm.amdgcn.log", "llvm.nvvm.lg2.approx.ftz.f"),
            Unary::HardwareReciprocal => hardware("llvm.amdgcn.rcp", "llvm.nvvm.rcp.approx.ftz.f"),
            Unary::HardwareRsqrt => hardware("llvm.amdgcn.rsq", "llvm.nvvm.rsqrt.approx.ftz.f"),
        }
    }

    fn binary(&self, op: Binary, dtype: DType, a: Llvm<'c>, b: Llvm<'c>) -> Emitted<Llvm<'c>> {
        let opcode = match op {
            Binary::Add => by_kind(dtype, [Opcode::FAdd, Opcode::Add, Opcode::Add]),
            Binary::Sub => by_kind(dtype, [Opcode::FSub, Opcode::Sub, Opcode::Sub]),
            Binary::Mul => by_kind(dtype, [Opcode::FMul, Opcode::Mul, Opcode::Mul]),
            Binary::Div => by_kind(dtype, [Opcode::FDiv, Opcode::SDiv, Opcode::UDiv]),
            Binary::Rem => {
                if dtype.is_signed() {
                    Opcode::SRem
                } else {
                    Opcode::URem
                }
            }
            Binary::And => Opcode::And,
            Binary::Or => Opcode::Or,
            Binary::Xor => Opcode::Xor,
            Binary::ShiftLeft => Opcode::Shl,
            Binary::ShiftRight => {
                if dtype.is_signed() {
                    Opcode::AShr
                } else {
                    Opcode::LShr
                }
            }
            Binary::Min => {
                return self.apply(by_kind(dtype, ["llvm.minimum", "llvm.smin", "llvm.umin"]), &[a, b]);
            }
            Binary::Max => {
                return self.apply(by_kind(dtype, ["llvm.maximum", "llvm.smax", "llvm.umax"]), &[a, b]);
            }
            Binary::MaxNumber => return self.apply("llvm.maxnum", &[a, b]),
            Binary::CopySign => return self.apply("llvm.copysign", &[a, b]),
        };
        self.binop(opcode, a, b)
    }

    fn compare(&self, comparison: Comparison, dtype: DType, a: Llvm<'c>, b: Llvm<'c>) -> Emitted<Llvm<'c>> {
        let (float, signed, unsigned) = match comparison {
            Comparison::Equal => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            Comparison::NotEqual => (FloatPredicate::UNE, IntPredicate::NE, IntPredicate::NE),
            Comparison::Less => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            Comparison::LessEqual => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
        };
        let integer = if dtype.is_signed() { signed } else { unsigned };
        let holds = match a {
            Llvm::FloatValue(a) => self.builder.build_float_compare(float, a, b.into_float_value(), ""),
            a => self.builder.build_int_compare(integer, a.into_int_value(), b.into_int_value(), ""),
        };
        holds.map(Llvm::from)
    }

    pub fn convert(&self, value: Llvm<'c>, from: Type, dtype: DType) -> Emitted<Llvm<'c>> {
        let to = from.with_dtype(dtype);
        let halves = |dtype| {
            let element =
                if dtype == DType::F16 { self.context.f16_type() } else { self.context.bf16_type() };
            vector_of(element.into(), from.width)
        };
        let (is_narrowing, is_signed) = (dtype.bytes() < from.dtype.bytes(), from.dtype.is_signed());
        let opcode = match (from.dtype, dtype) {
            _ if from == to => return Ok(value),
            (DType::BF16, _) => return self.widen_bf16(value, from),
            (DType::F16, _) => {
                return self.cast(
                    Opcode::FPExt,
                    self.builder.build_bit_cast(value, halves(DType::F16), "")?,
                    to,
                );
            }
            (_, DType::F16 | DType::BF16) => {
                return self.bitcast(self.narrow(value, dtype, halves(dtype))?, to);
            }
            (DType::F32, DType::F64) => Opcode::FPExt,
            (DType::F64, DType::F32) => Opcode::FPTrunc,
            (DType::F32 | DType::F64, _) => {
                let name = if dtype.is_signed() { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
                return self.evaluate(name, &[self.llvm_type(to), value.get_type()], &[value]);
            }
            (_, DType::F32 | DType::F64) if is_signed => Opcode::SIToFP,
            (_, DType::F32 | DType::F64) => Opcode::UIToFP,
            _ if is_narrowing => Opcode::Trunc,
            _ if is_signed => Opcode::SExt,
            _ => Opcode::ZExt,
        };
        self.cast(opcode, value, to)
    }

    /// The bits of a vector of f32 as bf16, with ties to even, for a chip that has no instruction for that. LLVM's own
    /// code takes five instructions for each element where this takes four, as it keeps the payload of a NaN.
    pub fn round_to_bf16(&self, vector: Llvm<'c>) -> Emitted<Llvm<'c>> {
        let words = self.each(vector, |element| {
            let bits = self.bitcast(element, Type::scalar(DType::U32))?;
            let is_odd =
                self.binop(Opcode::And, self.binop(Opcode::LShr, bits, self.word(16))?, self.word(1))?;
            let rounded =
                self.binop(Opcode::Add, self.binop(Opcode::Add, is_odd, bits)?, self.word(0x7fff))?;
            let number = element.into_float_value();
            let is_nan = self.builder.build_float_compare(FloatPredicate::UNO, number, number, "")?;
            // This NaN is the only one that an instruction can hold without a register.
            self.builder.build_select(is_nan, self.word(u32::MAX), rounded, "")
        })?;
        let width = 2 * vector.into_vector_value().get_type().get_size() as usize;
        let halves = self.elements(self.bitcast(words, Type { dtype: DType::U16, width })?)?;
        self.assemble(&Vec::from_iter(halves.into_iter().skip(1).step_by(2)))
    }

    /// A bf16 is the upper half of its f32, so of two in a word one needs a shift and the other a mask.
    fn widen_bf16(&self, value: Llvm<'c>, from: Type) -> Emitted<Llvm<'c>> {
        let shifted = |word| self.binop(Opcode::Shl, word, self.word(16));
        let mut widened = Vec::new();
        if from.width == 1 {
            widened.push(shifted(self.cast(Opcode::ZExt, value, Type::scalar(DType::U32))?)?);
        } else {
            for word in
                self.elements(self.bitcast(value, Type { dtype: DType::U32, width: from.width / 2 })?)?
            {
                widened.extend([shifted(word)?, self.binop(Opcode::And, word, self.word(0xffff_0000))?]);
            }
        }
        self.bitcast(self.assemble(&widened)?, from.with_dtype(DType::F32))
    }
}

fn by_kind<T>(dtype: DType, [float, signed, unsigned]: [T; 3]) -> T {
    match dtype {
        _ if dtype.is_float() => float,
        _ if dtype.is_signed() => signed,
        _ => unsigned,
    }
}
