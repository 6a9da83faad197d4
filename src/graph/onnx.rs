//! Graphs from ONNX models.

use std::path::Path;

use wavefuse_ir::{Bindings, comma_separated};

use crate::{Error, Graph, Weights};

impl Graph {
    /// Imports an ONNX model, as [`Self::open`] does, with `sizes` for some of its symbolic dimensions.
    ///
    /// `tensors` may hold values for the model's inputs. An input that decides a shape or an axis takes its
    /// value from there, and is no input of the graph. One that has an initializer is an input only if it
    /// is there. If no graph would serve all sizes, the graph is for those of `tensors`.
    ///
    /// The model and its external data are mapped into memory, not copied. They must not be changed in
    /// place while the graph, or a model made from it, exists.
    pub fn open_onnx(
        path: impl AsRef<Path>,
        sizes: &[(&str, usize)],
        tensors: &Weights,
    ) -> Result<Self, Error> {
        let file = OnnxFile::open(path.as_ref())?;
        let symbols = file.model.declared().symbols_bound_by(|_| true);
        let binding = |&(name, size): &(&str, usize)| {
            let unknown =
                || format!("the model has no dimension `{name}`, only [{}]", comma_separated(&symbols));
            Ok((
                symbols.get(name).ok_or_else(|| Error::Input(unknown()))?.clone(),
                size.try_into().unwrap_or(i64::MAX),
            ))
        };
        file.import(&sizes.iter().map(binding).collect::<Result<_, Error>>()?, tensors)
    }
}

/// A decoded model, whose errors name its file.
pub(crate) struct OnnxFile<'a> {
    path: &'a Path,
    pub model: wavefuse_onnx::Model,
}

impl<'a> OnnxFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        Ok(Self { path, model: wavefuse_onnx::Model::open(path).map_err(|cause| Error::file(path, cause))? })
    }

    pub fn import(&self, sizes: &Bindings, tensors: &Weights) -> Result<Graph, Error> {
        let given = |name: &str| tensors.contains(name).then(|| tensors.get(name));
        self.model.inputs().filter_map(|(name, _)| given(name)).try_for_each(|tensor| tensor.map(drop))?;
        let graph = self.model.import(sizes, &|name| given(name)?.ok());
        graph.map(Graph).map_err(|obstacles| Error::file(self.path, obstacles))
    }
}
