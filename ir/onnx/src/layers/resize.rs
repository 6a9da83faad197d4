//! Resize, and Upsample, which came before it.

use wavefuse_ir::ops::{Alignment, Filter, Resizing, Rounding};
use wavefuse_ir::{Builder, Expr, NodeId};

use super::{axes_or_all, counted};
use crate::node::fixed;
use crate::{Node, Obstacle, Operator, Output};

pub const OPERATORS: &[Operator] = &[
    Operator::single(
        "Resize",
        "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|\
         align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a exclude_outside \
         extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
         nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
        resize,
    ),
    Operator::single("Upsample", "mode=nearest|linear scales", resize),
];

/// The greatest denominator of a fraction that a scale is taken to stand for.
const MAX_MEANT_DENOMINATOR: i64 = 1000;

/// A scale as a numerator and a denominator, and the extent that it leads to.
type Scaled = ([Expr; 2], Expr);

fn resize(graph: &mut Builder, node: &Node) -> Output {
    let (x, is_old) = (node.input(0)?, node.opset < 11 || node.op_type() == "Upsample");
    let axes = axes_or_all(graph, node, x, node.ints("axes")?)?;
    let sources = Vec::from_iter(axes.iter().map(|&axis| graph.ty(x).shape[axis].clone()));
    // An input that is left out may also be an empty tensor.
    let given = |position| node.optional(position).filter(|&input| !graph.ty(input).is_empty());
    let [crop, scales, sizes] = if is_old { [None, given(1), None] } else { [1, 2, 3].map(given) };
    let policy = node.string("keep_aspect_ratio_policy", "stretch")?;
    let scaled = match (scales, sizes, node.floats("scales")?) {
        (Some(scales), None, None) => by_scales(node.numbers(graph, scales)?, &sources)?,
        (None, None, Some(scales)) => by_scales(scales, &sources)?,
        (None, Some(sizes), None) => by_sizes(node.sizes(graph, sizes)?, &sources, policy)?,
        _ => return Err(Obstacle::new("it needs either scales or sizes")),
    };

    let rounding = match node.string("nearest_mode", if is_old { "floor" } else { "round_prefer_floor" })? {
        "floor" => Rounding::Down,
        "ceil" => Rounding::Up,
        "round_prefer_ceil" => Rounding::HalfUp,
        _ => Rounding::HalfDown,
    };
    let (mode, slope) = (node.string("mode", "nearest")?, node.float("cubic_coeff_a", -0.75)?);
    let (antialias, excludes_outside) =
        (node.flag("antialias", false)?, node.flag("exclude_outside", false)?);
    let alignments = alignments(graph, node, is_old, crop, axes.len())?;
    let resizing = |((axis, (scale, extent)), alignment): ((usize, Scaled), Alignment)| {
        let filter = match mode {
            "linear" => Filter::Linear,
            "cubic" => Filter::Cubic(slope),
            // Before opset 11 the rounding was not specified; this is what runtimes settled on.
            _ if is_old && scale[0].is_below(&scale[1]) => Filter::Nearest(Rounding::Up),
            _ => Filter::Nearest(rounding),
        };
        Resizing { axis, extent, scale, alignment, filter, antialias, excludes_outside }
    };
    let resizings = Vec::from_iter(axes.into_iter().zip(scaled).zip(alignments).map(resizing));
    Ok(graph.resize(x, &resizings)?)
}

fn alignments(
    graph: &mut Builder,
    node: &Node,
    is_old: bool,
    crop: Option<NodeId>,
    count: usize,
) -> Result<Vec<Alignment>, Obstacle> {
    let (default, fill) =
        (if is_old { "asymmetric" } else { "half_pixel" }, node.float("extrapolation_value", 0.0)?);
    let alignment = match node.string("coordinate_transformation_mode", default)? {
        "half_pixel" => Alignment::HalfPixel,
        "half_pixel_symmetric" => Alignment::Centered,
        "pytorch_half_pixel" => Alignment::HalfPixelOrFirst,
        "align_corners" => Alignment::Corners,
        "asymmetric" => Alignment::Asymmetric,
        "tf_half_pixel_for_nn" => Alignment::Shifted,
        _ => {
            let crop = crop.ok_or_else(|| Obstacle::new("`tf_crop_and_resize` needs the input `roi`"))?;
            let ends = counted("roi", node.numbers(graph, crop)?, 2 * count)?;
            return Ok((0..count)
                .map(|k| Alignment::Crop { start: ends[k], end: ends[count + k], fill })
                .collect());
        }
    };
    Ok(vec![alignment; count])
}

/// The fraction that a positive scale stands for. The f32 of a third is a little more than a third, and
/// taken exactly it would put each position just before the element that is meant.
fn fraction(scale: f64) -> Option<[i64; 2]> {
    let over = |down: i64| [(scale * down as f64).round() as i64, down];
    let value = |&[up, down]: &[i64; 2]| up as f64 / down as f64;
    let meant = (1..=MAX_MEANT_DENOMINATOR).map(over).find(|it| value(it) as f32 == scale as f32);
    let exact = || (0..48).map(|bits| over(1 << bits)).find(|it| value(it) == scale);
    meant.or_else(exact).filter(|&[up, _]| up > 0)
}

fn by_scales(scales: Vec<f64>, sources: &[Expr]) -> Result<Vec<Scaled>, Obstacle> {
    let scaled = |(scale, source): (f64, &Expr)| {
        let [up, down] = fraction(scale).ok_or_else(|| format!("a scale cannot be {scale}"))?;
        Ok(([up.into(), down.into()], source * up / down))
    };
    counted("scales", scales, sources.len())?.into_iter().zip(sources).map(scaled).collect()
}

fn by_sizes(sizes: Vec<Expr>, sources: &[Expr], policy: &str) -> Result<Vec<Scaled>, Obstacle> {
    let pairs = counted("sizes", sizes, sources.len())?.into_iter().zip(sources);
    if policy == "stretch" {
        return Ok(pairs.map(|(size, source)| ([size.clone(), source.clone()], size)).collect());
    }
    let scales = pairs.map(|(size, source)| Ok([fixed(&size)?, fixed(source)?]));
    let scales = scales.collect::<Result<Vec<_>, Obstacle>>()?;
    let sign = if policy == "not_larger" { 1.0 } else { -1.0 };
    let key = |[up, down]: &[i64; 2]| sign * *up as f64 / *down as f64;
    let [up, down] =
        scales.into_iter().min_by(|a, b| key(a).total_cmp(&key(b))).unwrap_or([1, 1]).map(Expr::from);
    Ok(sources
        .iter()
        .map(|source| ([up.clone(), down.clone()], (source * &up * 2 + &down) / (&down * 2)))
        .collect())
}
