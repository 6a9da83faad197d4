//! Builds graphs in canonical form: equal nodes are one node, views of views are one view, and work on
//! uniform or empty tensors is already done. None of that changes a result.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::verify::verify_shape;
use super::{Graph, GraphError, Node, NodeId, Op, Provenance};
use crate::index::{MAX_EXTENT, axes};
use crate::origin::{Origin, Uncompared, located};
use crate::{
    DType, Expr, FixedInput, MapOp, Parameter, Requirement, Scalar, Signature, Tensor, TensorType, TensorView,
};

/// Two views are composed only while their index stays this small, as it can double each time.
pub const MAX_INDEX_SIZE: usize = 96;
/// The most nodes that a front end may ask for, those that the graph has already included.
const MAX_EFFORT: usize = 1 << 23;

/// A graph under construction.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    graph: Graph,
    interned: HashMap<Node, NodeId>,
    required: HashSet<Expr>,
    /// How many nodes were asked for. One with long expressions counts as several.
    effort: usize,
    /// Where the nodes and requirements that are added now come from.
    provenance: Provenance,
}

impl Builder {
    /// An empty graph.
    pub fn new(name: &str) -> Self {
        let signature = Signature { name: name.into(), ..Signature::default() };
        Self { graph: Graph { signature, ..Graph::default() }, ..Self::default() }
    }

    /// An empty graph that is to stand for the one with this signature: it has its name and fixed inputs.
    pub fn replacing(signature: &Signature) -> Self {
        let mut builder = Self::new(&signature.name);
        builder.graph.signature.fixed = signature.fixed.clone();
        builder
    }

    /// Says where in the user's model the nodes and requirements that follow are written.
    pub fn set_origin(&mut self, origin: Option<Origin>) {
        self.provenance = Provenance { origin, written: None };
    }

    /// The origin that the next node gets.
    pub fn origin(&self) -> Option<&Origin> {
        self.provenance.origin.as_ref()
    }

    /// Says that the nodes that follow stand for a node of `graph`, which a pass is building anew.
    pub fn stand_for(&mut self, graph: &Graph, id: NodeId) {
        self.provenance = Provenance { origin: graph.origin(id).cloned(), written: Some(graph.written(id)) };
    }

    /// Fails once too much was asked of it. A short text can ask for the same nodes without end.
    pub fn check_effort(&self) -> Result<(), GraphError> {
        GraphError::limit("the number of operations, with those that repeat,", self.effort, MAX_EFFORT)
    }

    /// A node that was added.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }

    /// How many nodes it has. They are numbered in the order in which they were added.
    pub fn node_count(&self) -> usize {
        self.graph.nodes.len()
    }

    /// The type of a node that was added.
    pub fn ty(&self, id: NodeId) -> &TensorType {
        &self.graph[id].ty
    }

    /// Declares the next input.
    pub fn input(&mut self, name: &str, ty: TensorType, is_weight: bool) -> Result<NodeId, GraphError> {
        let op = Op::Input(self.graph.signature.inputs.len());
        self.graph.signature.inputs.push(Parameter { name: name.into(), ty: ty.clone(), is_weight });
        self.add(Node { op, ty }).inspect_err(|_| drop(self.graph.signature.inputs.pop()))
    }

    /// Notes that the model has an input of this name, for which the graph holds `tensor`.
    pub fn fix(&mut self, name: &str, tensor: &TensorView<'_>) {
        self.graph.signature.fixed.push(FixedInput::new(name, tensor));
    }

    /// Data that is part of the graph.
    pub fn constant(&mut self, tensor: Tensor) -> Result<NodeId, GraphError> {
        let ty = TensorType::of(&tensor.view());
        self.add(Node { op: Op::Const(Arc::new(tensor)), ty })
    }

    /// One value everywhere.
    pub fn fill(&mut self, value: Scalar, shape: &[Expr]) -> Result<NodeId, GraphError> {
        self.add(Node { op: Op::Fill(value), ty: TensorType::new(value.dtype(), shape) })
    }

