//! A model's initializers by name: which there are, and the model with other values for some of them.
//!
//! The values are replaced in the decoded file, before anything is imported. So it makes no difference whether
//! the import then folds one into a shape, merges it with an equal one, or meets it in a subgraph.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use prost::bytes::Bytes;
use wavefuse_ir::{Builder, DType, Tensor, TensorType};

use crate::obstacle::quoted;
use crate::order::{initializer_names, names};
use crate::{Given, Model, Obstacle, data, proto};

/// The new values of initializers, by name.
pub type Replacements<'a> = BTreeMap<&'a str, Arc<Tensor>>;

#[derive(Clone, Copy)]
enum Initializer<'a> {
    Dense(&'a proto::Tensor),
    Sparse(&'a proto::SparseTensor),
}

impl<'a> Initializer<'a> {
    fn all_of(graph: &'a proto::Graph) -> impl Iterator<Item = Self> {
        graph.initializer.iter().map(Self::Dense).chain(graph.sparse_initializer.iter().map(Self::Sparse))
    }

    fn name(self) -> &'a str {
        match self {
            Self::Dense(stored) => &stored.name,
            Self::Sparse(stored) => stored.values.as_ref().map_or("", |values| &values.name),
        }
    }

    /// Integers of less than a byte have the type that holds one, as in the graph.
    fn ty(self) -> Result<TensorType, Obstacle> {
        let (values, dims) = match self {
            Self::Dense(stored) => (stored, &stored.dims),
            Self::Sparse(stored) => (stored.values.as_ref().ok_or("it has no values")?, &stored.dims),
        };
        let dtype = match data::packing(values) {
            Some((_, widened)) => widened,
            None => data::dtype(values.data_type.into())?,
        };
        Ok(TensorType::new(dtype, dims.iter().copied()))
    }

    /// A stored tensor of the same name and type, which shares the elements of `given`.
    fn holding(self, given: &Arc<Tensor>) -> Result<proto::Tensor, Obstacle> {
        let (expected, found) = (self.ty()?, TensorType::of(&given.view()));
        if expected != found {
            return Err(format!(
                "it is {expected}, so the given tensor, which is {found}, cannot replace it"
            )
            .into());
        }
        let (data_type, raw_data) = match self {
            Self::Dense(stored) if let Some((bits, _)) = data::packing(stored) => {
                (stored.data_type, packed(given, bits)?.into())
            }
            _ => (data::type_code(given.dtype()), Bytes::from_owner(Elements(given.clone()))),
        };
        let dims = given.shape().iter().map(|&extent| extent as i64).collect();
        Ok(proto::Tensor { name: self.name().into(), dims, data_type, raw_data, ..Default::default() })
    }
}

struct Elements(Arc<Tensor>);

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The inverse of [`data::unpacked`].
fn packed(tensor: &Tensor, bits: usize) -> Result<Vec<u8>, Obstacle> {
    let lowest = if tensor.dtype() == DType::I8 { -(1 << (bits - 1)) } else { 0 };
    let mut bytes = vec![0; (tensor.len() * bits).div_ceil(8)];
    for position in 0..tensor.len() {
        let value = tensor.get(position).to_i128();
        if !(lowest..lowest + (1 << bits)).contains(&value) {
            return Err(format!("its elements have {bits} bits, but the given tensor holds {value}").into());
        }
        bytes[position * bits / 8] |= (value as u8 & ((1 << bits) - 1)) << (position * bits % 8);
    }
    Ok(bytes)
}

