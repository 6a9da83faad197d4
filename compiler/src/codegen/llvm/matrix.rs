//! Matrix and dot instructions, and each vendor's ways to bring them their operands.

use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicMetadataValueEnum, FunctionValue};
use wavefuse_ir::DType;
use wavefuse_ir::target::Matrix;

use super::emitter::{Emitted, Emitter, Llvm, vector_of};
use crate::kernel::{Address, CELL_BYTES, Multiplier, Type, Value};

impl<'c> Emitter<'_, 'c> {
    /// See [`Instruction::AddProducts`](crate::kernel::Instruction::AddProducts).
    pub fn add_products(
        &self,
        dtype: DType,
        [left, right, sums]: [Llvm<'c>; 3],
        ty: Type,
    ) -> Emitted<Llvm<'c>> {
        let Multiplier { words, intrinsic } =
            Multiplier::adding_to(ty.width, self.target, dtype).expect("it was verified");
        let (zero, yes, no) = (self.word(0), self.flag(true), self.flag(false));
        // AMD's instructions give a lane one column, so they compute the transpose.
        match self.target.matrix.filter(|_| ty.width > 1) {
            None => self.call(self.intrinsic(intrinsic, &[]), &[left, right, sums, no]),
            Some(Matrix::Mfma { .. }) => {
                self.call(self.intrinsic(intrinsic, &[]), &[right, left, sums, zero, zero, zero])
            }
            Some(Matrix::Wmma | Matrix::WmmaReplicated) => {
                let operand = match dtype {
                    DType::F16 => vector_of(self.context.f16_type().into(), 2 * words),
                    DType::BF16 => vector_of(self.context.i16_type().into(), 2 * words),
                    _ => left.get_type(),
                };
                let function = self.intrinsic(intrinsic, &[sums.get_type(), operand]);
                match dtype {
                    DType::I8 => self.call(function, &[yes, right, yes, left, sums, no]),
                    _ => self.call(function, &[right, left, sums]),
                }
            }
            Some(Matrix::Mma) => {
                let (left, right, sums) = (self.elements(left)?, self.elements(right)?, self.elements(sums)?);
                let mut results = Vec::new();
                for (right, sums) in right.chunks(2).zip(sums.chunks(4)) {
                    let half = self.call(self.intrinsic(intrinsic, &[]), &[&left, right, sums].concat())?;
                    results.extend(self.fields(half)?);
                }
                self.assemble(&results)
            }
        }
    }

    /// See [`Instruction::LoadMatrices`](crate::kernel::Instruction::LoadMatrices).
    pub fn load_matrices(&self, address: &Address, is_transposed: bool) -> Emitted<Llvm<'c>> {
        let pointer = self.pointer(address)?;
        let name = format!(
            "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16",
            if is_transposed { ".trans" } else { "" }
        );
        let matrices = self.evaluate(&name, &[pointer.get_type().as_basic_type_enum()], &[pointer.into()])?;
        self.assemble(&self.fields(matrices)?)
    }

    /// See [`Statement::Copy`](crate::kernel::Statement::Copy).
    pub fn copy(
        &self,
        [to, from]: [&Address; 2],
        bytes: usize,
        is_present: Option<Value>,
        is_cached: bool,
    ) -> Emitted<()> {
        // Only whole cells can bypass the first-level cache.
        let level = if bytes == CELL_BYTES && !is_cached { "cg" } else { "ca" };
        let mut name = format!("llvm.nvvm.cp.async.{level}.shared.global.{bytes}");
        let mut arguments: Vec<BasicMetadataValueEnum> =
            vec![self.pointer(to)?.into(), self.pointer(from)?.into()];
        if let Some(is_present) = is_present {
            let (condition, all) = (self.get(is_present).into_int_value(), self.word(bytes as u32));
            arguments.push(self.builder.build_select(condition, all, self.word(0), "")?.into());
            name += ".s";
        }
        self.builder.build_call(self.intrinsic(&name, &[]), &arguments, "").map(drop)
    }

    /// See [`Statement::AwaitCopies`](crate::kernel::Statement::AwaitCopies).
    pub fn await_copies(&self, pending: u32) -> Emitted<()> {
        self.builder.build_call(self.intrinsic("llvm.nvvm.cp.async.commit.group", &[]), &[], "")?;
        let wait = self.intrinsic("llvm.nvvm.cp.async.wait.group", &[]);
        self.builder.build_call(wait, &[self.word(pending).into()], "").map(drop)
    }

    /// Calls a function with the bits of the arguments, in the types that it takes.
    fn call(&self, function: FunctionValue<'c>, arguments: &[Llvm<'c>]) -> Emitted<Llvm<'c>> {
        let typed = arguments.iter().zip(function.get_type().get_param_types()).map(|(&argument, ty)| {
            let ty = BasicTypeEnum::try_from(ty).expect("the intrinsic takes no metadata");
            self.builder.build_bit_cast(argument, ty, "").map(BasicMetadataValueEnum::from)
        });
        let call = self.builder.build_call(function, &typed.collect::<Emitted<Vec<_>>>()?, "")?;
        Ok(call.try_as_basic_value().unwrap_basic())
    }

    pub fn fields(&self, record: Llvm<'c>) -> Emitted<Vec<Llvm<'c>>> {
        let record = record.into_struct_value();
        (0..record.get_type().count_fields())
            .map(|field| self.builder.build_extract_value(record, field, ""))
            .collect()
    }
}
