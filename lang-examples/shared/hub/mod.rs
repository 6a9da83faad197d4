//! Models on the Hugging Face hub, read through the cache that its Python library keeps, under the same variables.
//!
//! ```text
//! $HF_HUB_CACHE/models--OWNER--NAME/
//!     refs/main                  the commit
//!     blobs/ETAG                 a file's bytes
//!     snapshots/COMMIT/FILE      a link to its blob
//!     .no_exist/COMMIT/FILE      empty: the commit has no such file
//! ```
//!
//! A model stays at the commit that the cache has, so its files never come from two versions.

#[cfg(feature = "hub")]
mod client;
#[cfg(feature = "hub")]
mod download;

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Result, quoted};

/// One model's folder in the cache.
pub struct Repository<'a> {
    /// `OWNER/NAME`.
    model: &'a str,
    folder: PathBuf,
}

impl<'a> Repository<'a> {
    pub fn new(model: &'a str) -> Result<Self> {
        let (owner, name) = (model.split_once('/').filter(|(owner, name)| is_word(owner) && is_word(name)))
            .ok_or("a model's name on the hub is OWNER/NAME")?;
        let cache = match path_variable("HF_HUB_CACHE").or_else(|| path_variable("HUGGINGFACE_HUB_CACHE")) {
            Some(cache) => cache,
            None => hub_home()?.join("hub"),
        };
        Ok(Self { model, folder: cache.join(format!("models--{owner}--{name}")) })
    }

    /// The path of one of its files, if it has that. The network is used only for what the cache does not know.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        // A shard's name comes from the model's index, and must not lead out of the cache.
        if file.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err("that is no name of a file in a repository".into());
        }
        let commit = self.cached_commit();
        if let Some(commit) = &commit {
            let path = self.snapshot_path(commit, file);
            if path.exists() {
                return Ok(Some(path));
            }
            if self.absence_path(commit, file).exists() {
                return Ok(None);
            }
        }
        #[cfg(feature = "hub")]
        if !is_offline() {
            return self.download(commit.as_deref(), file);
        }
        let why = match is_offline() {
            true => "HF_HUB_OFFLINE is set",
            false => "this program was built without its `hub` feature",
        };
        if commit.is_none() {
            return Err(format!("{} does not hold the model, and {why}", quoted(&self.folder)).into());
        }
        // A download of the whole model leaves no record of the files that it lacks.
        eprintln!("note: {} is taken to have no {}: none is cached, and {why}", self.model, quoted(file));
        Ok(None)
    }

    fn cached_commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_word(commit))
    }

    fn snapshot_path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    fn absence_path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }
}

/// Whether the text is safe as one part of a path or a URL.
fn is_word(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    !text.is_empty() && !text.starts_with('.') && text.chars().all(is_allowed)
}

fn is_offline() -> bool {
    is_true(variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE")))
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str()))
}

/// Where the cache and the token are kept by default.
fn hub_home() -> Result<PathBuf> {
    let caches = || path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = path_variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
    Ok(home.ok_or("there is no home folder for the cache; set HF_HOME")?)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// As in the Python library, a leading `~` is the home folder.
fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    match Path::new(&value).strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(value.into()),
    }
}
