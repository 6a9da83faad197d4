//! The kernel IR: what one lane does, in SSA form with short vectors and structured control flow.
//!
//! It has only what every back end has as an instruction. Arithmetic is on bool and the 32- and 64-bit
//! types; narrower ones are only loaded, stored, converted and moved. A value is visible after its
//! definition, in its own block and the blocks inside that.

mod build;
mod instruction;
mod math;
mod multiplier;
mod pressure;
mod prune;
mod text;
mod verify;

pub use build::{KernelBuilder, OpenLoop};
pub use instruction::{Address, Atomic, Binary, Comparison, Instruction, Memory, Unary};
pub use multiplier::Multiplier;
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Target};

/// The most elements in a vector: as many bytes as the widest access moves.
pub const MAX_WIDTH: usize = 16;
/// A *cell* is 16 bytes of memory. It is what a lane names in an [`Instruction::LoadMatrices`], and the most that it
/// moves in a [`Statement::Copy`].
pub const CELL_BYTES: usize = 16;

/// A scalar, or a vector whose width is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub dtype: DType,
    /// The number of elements; 1 for a scalar.
    pub width: usize,
}

impl Type {
    /// A single element.
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, width: 1 }
    }

    /// As many elements, of another type.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Its size in memory.
    pub fn bytes(self) -> usize {
        self.width * self.dtype.bytes()
    }
}

/// A value's number in its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

/// A value that one round of a loop hands to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    /// Its value before the first round.
    pub initial: Value,
    /// Its name in the body.
    pub current: Value,
    /// Its value after the body.
    pub next: Value,
    /// Its name after the loop.
    pub result: Value,
}

/// A value that comes from whichever branch ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merged {
    /// Its value when the body ran.
    pub then: Value,
    /// Its value when the body did not, defined before the `If`.
    pub otherwise: Value,
    /// Its name afterwards.
    pub result: Value,
}

/// One step of a lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Statement {
    Define(Value, Instruction),
    Store(Address, Value),
    /// Waits for the whole workgroup, whose earlier writes to shared memory are then visible.
    Barrier,
    /// Asks a GPU's compiler to move no instruction past it.
    Boundary,
    /// On NVIDIA: starts to copy 4, 8 or 16 aligned bytes from a buffer to shared memory. If they are not present,
    /// nothing is read, and zeros are stored.
    Copy {
        to: Address,
        from: Address,
        bytes: usize,
        is_present: Option<Value>,
        /// Whether it goes through the first-level cache. Fewer than 16 bytes always do.
        is_cached: bool,
    },
    /// Closes the lane's current group of asynchronous copies, and waits until at most so many groups are pending.
    AwaitCopies(u32),
    /// Runs `body` if the scalar `condition` holds.
    If {
        condition: Value,
        body: Vec<Statement>,
        merged: Vec<Merged>,
    },
    /// Runs `body` with `counter` at each of `0..count`, which may be empty or negative. Both are i32 or
    /// both i64.
    Loop {
        counter: Value,
        count: Value,
        body: Vec<Statement>,
        carried: Vec<Carried>,
    },
}

/// A pointer argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferArgument {
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the kernel stores to it. A buffer that it stores to overlaps no other, but see [`Kernel::overlapping`].
    pub is_written: bool,
}

/// An array in shared memory. Two overlap only if a barrier lies between their uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedArray {
    /// The type of its elements.
    pub dtype: DType,
    /// The number of elements.
    pub length: usize,
    /// Where it starts: at a multiple of 16 bytes.
    pub start_bytes: usize,
}

/// A function that every lane of a grid runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Its symbol: ASCII letters, digits and underscores.
    pub name: String,
    /// The pointer arguments, which come first.
    pub buffers: Vec<BufferArgument>,
    /// The buffers that it reads once, whose lines the caches should drop first.
    pub streamed: Vec<usize>,
    /// The buffers of which one that is read and one that is written may be the same memory. Each element of these is
    /// stored once, after every load of it whose value is used.
    pub overlapping: Vec<usize>,
    /// How many i64 arguments follow them.
    pub scalars: usize,
    /// The arrays that each workgroup shares.
    pub shared: Vec<SharedArray>,
    /// The lanes in a workgroup. On the CPU it is 1, and there are no shuffles, barriers or shared arrays.
    pub workgroup_size: u32,
    /// How many workgroups it expects to share a compute unit, or 0. Its registers are limited to allow that
    /// many, and not to allow more.
    pub resident_workgroups: u32,
    /// The type of each value.
    pub types: Vec<Type>,
    /// What a lane does.
    pub body: Vec<Statement>,
}

impl Kernel {
    /// The type of a value.
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.0]
    }

    /// Whether nothing stores to a buffer's memory while the kernel runs.
    pub fn is_constant(&self, buffer: usize) -> bool {
        !self.buffers[buffer].is_written && !self.overlapping.contains(&buffer)
    }

    /// The shared memory that a workgroup needs.
    pub fn shared_bytes(&self) -> usize {
        self.shared
            .iter()
            .map(|array| array.start_bytes + array.length * array.dtype.bytes())
            .fold(0, usize::max)
    }

    /// The shared memory that the launch must ask for, as it is more than NVIDIA lets a kernel declare.
    pub fn launch_shared_bytes(&self, target: &Target) -> usize {
        let bytes = self.shared_bytes();
        if target.vendor == Vendor::Nvidia && bytes > 48 << 10 { bytes } else { 0 }
    }

    /// The type of an array's elements.
    pub fn dtype_of(&self, memory: Memory) -> DType {
        match memory {
            Memory::Buffer(buffer) => self.buffers[buffer].dtype,
            Memory::Shared(array) => self.shared[array].dtype,
        }
    }
}

impl Statement {
    /// The values that it reads itself, apart from what its body reads and hands on.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Statement::Define(_, instruction) => instruction.operands(),
            Statement::Store(address, value) => vec![address.offset, *value],
            Statement::Copy { to, from, is_present, .. } => {
                [to.offset, from.offset].into_iter().chain(*is_present).collect()
            }
            Statement::Barrier | Statement::Boundary | Statement::AwaitCopies(_) => Vec::new(),
            Statement::If { condition, merged, .. } => {
                merged.iter().map(|merged| merged.otherwise).chain([*condition]).collect()
            }
            Statement::Loop { count, carried, .. } => {
                carried.iter().map(|carried| carried.initial).chain([*count]).collect()
            }
        }
    }
}
