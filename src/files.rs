//! Files: where ours are kept, how they are read and written, and errors that name them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::Error;

/// The place of a file or folder in the user's cache, if there is one.
pub fn cached(name: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("wavefuse").join(name))
}

/// The file's bytes. Nobody may change the file in place while they are in use.
pub fn map(path: &Path) -> Result<Mmap, Error> {
    wavefuse_ir::files::map(path).map_err(|error| Error::file(path, error))
}

/// Replaces the file with what `fill` writes, in one step. If that fails, the file is as it was.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
    wavefuse_runtime::replace_file(path, fill)
        .map_err(|error| Error::file(path, format!("cannot be written: {error}")))
}
