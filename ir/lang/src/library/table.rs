//! The library's functions other than the element-wise ones: their parameters, defaults and other names.

use wavefuse_ir::ops::{Border, Built, Function, Literal, Reduction, Subscript};
use wavefuse_ir::{Builder, DType, Expr, NodeId, ReduceOp};

use super::arguments::Arguments;
use super::{access, elementwise};
use crate::Value;
use crate::value::{Outcome, fail};

const DEFAULT_EPSILON: f64 = 1e-5;
/// The most parts into which a tensor may be split.
const MAX_PARTS: i64 = 1 << 16;

/// Other libraries' names for a function, and ours.
#[rustfmt::skip]
pub(super) const ALIASES: &[(&str, &str)] = &[
    ("sub", "subtract"), ("mul", "multiply"), ("div", "divide"), ("neg", "negative"), ("fmod", "rem"),
    ("mod", "modulo"), ("remainder", "modulo"), ("power", "pow"), ("powf", "pow"), ("powi", "pow"),
    ("recip", "reciprocal"), ("clip", "clamp"), ("ln", "log"), ("ln_1p", "log1p"), ("exp_m1", "expm1"),
    ("arcsin", "asin"), ("arccos", "acos"), ("arctan", "atan"), ("arctan2", "atan2"), ("swish", "silu"),
    ("isnan", "is_nan"), ("isinf", "is_inf"), ("isfinite", "is_finite"), ("not", "invert"), ("where", "select"),
    ("eq", "equal"), ("ne", "not_equal"), ("lt", "less"), ("le", "less_equal"), ("gt", "greater"),
    ("ge", "greater_equal"), ("prod", "product"), ("amin", "min"), ("amax", "max"), ("var", "variance"),
    ("layernorm", "layer_norm"), ("rmsnorm", "rms_norm"), ("astype", "cast"), ("to", "cast"),
    ("view", "reshape"), ("t", "transpose"), ("swapaxes", "transpose"), ("expand_dims", "unsqueeze"),
    ("broadcast_to", "broadcast"), ("expand", "broadcast"), ("reverse", "flip"), ("cat", "concat"),
    ("concatenate", "concat"), ("chunk", "split"), ("take", "gather"), ("arange", "iota"), ("array", "tensor"),
    ("dim", "shape"), ("size", "shape"), ("conv1d", "conv"), ("conv2d", "conv"), ("conv3d", "conv"),
    ("conv_transpose1d", "conv_transpose"), ("conv_transpose2d", "conv_transpose"), ("max_pool1d", "max_pool"),
    ("max_pool2d", "max_pool"), ("avg_pool1d", "avg_pool"), ("avg_pool2d", "avg_pool"), ("interpolate", "resize"),
    ("top_k", "topk"), ("rope", "rotary"), ("mul_add", "fma"),
];

/// The names of the parameters that have the type of a function's result, as indices, masks and options do not.
#[rustfmt::skip]
pub(super) const OPERANDS: &[&str] = &[
    "x", "y", "z", "low", "high", "yes", "no", "parts", "operands", "value", "values", "updates", "weight", "bias", "mean",
    "variance", "query", "key", "cos", "sin",
];

/// The functions that only move elements, and so give the same in every type.
#[rustfmt::skip]
pub(super) const MOVEMENTS: &[&str] = &[
    "reshape", "flatten", "transpose", "permute", "squeeze", "unsqueeze", "broadcast", "flip", "pad", "concat", "stack",
    "split", "tril", "triu", "gather", "take_along_axis", "tensor", "full", "select",
];

pub(super) const REDUCTIONS: &[Reduction] = &[
    Reduction::Sum,
    Reduction::Product,
    Reduction::Min,
    Reduction::Max,
    Reduction::Mean,
    Reduction::Variance { correction: 0 },
    Reduction::Deviation { correction: 0 },
    Reduction::Any,
    Reduction::All,
    Reduction::LogSumExp,
    Reduction::ArgMax,
    Reduction::ArgMin,
];

/// A name, parameters as [`super::bind`] reads them, and the function.
pub(super) type Builtin = (&'static str, &'static [&'static str], fn(&mut Arguments<'_>) -> Outcome<Value>);

