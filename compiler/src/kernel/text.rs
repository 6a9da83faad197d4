//! The text form of kernels. Values are numbered in the order in which they appear.

use std::collections::HashMap;
use std::fmt;

use wavefuse_ir::comma_separated;

use super::{Address, Instruction, Kernel, Memory, Statement, Type, Value};

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.width == 1 { write!(f, "{}", self.dtype) } else { write!(f, "{}x{}", self.dtype, self.width) }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Memory::Buffer(buffer) => write!(f, "buffer{buffer}"),
            Memory::Shared(array) => write!(f, "shared{array}"),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = self.buffers.iter().enumerate().map(|(number, buffer)| {
            format!(
                "{}: {}{}",
                Memory::Buffer(number),
                if buffer.is_written { "mut " } else { "" },
                buffer.dtype
            )
        });
        let scalars = (0..self.scalars).map(|number| format!("argument{number}"));
        writeln!(
            f,
            "kernel {}({}) lanes {} {{",
            self.name,
            comma_separated(buffers.chain(scalars)),
            self.workgroup_size
        )?;
        for (number, array) in self.shared.iter().enumerate() {
            writeln!(f, "  {}: {}[{}]", Memory::Shared(number), array.dtype, array.length)?;
        }
        Printer { kernel: self, names: HashMap::new(), count: 0, f }.block(&self.body, "  ")?;
        writeln!(f, "}}")
    }
}

struct Printer<'a, 'f> {
    kernel: &'a Kernel,
    names: HashMap<Value, String>,
    count: usize,
    f: &'a mut fmt::Formatter<'f>,
}

impl Printer<'_, '_> {
    fn name(&self, value: Value) -> &str {
        self.names.get(&value).map_or("undefined", String::as_str)
    }

    fn list(&self, values: impl IntoIterator<Item = Value>) -> String {
        comma_separated(values.into_iter().map(|value| self.name(value)))
    }

    fn declare(&mut self, value: Value) -> String {
        self.names.insert(value, format!("v{}", self.count));
        self.count += 1;
        format!("{}: {}", self.name(value), self.kernel.type_of(value))
    }

    fn address(&self, Address { memory, offset, displacement, alignment_bytes }: &Address) -> String {
        let displacement = if *displacement == 0 { String::new() } else { format!(" + {displacement}") };
        format!("{memory}[{}{displacement}] align {alignment_bytes}", self.name(*offset))
    }

    fn instruction(&self, instruction: &Instruction) -> String {
        let operands = self.list(instruction.operands());
        match instruction {
            Instruction::Constant(constant) => constant.to_string(),
            Instruction::Argument(number) => format!("argument{number}"),
            Instruction::Workgroup(axis) => format!("workgroup {axis}"),
            Instruction::Lane => "lane".into(),
            Instruction::Unary(op, _) => format!("{} {operands}", snake_case(op)),
            Instruction::Binary(op, ..) => format!("{} {operands}", snake_case(op)),
            Instruction::Compare(op, ..) => format!("{} {operands}", snake_case(op)),
            Instruction::MultiplyAdd(..) => format!("multiply_add {operands}"),
            Instruction::Select(..) => format!("select {operands}"),
            Instruction::Convert(_) => format!("convert {operands}"),
            Instruction::Bitcast(_) => format!("bitcast {operands}"),
            Instruction::Splat(_) => format!("splat {operands}"),
            Instruction::Build(_) => format!("build {operands}"),
            Instruction::Extract(_, element) => format!("{operands}[{element}]"),
            Instruction::Load(address) => format!("load {}", self.address(address)),
            Instruction::ShuffleXor(_, mask) => format!("shuffle_xor {operands}, {mask}"),
            Instruction::Shuffle(..) => format!("shuffle {operands}"),
            Instruction::Ballot(_) => format!("ballot {operands}"),
            Instruction::Atomic(op, address, operand) => {
                format!("atomic_{} {}, {}", snake_case(op), self.address(address), self.name(*operand))
            }
            Instruction::AddProducts(dtype, _) => format!("add_products {dtype} {operands}"),
            Instruction::BufferLoad { buffer, .. } => {
                format!("buffer_load {}, {operands}", Memory::Buffer(*buffer))
            }
            Instruction::LoadMatrices { address, is_transposed } => {
                format!(
                    "load_matrices {}{}",
                    self.address(address),
                    if *is_transposed { " transposed" } else { "" }
                )
            }
        }
    }

    fn block(&mut self, block: &[Statement], indent: &str) -> fmt::Result {
        let inner = format!("{indent}  ");
        for statement in block {
            let line = match statement {
                // Constants stand where they are used.
                Statement::Define(value, constant @ Instruction::Constant(_)) => {
                    self.names.insert(*value, self.instruction(constant));
                    continue;
                }
                Statement::Define(value, instruction) => {
                    format!("{} = {}", self.declare(*value), self.instruction(instruction))
                }
                Statement::Store(address, value) => {
                    format!("store {}, {}", self.address(address), self.name(*value))
                }
                Statement::Barrier => "barrier".into(),
                Statement::Boundary => "boundary".into(),
                Statement::Copy { to, from, bytes, is_present, is_cached } => {
                    let condition =
                        is_present.map(|flag| format!(" if {}", self.name(flag))).unwrap_or_default();
                    let cached = if *is_cached { " cached" } else { "" };
                    format!(
                        "copy {}, {} bytes {bytes}{cached}{condition}",
                        self.address(to),
                        self.address(from)
                    )
                }
                Statement::AwaitCopies(pending) => format!("await_copies {pending}"),
                Statement::If { condition, body, merged } => {
                    let header = format!("if {} {{", self.name(*condition));
                    writeln!(self.f, "{indent}{header}")?;
                    self.block(body, &inner)?;
                    let results = merged.iter().map(|merged| {
                        let result = self.declare(merged.result);
                        format!(
                            " {result} = {} else {};",
                            self.name(merged.then),
                            self.name(merged.otherwise)
                        )
                    });
                    format!("}}{}", results.collect::<String>())
                }
                Statement::Loop { counter, count, body, carried } => {
                    let mut header = format!("loop {} below {}", self.declare(*counter), self.list([*count]));
                    for carried in carried {
                        header +=
                            &format!(", {} = {}", self.declare(carried.current), self.name(carried.initial));
                    }
                    writeln!(self.f, "{indent}{header} {{")?;
                    self.block(body, &inner)?;
                    let results = carried.iter().map(|carried| {
                        format!(" {} = {};", self.declare(carried.result), self.name(carried.next))
                    });
                    format!("}}{}", results.collect::<String>())
                }
            };
            writeln!(self.f, "{indent}{line}")?;
        }
        Ok(())
    }
}

fn snake_case(op: &impl fmt::Debug) -> String {
    let word = |(position, letter): (usize, char)| match letter.is_ascii_uppercase() && position > 0 {
        true => format!("_{letter}"),
        false => letter.to_string(),
    };
    format!("{op:?}").char_indices().map(word).collect::<String>().to_ascii_lowercase()
}
