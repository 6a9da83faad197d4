//! How far each element of a result may be from the interpreter's, worked out from the graph and its data.
//!
//! Integers, movement, correctly rounded arithmetic and sums that need no rounding add no error, so they must match
//! bit for bit. A math function adds a few ULPs, and a sum a multiple of the sum of its terms' magnitudes. The rule
//! set allows more at some nodes, which [`liberties`] finds. Each node also passes on its operands' errors. Where
//! those could change its outcome altogether, the bound is infinite.

mod chains;
mod expansion;
mod floats;
mod liberties;
mod maps;
mod sums;

use wavefuse::RuleSet;
use wavefuse_ir::interpret::{InterpretError, Precision, evaluate};
use wavefuse_ir::{Bindings, DType, Graph, Node, Op, ReduceOp, Scalar, Tensor};

use chains::Chains;
use expansion::Expansion;
pub use floats::{digits, largest};
use liberties::Liberties;

const UNBOUNDED: f64 = f64::INFINITY;

/// A right result, and the distance from it at which each element is still right.
#[derive(Clone)]
pub struct Bounded {
    pub value: Tensor,
    /// Empty if all are 0.
    radii: Vec<f64>,
    /// Whether a zero may have either sign, as after a sum.
    pub has_unsigned_zeros: bool,
    /// Whether it comes of a node that a device need not round to its type.
    pub may_round_less: bool,
}

impl Bounded {
    pub fn radius(&self, position: usize) -> f64 {
        self.radii.get(position).copied().unwrap_or(0.0)
    }

    /// How many elements may have any value.
    pub fn unbounded(&self) -> usize {
        self.radii.iter().filter(|radius| radius.is_infinite()).count()
    }

    fn is_exact(&self) -> bool {
        self.radii.is_empty()
    }

    fn elements(&self) -> impl Iterator<Item = f64> {
        (0..self.value.len()).map(|at| self.value.get(at).to_f64())
    }

    /// A tensor of `f(element, radius)`, in f64.
    fn measure(&self, f: impl Fn(f64, f64) -> f64) -> Tensor {
        let elements = Vec::from_iter(self.elements().enumerate().map(|(at, x)| f(x, self.radius(at))));
        Tensor::new(self.value.shape(), &elements).unwrap()
    }

    fn radii(&self) -> Tensor {
        self.measure(|_, radius| radius)
    }
}

/// The outputs of the graph, with the errors that these rules allow.
pub fn bounded_outputs(
    graph: &Graph,
    inputs: &[Tensor],
    rules: RuleSet,
) -> Result<Vec<Bounded>, InterpretError> {
    let bindings = &graph.signature().bind(&Vec::from_iter(inputs.iter().map(Tensor::view)))?;
    let (mut nodes, mut expansions) = (Vec::<Bounded>::new(), Vec::<Option<Expansion>>::new());
    let mut chains = Chains::default();
    for ((_, node), liberties) in graph.nodes().zip(Liberties::of(graph, rules)) {
        let places = Vec::from_iter(node.op.operands().iter().map(|operand| operand.index()));
        let operands = Vec::from_iter(places.iter().map(|&place| &nodes[place]));
        let value = match node.op {
            Op::Input(number) => inputs[number].clone(),
            _ => evaluate(node, &Vec::from_iter(operands.iter().map(|operand| &operand.value)), bindings)?,
        };
        let may_leave_range = rules == RuleSet::Reassociate && chains.add(node, &operands);
        let step = Step { node, liberties, bindings, operands, value: &value };
        let expansion =
            step.expansion(&Vec::from_iter(places.iter().map(|&place| expansions[place].as_ref())));
        let mut radii = match may_leave_range {
            true => vec![UNBOUNDED; value.len()],
            false => step.radii(expansion.as_ref()),
        };
        for radius in radii.iter_mut().filter(|radius| radius.is_nan()) {
            *radius = UNBOUNDED;
        }
        if radii.iter().all(|&radius| radius == 0.0) {
            radii.clear();
        }
        let inherits_unsigned_zeros = step.operands.iter().any(|it| it.has_unsigned_zeros || !it.is_exact());
        let has_unsigned_zeros = value.dtype().is_float() && (inherits_unsigned_zeros || step.is_sum());
        let may_round_less = liberties.may_stay_unrounded || step.operands.iter().any(|it| it.may_round_less);
        nodes.push(Bounded { value, radii, has_unsigned_zeros, may_round_less });
        expansions.push(expansion);
    }
    Ok(graph.outputs().iter().map(|output| nodes[output.index()].clone()).collect())
}

/// One node, with its operands and its right value.
struct Step<'a> {
    node: &'a Node,
    liberties: Liberties,
    bindings: &'a Bindings,
    operands: Vec<&'a Bounded>,
    value: &'a Tensor,
}