    /// The tensor whose element at each index is `value(index)`.
    pub fn iota(
        &mut self,
        dtype: DType,
        shape: &[Expr],
        value: impl FnOnce(&[Expr]) -> Expr,
    ) -> Result<NodeId, GraphError> {
        verify_shape(shape)?;
        self.add(Node { op: Op::Iota(value(&axes(shape))), ty: TensorType::new(dtype, shape) })
    }

    /// The tensor whose element at each index is that of `source` at `index(index)`; see [`Op::View`].
    pub fn view(
        &mut self,
        source: NodeId,
        shape: &[Expr],
        fill: Option<Scalar>,
        index: impl FnOnce(&[Expr]) -> Vec<Expr>,
    ) -> Result<NodeId, GraphError> {
        verify_shape(shape)?;
        let ty = TensorType::new(self.ty(source).dtype, shape);
        self.add(Node { op: Op::View { source, index: index(&axes(shape)), fill }, ty })
    }

    /// An element-wise operator on operands of one shape.
    pub fn map(&mut self, op: MapOp, operands: &[NodeId]) -> Result<NodeId, GraphError> {
        self.apply(Op::Map(op, operands.to_vec()))
    }

    /// An operation whose type follows from its operands: any that has some, but a view.
    pub fn apply(&mut self, op: Op) -> Result<NodeId, GraphError> {
        self.add(Node { ty: self.graph.infer(&op)?, op })
    }

    /// Requires an expression to be 0 or more: now if that can be decided, else in each run.
    pub fn require(
        &mut self,
        non_negative: Expr,
        message: impl FnOnce() -> String,
    ) -> Result<(), GraphError> {
        if non_negative.high() < 0 {
            return Err(GraphError::Unsatisfiable(message()));
        }
        if !non_negative.is_non_negative() && self.required.insert(non_negative.clone()) {
            let origin = Uncompared(self.provenance.origin.clone());
            self.graph.signature.requirements.push(Requirement { non_negative, message: message(), origin });
        }
        Ok(())
    }

    /// Checks a node, and adds its canonical form.
    pub fn add(&mut self, node: Node) -> Result<NodeId, GraphError> {
        let expressions = node.ty.shape.iter().chain(node.op.expressions());
        self.effort += 1 + expressions.map(|expression| 1 + expression.size()).sum::<usize>() / 8;
        if let Some(&id) = self.interned.get(&node) {
            return Ok(id);
        }
        let id = NodeId::new(self.graph.nodes.len());
        self.graph.verify_node(id, &node)?;
        // A map has the shape of its operands.
        if !matches!(node.op, Op::Map(..)) {
            self.require_possible(&node.ty)?;
        }
        if let Op::Iota(value) = &node.op {
            self.require_exact(value)?;
        }
        if let Some(same) = self.identity_of(&node) {
            return Ok(same);
        }
        if let Some(op) = self.simplified(&node) {
            return self.add(Node { op, ty: node.ty });
        }
        self.graph.nodes.push(node.clone());
        self.graph.provenance.0.push(self.provenance.clone());
        self.interned.insert(node, id);
        Ok(id)
    }

    fn require_possible(&mut self, ty: &TensorType) -> Result<(), GraphError> {
        for extent in &ty.shape {
            self.require(extent.clone(), || format!("no extent of {ty} may be negative"))?;
        }
        // The verifier has counted the elements of a fixed shape.
        if ty.shape.iter().all(|extent| extent.size() == 0) {
            return Ok(());
        }
        self.require(-ty.elements() + MAX_EXTENT, || format!("{ty} may have at most {MAX_EXTENT} elements"))
    }

    /// Index arithmetic saturates at 64 bits, so a number made of symbols must stay well within them.
    fn require_exact(&mut self, value: &Expr) -> Result<(), GraphError> {
        const LIMIT: i64 = 1 << 60;
        for term in value.terms().iter().filter(|term| !term.atoms.is_empty()) {
            let term = Expr::from(term.clone());
            for signed in [-term.clone(), term].into_iter().filter(|term| !term.has_variables()) {
                self.require(signed + LIMIT, || {
                    format!("no term of {value} may exceed 2^60; cast to a float first")
                })?;
            }
        }
        Ok(())
    }

