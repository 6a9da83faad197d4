//! The types of a model's inputs. Every dimension without a size becomes a symbol.

use std::collections::HashSet;

use wavefuse_ir::{Expr, TensorType};

use crate::order::initializer_names;
use crate::{Obstacle, data, proto};

/// An input as the model declares it.
pub struct Input {
    pub name: String,
    /// `None` if the model does not say its rank.
    pub ty: Result<Option<TensorType>, Obstacle>,
    /// Whether an initializer stands in when no tensor is given.
    pub has_default: bool,
}

pub fn declared(graph: &proto::Graph) -> Vec<Input> {
    let defaults: HashSet<&str> = initializer_names(graph).collect();
    let dimensions = graph.input.iter().filter_map(|input| tensor_type(input)?.shape.as_ref());
    let mut taken: HashSet<String> =
        dimensions.flat_map(|shape| &shape.dim).map(|d| d.dim_param.clone()).collect();
    let mut seen = HashSet::new();
    let mut ty = |input: &proto::ValueInfo| {
        if !seen.insert(input.name.clone()) {
            return Err("it is declared twice".into());
        }
        let declared =
            tensor_type(input).ok_or("only tensors can be inputs, not sequences, maps or optionals")?;
        let dtype = data::dtype(declared.elem_type.into())?;
        let mut extent = |(axis, dimension): (usize, &proto::Dimension)| match dimension {
            proto::Dimension { dim_value: Some(size @ 0..), .. } => Expr::from(*size),
            // Exporters write -1 and `?` for a dimension that has no name.
            proto::Dimension { dim_param: name, .. } if !matches!(&**name, "" | "?") => Expr::symbol(&**name),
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
        ty: ty(input),
        has_default: defaults.contains(&*input.name),
    };
    graph.input.iter().map(input).collect()
}

fn tensor_type(value: &proto::ValueInfo) -> Option<&proto::TensorType> {
    value.r#type.as_ref()?.tensor_type.as_ref()
}
