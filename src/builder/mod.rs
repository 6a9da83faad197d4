//! Builds a graph from Rust, with the functions of the graph language.

mod argument;
mod dim;
mod value;

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;
use std::rc::Rc;

use wavefuse_ir::origin::{Position, rust_file};
use wavefuse_ir::{GraphError, TensorType};
use wavefuse_lang::{Value as Resolved, library};

pub use argument::{Argument, Combine};
pub use dim::Dim;
pub use value::Value;

use crate::{DType, Error, Graph, Tensor};
use argument::sealed::Resolve;

/// A graph under construction.
///
/// No step returns an error, so that [`Value`]s can be used with Rust's operators. The first mistake is
/// kept, with the place in your code that made it, and [`Self::finish`] returns it.
///
/// ```
/// use wavefuse::{Builder, DType::F32};
///
/// wavefuse::graph! {
///     fn block(x: f32[rows, width], w: f32[width, width]) -> f32[rows, width] {
///         x + gelu(x @ w)
///     }
/// }
///
/// let (builder, block) = (Builder::new("tower"), block());
/// let mut x = builder.input("x", F32, ("batch", 64));
/// for layer in 0..30 {
///     let w = builder.weight(&format!("layers.{layer}.w"), F32, [64, 64]);
///     x = builder.apply(&block, (x, w)).remove(0);
/// }
/// let graph = builder.finish([("scores", (0.5 * x).softmax(-1))])?;
/// assert_eq!(graph.outputs()[0].to_string(), "scores: f32[batch, 64]");
/// # Ok::<(), wavefuse::Error>(())
/// ```
pub struct Builder(Rc<RefCell<Result<wavefuse_ir::Builder, Error>>>);

impl Builder {
    /// An empty graph with this name.
    pub fn new(name: &str) -> Self {
        Self(Rc::new(RefCell::new(Ok(wavefuse_ir::Builder::new(name)))))
    }

    /// Declares the next input. Each symbol must be the whole extent of an axis of some input.
    #[track_caller]
    pub fn input(&self, name: &str, dtype: DType, shape: impl Argument) -> Value {
        self.declare(name, dtype, &shape, false)
    }

    /// Declares an input that is bound by its name once, when the model is loaded.
    #[track_caller]
    pub fn weight(&self, name: &str, dtype: DType, shape: impl Argument) -> Value {
        self.declare(name, dtype, &shape, true)
    }

    /// Data that is part of the graph.
    #[track_caller]
    pub fn constant(&self, tensor: Tensor) -> Value {
        self.value(self.step(|builder| builder.constant(tensor).map(Resolved::Tensor)))
    }

    /// One number everywhere.
    #[track_caller]
    pub fn full(&self, shape: impl Argument, value: impl Argument, dtype: DType) -> Value {
        self.call("full", &[&shape, &value, &dtype])
    }

    /// The numbers from 0 to just below `length`.
    #[track_caller]
    pub fn iota(&self, length: impl Argument, dtype: DType) -> Value {
        self.call("iota", &[&length, &dtype])
    }

    /// Joins tensors along an axis that they have.
    #[track_caller]
    pub fn concat(&self, parts: impl Argument, axis: impl Argument) -> Value {
        self.call("concat", &[&parts, &axis])
    }

    /// Joins tensors along a new axis.
    #[track_caller]
    pub fn stack(&self, parts: impl Argument, axis: impl Argument) -> Value {
        self.call("stack", &[&parts, &axis])
    }

    /// Calls any function of the graph language that gives one tensor, with its arguments in order.
    #[track_caller]
    pub fn call(&self, function: &str, arguments: &[&dyn Argument]) -> Value {
        self.value(self.step(|builder| {
            let arguments = arguments.iter().map(|argument| Ok((None, argument.resolve(self)?)));
            let result = library::call(builder, function, arguments.collect::<Result<_, GraphError>>()?)?;
            // A number, or a list such as a shape, becomes a tensor that has no type yet.
            result.moved(builder, |_, tensor| Ok(tensor))
        }))
    }

    /// The outputs of another graph for a list of arguments, one for each of its inputs and weights. Their
    /// shapes give its symbols their values.
    #[track_caller]
    pub fn apply(&self, graph: &Graph, arguments: impl Argument) -> Vec<Value> {
        let signature = graph.0.signature();
        let outputs = self.step(|builder| {
            let arguments = arguments.resolve(self)?;
            let tensors = arguments.items().iter().enumerate().map(|(position, argument)| {
                let dtype = signature.inputs.get(position).map_or(DType::F32, |input| input.ty.dtype);
                argument.tensor_like(builder, dtype)
            });
            let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
            builder.call(&graph.0, &tensors)
        });
        (0..signature.outputs.len())
            .map(|output| self.value(outputs.as_ref().map(|ids| Resolved::Tensor(ids[output]))))
            .collect()
    }

    /// The graph with these named outputs, or the first mistake that was made on the way.
    #[track_caller]
    pub fn finish(
        self,
        outputs: impl IntoIterator<Item = (impl Into<String>, impl Argument)>,
    ) -> Result<Graph, Error> {
        let outputs: Vec<_> = outputs.into_iter().collect();
        let graph = self.step(|builder| {
            let named =
                outputs.into_iter().map(|(name, value)| Ok((name, value.resolve(&self)?.tensor(builder)?)));
            let named = named.collect::<Result<Vec<_>, GraphError>>()?;
            std::mem::take(builder).finish(named)
        });
        self.0.replace(Err(Error::graph("this value's builder has finished")))?;
        Ok(Graph::new(graph.expect("a step that fails leaves its error")))
    }

    #[track_caller]
    fn declare(&self, name: &str, dtype: DType, shape: &dyn Argument, is_weight: bool) -> Value {
        self.value(self.step(|builder| {
            let shape = shape.resolve(self)?.shape(builder)?;
            builder.input(name, TensorType { dtype, shape }, is_weight).map(Resolved::Tensor)
        }))
    }

    /// What `build` gives, unless it or an earlier step fails.
    #[track_caller]
    fn step<T>(&self, build: impl FnOnce(&mut wavefuse_ir::Builder) -> Result<T, GraphError>) -> Option<T> {
        let (mut state, caller) = (self.0.borrow_mut(), Location::caller());
        let builder = state.as_mut().ok()?;
        let position = Position::Line { file: rust_file(caller.file()).into(), line: caller.line() };
        builder.set_origin(Some(position.into()));
        let built = build(builder);
        built.map_err(|error| *state = Err(Error::graph(format!("{caller}: {error}")))).ok()
    }

    fn value(&self, tensor: Option<Resolved>) -> Value {
        Value { builder: Self(self.0.clone()), tensor }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("error", &self.0.borrow().as_ref().err()).finish_non_exhaustive()
    }
}
