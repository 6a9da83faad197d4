//! Finds the files of a safetensors checkpoint, which may be one file, an index of shards, or a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::abridged;
use crate::{Error, Weights, files};

/// The names that Hugging Face's `transformers` gives a whole checkpoint and an index, and looks for in this order.
const USUAL_NAMES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// The files that a checkpoint's path stands for.
pub(crate) struct Checkpoint {
    index: Option<PathBuf>,
    /// Each file of tensors, with the names that the index promises it has.
    shards: BTreeMap<PathBuf, Vec<String>>,
}

#[derive(Deserialize)]
struct Index {
    /// Each tensor's shard, relative to the index.
    weight_map: BTreeMap<String, PathBuf>,
}

impl Checkpoint {
    pub fn find(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            Self::in_folder(path)
        } else if files::extension(path) == "json" {
            Self::by_index(path)
        } else {
            Ok(Self::of_shards([path.into()]))
        }
    }

    fn of_shards(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { index: None, shards: paths.into_iter().map(|path| (path, Vec::new())).collect() }
    }

    fn by_index(path: &Path) -> Result<Self, Error> {
        let Index { weight_map } = files::read_json(path, "index of safetensors shards")?;
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for (name, shard) in weight_map {
            // An index from a stranger must not name the user's other files.
            if !shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(Error::file(
                    path,
                    format!("the shard {} lies outside its folder", shard.display()),
                ));
            }
            shards.entry(path.with_file_name(shard)).or_default().push(name);
        }
        Ok(Self { index: Some(path.into()), shards })
    }

    /// An index decides where there is one, as a folder may hold the same weights in a second form too.
    fn in_folder(folder: &Path) -> Result<Self, Error> {
        let (mut indexes, mut shards) = (Vec::new(), Vec::new());
        for path in files::list(folder)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            match &*files::extension(&path) {
                // macOS leaves a `._NAME` beside each file that it copies.
                _ if name.starts_with('.') => {}
                "json" if name.contains(".safetensors.index.") => indexes.push(path),
                "safetensors" => shards.push(path),
                _ => {}
            }
        }
        // `model.fp16.safetensors` is a variant of `model.safetensors`, with the same tensors in another type.
        let all = shards.clone();
        let main_file = |path: &Path| path.with_extension("").with_extension("safetensors");
        shards.retain(|path| main_file(path) == *path || !all.contains(&main_file(path)));
        let usual = USUAL_NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file());
        match (&indexes[..], usual) {
            ([], _) if shards.is_empty() => Err(Error::file(folder, "the folder has no .safetensors file")),
            ([], _) => refuse_gaps(&shards).map(|()| Self::of_shards(shards)),
            (_, Some(usual)) => Self::find(&usual),
            ([only], None) => Self::by_index(only),
            (several, None) => {
                let names = abridged(several.iter().map(|path| path.display().to_string()).collect());
                Err(Error::file(folder, format!("the folder has several checkpoints; give one of {names}")))
            }
        }
    }

    /// All its files, the index too.
    #[cfg(feature = "cli")]
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.index.iter().chain(self.shards.keys())
    }

    /// Each shard's path and tensors.
    pub fn read(&self) -> Result<Vec<(PathBuf, Weights)>, Error> {
        let homes = BTreeMap::from_iter(
            self.shards.iter().flat_map(|(path, names)| names.iter().map(move |name| (name.as_str(), path))),
        );
        let mut shards = Vec::new();
        for (path, promised) in &self.shards {
            let mut tensors = Weights::open_file(path)?;
            if let Some((index, name)) =
                self.index.as_ref().zip(promised.iter().find(|it| !tensors.contains(it)))
            {
                return Err(Error::file(
                    path,
                    format!("it lacks `{name}`, which {} puts there", index.display()),
                ));
            }
            // A shard may still hold an old copy of a tensor that the index puts elsewhere.
            let is_old = |name: &&str| homes.get(name).is_some_and(|&home| home != path);
            for name in Vec::from_iter(tensors.names().filter(is_old).map(String::from)) {
                tensors.remove(&name);
            }
            shards.push((path.clone(), tensors));
        }
        Ok(shards)
    }
}

/// The prefix, the number and the count in a name such as `model-00001-of-00003.safetensors`.
pub(crate) fn shard_number(path: &Path) -> Option<(&str, usize, usize)> {
    let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    let (prefix, number) = start.rsplit_once('-')?;
    Some((prefix, number.parse().ok()?, count.parse().ok()?))
}

/// Fails if the names of the shards tell that one is missing, as after a download that was cut short.
pub(crate) fn refuse_gaps(shards: &[PathBuf]) -> Result<(), Error> {
    let mut series = BTreeMap::<_, (&Path, BTreeSet<_>)>::new();
    for path in shards {
        if let Some((prefix, number, count)) = shard_number(path) {
            series.entry((prefix, count)).or_insert((path, BTreeSet::new())).1.insert(number);
        }
    }
    for ((_, count), (path, numbers)) in series {
        if numbers.len() < count {
            return Err(Error::file(
                path,
                format!("it is one of {count} shards, but only {} can be found", numbers.len()),
            ));
        }
    }
    Ok(())
}
