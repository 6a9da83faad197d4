//! Kernels in, machine code out: AMD code objects and PTX through LLVM, CPU functions through Cranelift.
//!
//! The same kernels give the same bytes, on any number of threads.

pub mod cranelift;
#[cfg(feature = "llvm")]
mod llvm;

use std::collections::BTreeSet;

use rayon::prelude::*;
use wavefuse_ir::Target;
use wavefuse_ir::program::EntryPoint;
use wavefuse_ir::target::Vendor;

use crate::kernel::Kernel;

/// Enough kernels to share the cost of starting the linker and of loading a module, and few enough that a
/// small model keeps several cores busy. PTX has no linker, and the driver assembles only the modules that are used.
const KERNELS_PER_AMD_MODULE: usize = 4;
/// A large model has so many modules, which is enough to keep the cores busy.
const MAX_AMD_MODULES: usize = 64;

/// CUDA and HIP pass a kernel at most 4 KiB of arguments, and each of ours has 8 bytes.
pub const MAX_GPU_ARGUMENTS: usize = 512;

/// The machine code of some kernels.
#[derive(Clone, Debug, PartialEq)]
pub struct Code {
    /// Linked AMD code objects, PTX texts, or CPU functions.
    pub modules: Vec<Vec<u8>>,
    /// Where each kernel is, in the order in which they were given.
    pub kernels: Vec<EntryPoint>,
    /// For the CPU: the architecture and the extensions that the code uses.
    pub cpu_features: Vec<String>,
}

/// A form in which all kernels can be shown at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// Optimised LLVM IR, for a GPU.
    Llvm,
    /// Assembly text, which for NVIDIA is PTX.
    Asm,
    /// One linked code object, for an AMD GPU.
    Hsaco,
}

/// Why there is no code.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum CodegenError {
    #[error("this build cannot compile for {target}: build wavefuse with the feature `llvm`")]
    NoLlvm { target: &'static str },
    #[error("{wanted} exists only for {available}, not for {target}")]
    NoListing { wanted: &'static str, available: &'static str, target: &'static str },
    #[error(
        "AMD code needs the linker ld.lld, which is neither beside LLVM nor on the PATH; \
         install lld-22 (Debian, Ubuntu) or lld=22 (conda-forge)"
    )]
    NoLinker,
    #[error("could not link the code object: {0}")]
    Link(String),
    #[error("kernel `{kernel}` is not valid for {target}: {cause}")]
    InvalidKernel { kernel: String, target: &'static str, cause: String },
    #[error("could not generate code for {target}, which is a fault in wavefuse: {cause}")]
    Backend { target: &'static str, cause: String },
}

/// Compiles kernels with distinct names, on all cores.
pub fn generate(kernels: &[Kernel], target: &'static Target) -> Result<Code, CodegenError> {
    verify(kernels, target)?;
    let is_cpu = target.vendor == Vendor::Cpu;
    let group_size = match target.vendor {
        Vendor::Amd => kernels.len().div_ceil(MAX_AMD_MODULES).max(KERNELS_PER_AMD_MODULE),
        Vendor::Cpu | Vendor::Nvidia => 1,
    };
    let compile = |group: &[Kernel]| match target.vendor {
        Vendor::Cpu => cranelift::compile(&group[0], target).map_err(backend_fault(target)),
        Vendor::Amd => gpu_module(group, target, Listing::Hsaco),
        Vendor::Nvidia => gpu_module(group, target, Listing::Asm),
    };
    // Gathered in order, so that which error is reported does not depend on the threads. Rayon would give a thread a
    // long run of modules, which no other could then take from it, and the others would end up waiting.
    let modules: Vec<_> = kernels.par_chunks(group_size).with_max_len(1).map(compile).collect();
    let entry_point = |(number, kernel): (usize, &Kernel)| EntryPoint {
        name: kernel.name.clone(),
        module: number / group_size,
        workgroup_size: kernel.workgroup_size,
        launch_shared_bytes: kernel.launch_shared_bytes(target) as u32,
    };
    Ok(Code {
        modules: modules.into_iter().collect::<Result<_, _>>()?,
        kernels: kernels.iter().enumerate().map(entry_point).collect(),
        cpu_features: if is_cpu { cranelift::features(target) } else { Vec::new() },
    })
}

/// All the kernels as one file.
pub fn listing(
    kernels: &[Kernel],
    target: &'static Target,
    listing: Listing,
) -> Result<Vec<u8>, CodegenError> {
    verify(kernels, target)?;
    let missing = |wanted, available| Err(CodegenError::NoListing { wanted, available, target: target.name });
    match (listing, target.vendor) {
        (Listing::Llvm, Vendor::Cpu) => missing("LLVM IR", "GPUs"),
        (Listing::Hsaco, Vendor::Cpu | Vendor::Nvidia) => missing("a code object", "AMD GPUs"),
        (Listing::Asm, Vendor::Cpu) => {
            let labelled =
                |kernel: &Kernel| Ok(format!("{}:\n{}", kernel.name, cranelift::assembly(kernel, target)?));
            let texts: Result<Vec<_>, String> = kernels.iter().map(labelled).collect();
            Ok(texts.map_err(backend_fault(target))?.join("\n").into_bytes())
        }
        (_, Vendor::Amd | Vendor::Nvidia) => gpu_module(kernels, target, listing),
    }
}

#[cfg(feature = "llvm")]
use llvm::compile as gpu_module;

#[cfg(not(feature = "llvm"))]
fn gpu_module(_: &[Kernel], target: &'static Target, _: Listing) -> Result<Vec<u8>, CodegenError> {
    Err(CodegenError::NoLlvm { target: target.name })
}

fn backend_fault(target: &'static Target) -> impl Fn(String) -> CodegenError {
    |cause| CodegenError::Backend { target: target.name, cause }
}

/// LLVM ends the process on what it cannot compile, so nothing unchecked may reach it.
fn verify(kernels: &[Kernel], target: &'static Target) -> Result<(), CodegenError> {
    let mut names = BTreeSet::new();
    let verdicts: Vec<_> = kernels.par_iter().map(|kernel| kernel.verify(target)).collect();
    for (kernel, of_body) in kernels.iter().zip(verdicts) {
        let (name, arguments) = (&kernel.name, kernel.buffers.len() + kernel.scalars);
        let is_symbol = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let verdict = if !is_symbol {
            Err("its name must be a letter followed by letters, digits and underscores".into())
        } else if !names.insert(name) {
            Err("another kernel has its name".into())
        } else if target.has_lanes() && arguments > MAX_GPU_ARGUMENTS {
            Err(format!("its {arguments} arguments exceed {MAX_GPU_ARGUMENTS}"))
        } else {
            of_body
        };
        verdict.map_err(|cause| CodegenError::InvalidKernel {
            kernel: name.clone(),
            target: target.name,
            cause,
        })?;
    }
    Ok(())
}
