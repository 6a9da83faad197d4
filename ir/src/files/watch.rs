//! Tells whether a file still holds what it did, from its metadata and a few samples of its contents.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

/// An ONNX model may have a file for each tensor, and a process often only 1,024 descriptors. Files past this
/// number are watched by their paths, and so no longer once they are renamed.
const MAX_OPEN_FILES: usize = 128;
/// Two checkpoints differ almost everywhere, so a few samples tell them apart, and cost little on a cold disk.
const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 256;
/// A rename moves the ctime a moment before the name and the links, so those are read only after this long.
const SETTLING_TIME: Duration = Duration::from_millis(10);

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
    /// The file's attributes at that time.
    attributes: Mutex<Attributes>,
    is_changed: AtomicBool,
}

/// What a rename, a link, `chmod` or `chown` changes. Each of those moves the ctime and leaves the contents.
#[derive(PartialEq)]
struct Attributes {
    name: Option<PathBuf>,
    links: u64,
    mode_and_owners: [u32; 3],
}

enum Handle {
    Open(File),
    RealPath(PathBuf),
}

impl Handle {
    fn metadata(&self) -> io::Result<Metadata> {
        match self {
            Handle::Open(file) => file.metadata(),
            Handle::RealPath(path) => path.metadata(),
        }
    }

    fn attributes(&self) -> io::Result<Attributes> {
        let name = match self {
            Handle::Open(file) => std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok(),
            Handle::RealPath(_) => None,
        };
        let now = self.metadata()?;
        Ok(Attributes { name, links: now.nlink(), mode_and_owners: [now.mode(), now.uid(), now.gid()] })
    }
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
        let attributes = handle.attributes()?.into();
        Ok(Self {
            path: path.into(),
            handle,
            original,
            sample_checksum,
            sampled_ctime,
            attributes,
            is_changed,
        })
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
        let now = self.handle.metadata()?;
        if identity(&now) != identity(&self.original) {
            return Ok(false);
        }
        if now.len() != self.original.len() || now.modified()? != self.original.modified()? {
            return Ok(true);
        }
        // `cp -p` sets the mtime back. It cannot do so with the ctime.
        Ok(ctime_ns(&now) != self.sampled_ctime.load(Relaxed) && !self.only_attributes_changed()?)
    }

    /// Whether other attributes explain a new ctime, while the samples of the contents are the same.
    fn only_attributes_changed(&self) -> io::Result<bool> {
        let mut attributes = self.attributes.lock().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have looked meanwhile.
        if ctime_ns(&self.handle.metadata()?) == self.sampled_ctime.load(Relaxed) {
            return Ok(true);
        }
        std::thread::sleep(SETTLING_TIME);
        let (now, latest) = (self.handle.metadata()?, self.handle.attributes()?);
        let checksum = match &self.handle {
            Handle::Open(file) => sample_checksum(file, now.len())?,
            Handle::RealPath(path) => sample_checksum(&File::open(path)?, now.len())?,
        };
        let is_explained = latest != *attributes && checksum == self.sample_checksum;
        if is_explained {
            *attributes = latest;
            self.sampled_ctime.store(ctime_ns(&now), Relaxed);
        }
        Ok(is_explained)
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
