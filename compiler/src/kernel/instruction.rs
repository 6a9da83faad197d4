//! The instructions of the kernel IR, each of which gives one value, with their operators and addresses.

use wavefuse_ir::{DType, Scalar};

use super::Value;

/// An operator whose result has its operand's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "operators without a note are the usual ones")]
pub enum Unary {
    Neg,
    /// Of a float.
    Abs,
    Not,
    Floor,
    Ceil,
    Trunc,
    /// Halves go to the even neighbour.
    Round,
    /// Correctly rounded.
    Sqrt,
    /// On a GPU: how many bits of an integer are set.
    CountOnes,
    /// A GPU's own 2^x of an f32. This and the three below are good to an ULP or two, and may take a
    /// subnormal operand or result as zero.
    HardwareExp2,
    HardwareLog2,
    HardwareReciprocal,
    HardwareRsqrt,
}

/// An operator on two values of one type. Integers wrap; floats are correctly rounded and never fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "operators without a note are the usual ones")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are cut towards zero. Their divisor is never 0, and the quotient never overflows.
    Div,
    /// Of integers, with the limits of `Div`.
    Rem,
    /// NaN if either side is; `-0` is below `+0`.
    Min,
    /// NaN if either side is; `-0` is below `+0`.
    Max,
    /// Of floats on a GPU: the other side if one is NaN, and either of two zeros.
    MaxNumber,
    And,
    Or,
    Xor,
    /// The count is below the type's width, here and for `ShiftRight`.
    ShiftLeft,
    /// Keeps the sign of a signed type.
    ShiftRight,
    CopySign,
}

/// A comparison of two numbers of one type. Only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

/// How an [`Instruction::Atomic`] combines an unsigned integer in memory with its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// The sum, which wraps.
    Add,
    /// The greater of the two.
    Max,
    /// The operand.
    Exchange,
}

/// An array that a kernel can address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The buffer argument of this number.
    Buffer(usize),
    /// The workgroup's shared array of this number.
    Shared(usize),
}

/// Where consecutive elements start. A bool in memory is a byte: stored as 0 or 1, true unless 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The array, whose element type the access has.
    pub memory: Memory,
    /// Elements from its start: an i32, u32 or i64 scalar, which is extended before anything is added.
    pub offset: Value,
    /// Further elements.
    pub displacement: i64,
    /// A power of two that the address is a multiple of.
    pub alignment_bytes: usize,
}

/// Something that gives a value. Operands have the result's width, except where a note says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the operator types explain the rest")]
pub enum Instruction {
    /// The same in every element.
    Constant(Scalar),
    /// The i64 argument of this number, counted after the buffers.
    Argument(usize),
    /// The workgroup's position along x (0) or y (1), as an i64.
    Workgroup(usize),
    /// The lane's position in its workgroup, as an i32.
    Lane,
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// `a * b + c` of floats, rounded once; twice on a CPU without the instruction.
    MultiplyAdd(Value, Value, Value),
    Compare(Comparison, Value, Value),
    Select(Value, Value, Value),
    /// As [`Scalar::cast`], between integers, between f32, f64 and the 32- and 64-bit integers, and on
    /// GPUs between f32 and f16 or bf16.
    Convert(Value),
    /// The same bits as another type of the same size, which on the CPU has the same width too.
    Bitcast(Value),
    /// A scalar in every element.
    Splat(Value),
    /// A vector of these scalars.
    Build(Vec<Value>),
    /// One element of a vector.
    Extract(Value, usize),
    Load(Address),
    /// A scalar from the lane of this wave whose position differs in the bits of the mask. The whole
    /// wave executes it.
    ShuffleXor(Value, u32),
    /// A scalar from the lane of this wave that a u32 names, modulo the wave's width. The whole wave executes it.
    Shuffle(Value, Value),
    /// A bit for each lane of the wave, set where its bool holds: a u32, or a u64 for waves of 64 lanes. The whole
    /// wave executes it.
    Ballot(Value),
    /// On a GPU: updates a u32 or u64 in one indivisible step, and gives what it was before. It orders no other
    /// access. A buffer must be scratch, as not every bus carries atomics to the host's memory.
    Atomic(Atomic, Address, Value),
    /// `left @ right + sums`, by the target's matrix instruction, or for one sum its dot instruction: a [`Multiplier`](super::Multiplier). `left` and `right` hold
    /// elements of this type, packed into u32 words; `sums` has the widened type. The whole wave executes it.
    AddProducts(DType, [Value; 3]),
    /// AMD's raw buffer load of unsigned integers, from a buffer that is only read. The operands are u32 counts of
    /// bytes: the lane's own offset, a common offset, and a range of 0 or 2^31. The last two are the same in all lanes.
    /// A lane whose own offset is not below the range gets zeros. For the others, the sum of the offsets is below it.
    BufferLoad {
        buffer: usize,
        operands: [Value; 3],
    },
    /// NVIDIA's `ldmatrix`: each lane names a cell of shared memory, as one row of four 8 by 8 matrices of
    /// 16-bit elements, and gets a u32 of each matrix. The whole wave executes it.
    LoadMatrices {
        address: Address,
        is_transposed: bool,
    },
}

impl Instruction {
    /// The values that it reads.
    pub fn operands(&self) -> Vec<Value> {
        use Instruction::*;
        match self {
            Constant(_) | Argument(_) | Workgroup(_) | Lane => Vec::new(),
            Unary(_, a) | Convert(a) | Bitcast(a) | Splat(a) | Extract(a, _) | ShuffleXor(a, _) => vec![*a],
            Ballot(a) => vec![*a],
            Binary(_, a, b) | Compare(_, a, b) | Shuffle(a, b) => vec![*a, *b],
            Atomic(_, address, operand) => vec![address.offset, *operand],
            MultiplyAdd(a, b, c) | Select(a, b, c) => vec![*a, *b, *c],
            Build(elements) => elements.clone(),
            AddProducts(_, operands) | BufferLoad { operands, .. } => operands.to_vec(),
            Load(address) | LoadMatrices { address, .. } => vec![address.offset],
        }
    }
}
