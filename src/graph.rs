//! A computation on tensors, ready to be compiled for a device.

use std::fmt;
use std::path::Path;

use crate::{DType, Dim, Error, files};

/// A function from tensors to tensors, whose shapes may hold symbols. [`graph!`](crate::graph!) and
/// [`Builder`](crate::Builder) make one too.
///
/// It prints as one line for each operation.
///
/// ```
/// let graph = wavefuse::Graph::parse("pub fn scale(x: f32[n, 3]) { 2.0 * x.T }", None)?;
/// assert_eq!(graph.outputs()[0].to_string(), "output: f32[3, n]");
/// # Ok::<(), wavefuse::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph(pub(crate) wavefuse_ir::Graph);

/// An input or output of a graph. It prints as `name: f32[n, 3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter(pub(crate) wavefuse_ir::Parameter);

impl Graph {
    /// Reads the graph language. `entry` names the function, with its type arguments if it takes any, as
    /// in `layer<f16>`. The default is the one `pub fn`.
    pub fn parse(text: &str, entry: Option<&str>) -> Result<Self, Error> {
        wavefuse_lang::from_text(text, "<text>", entry).map(Self).map_err(Error::graph)
    }

    /// Reads a `.wf` file, as [`Self::parse`] reads text.
    pub fn open(path: impl AsRef<Path>, entry: Option<&str>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = files::map(path)?;
        let text =
            str::from_utf8(&bytes).map_err(|error| Error::file(path, format!("not UTF-8 text: {error}")))?;
        wavefuse_lang::from_text(text, &path.to_string_lossy(), entry).map(Self).map_err(Error::graph)
    }

    /// What the functions that `graph!` declares call.
    #[doc(hidden)]
    pub fn from_macro(text: &str, name: &str, dtypes: &[DType]) -> Result<Self, Error> {
        wavefuse_lang::from_checked_text(text, name, dtypes).map(Self).map_err(Error::graph)
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.0.signature().name
    }

    /// What it takes, weights included, in order.
    pub fn inputs(&self) -> Vec<Parameter> {
        self.0.signature().inputs.iter().cloned().map(Parameter).collect()
    }

    /// What it gives, in order.
    pub fn outputs(&self) -> Vec<Parameter> {
        self.0.signature().outputs.iter().cloned().map(Parameter).collect()
    }
}

impl Parameter {
    /// Its name in tensor files.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.ty.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> Vec<Dim> {
        self.0.ty.shape.iter().cloned().map(Dim).collect()
    }

    /// Whether it is an input that is bound once, when the model is loaded.
    pub fn is_weight(&self) -> bool {
        self.0.is_weight
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
struct LanguageManual;
