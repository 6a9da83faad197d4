//! Empty pieces of assembly, through which LLVM cannot see. They become no instruction.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::{Builder, BuilderError};
use inkwell::module::Module;
use inkwell::types::BasicType;
use inkwell::values::BasicValueEnum;

/// The constraints for a value in one of AMD's vector registers, and for a constant in a scalar one.
pub const VECTOR: &str = "=v,0";
pub const SCALAR: &str = "=s,0";

/// The same value, of which nothing is known.
pub fn hidden<'c>(
    module: &Module<'c>,
    builder: &Builder<'c>,
    value: BasicValueEnum<'c>,
    constraints: &str,
) -> Result<BasicValueEnum<'c>, BuilderError> {
    let context = module.get_context();
    let signature = value.get_type().fn_type(&[value.get_type().into()], false);
    let empty =
        context.create_inline_asm(signature, String::new(), constraints.into(), false, false, None, false);
    let call = builder.build_indirect_call(signature, empty, &[value.into()], "")?;
    // This is `memory(none)`.
    let touches_nothing = context.create_enum_attribute(Attribute::get_named_enum_kind_id("memory"), 0);
    call.add_attribute(AttributeLoc::Function, touches_nothing);
    Ok(call.try_as_basic_value().unwrap_basic())
}

/// It means what `~{memory}` does, and gives the same code. But LLVM looks for a register named `memory` among all of
/// AMD's thousands, which takes a tenth of the time for a GEMM. Here it has a choice, and takes `m` for memory.
const CLOBBERS_MEMORY: &str = "~{}m";

/// Something that may store anywhere, so that no load moves past it.
pub fn possible_store<'c>(module: &Module<'c>, builder: &Builder<'c>) -> Result<(), BuilderError> {
    let context = module.get_context();
    let signature = context.void_type().fn_type(&[], false);
    let empty =
        context.create_inline_asm(signature, String::new(), CLOBBERS_MEMORY.into(), true, false, None, false);
    builder.build_indirect_call(signature, empty, &[], "").map(drop)
}
