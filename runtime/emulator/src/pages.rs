//! What the host's kernel says of this process's pages.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::LazyLock;

/// The whole pages that hold these addresses.
pub fn rounded_out(addresses: Range<u64>) -> Range<u64> {
    // SAFETY: it only reads a constant of the system.
    static PAGE_BYTES: LazyLock<u64> = LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64);
    let mask = *PAGE_BYTES - 1;
    addresses.start & !mask..addresses.end.saturating_add(mask) & !mask
}

/// Whether all of these pages can be written, or nothing if one cannot even be read.
pub fn are_writable(Range { mut start, end }: Range<u64>) -> Option<bool> {
    let mut is_writable = true;
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(['-', ' ']);
        let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
        let mapping = address()?..address()?;
        if mapping.contains(&start) {
            // The permissions are `rw-p` or the like, so this field ends at the first that is missing.
            let permissions = fields.next().filter(|permissions| permissions.starts_with('r'))?;
            is_writable &= permissions.starts_with("rw");
            start = mapping.end;
        }
        if start >= end {
            return Some(is_writable);
        }
    }
    None
}

pub fn are_mapped(Range { start, end }: Range<u64>) -> bool {
    // SAFETY: with this flag it changes nothing, and it fails if a page is not mapped.
    unsafe { libc::msync(start as *mut _, (end - start) as usize, libc::MS_ASYNC) == 0 }
}
