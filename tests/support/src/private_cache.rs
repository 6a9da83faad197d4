//! Points `XDG_CACHE_HOME` at a temporary folder for the life of a test program. So tests run with the default
//! settings, yet neither read the user's programs and tuning table nor add to them.

use std::path::PathBuf;
use std::sync::OnceLock;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// The loader calls this before `main`. Later the tests have threads, and no variable can be set safely.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = enter;

extern "C" fn enter() {
    // wavefuse makes the folder when it first writes there, so a process that is killed rarely leaves one.
    let folder =
        FOLDER.get_or_init(|| std::env::temp_dir().join(format!("wavefuse-{:x}", fastrand::u128(..))));
    // SAFETY: the process has one thread so far, and `leave` stays in memory until it ends.
    unsafe {
        std::env::set_var("XDG_CACHE_HOME", folder);
        libc::atexit(leave);
    }
}

extern "C" fn leave() {
    if let Some(folder) = FOLDER.get() {
        _ = std::fs::remove_dir_all(folder);
    }
}
