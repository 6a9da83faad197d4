//! Imports ONNX models as graphs.
//!
//! Each node is written in the operator library. Arithmetic on shapes folds into symbolic extents, loops
//! are unrolled, and initializers become constants that stay in the mapped file.

mod agree;
mod context;
mod data;
mod files;
mod initializers;
mod inputs;
mod known;
mod layers;
mod node;
mod obstacle;
mod operators;
mod order;
pub mod proto;
mod scope;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use context::Context;
pub use data::type_code;
use files::Folder;
pub use initializers::Replacements;
use inputs::Input;
use known::MAX_KNOWN_ELEMENTS;
use node::Node;
pub use obstacle::Obstacle;
use obstacle::quoted;
pub use operators::operator_names;
use operators::{Operator, Output, Outputs};
use scope::{Scope, Value};
use wavefuse_ir::{Bindings, Builder, DType, Graph, Parameter, Signature, Tensor, TensorType, TensorView};

/// The tensor that the caller has for the input of a name, if any.
pub type Given<'a> = &'a dyn Fn(&str) -> Option<TensorView<'a>>;

/// A model's file, decoded. It and its external data are mapped: `wavefuse_ir::files` tells if they change.
#[derive(Clone)]
pub struct Model {
    /// Its graph has been moved to `graph`.
    proto: proto::Model,
    graph: proto::Graph,
    inputs: Vec<Input>,
    folder: Arc<Folder>,
}

/// What an import takes as fixed.
#[derive(Clone)]
struct Fixed<'a> {
    /// The model's inputs, with the symbols that this import gives them.
    declared: &'a [Input],
    sizes: Bindings,
    /// The inputs whose given values become constants.
    inputs: BTreeSet<&'a str>,
}

impl Model {
    /// Reads a `.onnx` file.
    pub fn open(path: &Path) -> Result<Self, Obstacle> {
        let mut proto = files::decode_model(path)?;
        let mut graph =
            proto.graph.take().ok_or("this is no ONNX model, or an empty one: it has no graph")?;
        if graph.name.is_empty() {
            graph.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        if proto.opset_import.is_empty() {
            return Err("this ONNX model names no opset; perhaps it was cut short".into());
        }
        Ok(Self {
            inputs: inputs::declared(&graph, &BTreeSet::new()),
            graph,
            proto,
            folder: Arc::new(Folder::of(path)),
        })
    }

    /// The name of each input, in order, and whether it has an initializer and so may be left out.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, bool)> {
        self.inputs.iter().map(|input| (&*input.name, input.has_default))
    }

    /// What a tensor may be given for: the inputs as they are declared, of which a graph may take fewer, and as
    /// weights the other initializers. An unknown shape shows as `[]`, and an unusable type as `f32`.
    pub fn declared(&self) -> Signature {
        let parameter = |name: &str, ty: Option<TensorType>, dtype: Option<DType>, is_weight| {
            let ty = ty.unwrap_or(TensorType { dtype: dtype.unwrap_or(DType::F32), shape: Vec::new() });
            Parameter { name: name.into(), ty, is_weight }
        };
        let input = |it: &Input| parameter(&it.name, it.ty.clone().ok().flatten(), it.dtype, false);
        let mut seen = BTreeSet::from_iter(self.inputs().map(|(name, _)| name));
        let weights = self.initializers().filter(|(name, _)| seen.insert(*name));
        let weights = weights.map(|(name, ty)| parameter(name, ty, None, true));
        Signature { inputs: self.inputs.iter().map(input).chain(weights).collect(), ..Signature::default() }
    }

    /// The files of external data that the model names.
    pub fn external_files(&self) -> BTreeSet<PathBuf> {
        let (graphs, functions) = (self.graphs(), &self.proto.functions);
        let nodes = graphs.iter().flat_map(|it| &it.node).chain(functions.iter().flat_map(|it| &it.node));
        let attributes = nodes.flat_map(|node| &node.attribute);
        let attributes = attributes.chain(functions.iter().flat_map(|it| &it.attribute_proto));
        let dense = graphs.iter().flat_map(|graph| &graph.initializer);
        let dense = dense.chain(attributes.clone().filter_map(|attribute| attribute.t.as_deref()));
        let sparse = graphs.iter().flat_map(|graph| &graph.sparse_initializer);
        let sparse = sparse.chain(attributes.filter_map(|attribute| attribute.sparse_tensor.as_deref()));
        let tensors = dense.chain(sparse.flat_map(|tensor| tensor.values.iter().chain(&tensor.indices)));
        tensors.filter_map(|tensor| self.folder.path(&tensor.external_data)).collect()
    }

    /// The graph, with `sizes` for some of its symbols.
    ///
    /// It is as general as the model allows. An input that decides a shape or an axis takes its `given`
    /// value and is no input of the graph. If the model cannot be imported for all sizes, or the result does
    /// not cover those of the given tensors, the graph is for their sizes alone. A name that
    /// these give several sizes is dropped, unless `sizes` has it or the model's nodes need them equal.
    pub fn import(&self, sizes: &Bindings, given: Given<'_>) -> Result<Graph, Obstacle> {
        let mut contradicted = inputs::contradicted(&self.inputs, given);
        contradicted.retain(|&name| !sizes.contains_key(name));
        if !contradicted.is_empty()
            && let Ok(graph) = self.import_as(&inputs::declared(&self.graph, &contradicted), sizes, given)
            && accepts(graph.signature(), given)
        {
            return Ok(graph);
        }
        self.import_as(&self.inputs, sizes, given)
    }

