//! What a path that is to be written leads to, once its links are followed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;

/// Linux gives up on a path after as many.
const MAX_LINKS: usize = 40;

/// Where the bytes that are written to a path go.
#[derive(Debug, PartialEq)]
pub enum Destination {
    /// One of this process's file descriptors, as `/dev/stdout` and `/dev/fd/3` name them.
    Descriptor(RawFd),
    /// A FIFO, a device, or another process's file descriptor.
    Stream(PathBuf),
    /// A regular file, which need not exist yet. The path is absolute, and has no links in it.
    File(PathBuf),
}

impl Destination {
    /// Follows the path's links one by one, as the last of them may be a descriptor's in `/proc`. To follow
    /// that too would lead to the file that a shell has opened, such as the log of `>> log`.
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut path = Path::new(".").join(path);
        for _ in 0..MAX_LINKS {
            let names_folder =
                ["/", "/."].iter().any(|end| path.as_os_str().as_bytes().ends_with(end.as_bytes()));
            let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder) else {
                return Err(Errno::ISDIR.into());
            };
            let folder = folder.canonicalize()?;
            let entry = folder.join(name);
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                let is_ours = folder.starts_with(fs::canonicalize("/proc/self")?);
                let number = name.to_str().and_then(|name| name.parse().ok()).filter(|_| is_ours);
                return Ok(number.map_or(Self::Stream(entry), Self::Descriptor));
            }
            match entry.symlink_metadata() {
                Ok(found) if found.is_symlink() => path = folder.join(entry.read_link()?),
                Ok(found) if found.is_dir() => return Err(Errno::ISDIR.into()),
                Ok(found) if !found.is_file() => return Ok(Self::Stream(entry)),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return Ok(Self::File(entry)),
            }
        }
        Err(Errno::LOOP.into())
    }
}

/// A second descriptor that shares the first one's position, so that what is written through either follows on.
pub(super) fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: the call touches no memory, and fails if the number is not open.
    let duplicate = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    if duplicate < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor was just made, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(duplicate) };
    if !fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(io::Error::other("it is open only for reading"));
    }
    Ok(file)
}
