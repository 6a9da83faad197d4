//! What every reader of a user's file does first.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

/// The file's bytes. Nobody may change the file in place while they are in use.
pub fn map(path: &Path) -> io::Result<Mmap> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("this is not a regular file"));
    }
    // SAFETY: the public functions that keep a mapping say that the file must stay as it is. Our own
    // writes replace a file, and leave its mappings alone.
    let bytes = unsafe { Mmap::map(&File::open(path)?) }?;
    refuse_pointer(&bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Refuses what a clone without Git LFS has in place of a large file.
pub fn refuse_pointer(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes.starts_with(b"version https://git-lfs") {
        true => Err("this is a Git LFS pointer; `git lfs pull` fetches the real file"),
        false => Ok(()),
    }
}
