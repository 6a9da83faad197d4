//! What makes a kernel well formed for a target. Back ends rely on all of it.

use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Target};

use super::{
    Address, Binary, CELL_BYTES, Instruction, Kernel, MAX_WIDTH, Memory, Multiplier, Statement, Type, Unary,
    Value,
};

impl Kernel {
    /// Checks visibility, types and what the target offers; the error describes the first fault.
    pub fn verify(&self, target: &Target) -> Result<(), String> {
        let shared_bytes = self.shared_bytes();
        if shared_bytes > target.shared_bytes as usize {
            return Err(format!("{shared_bytes} bytes of shared memory exceed {}", target.shared_bytes));
        }
        let most_lanes = if target.has_lanes() { 1024 } else { 1 };
        if !(1..=most_lanes).contains(&self.workgroup_size) {
            return Err(format!("{target} has no workgroups of {} lanes", self.workgroup_size));
        }
        Verifier { kernel: self, target, is_visible: vec![false; self.types.len()] }.block(
            &self.body,
            &[],
            &[],
        )
    }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    is_visible: Vec<bool>,
}

impl Verifier<'_> {
    fn require_visible(&self, values: impl IntoIterator<Item = Value>) -> Result<(), String> {
        match values.into_iter().find(|value| self.is_visible.get(value.0) != Some(&true)) {
            Some(value) => Err(format!("{value:?} is used where it is not visible")),
            None => Ok(()),
        }
    }

    /// Checks a block that starts with `parameters` and must leave `results`.
    fn block(&mut self, block: &[Statement], parameters: &[Value], results: &[Value]) -> Result<(), String> {
        let mut defined = parameters.to_vec();
        for value in parameters {
            self.is_visible[value.0] = true;
        }
        for statement in block {
            for value in self.statement(statement)? {
                if std::mem::replace(&mut self.is_visible[value.0], true) {
                    return Err(format!("{value:?} is defined twice"));
                }
                defined.push(value);
            }
        }
        self.require_visible(results.iter().copied())?;
        for value in defined {
            self.is_visible[value.0] = false;
        }
        Ok(())
    }

    /// Checks a statement, and gives the values that it defines.
    fn statement(&mut self, statement: &Statement) -> Result<Vec<Value>, String> {
        let kernel = self.kernel;
        let alike =
            |values: &[Value]| values.iter().all(|&value| kernel.type_of(value) == kernel.type_of(values[0]));
        self.require_visible(statement.operands())?;
        let (holds, defined) = match statement {
            Statement::Define(value, instruction) => {
                (self.accepts(kernel.type_of(*value), instruction), vec![*value])
            }
            Statement::Store(address, value) => {
                (self.accepts_store(address, kernel.type_of(*value)), Vec::new())
            }
            Statement::Barrier | Statement::Boundary => (self.target.has_lanes(), Vec::new()),
            Statement::Copy { to, from, bytes, is_present, .. } => {
                let accepts =
                    |address| [4, 8, CELL_BYTES].contains(bytes) && self.accepts_aligned(address, *bytes);
                let is_from_buffer = matches!(from.memory, Memory::Buffer(_)) && accepts(from);
                let is_to_shared = matches!(to.memory, Memory::Shared(_)) && accepts(to);
                let is_flag = is_present.is_none_or(|flag| kernel.type_of(flag) == Type::scalar(DType::Bool));
                (self.target.copies_asynchronously() && is_from_buffer && is_to_shared && is_flag, Vec::new())
            }
            Statement::AwaitCopies(_) => (self.target.copies_asynchronously(), Vec::new()),
            Statement::If { condition, body, merged } => {
                self.block(body, &[], &merged.iter().map(|merged| merged.then).collect::<Vec<_>>())?;
                let agree =
                    merged.iter().all(|merged| alike(&[merged.then, merged.otherwise, merged.result]));
                let results = merged.iter().map(|merged| merged.result).collect();
                (agree && kernel.type_of(*condition) == Type::scalar(DType::Bool), results)
            }
            Statement::Loop { counter, count, body, carried } => {
                let parameters: Vec<Value> =
                    carried.iter().map(|carried| carried.current).chain([*counter]).collect();
                self.block(
                    body,
                    &parameters,
                    &carried.iter().map(|carried| carried.next).collect::<Vec<_>>(),
                )?;
                let agree = carried.iter().all(|c| alike(&[c.initial, c.current, c.next, c.result]));
                let counts = [DType::I32, DType::I64].map(Type::scalar).contains(&kernel.type_of(*count));
                (
                    agree && counts && alike(&[*counter, *count]),
                    carried.iter().map(|carried| carried.result).collect(),
                )
            }
        };
        match statement {
            _ if holds => Ok(defined),
            Statement::Define(value, instruction) => {
                let operands: Vec<_> = instruction
                    .operands()
                    .iter()
                    .map(|&operand| kernel.type_of(operand).to_string())
                    .collect();
                Err(format!("{instruction:?} on {operands:?} cannot give {}", kernel.type_of(*value)))
            }
            Statement::If { .. } | Statement::Loop { .. } => {
                Err("the types of a branch or loop disagree".into())
            }
            _ => Err(format!("{statement:?} is not allowed")),
        }
    }

    fn accepts_access(&self, address: &Address, ty: Type) -> bool {
        let exists = match address.memory {
            Memory::Buffer(buffer) => buffer < self.kernel.buffers.len(),
            Memory::Shared(array) => array < self.kernel.shared.len(),
        };
        let offsets = [DType::I32, DType::U32, DType::I64].map(Type::scalar);
        exists
            && self.kernel.dtype_of(address.memory) == ty.dtype
            && offsets.contains(&self.kernel.type_of(address.offset))
            && address.alignment_bytes.is_power_of_two()
    }

    fn accepts_store(&self, address: &Address, ty: Type) -> bool {
        self.accepts_access(address, ty)
            && !matches!(address.memory, Memory::Buffer(buffer) if !self.kernel.buffers[buffer].is_written)
    }

    fn accepts_aligned(&self, address: &Address, bytes: usize) -> bool {
        address.alignment_bytes >= bytes
            && self.accepts_access(address, Type::scalar(self.kernel.dtype_of(address.memory)))
    }

    fn accepts(&self, ty: Type, instruction: &Instruction) -> bool {
        let operands: Vec<Type> =
            instruction.operands().iter().map(|&operand| self.kernel.type_of(operand)).collect();
        let all = |expected: Type| operands.iter().all(|&operand| operand == expected);
        let (dtype, is_gpu) = (ty.dtype, self.target.has_lanes());
        let is_wide = |dtype: DType| dtype.bytes() >= 4;
        let (is_float, is_integer) =
            (is_wide(dtype) && dtype.is_float(), is_wide(dtype) && dtype.is_integer());
        let is_bits = is_integer || dtype == DType::Bool;
        let is_unsigned_word = [DType::U32, DType::U64].map(Type::scalar).contains(&ty);
        let holds = match instruction {
            Instruction::Constant(constant) => constant.dtype() == dtype,
            Instruction::Argument(number) => *number < self.kernel.scalars && ty == Type::scalar(DType::I64),
            Instruction::Workgroup(axis) => *axis < 1 + usize::from(is_gpu) && ty == Type::scalar(DType::I64),
            Instruction::Lane => is_gpu && ty == Type::scalar(DType::I32),
            Instruction::Unary(op, _) => {
                all(ty)
                    && match op {
                        Unary::Neg => is_float || is_integer,
                        Unary::Not => is_bits,
                        Unary::CountOnes => is_gpu && is_integer,
                        Unary::Abs
                        | Unary::Floor
                        | Unary::Ceil
                        | Unary::Trunc
                        | Unary::Round
                        | Unary::Sqrt => is_float,
                        Unary::HardwareExp2
                        | Unary::HardwareLog2
                        | Unary::HardwareReciprocal
                        | Unary::HardwareRsqrt => is_gpu && dtype == DType::F32,
                    }
            }
            Instruction::Binary(op, ..) => {
                all(ty)
                    && match op {
                        Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Min | Binary::Max => {
                            is_wide(dtype)
                        }
                        Binary::Rem | Binary::ShiftLeft | Binary::ShiftRight => is_integer,
                        Binary::And | Binary::Or | Binary::Xor => is_bits,
                        Binary::CopySign => is_float,
                        Binary::MaxNumber => is_float && is_gpu,
                    }
            }
            Instruction::MultiplyAdd(..) => all(ty) && is_float,
            Instruction::Compare(..) => {
                all(operands[0]) && is_wide(operands[0].dtype) && operands[0].with_dtype(DType::Bool) == ty
            }
            Instruction::Select(..) => operands == [ty.with_dtype(DType::Bool), ty, ty],
            Instruction::Convert(_) => {
                let pair = [operands[0].dtype, dtype];
                let is_half_and_f32 =
                    pair.contains(&DType::F32) && pair.iter().all(|dtype| dtype.widened() == DType::F32);
                let exists = pair.iter().all(|dtype| dtype.is_integer()) || pair.into_iter().all(is_wide);
                operands[0].width == ty.width && (exists || (is_gpu && is_half_and_f32))
            }
            Instruction::Bitcast(_) => {
                let from = operands[0];
                (is_gpu || from.width == ty.width)
                    && from.bytes() == ty.bytes()
                    && ![from.dtype, dtype].contains(&DType::Bool)
            }
            Instruction::Splat(_) => all(Type::scalar(dtype)) && ty.width > 1,
            Instruction::Build(_) => all(Type::scalar(dtype)) && ty.width > 1 && operands.len() == ty.width,
            Instruction::Extract(_, element) => {
                ty == Type::scalar(operands[0].dtype) && operands[0].width > 1 && *element < operands[0].width
            }
            Instruction::Load(address) => self.accepts_access(address, ty),
            Instruction::ShuffleXor(_, mask) => {
                all(ty) && ty.width == 1 && is_wide(dtype) && (1..self.target.wave_width).contains(mask)
            }
            Instruction::Shuffle(..) => {
                is_gpu && operands == [ty, Type::scalar(DType::U32)] && ty.width == 1 && is_wide(dtype)
            }
            Instruction::Ballot(_) => {
                let has_a_bit_for_each_lane = 8 * ty.bytes() == self.target.wave_width as usize;
                all(Type::scalar(DType::Bool)) && is_unsigned_word && has_a_bit_for_each_lane
            }
            Instruction::Atomic(_, address, _) => {
                is_gpu && is_unsigned_word && operands[1] == ty && self.accepts_store(address, ty)
            }
            Instruction::AddProducts(factors, _) => Multiplier::adding_to(ty.width, self.target, *factors)
                .is_some_and(|multiplier| {
                    let words = Type { dtype: DType::U32, width: multiplier.words };
                    let width = if ty.width == 1 { 1 } else { 256 / self.target.wave_width as usize };
                    operands == [words, words, ty] && ty == Type { dtype: factors.widened(), width }
                }),
            Instruction::BufferLoad { buffer, .. } => {
                self.target.has_buffer_loads()
                    && self.kernel.buffers.get(*buffer).is_some_and(|buffer| !buffer.is_written)
                    && all(Type::scalar(DType::U32))
                    && matches!((dtype, ty.width), (DType::U8 | DType::U16, 1) | (DType::U32, ..=4))
            }
            Instruction::LoadMatrices { address, .. } => {
                self.target.matrix == Some(Matrix::Mma)
                    && matches!(address.memory, Memory::Shared(_))
                    && self.accepts_aligned(address, CELL_BYTES)
                    && ty == Type { dtype: DType::U32, width: 4 }
            }
        };
        holds && ty.width.is_power_of_two() && ty.width <= MAX_WIDTH
    }
}
