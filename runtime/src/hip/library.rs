//! Finds and loads the HIP library of this machine.

use std::env;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::error::{Result, RuntimeError};

/// The variable that names the library's file, in place of a search.
const OVERRIDE: &str = "WAVEFUSE_HIP_LIBRARY";
const NAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
/// Tried last, so that its owner is told that it is too old and not that there is none.
const OLD_NAME: &str = "libamdhip64.so.5";

pub fn load() -> Result<Library> {
    let chosen = variable(OVERRIDE);
    let candidates = chosen.clone().map_or_else(candidates, |file| vec![file]);
    let mut cause = None;
    for file in &candidates {
        // SAFETY: this runs HIP's initialisers, as linking it would.
        match unsafe { Library::new(file) } {
            Ok(library) => return Ok(library),
            Err(error) if cause.is_none() && (chosen.is_some() || file.exists()) => {
                let detail = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                cause = Some(format!("the HIP library {} does not load: {detail}", file.display()));
            }
            Err(_) => {}
        }
    }
    Err(RuntimeError::Unavailable(cause.unwrap_or_else(|| {
        format!(
            "no HIP library (libamdhip64.so) is under ROCM_PATH or HIP_PATH, on the loader's path or in \
             /opt/rocm*. Install ROCm, or set {OVERRIDE} to the library's file"
        )
    })))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn candidates() -> Vec<PathBuf> {
    let libraries = |root: PathBuf| root.join("lib");
    let named = ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(variable);
    let installed = std::iter::once("/opt/rocm".into()).chain(versions(Path::new("/opt"), "rocm-"));
    let with_cores = |root: PathBuf| [vec![root.clone()], versions(&root, "core-")].concat();
    // A bare file name leaves the search to the system's loader.
    let folders: Vec<PathBuf> = (named.flat_map(with_cores).map(libraries))
        .chain([PathBuf::new()])
        .chain(installed.flat_map(with_cores).map(libraries))
        .collect();
    let current = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    current.chain(folders.iter().map(|folder| folder.join(OLD_NAME))).collect()
}

/// The entries of a folder that are named `prefix` and a version, newest first.
fn versions(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let versioned = folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let parts = name.to_str()?.strip_prefix(prefix)?.split('.');
        Some((parts.map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>(), entry.path()))
    });
    let mut found: Vec<_> = versioned.collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// Only the system's loader knows where it found a library that was asked for by its bare name.
pub fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address and fills the local, whose name lives as long as the library.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))?
    };
    std::fs::canonicalize(name.to_str().ok()?).ok()
}
