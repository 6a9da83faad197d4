//! How far each element of a result may be from the interpreter's, worked out from the graph and its data.
//!
//! Integers, movement and correctly rounded arithmetic add no error, so they must match bit for bit. A math
//! function adds a few ULPs, and a sum a multiple of the sum of its terms' magnitudes. Each node also passes
//! on its operands' errors. Where those could change its outcome altogether, the bound is infinite.

use wavefuse_ir::interpret::{InterpretError, interpret};
use wavefuse_ir::{
    Bindings, Builder, DType, Graph, MapOp, Node, NodeId, Op, ReduceOp, Scalar, Tensor, TensorType,
};

use super::chains::Chains;

/// The error of a math function in f32 and f64. The narrower types round that once more.
const MATH_ULPS: f64 = 4.0;
const UNBOUNDED: f64 = f64::INFINITY;

/// A right result, and the distance from it at which each element is still right.
#[derive(Clone)]
pub struct Bounded {
    pub value: Tensor,
    /// Empty if all are 0.
    radii: Vec<f64>,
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

    /// A tensor of `f(element, radius)`, where what is not finite counts as 0.
    fn measure(&self, f: impl Fn(f64, f64) -> f64) -> Tensor {
        let finite = |at| Some(self.value.get(at).to_f64()).filter(|x| x.is_finite()).unwrap_or(0.0);
        let elements = Vec::from_iter((0..self.value.len()).map(|at| f(finite(at), self.radius(at))));
        Tensor::new(self.value.shape(), &elements).unwrap()
    }
}

/// The outputs of the graph. If it `is_regrouped`, each product's operands may be rounded anew.
pub fn bounded_outputs(
    graph: &Graph,
    inputs: &[Tensor],
    is_regrouped: bool,
) -> Result<Vec<Bounded>, InterpretError> {
    let inputs = Vec::from_iter(inputs.iter().map(Tensor::view));
    let bindings = &graph.signature().bind(&inputs)?;
    let mut nodes: Vec<Bounded> = Vec::new();
    let mut chains = Chains::default();
    let may_stay_unrounded = products_in_sums(graph);
    for ((id, node), value) in graph.nodes().zip(interpret(&with_every_node_as_output(graph), &inputs)?) {
        let operands = Vec::from_iter(node.op.operands().iter().map(|operand| &nodes[operand.index()]));
        let may_leave_range = chains.add(node, &operands) && is_regrouped;
        let mut radii = Step { node, bindings, operands, value: &value }.radii(is_regrouped);
        if may_leave_range {
            radii = vec![UNBOUNDED; value.len()];
        }
        if let (Op::Reduce { op: ReduceOp::Sum, source, .. }, true) = (&node.op, is_regrouped) {
            // Inside a multiply-add, a product that would overflow alone is still finite.
            let overflows = overflows(graph, &nodes, *source);
            let step = Step { node, bindings, operands: Vec::new(), value: &value };
            for (at, count) in overflows.map(|terms| step.on([terms])).into_iter().flatten().enumerate() {
                radii[at] = if count > 0.0 { UNBOUNDED } else { radii[at] };
            }
        }
        if may_stay_unrounded[id.index()] {
            radii.resize(value.len(), 0.0);
            for (at, radius) in radii.iter_mut().enumerate() {
                let product = value.get(at).to_f64();
                *radius += if product.is_infinite() { UNBOUNDED } else { ulp(value.dtype(), product) };
            }
        }
        radii.iter_mut().filter(|radius| radius.is_nan()).for_each(|radius| *radius = UNBOUNDED);
        if radii.iter().all(|&radius| radius == 0.0) {
            radii.clear();
        }
        nodes.push(Bounded { value, radii });
    }
    Ok(graph.outputs().iter().map(|output| nodes[output.index()].clone()).collect())
}

