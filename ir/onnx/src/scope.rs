//! Walks the nodes of a graph, subgraph or function, and goes on past obstacles to find the others.

use std::collections::HashMap;

use wavefuse_ir::origin::{Origin, Position};
use wavefuse_ir::{Builder, GraphError, NodeId};

use crate::context::Context;
use crate::obstacle::quoted;
use crate::operators::{self, LATEST_OPSET};
use crate::order::{graph_size, names, needed, place, size};
use crate::{Node, Obstacle, data, proto};

/// How deep subgraphs and calls of functions may lie within each other.
const MAX_DEPTH: usize = 32;

/// What a name in a graph stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Tensor(NodeId),
    /// An initializer of 2 or 4 bits an element, widened to 8. Only DequantizeLinear takes one.
    Widened(NodeId),
    Sequence(Vec<NodeId>),
    /// An input that was left out, or an empty optional.
    Absent,
}

/// A value, unless an obstacle lies before it.
pub type Reached = Option<Value>;

/// The names that one graph or function defines.
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    parent: Option<&'a Scope<'a>>,
    opsets: &'a [proto::OperatorSet],
    /// Those of the function whose body this is.
    attributes: &'a [(&'a str, &'a proto::Attribute)],
    /// The functions that are being expanded.
    callers: &'a [&'a proto::Function],
    /// The call of the function whose body this is.
    call_origin: Option<&'a Origin>,
    values: HashMap<&'a str, Reached>,
    depth: usize,
    /// Whether its nodes are only to be checked, as it is not known whether they would run.
    is_unreached: bool,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context<'a>, opsets: &'a [proto::OperatorSet]) -> Self {
        let values = HashMap::new();
        Self {
            context,
            parent: None,
            opsets,
            attributes: &[],
            callers: &[],
            call_origin: None,
            values,
            depth: 0,
            is_unreached: false,
        }
    }

    /// A scope for a subgraph, which sees the names of this one.
    pub fn inner(&'a self) -> Self {
        Self { parent: Some(self), values: HashMap::new(), depth: self.depth + 1, ..*self }
    }

    /// The outputs of `body`. Its initializers stand in for the inputs that `arguments` leave out.
    pub fn graph(
        mut self,
        graph: &mut Builder,
        body: &'a proto::Graph,
        arguments: impl IntoIterator<Item = (&'a str, Reached)>,
    ) -> Result<Vec<Reached>, Obstacle> {
        self.context.spend(graph_size(body))?;
        self.values.extend(arguments);
        let outputs: Vec<&str> = names(&body.output).collect();
        let (nodes, read) = needed(&body.node, &outputs)?;
        let (mut obstacles, context) = (Obstacle::default(), self.context);
        let mut define = |name: &'a str, value: &mut dyn FnMut() -> Result<Value, Obstacle>| {
            if read.contains(name) {
                let located = |cause: Obstacle| cause.at(&format!("initializer {}", quoted(name)));
                self.values.entry(name).or_insert_with(|| obstacles.note(value().map_err(located)));
            }
        };
        for stored in &body.initializer {
            define(&stored.name, &mut || match data::packing(stored) {
                Some(packing) => context
                    .constant(graph, stored, |stored, folder| data::unpacked(stored, packing, folder))
                    .map(Value::Widened),
                None => context.constant(graph, stored, data::dense).map(Value::Tensor),
            });
        }
        for stored in &body.sparse_initializer {
            let name = stored.values.as_ref().map_or("", |values| &values.name);
            define(name, &mut || context.constant(graph, stored, data::sparse).map(Value::Tensor));
        }
        self.walk(graph, &nodes, &outputs, obstacles)
    }

    fn walk(
        mut self,
        graph: &mut Builder,
        nodes: &[&'a proto::Node],
        outputs: &[&str],
        mut obstacles: Obstacle,
    ) -> Result<Vec<Reached>, Obstacle> {
        GraphError::limit("the nesting of subgraphs and calls", self.depth, MAX_DEPTH)
            .map_err(|error| self.context.exhaust(error))?;
        let outer_origin = graph.origin().cloned();
        for node in nodes {
            let results = self.node(graph, node).map_err(|cause| cause.at(&place(node)));
            let results =
                obstacles.note(results).unwrap_or_default().into_iter().chain(std::iter::repeat(None));
            self.context.check().map_err(|cause| cause.at(&place(node)))?;
            self.values.extend(node.output.iter().map(String::as_str).zip(results));
        }
        // A subgraph's operator goes on to add nodes of its own.
        graph.set_origin(outer_origin);
        let outputs = outputs.iter().map(|name| obstacles.note(self.value(name)).flatten()).collect();
        obstacles.or(outputs)
    }

    fn value(&self, name: &str) -> Result<Reached, Obstacle> {
        match (self.values.get(name), self.parent) {
            _ if name.is_empty() => Ok(Some(Value::Absent)),
            (Some(value), _) => Ok(value.clone()),
            (None, Some(parent)) => parent.value(name),
            (None, None) => Err(format!("nothing defines {}", quoted(name)).into()),
        }
    }

    /// The node's outputs. They are fewer than it names only if an obstacle lies before it.
    fn node(&self, graph: &mut Builder, node: &proto::Node) -> Result<Vec<Reached>, Obstacle> {
        let mut obstacles = Obstacle::default();
        let inputs: Vec<Reached> =
            node.input.iter().map(|name| obstacles.note(self.value(name)).flatten()).collect();
        let attributes = Vec::from_iter(node.attribute.iter().filter_map(|own| match &*own.ref_attr_name {
            "" => Some((&*own.name, own)),
            wanted => {
                self.attributes.iter().find(|(name, _)| *name == wanted).map(|given| (&*own.name, given.1))
            }
        }));
        if let Some(function) = self.context.functions.get(&[&*node.domain, &*node.op_type, &*node.overload])
        {
            let outputs = obstacles.note(self.call(graph, function, node, inputs, attributes));
            return obstacles.or(outputs.unwrap_or_default());
        }
        let operator = obstacles.note(self.operator(node));
        obstacles.note(operator.map_or(Ok(()), |(operator, _)| operator.admits(&attributes)));
        let inputs = inputs.into_iter().collect::<Option<Vec<Value>>>();
        let is_reached = obstacles.is_empty() && !self.is_unreached;
        if let Some(((operator, opset), inputs)) = operator.zip(inputs).filter(|_| is_reached) {
            graph.set_origin(Some(self.origin(node)));
            let imported = Node::new(node, opset, &attributes, inputs, self).import(graph, operator);
            if let Some(outputs) = obstacles.note(imported) {
                return Ok(outputs.into_iter().map(Some).collect());
            }
        }
        for body in attributes.iter().filter_map(|(_, attribute)| attribute.g.as_deref()) {
            let inputs = names(&body.input).map(|name| (name, None));
            obstacles.note(Scope { is_unreached: true, ..self.inner() }.graph(graph, body, inputs));
        }
        obstacles.or(Vec::new())
    }

    fn origin(&self, node: &proto::Node) -> Origin {
        let output = node.output.first().map_or("", String::as_str);
        Origin::from(Position::in_onnx(&node.op_type, &node.name, output)).called_from(self.call_origin)
    }

    /// The node's row in the table of operators, and the version of its domain.
    fn operator(&self, node: &proto::Node) -> Result<(&'static operators::Operator, i64), Obstacle> {
        fn canonical(domain: &str) -> &str {
            if domain == "ai.onnx" { "" } else { domain }
        }
        let domain = canonical(&node.domain);
        let name =
            if domain.is_empty() { node.op_type.clone() } else { format!("{domain}.{}", node.op_type) };
        let operator = operators::named(&name)
            .ok_or_else(|| format!("the operator {} is not supported", quoted(&name)))?;
        // A model may import one domain several times, and then ONNX binds its nodes to the highest version.
        let imports = self.opsets.iter().filter(|opset| canonical(&opset.domain) == domain);
        let version = imports.map(|opset| opset.version).max();
        let version = version.ok_or("the model imports no version of this operator's domain")?;
        if domain.is_empty() && !(operator.since..=LATEST_OPSET).contains(&version) {
            let since = operator.since;
            return Err(format!("opset {version} is not supported, only {since} to {LATEST_OPSET}").into());
        }
        Ok((operator, version))
    }

    /// Expands a function of the model's own.
    fn call(
        &'a self,
        graph: &mut Builder,
        function: &'a proto::Function,
        node: &proto::Node,
        inputs: Vec<Reached>,
        mut attributes: Vec<(&'a str, &'a proto::Attribute)>,
    ) -> Result<Vec<Reached>, Obstacle> {
        if node.input.len() > function.input.len() || node.output.len() > function.output.len() {
            return Err("it has more inputs or outputs than its function".into());
        }
        if self.callers.iter().any(|&caller| std::ptr::eq(caller, function)) {
            let name = quoted(&function.name);
            return Err(self
                .context
                .exhaust(format!("the function {name} is recursive, and a graph can have no cycle")));
        }
        self.context.spend(size(&function.node))?;
        let callers = [self.callers, &[function]].concat();
        let defaults = function.attribute_proto.iter().map(|default| (&*default.name, default));
        let is_declared = |name: &str| {
            function.attribute.iter().any(|own| own == name) || defaults.clone().any(|own| own.0 == name)
        };
        if let Some((name, _)) = attributes.iter().find(|(name, _)| !is_declared(name)) {
            return Err(format!("its function has no attribute {}", quoted(name)).into());
        }
        attributes.extend(defaults);
        let inputs = inputs.into_iter().chain(std::iter::repeat(Some(Value::Absent)));
        let origin = self.origin(node);
        let scope = Scope {
            parent: None,
            call_origin: Some(&origin),
            opsets: if function.opset_import.is_empty() { self.opsets } else { &function.opset_import },
            attributes: &attributes,
            callers: &callers,
            values: function.input.iter().map(String::as_str).zip(inputs).collect(),
            ..self.inner()
        };
        let outputs: Vec<&str> = function.output[..node.output.len()].iter().map(String::as_str).collect();
        scope.walk(graph, &needed(&function.node, &outputs)?.0, &outputs, Obstacle::default())
    }
}
