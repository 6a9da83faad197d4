//! Writes kernels. An instruction that is already visible is not written again, and a scalar operand
//! beside a vector is repeated to its width.

mod blocks;
mod shared;

use blocks::Block;
pub use blocks::OpenLoop;
use rustc_hash::FxHashMap;
use wavefuse_ir::{DType, Scalar, Target};

use super::{
    Address, Atomic, Binary, BufferArgument, Comparison, Instruction, Kernel, Memory, Statement, Type, Unary,
    Value,
};

/// A kernel under construction.
#[derive(Debug)]
pub struct KernelBuilder {
    target: &'static Target,
    kernel: Kernel,
    open: Vec<Block>,
    blocks_opened: usize,
    open_loops: usize,
    /// Where the next shared array starts.
    shared_end: usize,
    /// For each value: the depth and number of its block.
    homes: Vec<(usize, usize)>,
    definitions: FxHashMap<Value, Instruction>,
    known: FxHashMap<(Type, Instruction), Value>,
    /// For a widened value and a type that holds it exactly: the value in that type.
    pub(crate) narrowed: FxHashMap<(Value, DType), Value>,
}

impl KernelBuilder {
    /// An empty kernel.
    pub fn new(target: &'static Target, workgroup_size: u32, buffers: Vec<BufferArgument>) -> Self {
        Self {
            target,
            kernel: Kernel { buffers, workgroup_size, ..Kernel::default() },
            open: vec![Block::default()],
            blocks_opened: 0,
            open_loops: 0,
            shared_end: 0,
            homes: Vec::new(),
            definitions: FxHashMap::default(),
            known: FxHashMap::default(),
            narrowed: FxHashMap::default(),
        }
    }