    fn import_as(&self, declared: &[Input], sizes: &Bindings, given: Given<'_>) -> Result<Graph, Obstacle> {
        let mut fixed = Fixed { declared, sizes: sizes.clone(), inputs: BTreeSet::new() };
        let general = self.import_fixing_inputs(&mut fixed, given);
        let mut all = fixed.clone();
        // Tensors that do not fit are refused by the run, which says what the model expects.
        declared.iter().for_each(|input| _ = bind(input, given, &mut all.sizes));
        let covers = |graph: &Graph| {
            let requirements =
                graph.signature().requirements.iter().map(|it| it.non_negative.with_symbols(&all.sizes));
            requirements.into_iter().all(|non_negative| non_negative.high() >= 0)
        };
        if all.sizes == fixed.sizes || general.as_ref().is_ok_and(covers) {
            return general;
        }
        self.import_fixing_inputs(&mut all, given).or_else(|obstacle| general.or(Err(obstacle)))
    }

    fn import_fixing_inputs(&self, fixed: &mut Fixed<'_>, given: Given<'_>) -> Result<Graph, Obstacle> {
        loop {
            let obstacle = match self.attempt(fixed, given) {
                Ok(graph) => return Ok(graph),
                Err(obstacle) => obstacle,
            };
            let is_small =
                |tensor: TensorView<'_>| tensor.bytes().len() / tensor.dtype().bytes() <= MAX_KNOWN_ELEMENTS;
            let needed = fixed.declared.iter().filter(|input| obstacle.needs.contains(&input.name));
            let count = fixed.inputs.len();
            for input in needed.filter(|input| given(&input.name).is_some_and(is_small)) {
                bind(input, given, &mut fixed.sizes)?;
                fixed.inputs.insert(&input.name);
            }
            if fixed.inputs.len() == count {
                return Err(obstacle);
            }
        }
    }

    fn attempt(&self, fixed: &Fixed<'_>, given: Given<'_>) -> Result<Graph, Obstacle> {
        let (mut graph, mut obstacles) = (Builder::new(&self.graph.name), Obstacle::default());
        let (mut arguments, mut input_names) = (Vec::new(), Vec::new());
        for input in fixed.declared.iter().filter(|input| !input.has_default || given(&input.name).is_some())
        {
            let mut declare = || {
                let ty = match (input.ty.clone()?, given(&input.name)) {
                    (_, Some(tensor)) if fixed.inputs.contains(&*input.name) => {
                        graph.fix(&input.name, &tensor);
                        return Ok(graph.constant(tensor.to_tensor()?)?);
                    }
                    (Some(ty), _) => ty.with_symbols(&fixed.sizes),
                    (None, Some(tensor)) => TensorType::of(&tensor),
                    (None, None) => {
                        return Err("it has no shape, so --inputs must give a tensor for it".into());
                    }
                };
                let id = graph.input(&input.name, ty, false)?;
                input_names.push(input.name.clone());
                Ok(id)
            };
            let declared =
                declare().map_err(|cause: Obstacle| cause.at(&format!("input {}", quoted(&input.name))));
            arguments.push((&*input.name, obstacles.note(declared).map(Value::Tensor)));
        }
        let context = Context::new(&self.proto, &self.folder, input_names);
        let values = Scope::new(&context, &self.proto.opset_import).graph(&mut graph, &self.graph, arguments);
        let mut outputs = Vec::new();
        for (name, value) in order::names(&self.graph.output).zip(obstacles.note(values).unwrap_or_default())
        {
            match value {
                Some(Value::Tensor(id)) => outputs.push((name, id)),
                Some(_) => obstacles.add(
                    Obstacle::new("only tensors can be outputs").at(&format!("output {}", quoted(name))),
                ),
                None => {}
            }
        }
        obstacles.or(())?;
        if outputs.is_empty() {
            return Err("the model has no outputs".into());
        }
        self.fix_initializers(&mut graph, given);
        Ok(graph.finish(outputs)?)
    }
}

/// Whether a run would take the given tensors.
fn accepts(signature: &Signature, given: Given<'_>) -> bool {
    let tensors = Vec::from_iter(signature.inputs.iter().filter_map(|input| given(&input.name)));
    signature.bind_some(|input| given(&input.name).is_some(), &tensors, &mut Bindings::new()).is_ok()
}

/// Checks the tensor that is given for an input, and adds the sizes that it shows.
fn bind(input: &Input, given: Given<'_>, sizes: &mut Bindings) -> Result<(), Obstacle> {
    let (Ok(Some(ty)), Some(tensor)) = (input.ty.clone(), given(&input.name)) else { return Ok(()) };
    let inputs = vec![Parameter { name: input.name.clone(), ty, is_weight: false }];
    Ok(Signature { inputs, ..Signature::default() }.bind_some(|_| true, &[tensor], sizes)?)
}

/// The name and the tensor in a `.pb` file, as ONNX's test folders have them.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor), Obstacle> {
    let stored: proto::Tensor = files::decode(path, "tensor")?;
    data::dense(&stored, &Folder::of(path)).map(|tensor| (stored.name, tensor))
}
