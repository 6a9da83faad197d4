//! Reading and writing at positions that a tensor holds.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::ops::{Built, Function, Subscript};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Op, ReduceOp, Scalar, Tensor};

use super::{Operator, Output, widest};
use crate::known::index_of;
use crate::node::fixed;
use crate::{Node, Obstacle};

pub const OPERATORS: &[Operator] = &[
    Operator::single("Compress", "axis", compress),
    Operator::single("Gather", "axis", gather),
    Operator::single("GatherElements", "axis", gather_elements),
    Operator::single("GatherND", "batch_dims", gather_tuples),
    Operator::single("NonZero", "", non_zero),
    Operator::single("OneHot", "axis", one_hot),
    Operator::single("ReverseSequence", "batch_axis time_axis", reverse_sequence),
    Operator::single("Scatter", "axis", scatter_elements),
    Operator::single("ScatterElements", "axis reduction=none|add|mul|min|max|mean", scatter_elements),
    Operator::single("ScatterND", "reduction=none|add|mul|min|max|mean", scatter_tuples),
    Operator::single("TensorScatter", "axis mode=linear|circular", update_cache),
];

fn gather(graph: &mut Builder, node: &Node) -> Output {
    let (x, indices, axis) = (node.input(0)?, node.input(1)?, node.int("axis", 0)?);
    // One known position is a view, which costs nothing.
    match &graph.node(indices).op {
        Op::Fill(_) | Op::Iota(_)
            if graph.ty(indices).rank() == 0 && graph.ty(indices).dtype.is_integer() =>
        {
            Ok(graph.slice_axis(x, axis, Subscript::At(node.size(graph, indices)?))?)
        }
        _ => Ok(graph.gather(x, indices, axis)?),
    }
}

/// The axis, once it is checked that the indices reach no further than the data along the others.
fn element_axis(graph: &mut Builder, node: &Node) -> Result<usize, Obstacle> {
    let (data, indices) = (graph.ty(node.input(0)?).clone(), graph.ty(node.input(1)?).clone());
    let axis = graph.axis(node.op_type(), node.input(0)?, node.int("axis", 0)?)?;
    let message = || format!("the indices {indices} of {} must lie within its data {data}", node.op_type());
    if data.rank() != indices.rank() {
        return Err(message().into());
    }
    for other in (0..data.rank()).filter(|&other| other != axis) {
        graph.require(&data.shape[other] - &indices.shape[other], message)?;
    }
    Ok(axis)
}

fn gather_elements(graph: &mut Builder, node: &Node) -> Output {
    let (x, indices, axis) = (node.input(0)?, node.input(1)?, element_axis(graph, node)?);
    let mut shape = graph.shape(indices);
    shape[axis] = graph.shape(x).swap_remove(axis);
    let source = graph.view(x, &shape, None, <[Expr]>::to_vec)?;
    Ok(graph.apply(Op::Gather { source, indices, axis })?)
}

/// The row-major positions in `extents` of indices that may count from the end. An index outside its own
/// axis gives a position outside the whole, and so fails the run.
fn positions(graph: &mut Builder, shape: &[Expr], indices: &[NodeId], extents: &[Expr]) -> Built {
    if let [only] = indices {
        return Ok(*only);
    }
    let mut position = graph.fill(Scalar::zero(DType::I64), shape)?;
    let mut is_outside = graph.fill(Scalar::from_bool(false), shape)?;
    for (&index, extent) in indices.iter().zip(extents) {
        let (index, extent) =
            (graph.cast(index, DType::I64)?, graph.iota(DType::I64, shape, |_| extent.clone())?);
        let at = graph.formula([index, extent], |[at, extent]| at.unless(at.less(0.0), at + extent))?;
        position = graph.formula([position, at, extent], |[so_far, at, extent]| so_far * extent + at)?;
        is_outside = graph.formula([is_outside, at, extent], |[so_far, at, extent]| {
            so_far | at.less(0.0) | extent.less_equal(at)
        })?;
    }
    let beyond = graph.iota(DType::I64, shape, |_| element_count(extents))?;
    graph.function(Function::Select, &[is_outside, beyond, position])
}