    /// What the kernel is for.
    pub fn target(&self) -> &'static Target {
        self.target
    }

    /// See [`Kernel::resident_workgroups`].
    pub fn expect_resident(&mut self, workgroups: u32) {
        self.kernel.resident_workgroups = workgroups;
    }

    /// See [`Kernel::streamed`].
    pub fn stream(&mut self, buffer: usize) {
        if !self.is_streamed(buffer) {
            self.kernel.streamed.push(buffer);
        }
    }

    /// Whether [`Self::stream`] was called for a buffer.
    pub fn is_streamed(&self, buffer: usize) -> bool {
        self.kernel.streamed.contains(&buffer)
    }

    /// The finished kernel, less the values that nothing uses.
    pub fn finish(mut self, name: &str) -> Kernel {
        assert_eq!(self.open.len(), 1, "every block is closed");
        let mut kernel = Kernel { name: name.into(), body: self.close_block(), ..self.kernel };
        kernel.prune();
        kernel
    }

    /// The type of a value.
    pub fn type_of(&self, value: Value) -> Type {
        self.kernel.type_of(value)
    }

    /// The type of an array's elements.
    pub fn dtype_of(&self, memory: Memory) -> DType {
        self.kernel.dtype_of(memory)
    }

    /// The instruction that gave a value, unless a loop or branch did.
    pub fn definition(&self, value: Value) -> Option<&Instruction> {
        self.definitions.get(&value)
    }

    /// The constant that is in every element of a value.
    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        match self.definition(value)? {
            Instruction::Constant(constant) => Some(*constant),
            _ => None,
        }
    }

    /// Whether a value may be used here.
    pub fn is_visible(&self, value: Value) -> bool {
        let (depth, number) = self.homes[value.0];
        self.open.get(depth).is_some_and(|block| block.number == number)
    }

    /// Whether the body of a loop is being written.
    pub fn is_in_loop(&self) -> bool {
        self.open_loops > 0
    }

    fn fresh(&mut self, ty: Type) -> Value {
        let depth = self.open.len() - 1;
        self.homes.push((depth, self.open[depth].number));
        self.kernel.types.push(ty);
        Value(self.kernel.types.len() - 1)
    }

    /// Appends a statement that defines nothing.
    pub fn push(&mut self, statement: Statement) {
        self.open.last_mut().expect("the outermost block stays open").statements.push(statement);
    }

    /// The value of an instruction.
    pub fn define(&mut self, ty: Type, instruction: Instruction) -> Value {
        let key = (ty, instruction);
        if let Some(&value) = self.known.get(&key).filter(|&&value| self.is_visible(value)) {
            return value;
        }
        let value = self.fresh(ty);
        self.push(Statement::Define(value, key.1.clone()));
        self.definitions.insert(value, key.1.clone());
        let can_change = match key.1 {
            Instruction::Load(Address { memory: Memory::Buffer(buffer), .. }) => {
                self.kernel.buffers[buffer].is_written
            }
            Instruction::Load(_) | Instruction::LoadMatrices { .. } | Instruction::Atomic(..) => true,
            _ => false,
        };
        if !can_change {
            self.known.insert(key, value);
        }
        value
    }

    /// A scalar constant.
    pub fn constant(&mut self, value: Scalar) -> Value {
        self.define(Type::scalar(value.dtype()), Instruction::Constant(value))
    }

    /// A scalar constant, cast from an integer.
    pub fn integer(&mut self, dtype: DType, value: i64) -> Value {
        self.constant(Scalar::from_i128(dtype, value.into()))
    }

    /// The i64 argument of this number.
    pub fn argument(&mut self, number: usize) -> Value {
        self.kernel.scalars = self.kernel.scalars.max(number + 1);
        self.define(Type::scalar(DType::I64), Instruction::Argument(number))
    }

    /// A value that is a scalar or has the width already, as a vector of that width.
    pub fn splat(&mut self, value: Value, width: usize) -> Value {
        let ty = Type { width, ..self.type_of(value) };
        match self.as_constant(value) {
            _ if ty == self.type_of(value) => value,
            Some(constant) => self.define(ty, Instruction::Constant(constant)),
            None => self.define(ty, Instruction::Splat(value)),
        }
    }

    /// The values at the width of the widest, and the type of the last.
    fn align<const N: usize>(&mut self, values: [Value; N]) -> ([Value; N], Type) {
        let width = values.iter().map(|&value| self.type_of(value).width).fold(1, usize::max);
        let values = values.map(|value| self.splat(value, width));
        (values, self.type_of(values[N - 1]))
    }

    /// A vector of these scalars; the scalar itself if there is one.
    pub fn build(&mut self, elements: &[Value]) -> Value {
        match elements.iter().all(|&element| element == elements[0]) {
            true => self.splat(elements[0], elements.len()),
            false => self.define(
                Type { width: elements.len(), ..self.type_of(elements[0]) },
                Instruction::Build(elements.to_vec()),
            ),
        }
    }

    /// One element of a vector. A scalar stands for all of its elements.
    pub fn extract(&mut self, vector: Value, element: usize) -> Value {
        let ty = self.type_of(vector);
        match self.definition(vector) {
            _ if ty.width == 1 => vector,
            Some(&Instruction::Constant(constant)) => self.constant(constant),
            Some(Instruction::Splat(scalar)) => *scalar,
            Some(Instruction::Build(elements)) => elements[element],
            _ => self.define(Type::scalar(ty.dtype), Instruction::Extract(vector, element)),
        }
    }

    /// See [`Unary`].
    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.define(self.type_of(a), Instruction::Unary(op, a))
    }

    /// See [`Binary`].
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let ([a, b], ty) = self.align([a, b]);
        self.define(ty, Instruction::Binary(op, a, b))
    }

    /// See [`Instruction::MultiplyAdd`].
    pub fn multiply_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        let ([a, b, c], ty) = self.align([a, b, c]);
        self.define(ty, Instruction::MultiplyAdd(a, b, c))
    }

    /// See [`Comparison`].
    pub fn compare(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        let ([a, b], ty) = self.align([a, b]);
        self.define(ty.with_dtype(DType::Bool), Instruction::Compare(comparison, a, b))
    }

    /// `then` where `condition` holds, and `otherwise` elsewhere.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        let ([condition, then, otherwise], ty) = self.align([condition, then, otherwise]);
        self.define(ty, Instruction::Select(condition, then, otherwise))
    }

    /// See [`Instruction::Convert`].
    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        let ty = self.type_of(value).with_dtype(dtype);
        match self.as_constant(value) {
            _ if ty == self.type_of(value) => value,
            Some(constant) => self.define(ty, Instruction::Constant(constant.cast(dtype))),
            None => self.define(ty, Instruction::Convert(value)),
        }
    }

    /// See [`Instruction::Bitcast`].
    pub fn bitcast(&mut self, value: Value, dtype: DType) -> Value {
        let ty = Type { dtype, width: self.type_of(value).bytes() / dtype.bytes() };
        if ty == self.type_of(value) { value } else { self.define(ty, Instruction::Bitcast(value)) }
    }

    /// The elements of a vector, or the scalar itself.
    pub fn elements(&mut self, vector: Value) -> Vec<Value> {
        (0..self.type_of(vector).width).map(|element| self.extract(vector, element)).collect()
    }

    /// See [`Instruction::ShuffleXor`]; a vector goes element by element.
    pub fn shuffle_xor(&mut self, value: Value, mask: u32) -> Value {
        let elements = self.elements(value).into_iter();
        let others = Vec::from_iter(
            elements.map(|own| self.define(self.type_of(own), Instruction::ShuffleXor(own, mask))),
        );
        self.build(&others)
    }

    /// See [`Instruction::Shuffle`].
    pub fn shuffle(&mut self, value: Value, lane: Value) -> Value {
        self.define(self.type_of(value), Instruction::Shuffle(value, lane))
    }

    /// See [`Instruction::Ballot`].
    pub fn ballot(&mut self, condition: Value) -> Value {
        let dtype = if self.target.wave_width > 32 { DType::U64 } else { DType::U32 };
        self.define(Type::scalar(dtype), Instruction::Ballot(condition))
    }

    /// See [`Instruction::Atomic`].
    pub fn atomic(&mut self, op: Atomic, address: Address, operand: Value) -> Value {
        self.define(self.type_of(operand), Instruction::Atomic(op, address, operand))
    }

    /// Reads `width` elements, in the type that memory holds.
    pub fn load(&mut self, address: Address, width: usize) -> Value {
        self.define(Type { dtype: self.dtype_of(address.memory), width }, Instruction::Load(address))
    }

    /// Writes the elements of a value, which has the type that memory holds.
    pub fn store(&mut self, address: Address, value: Value) {
        self.push(Statement::Store(address, value));
    }

    /// See [`Statement::Barrier`].
    pub fn barrier(&mut self) {
        self.push(Statement::Barrier);
    }
}
