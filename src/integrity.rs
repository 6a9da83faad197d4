//! Sees to it that no result comes from weights that are not what they were.
//!
//! Tensors stay in their files, so two things can go wrong after a file was opened. A program's weight may turn
//! out to be damaged, as opening does not read it; and any mapped file may be changed in place.

use std::sync::Arc;

use rayon::prelude::*;
use wavefuse_ir::files::{self, Changed, Watches};

use crate::{Error, Tensor};

impl Error {
    pub(crate) fn changed(changed: Changed) -> Self {
        Error::file(&changed.path, &changed)
    }
}

/// The mapped files in which the tensors lie.
pub fn files_of<'a>(tensors: impl IntoIterator<Item = &'a Arc<Tensor>>) -> Watches {
    let bytes = tensors.into_iter().map(|tensor| tensor.bytes()).filter(|bytes| !bytes.is_empty());
    Watches::of(bytes.map(|bytes| bytes.as_ptr().addr()))
}

/// Does work that reads these files, unless one changes before the work ends. Any other error that the work
/// gives may then be a mere consequence, so the change is what is reported.
pub fn while_unchanged<T>(files: &Watches, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    files.check().map_err(Error::changed)?;
    let outcome = work();
    files.check().map_err(Error::changed).and(outcome)
}

/// As [`while_unchanged`], for work that maps its files itself.
pub fn reading_files<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let (outcome, mapped) = files::record_new_mappings(work);
    mapped.check().map_err(Error::changed).and(outcome)
}

/// Does work that reads these tensors, if they have the checksums that they were stored with and their files
/// stay as they are.
pub fn using<'a, T>(
    tensors: impl IntoIterator<Item = &'a Arc<Tensor>>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let tensors = Vec::from_iter(tensors);
    while_unchanged(&files_of(tensors.iter().copied()), || {
        verify_checksums(&tensors)?;
        work()
    })
}

/// Reads each tensor that has a checksum, on all cores, unless that was done before.
fn verify_checksums(tensors: &[&Arc<Tensor>]) -> Result<(), Error> {
    let stored = Vec::from_iter(tensors.iter().filter(|tensor| tensor.has_checksum()));
    // Without this, a model with no stored weights would start the threads for nothing.
    if stored.is_empty() {
        return Ok(());
    }
    let Some(tensor) = stored.into_par_iter().find_first(|tensor| !tensor.is_intact()) else { return Ok(()) };
    let cause = format!(
        "the program is damaged: it has a weight of type {:?}, and its checksum does not match",
        tensor.view()
    );
    Err(match files::path_of(tensor.bytes()) {
        Some(path) => Error::file(&path, cause),
        None => Error::Program(cause),
    })
}
