//! Tells the compiler where the LLVM that it links keeps its libraries, so that it can find that LLVM's linker,
//! and gives it a digest of its own sources, so that it never takes another compiler's work from a cache.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    if let Ok(directory) = std::env::var("DEP_LLVM_22_LIBDIR") {
        println!("cargo::rustc-env=WAVEFUSE_LLVM_LIBDIR={directory}");
    }
    let mut digest = DefaultHasher::new();
    // In a registry's copy the IR is no neighbour, and there its version says what it holds.
    for folder in ["src", "../ir/src"].map(Path::new).into_iter().filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        hash_files(folder, &mut digest)?;
    }
    println!("cargo::rustc-env=WAVEFUSE_SOURCES={:016x}", digest.finish());
    Ok(())
}

fn hash_files(folder: &Path, digest: &mut DefaultHasher) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            hash_files(&path, digest)?;
        } else if path.extension() == Some("rs".as_ref()) && path.exists() {
            (&path, fs::read(&path)?).hash(digest);
        }
    }
    Ok(())
}
