//! A file that gets its name only once it is whole.
//!
//! Where the file system has `O_TMPFILE`, the file has no name while it is written, so the kernel frees it
//! however the process ends. Elsewhere, as on NFS, and for the moment before the rename, it has a name that
//! starts with `.tmp`. Those names are listed here, so that a process can remove them when it is told to end.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, linkat};

use crate::lock;

/// The names that temporary files have now. It is locked while one is made, renamed or removed.
static NAMES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A file that is removed when it is dropped, unless it was [persisted](Self::persist).
pub struct TemporaryFile {
    file: File,
    folder: PathBuf,
    name: Option<PathBuf>,
}

impl TemporaryFile {
    /// An empty file in `folder`, with this mode less the umask.
    pub fn new(folder: &Path, mode: u32) -> io::Result<Self> {
        match File::options().write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder) {
            Ok(file) if link_in_proc(&file).exists() => Ok(Self { file, folder: folder.into(), name: None }),
            _ => Self::named(folder, mode),
        }
    }

    fn named(folder: &Path, mode: u32) -> io::Result<Self> {
        let create = |name: &Path| File::options().write(true).mode(mode).create_new(true).open(name);
        let (file, name) = with_new_name(folder, create)?;
        Ok(Self { file, folder: folder.into(), name: Some(name) })
    }

    /// The file, to be written.
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Puts it at `path`, on the same file system, in one step and in place of any file there.
    pub fn persist(mut self, path: &Path) -> io::Result<()> {
        let name = match &self.name {
            Some(name) => name.clone(),
            // A link cannot replace a file, and a rename needs a name to start from.
            None => {
                let source = link_in_proc(&self.file);
                let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                self.name.insert(with_new_name(&self.folder, link)?.1).clone()
            }
        };
        let mut names = lock(&NAMES);
        fs::rename(&name, path)?;
        names.remove(&name);
        self.name = None;
        Ok(())
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let mut names = lock(&NAMES);
            _ = fs::remove_file(name);
            names.remove(name);
        }
    }
}

/// Removes every temporary file, and calls `end`, which is to end the process. No thread makes another meanwhile.
pub fn remove_temporary_files_and(end: impl FnOnce()) {
    let names = lock(&NAMES);
    for name in names.iter() {
        _ = fs::remove_file(name);
    }
    end();
}

/// The only path by which a file without a name can be given one.
fn link_in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Has `create` make an entry under a free name in the folder, and lists that name.
fn with_new_name<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, PathBuf)> {
    let mut names = lock(&NAMES);
    let (created, name) = tempfile::Builder::new().make_in(folder, create)?.keep().map_err(|it| it.error)?;
    names.insert(name.clone());
    Ok((created, name))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_named_file_is_listed_until_it_is_persisted_or_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let listed = || lock(&NAMES).iter().filter(|name| name.starts_with(&folder)).count();
        let [mut kept, dropped] = [(); 2].map(|()| TemporaryFile::named(folder.path(), 0o600).unwrap());
        assert_eq!((listed(), folder.path().read_dir().unwrap().count()), (2, 2));
        kept.file().write_all(b"whole").unwrap();
        kept.persist(&folder.path().join("kept")).unwrap();
        drop(dropped);
        assert_eq!((listed(), folder.path().read_dir().unwrap().count()), (0, 1));
        assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"whole");
    }
}