/// The data with its indexed axes, `batch` included, made one; and the position of each tuple in that.
fn tuples(graph: &mut Builder, node: &Node, batch: i64) -> Result<[NodeId; 2], Obstacle> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let (data, mut shape) = (graph.shape(x), graph.shape(indices));
    let length = fixed(&shape.pop().ok_or("its indices need an axis")?)?;
    if !(0..=shape.len() as i64).contains(&batch) || batch + length > data.len() as i64 {
        return Err(graph
            .refusal(node.op_type(), "tuples no longer than the data's rank", &[x, indices])
            .into());
    }
    let (batch, indexed) = (batch as usize, (batch + length) as usize);
    shape[..batch].clone_from_slice(&data[..batch]);
    let indices = node.conform(graph, indices, &[&shape[..], &[length.into()]].concat())?;
    let own = (0..batch).map(|axis| graph.iota(DType::I64, &shape, |index| index[axis].clone()));
    let mut components = own.collect::<Result<Vec<_>, _>>()?;
    for component in 0..length {
        components.push(graph.slice_axis(indices, -1, Subscript::At(component.into()))?);
    }
    let flat = graph.reshape(x, &[&[element_count(&data[..indexed])], &data[indexed..]].concat())?;
    Ok([flat, positions(graph, &shape, &components, &data[..indexed])?])
}

fn gather_tuples(graph: &mut Builder, node: &Node) -> Output {
    let [flat, positions] = tuples(graph, node, node.int("batch_dims", 0)?)?;
    Ok(graph.gather(flat, positions, 0)?)
}

fn scatter_tuples(graph: &mut Builder, node: &Node) -> Output {
    let [flat, positions] = tuples(graph, node, 0)?;
    let shape = [&graph.shape(positions), &graph.shape(flat)[1..]].concat();
    let updates = node.conform(graph, node.input(2)?, &shape)?;
    scatter(graph, node, [flat, updates], |graph, [flat, updates], combine| {
        graph.scatter([flat, positions, updates], 0, combine)
    })
}

fn scatter_elements(graph: &mut Builder, node: &Node) -> Output {
    let (x, indices, axis) = (node.input(0)?, node.input(1)?, element_axis(graph, node)?);
    let (data, shape) = (graph.shape(x), graph.shape(indices));
    let updates = node.conform(graph, node.input(2)?, &shape)?;
    if (0..data.len()).all(|other| other == axis || data[other] == shape[other]) {
        return scatter(graph, node, [x, updates], |graph, [target, updates], combine| {
            graph.apply(Op::Scatter { target, indices, updates, axis, combine })
        });
    }
    let component = |other: usize| {
        if other == axis { Ok(indices) } else { graph.iota(DType::I64, &shape, |at| at[other].clone()) }
    };
    let components = (0..data.len()).map(component).collect::<Result<Vec<_>, _>>()?;
    let (flat, positions) =
        (graph.reshape(x, &[element_count(&data)])?, positions(graph, &shape, &components, &data)?);
    scatter(graph, node, [flat, updates], |graph, [flat, updates], combine| {
        graph.scatter([flat, positions, updates], 0, combine)
    })
}

/// Has `put` combine updates with a target as `reduction` says, and gives the result the data's shape.
fn scatter(
    graph: &mut Builder,
    node: &Node,
    operands: [NodeId; 2],
    put: impl Fn(&mut Builder, [NodeId; 2], Option<ReduceOp>) -> Built,
) -> Output {
    let ty = graph.ty(node.input(0)?).clone();
    let is_bool = ty.dtype == DType::Bool;
    let result = match node.string("reduction", "none")? {
        "add" => put(graph, operands, Some(if is_bool { ReduceOp::Max } else { ReduceOp::Sum }))?,
        "mul" => put(graph, operands, Some(if is_bool { ReduceOp::Min } else { ReduceOp::Product }))?,
        "min" => put(graph, operands, Some(ReduceOp::Min))?,
        "max" => put(graph, operands, Some(ReduceOp::Max))?,
        "mean" => {
            // In 64 bits, so that the sum of narrower numbers cannot overflow.
            let wide = widest(ty.dtype);
            let divide = if wide.is_float() { Function::Divide } else { Function::FloorDivide };
            let [target, updates] = operands;
            let terms = [graph.cast(target, wide)?, graph.cast(updates, wide)?];
            let ones = [
                graph.fill(Scalar::one(wide), &graph.shape(target))?,
                graph.fill(Scalar::one(wide), &graph.shape(updates))?,
            ];
            let totals = [put(graph, terms, Some(ReduceOp::Sum))?, put(graph, ones, Some(ReduceOp::Sum))?];
            let mean = graph.function(divide, &totals)?;
            graph.cast(mean, ty.dtype)?
        }
        _ => put(graph, operands, None)?,
    };
    Ok(graph.reshape(result, &ty.shape)?)
}

