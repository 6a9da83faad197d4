//! Gives a new file the protection of the one that it replaces: owner, group, mode, ACL and other extended
//! attributes. If any of that fails, the old file must stay, as the new one could be open to other people.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{self as system, Access, AtFlags, CWD, XattrFlags};
use rustix::io::{self as errors, Errno};

/// Linux's limit on an extended attribute's value, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// These vouch for the old contents, so a write in place would drop or renew them too.
const CONTENT_ATTRIBUTES: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];

/// Fails if the file may not be written. A rename asks only the folder, and root is never asked.
pub fn refuse_read_only(path: &Path, old: &Metadata) -> io::Result<()> {
    if old.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    Ok(system::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
}

/// Copies the protection of the file at `path`, which `old` describes.
pub fn copy(path: &Path, old: &Metadata, new: &File) -> io::Result<()> {
    let lost = |what: &str, error: io::Error| {
        io::Error::new(error.kind(), format!("its {what} cannot be kept: {error}"))
    };
    let created = new.metadata()?;
    if (created.uid(), created.gid()) != (old.uid(), old.gid()) {
        fchown(new, Some(old.uid()), Some(old.gid())).map_err(|error| lost("owner and group", error))?;
    }
    copy_attributes(path, new).map_err(|error| lost("ACL and extended attributes", error.into()))?;
    // The mode is last. With an ACL its group bits are the mask, which without that would be the group's rights.
    if new.metadata()?.mode() != old.mode() {
        new.set_permissions(old.permissions()).map_err(|error| lost("mode", error))?;
    }
    Ok(())
}

fn copy_attributes(path: &Path, new: &File) -> errors::Result<()> {
    let wanted = attributes(
        |names| system::listxattr(path, names),
        |name, value| system::getxattr(path, name, value),
    )?;
    // A new file inherits its folder's default ACL, which the old one may not have had.
    let inherited = attributes(
        |names| system::flistxattr(new, names),
        |name, value| system::fgetxattr(new, name, value),
    )?;
    for name in inherited.keys().filter(|&name| !wanted.contains_key(name)) {
        system::fremovexattr(new, &name[..])?;
    }
    for (name, value) in wanted.iter().filter(|&(name, value)| inherited.get(name) != Some(value)) {
        system::fsetxattr(new, &name[..], value, XattrFlags::empty())?;
    }
    Ok(())
}

/// A file's extended attributes by name. Both functions fill a buffer, and give the length that they used.
fn attributes(
    list: impl Fn(&mut [u8]) -> errors::Result<usize>,
    get: impl Fn(&[u8], &mut [u8]) -> errors::Result<usize>,
) -> errors::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let length = match list(&mut names) {
        Err(Errno::NOTSUP) => 0,
        listed => listed?,
    };
    let mut found = BTreeMap::new();
    for name in names[..length].split(|&byte| byte == 0) {
        if !name.is_empty() && !CONTENT_ATTRIBUTES.contains(&name) {
            let length = get(name, &mut value)?;
            found.insert(name.to_vec(), value[..length].to_vec());
        }
    }
    Ok(found)
}
