//! A mapped file, and the table of all of them, by which any address leads back to its file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use memmap2::Mmap;

use super::bus_error;
use super::watch::Watch;

/// The length and the file of each mapping, by its address. Whoever holds the lock reads no mapped byte, so the
/// handler of SIGBUS never waits for its own thread.
static MAPPINGS: RwLock<BTreeMap<usize, (usize, Arc<Watch>)>> = RwLock::new(BTreeMap::new());

/// The bytes of a file, in memory. If the file is cut short, they turn into zeros.
pub struct Mapping(Mmap);

impl Mapping {
    pub(super) fn new(path: &Path) -> io::Result<(Self, Arc<Watch>)> {
        bus_error::install_handler();
        let file = File::open(path)?;
        // This comes first, so that no change after the mapping is made can go unseen.
        let watch = Arc::new(Watch::new(path, &file)?);
        // SAFETY: the mapping is only read, and stays readable whatever happens to the file, as `bus_error` sees
        // to. No program can keep another from changing its bytes; the watch fails the work that has read them.
        let bytes = unsafe { Mmap::map(&file) }?;
        let mut mappings = MAPPINGS.write().unwrap_or_else(PoisonError::into_inner);
        mappings.insert(bytes.as_ptr().addr(), (bytes.len(), watch.clone()));
        Ok((Self(bytes), watch))
    }
}

/// The mapping that holds an address, and its file.
pub(super) fn find(address: usize) -> Option<(Range<usize>, Arc<Watch>)> {
    let mappings = MAPPINGS.read().unwrap_or_else(PoisonError::into_inner);
    let (&start, (length, watch)) = mappings.range(..=address).next_back()?;
    (address - start < *length).then(|| (start..start + length, watch.clone()))
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPPINGS.write().unwrap_or_else(PoisonError::into_inner).remove(&self.0.as_ptr().addr());
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
