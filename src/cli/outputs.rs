//! Saves a model's outputs, by their names, in the format that a file's extension asks for.

use std::io;
use std::path::Path;

use wavefuse_ir::{Parameter, Signature};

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
        let format = match (&*extension(path), outputs.iter().find(|output| output.ty.dtype == DType::BF16)) {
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

    pub fn write(&self, tensors: &[Tensor]) -> Result<(), Error> {
        files::write(self.path, &self.encode(tensors).map_err(|error| Error::file(self.path, error))?)
    }

    fn encode(&self, tensors: &[Tensor]) -> io::Result<Vec<u8>> {
        let named = self.outputs.iter().map(|output| output.name.as_str()).zip(tensors);
        match self.format {
            Format::Safetensors => {
                let views = named.map(|(name, tensor)| {
                    let (dtype, shape) = (safetensors_dtype(tensor.dtype()), tensor.shape().to_vec());
                    safetensors::tensor::TensorView::new(dtype, shape, tensor.bytes())
                        .map(|view| (name, view))
                });
                let views: Result<Vec<_>, _> = views.collect();
                views.and_then(|views| safetensors::serialize(views, None)).map_err(io::Error::other)
            }
            Format::Npz => numpy::archive(named),
            Format::Npy => {
                let mut bytes = Vec::new();
                numpy::write_array(&mut bytes, &tensors[0]).map(|()| bytes)
            }
        }
    }
}
