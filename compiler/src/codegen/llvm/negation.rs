//! Keeps integer negations from NVIDIA's assembler, which runs in the driver.
//!
//! It folds a negation into the minimum, maximum or sign extension that uses it, and then drops it or does
//! it at the wrong width (pytorch/pytorch issue 190973, llvm/llvm-project issue 160482). LLVM makes negations
//! out of other arithmetic too, so this runs after its passes.

use inkwell::builder::BuilderError;
use inkwell::module::Module;
use inkwell::values::{BasicValueEnum, InstructionOpcode};

/// Turns each `0 - x` into `z - x`, where `z` is the workgroup's position along the third axis. Grids have
/// two axes, so that is 0, but the assembler cannot know.
pub fn hide(module: &Module<'_>) -> Result<(), BuilderError> {
    const POSITION: &str = "llvm.nvvm.read.ptx.sreg.ctaid.z";
    let context = module.get_context();
    let builder = context.create_builder();
    let blocks: Vec<_> = module.get_functions().flat_map(|function| function.get_basic_blocks()).collect();
    for instruction in blocks.iter().flat_map(|block| block.get_instructions()) {
        if instruction.get_opcode() != InstructionOpcode::Sub {
            continue;
        }
        let minuend = instruction.get_operand(0).and_then(|operand| operand.value());
        let Some(BasicValueEnum::IntValue(minuend)) = minuend else { continue };
        if minuend.get_zero_extended_constant() == Some(0) {
            let declare = || module.add_function(POSITION, context.i32_type().fn_type(&[], false), None);
            builder.position_before(&instruction);
            let position =
                builder.build_call(module.get_function(POSITION).unwrap_or_else(declare), &[], "")?;
            let zero = position.try_as_basic_value().unwrap_basic().into_int_value();
            instruction.set_operand(0, builder.build_int_cast(zero, minuend.get_type(), "")?);
        }
    }
    Ok(())
}