/// A function that reads its arguments, and then calls a method of the builder on them.
macro_rules! method {
    ($call:ident => $($name:ident = $read:expr),*; $method:ident($($argument:expr),*)) => {
        |$call| {
            $(let $name = $read?;)*
            $call.builder.$method($($argument),*).map(Value::Tensor)
        }
    };
}
pub(super) use method;

#[rustfmt::skip]
pub(super) const BUILTINS: &[Builtin] = &[
    ("clamp", &["x", "low?", "high?"], clamp),
    ("cast", &["x", "dtype"], cast),
    ("matmul", &["x", "y"], method!(a => pair = Value::tensors(a.builder, &a.values); matmul(pair[0], pair[1]))),
    ("softmax", &["x", "axis?"], method!(a => x = a.tensor(0), axes = a.axes_or_last(1); softmax(x, &axes))),
    ("log_softmax", &["x", "axis?"],
        method!(a => x = a.tensor(0), axes = a.axes_or_last(1); log_softmax(x, &axes))),
    ("layer_norm", &["x", "weight?", "bias?", "eps?", "axis?"],
        method!(a => x = a.tensor(0), weight = affine(a, 1, x), bias = affine(a, 2, x), eps = epsilon(a, 3),
            axes = a.axes_or_last(4); layer_norm(x, [weight, bias], &axes, eps))),
    ("rms_norm", &["x", "weight?", "eps?", "axis?"],
        method!(a => x = a.tensor(0), weight = affine(a, 1, x), eps = epsilon(a, 2), axes = a.axes_or_last(3);
            rms_norm(x, [weight, None], &axes, eps))),

    ("reshape", &["x", "shape*"], method!(a => x = a.tensor(0), shape = a.shape(1); reshape(x, &shape))),
    ("flatten", &["x", "start?", "end?"], flatten),
    ("transpose", &["x", "axis?*"], transpose),
    ("permute", &["x", "axis*"], method!(a => x = a.tensor(0), axes = a.integers(1); permute(x, &axes))),
    ("squeeze", &["x", "axis*"], method!(a => x = a.tensor(0), axes = a.integers(1); squeeze(x, &axes))),
    ("unsqueeze", &["x", "axis*"], method!(a => x = a.tensor(0), axes = a.integers(1); unsqueeze(x, &axes))),
    ("broadcast", &["x", "shape*"], method!(a => x = a.tensor(0), shape = a.shape(1); broadcast(x, &shape))),
    ("flip", &["x", "axis?*"], method!(a => x = a.tensor(0), axes = a.axes_or_all(1, x); flip(x, &axes))),
    ("pad", &["x", "amounts", "value?", "axis?", "mode?"], pad),
    ("concat", &["parts", "axis?"],
        method!(a => parts = a.tensors(0), axis = a.integer_or(1, 0); concat(&parts, axis))),
    ("stack", &["parts", "axis?"],
        method!(a => parts = a.tensors(0), axis = a.integer_or(1, 0); stack(&parts, axis))),
    ("split", &["x", "parts", "axis?"], split),
    ("tril", &["x", "diagonal?"], |a| triangle(a, Function::LessEqual)),
    ("triu", &["x", "diagonal?"], |a| triangle(a, Function::GreaterEqual)),
    ("step_by", &["range", "step"], step_by),

    ("gather", &["x", "indices", "axis?"],
        method!(a => x = a.tensor(0), indices = a.tensor(1), axis = a.integer_or(2, 0); gather(x, indices, axis))),
    ("take_along_axis", &["x", "indices", "axis"],
        method!(a => x = a.tensor(0), indices = a.tensor(1), axis = a.integer(2); take_along_axis(x, indices, axis))),
    ("scatter", &["x", "indices", "updates", "axis?", "combine?"],
        method!(a => all = scattered(a), axis = a.integer_or(3, 0), op = combiner(a); scatter(all, axis, op))),
    ("scatter_add", &["x", "indices", "updates", "axis?"],
        method!(a => all = scattered(a), axis = a.integer_or(3, 0); scatter(all, axis, Some(ReduceOp::Sum)))),
    ("scatter_along_axis", &["x", "indices", "updates", "axis", "combine?"],
        method!(a => all = scattered(a), axis = a.integer(3), op = combiner(a); scatter_along_axis(all, axis, op))),

    ("tensor", &["values", "dtype?"], |a| typed(a, a.values[0].clone(), 1).map(Value::Tensor)),
    ("iota", &["start", "end?", "step?", "dtype?"], iota),
    ("full", &["shape", "value", "dtype?"],
        method!(a => shape = a.shape(0), value = typed(a, a.values[1].clone(), 2); broadcast(value, &shape))),
    ("zeros", &["shape*", "dtype?"], |a| a.shape(0).and_then(|shape| uniform(a, 0.0, &shape, None))),
    ("ones", &["shape*", "dtype?"], |a| a.shape(0).and_then(|shape| uniform(a, 1.0, &shape, None))),
    ("zeros_like", &["x", "dtype?"], |a| uniform_like(a, 0.0)),
    ("ones_like", &["x", "dtype?"], |a| uniform_like(a, 1.0)),
    ("shape", &["x", "axis?"], shape),
    ("len", &["x"], length),
];

