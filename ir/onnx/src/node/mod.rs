//! What an operator's definition sees of a node. Whatever it leaves unread is an obstacle, never ignored.

mod attributes;
mod values;

use std::cell::Cell;

pub use values::fixed;
use wavefuse_ir::{Builder, NodeId};

use crate::obstacle::quoted;
use crate::operators::{Definition, Operator};
use crate::order::{NAMES_IN_A_NODE, names, place};
use crate::scope::{Scope, Value};
use crate::{Obstacle, proto};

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
        graph.check_effort().map_err(|error| self.scope.context.exhaust(error))?;
        for output in &mut outputs {
            if let Value::Sequence(items) = output {
                self.scope.context.spend(items.len() / NAMES_IN_A_NODE)?;
            }
            if let Value::Tensor(id) = output {
                *id = self.scope.context.known.borrow_mut().fold(graph, *id)?;
            }
        }
        self.scope.context.known.borrow().require_assumptions(graph, || self.place())?;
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
