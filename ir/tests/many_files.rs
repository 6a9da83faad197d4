//! More files are mapped than are kept open. It has a process to itself, as it uses up the open files' budget.

use std::fs;

use wavefuse_ir::files::{self, Watches};

#[test]
fn a_thousand_files_are_watched_with_few_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let path = |number: usize| folder.path().join(number.to_string());
    let map = |number| fs::write(path(number), "old").and_then(|()| files::map(&path(number))).unwrap();
    let mappings = Vec::from_iter((0..1_000).map(map));
    assert!(fs::read_dir("/proc/self/fd").unwrap().count() < 200);

    let watches = Watches::of(mappings.iter().map(|mapping| mapping.as_ptr().addr()));
    fs::remove_file(path(900)).unwrap();
    fs::write(path(900), "another file").unwrap();
    assert_eq!(watches.check(), Ok(()));
    fs::write(path(999), "the same file").unwrap();
    assert_eq!(watches.check().unwrap_err().path, path(999));
}
