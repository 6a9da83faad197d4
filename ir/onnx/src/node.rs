//! What an operator's definition sees of a node. Whatever it leaves unread is an obstacle, never ignored.

use std::cell::Cell;

use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar, Tensor, comma_separated};

use crate::known::Element;
use crate::obstacle::quoted;
use crate::operators::{Definition, Operator};
use crate::order::{names, place};
use crate::proto::{self, AttributeType};
use crate::scope::{Scope, Value};
use crate::{Obstacle, data, idioms};

type Result<T> = std::result::Result<T, Obstacle>;

/// A node whose inputs are all in the graph. The cells say what has been read.
pub struct Node<'a> {
    /// The version of the operator's domain.
    pub opset: i64,
    proto: &'a proto::Node,
    attributes: Vec<(&'a str, &'a proto::Attribute, Cell<bool>)>,
    inputs: Vec<(Value, Cell<bool>)>,
    scope: &'a Scope<'a>,
}

impl<'a> Node<'a> {
    pub fn new(
        proto: &'a proto::Node,
        opset: i64,
        attributes: &[(&'a str, &'a proto::Attribute)],
        inputs: Vec<Value>,
        scope: &'a Scope<'a>,
    ) -> Self {
        let attributes = attributes.iter().map(|&(name, value)| (name, value, Cell::new(false))).collect();
        let inputs = inputs.into_iter().map(|value| (value, Cell::new(false))).collect();
        Self { opset, proto, attributes, inputs, scope }
    }

    /// Adds the node to the graph. Small results that are known by now become constants.
    pub fn import(&self, graph: &mut Builder, operator: &Operator) -> Result<Vec<Value>> {
        let mut outputs = match operator.definition {
            Definition::Function(function) => {
                let operands = (0..function.operands().len()).map(|number| self.input(number));
                vec![Value::Tensor(self.apply(graph, function, &operands.collect::<Result<Vec<_>>>()?)?)]
            }
            Definition::Tensor(define) => vec![Value::Tensor(define(graph, self)?)],
            Definition::Tensors(define) => define(graph, self)?.into_iter().map(Value::Tensor).collect(),
            Definition::Values(define) => define(graph, self)?,
        };
        let attributes = self.attributes.iter().filter(|(.., is_read)| !is_read.get());
        let inputs = self.inputs.iter().zip(&self.proto.input);
        let inputs = inputs.filter(|((value, is_read), _)| *value != Value::Absent && !is_read.get());
        let missing = self.proto.output.iter().skip(outputs.len()).filter(|name| !name.is_empty());
        let unread = (attributes.map(|(name, ..)| ("attribute", *name)))
            .chain(inputs.map(|(_, name)| ("input", name.as_str())))
            .chain(missing.map(|name| ("output", name.as_str())));
        let mut obstacles = Obstacle::default();
        for (kind, name) in unread {
            obstacles.add(
                format!("the {kind} {} is not supported here, in opset {}", quoted(name), self.opset).into(),
            );
        }
        for output in &mut outputs {
            if let Value::Tensor(id) = output {
                let restated = idioms::restated(graph, *id)?;
                *id = self.scope.context.known.borrow_mut().fold(graph, restated)?;
            }
        }
        obstacles.or(outputs)
    }

    /// How messages refer to it.
    pub fn place(&self) -> String {
        place(self.proto)
    }

    pub fn op_type(&self) -> &str {
        &self.proto.op_type
    }

    /// How many outputs it has, those that are left out included.
    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether the output of this number has a name.
    pub fn wants(&self, number: usize) -> bool {
        self.proto.output.get(number).is_some_and(|name| !name.is_empty())
    }

    /// The input of this number, whatever its kind.
    pub fn value(&self, number: usize) -> &Value {
        let Some((value, is_read)) = self.inputs.get(number) else { return &Value::Absent };
        is_read.set(true);
        value
    }

    pub fn values(&self) -> Vec<Value> {
        (0..self.inputs.len()).map(|number| self.value(number).clone()).collect()
    }

