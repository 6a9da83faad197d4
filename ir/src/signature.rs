//! What a graph or program takes and gives, and how real tensors bind its symbols.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use crate::index::{MAX_EXTENT, element_count};
use crate::origin::{Origin, Uncompared, located};
use crate::{Bindings, DType, Expr, TensorView, comma_separated};

/// An element type and a shape, which may be symbolic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<Expr>,
}

impl TensorType {
    /// A type from its parts.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Expr>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The type of a tensor.
    pub fn of(tensor: &TensorView<'_>) -> Self {
        Self::new(tensor.dtype(), tensor.shape().iter().map(|&extent| extent.try_into().unwrap_or(i64::MAX)))
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> Expr {
        element_count(&self.shape)
    }

    /// Whether it is proved to have no elements, whatever the symbols are.
    pub fn is_empty(&self) -> bool {
        self.shape.iter().any(|extent| extent.high() <= 0)
    }

    /// The size in memory.
    pub fn bytes(&self) -> Expr {
        self.elements() * self.dtype.bytes() as i64
    }

    /// The symbols in the shape.
    pub fn symbols(&self) -> BTreeSet<Arc<str>> {
        self.shape.iter().flat_map(Expr::symbols).collect()
    }

    /// The same type with the symbols that `values` names replaced.
    pub fn with_symbols<V: Clone + Into<Expr>>(&self, values: &BTreeMap<Arc<str>, V>) -> Self {
        Self::new(self.dtype, self.shape.iter().map(|extent| extent.with_symbols(values)))
    }

    /// The shape under bindings that [`Signature::bind`] accepted.
    pub fn bound_shape(&self, bindings: &Bindings) -> Vec<usize> {
        self.shape.iter().map(|extent| extent.evaluate(bindings).max(0) as usize).collect()
    }
}

/// A named input or output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    /// The name in tensor files.
    pub name: String,
    /// The type that the tensor has.
    pub ty: TensorType,
    /// Whether it is an input that is bound once, at load, so that work on it alone runs once too.
    pub is_weight: bool,
}

/// An input whose value became part of the graph. It may still be given, but only with that value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FixedInput {
    /// The name in tensor files.
    pub name: String,
    /// The type that the tensor had.
    pub ty: TensorType,
    /// The CRC-32 of its elements.
    pub checksum: u32,
}

impl FixedInput {
    /// The input of this name, fixed to `tensor`.
    pub fn new(name: &str, tensor: &TensorView<'_>) -> Self {
        Self { name: name.into(), ty: TensorType::of(tensor), checksum: crc32fast::hash(tensor.bytes()) }
    }

    /// Refuses a tensor that a run would otherwise ignore.
    pub fn check(&self, given: &TensorView<'_>) -> Result<(), BindError> {
        if Self::new(&self.name, given) == *self {
            return Ok(());
        }
        Err(BindError::Fixed { name: self.name.escape_debug().to_string(), ty: self.ty.to_string() })
    }
}

/// A condition on symbols that the compiler relied on, and that each run checks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// Must be 0 or more.
    pub non_negative: Expr,
    /// What is needed, as a clause: "the slice ..seq must fit an axis of 512".
    pub message: String,
    /// The operation that needs it.
    pub origin: Uncompared<Option<Origin>>,
}

/// What a graph or program takes and gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// The inputs, weights included. Every symbol is the whole extent of an axis of one of them.
    pub inputs: Vec<Parameter>,
    /// The outputs.
    pub outputs: Vec<Parameter>,
    /// What must hold of the symbols.
    pub requirements: Vec<Requirement>,
    /// The inputs that the model had, but the graph no longer takes.
    pub fixed: Vec<FixedInput>,
}

/// Why tensors do not fit a signature.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BindError {
    #[error("{found} inputs were given, but the model takes {expected}")]
    Count { expected: String, found: usize },
    #[error("input `{name}` is {found}, but the model expects {expected}")]
    Type { name: String, expected: String, found: String },
    #[error("{message}, but here {values}")]
    Requirement { message: String, values: String },
    #[error(
        "`{name}` was fixed to a tensor of type {ty} when the model was compiled, and the given one differs; \
         leave it out, or compile the model again with it"
    )]
    Fixed { name: String, ty: String },
}

/// A tensor as a signature sees it, wherever its elements lie.
pub trait Shaped {
    /// The type of the elements.
    fn dtype(&self) -> DType;
    /// The extent of each axis.
    fn shape(&self) -> &[usize];
}

