//! Finds norms and softmaxes, which divide or shift each row by statistics of its own.
//!
//! One walk over the graph gives each node the part that it can play in such a form, from the parts of its operands.
//! For a layer norm:
//!
//! ```text
//! mean = sum(x) / n                 Total
//! d = x - mean                      Centered
//! v = sum(d * d) / n + epsilon      Squares, then Variance
//! y = d / sqrt(v) * weight          Deviation, then Normalized
//! y + bias                          Shifted
//! ```
//!
//! Neither axes nor constants are checked. A form keeps its operators when it is widened, so a near miss only gains
//! precision.

use std::collections::BTreeSet;

use wavefuse_ir::MapOp::{self, *};
use wavefuse_ir::{DType, Graph, NodeId, Op, ReduceOp};

use super::{Form, Kind, MAX_STEPS, is_broadcast, is_half};
use Part::*;

/// What a node is, in terms of a tensor of floats `x`. A *parameter* is a number, a weight or a broadcast tensor.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// `sum(x)`, or a multiple such as the mean.
    Total,
    /// `x - mean`.
    Centered,
    /// The square of `x`, or of `x - mean`.
    Squares,
    /// `mean * mean`, for a variance that is taken as a difference.
    SquaredMean,
    /// The sum of the squares, scaled and kept from zero by parameters.
    Variance,
    /// `sqrt(variance)`.
    Deviation,
    /// `1 / deviation`, or a multiple.
    InverseDeviation,
    /// `mean / deviation`, perhaps taken from a bias. TensorFlow's norms add this, and do not centre `x`.
    Offset,
    /// `x` or `x - mean`, over the deviation, times any weights.
    Normalized,
    /// The same with its bias.
    Shifted,

    /// `max(x)`.
    Peak,
    /// `x - max(x)`.
    BelowPeak,
    /// `1 / sum(x)`.
    InverseTotal,
    /// `log(sum(x))`.
    LogTotal,
    /// `max(x) + log(sum(exp(x - max(x))))`.
    LogSumExp,
    /// The softmax of `x`. Here and below, `x` may itself be below a peak.
    Softmax,
    /// Its logarithm.
    LogSoftmax,
}

impl Part {
    /// Whether it has one value for each row, which views then spread along the row.
    fn is_statistic(self) -> bool {
        !matches!(self, Centered | Squares | BelowPeak) && !self.is_result()
    }

    fn is_result(self) -> bool {
        matches!(self, Normalized | Shifted | Softmax | LogSoftmax)
    }
}

/// A part, and its `x`.
type Role = (Part, NodeId);

/// The role of each node of a graph.
pub struct Rows<'a> {
    graph: &'a Graph,
    roles: Vec<Option<Role>>,
}

