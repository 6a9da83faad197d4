//! The values of tensors that decide a shape or an axis, in row-major order.

use wavefuse_ir::{Builder, Expr, NodeId, Scalar, comma_separated};

use super::{Node, Result};
use crate::Obstacle;
use crate::known::{Element, MAX_KNOWN_ELEMENTS};
use crate::obstacle::quoted;
use crate::scope::Value;

impl Node<'_> {
    fn elements(&self, graph: &Builder, id: NodeId) -> Result<Vec<Element>> {
        let input = self.inputs.iter().position(|(value, _)| *value == Value::Tensor(id));
        let what = input.map_or("a value".into(), |number| quoted(&self.proto.input[number]));
        self.scope.context.known.borrow_mut().demand(graph, id, &what)
    }

    /// Whether the elements are known. Asking costs less than the obstacle that says why they are not.
    pub fn is_known(&self, graph: &Builder, id: NodeId) -> bool {
        self.scope.context.known.borrow_mut().list(graph, id, MAX_KNOWN_ELEMENTS).is_some()
    }

    /// Whole numbers, which may depend on symbols.
    pub fn sizes(&self, graph: &Builder, id: NodeId) -> Result<Vec<Expr>> {
        let whole = |element: &Element| {
            element.as_size().ok_or_else(|| format!("a whole number is needed, not {element}").into())
        };
        self.elements(graph, id)?.iter().map(whole).collect()
    }

    pub fn size(&self, graph: &Builder, id: NodeId) -> Result<Expr> {
        only(self.sizes(graph, id)?)
    }

    pub fn scalars(&self, graph: &Builder, id: NodeId) -> Result<Vec<Scalar>> {
        let scalar = |element| match element {
            Element::Number(number) => Ok(number),
            Element::Symbolic(ratio) => Err(unfixed(&ratio.numerator)),
        };
        self.elements(graph, id)?.into_iter().map(scalar).collect()
    }

    pub fn integers(&self, graph: &Builder, id: NodeId) -> Result<Vec<i64>> {
        self.sizes(graph, id)?.iter().map(fixed).collect()
    }

    pub fn integer(&self, graph: &Builder, id: NodeId) -> Result<i64> {
        only(self.integers(graph, id)?)
    }

    pub fn numbers(&self, graph: &Builder, id: NodeId) -> Result<Vec<f64>> {
        Ok(self.scalars(graph, id)?.into_iter().map(Scalar::to_f64).collect())
    }

    /// Notes that these are extents, so that comparisons may rely on their not being negative.
    pub fn note_extents(&self, extents: &[Expr]) {
        extents.iter().for_each(|extent| self.scope.context.known.borrow_mut().facts.add(extent));
    }

    /// Integers that are an attribute before the opset `moved`, and from then on the input of this number.
    pub fn moved_ints(
        &self,
        graph: &Builder,
        name: &str,
        moved: i64,
        number: usize,
    ) -> Result<Option<Vec<i64>>> {
        if self.opset < moved {
            return self.ints(name);
        }
        self.optional(number).map(|id| self.integers(graph, id)).transpose()
    }
}

/// The value of a size that may not depend on symbols.
pub fn fixed(size: &Expr) -> Result<i64> {
    size.as_constant().ok_or_else(|| unfixed(size))
}

fn unfixed(size: &Expr) -> Obstacle {
    let symbols = comma_separated(size.symbols().iter().map(|name| quoted(name)));
    Obstacle::new(format!("it needs a fixed size for {symbols}, which --dim gives"))
}

fn only<T>(values: Vec<T>) -> Result<T> {
    let [only] =
        <[T; 1]>::try_from(values).map_err(|all| format!("one value is needed, not {}", all.len()))?;
    Ok(only)
}
