//! What makes a graph well formed. The builder checks each node as it is added.

use std::collections::BTreeSet;

use super::{Graph, MAX_EXPRESSION_DEPTH, MAX_NODES, MAX_RANK, MAX_SHAPE_TERMS, Node, NodeId, Op};
use crate::index::{Atom, MAX_EXTENT};
use crate::{DType, Expr, TensorType};

/// Why a graph could not be built.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum GraphError {
    #[error("`{operator}` takes {expected}, but got {found}")]
    Operands { operator: String, expected: String, found: String },
    #[error("{0}")]
    Unsatisfiable(String),
    #[error("the name `{}` is used twice", .0.escape_debug())]
    DuplicateName(String),
    #[error("no input has an axis whose extent is just `{0}`, so nothing gives it a value")]
    UnboundSymbol(String),
    #[error("{what} is above the limit of {limit}")]
    Limit { what: String, limit: u64 },
    #[error("malformed graph: {0}")]
    Malformed(String),
}

impl GraphError {
    /// Fails if `amount`, which is `what`, is above `limit`.
    pub fn limit(what: impl ToString, amount: usize, limit: usize) -> Result<(), Self> {
        match amount <= limit {
            true => Ok(()),
            false => Err(GraphError::Limit { what: what.to_string(), limit: limit as u64 }),
        }
    }

    /// Says that `operator` takes `expected`, and shows the types that it got.
    pub fn operands<'a>(
        operator: impl ToString,
        expected: impl ToString,
        found: impl IntoIterator<Item = &'a TensorType>,
    ) -> Self {
        let found = found.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
        GraphError::Operands { operator: operator.to_string(), expected: expected.to_string(), found }
    }
}

impl Graph {
    /// Checks every node and the signature.
    pub fn verify(&self) -> Result<(), GraphError> {
        self.nodes().try_for_each(|(id, node)| self.verify_node(id, node))?;
        let types = self.outputs.iter().map(|output| self.nodes.get(output.index()).map(|node| &node.ty));
        if !types.eq(self.signature.outputs.iter().map(|output| Some(&output.ty))) {
            return Err(GraphError::Malformed("the outputs differ from the signature".into()));
        }
        for parameters in [&self.signature.inputs, &self.signature.outputs] {
            let mut names = BTreeSet::new();
            if let Some(repeated) = parameters.iter().find(|parameter| !names.insert(&parameter.name)) {
                return Err(GraphError::DuplicateName(repeated.name.clone()));
            }
        }
        let bound = self.signature.symbols_bound_by(|_| true);
        let required =
            self.signature.requirements.iter().flat_map(|requirement| requirement.non_negative.symbols());
        match self.nodes.iter().flat_map(Node::symbols).chain(required).find(|name| !bound.contains(name)) {
            Some(name) => Err(GraphError::UnboundSymbol(name.to_string())),
            None => Ok(()),
        }
    }

    /// Checks a node that stands, or is to stand, at `id`.
    pub(super) fn verify_node(&self, id: NodeId, node @ Node { op, ty }: &Node) -> Result<(), GraphError> {
        verify_limits(id, node)?;
        let operands = op.operands();
        if operands.iter().any(|&operand| operand >= id) {
            return Err(GraphError::Malformed(format!("{id} reads a node that is not before it")));
        }
        let is_foreign = &mut |leaf: &Atom| match leaf {
            Atom::Variable(axis, extent) => ty.shape.get(*axis as usize) != Some(extent),
            _ => false,
        };
        if op.expressions().iter().any(|at| at.any_leaf(is_foreign))
            || ty.shape.iter().any(|n| n.has_variables())
        {
            return Err(GraphError::Malformed(format!("{id} uses a position that is not one of its axes")));
        }
        let holds = match op {
            Op::Input(input) => self.signature.inputs.get(*input).is_some_and(|input| input.ty == *ty),
            Op::Const(tensor) => *ty == TensorType::of(&tensor.view()),
            Op::Fill(value) => value.dtype() == ty.dtype,
            Op::Iota(_) => true,
            Op::View { source, index, fill } => {
                let source = &self[*source].ty;
                let fill_fits = fill.is_none_or(|fill| fill.dtype() == ty.dtype);
                source.dtype == ty.dtype && source.rank() == index.len() && fill_fits
            }
            Op::Contract { .. } => {
                let inferred = self.infer(op)?;
                inferred.shape == ty.shape && [inferred.dtype, inferred.dtype.widened()].contains(&ty.dtype)
            }
            _ => self.infer(op)? == *ty,
        };
        if holds { Ok(()) } else { Err(GraphError::Malformed(format!("{id} cannot have the type {ty}"))) }
    }

