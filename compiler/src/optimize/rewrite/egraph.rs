//! The e-graph's language and analysis, the way from a graph into it, and the e-nodes that rules add.

use std::collections::BTreeSet;
use std::sync::Arc;

use egg::{DidMerge, Id};
use wavefuse_ir::index::axes;
use wavefuse_ir::{DType, Expr, Graph, MapOp, Node, NodeId, Op, Scalar, TensorType};

use super::cost::{self, Cost};
use crate::permissions::Permissions;

pub type EGraph = egg::EGraph<ENode, Analysis>;

/// Rules look at no more e-nodes of one class than this, as a rule that looks several classes deep tries
/// each combination of them.
const MAX_ENODES_SEEN: usize = 6;

/// What an e-node does with its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operator {
    /// What this node of the graph does. No rule looks inside.
    Opaque(NodeId),
    /// A number, with no axes. A larger fill is a view of one, like every other broadcast.
    Number(Scalar),
    Map(MapOp),
    /// A view without a fill, by its index.
    View(Vec<Expr>),
    Contract,
}

/// A node of a graph whose operands are classes of equal values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ENode {
    pub operands: Vec<Id>,
    pub operator: Operator,
    pub ty: Arc<TensorType>,
}

impl ENode {
    /// The operator and operands, if this is a map of `N` operands.
    pub fn as_map<const N: usize>(&self) -> Option<(MapOp, [Id; N])> {
        let Operator::Map(op) = self.operator else { return None };
        Some((op, self.operands.as_slice().try_into().ok()?))
    }

    /// The source and index, if this is a view.
    pub fn as_view(&self) -> Option<(Id, &[Expr])> {
        let Operator::View(index) = &self.operator else { return None };
        Some((self.operands[0], index))
    }

    /// The operands, if this is a contraction in their own type. A widened one does not round or wrap
    /// as its operands do, so nothing may move between the two.
    pub fn as_gemm(&self, egraph: &EGraph) -> Option<[Id; 2]> {
        let is_gemm =
            self.operator == Operator::Contract && egraph[self.operands[0]].data.ty.dtype == self.ty.dtype;
        is_gemm.then(|| [self.operands[0], self.operands[1]])
    }
}

impl egg::Language for ENode {
    type Discriminant = std::mem::Discriminant<Operator>;

    fn discriminant(&self) -> Self::Discriminant {
        std::mem::discriminant(&self.operator)
    }