/// For each node, whether it is a product of floats that may become part of a multiply-add.
fn products_in_sums(graph: &Graph) -> Vec<bool> {
    let is_product = |node: &Node| node.ty.dtype.is_float() && matches!(node.op, Op::Map(MapOp::Mul, _));
    let mut in_sums = Vec::from_iter(graph.nodes().map(|(_, node)| is_product(node)));
    // A sum may also be reached through a view, or a negation that a rule absorbs.
    let is_other =
        |op: &Op| !matches!(op, Op::Map(MapOp::Add | MapOp::Sub | MapOp::Neg, _) | Op::View { .. });
    let others =
        graph.nodes().filter(|(_, node)| is_other(&node.op)).flat_map(|(_, node)| node.op.operands());
    others.chain(graph.outputs().iter().copied()).for_each(|id| in_sums[id.index()] = false);
    in_sums
}

/// For a product of floats: 1 where it is infinite though its factors are not, and else 0.
fn overflows(graph: &Graph, nodes: &[Bounded], id: NodeId) -> Option<Tensor> {
    let Op::Map(MapOp::Mul, factors) = &graph[id].op else { return None };
    let (product, is_finite) =
        (&nodes[id.index()].value, |id: NodeId, at| nodes[id.index()].value.get(at).to_f64().is_finite());
    let overflows = |at| !is_finite(id, at) && factors.iter().all(|&factor| is_finite(factor, at));
    let marks = Vec::from_iter((0..product.len()).map(|at| f64::from(overflows(at))));
    marks.contains(&1.0).then(|| Tensor::new(product.shape(), &marks).unwrap())
}

fn with_every_node_as_output(graph: &Graph) -> Graph {
    let mut builder = Builder::new("every_node");
    for (_, node) in graph.nodes() {
        let added = match node.op {
            Op::Input(number) => builder.input(&number.to_string(), node.ty.clone(), false),
            _ => builder.add(node.clone()),
        };
        added.unwrap();
    }
    builder.finish_open(graph.nodes().map(|(id, _)| (id.to_string(), id)))
}

pub fn largest(dtype: DType) -> f64 {
    Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1).to_f64()
}

/// The distance to the next float of this type above the magnitude.
fn ulp(dtype: DType, value: f64) -> f64 {
    let below = Scalar::from_f64(dtype, value.abs().min(largest(dtype) / 1.5));
    Scalar::from_bits(dtype, below.bits() + 1).to_f64() - below.to_f64()
}

/// One node, with its operands and its right value.
struct Step<'a> {
    node: &'a Node,
    bindings: &'a Bindings,
    operands: Vec<&'a Bounded>,
    value: &'a Tensor,
}

