//! Writes files for other programs: a compiled model for `wavefuse run`, and tensors.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use wavefuse::{DType, Graph, Options, Program, TensorView, Weights};

use crate::{Checkpoint, Result, quoted};

#[derive(clap::Args)]
#[expect(missing_docs, reason = "clap would take it for the application's own description")]
pub struct Export {
    /// In place of a run, write the compiled model and weights.safetensors for `wavefuse run`
    #[arg(long, value_name = "FOLDER", requires = "target")]
    pub export: Option<PathBuf>,
    /// The targets to export for, such as gfx942,sm_90,cpu
    #[arg(long, value_delimiter = ',', requires = "export")]
    target: Vec<String>,
}

impl Export {
    /// Writes `weights.safetensors`, and a `.wfp` file for each graph, under its name. They share the weights.
    pub fn write(
        &self,
        folder: &Path,
        checkpoint: &Checkpoint<'_>,
        graphs: &[&Graph],
        weights: &Weights,
    ) -> Result<()> {
        let programs = Vec::from_iter(graphs.iter().map(|it| folder.join(it.name()).with_extension("wfp")));
        let weights_path = folder.join("weights.safetensors");
        for path in programs.iter().chain([&weights_path]) {
            checkpoint.refuse_to_overwrite(path, None)?;
        }
        fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", quoted(folder)))?;
        for (graph, path) in graphs.iter().zip(programs) {
            Program::compile(graph, &self.target, &Options::default())?.save(path)?;
        }
        let inputs = graphs[0].inputs();
        let names = inputs.iter().filter(|input| input.is_weight()).map(|weight| weight.name());
        let weights = names.map(|name| Ok((name, weights.get(name)?))).collect::<Result<Vec<_>>>()?;
        save_tensors(&weights, &weights_path)
    }
}

/// Writes tensors of floats to a `.safetensors` file.
pub fn save_tensors(tensors: &[(&str, TensorView<'_>)], path: &Path) -> Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        let dtype = match tensor.dtype() {
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            _ => Dtype::F32,
        };
        Ok((name, safetensors::tensor::TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes())?))
    });
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;
    Ok(fs::write(path, bytes).map_err(|error| format!("{}: {error}", quoted(path)))?)
}
