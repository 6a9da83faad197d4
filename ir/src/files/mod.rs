//! Maps a user's file into memory, and notices if it is then changed in place.
//!
//! A mapping shows whatever the file holds now, so work that read it must ask afterwards whether it is still the
//! same: [`Watches`] does, for the files in which some bytes lie, and [`record_new_mappings`] for all that some
//! work maps. To replace a file by a rename, or to delete it, leaves its mappings as they are.

mod bus_error;
mod mapping;
mod watch;

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use mapping::Mapping;
use watch::Watch;

thread_local! {
    /// While [`record_new_mappings`] runs, the files that this thread has mapped.
    static NEW_MAPPINGS: RefCell<Option<Watches>> = const { RefCell::new(None) };
}

/// A file that is no longer what it was when it was mapped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("it was changed in place while it was in use; to replace it, write a new file and rename that")]
pub struct Changed {
    /// The path by which it was opened.
    pub path: PathBuf,
}

/// The file's bytes.
pub fn map(path: &Path) -> io::Result<Mapping> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("this is not a regular file"));
    }
    let (bytes, watch) = Mapping::new(path)?;
    NEW_MAPPINGS.with_borrow_mut(|recorded| {
        if let Some(recorded) = recorded {
            recorded.0.push(watch);
        }
    });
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

/// The path of the mapped file in which these bytes lie, if they lie in one.
pub fn path_of(bytes: &[u8]) -> Option<PathBuf> {
    mapping::find(bytes.as_ptr().addr()).map(|(_, watch)| watch.path.clone())
}

/// Files that were mapped, and must stay as they were. It does not keep their mappings.
#[derive(Clone, Default)]
pub struct Watches(Vec<Arc<Watch>>);

impl Watches {
    /// The mapped files in which any of these addresses lie, each once.
    pub fn of(addresses: impl IntoIterator<Item = usize>) -> Self {
        let mut watches = Vec::from_iter(addresses.into_iter().filter_map(mapping::find).map(|(_, it)| it));
        watches.sort_by_key(Arc::as_ptr);
        watches.dedup_by_key(|watch| Arc::as_ptr(watch));
        Self(watches)
    }

    /// Adds the files of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// Fails if one of the files has changed. It takes one system call for each.
    pub fn check(&self) -> Result<(), Changed> {
        match self.0.iter().find(|watch| watch.has_changed()) {
            Some(watch) => Err(Changed { path: watch.path.clone() }),
            None => Ok(()),
        }
    }
}

/// What `work` gives, and the files that it mapped on this thread, even if it has dropped their mappings.
pub fn record_new_mappings<T>(work: impl FnOnce() -> T) -> (T, Watches) {
    /// Hands what was recorded to the recording around this one, even if the work panics.
    struct Outer(Option<Watches>);

    impl Drop for Outer {
        fn drop(&mut self) {
            let own = NEW_MAPPINGS.take().unwrap_or_default();
            if let Some(outer) = &mut self.0 {
                outer.extend(&own);
            }
            NEW_MAPPINGS.set(self.0.take());
        }
    }

    let _outer = Outer(NEW_MAPPINGS.replace(Some(Watches::default())));
    let outcome = work();
    (outcome, NEW_MAPPINGS.with_borrow(Clone::clone).unwrap_or_default())
}

/// Inside [`record_new_mappings`], fails if a file that has been mapped so far has changed.
pub fn check_new_mappings() -> Result<(), Changed> {
    NEW_MAPPINGS.with_borrow(|recorded| recorded.as_ref().map_or(Ok(()), Watches::check))
}
