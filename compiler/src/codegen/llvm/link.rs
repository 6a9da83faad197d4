//! A relocatable AMD object in; the shared object that HIP loads out.

use std::io::{ErrorKind, Seek, Write};
use std::process::Command;

use crate::codegen::CodegenError;

/// The linker of the LLVM that this was built with, then those on the PATH.
const LINKERS: [&str; 3] = [concat!(env!("WAVEFUSE_LLVM_LIBDIR"), "/../bin/ld.lld"), "ld.lld-22", "ld.lld"];

/// The object goes in on standard input and comes back on standard output. No file has a name, so none is
/// left behind if the process is ended meanwhile.
pub fn shared_object(object: &[u8]) -> Result<Vec<u8>, CodegenError> {
    let file_fault = |error: std::io::Error| CodegenError::Link(format!("no temporary file: {error}"));
    let mut input = tempfile::tempfile().map_err(file_fault)?;
    input.write_all(object).and_then(|()| input.rewind()).map_err(file_fault)?;
    for linker in LINKERS {
        let mut command = Command::new(linker);
        // Modules are already linked side by side, and each is too small to gain from threads.
        command.args(["-shared", "--no-undefined", "--threads=1", "-o", "-", "/dev/stdin"]);
        // lld first removes its output, and would take a user's file that is named `-` for that.
        command.current_dir("/dev").stdin(input.try_clone().map_err(file_fault)?);
        let cause = match command.output() {
            Ok(run) if run.status.success() => return Ok(run.stdout),
            Ok(run) => format!("{}: {}", run.status, String::from_utf8_lossy(&run.stderr).trim()),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => error.to_string(),
        };
        return Err(CodegenError::Link(format!("{linker}: {cause}")));
    }
    Err(CodegenError::NoLinker)
}
