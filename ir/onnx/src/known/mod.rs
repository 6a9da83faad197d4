//! The values that are known at import, as numbers or as expressions in symbolic dimensions.
//!
//! They are read off the graph that has been built so far, so every operator folds with no code of its own.

mod element;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

pub use element::Element;
use element::Facts;
use wavefuse_ir::index::Atom;
use wavefuse_ir::{Builder, DType, Expr, NodeId, Op, Scalar, Tensor, comma_separated};

use crate::Obstacle;
use crate::obstacle::quoted;

/// A result with so few elements becomes a constant whenever it is known.
const MAX_FOLDED_ELEMENTS: usize = 64;
/// The most elements of a tensor that is worked out because a shape depends on it.
pub const MAX_KNOWN_ELEMENTS: usize = 1 << 16;
/// The most elements that are worked out in all. Folding, which can be done without, stops at half of them.
const MAX_WORK: usize = 1 << 23;

#[derive(Clone)]
enum Elements {
    Stored(Arc<Tensor>),
    Computed(Rc<[Element]>),
}

impl Elements {
    fn get(&self, position: usize) -> Element {
        match self {
            Elements::Stored(tensor) => Element::Number(tensor.get(position)),
            Elements::Computed(elements) => elements[position].clone(),
        }
    }
}

pub struct Known {
    pub facts: Facts,
    /// The names of the graph's inputs, in order.
    input_names: Vec<String>,
    /// By node, and by the limit on elements under which it was tried.
    tried: HashMap<(NodeId, usize), Option<Elements>>,
    /// How many elements have been worked out or listed. A symbolic one counts as several.
    work: Cell<usize>,
}

impl Known {
    pub fn new(input_names: Vec<String>) -> Self {
        Self { facts: Facts::default(), input_names, tried: HashMap::new(), work: Cell::new(0) }
    }

    /// Counts so much more work, and gives nothing if that is too much.
    fn spend(&self, work: usize) -> Option<()> {
        self.work.update(|so_far| so_far + work);
        (self.work.get() <= MAX_WORK).then_some(())
    }

    fn counted(&self, element: Element) -> Option<Element> {
        let size = if let Element::Symbolic(ratio) = &element { 8 * ratio.numerator.size() } else { 0 };
        self.spend(1 + size).map(|()| element)
    }

    /// A constant with the node's value if it is small and known, else the node.
    pub fn fold(&mut self, graph: &mut Builder, id: NodeId) -> Result<NodeId, Obstacle> {
        let is_worth_it = !graph.node(id).op.operands().is_empty() && self.work.get() < MAX_WORK / 2;
        let Some(elements) = is_worth_it.then(|| self.list(graph, id, MAX_FOLDED_ELEMENTS)).flatten() else {
            return Ok(id);
        };
        let ty = graph.ty(id).clone();
        // What follows from such a size takes it to be exact, where the model's own arithmetic would wrap.
        for element in elements.iter().filter(|_| ty.dtype == DType::I32) {
            if let Element::Symbolic(ratio) = element {
                graph.literal(&ratio.numerator.clone().into(), DType::I32)?;
            }
        }
        if !elements.is_empty() && elements.iter().all(|element| *element == elements[0]) {
            match (&elements[0], elements[0].as_size()) {
                (Element::Number(number), _) => return Ok(graph.fill(*number, &ty.shape)?),
                (_, Some(size)) if ty.dtype.is_integer() => {
                    return Ok(graph.iota(ty.dtype, &ty.shape, |_| size)?);
                }
                _ => {}
            }
        }
        let number = |element| if let Element::Number(number) = element { Some(number) } else { None };
        let Some(numbers) = elements.into_iter().map(number).collect::<Option<Vec<_>>>() else {
            return Ok(id);
        };
        Ok(graph
            .constant(Tensor::from_fn(ty.dtype, &ty.bound_shape(&Default::default()), |at| numbers[at])?)?)
    }

    /// Has each run check what was taken for granted while the values of the node at `place` were worked out.
    pub fn require_assumptions(
        &self,
        graph: &mut Builder,
        place: impl Fn() -> String,
    ) -> Result<(), Obstacle> {
        for divisor in self.facts.divisors.take() {
            graph.require(&divisor - 1, || {
                format!("{} needs its divisor {divisor} to be 1 or more", place())
            })?;
        }
        for number in self.facts.held_in_f32.take() {
            for signed in [-number.clone(), number.clone()] {
                graph.require(signed + (1_i64 << f32::MANTISSA_DIGITS), || {
                    format!(
                        "{} needs {number} to be within 2^24, as f32 would round it; --dim lifts that limit",
                        place()
                    )
                })?;
            }
        }
        Ok(())
    }

