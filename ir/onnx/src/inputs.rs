//! The types of a model's inputs. Every dimension without a size becomes a symbol.

use std::collections::{BTreeSet, HashMap, HashSet};

use wavefuse_ir::{DType, Expr, TensorType};

use crate::order::initializer_names;
use crate::{Given, Obstacle, data, proto};

/// What exporters write for a dimension that has no name.
const NO_NAMES: [&str; 4] = ["", "?", "None", "-1"];

/// An input as the model declares it.
#[derive(Clone)]
pub struct Input {
    pub name: String,
    /// The type of its elements, which is known even where its rank is not.
    pub dtype: Option<DType>,
    /// `None` if the model does not say its rank.
    pub ty: Result<Option<TensorType>, Obstacle>,
    /// Whether an initializer stands in when no tensor is given.
    pub has_default: bool,
}

/// The inputs, with a symbol of its own for each dimension that has no name or one of the `ignored`.
pub fn declared(graph: &proto::Graph, ignored: &BTreeSet<&str>) -> Vec<Input> {
    let defaults: HashSet<&str> = initializer_names(graph).collect();
    let dimensions = graph.input.iter().filter_map(|input| tensor_type(input)?.shape.as_ref());
    let mut taken: HashSet<String> =
        dimensions.flat_map(|shape| &shape.dim).map(|d| d.dim_param.clone()).collect();
    let mut seen = HashSet::new();
    let is_name = |name: &str| !NO_NAMES.contains(&name) && !ignored.contains(name);
    let mut ty = |input: &proto::ValueInfo| {
        if !seen.insert(input.name.clone()) {
            return Err("it is declared twice".into());
        }
        let declared =
            tensor_type(input).ok_or("only tensors can be inputs, not sequences, maps or optionals")?;
        let dtype = data::dtype(declared.elem_type.into())?;
        let mut extent = |(axis, dimension): (usize, &proto::Dimension)| match dimension {
            proto::Dimension { dim_value: Some(size @ 0..), .. } => Expr::from(*size),
            proto::Dimension { dim_param: name, .. } if is_name(name) => Expr::symbol(&**name),
            _ => {
                let mut name = format!("{}_{axis}", input.name);
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                Expr::symbol(name)
            }
        };
        Ok(declared
            .shape
            .as_ref()
            .map(|shape| TensorType::new(dtype, shape.dim.iter().enumerate().map(&mut extent))))
    };
    let input = |input: &proto::ValueInfo| Input {
        name: input.name.clone(),
        dtype: tensor_type(input).and_then(|declared| data::dtype(declared.elem_type.into()).ok()),
        ty: ty(input),
        has_default: defaults.contains(&*input.name),
    };
    graph.input.iter().map(input).collect()
}

/// The names of dimensions to which the given tensors give more than one size.
pub fn contradicted<'a>(inputs: &'a [Input], given: Given<'_>) -> BTreeSet<&'a str> {
    let (mut sizes, mut names) = (HashMap::new(), BTreeSet::new());
    for input in inputs {
        let (Ok(Some(ty)), Some(tensor)) = (&input.ty, given(&input.name)) else { continue };
        for (extent, &size) in ty.shape.iter().zip(tensor.shape()) {
            if let Some(name) = extent.as_symbol()
                && *sizes.entry(name).or_insert(size) != size
            {
                names.insert(&**name);
            }
        }
    }
    names
}

fn tensor_type(value: &proto::ValueInfo) -> Option<&proto::TensorType> {
    value.r#type.as_ref()?.tensor_type.as_ref()
}
