//! The reference interpreter: what a graph means, one node and one element at a time.
//!
//! It is the judge in tests, so it is written to be plainly right. Sums and products of floats are
//! accumulated in f64 or better, and rounded once.

#[cfg(test)]
mod tests;
mod total;

use std::collections::BTreeMap;

use total::Total;

use crate::index::Atom;
use crate::origin::{Origin, located};
use crate::{
    BindError, Bindings, DType, Expr, Graph, MapOp, Node, NodeId, Op, ReduceOp, Scalar, Tensor, TensorError,
    TensorType, TensorView,
};

/// Why a graph gave no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum InterpretError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error("{}", located(.origin.as_deref(), format_args!("the index {index} is out of range for an axis of {extent}")))]
    IndexOutOfRange { index: i128, extent: usize, origin: Option<Box<Origin>> },
    #[error("malformed graph: a view without a fill reads outside its source")]
    ViewOutside,
}

impl InterpretError {
    /// The error, as that of the node with this origin.
    fn at(mut self, node: Option<&Origin>) -> Self {
        if let InterpretError::IndexOutOfRange { origin, .. } = &mut self {
            *origin = node.cloned().map(Box::new);
        }
        self
    }
}

/// The types in which floats are worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Each node rounds to its own type. This is what the graph means.
    Written,
    /// Every float is an f64, the results too. Inputs and constants keep the values that they have in their own
    /// types. Where a compiled graph rounds less than the written one, it comes nearer to this.
    F64,
}

impl Precision {
    /// The node that is worked out in place of `node`.
    pub fn of_node(self, Node { op, ty }: &Node) -> Node {
        let dtype = if self == Precision::F64 { widest(ty.dtype) } else { ty.dtype };
        let op = match op {
            Op::Map(MapOp::Cast(_), operands) => Op::Map(MapOp::Cast(dtype), operands.clone()),
            _ => op.clone(),
        };
        Node { op, ty: TensorType::new(dtype, &ty.shape) }
    }
}

