//! Keeps what a device has compiled on disk, so that the next process need not compile it again.
//!
//! An entry is a file that is named by its key. It appears whole, by a rename, and starts with a digest of its
//! key and contents. So processes need no lock, and whatever is wrong with an entry only makes it a miss.
//! The cache is never a cause of failure.

use std::fs::{self, DirBuilder, File};
use std::hash::Hasher;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use wavefuse_compiler::PassTimes;
use wavefuse_format::{decode_with_tensors, encode_without_tensors};
use wavefuse_ir::{Graph, Program, Target, Tensor};
use wavefuse_runtime::TemporaryFile;

use crate::{Error, Options, files, integrity};

/// Past this, the entries that were used longest ago are removed.
const MAX_BYTES: u64 = 256 << 20;
/// Each entry counts as no less, which bounds their number, and so the time that making room takes.
const MIN_ENTRY_BYTES: u64 = 128 << 10;

/// What it took to get a program. The default is that of one which was compiled ahead of time.
#[derive(Default)]
pub struct Compilation {
    pub time: Duration,
    pub is_cached: bool,
    pub passes: PassTimes,
}

/// The program for a graph, from the cache if it is there.
pub fn compile(
    graph: &Graph,
    target: &'static Target,
    options: &Options,
) -> Result<(Program, Compilation), Error> {
    let start = Instant::now();
    let folder = files::cached("programs").filter(|_| options.cache);
    let options = options.for_compiler();
    let slot = folder.map(|folder| {
        let mut key = Key(blake3::Hasher::new());
        wavefuse_compiler::fingerprint(graph, target, &options, &mut key);
        Slot { folder, key: key.0.finalize() }
    });
    // An entry holds no weights, but says which of these its code reads.
    let constants = Vec::from_iter(graph.constants().cloned());
    if let Some(mut program) = slot.as_ref().and_then(|slot| slot.read(&constants)) {
        // The key leaves out where the nodes were written, and their lines may have moved since.
        program.take_origins(graph);
        return Ok((
            program,
            Compilation { time: start.elapsed(), is_cached: true, passes: PassTimes::default() },
        ));
    }
    let (program, passes) =
        wavefuse_compiler::compile_observed(graph, &[target], &options, &|_| {}).map_err(Error::compiler)?;
    // Code that was folded from constants as they changed must not be kept under the key of the old ones.
    if let Some(slot) = slot
        && integrity::files_of(&constants).check().is_ok()
        && let Some(entry) = encode_without_tensors(&program, &constants)
    {
        _ = slot.write(&entry).and_then(|()| evict(&slot.folder, MAX_BYTES));
    }
    Ok((program, Compilation { time: start.elapsed(), is_cached: false, passes }))
}

struct Key(blake3::Hasher);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is the whole digest")
    }
}

/// Where one key's entry is, or would be.
struct Slot {
    folder: PathBuf,
    key: blake3::Hash,
}

impl Slot {
    fn path(&self) -> PathBuf {
        self.folder.join(self.key.to_string())
    }

    fn digest(&self, contents: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.key.as_bytes(), contents)
    }

    fn read(&self, constants: &[Arc<Tensor>]) -> Option<Program> {
        // SAFETY: the call takes nothing, and cannot fail.
        let (folder, user) = (fs::metadata(&self.folder).ok()?, unsafe { libc::geteuid() });
        // An entry is native code, so one that another user could have put there is not run.
        let is_private = folder.uid() == user && folder.mode() & 0o022 == 0;
        let bytes = fs::read(self.path()).ok().filter(|_| is_private)?;
        let (digest, contents) = bytes.split_first_chunk()?;
        if self.digest(contents) != blake3::Hash::from_bytes(*digest) {
            return None;
        }
        _ = File::open(self.path()).and_then(|file| file.set_modified(SystemTime::now()));
        decode_with_tensors(contents, constants).ok()
    }

    /// It does not wait for the disk: after a crash the digest tells.
    fn write(&self, contents: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut file = TemporaryFile::new(&self.folder, 0o600)?;
        file.file().write_all(self.digest(contents).as_bytes())?;
        file.file().write_all(contents)?;
        file.persist(&self.path())
    }
}

/// Keeps the newest files that fit. What a killed process left half written ages out like any entry.
fn evict(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len().max(MIN_ENTRY_BYTES), entry.path()))
    };
    let mut files = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(describe));
    files.sort_unstable();
    let mut total_bytes = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total_bytes += bytes;
        if total_bytes > max_bytes {
            // Another process may have been faster.
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_that_were_used_longest_ago_make_room() {
        let folder = tempfile::tempdir().unwrap();
        for (name, age_s, bytes) in [("a", 3, 1), ("b", 1, 2 * MIN_ENTRY_BYTES), ("c", 4, 1), ("d", 2, 1)] {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(bytes).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age_s)).unwrap();
        }
        evict(folder.path(), 3 * MIN_ENTRY_BYTES).unwrap();
        assert_eq!(
            ["a", "b", "c", "d"].map(|name| folder.path().join(name).exists()),
            [false, true, false, true]
        );
    }
}
