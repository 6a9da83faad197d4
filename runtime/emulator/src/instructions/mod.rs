//! Decodes a kernel's assembly, once, into instructions that are ready to execute.
//!
//! Each class of instruction has a file with its decoded form, its decoder and its execution. What
//! cannot be decoded becomes [`Instruction::Unknown`], which is a fault only if a wave reaches it.

mod access;
mod access_decoder;
mod addressing;
mod control;
mod dpp;
mod footprint;
mod issue;
mod lanes;
mod matrix;
mod matrix_layout;
mod operand;
mod scalar;
mod scalar_load;
mod vector;
mod vector_decoder;

pub use access::{Access, Memories};
pub use addressing::ADD_LANE;
pub use control::{Control, Flow};
pub use footprint::{Footprint, HALF_REGISTERS, Traffic};
pub use issue::{Issue, Unit};
pub use vector::Workspace;

use crate::Cause;
use crate::chip::{Chip, Family};
use crate::code_object::Kernel;
use crate::disassembler::{Line, disassemble};
use crate::dispatch::IMAGE_ADDRESS;
use crate::simd::Width;
use crate::syntax::{Syntax, Term, Unsupported};
use crate::wave::{Mode, register};

pub enum Instruction {
    Scalar(scalar::Scalar),
    Vector(vector::Vector),
    /// Two operations that both read before either writes: dual issue, packed math and swaps.
    VectorPair(Box<[vector::Vector; 2]>),
    Lanes(lanes::Lanes),
    Matrix(Box<matrix::Matrix>),
    ScalarLoad(scalar_load::ScalarLoad),
    Access(Access),
    Control(Control),
    Unknown(Unsupported),
}

/// A fault before its place is known.
pub struct Stop {
    /// Absent if the whole wave is at fault.
    pub lane: Option<usize>,
    pub cause: Cause,
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Stop {
        Stop { lane: None, cause }
    }
}

/// A kernel's instructions, and beside each the line that it came from and what it takes.
pub struct Program {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<Line>,
    pub footprints: Vec<Footprint>,
    pub issues: Vec<Issue>,
    /// The device address of the first instruction.
    pub address: u64,
}

impl Program {
    pub fn decode(kernel: &Kernel) -> Program {
        let (chip, descriptor) = (kernel.chip, &kernel.descriptor);
        let width = descriptor.width(chip);
        let lines = disassemble(&kernel.image[kernel.code.clone()], chip, width);
        let address = IMAGE_ADDRESS + kernel.code.start as u64;
        let (vector_registers, first_accumulator) = descriptor.vector_registers(chip);
        let mode = descriptor.mode(chip);
        let (mut instructions, mut footprints, mut issues) = (Vec::new(), Vec::new(), Vec::new());
        for line in &lines {
            let context = Context {
                chip,
                width,
                mode,
                vector_registers,
                first_accumulator,
                address,
                lines: &lines,
                line,
            };
            let instruction = context.decode().unwrap_or_else(Instruction::Unknown);
            footprints.push(Footprint::of(&context));
            issues.push(Issue::of(&context, &instruction));
            instructions.push(instruction);
        }
        Program { instructions, lines, footprints, issues, address }
    }

    /// The position of the instruction that starts at a device address.
    pub fn position(&self, address: u64) -> Option<usize> {
        position(&self.lines, address.checked_sub(self.address)? as usize)
    }
}

fn position(lines: &[Line], offset: usize) -> Option<usize> {
    lines.binary_search_by_key(&offset, |line| line.offset).ok()
}

/// What the decoders know besides the text.
struct Context<'a> {
    chip: &'a Chip,
    width: Width,
    /// The mode in which waves start.
    mode: Mode,
    vector_registers: usize,
    first_accumulator: usize,
    address: u64,
    lines: &'a [Line],
    line: &'a Line,
}

impl Context<'_> {
    fn decode(&self) -> Result<Instruction, Unsupported> {
        if let Some((first, second)) = self.line.text.split_once("::") {
            return vector_decoder::dual(self, [first, second].map(Syntax::parse));
        }
        let mut syntax = Syntax::parse(&self.line.text);
        let name = syntax.mnemonic;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        if name == ".long" {
            return Err(format!("{} has no instruction with this encoding", self.chip.isa));
        } else if control::is_hint(&self.line.text) {
            return Ok(Instruction::Control(Control::Nothing));
        }
        let instruction = if let Some(control) = Control::decode(self, &mut syntax)? {
            Instruction::Control(control)
        } else if let Some(lanes) = lanes::Lanes::decode(self, &mut syntax)? {
            Instruction::Lanes(lanes)
        } else if starts(&["s_load_"]) {
            Instruction::ScalarLoad(scalar_load::ScalarLoad::decode(self, &mut syntax)?)
        } else if starts(&["s_", "v_s_"]) {
            Instruction::Scalar(scalar::Scalar::decode(self, &mut syntax)?)
        } else if starts(&["v_mfma_", "v_wmma_"]) {
            Instruction::Matrix(Box::new(matrix::Matrix::decode(self, &mut syntax)?))
        } else if starts(&["v_"]) {
            vector_decoder::single(self, &mut syntax)?
        } else {
            Instruction::Access(Access::decode(self, &mut syntax)?)
        };
        syntax.finish().map(|()| instruction)
    }

    fn is_from(&self, family: Family) -> bool {
        self.chip.family >= family
    }

    /// The first of `count` vector registers, which the kernel's descriptor must have asked for.
    fn vector_register(&self, term: Term, count: usize) -> Result<usize, Unsupported> {
        let first = match term {
            Term::Vector { first, .. } => first,
            Term::Accumulator { first, .. } => self.first_accumulator + first,
            other => return Err(format!("expected a vector register, found {other:?}")),
        };
        if first + count > self.vector_registers {
            return Err(format!(
                "the kernel's descriptor asks for only {} vector registers",
                self.vector_registers
            ));
        }
        Ok(first)
    }
}

fn scalar_target(term: Term) -> Result<usize, Unsupported> {
    match term {
        Term::Scalar(index) => Ok(index),
        Term::Nothing => Ok(register::SINK),
        other => Err(format!("expected a scalar register, found {other:?}")),
    }
}

fn not_modelled() -> Unsupported {
    "the emulator does not model it".into()
}