    /// The node's elements, or else what keeps `what` from being known.
    pub fn demand(&mut self, graph: &Builder, id: NodeId, what: &str) -> Result<Vec<Element>, Obstacle> {
        if let Some(elements) = self.list(graph, id, MAX_KNOWN_ELEMENTS) {
            return Ok(elements);
        }
        let (mut inputs, mut symbols) = (BTreeSet::new(), BTreeSet::new());
        let (mut seen, mut stack) = (HashSet::from([id]), vec![id]);
        while let Some(id) = self.spend(1).and_then(|()| stack.pop()) {
            if let Op::Input(number) = graph.node(id).op {
                inputs.insert(self.input_names[number].clone());
            }
            symbols.extend(graph.node(id).symbols());
            stack.extend(graph.node(id).op.operands().into_iter().filter(|&operand| seen.insert(operand)));
        }
        let why = if self.work.get() > MAX_WORK {
            format!("the constants that are worked out at import are above the limit of {MAX_WORK} elements")
        } else if !inputs.is_empty() {
            let names = comma_separated(inputs.iter().map(|name| quoted(name)));
            format!(
                "depends on the values of the input {names}, which --inputs gives (up to {MAX_KNOWN_ELEMENTS} each)"
            )
        } else if !symbols.is_empty() {
            format!(
                "depends on {}, which --dim fixes",
                comma_separated(symbols.iter().map(|name| quoted(name)))
            )
        } else {
            format!(
                "takes more than plain arithmetic, or a tensor above the limit of {MAX_KNOWN_ELEMENTS} elements"
            )
        };
        let mut obstacle =
            Obstacle::new(format!("{what} must be known when the model is compiled, but {why}"));
        obstacle.needs = inputs;
        Err(obstacle)
    }

    /// The elements, if they are known without working out a tensor of more than `limit`.
    pub fn list(&mut self, graph: &Builder, root: NodeId, limit: usize) -> Option<Vec<Element>> {
        let count = extents(graph, root, limit)?.iter().product();
        let mut stack = vec![root];
        while let Some(&id) = stack.last() {
            let (op, shape) = (&graph.node(id).op, extents(graph, id, limit));
            let operands = if shape.is_some() { op.operands() } else { Vec::new() };
            let so_far = operands.iter().map_while(|&operand| self.tried.get(&(operand, limit))?.clone());
            let values: Vec<Elements> = so_far.collect();
            let value = match (op, operands.get(values.len())) {
                _ if self.tried.contains_key(&(id, limit)) => self.tried[&(id, limit)].clone(),
                (Op::Const(tensor), _) => Some(Elements::Stored(tensor.clone())),
                (_, Some(&next)) if !self.tried.contains_key(&(next, limit)) => {
                    stack.push(next);
                    continue;
                }
                (_, Some(_)) => None,
                (_, None) => shape.and_then(|shape| self.evaluate(graph, id, &shape, &values)),
            };
            self.tried.insert((id, limit), value);
            stack.pop();
        }
        let elements = self.tried[&(root, limit)].as_ref()?;
        self.spend(count)?;
        Some((0..count).map(|position| elements.get(position)).collect())
    }

