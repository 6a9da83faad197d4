//! Keeps from LLVM 22's AMDGPU back end the facts from which it draws wrong conclusions.
//!
//! - It divides integers that fit 24 bits by one f32 reciprocal, which can round up (llvm/llvm-project issue 201186).
//! - It packs bytes with `v_perm_b32` as if an arithmetic shift or a sign extension had brought in data.
//! - It extends the sign of a byte to 32 bits where an i16 was meant, whose upper half is to be zeros (issue 198491).
//! - It takes `x` for the constant `k` where `x < k || x > k` fails, as it does for a NaN too (issue 213029).
//!
//! LLVM makes these forms out of other arithmetic too, so this runs after its passes.

use inkwell::FloatPredicate;
use inkwell::builder::{Builder, BuilderError};
use inkwell::module::Module;
use inkwell::values::{BasicValue, BasicValueEnum, InstructionOpcode as Opcode, InstructionValue, IntValue};

use super::emitter::operand;
use super::opaque::{SCALAR, VECTOR, hidden};

/// The back end follows a byte through no more instructions than this.
const MAX_BYTE_DEPTH: u32 = 8;

/// Passes each value that would mislead it through an empty piece of assembly.
pub fn hide_values(module: &Module<'_>) -> Result<(), BuilderError> {
    let builder = module.get_context().create_builder();
    let blocks = Vec::from_iter(module.get_functions().flat_map(|function| function.get_basic_blocks()));
    let instructions = Vec::from_iter(blocks.iter().flat_map(|block| block.get_instructions()));
    for instruction in instructions {
        match instruction.get_opcode() {
            // An operand of a call may be metadata, which inkwell cannot give as a value.
            Opcode::Call => {}
            // Each of these can become a shift of an i16 by 8.
            Opcode::SExt | Opcode::AShr | Opcode::SDiv
                if instruction.get_type() == module.get_context().i16_type().into() =>
            {
                hide_result(module, &builder, instruction)?
            }
            _ => hide_operands(module, &builder, instruction)?,
        }
    }
    Ok(())
}

fn hide_result<'a>(
    module: &Module<'a>,
    builder: &Builder<'a>,
    source: InstructionValue<'a>,
) -> Result<(), BuilderError> {
    let result = IntValue::try_from(source).expect("it gives an integer");
    builder.position_before(&source.get_next_instruction().expect("a block ends with a branch"));
    let same = hidden(module, builder, result.into(), VECTOR)?.into_int_value();
    result.replace_all_uses_with(same);
    same.as_instruction().expect("it is a call").set_operand(0, result);
    Ok(())
}

fn hide_operands<'a>(
    module: &Module<'a>,
    builder: &Builder<'a>,
    user: InstructionValue<'a>,
) -> Result<(), BuilderError> {
    for number in 0..user.get_num_operands().min(2) {
        let Some(value) = operand(user, number) else { continue };
        let registers = match user.get_opcode() {
            Opcode::UDiv | Opcode::SDiv | Opcode::URem | Opcode::SRem
                if number == 1 && bits(value) >= 32 && !is_constant_or_size(value) =>
            {
                VECTOR
            }
            Opcode::Or if bits(value) >= 32 && has_sign_bytes(value, MAX_BYTE_DEPTH) => VECTOR,
            Opcode::FCmp if is_plain_number(value) => match user.get_fcmp_predicate() {
                Some(FloatPredicate::ONE | FloatPredicate::UEQ) => SCALAR,
                _ => continue,
            },
            _ => continue,
        };
        builder.position_before(&user);
        user.set_operand(number, hidden(module, builder, value, registers)?);
    }
    Ok(())
}

/// The width of an integer, and 0 for all else.
fn bits(value: BasicValueEnum<'_>) -> u32 {
    if value.is_int_value() { value.into_int_value().get_type().get_bit_width() } else { 0 }
}

fn constant(value: BasicValueEnum<'_>) -> Option<u64> {
    value.is_int_value().then(|| value.into_int_value().get_zero_extended_constant())?
}

fn is_plain_number(value: BasicValueEnum<'_>) -> bool {
    let number = value.is_float_value().then(|| value.into_float_value().get_constant()).flatten();
    number.is_some_and(|(number, _)| number.is_finite() && number != 0.0)
}

fn made_by(value: BasicValueEnum<'_>, opcode: Opcode) -> Option<InstructionValue<'_>> {
    value.as_instruction_value().filter(|instruction| instruction.get_opcode() == opcode)
}

/// A division by a constant becomes a multiply, and LLVM knows no bit of a kernel's argument. So neither kind of
/// divisor needs hiding, and both may stay in scalar registers.
fn is_constant_or_size(divisor: BasicValueEnum<'_>) -> bool {
    let whole = made_by(divisor, Opcode::Trunc).and_then(|cut| operand(cut, 0)).unwrap_or(divisor);
    whole.as_instruction_value().is_none()
}

/// Whether some byte of it may be a copy of a sign, by way of instructions that only move bytes.
fn has_sign_bytes(value: BasicValueEnum<'_>, depth: u32) -> bool {
    let Some(instruction) = value.as_instruction_value().filter(|_| depth > 0) else { return false };
    let mut operands = (0..instruction.get_num_operands()).filter_map(|number| operand(instruction, number));
    match instruction.get_opcode() {
        Opcode::AShr => operands.next_back().and_then(constant).is_some_and(|count| count % 8 == 0),
        Opcode::SExt => operands.any(|source| matches!(bits(source), 8 | 16)),
        Opcode::And | Opcode::Or | Opcode::Shl | Opcode::LShr | Opcode::ZExt | Opcode::Trunc => {
            operands.any(|source| has_sign_bytes(source, depth - 1))
        }
        _ => false,
    }
}