impl Step<'_> {
    fn radii(&self, is_regrouped: bool) -> Vec<f64> {
        let (dtype, positions) = (self.value.dtype(), 0..self.value.len());
        let is_exact = self.operands.iter().all(|operand| operand.is_exact());
        let radii = |k: usize| self.operands[k].measure(|_, radius| radius);
        let magnitudes = |k: usize| self.operands[k].measure(|x, _| x.abs());
        let indices = || self.operands[1].value.clone();
        match &self.node.op {
            _ if self.value.is_empty() => Vec::new(),
            Op::Map(op, _) if !is_exact || is_approximate(*op, dtype) => {
                positions.map(|at| self.map(*op, at)).collect()
            }
            Op::Reduce { op: ReduceOp::Sum, .. } | Op::Scan { op: ReduceOp::Sum, .. } if dtype.is_float() => {
                self.sums(self.terms(), 0.0, self.on([magnitudes(0)]), self.on([radii(0)]))
            }
            Op::Contract { .. } if dtype.is_float() => {
                let count = self.operands[0].value.shape().last().copied().unwrap_or(0);
                let total = self.on([magnitudes(0), magnitudes(1)]);
                let widest = |k: usize| self.operands[k].measure(|x, radius| x.abs() + radius);
                let mut passed_on = match is_exact {
                    true => vec![0.0; total.len()],
                    false => {
                        let [left, right] =
                            [[radii(0), widest(1)], [magnitudes(0), radii(1)]].map(|pair| self.on(pair));
                        left.into_iter().zip(right).map(|(a, b)| a + b).collect()
                    }
                };
                // An attention may drop its subnormal weights, which are never exact.
                if is_regrouped && dtype.widened() == DType::F32 && !self.operands[0].is_exact() {
                    let tiny = self.operands[0]
                        .measure(|x, _| if (x as f32).is_subnormal() { x.abs() } else { 0.0 });
                    let dropped = self.on([tiny, magnitudes(1)]);
                    passed_on.iter_mut().zip(dropped).for_each(|(radius, dropped)| *radius += dropped);
                }
                self.sums(count, if is_regrouped { ulp(dtype, 1.0) } else { 0.0 }, total, passed_on)
            }
            Op::Reduce { op: ReduceOp::Product, .. } | Op::Scan { op: ReduceOp::Product, .. }
                if dtype.is_float() && is_exact =>
            {
                self.products()
            }
            _ if is_exact => Vec::new(),
            Op::View { .. } | Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, .. } => self.on([radii(0)]),
            Op::Gather { .. } if self.operands[1].is_exact() => self.on([radii(0), indices()]),
            Op::Scatter { combine: None, .. } if self.operands[1].is_exact() => {
                self.on([radii(0), indices(), radii(2)])
            }
            _ => vec![UNBOUNDED; self.value.len()],
        }
    }

    /// The most elements that one result of a reduction or scan combines.
    fn terms(&self) -> usize {
        match self.node.op {
            Op::Scan { axis, .. } => self.value.shape()[axis],
            _ => self.operands[0].value.len() / self.value.len(),
        }
    }

    /// The node's operation on other tensors, in f64. An extreme is the maximum, a product a sum, a fill 0.
    fn on<const N: usize>(&self, operands: [Tensor; N]) -> Vec<f64> {
        let mut builder = Builder::new("step");
        let mut inputs = operands.iter().enumerate().map(|(number, operand)| {
            let ty = TensorType::new(operand.dtype(), operand.shape().iter().map(|&extent| extent as i64));
            builder.input(&number.to_string(), ty, false).unwrap()
        });
        let sizes = self.bindings.iter().map(|(name, &size)| (name.clone(), size.into())).collect();
        let Node { op, ty } = self.node.with_symbols(&sizes);
        let mut op = op.with_operands(|_| inputs.next().unwrap());
        match &mut op {
            Op::View { fill, .. } => *fill = fill.map(|_| Scalar::zero(DType::F64)),
            Op::Reduce { op: op @ ReduceOp::Min, .. } => *op = ReduceOp::Max,
            Op::Reduce { op: op @ ReduceOp::Product, .. } | Op::Scan { op: op @ ReduceOp::Product, .. } => {
                *op = ReduceOp::Sum
            }
            _ => {}
        }
        let result = builder.add(Node { op, ty: TensorType::new(DType::F64, ty.shape) }).unwrap();
        let result =
            interpret(&builder.finish_open([("result", result)]), &operands.each_ref().map(Tensor::view));
        result.unwrap()[0]
            .as_slice::<f64>()
            .unwrap()
            .iter()
            .map(|radius| radius.clamp(0.0, UNBOUNDED))
            .collect()
    }

    /// For sums of `count` terms in any order, each with the relative error `slack`.
    fn sums(&self, count: usize, slack: f64, magnitudes: Vec<f64>, passed_on: Vec<f64>) -> Vec<f64> {
        let (dtype, wide) = (self.value.dtype(), self.value.dtype().widened());
        let relative = slack + (4.0 + (count as f64).sqrt()) * ulp(wide, 1.0);
        let radius = |at: usize| match self.value.get(at).to_f64() {
            _ if magnitudes[at] > largest(if slack > 0.0 { dtype } else { wide }) => UNBOUNDED,
            _ if count == 0 => 0.0,
            sum if sum.is_finite() => passed_on[at] + relative * magnitudes[at] + ulp(dtype, sum),
            _ if passed_on[at] == 0.0 && slack == 0.0 => 0.0,
            _ => UNBOUNDED,
        };
        (0..self.value.len()).map(radius).collect()
    }

    fn products(&self) -> Vec<f64> {
        let (dtype, wide) = (self.value.dtype(), self.value.dtype().widened());
        let count = self.terms() as f64;
        let reach = |sign: f64| {
            self.on([
                self.operands[0].measure(|x, _| if x == 0.0 { 0.0 } else { (sign * x.abs().ln()).max(0.0) })
            ])
        };
        let (growth, shrinkage) = (reach(1.0), reach(-1.0));
        let radius = |at: usize| match self.value.get(at).to_f64() {
            // Some order of the factors could leave the range.
            _ if growth[at].max(shrinkage[at]) > largest(wide).ln() - 2.0 => UNBOUNDED,
            product if product.is_finite() => count * ulp(wide, product) + ulp(dtype, product),
            _ => 0.0,
        };
        (0..self.value.len()).map(radius).collect()
    }

    /// The furthest that the result moves between the ends of the operands' ranges, and its own error.
    fn map(&self, op: MapOp, at: usize) -> f64 {
        let dtype = self.value.dtype();
        let operand = |k: usize| (self.operands[k].value.get(at).to_f64(), self.operands[k].radius(at));
        if op == MapOp::Select {
            return operand(0).1 + operand(if operand(0).0 != 0.0 { 1 } else { 2 }).1;
        }
        if op == MapOp::Fma {
            let [(a, a_radius), (b, b_radius), (_, c_radius)] = [0, 1, 2].map(operand);
            let passed_on = a_radius * (b.abs() + b_radius) + b_radius * a.abs() + c_radius;
            return match self.value.get(at).to_f64().abs() + passed_on {
                _ if a_radius + b_radius + c_radius == 0.0 => 0.0,
                reach if dtype.is_float() && reach < largest(dtype) => passed_on + 2.0 * ulp(dtype, reach),
                _ => UNBOUNDED,
            };
        }
        let ((a, a_radius), (b, b_radius)) = (operand(0), operand(op.arity() - 1));
        let result = self.value.get(at).to_f64();
        let is_certain = a_radius + b_radius == 0.0;
        let own = match is_approximate(op, dtype)
            && result.is_finite()
            && !(is_certain && a == 0.0 && result == 0.0)
        {
            true if dtype.bytes() < 4 => ulp(dtype, result),
            true => MATH_ULPS * ulp(dtype, result),
            false => 0.0,
        };
        let is_self_comparison =
            matches!(op, MapOp::Equal | MapOp::NotEqual) && std::ptr::eq(self.operands[0], self.operands[1]);
        if is_certain || (is_self_comparison && a_radius.is_finite()) {
            return own;
        }
        let may_be_zero = |x: f64, radius: f64| radius > 0.0 && x.abs() <= radius;
        let jumps_inside = match op {
            MapOp::Equal | MapOp::NotEqual => may_be_zero(a - b, a_radius + b_radius),
            MapOp::Div => may_be_zero(b, b_radius),
            MapOp::Pow | MapOp::Cast(DType::Bool) => may_be_zero(a, a_radius),
            MapOp::Sin | MapOp::Cos => a_radius > 0.5,
            _ => op == MapOp::Rem,
        };
        if jumps_inside || (a_radius + b_radius).is_infinite() {
            return UNBOUNDED;
        }
        let end =
            |x: f64, radius: f64| Scalar::from_f64(DType::F64, if radius == 0.0 { x } else { x + radius });
        let ends = [(-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0)].map(|(up_a, up_b)| {
            op.apply(&[end(a, up_a * a_radius), end(b, up_b * b_radius)][..op.arity()]).cast(dtype).to_f64()
        });
        let distance = |end: f64| match end {
            _ if end == result || (end.is_nan() && result.is_nan()) => 0.0,
            _ if dtype.is_float() && (end - result).is_finite() => (end - result).abs(),
            _ => UNBOUNDED,
        };
        // A zero that comes of an uncertain number may have either sign.
        let least = if dtype.is_float() && result == 0.0 { ulp(dtype, 0.0) } else { 0.0 };
        own + ends.map(distance).into_iter().fold(least, f64::max)
    }
}

fn is_approximate(op: MapOp, dtype: DType) -> bool {
    use MapOp::*;
    dtype.is_float() && matches!(op, Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Atan | Tanh | Erf | Pow)
}