    fn matches(&self, other: &Self) -> bool {
        self.operator == other.operator && self.ty == other.ty
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

/// What is known of a class.
#[derive(Clone, Debug)]
pub struct Facts {
    pub ty: Arc<TensorType>,
    /// As [`Graph::known_at_load`].
    pub known_at_load: bool,
    /// The value of every element, if that is one constant.
    pub number: Option<Scalar>,
    /// The least and greatest magnitude of a constant's elements; NaN counts as infinite.
    pub magnitudes: Option<(f64, f64)>,
    /// The memory that is read to read it all: a broadcast is no larger than its source.
    pub footprint_bytes: f64,
    /// How often the graph uses it. Taking apart a value that is used elsewhere saves nothing.
    pub uses: usize,
    /// Whether it is part of a chain of GEMMs that was already put in order.
    pub is_ordered: bool,
}

/// Derives each class's [`Facts`].
#[derive(Debug)]
pub struct Analysis {
    symbols_at_load: BTreeSet<Arc<str>>,
    pub permissions: Permissions,
}

impl egg::Analysis<ENode> for Analysis {
    type Data = Facts;

    fn make(egraph: &mut EGraph, ENode { operator, operands, ty }: &ENode, _: Id) -> Facts {
        let index = if let Operator::View(index) = operator { index.as_slice() } else { &[] };
        let mut symbols = ty.shape.iter().chain(index).flat_map(Expr::symbols);
        let bytes = cost::bytes(ty);
        let (number, magnitudes, footprint_bytes) = match operator {
            Operator::Number(value) => (Some(*value), magnitudes([*value]), 0.0),
            Operator::View(_) => {
                let source = &egraph[operands[0]].data;
                (source.number, source.magnitudes, source.footprint_bytes.min(bytes))
            }
            _ => (None, None, bytes),
        };
        let known_at_load = operands.iter().all(|&operand| egraph[operand].data.known_at_load)
            && symbols.all(|name| egraph.analysis.symbols_at_load.contains(&name));
        Facts {
            ty: ty.clone(),
            known_at_load,
            number,
            magnitudes,
            footprint_bytes,
            uses: 0,
            is_ordered: false,
        }
    }

    /// egg is told that nothing changed, so it does not update the classes that use this one. The facts only guide
    /// rules, and the next e-graph derives them anew.
    fn merge(&mut self, kept: &mut Facts, other: Facts) -> DidMerge {
        assert_eq!(kept.ty, other.ty, "a rule keeps the type");
        kept.uses += other.uses;
        kept.is_ordered |= other.is_ordered;
        kept.footprint_bytes = kept.footprint_bytes.min(other.footprint_bytes);
        DidMerge(false, false)
    }
}

fn magnitudes(values: impl IntoIterator<Item = Scalar>) -> Option<(f64, f64)> {
    let magnitudes = values.into_iter().map(|value| value.to_f64().abs().min(f64::INFINITY));
    magnitudes.map(|magnitude| (magnitude, magnitude)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// A graph as an e-graph.
pub struct Loaded {
    pub egraph: EGraph,
    /// The class of each node.
    pub classes: Vec<Id>,
    /// The class of each output.
    pub outputs: Vec<Id>,
    /// The cost of the graph as it was given.
    pub cost: Cost,
}

impl Loaded {
    pub fn new(graph: &Graph, permissions: Permissions) -> Self {
        let symbols_at_load = graph.signature().symbols_bound_by(|input| input.is_weight);
        let mut egraph = EGraph::new(Analysis { symbols_at_load, permissions });
        let mut classes: Vec<Id> = Vec::with_capacity(graph.nodes().len());
        let mut cost = 0;
        for ((id, Node { op, ty }), known_at_load) in graph.nodes().zip(graph.known_at_load()) {
            let mut operands = Vec::from_iter(op.operands().iter().map(|operand| classes[operand.index()]));
            let operator = match op {
                Op::Fill(value) => {
                    operands.push(number(&mut egraph, *value));
                    Operator::View(Vec::new())
                }
                Op::Map(op, _) => Operator::Map(*op),
                Op::View { index, fill: None, .. } => Operator::View(index.clone()),
                Op::Contract { .. } => Operator::Contract,
                _ => Operator::Opaque(id),
            };
            for &operand in &operands {
                egraph[operand].data.uses += 1;
            }
            let class = egraph.add(ENode { operator, operands, ty: Arc::new(ty.clone()) });
            let facts = &mut egraph[class].data;
            facts.known_at_load = known_at_load;
            match op {
                Op::Const(tensor) if tensor.len() <= super::MAX_READ_ELEMENTS => {
                    facts.magnitudes = magnitudes((0..tensor.len()).map(|at| tensor.get(at)))
                }
                Op::Iota(_) => facts.footprint_bytes = 0.0,
                _ => {}
            }
            cost += cost::of_enode(&egraph, class, egraph.id_to_node(class));
            classes.push(class);
        }
        let outputs = Vec::from_iter(graph.outputs().iter().map(|output| classes[output.index()]));
        for &output in &outputs {
            egraph[output].data.uses += 1;
        }
        egraph.rebuild();
        Self { egraph, classes, outputs, cost }
    }
}

/// The e-nodes of a class that rules look at.
pub fn enodes(egraph: &EGraph, class: Id) -> Vec<ENode> {
    egraph[class].iter().take(MAX_ENODES_SEEN).cloned().collect()
}

/// The first answer that `matcher` gives for an e-node of the class.
pub fn find<T>(egraph: &EGraph, class: Id, matcher: impl FnMut(&ENode) -> Option<T>) -> Option<T> {
    egraph[class].iter().take(MAX_ENODES_SEEN).find_map(matcher)
}

pub fn type_of(egraph: &EGraph, class: Id) -> Arc<TensorType> {
    egraph[class].data.ty.clone()
}

pub fn number(egraph: &mut EGraph, value: Scalar) -> Id {
    let ty = Arc::new(TensorType { dtype: value.dtype(), shape: Vec::new() });
    egraph.add(ENode { operator: Operator::Number(value), operands: Vec::new(), ty })
}

/// A map whose result has the type of its last operand.
pub fn map(egraph: &mut EGraph, op: MapOp, operands: &[Id]) -> Id {
    let ty = type_of(egraph, operands[operands.len() - 1]);
    egraph.add(ENode { operator: Operator::Map(op), operands: operands.to_vec(), ty })
}

pub fn cast(egraph: &mut EGraph, source: Id, dtype: DType) -> Id {
    let from = type_of(egraph, source);
    if from.dtype == dtype {
        return source;
    }
    let ty = Arc::new(TensorType::new(dtype, &from.shape));
    egraph.add(ENode { operator: Operator::Map(MapOp::Cast(dtype)), operands: vec![source], ty })
}

pub fn view(egraph: &mut EGraph, source: Id, shape: &[Expr], index: Vec<Expr>) -> Id {
    let from = type_of(egraph, source);
    if from.shape == shape && index == axes(shape) {
        return source;
    }
    let ty = Arc::new(TensorType::new(from.dtype, shape));
    egraph.add(ENode { operator: Operator::View(index), operands: vec![source], ty })
}

/// A contraction whose result has `dtype`, which is each operand's type or the widened one.
pub fn contract(egraph: &mut EGraph, mut operands: [Id; 2], dtype: DType) -> Id {
    let [left, right] = operands.map(|operand| type_of(egraph, operand));
    if left.dtype != right.dtype {
        operands = operands.map(|operand| cast(egraph, operand, dtype));
    }
    let shape = left.shape[..left.rank() - 1].iter().chain(right.shape.last());
    let ty = Arc::new(TensorType::new(dtype, shape));
    egraph.add(ENode { operator: Operator::Contract, operands: operands.to_vec(), ty })
}
