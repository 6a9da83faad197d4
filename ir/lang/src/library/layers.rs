//! The library's layers: convolution, pooling, resizing, the norms of vision models, and attention.

use wavefuse_ir::ops::{Alignment, Built, Filter, Pooling, Resizing, Rounding, Window};
use wavefuse_ir::{DType, Expr, NodeId};

use super::arguments::Arguments;
use super::table::{Builtin, affine, epsilon, method};
use crate::Value;
use crate::value::Outcome;

#[rustfmt::skip]
pub(super) const BUILTINS: &[Builtin] = &[
    ("conv", &["x", "weight", "bias?", "stride?", "padding?", "dilation?", "groups?"], |a| convolution(a, false)),
    ("conv_transpose", &["x", "weight", "bias?", "stride?", "padding?", "dilation?", "groups?", "output_padding?"],
        |a| convolution(a, true)),
    ("max_pool", &["x", "size", "stride?", "padding?", "dilation?", "ceil_mode?"], |a| pool(a, Pooling::Max)),
    ("avg_pool", &["x", "size", "stride?", "padding?", "dilation?", "ceil_mode?", "count_include_pad?"],
        |a| a.flag_or(6, true).and_then(|counts_padding| pool(a, Pooling::Mean { counts_padding }))),
    ("resize", &["x", "size", "mode?", "align_corners?", "antialias?"], resize),
    ("batch_norm", &["x", "mean", "variance", "weight?", "bias?", "eps?"],
        method!(a => x = a.tensor(0), mean = a.tensor_beside(1, x), variance = a.tensor_beside(2, x),
            both = weight_and_bias(a, 3, x), eps = epsilon(a, 5); batch_norm(x, [mean, variance], both, eps))),
    ("group_norm", &["x", "groups", "weight?", "bias?", "eps?"],
        method!(a => x = a.tensor(0), groups = a.dimension(1), both = weight_and_bias(a, 2, x), eps = epsilon(a, 4);
            group_norm(x, &groups, both, eps))),
    ("instance_norm", &["x", "weight?", "bias?", "eps?"],
        method!(a => x = a.tensor(0), groups = a.builder.channels("instance_norm", x), both = weight_and_bias(a, 1, x),
            eps = epsilon(a, 3); group_norm(x, &groups, both, eps))),
    ("einsum", &["equation", "operands*"], einsum),
    ("attention", &["query", "key", "value", "mask?", "causal?", "scale?", "softcap?"], attention),
    ("rotary", &["x", "cos", "sin", "interleaved?"],
        method!(a => x = a.tensor(0), cos = a.tensor_beside(1, x), sin = a.tensor_beside(2, x),
            is_interleaved = a.flag_or(3, false); rotary(x, [cos, sin], is_interleaved))),
];

fn weight_and_bias(a: &mut Arguments<'_>, position: usize, x: NodeId) -> Outcome<[Option<NodeId>; 2]> {
    Ok([affine(a, position, x)?, affine(a, position + 1, x)?])
}

/// An argument's value for each of `count` axes: it gives one for all or one for each, or is left out.
fn for_each_axis<'a>(a: &'a Arguments<'_>, position: usize, count: usize) -> Outcome<Vec<&'a Value>> {
    match a.values[position].items() {
        [Value::None] => Ok(Vec::new()),
        [all] => Ok(vec![all; count]),
        each if each.len() == count => Ok(each.iter().collect()),
        _ => a.values[position]
            .mismatch(a.builder, &format!("one number, or one for each of {count} spatial axes")),
    }
}

/// Sets the windows' strides, padding and dilations from the three arguments that start at `first`.
fn slide(a: &Arguments<'_>, first: usize, windows: &mut [Window], extents: Option<&[Expr]>) -> Outcome<()> {
    let count = windows.len();
    for (stride, window) in for_each_axis(a, first, count)?.into_iter().zip(&mut *windows) {
        window.stride = stride.integer(a.builder)?;
    }
    for (dilation, window) in for_each_axis(a, first + 2, count)?.into_iter().zip(&mut *windows) {
        window.dilation = dilation.integer(a.builder)?;
    }
    for (axis, (padding, window)) in for_each_axis(a, first + 1, count)?.into_iter().zip(windows).enumerate()
    {
        match (padding, extents) {
            (Value::Text(name), _) if &**name == "valid" => {}
            (Value::Text(name), Some(extents)) if &**name == "same" => {
                window.split_padding(&window.same_padding(&extents[axis]), false);
            }
            _ => window.padding = a.before_and_after(padding)?.into(),
        }
    }
    Ok(())
}