impl Step<'_> {
    fn radii(&self, expansion: Option<&Expansion>) -> Vec<f64> {
        let (is_float, count) = (self.value.dtype().is_float(), self.value.len());
        let is_exact = self.operands.iter().all(|operand| operand.is_exact());
        match &self.node.op {
            _ if count == 0 => Vec::new(),
            Op::Map(..) => self.map_radii(expansion),
            Op::Contract { .. } if is_float => self.gemm_radii(expansion),
            Op::Scatter { .. } if !self.operands[1].is_exact() => vec![UNBOUNDED; count],
            _ if is_float && self.is_sum() => self.sum_radii(),
            _ if is_float && self.combiner() == Some(ReduceOp::Product) => self.product_radii(),
            _ if is_exact => Vec::new(),
            Op::Gather { .. } => {
                let moved = self.on(&[self.operands[0].radii(), self.operands[1].value.clone()]);
                (0..count).map(|at| moved[at] + self.operands[1].radius(at)).collect()
            }
            Op::Sort { .. } | Op::Contract { .. } => vec![UNBOUNDED; count],
            // Movement, extremes, and totals of integers, whose radii are 0 or infinite.
            _ => self.over_terms(|_, radius| radius),
        }
    }

    /// How a reduction, scan or scatter combines its terms.
    fn combiner(&self) -> Option<ReduceOp> {
        match self.node.op {
            Op::Reduce { op, .. } | Op::Scan { op, .. } => Some(op),
            Op::Scatter { combine, .. } => combine,
            _ => None,
        }
    }

    fn is_sum(&self) -> bool {
        self.combiner() == Some(ReduceOp::Sum) || matches!(self.node.op, Op::Contract { .. })
    }

    /// [`Self::on`] the measures `f(element, radius)` of the operands. A scatter keeps its indices.
    fn over_terms(&self, f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        self.on(&self.measured_operands(f))
    }

    fn measured_operands(&self, f: impl Fn(f64, f64) -> f64) -> Vec<Tensor> {
        let measured = |(place, operand): (usize, &&Bounded)| match self.node.op {
            Op::Scatter { .. } if place == 1 => operand.value.clone(),
            _ => operand.measure(&f),
        };
        self.operands.iter().enumerate().map(measured).collect()
    }

    /// The node's operation on measures of its operands, in f64. An extreme is the maximum, a product a sum, and
    /// a fill 0.
    fn on(&self, operands: &[Tensor]) -> Vec<f64> {
        let mut node = self.node.clone();
        node.ty.dtype = DType::F64;
        match &mut node.op {
            Op::View { fill, .. } => *fill = fill.map(|_| Scalar::zero(DType::F64)),
            Op::Reduce { op, .. } | Op::Scan { op, .. } | Op::Scatter { combine: Some(op), .. } => {
                *op = if matches!(op, ReduceOp::Min | ReduceOp::Max) { ReduceOp::Max } else { ReduceOp::Sum }
            }
            _ => {}
        }
        // The maximum of no elements is minus infinity.
        self.in_f64(&node, operands).into_iter().map(|measure| measure.clamp(0.0, UNBOUNDED)).collect()
    }

    /// The value of a sum, product or GEMM before it is rounded to its type.
    fn unrounded(&self) -> Vec<f64> {
        self.in_f64(&Precision::F64.of_node(self.node), &self.measured_operands(|x, _| x))
    }

    fn in_f64(&self, node: &Node, operands: &[Tensor]) -> Vec<f64> {
        let result = evaluate(node, &Vec::from_iter(operands), self.bindings).unwrap();
        result.as_slice::<f64>().unwrap().to_vec()
    }

    /// How far the element can be from the right one, if before it is rounded it lies within `error` of `center`.
    /// Rounding keeps order, so it is enough to round the two ends.
    fn reach(&self, at: usize, center: f64, error: f64) -> f64 {
        let (dtype, right) = (self.value.dtype(), self.value.get(at).to_f64());
        let distance = |other: f64| match other {
            _ if other == right || (other.is_nan() && right.is_nan()) => 0.0,
            _ if dtype.is_float() && (other - right).is_finite() => (other - right).abs(),
            _ => UNBOUNDED,
        };
        if !error.is_finite() {
            return UNBOUNDED;
        }
        let mut furthest = 0.0_f64;
        for end in [center - error, center + error] {
            let wide = floats::round(dtype.widened(), end);
            furthest =
                furthest.max(distance(floats::round(dtype, end))).max(distance(floats::round(dtype, wide)));
            if self.liberties.may_stay_unrounded {
                furthest = furthest.max(distance(end)).max(distance(wide));
            }
        }
        furthest
    }
}
