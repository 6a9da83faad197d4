//! A model's files: in a folder, or on the Hugging Face hub by way of the cache that its own tools use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use wavefuse::{Graph, Weights};

use crate::Result;

/// A folder, or else the name of a model on the hub, such as `microsoft/resnet-50`.
pub struct Checkpoint<'a>(pub &'a str);

impl Checkpoint<'_> {
    /// The path of one of its files, if it has that.
    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let (Self(model), folder) = (self, Path::new(self.0));
        if folder.is_dir() {
            return Ok(Some(folder.join(name)).filter(|path| path.exists()));
        }
        Ok(download(model, name).map_err(|error| {
            format!("{model} is no folder, and its {name} cannot be fetched from Hugging Face: {error}")
        })?)
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.find(name)?.ok_or_else(|| format!("{} has no {name}", self.0))?)
    }

    /// The text of a file, if it has that.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let text = self.find(name)?.map(std::fs::read_to_string).transpose();
        let text = text.map_err(|error| format!("{name} of {}: {error}", self.0))?;
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    /// The contents of a JSON file, if it has that.
    pub fn optional_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(parsed.map_err(|error| format!("{name} of {}: {error}", self.0))?)
    }

    /// The contents of a JSON file.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        Ok(self.optional_json(name)?.ok_or_else(|| format!("{} has no {name}", self.0))?)
    }

    /// Its tokenizer, without the cutting and padding that the last call before it was saved leaves in the file.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let path = self.file("tokenizer.json")?;
        let mut tokenizer =
            Tokenizer::from_file(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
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
            .ok_or_else(|| format!("{} has no model.safetensors, nor an index of shards", self.0))?;
        let mut weights = Weights::new();
        for shard in BTreeSet::from_iter(index.weight_map.into_values()) {
            weights.merge(Weights::open(self.file(&shard)?)?);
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

#[cfg(feature = "hub")]
fn download(model: &str, file: &str) -> Result<Option<PathBuf>> {
    let (owner, name) = model.split_once('/').ok_or("a model's name is OWNER/NAME")?;
    let repository = hf_hub::HFClientSync::new()?.model(owner, name);
    let mut outcome = repository.download_file().filename(file).local_files_only(true).send();
    if !matches!(outcome, Ok(_) | Err(hf_hub::HFError::EntryNotFound { .. })) {
        eprintln!("Fetching {file} of {model}");
        outcome = repository.download_file().filename(file).send();
    }
    match outcome {
        Err(hf_hub::HFError::EntryNotFound { .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

#[cfg(not(feature = "hub"))]
fn download(_model: &str, _file: &str) -> Result<Option<PathBuf>> {
    Err("this program was built without its `hub` feature".into())
}
