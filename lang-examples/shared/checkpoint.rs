//! A model's files: in a folder, or on the Hugging Face hub by way of the cache that its own tools use.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use wavefuse::{Graph, Weights};

use crate::hub::Repository;
use crate::{Result, quoted};

/// A model's files.
pub struct Checkpoint<'a> {
    name: &'a str,
    /// Those that have been asked for, and exist.
    found: RefCell<Vec<PathBuf>>,
}

impl Display for Checkpoint<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&quoted(self.name))
    }
}

impl<'a> Checkpoint<'a> {
    /// The name is a folder, or else a model on the hub, such as `microsoft/resnet-50`.
    pub fn new(name: &'a str) -> Self {
        Self { name, found: RefCell::default() }
    }

    /// The path of one of its files, if it has that.
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let folder = Path::new(self.name);
        let path = if folder.is_dir() {
            // A link that leads nowhere is a file that cannot be read, not one that the model lacks.
            Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok())
        } else {
            Repository::new(self.name).and_then(|repository| repository.find(file)).map_err(|error| {
                let file = quoted(file);
                format!("{self} is no folder, and its {file} cannot be fetched from Hugging Face: {error}")
            })?
        };
        self.found.borrow_mut().extend(path.clone());
        Ok(path)
    }

    fn required<T>(&self, file: &str, found: Option<T>) -> Result<T> {
        Ok(found.ok_or_else(|| format!("{self} has no {}", quoted(file)))?)
    }

    /// The text of a file, if it has that, without a byte order mark.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        let text = self.find(file)?.map(std::fs::read_to_string).transpose();
        let text = text.map_err(|error| format!("{file} of {self}: {error}"))?;
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    /// The contents of a JSON file, if it has that.
    pub fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let parsed = self.text(file)?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(parsed.map_err(|error| format!("{file} of {self}: {error}"))?)
    }

    /// The contents of a JSON file.
    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        self.required(file, self.optional_json(file)?)
    }

    /// Its tokenizer, without the cutting and padding that the last call before it was saved leaves in the file.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let mut tokenizer: Tokenizer = self.json("tokenizer.json")?;
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
    }

    /// Fails if `output` is, under any name, a file that has been read from here, or the application's `input`.
    pub fn refuse_to_overwrite(&self, output: &Path, input: Option<&Path>) -> Result<()> {
        let identity = |path: &Path| {
            path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
        };
        let (found, written) = (self.found.borrow(), identity(output));
        let mut inputs = found.iter().map(PathBuf::as_path).chain(input);
        match inputs.find(|input| written.is_some() && identity(input) == written) {
            Some(input) => {
                Err(format!("{} is not written, as it is the input {}", quoted(output), quoted(input)).into())
            }
            None => Ok(()),
        }
    }

    /// Its weights, from one file or from shards. The files are mapped, not read.
    pub fn weights(&self) -> Result<Weights> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        if let Some(path) = self.find("model.safetensors")? {
            return Ok(Weights::open(path)?);
        }
        let index: Index = self
            .optional_json("model.safetensors.index.json")?
            .ok_or_else(|| format!("{self} has no model.safetensors, nor an index of shards"))?;
        let mut weights = Weights::new();
        for shard in BTreeSet::from_iter(index.weight_map.into_values()) {
            weights.merge(Weights::open(self.required(&shard, self.find(&shard)?)?)?);
        }
        Ok(weights)
    }

    /// Its weights in the types that the graph takes. Those that already have theirs are never copied.
    pub fn weights_for(&self, graph: &Graph) -> Result<Weights> {
        let mut weights = self.weights()?;
        for parameter in graph.inputs().iter().filter(|parameter| parameter.is_weight()) {
            let stored = weights.get(parameter.name())?;
            if stored.dtype() != parameter.dtype() {
                weights.insert(parameter.name(), stored.to_tensor()?.cast(parameter.dtype())?);
            }
        }
        Ok(weights)
    }
}