    /// The operand that a node merely repeats.
    fn identity_of(&self, Node { op, ty }: &Node) -> Option<NodeId> {
        match op {
            Op::Map(MapOp::Cast(_), operands) => Some(operands[0]).filter(|&source| self.ty(source) == ty),
            Op::View { source, index, .. } => {
                Some(*source).filter(|&s| self.ty(s) == ty && *index == axes(&ty.shape))
            }
            Op::Reduce { source, axes, .. } => Some(*source).filter(|_| axes.is_empty()),
            Op::Scan { source, axis, .. } => Some(*source).filter(|_| ty.shape[*axis].high() <= 1),
            Op::Scatter { target, updates, .. } => Some(*target).filter(|_| self.ty(*updates).is_empty()),
            _ => None,
        }
    }

    /// A simpler operation with the same result.
    fn simplified(&self, Node { op, ty }: &Node) -> Option<Op> {
        let zeros = Op::Fill(Scalar::zero(ty.dtype));
        match op {
            Op::Input(_) | Op::Fill(_) => None,
            // A scatter into nothing must still fail on its indices.
            Op::Scatter { .. } => None,
            _ if ty.is_empty() => Some(zeros),
            Op::Const(tensor) => (tensor.len() == 1).then(|| Op::Fill(tensor.get(0))),
            Op::Iota(value) => {
                value.as_constant().map(|value| Op::Fill(Scalar::from_i128(ty.dtype, value.into())))
            }
            Op::Map(map, operands) if map.commutes() && !operands.is_sorted() => {
                Some(Op::Map(*map, vec![operands[1], operands[0]]))
            }
            Op::Map(map, operands) => {
                let uniform = |&operand: &NodeId| match self.node(operand).op {
                    Op::Fill(value) => Some(value),
                    _ => None,
                };
                Some(Op::Fill(map.apply(&operands.iter().map(uniform).collect::<Option<Vec<_>>>()?)))
            }
            Op::View { source, index, fill } => self.simplified_view(*source, index, *fill),
            Op::Reduce { op, source, .. } => {
                self.ty(*source).is_empty().then(|| Op::Fill(op.identity(ty.dtype)))
            }
            Op::Contract { left, .. } => self.ty(*left).is_empty().then_some(zeros),
            Op::Sort { axis, .. } => (ty.shape[*axis].high() <= 1).then_some(zeros),
            Op::Gather { .. } | Op::Scan { .. } => None,
        }
    }

    fn simplified_view(&self, source: NodeId, index: &[Expr], fill: Option<Scalar>) -> Option<Op> {
        let Node { op, ty } = self.node(source);
        if let Some(fill) = fill {
            if ty.is_empty() {
                return Some(Op::Fill(fill));
            }
            let is_inside = index.iter().zip(&ty.shape).all(|(at, extent)| at.is_within(extent));
            return is_inside.then(|| Op::View { source, index: index.to_vec(), fill: None });
        }
        let composed = match op {
            Op::Fill(_) => op.clone(),
            Op::Iota(value) => Op::Iota(value.at(index)),
            Op::View { source, index: inner, fill } => Op::View {
                source: *source,
                index: inner.iter().map(|at| at.at(index)).collect(),
                fill: *fill,
            },
            _ => return None,
        };
        (composed.expressions().iter().map(Expr::size).sum::<usize>() <= MAX_INDEX_SIZE).then_some(composed)
    }

    /// Applies another graph to `arguments`, whose shapes give its symbols their values.
    pub fn call(&mut self, callee: &Graph, arguments: &[NodeId]) -> Result<Vec<NodeId>, GraphError> {
        let Signature { name, inputs, .. } = callee.signature();
        let types: Vec<&TensorType> = arguments.iter().map(|&argument| self.ty(argument)).collect();
        if inputs.len() != types.len() {
            let (expected, found) = (format!("{} arguments", inputs.len()), types.len().to_string());
            return Err(GraphError::Operands { operator: name.clone(), expected, found });
        }
        let mut values = BTreeMap::new();
        for (input, ty) in inputs.iter().zip(&types).filter(|(input, ty)| input.ty.rank() == ty.rank()) {
            for (extent, found) in input.ty.shape.iter().zip(&ty.shape) {
                if let Some(symbol) = extent.as_symbol() {
                    values.entry(symbol.clone()).or_insert_with(|| found.clone());
                }
            }
        }
        for (input, found) in inputs.iter().zip(types) {
            let expected = input.ty.with_symbols(&values);
            if expected != *found {
                return Err(GraphError::operands(
                    name,
                    format!("{expected} for `{}`", input.name.escape_debug()),
                    [found],
                ));
            }
        }
        self.inline(callee, arguments, &values)
    }

