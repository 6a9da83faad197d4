//! A relocatable AMD object in; the shared object that HIP loads out.

use std::io::ErrorKind;
use std::process::Command;

use crate::codegen::CodegenError;

/// The linker of the LLVM that this was built with, then those on the PATH.
const LINKERS: [&str; 3] = [concat!(env!("WAVEFUSE_LLVM_LIBDIR"), "/../bin/ld.lld"), "ld.lld-22", "ld.lld"];

pub fn shared_object(object: &[u8]) -> Result<Vec<u8>, CodegenError> {
    let file_fault = |error: std::io::Error| CodegenError::Link(format!("no temporary file: {error}"));
    let directory = tempfile::tempdir().map_err(file_fault)?;
    let (input, output) = (directory.path().join("kernels.o"), directory.path().join("kernels.hsaco"));
    std::fs::write(&input, object).map_err(file_fault)?;
    for linker in LINKERS {
        // Modules are already linked side by side, and each is too small to gain from threads.
        let options = ["-shared", "--no-undefined", "--threads=1", "-o"];
        let cause = match Command::new(linker).args(options).args([&output, &input]).output() {
            Ok(run) if run.status.success() => return std::fs::read(&output).map_err(file_fault),
            Ok(run) => format!("{}: {}", run.status, String::from_utf8_lossy(&run.stderr).trim()),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => error.to_string(),
        };
        return Err(CodegenError::Link(format!("{linker}: {cause}")));
    }
    Err(CodegenError::NoLinker)
}
