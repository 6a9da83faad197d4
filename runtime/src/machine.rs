//! A root folder and an environment, read by the paths that they would have on a real machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// What a diagnosis, or a search for libraries, may look at.
pub struct Machine {
    /// The folder that holds `sys`, `dev`, `proc` and `etc`.
    pub root: PathBuf,
    /// The environment's variables.
    pub environment: BTreeMap<String, String>,
    /// Tries a device file for reading and writing. A test replaces it, as no mode keeps root out.
    pub open: fn(&Path) -> io::Result<()>,
}

impl Machine {
    /// The one that this process runs on.
    pub fn this() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self {
            root: "/".into(),
            environment: std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
            open: |path| File::options().read(true).write(true).open(path).map(drop),
        }
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(path)).ok()?).trim().into())
    }

    /// The names in a folder, sorted.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The numbers in a file of `name decimal` lines.
    pub(crate) fn numbers(&self, path: &str) -> BTreeMap<String, u64> {
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.into(), words.next()?.parse().ok()?))
        };
        self.read(path).unwrap_or_default().lines().filter_map(entry).collect()
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    /// The release of Linux.
    pub(crate) fn kernel(&self) -> Option<String> {
        self.read("/proc/sys/kernel/osrelease")
    }

    /// A container under WSL has its kernel, but its device file only if that was passed in.
    pub(crate) fn is_wsl(&self) -> bool {
        self.has("/dev/dxg") || self.kernel().is_some_and(|release| release.contains("microsoft-standard"))
    }

    /// By the marks that Docker, Podman, Apptainer, systemd and Kubernetes leave.
    pub(crate) fn is_container(&self) -> bool {
        ["/.dockerenv", "/run/.containerenv", "/.singularity.d"].iter().any(|mark| self.has(mark))
            || ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| self.variable(name).is_some())
    }
}
