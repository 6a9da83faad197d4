//! Tensors that come from attributes and shapes, not from other tensors' elements.

use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, Expr, GraphError, Op, Scalar, Tensor};

use super::{Operator, Output, with_number};
use crate::Node;

/// The ends of a range lie no further apart, so that counting its steps cannot overflow.
const MAX_DISTANCE: usize = 1 << 61;

pub const OPERATORS: &[Operator] = &[
    Operator::single(
        "Constant",
        "value sparse_value value_int value_ints value_float value_floats",
        constant,
    ),
    Operator::single("ConstantOfShape", "value", constant_of_shape),
    Operator::single("EyeLike", "dtype k", eye_like),
    Operator::single("Range", "stash_type", range),
    Operator::single("Shape", "start end", shape),
    Operator::single("Size", "", |graph, node| {
        let count = graph.ty(node.input(0)?).elements();
        Ok(graph.iota(DType::I64, &[], |_| count)?)
    }),
];

fn constant(graph: &mut Builder, node: &Node) -> Output {
    let tensor = if let Some(constant) = node.tensor(graph, "value")? {
        return Ok(constant);
    } else if let Some(value) = node.optional_int("value_int")? {
        Tensor::new(&[], &[value])?
    } else if let Some(values) = node.ints("value_ints")? {
        Tensor::new(&[values.len()], &values)?
    } else if let Some(value) = node.optional_float("value_float")? {
        Tensor::new(&[], &[value as f32])?
    } else if let Some(values) = node.floats("value_floats")? {
        Tensor::new(&[values.len()], &values)?.cast(DType::F32)?
    } else {
        return Ok(node.sparse_tensor(graph, "sparse_value")?.ok_or("it needs a value")?);
    };
    Ok(graph.constant(tensor)?)
}

fn constant_of_shape(graph: &mut Builder, node: &Node) -> Output {
    let value = match node.tensor(graph, "value")?.map(|value| graph.node(value)) {
        Some(wavefuse_ir::Node { op: Op::Fill(value), ty }) if !ty.is_empty() => *value,
        Some(_) => return Err("its value must be one element".into()),
        None => Scalar::zero(DType::F32),
    };
    Ok(graph.fill(value, &node.sizes(graph, node.input(0)?)?)?)
}

fn eye_like(graph: &mut Builder, node: &Node) -> Output {
    let (x, diagonal) = (node.input(0)?, node.int("k", 0)?);
    if graph.ty(x).rank() != 2 {
        return Err(graph.refusal("EyeLike", "a matrix", &[x]).into());
    }
    let offset = graph.iota(DType::I64, &graph.shape(x), |index| &index[1] - &index[0])?;
    let is_one = with_number(graph, Function::Equal, offset, diagonal as f64)?;
    Ok(graph.cast(is_one, node.dtype("dtype")?.unwrap_or(graph.ty(x).dtype))?)
}

fn range(graph: &mut Builder, node: &Node) -> Output {
    let [start, limit, step] = [node.input(0)?, node.input(1)?, node.input(2)?];
    let dtype = graph.ty(start).dtype;
    let stash = node.dtype("stash_type")?.unwrap_or(DType::F32);
    if node.numbers(graph, step)? == [0.0] {
        return Err("its step cannot be 0".into());
    }
    let whole = (node.size(graph, start), node.size(graph, limit), node.integer(graph, step));
    if let (Ok(start), Ok(limit), Ok(step)) = &whole {
        let distance = ((limit - start) * step.signum()).maximum(0);
        GraphError::limit("the distance between its ends", distance.low() as usize, MAX_DISTANCE)?;
        let count = distance.div_ceil(step.saturating_abs().min(MAX_DISTANCE as i64));
        return Ok(graph.iota(dtype, &[count], |index| &index[0] * *step + start)?);
    }
    if !dtype.is_float() {
        let mut obstacles = crate::Obstacle::default();
        _ = (obstacles.note(whole.0), obstacles.note(whole.1), obstacles.note(whole.2));
        return Err(obstacles);
    }
    let numbers = [node.numbers(graph, start)?, node.numbers(graph, limit)?, node.numbers(graph, step)?];
    let [start, limit, step] = numbers.concat()[..] else { return Err("it needs three numbers".into()) };
    let count = Expr::from(((limit - start) / step).ceil().max(0.0) as i64);
    let working = if dtype.bytes() == 2 { stash } else { DType::F64 };
    let positions = graph.iota(working, &[count], |index| index[0].clone())?;
    Ok(graph.formula([positions], |[position]| (position * step + start).cast(dtype))?)
}

fn shape(graph: &mut Builder, node: &Node) -> Output {
    let extents = graph.shape(node.input(0)?);
    let rank = extents.len() as i64;
    let [start, end] = [node.int("start", 0)?, node.int("end", rank)?]
        .map(|bound| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize);
    let extents = &extents[start..end.max(start)];
    if let Some(fixed) = extents.iter().map(Expr::as_constant).collect::<Option<Vec<_>>>() {
        return Ok(graph.constant(Tensor::new(&[fixed.len()], &fixed)?)?);
    }
    node.note_extents(extents);
    let parts = extents.iter().map(|extent| graph.iota(DType::I64, &[1.into()], |_| extent.clone()));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    Ok(graph.concat(&parts, 0)?)
}
