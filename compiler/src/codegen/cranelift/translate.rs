//! Walks a kernel's statements and writes the Cranelift function.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, Block, BlockArg, InstBuilder, MemFlagsData, SourceLoc, types};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FuncInstBuilder, FunctionBuilder, FunctionBuilderContext};

use super::parts::{Parts, part_count, part_type};
use crate::kernel::{Carried, Instruction, Kernel, Merged, Statement, Type, Value};

/// A function under construction.
pub(super) struct Translator<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) builder: FunctionBuilder<'a>,
    pub(super) has_fma: bool,
    /// The buffers' addresses, then the scalars.
    pub(super) arguments: Vec<ir::Value>,
    /// The registers of each value.
    pub(super) parts: Vec<Parts>,
    /// The instruction that gave each value, unless a loop or branch did.
    pub(super) definitions: Vec<Option<&'a Instruction>>,
    workgroup: ir::Value,
    statements_seen: u32,
}

pub(super) fn function(kernel: &Kernel, isa: &dyn TargetIsa, has_fma: bool) -> ir::Function {
    let mut function = ir::Function::new();
    function.signature = ir::Signature::new(isa.default_call_conv());
    function.signature.params = vec![AbiParam::new(types::I64); 3];
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    let [words, first, end] = [types::I64; 3].map(|ty| builder.append_block_param(entry, ty));
    builder.switch_to_block(entry);
    builder.set_srcloc(SourceLoc::new(0));
    let arguments = (0..kernel.buffers.len() + kernel.scalars)
        .map(|word| builder.ins().load(types::I64, MemFlagsData::trusted(), words, 8 * word as i32))
        .collect();
    let mut translator = Translator {
        kernel,
        builder,
        has_fma,
        arguments,
        parts: vec![Vec::new(); kernel.types.len()],
        definitions: vec![None; kernel.types.len()],
        workgroup: first,
        statements_seen: 0,
    };
    translator.repeat([first, end], &[], |translator, workgroup| {
        translator.workgroup = workgroup;
        translator.statements(&kernel.body);
    });
    translator.ins().return_(&[]);
    translator.builder.seal_all_blocks();
    translator.builder.finalize(isa.frontend_config());
    function
}

impl<'a> Translator<'a> {
    pub(super) fn ins(&mut self) -> FuncInstBuilder<'_, 'a> {
        self.builder.ins()
    }

    fn statements(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            // See `order`: what is cheap to fetch is best fetched when it is needed.
            use Instruction::{Constant, Load, Splat};
            self.statements_seen += 1;
            self.builder.set_srcloc(match statement {
                Statement::Define(_, Constant(_) | Load(_) | Splat(_)) => SourceLoc::default(),
                _ => SourceLoc::new(self.statements_seen),
            });
            match statement {
                Statement::Define(value, instruction) => {
                    self.parts[value.0] = self.instruction(self.kernel.type_of(*value), instruction);
                    self.definitions[value.0] = Some(instruction);
                }
                Statement::Store(address, value) => self.store(address, *value),
                Statement::If { condition, body, merged } => self.branch(*condition, body, merged),
                Statement::Loop { counter, count, body, carried } => {
                    let count = self.parts[count.0][0];
                    let zero = self.filled(self.register_type(count), 0);
                    self.repeat([zero, count], carried, |translator, round| {
                        translator.parts[counter.0] = vec![round];
                        translator.statements(body);
                    });
                }
                Statement::Barrier
                | Statement::Boundary
                | Statement::Copy { .. }
                | Statement::AwaitCopies(_) => {
                    unreachable!("the verifier allows no shared memory on the CPU")
                }
            }
        }
    }

    fn instruction(&mut self, ty: Type, instruction: &Instruction) -> Parts {
        match *instruction {
            Instruction::Constant(constant) => self.constant(constant, ty.width),
            Instruction::Argument(number) => vec![self.arguments[self.kernel.buffers.len() + number]],
            Instruction::Workgroup(_) => vec![self.workgroup],
            Instruction::Unary(op, a) => self.unary(op, a),
            Instruction::Binary(op, a, b) => self.binary(op, a, b),
            Instruction::MultiplyAdd(a, b, c) => self.multiply_add([a, b, c]),
            Instruction::Compare(comparison, a, b) => self.compare(comparison, a, b),
            Instruction::Select(condition, then, otherwise) => self.select(condition, then, otherwise),
            Instruction::Convert(value) => self.convert(value, ty),
            Instruction::Bitcast(value) => self.bitcast(value, ty),
            Instruction::Splat(scalar) => self.assemble(ty, &[self.parts[scalar.0][0]]),
            Instruction::Build(ref elements) => {
                let elements: Parts = elements.iter().map(|element| self.parts[element.0][0]).collect();
                self.assemble(ty, &elements)
            }
            Instruction::Extract(vector, position) => vec![self.element(vector, position)],
            Instruction::Load(ref address) => self.load(address, ty),
            Instruction::Lane
            | Instruction::ShuffleXor(..)
            | Instruction::Shuffle(..)
            | Instruction::Ballot(_)
            | Instruction::Atomic(..)
            | Instruction::AddProducts(..)
            | Instruction::BufferLoad { .. }
            | Instruction::LoadMatrices { .. } => {
                unreachable!("the verifier allows no lanes on the CPU")
            }
        }
    }

    /// A block whose parameters are these values.
    fn block_with(&mut self, values: impl Iterator<Item = Value>) -> Block {
        let block = self.builder.create_block();
        for value in values {
            let ty = self.kernel.type_of(value);
            self.parts[value.0] =
                (0..part_count(ty)).map(|_| self.builder.append_block_param(block, part_type(ty))).collect();
        }
        block
    }

    fn block_arguments(&self, values: impl Iterator<Item = Value>) -> Vec<BlockArg> {
        values.flat_map(|value| &self.parts[value.0]).map(|&part| part.into()).collect()
    }

    fn branch(&mut self, condition: Value, body: &'a [Statement], merged: &[Merged]) {
        let taken = self.builder.create_block();
        let after = self.block_with(merged.iter().map(|merged| merged.result));
        let otherwise = self.block_arguments(merged.iter().map(|merged| merged.otherwise));
        self.builder.ins().brif(self.parts[condition.0][0], taken, &[], after, &otherwise);
        self.builder.switch_to_block(taken);
        self.statements(body);
        let then = self.block_arguments(merged.iter().map(|merged| merged.then));
        self.ins().jump(after, &then);
        self.builder.switch_to_block(after);
    }

    /// A loop over `first..end` with its test at the bottom.
    fn repeat(
        &mut self,
        [first, end]: [ir::Value; 2],
        carried: &[Carried],
        body: impl FnOnce(&mut Self, ir::Value),
    ) {
        let head = self.block_with(carried.iter().map(|carried| carried.current));
        let round = self.builder.append_block_param(head, self.register_type(first));
        let after = self.block_with(carried.iter().map(|carried| carried.result));
        let run_round = |translator: &mut Self, round: ir::Value, value: fn(&Carried) -> Value| {
            let results = translator.block_arguments(carried.iter().map(value));
            let parameters = [&results[..], &[round.into()]].concat();
            let remains = translator.ins().icmp(IntCC::SignedLessThan, round, end);
            translator.ins().brif(remains, head, &parameters, after, &results);
        };
        run_round(self, first, |carried| carried.initial);
        self.builder.switch_to_block(head);
        body(self, round);
        self.builder.set_srcloc(SourceLoc::default());
        let next = self.ins().iadd_imm_u(round, 1);
        run_round(self, next, |carried| carried.next);
        self.builder.switch_to_block(after);
    }
}