fn convolution(a: &mut Arguments<'_>, is_transposed: bool) -> Outcome<Value> {
    let x = a.tensor(0)?;
    let (weight, bias, groups) = (a.tensor_beside(1, x)?, affine(a, 2, x)?, a.integer_or(6, 1)?);
    let extents = a.builder.spatial_extents("conv", x)?;
    let mut windows = Vec::from_iter(a.builder.spatial_extents("conv", weight)?.into_iter().map(Window::new));
    if windows.len() != extents.len() {
        return Err(a.builder.refusal("conv", "a weight of the input's rank", &[x, weight]));
    }
    slide(a, 3, &mut windows, (!is_transposed).then_some(&extents))?;
    if !is_transposed {
        return a.builder.convolution([x, weight], bias, &windows, groups).map(Value::Tensor);
    }
    for (extra, window) in for_each_axis(a, 7, windows.len())?.into_iter().zip(&mut windows) {
        window.padding[1] = &window.padding[1] - extra.dimension(a.builder)?;
    }
    a.builder.transposed_convolution([x, weight], bias, &windows, groups).map(Value::Tensor)
}

fn pool(a: &mut Arguments<'_>, pooling: Pooling) -> Outcome<Value> {
    let (x, may_overhang) = (a.tensor(0)?, a.flag_or(5, false)?);
    let extents = a.builder.spatial_extents("max_pool and avg_pool", x)?;
    let window = |size: &Value| {
        let size = size.integer(a.builder)?;
        Ok(Window { stride: size, may_overhang, ..Window::new(size) })
    };
    let mut windows =
        for_each_axis(a, 1, extents.len())?.into_iter().map(window).collect::<Outcome<Vec<_>>>()?;
    slide(a, 2, &mut windows, Some(&extents))?;
    a.builder.pool(pooling, x, &windows).map(Value::Tensor)
}

/// PyTorch's `interpolate`, for the last axes.
fn resize(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (x, extents, aligns_corners, antialias) =
        (a.tensor(0)?, a.shape(1)?, a.flag_or(3, false)?, a.flag_or(4, false)?);
    let (filter, alignment) = match a.text_or(2, "nearest") {
        "nearest" => (Filter::Nearest(Rounding::Down), Alignment::Asymmetric),
        "nearest-exact" => (Filter::Nearest(Rounding::HalfUp), Alignment::HalfPixel),
        "linear" | "bilinear" | "trilinear" => (Filter::Linear, Alignment::HalfPixel),
        "cubic" | "bicubic" => (Filter::Cubic(if antialias { -0.5 } else { -0.75 }), Alignment::HalfPixel),
        _ => return a.values[2].mismatch(a.builder, r#""nearest", "nearest-exact", "linear" or "cubic""#),
    };
    let (alignment, shape) =
        (if aligns_corners { Alignment::Corners } else { alignment }, a.builder.shape(x));
    let first = a.builder.axis("resize", x, -(extents.len().max(1) as i64))?;
    let resizings = Vec::from_iter(extents.into_iter().zip(first..).map(|(extent, axis)| {
        let scale = [extent.clone(), shape[axis].clone()];
        Resizing { axis, extent, scale, alignment, filter, antialias, excludes_outside: antialias }
    }));
    a.builder.resize(x, &resizings).map(Value::Tensor)
}

fn einsum(a: &mut Arguments<'_>) -> Outcome<Value> {
    let Value::Text(equation) = &a.values[0] else {
        return a.values[0].mismatch(a.builder, r#"an equation, such as "ij,jk->ik""#);
    };
    let operands = Value::tensors(a.builder, a.values[1].tuple_items())?;
    a.builder.einsum(equation, &operands).map(Value::Tensor)
}

fn attention(a: &mut Arguments<'_>) -> Outcome<Value> {
    let query = a.tensor(0)?;
    let (key, value) = (a.tensor_beside(1, query)?, a.tensor_beside(2, query)?);
    let mut masks = Vec::new();
    if !matches!(a.values[3], Value::None) {
        // Numbers in a mask are added to the scores, and so take their type.
        let is_bool = Value::common_dtype(a.builder, &a.values[3..4]) == DType::Bool;
        let dtype = if is_bool { DType::Bool } else { a.builder.ty(query).dtype.widened() };
        masks.push(a.values[3].tensor_like(a.builder, dtype)?);
    }
    if a.flag_or(4, false)? {
        masks.push(causal_mask(a, query, key)?);
    }
    let (scale, cap) = (a.optional(5, Arguments::float)?, a.optional(6, Arguments::float)?);
    // As in ONNX, a cap of 0 is none.
    let cap = cap.filter(|&cap| cap != 0.0);
    if cap.is_some_and(|cap| cap < 0.0 || !(cap as f32).is_normal()) {
        return a.values[6].mismatch(a.builder, "a positive `softcap` in the range of f32, or 0 for none");
    }
    Ok(Value::Tensor(a.builder.attention([query, key, value], &masks, scale, cap)?.output))
}

/// The last query sees every key, as when the keys start with those of earlier tokens.
fn causal_mask(a: &mut Arguments<'_>, query: NodeId, key: NodeId) -> Built {
    let length = |x| Ok(a.builder.ty(x).shape[a.builder.axis("attention", x, -2)?].clone());
    let [queries, keys]: [Outcome<Expr>; 2] = [query, key].map(length);
    let shape = [queries?, keys?];
    a.builder.causal_mask(&shape, &(&shape[1] - &shape[0]))
}