pub(super) fn reduce(a: &mut Arguments<'_>, mut reduction: Reduction) -> Outcome<Value> {
    if let Reduction::Variance { correction } | Reduction::Deviation { correction } = &mut reduction {
        *correction = a.integer_or(3, 0)?;
    }
    let x = if matches!(reduction, Reduction::Sum | Reduction::Product) { terms(a)? } else { a.tensor(0)? };
    let (axes, keep_axes) = (a.axes_or_all(1, x)?, a.flag_or(2, false)?);
    a.builder.reduce(reduction, x, &axes, keep_axes).map(Value::Tensor)
}

/// The first argument of a sum or product. As in NumPy, bools and integers of 8 and 16 bits are taken to 64.
pub(super) fn terms(a: &mut Arguments<'_>) -> Built {
    let x = a.tensor(0)?;
    match a.builder.ty(x).dtype {
        DType::Bool | DType::I8 | DType::I16 => a.builder.cast(x, DType::I64),
        DType::U8 | DType::U16 => a.builder.cast(x, DType::U64),
        _ => Ok(x),
    }
}

fn clamp(a: &mut Arguments<'_>) -> Outcome<Value> {
    match &a.values[..] {
        [x, Value::None, high] => elementwise(a.builder, Function::Minimum, &[x.clone(), high.clone()]),
        [_, _, Value::None] => elementwise(a.builder, Function::Maximum, &a.values[..2]),
        all => elementwise(a.builder, Function::Clamp, all),
    }
}

fn cast(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (dtype, value) = (a.dtype(1)?, &a.values[0]);
    let natural = Value::common_dtype(a.builder, &a.values[..1]);
    // A number must not be rounded or wrapped to its default type on the way.
    let (start, fallback) = match (value.literal(), natural) {
        _ if value.has_type() => (natural, natural),
        (Some(literal), DType::I64) if dtype != DType::Bool => {
            return a.builder.literal(literal, dtype).map(Value::Tensor);
        }
        // What is worked out in each run goes by way of f64 only if it must, as devices are slow at that.
        (None, DType::F32) if dtype.is_float() && !matches!(value, Value::List(_)) => (dtype, DType::F64),
        (_, DType::F32) => (DType::F64, DType::F64),
        _ => (natural, dtype),
    };
    let x = match value.tensor_like(a.builder, start) {
        Ok(x) => x,
        Err(_) => value.tensor_like(a.builder, fallback)?,
    };
    a.builder.cast(x, dtype).map(Value::Tensor)
}

/// A norm's weight or bias. A number in its place is most likely the epsilon.
pub(super) fn affine(a: &mut Arguments<'_>, position: usize, x: NodeId) -> Outcome<Option<NodeId>> {
    match &a.values[position] {
        Value::None => Ok(None),
        number @ Value::Number(_) => {
            number.mismatch(a.builder, "a tensor (the epsilon is given as `eps = 1e-5`)")
        }
        _ => a.tensor_beside(position, x).map(Some),
    }
}

pub(super) fn epsilon(a: &mut Arguments<'_>, position: usize) -> Outcome<f64> {
    Ok(a.optional(position, Arguments::float)?.unwrap_or(DEFAULT_EPSILON))
}

