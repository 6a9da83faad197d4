//! Gathers a model's inputs and weights from `--inputs` and `--input`, or makes them up for `bench`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use wavefuse_ir::{Bindings, DType, Parameter, Scalar, Signature, comma_separated};

use super::execution::Execution;
use super::file_use::Identity;
use super::{convert, extension, numpy};
use crate::weights::checkpoint::{Checkpoint, refuse_gaps};
use crate::weights::{abridged, held_twice};
use crate::{Error, Tensor, Weights};

/// A random tensor repeats after this many elements, a prime, so that gigabytes take no time to make.
const RANDOM_PERIOD: usize = 1_000_003;

/// The options that take several files.
const FILE_LISTS: [&str; 2] = ["--inputs", "--weights"];
/// The extensions of a MODEL, which ends such a list.
const MODEL_EXTENSIONS: [&str; 4] = ["wf", "onnx", "wfp", "csv"];

/// Repeats the option before each further file of a shell glob: `--inputs a b` becomes `--inputs a --inputs b`.
/// An option of clap's with several values would also take the MODEL of `run --inputs a.npz model.wf`.
pub fn spread_globs(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut spread: Vec<OsString> = Vec::new();
    for argument in arguments {
        if let [.., option, _] = &spread[..]
            && FILE_LISTS.iter().any(|list| option == list)
            && !argument.as_encoded_bytes().starts_with(b"-")
            && !MODEL_EXTENSIONS.contains(&&*extension(Path::new(&argument)))
        {
            spread.push(option.clone());
        }
        spread.push(argument);
    }
    spread
}

/// The tensors in the files, in the model's types.
pub fn read_files(paths: &[PathBuf], signature: &Signature) -> Result<Weights, Error> {
    let mut tensors = read_as_stored(paths, signature)?;
    convert::to_model_types(&mut tensors, signature);
    Ok(tensors)
}

/// The names of the tensors in the files, whose elements are not read.
pub fn names_in(paths: &[PathBuf]) -> Result<BTreeSet<String>, Error> {
    Ok(read_as_stored(paths, &Signature::default())?.names().map(String::from).collect())
}

/// Tensors that the model does not name are listed but not used, as a checkpoint has many.
fn read_as_stored(paths: &[PathBuf], signature: &Signature) -> Result<Weights, Error> {
    let names = signature.input_names();
    let mut files = Vec::new();
    for path in paths {
        match &*extension(path) {
            kind if path.is_dir() || matches!(kind, "safetensors" | "json") => {
                files.extend(Checkpoint::find(path)?.read()?);
            }
            "npz" => files.push((path.clone(), numpy::read_archive(path, |name| names.contains(name))?)),
            "npy" => {
                return Err(Error::file(path, "a .npy file holds no name; give it as --input NAME=FILE.npy"));
            }
            _ => {
                path.metadata().map_err(|error| Error::file(path, error))?;
                let kinds = "a .safetensors or .npz file, or from shards by their index or folder";
                return Err(Error::file(path, format!("named tensors come from {kinds}")));
            }
        }
    }
    let (mut tensors, mut origins) = (Weights::new(), BTreeMap::<&str, &Path>::new());
    for (path, file) in &files {
        for name in file.names().filter(|name| names.contains(name)) {
            // A glob may match both an index and its shards.
            if let Some(earlier) = origins.insert(name, path)
                && Identity::of(earlier) != Identity::of(path)
            {
                return Err(held_twice(name, earlier, path));
            }
        }
        tensors.merge(file.clone());
    }
    // An ONNX model would take the weights of a missing shard from its own initializers.
    if signature.inputs.iter().any(|input| input.is_weight && !tensors.contains(&input.name)) {
        refuse_gaps(&Vec::from_iter(files.iter().map(|(path, _)| path.clone())))?;
    }
    Ok(tensors)
}

/// The tensors of `--inputs`, and in their place those of `--input`, in the model's types.
pub fn read(arguments: &Execution, signature: &Signature) -> Result<Weights, Error> {
    let mut tensors = read_as_stored(&arguments.inputs, signature)?;
    let (names, mut given) = (signature.input_names(), BTreeSet::new());
    for text in &arguments.input {
        // A name may hold an `=`, and so may a path.
        let mut splits = text.rmatch_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
        let Some((name, path)) = splits.find(|(name, _)| names.contains(name)) else {
            let name = text.split('=').next().unwrap_or_default().escape_debug();
            let expected = abridged(signature.inputs.iter().map(|input| format!("`{input}`")).collect());
            return Err(Error::Input(format!("the model has no input `{name}`; it expects {expected}")));
        };
        if !given.insert(name) {
            return Err(Error::Input(format!("--input gives `{}` twice", name.escape_debug())));
        }
        tensors.put(name.into(), Ok(numpy::read_array(Path::new(path))?));
    }
    convert::to_model_types(&mut tensors, signature);
    Ok(tensors)
}

/// Checks that the `chosen` inputs are there and fit, and adds the sizes that they give to `bindings`.
pub fn check(
    tensors: &Weights,
    signature: &Signature,
    chosen: impl Fn(&Parameter) -> bool,
    bindings: &mut Bindings,
) -> Result<(), Error> {
    let selected = tensors.select(signature, &chosen)?;
    let views: Vec<_> = selected.iter().map(|tensor| tensor.view()).collect();
    signature.bind_some(chosen, &views, bindings).map_err(Error::bind)
}

/// Adds a seeded random tensor for each input that is missing, and gives their names.
pub fn complete<'a>(
    tensors: &mut Weights,
    signature: &'a Signature,
    bindings: &mut Bindings,
) -> Result<Vec<&'a str>, Error> {
    check(tensors, signature, |input| tensors.contains(&input.name), bindings)?;
    let open = Vec::from_iter(
        signature.symbols_bound_by(|_| true).into_iter().filter(|n| !bindings.contains_key(n)),
    );
    if let Some(first) = open.first() {
        let open = comma_separated(&open);
        return Err(Error::Input(format!(
            "random inputs need a size for {open}; give one as --dim {first}=64"
        )));
    }
    let missing =
        Vec::from_iter(signature.inputs.iter().zip(0..).filter(|(input, _)| !tensors.contains(&input.name)));
    for &(Parameter { name, ty, .. }, seed) in &missing {
        tensors.insert(name, random(ty.dtype, &ty.bound_shape(bindings), seed)?);
    }
    Ok(missing.into_iter().map(|(input, _)| input.name.as_str()).collect())
}

/// Floats are normally distributed. Integers are 0 or 1, so that they serve as indices and masks.
fn random(dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor, Error> {
    let (mut tensor, mut generator) = (Tensor::zeros(dtype, shape)?, fastrand::Rng::with_seed(seed));
    let period = Tensor::from_fn(dtype, &[tensor.len().clamp(1, RANDOM_PERIOD)], |_| {
        if !dtype.is_float() {
            return Scalar::from_bool(generator.bool());
        }
        // The Box-Muller transform.
        let radius = (-2.0 * (1.0 - generator.f64()).ln()).sqrt();
        Scalar::from_f64(dtype, radius * (std::f64::consts::TAU * generator.f64()).cos())
    })?;
    for chunk in tensor.bytes_mut().chunks_mut(period.bytes().len()) {
        chunk.copy_from_slice(&period.bytes()[..chunk.len()]);
    }
    Ok(tensor)
}
