//! Reading an image at positions that a tensor holds, between its pixels.

use wavefuse_ir::index::{element_count, unflatten};
use wavefuse_ir::ops::{SPATIAL, Tracer, Window, cubic_weight};
use wavefuse_ir::{Builder, DType, Expr, NodeId, ReduceOp};

use super::{broadcasting, count, counted, item, shape_of, window};
use crate::operators::widened;
use crate::{Node, Operator, Output};

pub const OPERATORS: &[Operator] = &[
    Operator::single("AffineGrid", "align_corners", affine_grid),
    Operator::single("DeformConv", "dilations group kernel_shape offset_group pads strides", deformable),
    Operator::single(
        "GridSample",
        "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
        grid_sample,
    ),
];

/// What stands outside the image.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    /// The image, mirrored this far beyond the centres of its outer pixels.
    Mirror(f64),
}

/// `x: [batch, channels, spatial..]` at `positions: [batch, count]` along each spatial axis, as
/// `[batch, channels, count]`. So many `taps` along each axis make a value: 1, 2 or 4. One tap gives the type of
/// `x`, and more give that of the positions.
fn sample(graph: &mut Builder, x: NodeId, positions: &[NodeId], taps: i64, outside: Outside) -> Output {
    let (image, float) = (graph.shape(x), graph.ty(positions[0]).dtype);
    let (extents, window) = (&image[SPATIAL..], vec![Expr::from(taps); positions.len()]);
    let places = [graph.shape(positions[0]), vec![element_count(&window)]].concat();
    let shape = [&image[..SPATIAL], &places[1..]].concat();
    let pixels = graph.reshape(x, &[&image[..SPATIAL], &[element_count(extents)]].concat())?;
    let pixels = graph.view(pixels, &[&shape[..3], &[element_count(extents)]].concat(), None, |at| {
        vec![at[0].clone(), at[1].clone(), at[3].clone()]
    })?;

    let [mut index, mut weight] =
        [graph.iota(DType::I64, &places, |_| 0.into())?, graph.iota(float, &places, |_| 1.into())?];
    for (axis, (&position, extent)) in positions.iter().zip(extents).enumerate() {
        let position = graph.view(position, &places, None, |at| at[..2].to_vec())?;
        let tap = graph.formula([position], |[position]| match taps {
            1 => position.round(),
            _ => {
                position.floor() + position.iota(float, |at| &unflatten(&at[2], &window)[axis] + 1 - taps / 2)
            }
        })?;
        weight = graph.formula([weight, position, tap], |[weight, position, tap]| {
            let distance = (position - tap).abs();
            let weight = match taps {
                1 => weight,
                2 => weight * (1.0 - distance),
                _ => weight * cubic_weight(distance, -0.75),
            };
            let is_outside = tap.less(0.0) | number(tap, extent).less_equal(tap);
            if outside == Outside::Zeros { weight.unless(is_outside, 0.0) } else { weight }
        })?;
        index = graph.formula([index, tap], |[index, mut tap]| {
            if let Outside::Mirror(margin) = outside {
                let period = 2.0 * (number(tap, extent) - 1.0 + 2.0 * margin);
                let phase = (tap + margin).abs() % period;
                tap = phase.min(period - phase) - margin;
            }
            let extent = number(index, extent);
            index * extent + tap.cast(DType::I64).min(extent - 1.0).max(0.0)
        })?;
    }
    let (index, weight) = (graph.unsqueeze(index, &[1])?, graph.unsqueeze(weight, &[1])?);
    let (values, weight) = (graph.take_along_axis(pixels, index, 3)?, graph.broadcast(weight, &shape)?);
    Ok(graph.formula([values, weight], |[values, weight]| {
        let terms = if taps == 1 { values } else { values.cast(float) * weight };
        let combine = if taps == 1 { ReduceOp::Max } else { ReduceOp::Sum };
        terms.unless(weight.equal(0.0), 0.0).reduce(combine, &[3])
    })?)
}

/// An extent, in the type and shape of `like`.
fn number<'a>(like: Tracer<'a>, extent: &Expr) -> Tracer<'a> {
    like.iota(like.ty().dtype, |_| extent.clone())
}