fn update_cache(graph: &mut Builder, node: &Node) -> Output {
    let (target, updates) = (node.input(0)?, node.input(1)?);
    let axis = graph.axis("TensorScatter", updates, node.int("axis", -2)?)?;
    let mut shape = graph.shape(target);
    let length = shape.get_mut(axis).filter(|_| axis > 0).ok_or("its axis must come after the batch")?;
    let length = std::mem::replace(length, graph.shape(updates).swap_remove(axis));
    let updates = node.conform(graph, updates, &shape)?;
    let mut indices = graph.iota(DType::I64, &shape, |index| index[axis].clone())?;
    if let Some(starts) = node.optional(2) {
        let starts = along(graph, node, starts, &shape, 0)?;
        indices = graph.function(Function::Add, &[indices, starts])?;
    }
    if node.string("mode", "linear")? == "circular" {
        let length = graph.iota(DType::I64, &[], |_| length)?;
        indices = graph.function(Function::Modulo, &[indices, length])?;
    }
    Ok(graph.apply(Op::Scatter { target, indices, updates, axis, combine: None })?)
}

/// A vector laid along one axis of `shape`.
fn along(graph: &mut Builder, node: &Node, vector: NodeId, shape: &[Expr], axis: usize) -> Output {
    let vector = node.conform(graph, vector, &shape[axis..=axis])?;
    Ok(graph.view(vector, shape, None, |index| vec![index[axis].clone()])?)
}

fn reverse_sequence(graph: &mut Builder, node: &Node) -> Output {
    let source = node.input(0)?;
    let batch = graph.axis("ReverseSequence", source, node.int("batch_axis", 1)?)?;
    let (axis, shape) =
        (graph.axis("ReverseSequence", source, node.int("time_axis", 0)?)?, graph.shape(source));
    let lengths = along(graph, node, node.input(1)?, &shape, batch)?;
    let times = graph.iota(DType::I64, &shape, |index| index[axis].clone())?;
    let indices = graph
        .formula([times, lengths], |[time, length]| time.unless(time.less(length), length - time - 1.0))?;
    Ok(graph.apply(Op::Gather { source, indices, axis })?)
}

fn one_hot(graph: &mut Builder, node: &Node) -> Output {
    let (axis, values) = (node.int("axis", -1)?, node.conform(graph, node.input(2)?, &[2.into()])?);
    let (indices, depth) = (graph.cast(node.input(0)?, DType::I64)?, graph.cast(node.input(1)?, DType::I64)?);
    let (indices, depth) = (graph.unsqueeze(indices, &[axis])?, node.size(graph, depth)?);
    let (axis, mut shape) = (graph.axis("OneHot", indices, axis)?, graph.shape(indices));
    shape[axis] = depth.clone();
    let indices = graph.broadcast(indices, &shape)?;
    let is_hot = graph.formula([indices], |[index]| {
        let [class, from_end] =
            [0.into(), depth].map(|end: Expr| index.iota(DType::I64, |at| &at[axis] - end));
        index.equal(class) | index.equal(from_end)
    })?;
    let [off, on] = [0, 1].map(|at| graph.slice_axis(values, 0, Subscript::At(at.into())));
    Ok(graph.function(Function::Select, &[is_hot, on?, off?])?)
}

/// The row-major positions of the elements that are not zero. They decide a shape, so must be known.
fn true_positions(graph: &Builder, node: &Node, x: NodeId) -> Result<Vec<usize>, Obstacle> {
    let numbers = node.numbers(graph, x)?;
    Ok((0..numbers.len()).filter(|&position| numbers[position] != 0.0).collect())
}

fn compress(graph: &mut Builder, node: &Node) -> Output {
    let (x, axis) = match (node.input(0)?, node.optional_int("axis")?) {
        (x, Some(axis)) => (x, axis),
        (x, None) => (graph.reshape(x, &[graph.ty(x).elements()])?, 0),
    };
    let picks = Vec::from_iter(true_positions(graph, node, node.input(1)?)?.into_iter().map(|at| at as i64));
    let picks = graph.constant(Tensor::new(&[picks.len()], &picks)?)?;
    Ok(graph.gather(x, picks, axis)?)
}

fn non_zero(graph: &mut Builder, node: &Node) -> Output {
    let (x, shape) = (node.input(0)?, graph.shape(node.input(0)?));
    // PyTorch wrote `arange(n)` this way before there was a Range.
    if let (Op::Fill(value), [_]) = (&graph.node(x).op, &shape[..])
        && value.to_f64() != 0.0
    {
        return Ok(
            graph.iota(DType::I64, &[1.into(), shape[0].clone()], |index| flatten(&index[1..], &shape))?
        );
    }
    let (positions, shape) = (true_positions(graph, node, x)?, graph.ty(x).bound_shape(&Default::default()));
    let coordinate = |at: usize| index_of(positions[at % positions.len()], &shape)[at / positions.len()];
    let coordinates = Vec::from_iter((0..shape.len() * positions.len()).map(coordinate));
    Ok(graph.constant(Tensor::new(&[shape.len(), positions.len()], &coordinates)?)?)
}
