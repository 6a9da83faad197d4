//! The state of one kernel's translation, and the few forms of LLVM IR that the rest is written in.

use inkwell::attributes::Attribute;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, InstructionValue,
    MetadataValue, PointerValue,
};
use wavefuse_ir::{DType, Scalar, Target};

use crate::kernel::{Instruction, Kernel, Type, Value};

/// A value of LLVM's.
pub type Llvm<'c> = BasicValueEnum<'c>;
pub type Emitted<T> = Result<T, BuilderError>;

/// What is known of a kernel's value once it is emitted.
#[derive(Clone, Copy)]
pub struct Known<'a, 'c> {
    pub llvm: Llvm<'c>,
    /// None for what a loop or branch gave.
    pub instruction: Option<&'a Instruction>,
    /// Whether it is plainly the same in every lane. This guides the form of addresses, never their value.
    pub is_uniform: bool,
}

pub struct Emitter<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub builder: Builder<'c>,
    pub target: &'static Target,
    pub kernel: &'a Kernel,
    /// The buffers, then the scalars.
    pub arguments: Vec<Llvm<'c>>,
    pub shared: Vec<PointerValue<'c>>,
    values: Vec<Option<Known<'a, 'c>>>,
}

impl<'a, 'c> Emitter<'a, 'c> {
    pub fn new(
        context: &'c Context,
        module: &'a Module<'c>,
        target: &'static Target,
        kernel: &'a Kernel,
    ) -> Self {
        let (builder, values) = (context.create_builder(), vec![None; kernel.types.len()]);
        Self { context, module, builder, target, kernel, arguments: Vec::new(), shared: Vec::new(), values }
    }

    pub fn bind(&mut self, value: Value, known: Known<'a, 'c>) {
        self.values[value.0] = Some(known);
    }

    pub fn known(&self, value: Value) -> Known<'a, 'c> {
        self.values[value.0].expect("a verified kernel defines a value before it uses it")
    }

