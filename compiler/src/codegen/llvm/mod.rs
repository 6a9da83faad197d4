//! Verified kernels in; one LLVM module out, as IR, assembly or a linked code object.
//!
//! One emitter serves both vendors, and what differs between them is in [`machine`], [`vendor`], [`matrix`],
//! [`buffer_load`], [`streaming`], [`amdgpu`] and [`ptxas`].

mod amdgpu;
mod buffer_load;
mod emitter;
mod function;
mod link;
mod machine;
mod matrix;
mod memory;
mod opaque;
mod operators;
mod ptxas;
mod streaming;
mod vendor;

use std::ffi::{CStr, c_void};
use std::sync::mpsc;

use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::FileType;
use llvm_sys::prelude::LLVMDiagnosticInfoRef;
use llvm_sys::{LLVMDiagnosticSeverity, core};
use wavefuse_ir::Target;
use wavefuse_ir::target::Vendor;

use self::machine::Machine;
use super::{CodegenError, Listing, backend_fault};
use crate::kernel::Kernel;

/// Kernels arrive inlined, unrolled and vectorised, with as many registers as their schedule meant to use.
/// So these passes only tidy up, and the back ends' own do the rest.
const PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),\
                      correlated-propagation,early-cse<memssa>,instcombine<no-verify-fixpoint>,adce,simplifycfg)";

pub fn compile(
    kernels: &[Kernel],
    target: &'static Target,
    listing: Listing,
) -> Result<Vec<u8>, CodegenError> {
    let (sender, errors) = mpsc::channel::<String>();
    let context = Context::create();
    // SAFETY: the handler takes the pointer as a `Sender<String>`, and `sender` outlives `context`.
    unsafe {
        core::LLVMContextSetDiagnosticHandler(
            context.raw(),
            Some(keep_error),
            (&raw const sender).cast_mut().cast(),
        );
    }
    let machine = Machine::of(target).map_err(backend_fault(target))?;
    let output = translate(&context, &machine, kernels, listing).map_err(|error| error.to_string());
    let output = errors.try_recv().map_or(output, Err).map_err(backend_fault(target))?;
    machine.keep();
    if listing == Listing::Hsaco { link::shared_object(&output) } else { Ok(output) }
}

fn translate(
    context: &Context,
    machine: &Machine,
    kernels: &[Kernel],
    listing: Listing,
) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let target = machine.target;
    let module = context.create_module("wavefuse");
    machine.configure(&module);
    for kernel in kernels {
        emitter::Emitter::new(context, &module, target, kernel).function()?;
    }
    module.verify()?;
    module.run_passes(&vendor::passes(target, PASSES), &machine.llvm, PassBuilderOptions::create())?;
    match target.vendor {
        Vendor::Nvidia => ptxas::hide_constants(&module)?,
        _ => amdgpu::hide_values(&module)?,
    }
    let file_type = match listing {
        Listing::Llvm => return Ok(module.to_string().into_bytes()),
        Listing::Asm => FileType::Assembly,
        Listing::Hsaco => FileType::Object,
    };
    Ok(machine.llvm.write_to_memory_buffer(&module, file_type)?.as_slice().to_vec())
}

/// Stands in for LLVM's own handler, which prints an error and ends the process.
extern "C" fn keep_error(diagnostic: LLVMDiagnosticInfoRef, sender: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic and the pointer that `compile` gave it. The description is a C
    // string that we own, and is freed after it is copied.
    unsafe {
        if matches!(core::LLVMGetDiagInfoSeverity(diagnostic), LLVMDiagnosticSeverity::LLVMDSError) {
            let description = core::LLVMGetDiagInfoDescription(diagnostic);
            let message = CStr::from_ptr(description).to_string_lossy().into_owned();
            core::LLVMDisposeMessage(description);
            (*sender.cast::<mpsc::Sender<String>>()).send(message).ok();
        }
    }
}