fn flatten(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (x, start, end) = (a.tensor(0)?, a.integer_or(1, 0)?, a.integer_or(2, -1)?);
    let x = if a.builder.ty(x).rank() == 0 { a.builder.unsqueeze(x, &[0])? } else { x };
    let (start, end) = (a.builder.axis("flatten", x, start)?, a.builder.axis("flatten", x, end)?);
    if start > end {
        return fail(format!("`flatten` cannot run from axis {start} back to axis {end}"));
    }
    let shape = a.builder.shape(x);
    let merged = wavefuse_ir::index::element_count(&shape[start..=end]);
    a.builder.reshape(x, &[&shape[..start], &[merged], &shape[end + 1..]].concat()).map(Value::Tensor)
}

fn transpose(a: &mut Arguments<'_>) -> Outcome<Value> {
    let x = a.tensor(0)?;
    let is_permutation = matches!(&a.values[1], Value::List(list) if !list.is_tuple);
    match a.optional(1, Arguments::integers)?.as_deref() {
        None => access::transposed(a.builder, x),
        Some(&[first, second]) if !is_permutation => a.builder.transpose(x, first, second),
        Some(axes) => a.builder.permute(x, axes),
    }
    .map(Value::Tensor)
}

fn pad(a: &mut Arguments<'_>) -> Outcome<Value> {
    let x = a.tensor(0)?;
    let (rank, dtype) = (a.builder.ty(x).rank(), a.builder.ty(x).dtype);
    let fill = if matches!(a.values[2], Value::None) { Literal::Integer(0) } else { a.constant(2, dtype)? };
    let axis = a.optional(3, Arguments::integer)?.map(|axis| a.builder.axis("pad", x, axis)).transpose()?;
    let pair = |amounts: &Value| a.before_and_after(amounts);
    let mut amounts = vec![(Expr::from(0), Expr::from(0)); rank];
    match (&a.values[1], axis) {
        (given, Some(axis)) => amounts[axis] = pair(given)?,
        (Value::List(list), None) if list.items.iter().all(|item| matches!(item, Value::List(_))) => {
            amounts = list.items.iter().map(pair).collect::<Outcome<_>>()?;
        }
        // NumPy would put one pair around every axis, and PyTorch around the last.
        (given @ Value::List(_), None) if rank != 1 => {
            return given
                .mismatch(a.builder, "a `(before, after)` for each axis, or one pair and `axis = ..`");
        }
        (given, None) => amounts.fill(pair(given)?),
    }
    let mode = a.text_or(4, "constant");
    match Border::named(mode) {
        None if mode == "constant" => a.builder.pad(x, &amounts, &fill),
        None => a.values[4].mismatch(a.builder, r#""constant", "edge", "reflect" or "wrap""#),
        Some(border) if matches!(a.values[2], Value::None) => a.builder.extend(x, &amounts, border),
        Some(_) => fail(format!("`pad` takes no value in the mode {mode:?}")),
    }
    .map(Value::Tensor)
}

fn split(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (x, parts, axis) = (a.tensor(0)?, a.integer(1)?, a.integer_or(2, 0)?);
    if !(1..=MAX_PARTS).contains(&parts) {
        return fail(format!("`split` makes 1 to {MAX_PARTS} parts, not {parts}"));
    }
    let extent = a.builder.shape(x).swap_remove(a.builder.axis("split", x, axis)?);
    a.builder
        .require(-(&extent % parts), || format!("an axis of {extent} must split into {parts} equal parts"))?;
    let length = extent / parts;
    let part = |part: i64| {
        let range =
            Subscript::Range { start: Some(&length * part), end: Some(&length * (part + 1)), step: 1 };
        a.builder.slice_axis(x, axis, range).map(Value::Tensor)
    };
    Value::list((0..parts).map(part).collect::<Outcome<_>>()?, true)
}

/// Zeroes the elements whose column less their row fails `keeps` against the diagonal.
fn triangle(a: &mut Arguments<'_>, keeps: Function) -> Outcome<Value> {
    let x = a.tensor(0)?;
    let diagonal = a.optional(1, Arguments::dimension)?.unwrap_or(0.into());
    let (shape, row) = (a.builder.shape(x), a.builder.axis("tril and triu", x, -2)?);
    let offset = a.builder.iota(DType::I64, &shape[row..], |at| &at[1] - &at[0] - diagonal)?;
    let zero = || Value::from(Literal::Integer(0));
    let is_kept = elementwise(a.builder, keeps, &[Value::Tensor(offset), zero()])?;
    elementwise(a.builder, Function::Select, &[is_kept, Value::Tensor(x), zero()])
}

fn step_by(a: &mut Arguments<'_>) -> Outcome<Value> {
    match (a.integer(1)?, a.values[0].clone()) {
        (
            step @ 1..,
            Value::Subscript { subscript: Subscript::Range { start, end, step: 1 }, is_inclusive },
        ) => Ok(Value::Subscript { subscript: Subscript::Range { start, end, step }, is_inclusive }),
        _ => fail("`step_by` takes a range and a positive step"),
    }
}

fn scattered(a: &mut Arguments<'_>) -> Outcome<[NodeId; 3]> {
    let x = if a.values[2].has_type() {
        let updates = a.tensor(2)?;
        a.tensor_beside(0, updates)?
    } else {
        a.tensor(0)?
    };
    Ok([x, a.tensor(1)?, a.tensor_beside(2, x)?])
}

fn combiner(a: &mut Arguments<'_>) -> Outcome<Option<ReduceOp>> {
    Ok(Some(match a.text_or(4, "replace") {
        "replace" => return Ok(None),
        "add" | "sum" => ReduceOp::Sum,
        "multiply" | "mul" => ReduceOp::Product,
        "min" => ReduceOp::Min,
        "max" => ReduceOp::Max,
        _ => return a.values[4].mismatch(a.builder, r#""replace", "add", "multiply", "min" or "max""#),
    }))
}

/// `value` as a tensor, of the type in the argument at `position` if there is one.
fn typed(a: &mut Arguments<'_>, value: Value, position: usize) -> Built {
    let Some(dtype) = a.optional(position, Arguments::dtype)? else { return value.tensor(a.builder) };
    let tensor = value.tensor_like(a.builder, dtype)?;
    a.builder.cast(tensor, dtype)
}

/// One number everywhere. With no type in the second argument and no `default`, it has none yet.
fn uniform(a: &mut Arguments<'_>, value: f64, shape: &[Expr], default: Option<DType>) -> Outcome<Value> {
    let number = match a.optional(1, Arguments::dtype)?.or(default) {
        Some(dtype) => Value::Tensor(a.builder.literal(&Literal::Float(value), dtype)?),
        None => Literal::Float(value).into(),
    };
    number.moved(a.builder, |builder, number| builder.broadcast(number, shape))
}

fn uniform_like(a: &mut Arguments<'_>, value: f64) -> Outcome<Value> {
    let x = a.tensor(0)?;
    let ty = a.builder.ty(x).clone();
    uniform(a, value, &ty.shape, Some(ty.dtype))
}

fn iota(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (first, step) = (a.dimension(0)?, a.integer_or(2, 1)?);
    let (start, end) =
        a.optional(1, Arguments::dimension)?.map_or((0.into(), first.clone()), |end| (first, end));
    let dtype = a.optional(3, Arguments::dtype)?.unwrap_or(DType::I64);
    let shape = [count(a.builder, &start, &end, step)?];
    a.builder.iota(dtype, &shape, |at| start + &at[0] * step).map(Value::Tensor)
}

/// How many steps from `start` stay before `end`.
fn count(builder: &mut Builder, start: &Expr, end: &Expr, step: i64) -> Outcome<Expr> {
    if step == 0 {
        return fail("a step cannot be 0");
    }
    let distance = (end - start) * step.signum();
    if distance.high() <= 0 {
        return Ok(0.into());
    }
    builder.require(distance.clone(), || format!("the range from {start} to {end} may not run backwards"))?;
    Ok(distance.div_ceil(step.abs()))
}

fn shape(a: &mut Arguments<'_>) -> Outcome<Value> {
    let x = a.tensor(0)?;
    match a.optional(1, Arguments::integer)? {
        Some(axis) => Ok(a.builder.shape(x).swap_remove(a.builder.axis("shape", x, axis)?).into()),
        None => access::shape(a.builder, x),
    }
}

fn length(a: &mut Arguments<'_>) -> Outcome<Value> {
    if let Value::List(list) = &a.values[0] {
        return Ok(Literal::Integer(list.items.len() as i128).into());
    }
    a.values.push(Literal::Integer(0).into());
    shape(a)
}
