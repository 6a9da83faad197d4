//! Writes a file so that a reader, or whoever comes after a crash, sees the old file or the whole new one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Replaces the file, or the one that it links to, with what `fill` writes. A process that is killed meanwhile
/// leaves its unfinished file beside it, under a name that starts with `.tmp`.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = match fs::metadata(path) {
        // A pipe, or a device such as /dev/null, must be written to.
        Ok(metadata) if !metadata.is_file() => return fill(&mut File::create(path)?),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        found => found.ok(),
    };
    let folder = path.parent().unwrap_or(path);
    if let Ok(target) = fs::read_link(path).map(|target| folder.join(target)) {
        // A link in /proc may lead to an open file that no path leads to.
        let has_path = existing.is_none() || target.exists();
        return if has_path { replace_file(&target, fill) } else { fill(&mut File::create(path)?) };
    }
    let mut temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    fill(temporary.as_file_mut())?;
    temporary.as_file().sync_data()?;
    temporary.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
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
