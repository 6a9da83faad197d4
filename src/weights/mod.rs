//! Tensors by name, in memory or in mapped safetensors files, to be bound to a model's weights.

pub(crate) mod checkpoint;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use safetensors::{Dtype, SafeTensors};
use wavefuse_ir::{Parameter, Signature};

use self::checkpoint::Checkpoint;
use crate::{DType, Error, Tensor, TensorView, files, integrity};

/// How many names an error lists.
const LISTED_NAMES: usize = 12;

/// Tensors by name, for the `weight` parameters of a graph. Those that it does not name are ignored.
///
/// Clones share their tensors, as do the models that read them in place.
///
/// ```
/// use wavefuse::{Tensor, Weights};
///
/// let mut weights = Weights::new();
/// weights.insert("bias", Tensor::new(&[2], &[0.5_f32, 1.5])?);
/// assert_eq!(weights.get("bias")?.shape(), [2]);
/// # Ok::<(), wavefuse::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Weights {
    /// A tensor that cannot be read is an error only once it is asked for.
    tensors: BTreeMap<String, Result<Arc<Tensor>, Error>>,
}

impl Weights {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tensors of a `.safetensors` file, which is mapped into memory and not copied.
    ///
    /// For a checkpoint in shards, the path is that of its index, such as `model.safetensors.index.json`, or
    /// of its folder. Without an index, a folder stands for all its `.safetensors` files.
    ///
    /// The file may be replaced or deleted. If it is changed in place, every later use of its tensors fails.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let shards = integrity::reading_files(|| Checkpoint::find(path.as_ref())?.read())?;
        let mut all = Self::new();
        for (path, shard) in &shards {
            if let Some(name) = shard.names().find(|name| all.contains(name)) {
                let (earlier, _) =
                    shards.iter().find(|(_, it)| it.contains(name)).expect("this shard has it");
                return Err(held_twice(name, earlier, path));
            }
            all.merge(shard.clone());
        }
        Ok(all)
    }

    fn open_file(path: &Path) -> Result<Self, Error> {
        let file = Arc::new(files::map(path)?);
        let (header_bytes, metadata) = SafeTensors::read_metadata(&file)
            .map_err(|error| Error::file(path, format!("this is not a whole safetensors file: {error}")))?;
        let start = size_of::<u64>() + header_bytes;
        let tensors = metadata.tensors().into_iter().map(|(name, info)| {
            let range = start + info.data_offsets.0..start + info.data_offsets.1;
            let tensor = match DType::ALL.iter().find(|&&dtype| safetensors_dtype(dtype) == info.dtype) {
                Some(&dtype) => Tensor::shared(dtype, &info.shape, file.clone(), range).map_err(Error::from),
                None => {
                    Err(Error::file(path, format!("`{name}` holds {}, which wavefuse lacks", info.dtype)))
                }
            };
            (name, tensor.map(Arc::new))
        });
        Ok(Self { tensors: tensors.collect() })
    }

    /// Adds a tensor, in place of any with this name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.put(name.into(), Ok(Arc::new(tensor)));
    }

    pub(crate) fn put(&mut self, name: String, tensor: Result<Arc<Tensor>, Error>) {
        self.tensors.insert(name, tensor);
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The tensor with this name, if there is one that can be read.
    #[cfg(feature = "onnx")]
    pub(crate) fn find(&self, name: &str) -> Option<&Arc<Tensor>> {
        self.tensors.get(name)?.as_ref().ok()
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.tensors.remove(name);
    }

    /// Adds the tensors of `other`, such as another shard of a checkpoint, in place of any with their names.
    pub fn merge(&mut self, other: Weights) {
        self.tensors.extend(other.tensors);
    }

    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Result<TensorView<'_>, Error> {
        let tensor = self.shared(name)?;
        integrity::while_unchanged(&integrity::files_of([tensor]), || Ok(tensor.view()))
    }

    pub(crate) fn shared(&self, name: &str) -> Result<&Arc<Tensor>, Error> {
        match self.tensors.get(name) {
            Some(tensor) => tensor.as_ref().map_err(Error::clone),
            None => Err(Error::Input(format!("no tensor is named `{name}`; {}", self.listing()))),
        }
    }

    /// A tensor for each `chosen` input, in order, or else an error that lists what is missing. A tensor for an
    /// input that was fixed must have the value that it was fixed to.
    pub(crate) fn select(
        &self,
        signature: &Signature,
        chosen: impl Fn(&Parameter) -> bool,
    ) -> Result<Vec<Arc<Tensor>>, Error> {
        for fixed in signature.fixed.iter().filter(|fixed| self.contains(&fixed.name)) {
            fixed.check(&self.get(&fixed.name)?).map_err(Error::bind)?;
        }
        let wanted = || signature.inputs.iter().filter(|input| chosen(input));
        let missing = wanted().filter(|input| !self.contains(&input.name));
        let missing: Vec<_> = missing.map(|input| format!("`{input}`")).collect();
        if missing.is_empty() {
            return wanted().map(|input| self.shared(&input.name).cloned()).collect();
        }
        let (name, missing) = (signature.name.escape_debug(), abridged(missing));
        Err(Error::Input(format!("`{name}` expects {missing}, but {}", self.listing())))
    }

    fn listing(&self) -> String {
        let names: Vec<_> = self.names().map(|name| format!("`{}`", name.escape_debug())).collect();
        if names.is_empty() {
            "no tensors were given".into()
        } else {
            format!("the given tensors are {}", abridged(names))
        }
    }
}

impl<Name: Into<String>> FromIterator<(Name, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (Name, Tensor)>>(tensors: I) -> Self {
        let mut weights = Self::new();
        tensors.into_iter().for_each(|(name, tensor)| weights.insert(name, tensor));
        weights
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}

/// The error for a name that two files have, as only the user knows which of them is meant.
pub(crate) fn held_twice(name: &str, earlier: &Path, later: &Path) -> Error {
    Error::file(later, format!("`{}` is also in {}", name.escape_debug(), earlier.display()))
}

/// The first few items, and how many more there are.
pub(crate) fn abridged(items: Vec<String>) -> String {
    match items.split_at_checked(LISTED_NAMES) {
        Some((listed, rest)) if !rest.is_empty() => format!("{} and {} more", listed.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

pub(crate) fn safetensors_dtype(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        _ => unreachable!("{dtype} has no name in safetensors"),
    }
}
