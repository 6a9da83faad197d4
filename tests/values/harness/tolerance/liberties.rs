//! Finds the nodes at which a rule set may depart from the graph as it was written: see docs/numerics.md.
//!
//! This does not share the compiler's pattern matching, which it judges. It follows the flow of values, and so
//! marks somewhat more nodes than the rules change.

use wavefuse::RuleSet;
use wavefuse_ir::MapOp::*;
use wavefuse_ir::{DType, Graph, Node, NodeId, Op, ReduceOp};

/// What a device may do at one node.
#[derive(Clone, Copy, Default)]
pub struct Liberties {
    /// Its users may get its value before that is rounded to its type.
    pub may_stay_unrounded: bool,
    /// It may be worked out by another formula, in the widened type.
    pub may_be_restated: bool,
    /// It is the `exp` of an online softmax, or the sum of a one-pass variance.
    pub is_one_pass: bool,
    /// It is the GEMM of an attention's weights and values.
    pub weighs_values: bool,
    /// It is on the way from one 16-bit GEMM to another, with which it may be regrouped.
    pub is_in_gemm_chain: bool,
    /// It is a GEMM whose operands may be scaled, merged or regrouped in their own type, or a scale or bias that
    /// may be moved into one.
    pub may_round_operands: bool,
}

impl Liberties {
    /// Those of each node.
    pub fn of(graph: &Graph, rules: RuleSet) -> Vec<Self> {
        let mut all = vec![Self::default(); graph.nodes().len()];
        if matches!(rules, RuleSet::None | RuleSet::Exact) {
            return all;
        }
        let flow = Flow(graph);
        let summed = flow.upstream(|id| is_sum(&graph[id]), is_view);
        let scaled_gemms = flow.downstream(|id| is_gemm(&graph[id]), is_linear);
        let (gemm_chains, library_epilogues) = flow.gemm_chains(rules == RuleSet::Reassociate);
        let (softmaxes, idioms) = (flow.softmax_exponentials(), flow.half_idioms());
        let (attentions, weighings) = flow.attentions(&softmaxes);
        let (variances, contractions) = (flow.variances(), flow.multiply_adds());
        for (id, node) in graph.nodes().filter(|(_, node)| node.ty.dtype.is_float()) {
            let (is_product, is_free) = (matches!(node.op, Op::Map(Mul, _)), rules == RuleSet::Reassociate);
            let scales_scores = attentions.has(id) && matches!(node.op, Op::Map(Mul | Div, _));
            let is_widened =
                [&gemm_chains, &library_epilogues, &idioms, &attentions].iter().any(|set| set.has(id));
            all[id.index()] = Self {
                may_stay_unrounded: (is_half(node.ty.dtype) && is_widened)
                    || scales_scores
                    || (is_product && (summed.has(id) || (is_free && contractions.has(id)))),
                may_be_restated: idioms.has(id) || scales_scores,
                is_one_pass: softmaxes.has(id) || variances.has(id),
                weighs_values: weighings.has(id),
                is_in_gemm_chain: gemm_chains.has(id),
                may_round_operands: is_free && scaled_gemms.has(id),
            };
        }
        all
    }
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn is_view(node: &Node) -> bool {
    matches!(node.op, Op::View { .. })
}

fn is_gemm(node: &Node) -> bool {
    matches!(node.op, Op::Contract { .. })
}

fn is_sum(node: &Node) -> bool {
    matches!(node.op, Op::Reduce { op: ReduceOp::Sum, .. })
}

fn is_element_wise(node: &Node) -> bool {
    matches!(node.op, Op::View { .. } | Op::Map(..))
}

/// Whether it may scale or add up the terms of a GEMM.
fn is_linear(node: &Node) -> bool {
    node.ty.dtype.is_float()
        && matches!(node.op, Op::View { .. } | Op::Map(Add | Sub | Mul | Div | Neg | Cast(_), _))
}

/// Whether it may be a step of a written-out norm, softmax or GELU.
fn is_arithmetic(node: &Node) -> bool {
    let is_step = matches!(
        node.op,
        Op::Map(Pow | Sqrt | Rsqrt | Exp | Log | Erf | Tanh, _)
            | Op::Reduce { op: ReduceOp::Sum | ReduceOp::Max, .. }
    );
    is_linear(node) || (is_step && node.ty.dtype.is_float())
}

/// A set of nodes.
struct Nodes(Vec<bool>);

impl Nodes {
    fn has(&self, id: NodeId) -> bool {
        self.0[id.index()]
    }

