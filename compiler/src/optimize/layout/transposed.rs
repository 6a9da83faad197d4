//! Finds the transposed convolutions whose windows overlap. The operator library writes one as a GEMM, which gives the
//! window of each element of the image, and a fold (col2im), which adds those up along one axis after another.

use wavefuse_ir::index::{Atom, element_count};
use wavefuse_ir::ops::{SPATIAL, Window};
use wavefuse_ir::{Builder, Expr, Graph, Node, NodeId, Op, ReduceOp};

use super::regions::varies_along;
use crate::formula::sharing::sample;

#[derive(Clone)]
pub struct TransposedConvolution {
    /// As `[items, groups, filters in a group * window, channels in a group]`, and the same for all items.
    pub weights: NodeId,
    /// With the elements of `[items, channels, counts..]`.
    pub image: NodeId,
    /// The extents of the image, each of whose places has a window.
    pub counts: Vec<Expr>,
    pub windows: Vec<Window>,
}

impl TransposedConvolution {
    /// The one of which a node is the result. Its windows are guessed, and then proved by building their fold anew.
    pub fn of(graph: &Graph, result: NodeId) -> Option<Self> {
        let shape = &graph[result].ty.shape;
        let (mut columns, mut windows) = (result, Vec::new());
        for axis in 0..shape.len().checked_sub(SPATIAL)? {
            let Op::Reduce { op: ReduceOp::Sum, source, .. } = graph[columns].op else { return None };
            let window;
            (columns, window) = guessed_window(graph, source, axis)?;
            windows.push(window);
        }
        let Op::View { source: gemm, .. } = graph[columns].op else { return None };
        let Op::Contract { left: weights, right: image } = graph[gemm].op else { return None };
        let [items, groups, rows, places] = &graph[gemm].ty.shape[..] else { return None };
        let counts = graph[columns].ty.shape.get(SPATIAL + windows.len()..)?.to_vec();
        let sizes = Vec::from_iter(windows.iter().map(|window| window.size.clone()));
        let has_images = !windows.is_empty()
            && counts.len() == windows.len()
            && *items == shape[0]
            && *places == element_count(&counts)
            && &shape[1] / groups * element_count(&sizes) == *rows
            && !varies_along(&graph[weights], 0);
        has_images.then_some(())?;

        let mut scratch = Builder::new("fold");
        let sums = scratch.input("sums", graph[gemm].ty.clone(), false).ok()?;
        let reshaped = scratch.reshape(sums, &[&shape[..SPATIAL], &sizes, &counts].concat()).ok()?;
        let (mut own, mut rebuilt) = (result, scratch.fold(reshaped, &windows, &shape[SPATIAL..]).ok()?);
        while rebuilt != sums {
            let [a, b] = [&graph[own], scratch.node(rebuilt)];
            (a.ty == b.ty && a.op.with_operands(|_| sums) == b.op.with_operands(|_| sums)).then_some(())?;
            (own, rebuilt) = (*a.op.operands().first()?, *b.op.operands().first()?);
        }
        (own == gemm).then_some(Self { weights, image, counts, windows })
    }
}

/// What a fold along one axis reads, and its window, given the `terms` that it adds up.
fn guessed_window(graph: &Graph, terms: NodeId, axis: usize) -> Option<(NodeId, Window)> {
    let (element_axis, window_axis) = (SPATIAL + axis, SPATIAL + 2 * axis + 1);
    let is_gemm = |id: NodeId| matches!(graph[id].op, Op::Contract { .. });
    let (source, index) = match &graph[terms] {
        Node { op: Op::View { source, index, .. }, .. } if !is_gemm(*source) => (*source, index),
        // Along an axis where the window is a single element, the fold moves nothing.
        _ => return Some((terms, Window::new(1))),
    };
    let (size, place) = (graph[source].ty.shape.get(element_axis)?, index.get(window_axis)?);
    let quotient = place.terms().iter().find_map(|term| match &term.atoms[..] {
        [Atom::Div(dividend, stride)] => Some((dividend.constant_term(), stride.as_constant()?)),
        _ => None,
    });
    let (rest, stride) = quotient.unwrap_or((0, 1));
    let mut next_element = vec![0; index.len()];
    next_element[element_axis] = 1;
    let dilation = sample(place, &[]).saturating_sub(sample(place, &next_element)).max(1);
    let padding = [place.constant_term().checked_mul(stride)?.checked_add(rest)?.into(), 0.into()];
    Some((source, Window { stride, dilation, padding, ..Window::new(size.as_constant()?) }))
}
