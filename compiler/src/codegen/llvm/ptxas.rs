//! Keeps from NVIDIA's assembler, which runs in the driver, the constants that it folds wrongly.
//!
//! - It folds an integer negation into the minimum, maximum or sign extension that uses it, and then drops it
//!   or does it at the wrong width (pytorch/pytorch issue 190973, llvm/llvm-project issue 160482).
//! - It takes a choice between ±1 and -0 in f32 for a cast of the condition, which gives +0 (up to 13.4 at least).
//!
//! LLVM makes both out of other arithmetic too, so this runs after its passes.

use inkwell::builder::{Builder, BuilderError};
use inkwell::module::Module;
use inkwell::values::{BasicValueEnum, InstructionOpcode, InstructionValue, IntValue};

use super::emitter::operand;

/// Replaces the 0 of each `0 - x`, and the -0 of each such choice, by the same value worked out at run time.
pub fn hide_constants(module: &Module<'_>) -> Result<(), BuilderError> {
    let builder = module.get_context().create_builder();
    for function in Vec::from_iter(module.get_functions()) {
        let blocks = function.get_basic_blocks();
        for instruction in blocks.iter().flat_map(|block| block.get_instructions()) {
            match instruction.get_opcode() {
                InstructionOpcode::Sub => hide_negation(module, &builder, instruction)?,
                InstructionOpcode::Select | InstructionOpcode::Phi => {
                    // Nothing may stand before a phi in its own block.
                    builder.position_before(&blocks[0].get_first_instruction().expect("a block has an end"));
                    hide_negative_zeros(module, &builder, instruction)?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn hide_negation<'a>(
    module: &Module<'a>,
    builder: &Builder<'a>,
    difference: InstructionValue<'a>,
) -> Result<(), BuilderError> {
    if let Some(BasicValueEnum::IntValue(minuend)) = operand(difference, 0)
        && minuend.get_zero_extended_constant() == Some(0)
    {
        builder.position_before(&difference);
        difference.set_operand(0, builder.build_int_cast(zero(module, builder)?, minuend.get_type(), "")?);
    }
    Ok(())
}

fn hide_negative_zeros<'a>(
    module: &Module<'a>,
    builder: &Builder<'a>,
    choice: InstructionValue<'a>,
) -> Result<(), BuilderError> {
    let float = module.get_context().f32_type();
    let numbers = 0..choice.get_num_operands();
    let is = |number, value| operand(choice, number) == Some(float.const_float(value).into());
    if numbers.clone().any(|number| is(number, 1.0) || is(number, -1.0)) {
        for number in numbers.filter(|&number| is(number, -0.0)) {
            let zero = zero(module, builder)?;
            let bits = builder.build_or(zero, zero.get_type().const_int(1 << 31, false), "")?;
            choice.set_operand(number, builder.build_bit_cast(bits, float, "")?);
        }
    }
    Ok(())
}

/// The workgroup's position along the third axis. Grids have two axes, but the assembler cannot know.
fn zero<'a>(module: &Module<'a>, builder: &Builder<'a>) -> Result<IntValue<'a>, BuilderError> {
    const POSITION: &str = "llvm.nvvm.read.ptx.sreg.ctaid.z";
    let declare = || module.add_function(POSITION, module.get_context().i32_type().fn_type(&[], false), None);
    let position = builder.build_call(module.get_function(POSITION).unwrap_or_else(declare), &[], "")?;
    Ok(position.try_as_basic_value().unwrap_basic().into_int_value())
}