    pub fn input(&self, number: usize) -> Result<NodeId> {
        self.optional(number).ok_or_else(|| match self.value(number) {
            Value::Widened(_) => "only DequantizeLinear takes integers of less than 8 bits".into(),
            _ => format!("it needs a tensor as input {number}").into(),
        })
    }

    pub fn optional(&self, number: usize) -> Option<NodeId> {
        let (value, is_read) = self.inputs.get(number)?;
        let id = match value {
            Value::Tensor(id) => id,
            Value::Widened(id) if self.op_type() == "DequantizeLinear" => id,
            _ => return None,
        };
        is_read.set(true);
        Some(*id)
    }

    /// The inputs that are tensors.
    pub fn inputs(&self) -> Vec<NodeId> {
        (0..self.inputs.len()).filter_map(|number| self.optional(number)).collect()
    }
}

/// Attributes.
impl<'a> Node<'a> {
    pub fn attribute(&self, name: &str, kind: AttributeType) -> Result<Option<&'a proto::Attribute>> {
        let Some((_, attribute, is_read)) = self.attributes.iter().find(|(own, ..)| *own == name) else {
            return Ok(None);
        };
        is_read.set(true);
        match attribute.r#type() == kind {
            true => Ok(Some(attribute)),
            false => Err(format!("the attribute `{name}` must be of the type {kind:?}").into()),
        }
    }

    /// What `read` gives for an attribute that must be there.
    pub fn required<'n, T>(&'n self, name: &str, read: fn(&'n Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| format!("it needs the attribute `{name}`").into())
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f.into()))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let attribute = self.attribute(name, AttributeType::Floats)?;
        Ok(attribute.map(|attribute| attribute.floats.iter().map(|&value| value.into()).collect()))
    }

    pub fn string(&self, name: &str, default: &'a str) -> Result<&'a str> {
        self.attribute(name, AttributeType::String)?.map_or(Ok(default), |attribute| text(&attribute.s))
    }

    pub fn strings(&self, name: &str) -> Result<Option<Vec<&'a str>>> {
        let attribute = self.attribute(name, AttributeType::Strings)?;
        attribute.map(|attribute| attribute.strings.iter().map(|bytes| text(bytes)).collect()).transpose()
    }

    /// An element type. The code 0 is as good as none.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(data::dtype).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let stored =
            self.attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref());
        stored.map(|stored| data::dense(stored, self.scope.context.folder)).transpose()
    }

    pub fn sparse_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let attribute = self.attribute(name, AttributeType::SparseTensor)?;
        let stored = attribute.and_then(|attribute| attribute.sparse_tensor.as_deref());
        stored.map(|stored| data::sparse(stored, self.scope.context.folder)).transpose()
    }

    pub fn subgraph(&self, name: &str) -> Result<Option<&'a proto::Graph>> {
        Ok(self.attribute(name, AttributeType::Graph)?.and_then(|attribute| attribute.g.as_deref()))
    }

    /// Adds the nodes of a subgraph on these arguments, and gives its outputs.
    pub fn call(
        &self,
        graph: &mut Builder,
        body: &'a proto::Graph,
        arguments: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if arguments.len() != body.input.len() {
            return Err(
                format!("its subgraph takes {} inputs, not {}", body.input.len(), arguments.len()).into()
            );
        }
        let arguments = names(&body.input).zip(arguments.into_iter().map(Some));
        let outputs = self.scope.inner().graph(graph, body, arguments)?;
        Ok(outputs.into_iter().collect::<Option<_>>().ok_or("its subgraph reads past another obstacle")?)
    }
}

fn text(bytes: &[u8]) -> Result<&str> {
    Ok(str::from_utf8(bytes).map_err(|_| "an attribute is not UTF-8 text")?)
}

/// The values of tensors that decide a shape or an axis, in row-major order.
impl Node<'_> {
    fn elements(&self, graph: &Builder, id: NodeId) -> Result<Vec<Element>> {
        let input = self.inputs.iter().position(|(value, _)| *value == Value::Tensor(id));
        let what = input.map_or("a value".into(), |number| quoted(&self.proto.input[number]));
        self.scope.context.known.borrow_mut().demand(graph, id, &what)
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
