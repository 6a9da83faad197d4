//! Graphs from ONNX models.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavefuse_ir::files::{Watches, record_new_mappings};
use wavefuse_ir::{Bindings, comma_separated};
use wavefuse_onnx::{Obstacle, Replacements};

use super::{Graph, Origin};
use crate::{Error, Weights};

impl Graph {
    /// Imports an ONNX model, as [`Self::open`] does, with `sizes` for some of its symbolic dimensions.
    ///
    /// `tensors` may hold values for the model's inputs. An input that decides a shape or an axis takes its
    /// value from there, and is no input of the graph. One that has an initializer is an input only if it
    /// is there. If no graph would serve all sizes, the graph is for those of `tensors`. A tensor with the name of
    /// any other initializer replaces that, and must have its type and shape.
    ///
    /// The model and its external data are mapped into memory, not copied. If one of these files is changed
    /// in place, every later use of its weights fails.
    pub fn open_onnx(
        path: impl AsRef<Path>,
        sizes: &[(&str, usize)],
        tensors: &Weights,
    ) -> Result<Self, Error> {
        let (file, mapped) = record_new_mappings(|| OnnxFile::open(path.as_ref()));
        let file = mapped.check().map_err(Error::changed).and(file)?;
        let symbols = file.model.declared().symbols_bound_by(|_| true);
        let binding = |&(name, size): &(&str, usize)| {
            let unknown =
                || format!("the model has no dimension `{name}`, only [{}]", comma_separated(&symbols));
            Ok((
                symbols.get(name).ok_or_else(|| Error::Input(unknown()))?.clone(),
                size.try_into().unwrap_or(i64::MAX),
            ))
        };
        let sizes = sizes.iter().map(binding).collect::<Result<_, Error>>()?;
        let (inputs, weights) = file.split(tensors)?;
        Import { file: file.with_weights(&weights)?, sizes, inputs, mapped }.into_graph()
    }

    /// The model imported again with `weights` in place of its initializers, or `None` if they name none.
    ///
    /// The graph itself cannot take them, as its constants may have been merged, or folded into shapes.
    pub(crate) fn with_initializers(&self, weights: &Weights) -> Result<Option<Self>, Error> {
        let Some(Import { file, sizes, inputs, mapped }) = self.1.import.as_deref() else { return Ok(None) };
        let mut replacements = weights.clone();
        for name in inputs.names() {
            replacements.remove(name);
        }
        if !file.model.initializers().any(|(name, _)| replacements.contains(name)) {
            return Ok(None);
        }
        let file = file.with_weights(&replacements)?;
        let graph = Import { file, sizes: sizes.clone(), inputs: inputs.clone(), mapped: mapped.clone() }
            .into_graph()?;
        // This refuses another value for an input that decided a shape.
        weights.select(graph.0.signature(), |_| false)?;
        Ok(Some(graph))
    }
}

/// All that decides which graph an ONNX model becomes.
pub(super) struct Import {
    file: OnnxFile,
    sizes: Bindings,
    /// The tensors that were given for the model's inputs.
    inputs: Weights,
    /// The model's files. An import folds small tensors into the graph, where they no longer know their file.
    mapped: Watches,
}

impl Import {
    fn into_graph(mut self) -> Result<Graph, Error> {
        let (graph, external_data) = record_new_mappings(|| self.file.import(&self.sizes, &self.inputs));
        self.mapped.extend(&external_data);
        let graph = self.mapped.check().map_err(Error::changed).and(graph)?;
        Ok(Graph(graph.0, Origin { import: Some(self.into()) }))
    }
}

/// A decoded model, whose errors name its file.
#[derive(Clone)]
pub(crate) struct OnnxFile {
    path: PathBuf,
    pub model: Arc<wavefuse_onnx::Model>,
}

impl OnnxFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let model = wavefuse_onnx::Model::open(path).map_err(|cause| Error::file(path, cause))?;
        Ok(Self { path: path.into(), model: model.into() })
    }

    /// The model with `weights` in place of the initializers of their names.
    pub fn with_weights(&self, weights: &Weights) -> Result<Self, Error> {
        let mut replacements = Replacements::new();
        for (name, _) in self.model.initializers().filter(|(name, _)| weights.contains(name)) {
            replacements.insert(name, weights.shared(name)?.clone());
        }
        if replacements.is_empty() {
            return Ok(self.clone());
        }
        let model = self.model.with_initializers(&replacements).map_err(|cause| self.refusal(&cause))?;
        Ok(Self { path: self.path.clone(), model: model.into() })
    }

    /// The graph for these tensors: those for the model's inputs shape it, and the others replace initializers.
    pub fn import(&self, sizes: &Bindings, tensors: &Weights) -> Result<Graph, Error> {
        let (inputs, weights) = self.split(tensors)?;
        let graph = self.with_weights(&weights)?.model.import(sizes, &|name| Some(inputs.find(name)?.view()));
        graph.map(Graph::new).map_err(|obstacle| self.refusal(&obstacle))
    }

    /// The tensors for the model's inputs, and the others.
    fn split(&self, tensors: &Weights) -> Result<(Weights, Weights), Error> {
        let (mut inputs, mut others) = (Weights::new(), tensors.clone());
        for (name, _) in self.model.inputs().filter(|(name, _)| tensors.contains(name)) {
            inputs.put(name.into(), Ok(tensors.shared(name)?.clone()));
            others.remove(name);
        }
        Ok((inputs, others))
    }

    /// An obstacle has a line for each cause, and is printable as it is.
    fn refusal(&self, obstacle: &Obstacle) -> Error {
        Error::File { path: self.path.clone(), cause: obstacle.to_string() }
    }
}