    fn evaluate(
        &self,
        graph: &Builder,
        id: NodeId,
        shape: &[usize],
        operands: &[Elements],
    ) -> Option<Elements> {
        let (op, dtype) = (&graph.node(id).op, graph.ty(id).dtype);
        let shape_of = |id: &NodeId| extents(graph, *id, usize::MAX);
        let each = |element: &dyn Fn(usize, Vec<i64>) -> Option<Element>| {
            let counted = |at| self.counted(element(at, index_of(at, shape))?);
            (0..shape.iter().product()).map(counted).collect::<Option<Vec<_>>>()
        };
        // The position in `shape` of an index whose `axis` is replaced by an element of the indices.
        let indirect = |mut index: Vec<i64>, at: usize, axis: usize, shape: &[usize]| {
            let pick = operands[1].get(at).as_size()?.as_constant()?;
            index[axis] = if pick < 0 { pick + shape[axis] as i64 } else { pick };
            position_of(&index, shape)
        };
        let elements = match op {
            Op::Fill(value) => each(&|_, _| Some(Element::Number(*value)))?,
            Op::Iota(value) => each(&|_, index| Element::new(dtype, at(value, &index).into()))?,
            Op::Map(op, sources) => each(&|at, _| {
                let operands = Vec::from_iter(operands.iter().map(|operand| operand.get(at)));
                let result = self.facts.apply(*op, dtype, &operands)?;
                if graph.ty(sources[0]).dtype == DType::F32 {
                    self.facts.note_f32_operands(*op, &operands);
                }
                Some(result)
            })?,
            Op::View { source, index: picks, fill } => {
                let source = shape_of(source)?;
                each(&|_, index| {
                    let picks = picks.iter().map(|pick| at(pick, &index).as_constant());
                    let position = position_of(&picks.collect::<Option<Vec<_>>>()?, &source);
                    position.map(|position| operands[0].get(position)).or(fill.map(Element::Number))
                })?
            }
            Op::Gather { source, axis, .. } => {
                let source = shape_of(source)?;
                each(&|at, index| Some(operands[0].get(indirect(index, at, *axis, &source)?)))?
            }
            Op::Scatter { updates, axis, combine: None, .. } => {
                let (mut result, updates) = (
                    each(&|at, _| Some(operands[0].get(at)))?,
                    extents(graph, *updates, MAX_KNOWN_ELEMENTS)?,
                );
                for at in 0..updates.iter().product() {
                    result[indirect(index_of(at, &updates), at, *axis, shape)?] =
                        self.counted(operands[2].get(at))?;
                }
                result
            }
            Op::Reduce { op, source, axes } => {
                let source = extents(graph, *source, MAX_KNOWN_ELEMENTS)?;
                // As in the interpreter, floats are summed in f64.
                let exact = if dtype.is_float() { DType::F64 } else { dtype };
                let cast =
                    |element, dtype| self.facts.apply(wavefuse_ir::MapOp::Cast(dtype), dtype, &[element]);
                let mut totals =
                    each(&|_, _| Some(Element::Number(Scalar::cast(op.identity(dtype), exact))))?;
                for at in 0..source.iter().product() {
                    let index = index_of(at, &source).into_iter().enumerate();
                    let kept =
                        Vec::from_iter(index.filter(|(axis, _)| !axes.contains(axis)).map(|(_, at)| at));
                    let total = &mut totals[position_of(&kept, shape)?];
                    let combined = self.facts.apply(
                        op.combiner(),
                        exact,
                        &[total.clone(), cast(operands[0].get(at), exact)?],
                    )?;
                    *total = self.counted(combined)?;
                }
                totals.into_iter().map(|total| cast(total, dtype)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Elements::Computed(elements.into()))
    }
}

/// The node's shape, if it is fixed and has at most `limit` elements.
fn extents(graph: &Builder, id: NodeId, limit: usize) -> Option<Vec<usize>> {
    let shape = graph.ty(id).shape.iter().map(|extent| Some(extent.as_constant()? as usize));
    shape.collect::<Option<Vec<_>>>().filter(|shape| shape.iter().product::<usize>() <= limit)
}

/// The expression at an index.
fn at(value: &Expr, index: &[i64]) -> Expr {
    if value.any_leaf(&mut |leaf| matches!(leaf, Atom::Symbol(_))) {
        return value.at(&Vec::from_iter(index.iter().map(|&at| at.into())));
    }
    value
        .evaluate_with(&|leaf| if let Atom::Variable(axis, _) = leaf { index[*axis as usize] } else { 0 })
        .into()
}

pub fn index_of(mut position: usize, shape: &[usize]) -> Vec<i64> {
    let mut index = vec![0; shape.len()];
    for (at, extent) in index.iter_mut().zip(shape).rev() {
        (*at, position) = ((position % extent) as i64, position / extent);
    }
    index
}

/// The row-major position of an index, if it lies inside `shape`.
fn position_of(index: &[i64], shape: &[usize]) -> Option<usize> {
    index.iter().zip(shape).try_fold(0, |position, (&at, &extent)| {
        Some(position * extent + usize::try_from(at).ok().filter(|&at| at < extent)?)
    })
}
