//! The default absolute tolerance, which each element has for itself.
//!
//! A sum that cancels is small, but its error is not: that goes with the size of its terms. So each sum gets the
//! relative tolerance of its own terms, and each later node passes on what its operands got. An element thus owes
//! nothing to the other elements of its tensor, be they a mask or a large row. Passed on in full through a deep
//! model this would allow anything, so no node gives more than the relative tolerance of its root mean square.
//!
//! That limit means nothing for *noise*: a sum whose every element cancels down to its rounding error, and what is made
//! of that alone. Noise keeps its tolerance until it meets something larger.

use wavefuse_ir::interpret::{InterpretError, evaluate};
use wavefuse_ir::{Bindings, DType, Graph, MapOp, Node, NodeId, Op, ReduceOp, Scalar, Tensor};

/// The share of a sum's tolerance that its real rounding error stays within. In f32 that is 4e-6 of its terms.
const NOISE_SHARE: f64 = 1.0 / 256.0;

/// Follows an interpretation of a graph, node by node.
pub struct AbsoluteTolerances<'a> {
    graph: &'a Graph,
    bindings: &'a Bindings,
    /// The relative tolerance of the node that is being interpreted.
    rtol: f64,
    /// Each node's absolute tolerances, in f64, kept until its last user is done. Inputs, constants, and plain
    /// arithmetic on them have none, as they are exact.
    of_nodes: Vec<Option<Tensor>>,
    uses_left: Vec<usize>,
    is_noise: Vec<bool>,
}

/// An operand's value, and its absolute tolerance if it was computed.
type Operand<'a> = (&'a Tensor, Option<&'a Tensor>);

impl<'a> AbsoluteTolerances<'a> {
    pub fn new(graph: &'a Graph, bindings: &'a Bindings) -> Self {
        let mut uses_left = vec![0; graph.nodes().len()];
        for operand in graph.nodes().flat_map(|(_, node)| node.op.operands()) {
            uses_left[operand.index()] += 1;
        }
        let (of_nodes, is_noise) = (vec![None; uses_left.len()], vec![false; uses_left.len()]);
        Self { graph, bindings, rtol: 0.0, of_nodes, uses_left, is_noise }
    }

    /// Takes the next node with its relative tolerance, and gives the tolerance of each of its elements, unless all are exact.
    pub fn advance(
        &mut self,
        id: NodeId,
        rtol: f64,
        operands: &[&Tensor],
        value: &Tensor,
    ) -> Result<Option<&Tensor>, InterpretError> {
        self.rtol = rtol;
        let places = Vec::from_iter(self.graph[id].op.operands().iter().map(|operand| operand.index()));
        let tolerances = places.iter().map(|&place| self.of_nodes[place].as_ref());
        let operands = Vec::from_iter(operands.iter().copied().zip(tolerances));
        if let Some(passed_on) = self.passed_on(&self.graph[id], &operands, value)? {
            let reads_noise = places.iter().any(|&place| self.is_noise[place]);
            let (tolerances, is_noise) = self.limited(&self.graph[id], passed_on, value, reads_noise)?;
            (self.of_nodes[id.index()], self.is_noise[id.index()]) = (Some(tolerances), is_noise);
        }
        for place in places {
            self.uses_left[place] -= 1;
            if self.uses_left[place] == 0 {
                self.of_nodes[place] = None;
            }
        }
        Ok(self.of_nodes[id.index()].as_ref())
    }

