//! Files: where ours are kept, how they are read and written, and errors that name them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use wavefuse_ir::files::{Mapping, check_new_mappings};

use crate::Error;

/// The place of a file or folder in the user's cache, if there is one.
pub fn cached(name: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("wavefuse").join(name))
}

/// The file's bytes. `integrity` tells whether they have stayed the same.
pub fn map(path: &Path) -> Result<Mapping, Error> {
    wavefuse_ir::files::map(path).map_err(|error| Error::file(path, error))
}

/// A file's extension in lower case, which tells its format.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The paths in a folder, in order.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| Error::file(folder, error))?;
    paths.sort();
    Ok(paths)
}

/// The value in a JSON file. `kind` says in an error what the file should have been.
pub fn read_json<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T, Error> {
    let bytes = map(path)?;
    let text = wavefuse_ir::text::decode(&bytes).map_err(|cause| Error::file(path, cause))?;
    serde_json::from_str(text).map_err(|error| Error::file(path, format!("this is no {kind}: {error}")))
}

/// Replaces the file with what `fill` writes, in one step. If that fails, the file is as it was.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
    // The command may have worked out the contents from a file that has changed under it.
    let fill = |file: &mut File| {
        fill(file)?;
        check_new_mappings().map_err(|changed| io::Error::other(Error::changed(changed)))
    };
    wavefuse_runtime::replace_file(path, fill).map_err(|error| Error::unwritable(path, error))
}
