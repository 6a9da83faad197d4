//! Fourier transforms and their windows. They are worked out in f64, as matrix products.

use std::f64::consts::TAU;

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::{Built, Literal, Window};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::{along, broadcasting, part, shape_of};
use crate::{Node, Obstacle, Operator, Output};

/// A longer transform is made of shorter ones, if its length is fixed and has factors.
const MAX_DIRECT_LENGTH: i64 = 64;

pub const OPERATORS: &[Operator] = &[
    Operator::single("BlackmanWindow", "output_datatype periodic", |graph, node| {
        cosines(graph, node, &[0.42, -0.5, 0.08])
    }),
    Operator::single("DFT", "axis inverse onesided", discrete),
    Operator::single("HammingWindow", "alpha beta output_datatype periodic", hamming),
    Operator::single("HannWindow", "output_datatype periodic", |graph, node| {
        cosines(graph, node, &[0.5, -0.5])
    }),
    Operator::single("STFT", "onesided", short_time),
];

/// The cosine of so many `turns` over `unit`.
fn cosine(graph: &mut Builder, shape: &[Expr], unit: &Expr, turns: impl FnOnce(&[Expr]) -> Expr) -> Built {
    let turns = graph.iota(DType::F64, shape, |at| turns(at) % unit)?;
    graph.formula([turns], |[turns]| (turns * (TAU / turns.iota(DType::F64, |_| unit.maximum(1)))).cos())
}

fn hamming(graph: &mut Builder, node: &Node) -> Output {
    let alpha = if node.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    let beta = node.optional_float("beta")?.unwrap_or(1.0 - alpha);
    cosines(graph, node, &[node.optional_float("alpha")?.unwrap_or(alpha), -beta])
}

/// The window that has so much of each harmonic.
fn cosines(graph: &mut Builder, node: &Node, amplitudes: &[f64]) -> Output {
    let shape = [node.size(graph, node.input(0)?)?];
    let period = (&shape[0] - i64::from(!node.flag("periodic", true)?)).maximum(1);
    let mut window = graph.fill(Scalar::zero(DType::F64), &shape)?;
    for (harmonic, &amplitude) in (0..).zip(amplitudes) {
        let wave = cosine(graph, &shape, &period, |at| &at[0] * harmonic)?;
        window = graph.formula([window, wave], |[window, wave]| window + wave * amplitude)?;
    }
    Ok(graph.cast(window, node.dtype("output_datatype")?.unwrap_or(DType::F32))?)
}

/// The transform of `x: [.., length, 1 or 2]` as `[.., length, 2]`, with this `sign` in the exponent.
fn transform(graph: &mut Builder, x: NodeId, sign: i64) -> Built {
    let shape = graph.shape(x);
    let [outer @ .., length, parts] = &shape[..] else { unreachable!("it has two axes") };
    let (rows, quarters, result) =
        (element_count(outer), length * 4, [outer, &[length.clone(), 2.into()]].concat());
    let long = length.as_constant().filter(|&length| length > MAX_DIRECT_LENGTH);
    let Some(inner) = long.and_then(|length| (2..=length.isqrt()).rfind(|factor| length % factor == 0))
    else {
        // A quarter turn leads from a real part to an imaginary one.
        let matrix = cosine(graph, &[length * parts, length * 2], &quarters, |at| {
            &at[0] / parts * (&at[1] / 2) * (4 * sign) + (&at[0] % parts - &at[1] % 2) * length
        })?;
        let x = graph.reshape(x, &[rows, length * parts])?;
        let product = graph.matmul(x, matrix)?;
        return graph.reshape(product, &result);
    };
    // Cooley and Tukey: transform the columns of a matrix, turn each element, and transform its rows.
    let sides = [length / inner, inner.into()];
    let x = graph.reshape(x, &[rows, sides[1].clone(), sides[0].clone(), parts.clone()])?;
    let x = graph.transpose(x, 1, 2)?;
    let x = transform(graph, x, sign)?;
    let [cos, sin] = [0, 1].map(|lag| {
        cosine(graph, &[&sides[..], &[1.into()]].concat(), &quarters, |at| {
            &at[0] * &at[1] * (4 * sign) - length * lag
        })
    });
    let x = graph.rotary(x, [cos?, sin?], true)?;
    let x = graph.transpose(x, 1, 2)?;
    let x = transform(graph, x, sign)?;
    let x = graph.transpose(x, 1, 2)?;
    graph.reshape(x, &result)
}

