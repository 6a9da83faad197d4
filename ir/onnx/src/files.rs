//! Maps a model's file, and the files of external data beside it.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use prost::bytes::Bytes;
use wavefuse_ir::GraphError;
use wavefuse_ir::graph::MAX_NODES;

use crate::obstacle::quoted;
use crate::{Obstacle, proto};

/// A smaller file is copied. A model may have one for each tensor, and a process only some 65,000 mappings.
const MIN_MAPPED_BYTES: usize = 4096;

/// The message in a file. Its raw data stays in the mapping.
pub fn decode<M: prost::Message + Default>(path: &Path, kind: &str) -> Result<M, Obstacle> {
    decode_bytes(map(path)?, kind)
}

/// The model in a file. Its nodes are counted first, as each takes far more memory than it does there.
pub fn decode_model(path: &Path) -> Result<proto::Model, Obstacle> {
    let bytes = map(path)?;
    let outline = decode_bytes::<proto::ModelOutline>(bytes.clone(), "model")?.graph.unwrap_or_default();
    GraphError::limit("the number of nodes", outline.node.len().max(outline.initializer.len()), MAX_NODES)?;
    decode_bytes(bytes, "model")
}

fn decode_bytes<M: prost::Message + Default>(bytes: Bytes, kind: &str) -> Result<M, Obstacle> {
    // Prost names every field on the way to the fault, which says nothing to a user.
    M::decode(bytes).map_err(|error| match error.to_string().rsplit(": ").next().unwrap_or_default() {
        "recursion limit reached" => {
            "the nesting of its subgraphs is above the limit, or it is damaged".into()
        }
        cause => format!("this is no ONNX {kind}, or one that was cut short ({cause})").into(),
    })
}

fn map(path: &Path) -> Result<Bytes, String> {
    let mapped = wavefuse_ir::files::map(path).map_err(|error| error.to_string())?;
    Ok(if mapped.len() < MIN_MAPPED_BYTES {
        Bytes::copy_from_slice(&mapped)
    } else {
        Bytes::from_owner(mapped)
    })
}

/// The files that a model may take data from, each mapped once.
pub struct Folder {
    model: PathBuf,
    mapped: Mutex<HashMap<String, Bytes>>,
}

impl Folder {
    pub fn of(model: &Path) -> Self {
        Self { model: std::path::absolute(model).unwrap_or(model.into()), mapped: Mutex::default() }
    }

    /// The file that a tensor's `external_data` names, whether or not it may be read.
    pub fn path(&self, entries: &[proto::Entry]) -> Option<PathBuf> {
        let location = entries.iter().find(|entry| entry.key == "location")?;
        Some(self.model.parent()?.join(&location.value))
    }

    /// The bytes that a tensor's `external_data` names. Without a length, it has `expected_bytes`.
    pub fn read(&self, entries: &[proto::Entry], expected_bytes: usize) -> Result<Bytes, Obstacle> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse()
                    .map_err(|_| format!("the {key} of its external data, {}, is no size", quoted(text)))
            })
        };
        let location = entry("location").ok_or("its external data has no location")?;
        let (offset, length) = (number("offset", 0)?, number("length", expected_bytes)?);
        let failure = |cause: String| format!("external data {}: {cause}", quoted(location));
        let file = self.file(location).map_err(failure)?;
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(failure(format!("the file ends too early, after {} bytes", file.len())).into()),
        }
    }

    fn file(&self, location: &str) -> Result<Bytes, String> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if !mapped.contains_key(location) {
            mapped.insert(location.into(), map(&self.resolve(Path::new(location))?)?);
        }
        Ok(mapped[location].clone())
    }

    /// A model from a stranger must not read the user's other files. A link may lead out of the model's folder
    /// only to the folder that the model's own file links to, or to a blob of the Hugging Face cache that it is in.
    fn resolve(&self, location: &Path) -> Result<PathBuf, String> {
        const OUTSIDE: &str = "it lies outside the model's folder";
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(OUTSIDE.into());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| error.to_string());
        let folder = self.model.parent().ok_or(OUTSIDE)?;
        let file = real(&folder.join(location))?;
        let (folder, model) = (real(folder)?, real(&self.model)?);
        let is_inside = file.starts_with(&folder)
            || file.parent() == model.parent()
            || [&folder, &model]
                .into_iter()
                .filter_map(|it| hub_repository(it))
                .any(|it| is_blob_of(&file, it));
        if is_inside { Ok(file) } else { Err(OUTSIDE.into()) }
    }
}

/// The folder of the repository in Hugging Face's cache that a path lies in. The cache is laid out like this:
///
/// ```text
/// models--OWNER--NAME/snapshots/COMMIT/onnx/model.onnx_data   a link to the next
/// models--OWNER--NAME/blobs/ETAG                              the file, or a link to the next
/// blobs/XX/HASH                                               shared by all repositories; XX starts the hash
/// ```
fn hub_repository(path: &Path) -> Option<&Path> {
    let parts = path.ancestors().filter(|part| part.ends_with("snapshots") || part.ends_with("blobs"));
    let is_repository =
        |folder: &&Path| folder.file_name().is_some_and(|it| it.to_string_lossy().contains("--"));
    parts.filter_map(Path::parent).find(is_repository)
}

/// Whether the file is one of the repository's own blobs, or a shared one.
fn is_blob_of(file: &Path, repository: &Path) -> bool {
    let Some(folder) = file.parent() else { return false };
    let prefix = folder.file_name().unwrap_or_default().as_encoded_bytes();
    let is_prefix = prefix.len() == 2 && prefix.iter().all(u8::is_ascii_hexdigit);
    folder == repository.join("blobs")
        || is_prefix && folder.parent() == Some(&repository.with_file_name("blobs"))
}