    /// Adds the nodes of `callee` on `arguments`, with its symbols replaced by `values`. They keep their origins.
    pub(super) fn inline(
        &mut self,
        callee: &Graph,
        arguments: &[NodeId],
        values: &BTreeMap<Arc<str>, Expr>,
    ) -> Result<Vec<NodeId>, GraphError> {
        let call = self.provenance.origin.clone();
        let through_call = |origin: Option<&Origin>| {
            origin.map(|origin| origin.clone().called_from(call.as_ref())).or_else(|| call.clone())
        };
        for Requirement { non_negative, message, origin } in &callee.signature.requirements {
            self.set_origin(through_call(origin.0.as_ref()));
            let replaced = |name: Arc<str>| {
                values
                    .get(&name)
                    .filter(|value| value.as_symbol() != Some(&name))
                    .map(|value| format!("{name} = {value}"))
            };
            let required = self.require(non_negative.with_symbols(values), || {
                let replaced =
                    crate::comma_separated(non_negative.symbols().into_iter().filter_map(replaced));
                if replaced.is_empty() { message.clone() } else { format!("{message} (with {replaced})") }
            });
            required.map_err(|error| GraphError::Unsatisfiable(located(&origin.0, error)))?;
        }
        let mut added: Vec<NodeId> = Vec::with_capacity(callee.nodes.len());
        for (id, node) in callee.nodes() {
            self.set_origin(through_call(callee.origin(id)));
            let Node { op, ty } = node.with_symbols(values);
            added.push(match op {
                Op::Input(input) => arguments[input],
                op => self.add(Node { op: op.with_operands(|operand| added[operand.index()]), ty })?,
            });
        }
        self.set_origin(call);
        Ok(callee.outputs.iter().map(|output| added[output.index()]).collect())
    }

    /// The graph with these named outputs, less the nodes that they do not need.
    pub fn finish<S: Into<String>>(
        self,
        outputs: impl IntoIterator<Item = (S, NodeId)>,
    ) -> Result<Graph, GraphError> {
        let graph = self.finish_open(outputs);
        graph.verify().map(|()| graph)
    }

    /// As [`Self::finish`], for a part of a larger graph, whose symbols its own inputs need not bind.
    pub fn finish_open<S: Into<String>>(self, outputs: impl IntoIterator<Item = (S, NodeId)>) -> Graph {
        let Graph { mut signature, nodes, provenance, .. } = self.graph;
        let mut is_live: Vec<bool> = nodes.iter().map(|node| matches!(node.op, Op::Input(_))).collect();
        let mut output_nodes = Vec::new();
        for (name, id) in outputs {
            signature.outputs.push(Parameter {
                name: name.into(),
                ty: nodes[id.index()].ty.clone(),
                is_weight: false,
            });
            is_live[id.index()] = true;
            output_nodes.push(id);
        }
        for (index, node) in nodes.iter().enumerate().rev() {
            if is_live[index] {
                for operand in node.op.operands() {
                    is_live[operand.index()] = true;
                }
            }
        }
        let provenance = provenance.0.into_iter().zip(&is_live).filter(|&(_, &is_live)| is_live);
        let provenance = Uncompared(provenance.map(|(provenance, _)| provenance).collect());
        let mut kept = Vec::new();
        let mut renamed: Vec<NodeId> = Vec::with_capacity(nodes.len());
        for (Node { op, ty }, is_live) in nodes.into_iter().zip(is_live) {
            renamed.push(NodeId::new(kept.len()));
            if is_live {
                kept.push(Node { op: op.with_operands(|operand| renamed[operand.index()]), ty });
            }
        }
        let outputs = output_nodes.iter().map(|id| renamed[id.index()]).collect();
        Graph { signature, nodes: kept, outputs, provenance }
    }
}