impl Model {
    /// The main graph, and then every subgraph, those of functions too.
    pub(crate) fn graphs(&self) -> Vec<&proto::Graph> {
        fn subgraphs(nodes: &[proto::Node]) -> impl Iterator<Item = &proto::Graph> {
            nodes.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.g.as_deref())
        }
        let mut graphs = vec![&self.graph];
        graphs.extend(self.proto.functions.iter().flat_map(|function| subgraphs(&function.node)));
        let mut next = 0;
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(subgraphs(&graph.node));
            next += 1;
        }
        graphs
    }

    /// The names that mean something in the main graph, so that a subgraph's initializer is not meant by them.
    fn outer_names(&self) -> HashSet<&str> {
        names(&self.graph.input).chain(initializer_names(&self.graph)).collect()
    }

    /// The initializers that a caller can name. Those of several subgraphs may have one name.
    fn named_initializers(&self) -> impl Iterator<Item = Initializer<'_>> {
        let outer_names = self.outer_names();
        let inner = self.graphs().into_iter().skip(1).flat_map(Initializer::all_of);
        Initializer::all_of(&self.graph).chain(inner.filter(move |it| !outer_names.contains(it.name())))
    }

    /// The name of each initializer, those of subgraphs too, and its type unless wavefuse lacks that.
    pub fn initializers(&self) -> impl Iterator<Item = (&str, Option<TensorType>)> {
        self.named_initializers().map(|initializer| (initializer.name(), initializer.ty().ok()))
    }

    /// The same model with other values for some initializers. Each must have the old one's type and shape.
    pub fn with_initializers(&self, replacements: &Replacements<'_>) -> Result<Self, Obstacle> {
        let (mut model, mut obstacles) = (self.clone(), Obstacle::default());
        let (outer_names, mut inner_replacements) = (self.outer_names(), replacements.clone());
        inner_replacements.retain(|name, _| !outer_names.contains(name));
        replace(&mut model.graph, replacements, &mut obstacles);
        let bodies = model.proto.functions.iter_mut().flat_map(|function| &mut function.node);
        let mut nodes = Vec::from_iter(bodies.chain(&mut model.graph.node));
        while let Some(node) = nodes.pop() {
            for subgraph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
                replace(subgraph, &inner_replacements, &mut obstacles);
                nodes.extend(&mut subgraph.node);
            }
        }
        obstacles.or(model)
    }

    /// Notes in the graph's signature which values the initializers had, so that a tensor which is given for one
    /// later is refused, not ignored. One that nothing reads, or that cannot be read, has no part in the graph.
    pub(crate) fn fix_initializers(&self, graph: &mut Builder, given: Given<'_>) {
        let mut is_fixed = HashSet::new();
        for body in self.graphs() {
            is_fixed.extend(body.node.iter().flat_map(|node| &node.input).map(String::as_str));
            is_fixed.extend(names(&body.output));
        }
        for input in self.inputs.iter().filter(|input| given(&input.name).is_some()) {
            is_fixed.remove(&*input.name);
        }
        for initializer in self.named_initializers().filter(|it| is_fixed.contains(it.name())) {
            let tensor = match initializer {
                Initializer::Dense(stored) => match data::packing(stored) {
                    Some(packing) => data::unpacked(stored, packing, &self.folder),
                    None => data::dense(stored, &self.folder),
                },
                Initializer::Sparse(stored) => data::sparse(stored, &self.folder),
            };
            if let Ok(tensor) = tensor {
                graph.fix(initializer.name(), &tensor.view());
            }
        }
    }
}

/// Replaces initializers of one graph, not those of its subgraphs.
fn replace(graph: &mut proto::Graph, replacements: &Replacements<'_>, obstacles: &mut Obstacle) {
    let mut replaced = Vec::new();
    for old in Initializer::all_of(graph) {
        if let Some(given) = replacements.get(old.name()) {
            let located = |cause: Obstacle| cause.at(&format!("initializer {}", quoted(old.name())));
            replaced.extend(obstacles.note(old.holding(given).map_err(located)));
        }
    }
    graph.initializer.retain(|old| !replacements.contains_key(&*old.name));
    graph.sparse_initializer.retain(|old| !replacements.contains_key(Initializer::Sparse(old).name()));
    graph.initializer.append(&mut replaced);
}