/// The outputs of `graph` for one tensor for each input, weights included.
pub fn interpret(graph: &Graph, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>, InterpretError> {
    interpret_observed(graph, inputs, Precision::Written, &mut |_, _, _| {})
}

/// As [`interpret`], in either precision. `observe` sees each node with its operands' values and its own.
pub fn interpret_observed(
    graph: &Graph,
    inputs: &[TensorView<'_>],
    precision: Precision,
    observe: &mut dyn FnMut(NodeId, &[&Tensor], &Tensor),
) -> Result<Vec<Tensor>, InterpretError> {
    let bindings = graph.signature().bind(inputs)?;
    let mut uses = vec![0_usize; graph.nodes().len()];
    let operands = graph.nodes().flat_map(|(_, node)| node.op.operands());
    for id in operands.chain(graph.outputs().iter().copied()) {
        uses[id.index()] += 1;
    }

    let mut values: Vec<Option<Tensor>> = Vec::new();
    for (id, node) in graph.nodes() {
        let operands: Vec<&Tensor> = node.op.operands().into_iter().map(|id| held(&values, id)).collect();
        let node = precision.of_node(node);
        let value = match node.op {
            Op::Input(input) => converted(inputs[input].to_tensor()?, node.ty.dtype)?,
            _ => evaluate(&node, &operands, &bindings).map_err(|error| error.at(graph.origin(id)))?,
        };
        observe(id, &operands, &value);
        values.push(Some(value));
        for operand in node.op.operands() {
            uses[operand.index()] -= 1;
            if uses[operand.index()] == 0 {
                values[operand.index()] = None;
            }
        }
    }
    Ok(graph.outputs().iter().map(|&id| held(&values, id).clone()).collect())
}

fn held(values: &[Option<Tensor>], id: NodeId) -> &Tensor {
    values[id.index()].as_ref().expect("a value is kept until its last use")
}

fn converted(tensor: Tensor, dtype: DType) -> Result<Tensor, TensorError> {
    if tensor.dtype() == dtype { Ok(tensor) } else { tensor.cast(dtype) }
}

/// The value of one node, from those of its operands.
///
/// # Panics
/// If the node is an input, whose value only the caller has.
pub fn evaluate(
    Node { op, ty }: &Node,
    operands: &[&Tensor],
    bindings: &Bindings,
) -> Result<Tensor, InterpretError> {
    let (dtype, shape) = (ty.dtype, &ty.bound_shape(bindings));
    // Beside an extent of 0, the others may be too great to multiply. A scatter must still fail on its indices.
    if shape.contains(&0) && !matches!(op, Op::Scatter { .. }) {
        return Ok(Tensor::zeros(dtype, shape)?);
    }
    let value_at = |expr: &Expr, index: &[usize]| {
        expr.evaluate_with(&|leaf| match leaf {
            Atom::Symbol(name) => bindings[name],
            Atom::Variable(axis, _) => index[*axis as usize] as i64,
            _ => unreachable!("only symbols and variables are leaves"),
        })
    };
    Ok(match op {
        Op::Input(_) => panic!("an input is given, not evaluated"),
        Op::Const(tensor) => converted(tensor.view().to_tensor()?, dtype)?,
        Op::Fill(value) => Tensor::from_fn(dtype, shape, |_| *value)?,
        Op::Iota(value) => {
            by_index(dtype, shape, |at| Ok(Scalar::from_i128(dtype, value_at(value, at).into())))?
        }
        Op::Map(op, _) => {
            let mut elements = Vec::new();
            Tensor::from_fn(dtype, shape, |position| {
                elements.clear();
                elements.extend(operands.iter().map(|operand| operand.get(position)));
                op.apply(&elements)
            })?
        }
        Op::View { index, fill, .. } => by_index(dtype, shape, |at| {
            let position = index.iter().zip(operands[0].shape()).try_fold(0, |position, (expr, &extent)| {
                let along = usize::try_from(value_at(expr, at)).ok().filter(|&along| along < extent)?;
                Some(position * extent + along)
            });
            position.map(|position| operands[0].get(position)).or(*fill).ok_or(InterpretError::ViewOutside)
        })?,
        Op::Reduce { op, axes, .. } => reduce(*op, operands[0], axes, shape)?,
        Op::Contract { .. } => contract(operands[0], operands[1], dtype, shape)?,
        Op::Gather { axis, .. } => by_index(dtype, shape, |at| {
            Ok(operands[0].get(indirect(operands[0].shape(), operands[1], at, *axis)?))
        })?,
        Op::Scatter { axis, combine, .. } => scatter(operands[0], operands[1], operands[2], *axis, *combine)?,
        Op::Scan { op, axis, .. } => by_line(operands[0], *axis, dtype, |line| {
            let (mut total, mut totals) = (Total::empty(*op, dtype), Vec::with_capacity(line.len()));
            for &element in line {
                total.include(element);
                totals.push(total.value(dtype));
            }
            totals
        })?,
        Op::Sort { axis, descending, .. } => by_line(operands[0], *axis, dtype, |line| {
            let is_nan = |x: Scalar| x.to_f64().is_nan();
            let is_below = |a, b| MapOp::Less.apply(&[a, b]).bits() != 0 || (is_nan(b) && !is_nan(a));
            let mut order = Vec::from_iter(0..line.len());
            order.sort_by(|&a, &b| {
                let (a, b) = if *descending { (line[b], line[a]) } else { (line[a], line[b]) };
                is_below(b, a).cmp(&is_below(a, b))
            });
            order.into_iter().map(|position| Scalar::from_i128(dtype, position as i128)).collect()
        })?,
    })
}

/// The tensor in which each line of `source` along `axis` is replaced by what `change` makes of it.
fn by_line(
    source: &Tensor,
    axis: usize,
    dtype: DType,
    change: impl Fn(&[Scalar]) -> Vec<Scalar>,
) -> Result<Tensor, InterpretError> {
    let mut result = Tensor::zeros(dtype, source.shape())?;
    let (length, stride) = (source.shape()[axis], source.shape()[axis + 1..].iter().product::<usize>());
    for first in (0..source.len()).filter(|position| (position / stride).is_multiple_of(length)) {
        let positions = (0..length).map(|along| first + along * stride);
        let line = change(&Vec::from_iter(positions.clone().map(|position| source.get(position))));
        for (position, element) in positions.zip(line) {
            result.set(position, element);
        }
    }
    Ok(result)
}

/// f64 in place of any float.
fn widest(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

fn scatter(
    target: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Result<Tensor, InterpretError> {
    let (mut result, mut totals) = (target.clone(), BTreeMap::new());
    for_each_index(updates.shape(), |position, at| {
        let (place, update) = (indirect(target.shape(), indices, at, axis)?, updates.get(position));
        match combine {
            Some(op) => {
                totals.entry(place).or_insert_with(|| Total::of(op, target.get(place))).include(update)
            }
            None => result.set(place, update),
        }
        Ok(())
    })?;
    for (place, total) in totals {
        result.set(place, total.value(target.dtype()));
    }
    Ok(result)
}

fn reduce(op: ReduceOp, source: &Tensor, axes: &[usize], shape: &[usize]) -> Result<Tensor, InterpretError> {
    let (all_axes, is_reduced) = (0..source.shape().len(), |axis: &usize| axes.contains(axis));
    let extents = Vec::from_iter(all_axes.clone().filter(is_reduced).map(|axis| source.shape()[axis]));
    by_index(source.dtype(), shape, |kept| {
        let mut total = Total::empty(op, source.dtype());
        for_each_index(&extents, |_, reduced| {
            let mut sides = [kept.iter(), reduced.iter()];
            let at = all_axes.clone().filter_map(|axis| sides[usize::from(is_reduced(&axis))].next());
            total.include(source.get(position_of(at.copied(), source.shape())));
            Ok(())
        })?;
        Ok(total.value(source.dtype()))
    })
}

fn contract(left: &Tensor, right: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor, InterpretError> {
    let &[ref batch @ .., depth, columns] = right.shape() else {
        unreachable!("the right operand is a matrix")
    };
    let rows: usize = shape[batch.len()..shape.len() - 1].iter().product();
    let (left, right) = (left.cast(widest(dtype))?, right.cast(widest(dtype))?);
    let floats = left.as_slice::<f64>().and_then(|left| Ok((left, right.as_slice::<f64>()?))).ok();
    Ok(Tensor::from_fn(dtype, shape, |position| {
        let (row, column) = (position / columns, position % columns);
        let pairs = (0..depth).map(|k| (row * depth + k, (row / rows * depth + k) * columns + column));
        match floats {
            Some((left, right)) if dtype == DType::F64 => {
                let mut total = Total::empty(ReduceOp::Sum, dtype);
                for (a, b) in pairs {
                    total.include(Scalar::from_f64(dtype, left[a] * right[b]));
                }
                total.value(dtype)
            }
            Some((left, right)) => {
                Scalar::from_f64(dtype, pairs.fold(0.0, |sum, (a, b)| sum + left[a] * right[b]))
            }
            None => pairs.fold(Scalar::zero(dtype), |sum, (a, b)| {
                MapOp::Add.apply(&[sum, MapOp::Mul.apply(&[left.get(a), right.get(b)])])
            }),
        }
    })?)
}

/// The position in `shape` of the index `at`, with its `axis` taken from `indices`.
fn indirect(shape: &[usize], indices: &Tensor, at: &[usize], axis: usize) -> Result<usize, InterpretError> {
    let (index, extent) =
        (indices.get(position_of(at.iter().copied(), indices.shape())).to_i128(), shape[axis]);
    if !(-(extent as i128)..extent as i128).contains(&index) {
        return Err(InterpretError::IndexOutOfRange { index, extent, origin: None });
    }
    let along = index.rem_euclid(extent as i128) as usize;
    Ok(position_of((0..at.len()).map(|k| if k == axis { along } else { at[k] }), shape))
}

fn position_of(index: impl Iterator<Item = usize>, shape: &[usize]) -> usize {
    index.zip(shape).fold(0, |position, (at, extent)| position * extent + at)
}

fn by_index(
    dtype: DType,
    shape: &[usize],
    element: impl Fn(&[usize]) -> Result<Scalar, InterpretError>,
) -> Result<Tensor, InterpretError> {
    let mut result = Tensor::zeros(dtype, shape)?;
    for_each_index(shape, |position, at| element(at).map(|element| result.set(position, element)))?;
    Ok(result)
}

/// Visits each position and its index, in row-major order.
fn for_each_index(
    shape: &[usize],
    mut visit: impl FnMut(usize, &[usize]) -> Result<(), InterpretError>,
) -> Result<(), InterpretError> {
    let mut index = vec![0; shape.len()];
    for position in 0..shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent)) {
        visit(position, &index)?;
        for (at, &extent) in index.iter_mut().zip(shape).rev() {
            *at += 1;
            if *at < extent {
                break;
            }
            *at = 0;
        }
    }
    Ok(())
}