impl<'a> Rows<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut rows = Self { graph, roles: Vec::with_capacity(graph.nodes().len()) };
        for (id, _) in graph.nodes() {
            let role = rows.find_role(id);
            rows.roles.push(role);
        }
        rows
    }

    /// The norm or softmax whose result is this node, if restating it can change it.
    pub fn ending_at(&self, result: NodeId) -> Option<Form> {
        let (kind, x) = match self.role(result)? {
            (Normalized | Shifted, x) => (Kind::Norm, x),
            (Softmax | LogSoftmax, logits) => match self.role(logits) {
                Some((BelowPeak, x)) => (Kind::Softmax { subtracts_peak: true }, x),
                _ => (Kind::Softmax { subtracts_peak: false }, logits),
            },
            _ => return None,
        };
        let (mut pending, mut steps) = (vec![result], BTreeSet::new());
        while let Some(id) = pending.pop() {
            match (&self.graph[id].op, kind) {
                _ if id == x || self.is_parameter(id) || self.is_input(id) => {}
                // A statistic that the operator library chose is exact already. A softmax would get two sets of
                // exponentials.
                (Op::Map(Select, _), Kind::Norm) => {}
                (Op::Map(Select, _), _) => return None,
                (op, _) => {
                    if steps.insert(id) {
                        pending.extend(op.operands());
                    }
                }
            }
            if steps.len() > MAX_STEPS {
                return None;
            }
        }
        // The operator library's own functions have these forms too, with none of these.
        let rounds = steps.iter().any(|&step| is_half(self.graph[step].ty.dtype));
        let takes_mean =
            matches!(kind, Kind::Norm) && steps.iter().any(|&step| self.role(step) == Some((Total, x)));
        let takes_log = self.role(result).is_some_and(|(part, _)| part == LogSoftmax);
        (rounds || takes_mean || takes_log).then(|| Form { kind, x, steps: steps.into_iter().collect() })
    }

    fn role(&self, id: NodeId) -> Option<Role> {
        self.roles[id.index()]
    }

    fn find_role(&self, id: NodeId) -> Option<Role> {
        match &self.graph[id].op {
            Op::View { source, fill: None, .. } => self.role(*source).filter(|(part, _)| part.is_statistic()),
            Op::Reduce { op, source, .. } => match (op, self.role(*source)) {
                (ReduceOp::Sum, Some((Squares, x))) => Some((Variance, x)),
                (ReduceOp::Sum, _) => Some((Total, self.unwidened(*source)?)),
                (ReduceOp::Max, _) => Some((Peak, self.unwidened(*source)?)),
                _ => None,
            },
            Op::Map(op, operands) => match operands[..] {
                [operand] => self.of_unary(*op, operand),
                [a, b] => {
                    let in_order = |a, b| self.of_norm(*op, a, b).or_else(|| self.of_softmax(*op, a, b));
                    in_order(a, b).or_else(|| op.commutes().then(|| in_order(b, a))?)
                }
                // The operator library's `variance` chooses the exact statistics for constant rows.
                [_, _, usual] if *op == Select => {
                    self.role(usual).filter(|(part, _)| matches!(part, Total | Variance))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn of_unary(&self, op: MapOp, operand: NodeId) -> Option<Role> {
        let (part, x) = self.role(operand)?;
        let dtype = self.graph[x].ty.dtype;
        let part = match (op, part) {
            // The operator library's `mean` and `variance` go to f32 and back. A cast of a result ends the form.
            (Cast(to), _) if !part.is_result() && [dtype, dtype.widened()].contains(&to) => part,
            (Sqrt, Variance) => Deviation,
            (Rsqrt, Variance) => InverseDeviation,
            (Log, Total) => LogTotal,
            (Log, Softmax) => LogSoftmax,
            _ => return None,
        };
        Some((part, x))
    }

    fn of_norm(&self, op: MapOp, a: NodeId, b: NodeId) -> Option<Role> {
        if op == Mul && a == b {
            let base = self.operand_of(Abs, a).unwrap_or(a);
            return match self.role(base) {
                Some((Total, x)) => Some((SquaredMean, x)),
                Some((Centered, x)) => Some((Squares, x)),
                _ => Some((Squares, self.unwidened(base)?)),
            };
        }
        if self.is_parameter(b)
            && let Some((part, x)) = self.role(a)
        {
            let number = if let Op::Fill(number) = self.graph[b].op { Some(number.to_f64()) } else { None };
            return match (op, part) {
                (Mul | Div, Total | Squares | Variance | Deviation | InverseDeviation | Normalized)
                | (Add | Max, Variance | Deviation) => Some((part, x)),
                (Pow, Variance) if number == Some(0.5) => Some((Deviation, x)),
                (Pow, Variance) if number == Some(-0.5) => Some((InverseDeviation, x)),
                (Add | Sub, Normalized) if number.is_none() => Some((Shifted, x)),
                _ => None,
            };
        }
        let (second, x) = self.role(b)?;
        let first = self.role(a).filter(|&(_, own)| own == x).map(|(part, _)| part);
        let part = match (op, first, second) {
            (Sub, _, Total) if self.unwidened(a) == Some(x) => Centered,
            (Sub, Some(Variance), SquaredMean) => Variance,
            (Div, _, Deviation) | (Mul, _, InverseDeviation) if self.is_numerator(a, x) => Normalized,
            (Div, _, Deviation) if self.is_parameter(a) => InverseDeviation,
            (Div, Some(Total), Deviation) | (Mul, Some(Total), InverseDeviation) => Offset,
            (Sub, _, Offset) if self.is_parameter(a) => Offset,
            (Add | Sub, Some(Normalized), Offset) => Shifted,
            _ => return None,
        };
        Some((part, x))
    }

    fn of_softmax(&self, op: MapOp, a: NodeId, b: NodeId) -> Option<Role> {
        // In a total of exponentials, `x` is those exponentials.
        let (second, x) = self.role(b)?;
        let logits = self.operand_of(Exp, x);
        match (op, second) {
            (Sub, Peak) if self.unwidened(a) == Some(x) => Some((BelowPeak, x)),
            (Div, Total) | (Mul, InverseTotal) if self.unwidened(a) == Some(x) => Some((Softmax, logits?)),
            (Div, Total) if self.is_parameter(a) => Some((InverseTotal, x)),
            (Sub, LogTotal) if self.unwidened(a) == logits => Some((LogSoftmax, logits?)),
            (Add, LogTotal) => {
                let (BelowPeak, x) = self.role(logits?)? else { return None };
                (self.role(a) == Some((Peak, x))).then_some((LogSumExp, x))
            }
            (Sub, LogSumExp) if self.unwidened(a) == Some(x) => Some((LogSoftmax, x)),
            _ => None,
        }
    }

    /// Whether a node is `x` or `x - mean`, alone or times a weight.
    fn is_numerator(&self, id: NodeId, x: NodeId) -> bool {
        let is_plain = |id: NodeId| self.unwidened(id) == Some(x) || self.role(id) == Some((Centered, x));
        let is_weight = |id: NodeId| self.is_parameter(id) || (id != x && self.is_input(id));
        let is_weighted = matches!(&self.graph[id].op, Op::Map(Mul, pair)
            if (0..2).any(|side| is_plain(pair[side]) && is_weight(pair[1 - side])));
        is_plain(id) || is_weighted
    }

    fn is_input(&self, id: NodeId) -> bool {
        matches!(self.graph[id].op, Op::Input(_))
    }

    fn is_parameter(&self, id: NodeId) -> bool {
        self.role(id).is_none()
            && match &self.graph[id].op {
                Op::Fill(_) | Op::Iota(_) | Op::Const(_) => true,
                Op::Input(input) if self.graph.signature().inputs[*input].is_weight => true,
                view @ Op::View { source, .. } => is_broadcast(view, &self.graph[*source].ty),
                _ => self.graph[id].ty.rank() == 0,
            }
    }

    /// The 16-bit tensor that a node casts to f32, or else the node itself. `None` if it holds no floats.
    fn unwidened(&self, id: NodeId) -> Option<NodeId> {
        let half =
            self.operand_of(Cast(DType::F32), id).filter(|&source| is_half(self.graph[source].ty.dtype));
        half.or(self.graph[id].ty.dtype.is_float().then_some(id))
    }

    fn operand_of(&self, unary: MapOp, id: NodeId) -> Option<NodeId> {
        match &self.graph[id].op {
            Op::Map(op, operands) if *op == unary => Some(operands[0]),
            _ => None,
        }
    }
}
