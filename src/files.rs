//! Reads files by mapping them, and writes them so that a reader sees the old file or the whole new one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use memmap2::Mmap;

use crate::Error;

/// The file's bytes. Nobody may change the file in place while they are in use.
pub fn map(path: &Path) -> Result<Mmap, Error> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    if !path.is_file() {
        return Err(Error::file(path, "this is not a regular file"));
    }
    // SAFETY: the public functions that keep a mapping say that the file must stay as it is. Our own
    // writes replace a file, and leave its mappings alone.
    let bytes = unsafe { Mmap::map(&file) }.map_err(|error| Error::file(path, error))?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::file(path, "this is a Git LFS pointer; `git lfs pull` fetches the real file"));
    }
    Ok(bytes)
}

/// Replaces the file, or the one that it links to, in one step.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_with(path, |file| file.write_all(bytes))
}

/// As [`write`], with what `fill` writes. If that fails, the file is as it was.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
    replace(&fs::canonicalize(path).unwrap_or(path.into()), fill)
        .map_err(|error| Error::file(path, format!("cannot be written: {error}")))
}

fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A pipe, a device such as /dev/null, or a link that leads to no path must be written to, not replaced.
    if path.is_symlink() || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return fill(&mut File::create(path)?);
    }
    let folder = path.parent().unwrap_or(path);
    let mut temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    fill(temporary.as_file_mut())?;
    temporary.as_file().sync_data()?;
    temporary.persist(path)?;
    Ok(())
}