    /// What the operands' tolerances, and the node's own sum, make of each element.
    fn passed_on(
        &self,
        node: &Node,
        operands: &[Operand<'_>],
        value: &Tensor,
    ) -> Result<Option<Tensor>, InterpretError> {
        let is_float = value.dtype().is_float();
        let is_exact = operands.iter().all(|(_, atol)| atol.is_none());
        let passed_on = match node.op {
            Op::Input(_) | Op::Const(_) | Op::Fill(_) | Op::Iota(_) | Op::Sort { .. } => return Ok(None),
            _ if value.is_empty() || (is_exact && !is_float) => return Ok(None),
            // Every device gives the reference's bits for these.
            Op::Map(MapOp::Add | MapOp::Sub | MapOp::Mul | MapOp::Div | MapOp::Neg | MapOp::Select, _)
                if is_exact =>
            {
                return Ok(None);
            }
            Op::View { .. } | Op::Gather { .. } | Op::Scatter { combine: None, .. } => {
                let own = |(_, atol): Operand<'_>, at| atol.map_or(0.0, |atol| get(atol, at));
                let mut node = node.clone();
                if let Op::View { fill: Some(fill), .. } = &mut node.op {
                    *fill = Scalar::zero(DType::F64);
                }
                return (!is_exact).then(|| self.evaluate_on(&node, operands, own)).transpose();
            }
            Op::Map(op, _) => floats(value.shape(), |at| self.through_map(op, operands, value.dtype(), at))?,
            // The errors of a sum's terms are independent, so their squares add up.
            Op::Contract { .. } => {
                let squares =
                    self.evaluate_on(node, operands, |operand, at| self.of_term(operand, at).powi(2))?;
                floats(value.shape(), |at| get(&squares, at).sqrt() / self.rtol)?
            }
            Op::Reduce { op, .. } | Op::Scan { op, .. } | Op::Scatter { combine: Some(op), .. } => match op {
                ReduceOp::Sum => {
                    let squares =
                        self.evaluate_on(node, operands, |operand, at| self.of_term(operand, at).powi(2))?;
                    floats(value.shape(), |at| get(&squares, at).sqrt())?
                }
                ReduceOp::Product | ReduceOp::Min | ReduceOp::Max => {
                    let sign = if op == ReduceOp::Min { -1.0 } else { 1.0 };
                    let shifted =
                        |operand: Operand<'_>, at| get(operand.0, at) + sign * self.slack(operand, at);
                    let moved = self.evaluate_on(node, operands, shifted)?;
                    floats(value.shape(), |at| (get(&moved, at) - get(value, at)).abs())?
                }
            },
        };
        Ok(Some(passed_on))
    }

    /// The node's tolerances, given what was passed on to it, and whether it is noise.
    fn limited(
        &self,
        node: &Node,
        passed_on: Tensor,
        value: &Tensor,
        reads_noise: bool,
    ) -> Result<(Tensor, bool), InterpretError> {
        let (size, tolerance) = (root_mean_square(value), root_mean_square(&passed_on));
        // An element that is only moved keeps its tolerance, whatever its new neighbours are.
        let only_moves =
            matches!(node.op, Op::View { .. } | Op::Gather { .. } | Op::Scatter { combine: None, .. });
        let stays_noise = reads_noise && size < tolerance;
        if stays_noise || only_moves || !value.dtype().is_float() || self.is_exponential(node) {
            return Ok((passed_on, stays_noise));
        }
        let is_sum = matches!(node.op, Op::Contract { .. } | Op::Reduce { op: ReduceOp::Sum, .. });
        let is_noise = is_sum && size < NOISE_SHARE * tolerance;
        // A GPU may take a subnormal number as 0. Where the estimate is NaN, `min` gives the limit.
        let (least, limit) = (least_normal(node.ty.dtype), self.rtol * size);
        let of_element = |at| {
            let own = get(&passed_on, at);
            (own + least).min(limit).max(if is_noise { NOISE_SHARE * own } else { 0.0 })
        };
        Ok((floats(value.shape(), of_element)?, is_noise))
    }

    /// Whether the node is an `exp`, or adds a number to one as a sigmoid does. The error of those is a factor, which
    /// must reach the division that follows: the largest elements make the smallest results.
    fn is_exponential(&self, node: &Node) -> bool {
        let is_exp = |node: &Node| matches!(node.op, Op::Map(MapOp::Exp, _));
        match &node.op {
            Op::Map(MapOp::Add, operands) => {
                let [a, b] = [0, 1].map(|place| &self.graph[operands[place]]);
                [[a, b], [b, a]].iter().any(|[term, other]| is_exp(term) && matches!(other.op, Op::Fill(_)))
            }
            _ => is_exp(node),
        }
    }

    /// How far an operand's element may be off. An integer or bool is either certain or could be anything.
    fn slack(&self, (value, atol): Operand<'_>, at: usize) -> f64 {
        match atol.map(|atol| get(atol, at)) {
            None => 0.0,
            Some(atol) if value.dtype().is_float() => {
                let element = get(value, at);
                if element.is_finite() { atol.max(self.rtol * element.abs()) } else { 0.0 }
            }
            Some(0.0) => 0.0,
            Some(_) => f64::INFINITY,
        }
    }

    /// What a term may add to the error of a sum, which rounds even if its terms are exact.
    fn of_term(&self, operand @ (value, _): Operand<'_>, at: usize) -> f64 {
        let own = if value.dtype().is_float() { self.rtol * get(value, at).abs() } else { 0.0 };
        own.max(self.slack(operand, at))
    }

    /// How far the result moves as each operand in turn moves by its slack.
    fn through_map(&self, op: MapOp, operands: &[Operand<'_>], dtype: DType, at: usize) -> f64 {
        let slack = |place: usize| self.slack(operands[place], at);
        let elements = [0, 1, 2].map(|place| operands.get(place).map_or(0.0, |(value, _)| get(value, at)));
        match op {
            MapOp::Select if slack(0) == 0.0 => slack(if elements[0] != 0.0 { 1 } else { 2 }),
            MapOp::Select => (elements[1] - elements[2]).abs() + slack(1).max(slack(2)),
            MapOp::Cast(_) if dtype.is_float() => slack(0),
            _ if !operands[0].0.dtype().is_float() => (0..operands.len()).map(slack).sum(),
            MapOp::Div if slack(1) > elements[1].abs() => f64::INFINITY,
            _ => {
                let result = |place: usize, shift: f64| {
                    let mut shifted = elements;
                    shifted[place] += shift;
                    op.apply(&shifted.map(|x| Scalar::from_f64(DType::F64, x))[..operands.len()]).to_f64()
                };
                let center = result(0, 0.0);
                let moves = |place: usize| {
                    let [down, up] =
                        [-slack(place), slack(place)].map(|shift| (result(place, shift) - center).abs());
                    down.max(up)
                };
                (0..operands.len()).filter(|&place| slack(place) > 0.0).map(moves).fold(0.0, f64::hypot)
            }
        }
    }

    /// The node's operation in f64, on a `measure` of each element of its operands. Indices stay as they are.
    fn evaluate_on(
        &self,
        node: &Node,
        operands: &[Operand<'_>],
        measure: impl Fn(Operand<'_>, usize) -> f64,
    ) -> Result<Tensor, InterpretError> {
        let mut measures = Vec::new();
        for (place, &operand) in operands.iter().enumerate() {
            measures.push(match node.op {
                Op::Gather { .. } | Op::Scatter { .. } if place == 1 => operand.0.clone(),
                _ => floats(operand.0.shape(), |at| measure(operand, at))?,
            });
        }
        let mut node = node.clone();
        node.ty.dtype = DType::F64;
        evaluate(&node, &Vec::from_iter(&measures), self.bindings)
    }
}

fn get(tensor: &Tensor, position: usize) -> f64 {
    tensor.get(position).to_f64()
}

fn floats(shape: &[usize], element: impl Fn(usize) -> f64) -> Result<Tensor, InterpretError> {
    Ok(Tensor::from_fn(DType::F64, shape, |position| Scalar::from_f64(DType::F64, element(position)))?)
}

fn least_normal(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 16_384.0,
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    }
}

/// Infinite and NaN elements count as 0.
fn root_mean_square(tensor: &Tensor) -> f64 {
    let finite =
        (0..tensor.len()).map(|position| get(tensor, position)).filter(|element| element.is_finite());
    finite.fold(0.0, f64::hypot) / (tensor.len() as f64).sqrt()
}