/// A signal in f64, if its last axis holds a real or a complex number.
fn signal(graph: &mut Builder, node: &Node, x: NodeId) -> Output {
    match &graph.ty(x).shape[..] {
        [.., _, parts] if matches!(parts.as_constant(), Some(1 | 2)) => Ok(graph.cast(x, DType::F64)?),
        _ => Err(graph.refusal(node.op_type(), "a signal whose last axis has 1 or 2 parts", &[x]).into()),
    }
}

/// `x` with its last axis but one cut, or filled with zeros, to `length`.
fn with_length(graph: &mut Builder, x: NodeId, length: &Expr) -> Built {
    let axis = graph.ty(x).rank() - 2;
    let amounts = along(graph, x, axis, 0.into(), length - &graph.ty(x).shape[axis]);
    graph.pad(x, &amounts, &Literal::Integer(0))
}

fn discrete(graph: &mut Builder, node: &Node) -> Output {
    let (x, is_inverse, is_half) =
        (signal(graph, node, node.input(0)?)?, node.flag("inverse", false)?, node.flag("onesided", false)?);
    // The results that ONNX gives for it are further from the exact ones than its own tolerance allows.
    if is_inverse && !is_half && graph.ty(node.input(0)?).dtype != DType::F64 {
        return Err("`inverse` without `onesided` is supported only for f64; cast the signal first".into());
    }
    let axis = match node.optional(2) {
        Some(axis) => node.integer(graph, axis)?,
        None => node.int("axis", if node.opset < 20 { 1 } else { -2 })?,
    };
    let (position, last) = (graph.axis(node.op_type(), x, axis)?, graph.ty(x).rank() - 2);
    if position > last {
        return Err(Obstacle::new("the last axis holds the parts of a number, and cannot be transformed"));
    }
    let (extent, mut x) = (graph.ty(x).shape[position].clone(), graph.transpose(x, axis, -2)?);
    let length = match node.optional(1) {
        Some(length) => node.size(graph, length)?,
        None if is_inverse && is_half => extent * 2 - 2,
        None => extent,
    };
    if is_inverse && is_half {
        // Each frequency between the ends also stands for its mirror image.
        x = with_length(graph, x, &(&length / 2 + 1))?;
        let uses = |at: &[Expr]| at[last].minimum(&length - &at[last] * 2).minimum(1) + 1;
        x = graph.formula([x], |[x]| x * x.iota(DType::F64, uses))?;
    }
    x = with_length(graph, x, &length)?;
    x = transform(graph, x, if is_inverse { 1 } else { -1 })?;
    if is_inverse {
        x = graph.formula([x], |[x]| x / x.iota(DType::F64, |_| length.clone()))?;
    }
    if is_half {
        x = if is_inverse {
            part(graph, x, -1, [0.into(), 1.into()])
        } else {
            with_length(graph, x, &(length / 2 + 1))
        }?;
    }
    x = graph.transpose(x, axis, -2)?;
    Ok(graph.cast(x, graph.ty(node.input(0)?).dtype)?)
}

fn short_time(graph: &mut Builder, node: &Node) -> Output {
    let x = node.input(0)?;
    // PyTorch's exporter leaves out the axis of the parts.
    let x = if graph.ty(x).rank() == 2 { graph.unsqueeze(x, &[2])? } else { x };
    let (x, stride, weights) =
        (signal(graph, node, x)?, node.integer(graph, node.input(1)?)?, node.optional(2));
    let [batch, samples, parts] = shape_of(graph, node, x)?;
    let length = match node.optional(3) {
        Some(length) => node.size(graph, length)?,
        None => weights.map_or(samples, |weights| graph.ty(weights).elements()),
    };
    let (window, channels) = (Window { stride, ..Window::new(&length) }, graph.transpose(x, 1, 2)?);
    let count = graph.window_counts(node.op_type(), channels, std::slice::from_ref(&window))?.remove(0);
    let mut frames = graph.view(x, &[batch, count, length.clone(), parts], None, |at| {
        vec![at[0].clone(), window.position(&at[1], &at[2]), at[3].clone()]
    })?;
    if let Some(weights) = weights {
        let weights = graph.reshape(weights, &[length.clone(), 1.into()])?;
        frames = broadcasting(graph, node, [frames, weights], |[frames, weights]| {
            frames * weights.cast(DType::F64)
        })?;
    }
    let spectra = transform(graph, frames, -1)?;
    let spectra =
        with_length(graph, spectra, &if node.flag("onesided", true)? { length / 2 + 1 } else { length })?;
    Ok(graph.cast(spectra, graph.ty(node.input(0)?).dtype)?)
}
