//! Finds the emulator's shared library, which cargo builds beside the tests as one of their dependencies.

use std::path::PathBuf;

pub fn emulator_library() -> PathBuf {
    let file = std::env::current_exe().unwrap().with_file_name("libwavefuse_emulator_library.so");
    assert!(file.exists(), "cargo has not built {}", file.display());
    file
}