    /// The type of an operation that its operands decide.
    pub(super) fn infer(&self, op: &Op) -> Result<TensorType, GraphError> {
        let types: Vec<&TensorType> = op.operands().into_iter().map(|operand| &self[operand].ty).collect();
        let require = |holds: bool, expected: &str| match holds {
            true => Ok(()),
            false => Err(GraphError::operands(op.name(), expected, types.iter().copied())),
        };
        let require_indices = |data: &TensorType, indices: &TensorType, axis: usize| {
            require(indices.dtype.is_integer(), "integer indices")?;
            require(
                axis < data.rank() && data.rank() == indices.rank(),
                "indices with as many axes as the data",
            )?;
            let others_agree = (0..data.rank()).all(|k| k == axis || data.shape[k] == indices.shape[k]);
            require(others_agree, "indices with the data's extents on the other axes")
        };
        match (op, types.as_slice()) {
            (Op::Map(map, _), _) => {
                let dtypes: Vec<DType> = types.iter().map(|ty| ty.dtype).collect();
                let dtype = map
                    .result_dtype(&dtypes)
                    .map_err(|kind| GraphError::operands(map, kind, types.clone()))?;
                require(types.iter().all(|ty| ty.shape == types[0].shape), "operands of one shape")?;
                Ok(TensorType::new(dtype, &types[0].shape))
            }
            (Op::Reduce { op, axes, .. }, [source]) => {
                require(op.combiner().result_dtype(&[source.dtype; 2]).is_ok(), "numbers")?;
                let in_range = axes.iter().all(|&axis| axis < source.rank());
                require(in_range && axes.is_sorted_by(|a, b| a < b), "distinct axes of its operand")?;
                let kept = (0..source.rank()).filter(|axis| !axes.contains(axis));
                Ok(TensorType::new(source.dtype, kept.map(|axis| &source.shape[axis])))
            }
            (Op::Contract { .. }, [left, right]) => {
                require(left.dtype == right.dtype && left.dtype != DType::Bool, "numbers of one type")?;
                let ([outer @ .., left_depth], [batch @ .., right_depth, columns]) =
                    (&left.shape[..], &right.shape[..])
                else {
                    return Err(GraphError::operands(op.name(), "a matrix on the right", types));
                };
                require(left_depth == right_depth, "equal inner extents")?;
                require(outer.starts_with(batch), "equal batch extents")?;
                Ok(TensorType::new(left.dtype, outer.iter().chain([columns])))
            }
            (Op::Gather { axis, .. }, [source, indices]) => {
                require_indices(source, indices, *axis)?;
                Ok(TensorType::new(source.dtype, &indices.shape))
            }
            (Op::Scatter { axis, combine, .. }, [target, indices, updates]) => {
                require_indices(target, indices, *axis)?;
                require(updates.dtype == target.dtype, "updates of the target's type")?;
                require(updates.shape == indices.shape, "updates of the indices' shape")?;
                require(
                    combine.is_none_or(|op| op.combiner().result_dtype(&[target.dtype; 2]).is_ok()),
                    "numbers",
                )?;
                Ok((*target).clone())
            }
            (Op::Scan { op, axis, .. }, [source]) => {
                require(op.combiner().result_dtype(&[source.dtype; 2]).is_ok(), "numbers")?;
                require(*axis < source.rank(), "an axis of its operand")?;
                Ok((*source).clone())
            }
            (Op::Sort { axis, .. }, [source]) => {
                require(*axis < source.rank(), "an axis of its operand")?;
                Ok(TensorType::new(DType::I64, &source.shape))
            }
            _ => Err(GraphError::Malformed(format!("the type of `{}` must be given", op.name()))),
        }
    }
}

/// Checks that a shape is small enough to be multiplied out.
pub fn verify_shape(shape: &[Expr]) -> Result<(), GraphError> {
    GraphError::limit(format_args!("a rank of {}", shape.len()), shape.len(), MAX_RANK)?;
    let terms = shape.iter().map(|extent| extent.terms().len().max(1)).fold(1, usize::saturating_mul);
    let terms = shape.iter().map(Expr::size).fold(terms, usize::max);
    GraphError::limit("the number of terms in a symbolic shape", terms, MAX_SHAPE_TERMS)
}

fn verify_limits(id: NodeId, Node { op, ty }: &Node) -> Result<(), GraphError> {
    GraphError::limit("the number of nodes", id.index() + 1, MAX_NODES)?;
    verify_shape(&ty.shape)?;
    let depth = ty.shape.iter().chain(op.expressions()).map(Expr::depth).max().unwrap_or(0);
    GraphError::limit("the nesting of a symbolic extent or index", depth, MAX_EXPRESSION_DEPTH)?;
    // The limit also holds for a tensor with an extent of 0, as the strides of its other axes must still fit.
    if ty.shape.iter().map(|extent| extent.low().max(1)).fold(1, i64::saturating_mul) > MAX_EXTENT {
        return Err(GraphError::Limit {
            what: format!("the number of elements of {ty}"),
            limit: MAX_EXTENT as u64,
        });
    }
    Ok(())
}
