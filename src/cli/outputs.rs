//! Saves a model's outputs, by their names, in the format that a file's extension asks for.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};
use wavefuse_ir::{Parameter, Signature};

use super::file_use::Sink;
use super::{extension, numpy};
use crate::weights::safetensors_dtype;
use crate::{DType, Error, Tensor, files};

enum Format {
    Safetensors,
    Npz,
    Npy,
}

/// A file that can hold a model's outputs.
pub struct OutputFile<'a> {
    path: &'a Path,
    format: Format,
    outputs: &'a [Parameter],
}

impl<'a> OutputFile<'a> {
    /// Refuses a file that cannot, before any time goes into the run.
    pub fn new(path: &'a Path, signature: &'a Signature) -> Result<Self, Error> {
        let outputs = &signature.outputs;
        let refuse = |cause: String| Err(Error::file(path, cause));
        let kind = match extension(path) {
            none if none.is_empty() && path != Path::new("-") && Sink::of(path).is_stream() => {
                "safetensors".into()
            }
            kind => kind,
        };
        let format = match (&*kind, outputs.iter().find(|output| output.ty.dtype == DType::BF16)) {
            ("safetensors", _) if outputs.iter().any(|output| output.name == "__metadata__") => {
                return refuse("safetensors reserves the name `__metadata__`; use a .npz file".into());
            }
            ("npz", _) if !outputs.iter().all(|output| numpy::is_storable(&output.name)) => {
                return refuse(
                    "an output's name is too long for it, or holds a NUL; use a .safetensors file".into(),
                );
            }
            ("npz", _)
                if let Some(name) = numpy::shadowed_name(&outputs.iter().map(|it| &*it.name).collect()) =>
            {
                let (name, stem) =
                    (name.escape_debug(), name.strip_suffix(".npy").unwrap_or(name).escape_debug());
                return refuse(format!(
                    "NumPy would read the output `{stem}` for `{name}`; use a .safetensors file"
                ));
            }
            ("safetensors", _) => Format::Safetensors,
            ("npz" | "npy", Some(output)) => {
                return refuse(format!(
                    "NumPy has no type for the output `{output}`; use a .safetensors file"
                ));
            }
            ("npz", _) => Format::Npz,
            ("npy", _) if outputs.len() == 1 => Format::Npy,
            ("npy", _) => return refuse(format!("the model has {} outputs; use a .npz file", outputs.len())),
            _ => return refuse("--outputs takes a .safetensors, .npz or .npy file".into()),
        };
        Ok(Self { path, format, outputs })
    }

    /// The elements go straight from the tensors to the file.
    pub fn write(&self, tensors: &[Tensor]) -> Result<(), Error> {
        let named = self.outputs.iter().map(|output| output.name.as_str()).zip(tensors);
        files::write_with(self.path, |file| {
            let mut file = BufWriter::new(file);
            match self.format {
                Format::Safetensors => write_safetensors(&mut file, named.collect())?,
                Format::Npz => numpy::write_archive(&mut file, named)?,
                Format::Npy => numpy::write_array(&mut file, &tensors[0])?,
            }
            file.flush()
        })
    }
}

/// The crate's own writers either copy everything into memory or insist on a path.
fn write_safetensors(file: &mut impl Write, mut tensors: Vec<(&str, &Tensor)>) -> io::Result<()> {
    // With the widest types first, and a padded header, each tensor is aligned, and so can be aliased.
    tensors.sort_by_key(|(name, tensor)| (Reverse(tensor.dtype().bytes()), *name));
    let entries = tensors.iter().scan(0, |end, (name, tensor)| {
        let data_offsets = (std::mem::replace(end, *end + tensor.bytes().len()), *end);
        let (dtype, shape) = (safetensors_dtype(tensor.dtype()), tensor.shape().to_vec());
        Some((name.to_string(), TensorInfo { dtype, shape, data_offsets }))
    });
    let mut header = serde_json::to_vec(&Metadata::new(None, entries.collect()).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| file.write_all(tensor.bytes()))
}