    pub fn get(&self, value: Value) -> Llvm<'c> {
        self.known(value).llvm
    }

    /// f16 and bf16 are held as their bits, since they are only moved and converted.
    pub fn llvm_type(&self, ty: Type) -> BasicTypeEnum<'c> {
        let element = match (ty.dtype, ty.dtype.bytes()) {
            (DType::Bool, _) => self.context.bool_type().into(),
            (DType::F32, _) => self.context.f32_type().into(),
            (DType::F64, _) => self.context.f64_type().into(),
            (_, 1) => self.context.i8_type().into(),
            (_, 2) => self.context.i16_type().into(),
            (_, 4) => self.context.i32_type().into(),
            _ => self.context.i64_type().into(),
        };
        vector_of(element, ty.width)
    }

    pub fn constant(&self, scalar: Scalar, width: usize) -> Emitted<Llvm<'c>> {
        let bits = match self.llvm_type(Type::scalar(scalar.dtype())) {
            BasicTypeEnum::IntType(integer) => integer,
            _ if scalar.dtype() == DType::F32 => self.context.i32_type(),
            _ => self.context.i64_type(),
        };
        let element = bits.const_int(scalar.bits(), false);
        let value: Llvm =
            if width == 1 { element.into() } else { VectorType::const_vector(&vec![element; width]).into() };
        self.bitcast(value, Type { dtype: scalar.dtype(), width })
    }

    pub fn word(&self, value: u32) -> Llvm<'c> {
        self.context.i32_type().const_int(value.into(), false).into()
    }

    pub fn flag(&self, value: bool) -> Llvm<'c> {
        self.context.bool_type().const_int(value.into(), false).into()
    }

    pub fn binop(&self, opcode: InstructionOpcode, a: Llvm<'c>, b: Llvm<'c>) -> Emitted<Llvm<'c>> {
        self.builder.build_binop(opcode, a, b, "")
    }

    /// A cast to the type that the value already has is no instruction.
    pub fn cast(&self, opcode: InstructionOpcode, value: Llvm<'c>, to: Type) -> Emitted<Llvm<'c>> {
        self.builder.build_cast(opcode, value, self.llvm_type(to), "")
    }

    pub fn bitcast(&self, value: Llvm<'c>, to: Type) -> Emitted<Llvm<'c>> {
        self.cast(InstructionOpcode::BitCast, value, to)
    }

    /// A vector of these scalars; the scalar itself if there is one.
    pub fn assemble(&self, elements: &[Llvm<'c>]) -> Emitted<Llvm<'c>> {
        let BasicTypeEnum::VectorType(ty) = vector_of(elements[0].get_type(), elements.len()) else {
            return Ok(elements[0]);
        };
        let insert = |vector, (position, &element)| {
            self.builder.build_insert_element(vector, element, self.word(position).into_int_value(), "")
        };
        Ok((0..).zip(elements).try_fold(ty.get_poison(), insert)?.into())
    }

    pub fn extract(&self, vector: Llvm<'c>, position: u32) -> Emitted<Llvm<'c>> {
        self.builder.build_extract_element(
            vector.into_vector_value(),
            self.word(position).into_int_value(),
            "",
        )
    }

    /// The scalars of a vector, or the scalar itself.
    pub fn elements(&self, value: Llvm<'c>) -> Emitted<Vec<Llvm<'c>>> {
        match value.get_type() {
            BasicTypeEnum::VectorType(ty) => {
                (0..ty.get_size()).map(|position| self.extract(value, position)).collect()
            }
            _ => Ok(vec![value]),
        }
    }

    /// Applies a function of scalars to each element.
    pub fn each(
        &self,
        value: Llvm<'c>,
        function: impl Fn(Llvm<'c>) -> Emitted<Llvm<'c>>,
    ) -> Emitted<Llvm<'c>> {
        self.assemble(&self.elements(value)?.into_iter().map(function).collect::<Emitted<Vec<_>>>()?)
    }

    /// Declares an intrinsic, for which `overloads` are the types that its name leaves open.
    pub fn intrinsic(&self, name: &str, overloads: &[BasicTypeEnum<'c>]) -> FunctionValue<'c> {
        Intrinsic::find(name)
            .and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads))
            .unwrap_or_else(|| panic!("LLVM 22 has the intrinsic {name}"))
    }

    /// Calls an intrinsic that gives a value.
    pub fn evaluate(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[Llvm<'c>],
    ) -> Emitted<Llvm<'c>> {
        let arguments: Vec<BasicMetadataValueEnum> =
            arguments.iter().map(|&argument| argument.into()).collect();
        let call = self.builder.build_call(self.intrinsic(name, overloads), &arguments, "")?;
        Ok(call.try_as_basic_value().unwrap_basic())
    }

    /// Calls an intrinsic that is overloaded on the type of its first argument.
    pub fn apply(&self, name: &str, arguments: &[Llvm<'c>]) -> Emitted<Llvm<'c>> {
        self.evaluate(name, &[arguments[0].get_type()], arguments)
    }

    /// A metadata node of 32-bit numbers.
    pub fn numbers(&self, numbers: &[u32]) -> MetadataValue<'c> {
        self.context
            .metadata_node(&numbers.iter().map(|&number| self.word(number).into()).collect::<Vec<_>>())
    }

    pub fn annotate(&self, result: Llvm<'c>, kind: &str, node: MetadataValue<'c>) {
        let instruction = result.as_instruction_value().expect("only instructions are annotated");
        instruction.set_metadata(node, self.context.get_kind_id(kind)).expect("the metadata is a node");
    }

    /// An attribute with no value, or with the value 0.
    pub fn attribute(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }
}

/// `width` elements, which is a scalar if there is one.
pub fn vector_of(element: BasicTypeEnum<'_>, width: usize) -> BasicTypeEnum<'_> {
    match element {
        _ if width == 1 => element,
        BasicTypeEnum::FloatType(float) => float.vec_type(width as u32).as_basic_type_enum(),
        _ => element.into_int_type().vec_type(width as u32).as_basic_type_enum(),
    }
}

pub fn operand(instruction: InstructionValue<'_>, number: u32) -> Option<BasicValueEnum<'_>> {
    instruction.get_operand(number)?.value()
}
