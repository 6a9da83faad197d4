//! Tells whether a file still holds what it did, from its metadata.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::time::SystemTime;

/// An ONNX model may have a file for each tensor, and a process often only 1,024 descriptors. Files past this
/// number are watched by their paths, and so no longer once they are renamed.
const MAX_OPEN_FILES: usize = 128;
/// Two checkpoints differ almost everywhere, so a few samples tell them apart, and cost little on a cold disk.
const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 256;

/// How many watches hold a descriptor.
static OPEN_FILES: AtomicUsize = AtomicUsize::new(0);

/// A file as it was at one moment.
pub struct Watch {
    /// The path as the user gave it.
    pub path: PathBuf,
    handle: Handle,
    original: Metadata,
    sample_checksum: u32,
    /// The latest ctime at which the samples were seen to be the same.
    sampled_ctime: AtomicI64,
    is_changed: AtomicBool,
}

enum Handle {
    Open(File),
    RealPath(PathBuf),
}

impl Watch {
    pub fn new(path: &Path, file: &File) -> io::Result<Self> {
        let original = file.metadata()?;
        let sample_checksum = sample_checksum(file, original.len())?;
        let handle = if OPEN_FILES.load(Relaxed) < MAX_OPEN_FILES {
            let file = file.try_clone()?;
            OPEN_FILES.fetch_add(1, Relaxed);
            Handle::Open(file)
        } else {
            Handle::RealPath(path.canonicalize().or_else(|_| std::path::absolute(path))?)
        };
        let (sampled_ctime, is_changed) = (ctime_ns(&original).into(), false.into());
        Ok(Self { path: path.into(), handle, original, sample_checksum, sampled_ctime, is_changed })
    }

    pub fn mark_changed(&self) {
        self.is_changed.store(true, Relaxed);
    }

    /// Whether the file was written to. Once it was, that stays so.
    pub fn has_changed(&self) -> bool {
        // A file that cannot be looked at was deleted, which is allowed.
        if !self.is_changed.load(Relaxed) && self.differs().unwrap_or(false) {
            self.mark_changed();
        }
        self.is_changed.load(Relaxed)
    }

    fn differs(&self) -> io::Result<bool> {
        let now = match &self.handle {
            Handle::Open(file) => file.metadata()?,
            Handle::RealPath(path) => path.metadata()?,
        };
        if identity(&now) != identity(&self.original) {
            return Ok(false);
        }
        if now.len() != self.original.len() || now.modified()? != self.original.modified()? {
            return Ok(true);
        }
        // `cp -p` sets the mtime back. It cannot do so with the ctime, but a rename, a new link or `chmod` moves
        // that too, so only the contents can tell which it was.
        if ctime_ns(&now) != self.sampled_ctime.load(Relaxed) {
            let checksum = match &self.handle {
                Handle::Open(file) => sample_checksum(file, now.len())?,
                Handle::RealPath(path) => sample_checksum(&File::open(path)?, now.len())?,
            };
            if checksum != self.sample_checksum {
                return Ok(true);
            }
            self.sampled_ctime.store(ctime_ns(&now), Relaxed);
        }
        Ok(false)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if matches!(self.handle, Handle::Open(_)) {
            OPEN_FILES.fetch_sub(1, Relaxed);
        }
    }
}

/// A new file may get the number of one that was deleted, but not its time of birth.
fn identity(metadata: &Metadata) -> (u64, u64, Option<SystemTime>) {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

fn ctime_ns(metadata: &Metadata) -> i64 {
    metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec())
}

/// The CRC-32 of pieces that are spread evenly from the start of the file to its end.
fn sample_checksum(file: &File, length: u64) -> io::Result<u32> {
    let (mut hasher, mut sample) = (crc32fast::Hasher::new(), [0; SAMPLE_BYTES as usize]);
    let stride = length.saturating_sub(SAMPLE_BYTES).div_ceil(SAMPLES - 1);
    for number in 0..SAMPLES {
        let count = file.read_at(&mut sample, number * stride)?;
        hasher.update(&sample[..count]);
    }
    Ok(hasher.finalize())
}
