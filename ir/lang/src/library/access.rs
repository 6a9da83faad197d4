//! Subscripts, ranges and fields.

use wavefuse_ir::ops::{Built, Subscript};
use wavefuse_ir::{Builder, DType, GraphError, NodeId};

use crate::value::{Outcome, fail};
use crate::{Value, number, report};

/// `value[subscripts]`. One subscript may be a tensor of indices.
pub fn index(builder: &mut Builder, value: &Value, subscripts: &[Value]) -> Result<Value, GraphError> {
    if let (Value::List(list), [position @ Value::Number(_)]) = (value, subscripts) {
        let (position, length) = (position.integer(builder)?, list.items.len() as i64);
        return match (-length..length).contains(&position) {
            true => Ok(list.items[position.rem_euclid(length) as usize].clone()),
            false => fail(format!("{} has no item {position}", value.describe(builder))),
        };
    }
    value.moved(builder, |builder, x| subscripted(builder, x, subscripts))
}

fn subscripted(builder: &mut Builder, x: NodeId, subscripts: &[Value]) -> Built {
    let holds_indices =
        |subscript: &Value| matches!(subscript, Value::Tensor(_) | Value::Untyped(_) | Value::List(_));
    let plain = subscripts.iter().map(|subscript| match subscript {
        // One past the last position, or one before the first, would count from the other end.
        Value::Subscript {
            subscript: Subscript::Range { start, end: Some(end), step },
            is_inclusive: true,
        } if end.as_constant() == Some(if *step > 0 { 0 } else { -1 }) => {
            Ok(Subscript::Range { start: start.clone(), end: None, step: *step })
        }
        Value::Subscript { subscript, .. } => Ok(subscript.clone()),
        Value::None => Ok(Subscript::NewAxis),
        _ if holds_indices(subscript) => Ok(Subscript::ALL),
        _ => subscript.position(builder).map(Subscript::At),
    });
    let plain = plain.collect::<Outcome<Vec<_>>>()?;
    let sliced = builder.slice(x, &plain)?;
    let Some(place) = subscripts.iter().position(holds_indices) else { return Ok(sliced) };

    if subscripts[place + 1..].iter().any(holds_indices) {
        return fail("only one subscript may be a tensor; see `take_along_axis`");
    }
    let keeps_axes = |subscript: &&Subscript| !matches!(subscript, Subscript::At(_));
    let (before, after) = (&plain[..place], &plain[place + 1..]);
    // NumPy moves the indices' axes to the front in this case, and PyTorch does not.
    if !before.is_sorted_by_key(|at| !keeps_axes(&at)) || !after.is_sorted_by_key(|at| keeps_axes(&at)) {
        return fail("a range between a position and a tensor of indices is ambiguous; subscript twice");
    }
    let axis = match before.contains(&Subscript::Rest) {
        true => -1 - after.iter().filter(keeps_axes).count() as i64,
        false => before.iter().filter(keeps_axes).count() as i64,
    };
    let indices = subscripts[place].tensor_like(builder, DType::I64)?;
    builder.gather(sliced, indices, axis)
}

/// `start..end;step`, where each part may be `None`.
pub fn range(builder: &mut Builder, [start, end, step]: [Value; 3], is_inclusive: bool) -> Outcome<Value> {
    let read = |part: &Value| (!matches!(part, Value::None)).then(|| part.position(builder)).transpose();
    let Some(step) = read(&step)?.map_or(Some(1), |step| step.as_constant()) else {
        return step.mismatch(builder, "a constant step");
    };
    let (start, mut end) = (read(&start)?, read(&end)?);
    if let Some(last) = end.take_if(|_| is_inclusive) {
        if last.as_constant().is_none() {
            builder.require(last.clone(), || format!("the end of `..={last}` may not be negative"))?;
        }
        end = Some(last + step.signum());
    }
    Ok(Value::Subscript { subscript: Subscript::Range { start, end, step }, is_inclusive })
}

pub(crate) fn field(builder: &mut Builder, value: &Value, name: &str) -> Outcome<Value> {
    if let Value::DType(dtype) = *value {
        let missing = || fail(format!("{dtype} has no `{name}`"));
        return number::type_constant(dtype, name).map_or_else(missing, |constant| Ok(constant.into()));
    }
    match name {
        "T" => value.moved(builder, transposed),
        "mT" => value.moved(builder, |builder, x| builder.transpose(x, -2, -1)),
        "shape" => super::call(builder, "shape", vec![(None, value.clone())]),
        "dtype" => value.tensor(builder).map(|x| Value::DType(builder.ty(x).dtype)),
        _ if super::names_and_aliases().any(|function| function == name) => {
            fail(format!("`{name}` is a function; call it as `.{name}()`"))
        }
        _ => fail(report::unknown("field", name, ["T", "mT", "shape", "dtype"])),
    }
}

pub(super) fn shape(builder: &Builder, x: NodeId) -> Outcome<Value> {
    Value::list(builder.shape(x).into_iter().map(Value::from).collect(), false)
}

/// Libraries disagree on what transposing more than two axes means, so that must be spelled out.
pub(super) fn transposed(builder: &mut Builder, x: NodeId) -> Built {
    match builder.ty(x).rank() {
        0 | 1 => Ok(x),
        2 => builder.transpose(x, 0, 1),
        _ => fail(format!(
            "{} is no matrix; `.mT` exchanges the last two axes, and `permute` any",
            builder.ty(x)
        )),
    }
}
