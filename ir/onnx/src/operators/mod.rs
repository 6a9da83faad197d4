//! The table of operators. Each has one definition, which follows the version that the model names.

mod activations;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod products;
mod quantize;
mod reductions;
mod sequences;
mod sources;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use control::unrolled;
pub use quantize::requantized;
use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, NodeId, Scalar};

use crate::obstacle::quoted;
use crate::scope::Value;
use crate::{Node, Obstacle, proto};

/// The newest version of ONNX's own operators whose meaning is known here.
pub const LATEST_OPSET: i64 = 29;
/// Before this version, operands did not broadcast as NumPy's do.
const EARLIEST_OPSET: i64 = 7;

pub type Output = Result<NodeId, Obstacle>;
pub type Outputs = Result<Vec<NodeId>, Obstacle>;
type Values = Result<Vec<Value>, Obstacle>;

#[derive(Clone, Copy)]
pub enum Definition {
    /// An element-wise function of the inputs.
    Function(Function),
    Tensor(fn(&mut Builder, &Node<'_>) -> Output),
    Tensors(fn(&mut Builder, &Node<'_>) -> Outputs),
    /// Its outputs may be sequences.
    Values(fn(&mut Builder, &Node<'_>) -> Values),
}

pub struct Operator {
    /// With its domain in front, unless that is ONNX's own.
    name: &'static str,
    /// Those that it implements, with the values that a string may have: `axis mode=edge|wrap`.
    attributes: &'static str,
    pub since: i64,
    pub definition: Definition,
}

impl Operator {
    const fn defined(name: &'static str, attributes: &'static str, definition: Definition) -> Self {
        Self { name, attributes, since: EARLIEST_OPSET, definition }
    }

    pub const fn new(
        name: &'static str,
        attributes: &'static str,
        define: fn(&mut Builder, &Node<'_>) -> Outputs,
    ) -> Self {
        Self::defined(name, attributes, Definition::Tensors(define))
    }

    /// An operator with one output.
    pub const fn single(
        name: &'static str,
        attributes: &'static str,
        define: fn(&mut Builder, &Node<'_>) -> Output,
    ) -> Self {
        Self::defined(name, attributes, Definition::Tensor(define))
    }

    const fn general(
        name: &'static str,
        attributes: &'static str,
        define: fn(&mut Builder, &Node<'_>) -> Values,
    ) -> Self {
        Self::defined(name, attributes, Definition::Values(define))
    }

    const fn function(name: &'static str, function: Function) -> Self {
        Self::defined(name, "", Definition::Function(function))
    }

    /// Sets the earliest opset in which the definition holds.
    pub const fn since(self, since: i64) -> Self {
        Self { since, ..self }
    }

    /// Checks attributes without the node's inputs, which an obstacle before it may withhold.
    pub fn admits(&self, attributes: &[(&str, &proto::Attribute)]) -> Result<(), Obstacle> {
        let mut obstacles = Obstacle::default();
        for (name, attribute) in attributes {
            let mut implemented =
                self.attributes.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, "")));
            let value = String::from_utf8_lossy(&attribute.s);
            match implemented.find(|(own, _)| own == name) {
                Some((_, values)) if values.is_empty() || values.split('|').any(|own| own == value) => {}
                Some((_, values)) => {
                    let values = values.replace('|', ", ");
                    obstacles
                        .add(format!("`{name}` = {} is not supported, only {values}", quoted(&value)).into());
                }
                None => obstacles.add(format!("the attribute {} is not supported", quoted(name)).into()),
            }
        }
        obstacles.or(())
    }
}

static OPERATORS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let groups = [
        activations::OPERATORS,
        control::OPERATORS,
        elementwise::OPERATORS,
        indexing::OPERATORS,
        movement::OPERATORS,
        products::OPERATORS,
        quantize::OPERATORS,
        reductions::OPERATORS,
        sequences::OPERATORS,
        sources::OPERATORS,
    ];
    groups
        .iter()
        .chain(crate::layers::OPERATORS)
        .copied()
        .flatten()
        .map(|operator| (operator.name, operator))
        .collect()
});

pub fn named(name: &str) -> Option<&'static Operator> {
    OPERATORS.get(name).copied()
}

/// The operators that can be imported, in alphabetical order.
pub fn operator_names() -> impl Iterator<Item = &'static str> {
    OPERATORS.keys().copied()
}

/// `function(x, number)`, with the number in the type of `x`.
fn with_number(graph: &mut Builder, function: Function, x: NodeId, number: f64) -> Output {
    let number = graph.fill(Scalar::from_f64(graph.ty(x).dtype, number), &[])?;
    Ok(graph.function(function, &[x, number])?)
}

/// The 64-bit type of the same kind: float, signed or unsigned.
fn widest(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => DType::F64,
        _ if dtype.is_signed() => DType::I64,
        _ => DType::U64,
    }
}

/// `x` in the type in which arithmetic on it is done.
pub fn widened(graph: &mut Builder, x: NodeId) -> Output {
    Ok(graph.cast(x, graph.ty(x).dtype.widened())?)
}
