//! A computation on tensors, ready to be compiled for a device.

#[cfg(feature = "onnx")]
pub(crate) mod onnx;

use std::fmt;
use std::path::Path;

use wavefuse_ir::{Bindings, GraphError, Node, Op};

use crate::{DType, Dim, Error, Weights, files, integrity};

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
#[derive(Clone)]
pub struct Graph(pub(crate) wavefuse_ir::Graph, Origin);

/// What a graph was imported from, if it can be imported again with other weights. It is no part of its value.
#[derive(Clone, Default)]
struct Origin {
    #[cfg(feature = "onnx")]
    import: Option<std::sync::Arc<onnx::Import>>,
}

/// An input or output of a graph. It prints as `name: f32[n, 3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter(pub(crate) wavefuse_ir::Parameter);

impl Graph {
    pub(crate) fn new(graph: wavefuse_ir::Graph) -> Self {
        Self(graph, Origin::default())
    }

    /// Reads the graph language. `entry` names the function, with its type arguments if it takes any, as
    /// in `layer<f16>`. The default is the one `pub fn`.
    pub fn parse(text: &str, entry: Option<&str>) -> Result<Self, Error> {
        wavefuse_lang::from_text(text, "<text>", entry).map(Self::new).map_err(Error::graph)
    }

    /// Reads a `.wf` file, as [`Self::parse`] reads text, or imports a `.onnx` model, which has no `entry`.
    /// An ONNX model's files are mapped: if one is changed in place, every later use of its weights fails.
    pub fn open(path: impl AsRef<Path>, entry: Option<&str>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            #[cfg(not(feature = "onnx"))]
            return Err(Error::file(path, "wavefuse was built without its `onnx` feature"));
            #[cfg(feature = "onnx")]
            return match entry {
                None => Self::open_onnx(path, &[], &Weights::new()),
                Some(_) => Err(Error::file(path, "an ONNX model has no entry to choose")),
            };
        }
        let bytes = integrity::reading_files(|| Ok(files::map(path)?.to_vec()))?;
        let text = wavefuse_ir::text::decode(&bytes).map_err(|cause| Error::file(path, cause))?;
        wavefuse_lang::from_text(text, &path.to_string_lossy(), entry).map(Self::new).map_err(Error::graph)
    }

    /// What the functions that `graph!` declares call.
    #[doc(hidden)]
    pub fn from_macro(
        text: &str,
        path: &str,
        lines: &[u32],
        name: &str,
        dtypes: &[DType],
    ) -> Result<Self, Error> {
        wavefuse_lang::from_checked_text(text, path, lines, name, dtypes).map(Self::new).map_err(Error::graph)
    }

    /// The same function with its `weight` parameters as part of it, so that a [`Program`](crate::Program)
    /// holds them and needs no other file. They are shared, not copied, and fix the dimensions that they have.
    /// In a graph that was opened from an ONNX model, they replace the initializers of their names.
    ///
    /// ```
    /// use wavefuse::{Graph, Tensor, Weights};
    ///
    /// let graph = Graph::parse("pub fn shift(x: f32[rows, n], weight b: f32[n]) { x + b }", None)?;
    /// let whole = graph.with_weights(&Weights::from_iter([("b", Tensor::new(&[2], &[1_f32, 2.0])?)]))?;
    /// assert_eq!(whole.inputs().len(), 1);
    /// assert_eq!(whole.inputs()[0].to_string(), "x: f32[rows, 2]");
    /// # Ok::<(), wavefuse::Error>(())
    /// ```
    pub fn with_weights(&self, weights: &Weights) -> Result<Self, Error> {
        #[cfg(feature = "onnx")]
        if let Some(graph) = self.with_initializers(weights)? {
            return Ok(graph);
        }
        let (signature, mut sizes) = (self.0.signature(), Bindings::new());
        let tensors = weights.select(signature, |input| input.is_weight)?;
        let views = Vec::from_iter(tensors.iter().map(|tensor| tensor.view()));
        signature.bind_some(|input| input.is_weight, &views, &mut sizes).map_err(Error::bind)?;

        let misfit = |error: GraphError| Error::Input(format!("the weights do not fit the model: {error}"));
        let mut builder = wavefuse_ir::Builder::replacing(signature);
        let declare = |wavefuse_ir::Parameter { name, ty, is_weight }: &_| {
            let ty = ty.with_symbols(&sizes);
            let declared = match is_weight {
                false => builder.input(name, ty, false),
                true if ty.symbols().is_empty() => {
                    builder.fix(name, &weights.get(name)?);
                    builder.add(Node { op: Op::Const(weights.shared(name)?.clone()), ty })
                }
                true => {
                    let cause = format!(
                        "the size of the weight `{name}: {ty}` depends on an input, so it cannot be stored"
                    );
                    return Err(Error::Input(cause));
                }
            };
            declared.map_err(misfit)
        };
        let arguments = signature.inputs.iter().map(declare).collect::<Result<Vec<_>, _>>()?;
        // A weight of one element has become a number, which no longer knows its file.
        integrity::files_of(&tensors).check().map_err(Error::changed)?;
        let outputs = builder.call(&self.0, &arguments).map_err(misfit)?;
        let names = signature.outputs.iter().map(|output| output.name.as_str());
        Ok(Self(builder.finish(names.zip(outputs)).map_err(misfit)?, self.1.clone()))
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

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Graph {}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.0).finish()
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
