//! A kernel's signature and statements in; a function of basic blocks out.

use inkwell::attributes::AttributeLoc;
use inkwell::basic_block::BasicBlock;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::PhiValue;
use inkwell::{AddressSpace, IntPredicate};

use super::emitter::{Emitted, Emitter, Known, Llvm};
use super::memory::GLOBAL_SPACE;
use crate::kernel::{Carried, Instruction, Merged, Statement, Value};

impl<'a, 'c> Emitter<'a, 'c> {
    /// Adds the kernel to the module.
    pub fn function(mut self) -> Emitted<()> {
        let kernel = self.kernel;
        let pointer = self.context.ptr_type(AddressSpace::from(GLOBAL_SPACE));
        let mut parameters: Vec<BasicMetadataTypeEnum> = vec![pointer.into(); kernel.buffers.len()];
        parameters.resize(parameters.len() + kernel.scalars, self.context.i64_type().into());
        let function = self.module.add_function(
            &kernel.name,
            self.context.void_type().fn_type(&parameters, false),
            None,
        );
        for attribute in ["convergent", "mustprogress", "nounwind", "norecurse"] {
            function.add_attribute(AttributeLoc::Function, self.attribute(attribute));
        }
        for (number, buffer) in (0..).zip(&kernel.buffers) {
            // Buffers that are only read may overlap: `noalias` speaks of written memory alone.
            if !kernel.overlapping.contains(&(number as usize)) {
                function.add_attribute(AttributeLoc::Param(number), self.attribute("noalias"));
            }
            if !buffer.is_written {
                function.add_attribute(AttributeLoc::Param(number), self.attribute("readonly"));
            }
        }
        self.mark_as_kernel(function);
        self.arguments = function.get_params();
        self.declare_shared_arrays();
        self.builder.position_at_end(self.context.append_basic_block(function, ""));
        self.statements(&kernel.body)?;
        self.builder.build_return(None).map(drop)
    }

    fn statements(&mut self, statements: &'a [Statement]) -> Emitted<()> {
        statements.iter().try_for_each(|statement| match statement {
            Statement::Define(value, instruction) => {
                let llvm = self.instruction(self.kernel.type_of(*value), instruction)?;
                let is_uniform = !matches!(instruction, Instruction::Lane | Instruction::Atomic(..))
                    && instruction.operands().iter().all(|&operand| self.known(operand).is_uniform);
                self.bind(*value, Known { llvm, instruction: Some(instruction), is_uniform });
                Ok(())
            }
            Statement::Store(address, value) => self.store(address, *value),
            Statement::Barrier => self.barrier(),
            Statement::Boundary => self.boundary(),
            Statement::Copy { to, from, bytes, is_present, is_cached } => {
                self.copy([to, from], *bytes, *is_present, *is_cached)
            }
            Statement::AwaitCopies(pending) => self.await_copies(*pending),
            Statement::If { condition, body, merged } => self.branch(*condition, body, merged),
            Statement::Loop { counter, count, body, carried } => self.repeat(*counter, *count, body, carried),
        })
    }

    fn branch(&mut self, condition: Value, body: &'a [Statement], merged: &[Merged]) -> Emitted<()> {
        let (before, _, after) = self.enter_if(self.get(condition))?;
        self.statements(body)?;
        let last = self.current_block();
        self.builder.build_unconditional_branch(after)?;
        self.builder.position_at_end(after);
        for merged in merged {
            self.phi(merged.result, self.get(merged.otherwise), before, false)?
                .add_incoming(&[(&self.get(merged.then), last)]);
        }
        Ok(())
    }

    /// The test is made once before the loop and then at its foot, which is the form that LLVM optimises.
    fn repeat(
        &mut self,
        counter: Value,
        count: Value,
        body: &'a [Statement],
        carried: &[Carried],
    ) -> Emitted<()> {
        let count = self.get(count).into_int_value();
        let zero = count.get_type().const_zero();
        let has_rounds = self.builder.build_int_compare(IntPredicate::SGT, count, zero, "")?;
        let (before, first, after) = self.enter_if(has_rounds.into())?;
        let round = self.phi(counter, zero.into(), before, true)?;
        let current =
            carried.iter().map(|carried| self.phi(carried.current, self.get(carried.initial), before, false));
        let current: Vec<PhiValue> = current.collect::<Emitted<_>>()?;
        self.statements(body)?;

        let last = self.current_block();
        let one = count.get_type().const_int(1, false);
        let next_round = self.builder.build_int_nsw_add(self.get(counter).into_int_value(), one, "")?;
        round.add_incoming(&[(&next_round, last)]);
        let has_more = self.builder.build_int_compare(IntPredicate::SLT, next_round, count, "")?;
        self.builder.build_conditional_branch(has_more, first, after)?;
        self.builder.position_at_end(after);
        for (carried, current) in carried.iter().zip(current) {
            let next = self.get(carried.next);
            current.add_incoming(&[(&next, last)]);
            self.phi(carried.result, self.get(carried.initial), before, false)?
                .add_incoming(&[(&next, last)]);
        }
        Ok(())
    }

    /// Goes on in a new block that runs if `condition` holds. Gives the blocks before, at and after it.
    fn enter_if(&self, condition: Llvm<'c>) -> Emitted<(BasicBlock<'c>, BasicBlock<'c>, BasicBlock<'c>)> {
        let before = self.current_block();
        let body = self.context.insert_basic_block_after(before, "");
        let after = self.context.insert_basic_block_after(body, "");
        self.builder.build_conditional_branch(condition.into_int_value(), body, after)?;
        self.builder.position_at_end(body);
        Ok((before, body, after))
    }

    /// Defines `value` as a phi that is `incoming` on the way from `block`.
    fn phi(
        &mut self,
        value: Value,
        incoming: Llvm<'c>,
        block: BasicBlock<'c>,
        is_uniform: bool,
    ) -> Emitted<PhiValue<'c>> {
        let phi = self.builder.build_phi(incoming.get_type(), "")?;
        phi.add_incoming(&[(&incoming, block)]);
        self.bind(value, Known { llvm: phi.as_basic_value(), instruction: None, is_uniform });
        Ok(phi)
    }

    fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the builder is in the function")
    }
}