    fn has_operand_of(&self, node: &Node) -> bool {
        node.op.operands().into_iter().any(|operand| self.has(operand))
    }
}

struct Flow<'a>(&'a Graph);

impl Flow<'_> {
    fn nodes(&self, is_member: impl Fn(NodeId, &Node) -> bool) -> Nodes {
        Nodes(self.0.nodes().map(|(id, node)| is_member(id, node)).collect())
    }

    /// The seeds, and the nodes that their values reach by way of nodes that `pass` them on.
    fn downstream(&self, is_seed: impl Fn(NodeId) -> bool, passes: impl Fn(&Node) -> bool) -> Nodes {
        let mut reached = self.nodes(|id, _| is_seed(id));
        for (id, node) in self.0.nodes() {
            reached.0[id.index()] |= passes(node) && reached.has_operand_of(node);
        }
        reached
    }

    /// The seeds, and the nodes whose values reach them by way of nodes that `pass` them on.
    fn upstream(&self, is_seed: impl Fn(NodeId) -> bool, passes: impl Fn(&Node) -> bool) -> Nodes {
        let mut reached = self.nodes(|id, _| is_seed(id));
        for (id, node) in self.0.nodes().rev() {
            if is_seed(id) || (reached.has(id) && passes(node)) {
                for operand in node.op.operands() {
                    reached.0[operand.index()] = true;
                }
            }
        }
        reached
    }

    /// The nodes between 16-bit GEMMs that are multiplied or added together, and those between such a GEMM and a
    /// bias, or perhaps GELU, which a library applies before it rounds.
    fn gemm_chains(&self, has_library_gelu: bool) -> (Nodes, Nodes) {
        let graph = self.0;
        let is_half_gemm =
            |id: NodeId| matches!(graph[id].op, Op::Contract { left, .. } if is_half(graph[left].ty.dtype));
        let (scaled, viewed) =
            (self.downstream(is_half_gemm, is_linear), self.downstream(is_half_gemm, is_view));
        let ends_chain = |id: NodeId| match &graph[id].op {
            Op::Map(Add | Sub, operands) => operands.iter().all(|&operand| scaled.has(operand)),
            _ => is_half_gemm(id) && scaled.has_operand_of(&graph[id]),
        };
        let ends_epilogue = |id: NodeId| match graph[id].op {
            Op::Map(Add, _) => viewed.has_operand_of(&graph[id]),
            Op::Map(Tanh, _) => has_library_gelu,
            _ => false,
        };
        let [chains, epilogues] =
            [self.upstream(ends_chain, is_linear), self.upstream(ends_epilogue, is_linear)]
                .map(|before_end| self.nodes(|id, _| scaled.has(id) && before_end.has(id)));
        (chains, epilogues)
    }

    /// Each `exp` whose results are added up.
    fn softmax_exponentials(&self) -> Nodes {
        let keeps_terms = |node: &Node| matches!(node.op, Op::View { .. } | Op::Map(Cast(_) | Select, _));
        let summed = self.upstream(|id| is_sum(&self.0[id]), keeps_terms);
        self.nodes(|id, node| matches!(node.op, Op::Map(Exp, _)) && summed.has(id))
    }

    /// Each sum of squares that are measured from the result of a reduction.
    fn variances(&self) -> Nodes {
        let centered = self.downstream(|id| matches!(self.0[id].op, Op::Reduce { .. }), is_element_wise);
        let is_square =
            |id: NodeId| matches!(&self.0[id].op, Op::Map(Mul, x) if x[0] == x[1] && centered.has(id));
        let squares = self.downstream(is_square, is_view);
        self.nodes(|_, node| is_sum(node) && squares.has_operand_of(node))
    }

    /// The nodes from each attention's scores to its result, and among them the GEMMs of weights and values.
    fn attentions(&self, softmaxes: &Nodes) -> (Nodes, Nodes) {
        let graph = self.0;
        let is_inside = |node: &Node| is_element_wise(node) || matches!(node.op, Op::Reduce { .. });
        let scores = self.downstream(|id| is_gemm(&graph[id]), is_inside);
        let weights = self.downstream(|id| softmaxes.has(id) && scores.has(id), is_inside);
        let weighings = self.nodes(|_, node| is_gemm(node) && weights.has_operand_of(node));
        // The result may be divided by the weights' sum only after the GEMM.
        let results = self.downstream(|id| weighings.has(id), is_view);
        let is_end = |id: NodeId| {
            let node = &graph[id];
            weighings.has(id)
                || (is_linear(node) && results.has_operand_of(node) && weights.has_operand_of(node))
        };
        let before_end = self.upstream(is_end, is_inside);
        (self.nodes(|id, _| scores.has(id) && before_end.has(id)), weighings)
    }

    /// The arithmetic around the root of a norm, the `exp` of a softmax and the `erf` or `tanh` of a GELU, where
    /// any step of those is written in 16 bits.
    fn half_idioms(&self) -> Nodes {
        let graph = self.0;
        let (statistics, softmaxes) =
            (self.downstream(|id| is_sum(&graph[id]), is_linear), self.softmax_exponentials());
        let added = self.upstream(|id| matches!(graph[id].op, Op::Map(Add, _)), is_view);
        // A form that is partly in f32 squares in 16 bits, or applies a statistic in them. The library's do neither.
        let reduced = self.downstream(|id| matches!(graph[id].op, Op::Reduce { .. }), is_arithmetic);
        // A statistic is applied by way of a broadcast, which rows of one element do without.
        let reduces_one_element = |id: NodeId| match &graph[id].op {
            Op::Reduce { source, axes, .. } => {
                axes.iter().all(|&axis| graph[*source].ty.shape[axis].as_constant() == Some(1))
            }
            _ => false,
        };
        let of_one_element = self.downstream(reduces_one_element, is_arithmetic);
        let spread = self.nodes(|id, node| (is_view(node) && reduced.has(id)) || of_one_element.has(id));
        let is_half_step = |id: NodeId| match &graph[id].op {
            Op::Map(Add | Sub | Mul | Div, pair) if is_half(graph[id].ty.dtype) => {
                pair[0] == pair[1] || spread.has_operand_of(&graph[id])
            }
            _ => false,
        };
        let mixed =
            [self.upstream(is_half_step, is_arithmetic), self.downstream(is_half_step, is_arithmetic)];
        let is_core = |id: NodeId| match graph[id].op {
            _ if !is_half(graph[id].ty.dtype) && !mixed.iter().any(|nodes| nodes.has(id)) => false,
            Op::Map(Sqrt | Rsqrt | Pow, _) => statistics.has_operand_of(&graph[id]),
            Op::Map(Erf | Tanh, _) => added.has(id),
            _ => softmaxes.has(id),
        };
        let after_core = self.downstream(is_core, is_arithmetic);
        let around_core = self.upstream(|id| after_core.has(id), is_arithmetic);
        self.nodes(|id, node| around_core.has(id) && is_arithmetic(node))
    }

    /// The nodes that reach an addition by way of views, and of negations, which a rule absorbs.
    fn multiply_adds(&self) -> Nodes {
        let is_addition = |id: NodeId| matches!(self.0[id].op, Op::Map(Add | Sub, _));
        self.upstream(is_addition, |node| matches!(node.op, Op::View { .. } | Op::Map(Neg, _)))
    }
}