#[doc(hidden)]
impl Shaped for TensorView<'_> {
    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }
}

impl Signature {
    /// The value of each symbol, given one tensor for each input.
    pub fn bind(&self, tensors: &[TensorView<'_>]) -> Result<Bindings, BindError> {
        let mut bindings = Bindings::new();
        self.bind_some(|_| true, tensors, &mut bindings)?;
        Ok(bindings)
    }

    /// Adds to `bindings` from one tensor for each `chosen` input. Checks each extent and requirement
    /// whose symbols are all bound by then.
    pub fn bind_some(
        &self,
        chosen: impl Fn(&Parameter) -> bool,
        tensors: &[impl Shaped],
        bindings: &mut Bindings,
    ) -> Result<(), BindError> {
        let parameters: Vec<_> = self.inputs.iter().filter(|input| chosen(input)).collect();
        if parameters.len() != tensors.len() {
            let expected = format!("{}: ({})", parameters.len(), comma_separated(&parameters));
            return Err(BindError::Count { expected, found: tensors.len() });
        }
        for (parameter, tensor) in parameters.iter().zip(tensors) {
            let extents = parameter.ty.shape.iter().zip(tensor.shape());
            for (extent, &found) in extents.filter(|_| parameter.ty.rank() == tensor.shape().len()) {
                if let Some(name) = extent.as_symbol() {
                    bindings.entry(name.clone()).or_insert(found.min(MAX_EXTENT as usize) as i64);
                }
            }
        }
        let value = |expr: &Expr| {
            let is_open = expr.any_leaf(
                &mut |leaf| matches!(leaf, crate::index::Atom::Symbol(name) if !bindings.contains_key(name)),
            );
            (!is_open).then(|| expr.evaluate(bindings))
        };
        let describe =
            |symbols: BTreeSet<Arc<str>>| {
                comma_separated(symbols.iter().filter_map(|name| {
                    Some(format!("{} = {}", Expr::symbol(name.clone()), bindings.get(name)?))
                }))
            };
        for (Parameter { name, ty, .. }, tensor) in parameters.into_iter().zip(tensors) {
            let fits =
                |(extent, &found): (&Expr, &usize)| value(extent).is_none_or(|extent| extent == found as i64);
            let same_rank = ty.rank() == tensor.shape().len();
            if ty.dtype != tensor.dtype() || !same_rank || !ty.shape.iter().zip(tensor.shape()).all(fits) {
                let values = describe(ty.symbols());
                let expected = if values.is_empty() { ty.to_string() } else { format!("{ty} with {values}") };
                let found = format!("{}{:?}", tensor.dtype(), tensor.shape());
                return Err(BindError::Type { name: name.escape_debug().to_string(), expected, found });
            }
        }
        match self
            .requirements
            .iter()
            .find(|requirement| value(&requirement.non_negative).is_some_and(i64::is_negative))
        {
            Some(Requirement { non_negative, message, origin }) => Err(BindError::Requirement {
                message: located(&origin.0, message),
                values: describe(non_negative.symbols()),
            }),
            None => Ok(()),
        }
    }

    /// Gives each requirement the origin that `other` has for the same condition.
    pub(crate) fn take_origins(&mut self, other: &Signature) {
        let origins: HashMap<_, _> =
            other.requirements.iter().map(|it| (&it.non_negative, &it.origin.0)).collect();
        for requirement in &mut self.requirements {
            requirement.origin.0 = origins.get(&requirement.non_negative).and_then(|&origin| origin.clone());
        }
    }

    /// The names under which tensors may be given.
    pub fn input_names(&self) -> BTreeSet<&str> {
        let fixed = self.fixed.iter().map(|input| &*input.name);
        self.inputs.iter().map(|input| &*input.name).chain(fixed).collect()
    }

    /// The symbols that the `chosen` inputs bind.
    pub fn symbols_bound_by(&self, chosen: impl Fn(&Parameter) -> bool) -> BTreeSet<Arc<str>> {
        let extents = self.inputs.iter().filter(|input| chosen(input)).flat_map(|input| &input.ty.shape);
        extents.filter_map(Expr::as_symbol).cloned().collect()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, comma_separated(&self.shape))
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}: {}", if self.is_weight { "weight " } else { "" }, self.name.escape_debug(), self.ty)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, outputs) = (comma_separated(&self.inputs), comma_separated(&self.outputs));
        write!(f, "fn {}({inputs}) -> ({outputs})", self.name.escape_debug())
    }
}