fn grid_sample(graph: &mut Builder, node: &Node) -> Output {
    let (x, grid, aligns) = (node.input(0)?, node.input(1)?, node.flag("align_corners", false)?);
    let (extents, image, margin) =
        (graph.spatial_extents(node.op_type(), x)?, graph.shape(x), if aligns { 0.0 } else { 0.5 });
    let (places, rank) = (counted("the shape of the grid", graph.shape(grid), image.len())?, extents.len());
    let grid =
        node.conform(graph, grid, &[&image[..1], &places[1..=rank], &[(rank as i64).into()]].concat())?;
    let grid =
        graph.reshape(grid, &[image[0].clone(), element_count(&places[1..=rank]), (rank as i64).into()])?;
    let outside = match node.string("padding_mode", "zeros")? {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        _ => Outside::Mirror(margin),
    };
    let taps = match node.string("mode", "linear")? {
        "nearest" => 1,
        "linear" | "bilinear" => 2,
        _ => 4,
    };
    let dtype = graph.ty(x).dtype;
    let needs_f64 = dtype == DType::F64 || (dtype.is_integer() && dtype.bytes() >= 4 && taps > 1);
    let float = if needs_f64 { DType::F64 } else { graph.ty(grid).dtype.widened() };
    // The grid names the last axis first, and runs from -1 to 1.
    let position = |(axis, extent): (usize, &Expr)| {
        let along = item(graph, grid, 2, rank - 1 - axis)?;
        graph.formula([along], |[along]| {
            let along = along.cast(float);
            // Reflections repeat every 4. The remainder is exact, where a far position would lose whole pixels.
            let along = if matches!(outside, Outside::Mirror(_)) { along % 4.0 } else { along };
            let last = number(along, extent) - 1.0;
            let position = (along + 1.0) * 0.5 * (last + 2.0 * margin) - margin;
            let is_beyond = position.less(-margin) | (last + margin).less(position);
            if outside == Outside::Border {
                position.unless(is_beyond, position.max(0.0).min(last))
            } else {
                position
            }
        })
    };
    let positions = extents.iter().enumerate().map(position).collect::<Result<Vec<_>, _>>()?;
    let samples = sample(graph, x, &positions, taps, outside)?;
    let samples = graph.reshape(samples, &[&image[..SPATIAL], &places[1..=rank]].concat())?;
    // Blended integers are rounded, as weights that sum to nearly 1 would cut a plain area down by a level.
    let is_rounded = taps > 1 && dtype.is_integer();
    Ok(graph
        .formula([samples], |[samples]| if is_rounded { samples.round() } else { samples }.cast(dtype))?)
}

fn affine_grid(graph: &mut Builder, node: &Node) -> Output {
    let (matrix, aligns) = (node.input(0)?, node.flag("align_corners", false)?);
    let [batch, rank, _] = shape_of(graph, node, matrix)?;
    let (dtype, rank) = (graph.ty(matrix).dtype, rank.as_constant().unwrap_or(0) as usize);
    let extents = counted("size", node.sizes(graph, node.input(1)?)?, SPATIAL + rank)?.split_off(SPATIAL);
    let mut columns = Vec::new();
    for (axis, extent) in extents.iter().enumerate().rev() {
        let from_centre = graph.iota(dtype.widened(), &extents, |at| &at[axis] * 2 + 1 - extent)?;
        let span = if aligns { (extent - 1).maximum(1) } else { extent.clone() };
        columns.push(graph.formula([from_centre], |[x]| x / number(x, &span))?);
    }
    columns.push(graph.iota(dtype.widened(), &extents, |_| 1.into())?);
    let (points, matrix) = (graph.stack(&columns, -1)?, graph.cast(matrix, dtype.widened())?);
    let matrix = node.conform(graph, matrix, &[batch, (rank as i64).into(), (rank as i64 + 1).into()])?;
    let grid = graph.einsum("...j,nij->n...i", &[points, matrix])?;
    Ok(graph.cast(grid, dtype)?)
}

fn deformable(graph: &mut Builder, node: &Node) -> Output {
    let (x, weight) = (node.input(0)?, node.input(1)?);
    let (windows, image, dtype) =
        (window::windows(graph, node, x, Some(weight))?, graph.shape(x), graph.ty(x).dtype);
    let (counts, groups) = (
        graph.window_counts(node.op_type(), x, &windows)?,
        count(graph, "offset_group", node.int("offset_group", 1)?)?,
    );
    let sizes = Vec::from_iter(windows.iter().map(|window| window.size.clone()));
    // Each group of channels with offsets of its own is an item of the batch.
    let (items, elements, places) = (&image[0] * &groups, element_count(&sizes), element_count(&counts));
    let x = graph.reshape(x, &[&[items.clone(), &image[1] / groups], &image[SPATIAL..]].concat())?;
    let offsets = [items.clone(), elements.clone(), (windows.len() as i64).into(), places.clone()];
    let (offsets, flat) = (graph.reshape(node.input(2)?, &offsets)?, [items, &elements * &places]);
    let position = |(axis, window): (usize, &Window)| {
        let offsets = item(graph, offsets, 2, axis)?;
        let regular = |at: &[Expr]| {
            window.position(&unflatten(&at[2], &counts)[axis], &unflatten(&at[1], &sizes)[axis])
        };
        let positions =
            graph.formula([offsets], |[x]| x.widened() + x.iota(x.ty().dtype.widened(), regular))?;
        graph.reshape(positions, &flat)
    };
    let positions = windows.iter().enumerate().map(position).collect::<Result<Vec<_>, _>>()?;
    let mut samples = sample(graph, x, &positions, 2, Outside::Zeros)?;
    if let Some(mask) = node.optional(4) {
        let mask = graph.reshape(mask, &[flat[0].clone(), 1.into(), flat[1].clone()])?;
        samples = broadcasting(graph, node, [samples, mask], |[samples, mask]| samples * mask.widened())?;
    }
    // With the elements of each window as channels, what is left is a convolution of size 1.
    let samples = graph.reshape(samples, &[image[0].clone(), &image[1] * elements, places])?;
    let filters = graph.channels(node.op_type(), weight).map(|_| graph.shape(weight))?;
    let weight = widened(graph, weight)?;
    let weight = graph.reshape(weight, &[filters[0].clone(), element_count(&filters[1..]), 1.into()])?;
    let sums =
        graph.convolution([samples, weight], node.optional(3), &[Window::new(1)], node.int("group", 1)?)?;
    let sums = graph.cast(sums, dtype)?;
    Ok(graph.reshape(sums, &[&image[..1], &filters[..1], &counts].concat())?)
}
