//! Writes files for other programs: the compiled model for `wavefuse run`, and embeddings.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use wavefuse::{DType, Options, Program, TensorView};

use crate::Result;
use crate::encoder::Encoder;

/// Writes `minilm.wfp` and `weights.safetensors`.
pub fn model(encoder: &Encoder, targets: &[String], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    Program::compile(&encoder.graph, targets, &Options::default())?.save(folder.join("minilm.wfp"))?;
    let inputs = encoder.graph.inputs();
    let names = inputs.iter().filter(|input| input.is_weight()).map(|weight| weight.name());
    let weights = names.map(|name| Ok((name, encoder.weights.get(name)?))).collect::<Result<Vec<_>>>()?;
    save(&weights, &folder.join("weights.safetensors"))
}

/// Writes one tensor, `embeddings`, with a row for each.
pub fn embeddings(rows: &[Vec<f32>], path: &Path) -> Result<()> {
    save(&[("embeddings", TensorView::new(&[rows.len(), rows[0].len()], &rows.concat())?)], path)
}

fn save(tensors: &[(&str, TensorView<'_>)], path: &Path) -> Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        let dtype = if tensor.dtype() == DType::F16 { Dtype::F16 } else { Dtype::F32 };
        Ok((name, safetensors::tensor::TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes())?))
    });
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;
    Ok(fs::write(path, bytes).map_err(|error| format!("{}: {error}", path.display()))?)
}
