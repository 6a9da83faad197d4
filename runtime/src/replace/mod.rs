//! Writes a file so that a reader, or whoever comes after a crash, sees the old file or the whole new one.

mod destination;
mod protection;
mod temporary;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

pub use destination::Destination;
pub use temporary::{TemporaryFile, remove_temporary_files_and};

/// Replaces the file, or the one that it links to, with what `fill` writes, and keeps its protection. Its other
/// hard links keep the old contents. What is no regular file, such as `/dev/stdout`, is only written to.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    match Destination::of(path)? {
        Destination::Descriptor(number) => fill(&mut destination::duplicate(number)?),
        Destination::Stream(path) => fill(&mut open_stream(&path)?),
        Destination::File(path) => {
            let mut replacement = replacement(&path)?;
            fill(replacement.file())?;
            replacement.file().sync_data()?;
            replacement.persist(&path)
        }
    }
}

/// Fails as [`replace_file`] would before its first byte, and changes nothing.
pub fn check_replaceable(path: &Path) -> io::Result<()> {
    match Destination::of(path)? {
        Destination::Descriptor(number) => destination::duplicate(number).map(drop),
        // To open and close a FIFO would tell its reader that all has been written.
        Destination::Stream(path) => path.metadata().map(drop),
        Destination::File(path) => replacement(&path).map(drop),
    }
}

/// Another process's descriptor may lead to a regular file, which must keep what it holds.
fn open_stream(path: &Path) -> io::Result<File> {
    File::options().write(true).append(path.is_file()).open(path)
}

/// An empty file beside the one at `path`, with its protection.
fn replacement(path: &Path) -> io::Result<TemporaryFile> {
    let folder = path.parent().expect("a destination's path is absolute");
    let old = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return TemporaryFile::new(folder, 0o666),
        found => found?,
    };
    protection::refuse_read_only(path, &old)?;
    // Nobody else may open it before it has the old file's protection.
    let mut new = TemporaryFile::new(folder, 0o600).map_err(|error| {
        io::Error::new(error.kind(), format!("its replacement cannot be made in its folder: {error}"))
    })?;
    protection::copy(path, &old, new.file())?;
    Ok(new)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_write_through_a_link_is_whole_or_leaves_no_trace() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("target", &link).unwrap();
        for (old, new) in [(None, "first"), (Some("first"), "second")] {
            let cut_short = |file: &mut File| file.write_all(b"half").and(Err(io::Error::other("full")));
            assert!(replace_file(&link, cut_short).is_err());
            assert_eq!(fs::read_to_string(&target).ok().as_deref(), old);
            replace_file(&link, |file| file.write_all(new.as_bytes())).unwrap();
            assert_eq!(fs::read_to_string(&target).unwrap(), new);
            assert!(link.is_symlink() && folder.path().read_dir().unwrap().count() == 2);
        }
    }
}
