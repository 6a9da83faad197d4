//! Compiles a kernel for the processor that the compiler runs on.
//!
//! The result is one function, `extern "C" fn(arguments: *const u64, first: i64, end: i64)`, which runs the
//! workgroups `first..end`. It calls nothing and needs no relocation, so it runs from any address that is a
//! multiple of 16.

mod accumulate;
mod arithmetic;
mod convert;
#[cfg(test)]
pub(crate) mod execute;
mod memory;
mod order;
mod parts;
#[cfg(test)]
pub(crate) mod tests;
mod translate;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
use wavefuse_ir::Target;

use crate::kernel::Kernel;

/// The extensions that are used where present, by Cranelift's name and by Rust's. Others would tie a
/// program to its machine for no gain. AArch64 has all that is needed in its base.
const EXTENSIONS: [(&str, &str); 9] = [
    ("has_sse3", "sse3"),
    ("has_ssse3", "ssse3"),
    ("has_sse41", "sse4.1"),
    ("has_sse42", "sse4.2"),
    ("has_avx", "avx"),
    ("has_avx2", "avx2"),
    ("has_fma", "fma"),
    ("has_bmi1", "bmi1"),
    ("has_bmi2", "bmi2"),
];

/// The machine code of a verified kernel.
pub fn compile(kernel: &Kernel, target: &Target) -> Result<Vec<u8>, String> {
    Ok(generate(kernel, &extensions(target), false)?.code_buffer().to_vec())
}

/// The same code as text.
pub fn assembly(kernel: &Kernel, target: &Target) -> Result<String, String> {
    Ok(generate(kernel, &extensions(target), true)?.vcode.unwrap_or_default())
}

/// The architecture, then the extensions that the code may use.
pub fn features(target: &Target) -> Vec<String> {
    let extensions = extensions(target).into_iter().map(|(_, name)| name);
    [std::env::consts::ARCH].into_iter().chain(extensions).map(String::from).collect()
}

fn extensions(target: &Target) -> Vec<(&'static str, &'static str)> {
    let mut extensions = host_extensions();
    extensions.retain(|(_, name)| !target.is_generic() || name.contains("sse"));
    extensions
}

fn host_extensions() -> Vec<(&'static str, &'static str)> {
    let host = cranelift_native::builder().ok();
    let isa = host.and_then(|host| host.finish(settings::Flags::new(settings::builder())).ok());
    let flags = isa.map(|isa| isa.isa_flags()).unwrap_or_default();
    let is_present = |name| flags.iter().any(|flag| flag.name == name && flag.as_bool() == Some(true));
    EXTENSIONS.into_iter().filter(|&(name, _)| is_present(name)).collect()
}

fn isa(extensions: &[(&str, &str)], opt_level: &str) -> Result<OwnedTargetIsa, String> {
    let mut flags = settings::builder();
    for (name, value) in [
        ("opt_level", opt_level),
        ("enable_verifier", if cfg!(test) { "true" } else { "false" }),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).expect("Cranelift has this setting");
    }
    let mut builder = cranelift_native::builder_with_options(false)
        .map_err(|cause| format!("cannot generate code for {}: {cause}", std::env::consts::ARCH))?;
    for (name, _) in extensions {
        builder.enable(name).expect("the host reported this extension");
    }
    builder.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
}

fn generate(kernel: &Kernel, extensions: &[(&str, &str)], with_text: bool) -> Result<CompiledCode, String> {
    let (optimizing, plain) = (isa(extensions, "speed")?, isa(extensions, "none")?);
    let has_x86_fma = extensions.iter().any(|&(_, name)| name == "fma");
    let has_fma = has_x86_fma || !cfg!(target_arch = "x86_64");
    let mut context = Context::for_function(translate::function(kernel, &*plain, has_fma));
    context.set_disasm(with_text);
    let control = &mut ControlPlane::default();
    let describe = |error| format!("Cranelift refused the kernel {}: {error:?}", kernel.name);
    context.optimize(&*optimizing, control).map_err(describe)?;
    order::restore(&mut context.func);
    let rotated = has_x86_fma.then(|| accumulate::rotate_operands(&mut context.func));
    context.compile(&*plain, control).map_err(|error| describe(error.inner))?;
    let mut code = context.take_compiled_code().expect("the function was just compiled");
    if let Some(rotated) = rotated {
        accumulate::set_opcodes(&mut code, rotated)?;
    }
    match code.buffer.relocs() {
        [] => Ok(code),
        _ => Err(format!("the kernel {} rounds floats, which needs a processor with SSE4.1", kernel.name)),
    }
}
