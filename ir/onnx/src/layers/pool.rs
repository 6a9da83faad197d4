//! Pooling over windows and over whole images, and its inverse.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::ops::{Pooling, Reduction, SPATIAL, Window};
use wavefuse_ir::{Builder, DType, Expr, NodeId, Scalar};

use super::norm_order;
use super::window::{self, window_attributes};
use crate::{Node, Obstacle, Operator, Output, Outputs};

pub const OPERATORS: &[Operator] = &[
    Operator::single("AveragePool", window_attributes!("ceil_mode count_include_pad"), average).since(1),
    Operator::single("GlobalAveragePool", "", |graph, node| global(graph, node, Reduction::Mean)).since(1),
    Operator::single("GlobalLpPool", "p", global_norm).since(2),
    Operator::single("GlobalMaxPool", "", |graph, node| global(graph, node, Reduction::Max)).since(1),
    Operator::single("LpPool", window_attributes!("ceil_mode p"), norm).since(2),
    Operator::new("MaxPool", window_attributes!("ceil_mode storage_order"), max).since(1),
    Operator::single("MaxUnpool", "kernel_shape pads strides", unpool),
];

fn windows(graph: &Builder, node: &Node) -> Result<Vec<Window>, Obstacle> {
    let may_overhang = node.flag("ceil_mode", false)? && node.string("auto_pad", "NOTSET")? == "NOTSET";
    let windows = window::windows(graph, node, node.input(0)?, None)?;
    Ok(windows.into_iter().map(|window| Window { may_overhang, ..window }).collect())
}

fn pool(graph: &mut Builder, node: &Node, pooling: Pooling) -> Output {
    Ok(graph.pool(pooling, node.input(0)?, &windows(graph, node)?)?)
}

fn average(graph: &mut Builder, node: &Node) -> Output {
    let (counts_padding, windows) = (node.flag("count_include_pad", false)?, windows(graph, node)?);
    // ONNX's tests count what hangs over the padding here, and runtimes do not.
    if counts_padding && windows.iter().any(|window| window.may_overhang && window.dilation > 1) {
        let (name, x) = (node.op_type(), node.input(0)?);
        let inside = Vec::from_iter(windows.iter().map(|it| Window { may_overhang: false, ..it.clone() }));
        let counts = graph.window_counts(name, x, &windows)?;
        if graph.window_counts(name, x, &inside).ok() != Some(counts) {
            let cause =
                "`count_include_pad` has no agreed meaning where `ceil_mode` adds a window with `dilations`";
            return Err(cause.into());
        }
    }
    pool(graph, node, Pooling::Mean { counts_padding })
}

fn norm(graph: &mut Builder, node: &Node) -> Output {
    pool(graph, node, Pooling::Norm(norm_order(node)?))
}

fn max(graph: &mut Builder, node: &Node) -> Outputs {
    let (x, is_column_major) = (node.input(0)?, node.flag("storage_order", false)?);
    let mut outputs = vec![pool(graph, node, Pooling::Max)?];
    if node.wants(1) {
        let positions = graph.max_pool_positions(x, &windows(graph, node)?)?;
        outputs.push(if is_column_major {
            column_major(graph, positions, &graph.shape(x))?
        } else {
            positions
        });
    }
    Ok(outputs)
}

/// Row-major positions in `shape`, as they are with its spatial axes in reverse.
fn column_major(graph: &mut Builder, positions: NodeId, shape: &[Expr]) -> Output {
    let reversed = |items: &[Expr]| {
        Vec::from_iter(items[..SPATIAL].iter().chain(items[SPATIAL..].iter().rev()).cloned())
    };
    let table = graph.iota(DType::I64, shape, |at| flatten(&reversed(at), &reversed(shape)))?;
    let table = graph.reshape(table, &[element_count(shape)])?;
    Ok(graph.gather(table, positions, 0)?)
}

fn spatial_axes(graph: &Builder, node: &Node) -> Result<Vec<i64>, Obstacle> {
    Ok((SPATIAL as i64..).take(graph.spatial_extents(node.op_type(), node.input(0)?)?.len()).collect())
}

fn global(graph: &mut Builder, node: &Node, reduction: Reduction) -> Output {
    Ok(graph.reduce(reduction, node.input(0)?, &spatial_axes(graph, node)?, true)?)
}

fn global_norm(graph: &mut Builder, node: &Node) -> Output {
    let (axes, order) = (spatial_axes(graph, node)?, norm_order(node)?);
    Ok(graph.lp_norm(node.op_type(), node.input(0)?, order, &axes, true)?)
}

fn unpool(graph: &mut Builder, node: &Node) -> Output {
    let (x, positions) = (node.input(0)?, node.input(1)?);
    let (windows, mut shape) = (window::windows(graph, node, x, None)?, graph.shape(x));
    shape[SPATIAL..].iter_mut().zip(&windows).for_each(|(extent, window)| *extent = window.covered(extent));
    if let Some(given) = node.optional(2) {
        shape = node.sizes(graph, given)?;
    }
    let positions = node.conform(graph, positions, &graph.shape(x))?;
    let zeros = graph.fill(Scalar::zero(graph.ty(x).dtype), &shape)?;
    let zeros = graph.reshape(zeros, &[element_count(&shape)])?;
    let placed = graph.scatter([zeros, positions, x], 0, None)?;
    Ok(graph.reshape(placed, &shape)?)
}
