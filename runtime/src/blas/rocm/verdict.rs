//! Keeps the verdict of a trial, in a file for each chip and build. Losing one only costs another trial.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::files::Installation;
use super::trial::{self, Verdict};
use crate::device::Device;
use crate::device::hip::Hip;
use crate::{Machine, replace_file};

#[derive(Serialize, Deserialize)]
struct Record {
    /// All that the verdict depends on, a line for each thing.
    circumstances: Vec<String>,
    verdict: Verdict,
}

/// The verdict that was kept.
pub fn recall(installation: &Installation, hip: &Hip, cache: Option<&Path>) -> Option<Verdict> {
    let circumstances = circumstances(installation, hip);
    let bytes = fs::read(path(cache?, installation, hip, &circumstances)).ok()?;
    let record: Record = serde_json::from_slice(&bytes).ok()?;
    (record.circumstances == circumstances).then_some(record.verdict)
}

/// The verdict of a new trial, which is kept if the trial could be held.
pub fn renew(installation: &Installation, hip: &Hip, cache: Option<&Path>) -> Verdict {
    let record =
        Record { circumstances: circumstances(installation, hip), verdict: trial::hold(installation, hip)? };
    _ = cache.map(|cache| write(&path(cache, installation, hip, &record.circumstances), &record));
    record.verdict
}

/// A library is known by its files, as it must not be loaded to be asked.
fn circumstances(Installation { file, kernels, .. }: &Installation, hip: &Hip) -> Vec<String> {
    let (Ok(index) | Err(index)) = kernels;
    let (hip_file, index) = (hip.library_file().unwrap_or_default(), Path::new(index));
    // The folder's time changes when a kernel is added or removed.
    let files = [&hip_file, Path::new(file), index, index.parent().unwrap_or(index)].map(|file| {
        let stamp = |facts: fs::Metadata| {
            format!("{} bytes at {}.{:09}", facts.len(), facts.mtime(), facts.mtime_nsec())
        };
        format!("{}: {}", file.display(), fs::metadata(file).map_or("missing".into(), stamp))
    });
    let steers = |name: &str| {
        ["ROCBLAS_", "HIPBLASLT_", "TENSILE_", "HSA_OVERRIDE_", "HSA_XNACK"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let variables = Machine::this().environment.into_iter().filter(|(name, _)| steers(name));
    let description = hip.description();
    [format!("wavefuse {}", env!("CARGO_PKG_VERSION")), format!("{}: {}", description.chip, description.name)]
        .into_iter()
        .chain(files)
        .chain(variables.map(|(name, value)| format!("{name}={value}")))
        .collect()
}

fn path(cache: &Path, installation: &Installation, hip: &Hip, circumstances: &[String]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    circumstances.hash(&mut hasher);
    let (name, chip) = (installation.library.name(), &hip.description().chip);
    cache.join(format!("{name}-{chip}-{:016x}.json", hasher.finish()))
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("the file is in a folder"))?;
    replace_file(path, |file| file.write_all(&serde_json::to_vec_pretty(record)?))
}
