//! What mapping files does to the whole process: its descriptors, and its handling of SIGBUS.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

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

#[test]
fn a_bus_error_in_a_mapping_that_is_not_ours_still_ends_the_process() {
    const FOLDER: &str = "BUS_ERROR_FOLDER";
    const NAME: &str = "a_bus_error_in_a_mapping_that_is_not_ours_still_ends_the_process";
    let Some(folder) = env::var_os(FOLDER) else {
        let (folder, mut child) = (tempfile::tempdir().unwrap(), Command::new(env::current_exe().unwrap()));
        let output = child.arg(NAME).env(FOLDER, folder.path()).current_dir(&folder).output().unwrap();
        return assert_eq!(output.status.signal(), Some(libc::SIGBUS));
    };
    let path = Path::new(&folder).join("file");
    fs::write(&path, "some bytes").unwrap();
    let _ours = files::map(&path).unwrap();
    // SAFETY: the process is meant to end when it reads the mapping.
    let foreign = unsafe { memmap2::Mmap::map(&fs::File::open(&path).unwrap()) }.unwrap();
    fs::write(&path, "").unwrap();
    std::hint::black_box(foreign[0]);
}
