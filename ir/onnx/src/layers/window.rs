//! The attributes that convolutions and pools share.

use wavefuse_ir::ops::Window;
use wavefuse_ir::{Builder, Expr, NodeId};

use super::counted;
use crate::{Node, Obstacle};

/// A list of `count` integers, which are all `default` if it is absent.
pub fn list(node: &Node, name: &'static str, count: usize, default: i64) -> Result<Vec<i64>, Obstacle> {
    let values = node.ints(name)?.filter(|values| !values.is_empty());
    counted(name, values.unwrap_or_else(|| vec![default; count]), count)
}

/// Windows of these sizes, with the node's strides, dilations and pads.
pub fn explicit(node: &Node, sizes: Vec<Expr>) -> Result<Vec<Window>, Obstacle> {
    let rank = sizes.len();
    let (strides, dilations) = (list(node, "strides", rank, 1)?, list(node, "dilations", rank, 1)?);
    let pads = list(node, "pads", 2 * rank, 0)?;
    let window = |(k, size)| Window {
        stride: strides[k],
        dilation: dilations[k],
        padding: [pads[k], pads[rank + k]].map(Expr::from),
        ..Window::new(size)
    };
    Ok(sizes.into_iter().enumerate().map(window).collect())
}

/// The node's windows over `x`, whose sizes are those of `weight` or of the attribute.
pub fn windows(
    graph: &Builder,
    node: &Node,
    x: NodeId,
    weight: Option<NodeId>,
) -> Result<Vec<Window>, Obstacle> {
    let extents = graph.spatial_extents(node.op_type(), x)?;
    let sizes = match weight {
        Some(weight) if node.ints("kernel_shape")?.is_none() => {
            graph.spatial_extents(node.op_type(), weight)?
        }
        _ => node.required("kernel_shape", Node::ints)?.into_iter().map(Expr::from).collect(),
    };
    let mut windows = explicit(node, counted("kernel_shape", sizes, extents.len())?)?;
    let mode = node.string("auto_pad", "NOTSET")?;
    for (window, extent) in windows.iter_mut().zip(&extents) {
        match mode {
            "VALID" => window.split_padding(&0.into(), false),
            "SAME_UPPER" | "SAME_LOWER" => {
                window.split_padding(&window.same_padding(extent), mode == "SAME_LOWER")
            }
            _ => {}
        }
    }
    Ok(windows)
}

/// The attributes of a row of the table: those above, and `$more`.
macro_rules! window_attributes {
    ($more:literal) => {
        concat!("auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides ", $more)
    };
}
pub(super) use window_attributes;
