//! Starts the command again with the C++ library that this machine's HIP needs, which only a new process can get.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

const PRELOAD: &str = "LD_PRELOAD";

/// Returns if there is no need or no way. Opening HIP then says what it lacks.
pub fn if_hip_needs_it() {
    let Some(library) = wavefuse_runtime::device::hip::newer_cpp_library() else { return };
    let (library, others) = (library.to_string_lossy(), env::var(PRELOAD).unwrap_or_default());
    // The loader splits its list at spaces and colons.
    if !library.contains([' ', ':'])
        && !others.contains(&*library)
        && let Ok(program) = env::current_exe()
    {
        _ = Command::new(program)
            .args(env::args_os().skip(1))
            .env(PRELOAD, format!("{others} {library}"))
            .exec();
    }
}
