//! Adds the nodes of a transposed convolution that runs by [phases](super::phases).
//!
//! Zeros stand for what lies beyond the image or the window. The graph multiplies neither, so a GEMM has a
//! [repair](crate::formula::repair), and a depthwise convolution drops those products.

use wavefuse_ir::index::{axes, element_count, flatten, unflatten};
use wavefuse_ir::ops::SPATIAL;
use wavefuse_ir::{Builder, Expr, GraphError, Node, NodeId, Op, ReduceOp, Scalar, TensorType};

use super::order::{Location, Order};
use super::phases::Phases;
use super::{Built, Reorderer, add_view};
use crate::formula::repair::{self, is_inside};
use crate::fuse::stored_copy;

impl Reorderer {
    /// The result, of this type. `built` has the builder's node for each of the graph's.
    pub(super) fn by_phases(&mut self, phases: &Phases, built: &[NodeId], ty: &TensorType) -> Built {
        let (builder, convolution) = (&mut self.builder, &phases.convolution);
        let shape =
            [&[ty.shape[0].clone(), &phases.groups * &phases.channels], &convolution.counts[..]].concat();
        let image = builder.reshape(built[convolution.image.index()], &shape)?;
        // The weights become `[groups, channels, filters, window..]`.
        let window = [std::slice::from_ref(&phases.filters), &phases.sizes()].concat();
        let shape = [&[phases.groups.clone(), phases.channels.clone()], &window[..]].concat();
        let weights = builder.view(built[convolution.weights.index()], &shape, None, |at| {
            vec![0.into(), at[0].clone(), flatten(&at[2..], &window), at[1].clone()]
        })?;
        if phases.is_depthwise() {
            let (sums, order) = add_depthwise(builder, phases, [image, weights], ty)?;
            return self.show(sums, &order, &ty.shape);
        }

        let lines = [vec![phases.groups.clone(), ty.shape[0].clone()], phases.places()].concat();
        let operands = [add_windows(builder, phases, image, &lines)?, add_filters(builder, phases, weights)?];
        let sums = repair::add_gemm(builder, operands, |builder, terms| {
            is_inside(builder, terms, &phases.unpadded(), |at| {
                let [_, _, places @ .., column, term] = at else { unreachable!("the terms have these axes") };
                let (taps, own) = (unflatten(term, &phases.depth()), unflatten(column, &phases.columns()));
                [phases.in_image(places, &taps), phases.in_window(&own, &taps)].concat()
            })
        })?;
        self.chosen.insert(sums);
        self.builder.view(sums, &ty.shape, None, |at| {
            let (places, mut column) = phases.split(&at[SPATIAL..]);
            column.push(&at[1] % &phases.filters);
            let group = &at[1] / &phases.filters;
            [vec![group, at[0].clone()], places, vec![flatten(&column, &phases.columns())]].concat()
        })
    }
}

fn channels_last(shape: &[Expr]) -> Order {
    Order::of_axes(shape, [0].into_iter().chain(SPATIAL..shape.len()).chain([1]))
}

fn has_channels_last(builder: &Builder, image: NodeId) -> bool {
    Location::of(builder, image).is_dense(&Order::of_axes(&builder.ty(image).shape, [1]).0[0])
}

/// A view of `source` with zeros around it.
fn padded(builder: &mut Builder, source: NodeId, shape: &[Expr], index: Vec<Expr>) -> Built {
    let ty = TensorType::new(builder.ty(source).dtype, shape);
    add_view(builder, Node { op: Op::View { source, index, fill: Some(Scalar::zero(ty.dtype)) }, ty })
}

/// The GEMM's left operand, whose `lines` are `[groups, items, places..]`.
fn add_windows(builder: &mut Builder, phases: &Phases, mut image: NodeId, lines: &[Expr]) -> Built {
    if !has_channels_last(builder, image) {
        image = channels_last(&builder.ty(image).shape).copy(builder, image)?;
    }
    let shape = [lines, &[element_count(&phases.depth())]].concat();
    let [group, item, places @ .., term] = &axes(&shape)[..] else { unreachable!("it has these axes") };
    let channel = group * &phases.channels + term % &phases.channels;
    let index = [vec![item.clone(), channel], phases.in_image(places, &unflatten(term, &phases.depth()))];
    padded(builder, image, &shape, index.concat())
}

/// The GEMM's right operand, which is packed with its depth last.
fn add_filters(builder: &mut Builder, phases: &Phases, weights: NodeId) -> Built {
    let shape = [phases.groups.clone(), element_count(&phases.columns()), element_count(&phases.depth())];
    let [group, column, term] = &axes(&shape)[..] else { unreachable!("it has three axes") };
    let in_window =
        phases.in_window(&unflatten(column, &phases.columns()), &unflatten(term, &phases.depth()));
    let index = [vec![group.clone(), term % &phases.channels, column % &phases.filters], in_window];
    let packed = padded(builder, weights, &shape, index.concat())?;
    let packed = stored_copy(builder, packed)?;
    builder.transpose(packed, -1, -2)
}

/// The sums as a stencil, which is stored in the order of the image.
fn add_depthwise(
    builder: &mut Builder,
    phases: &Phases,
    [image, mut weights]: [NodeId; 2],
    ty: &TensorType,
) -> Result<(NodeId, Order), GraphError> {
    let (rank, mut order) = (ty.rank(), Order::of_axes(&ty.shape, 0..ty.rank()));
    if has_channels_last(builder, image) {
        let shape = builder.ty(weights).shape.clone();
        weights = Order::of_axes(&shape, (3..shape.len()).chain(0..3)).copy(builder, weights)?;
        order = channels_last(&ty.shape);
    }
    let shape = [order.shape(), phases.taps()].concat();
    let at = axes(&shape);
    let [item, filter, positions @ ..] = &Vec::from_iter((0..rank).map(|axis| order.position(axis, &at)))[..]
    else {
        unreachable!("it has an item and a filter")
    };
    let ((places, own), group) = (phases.split(positions), filter / &phases.filters);
    let (in_image, in_window) = (phases.in_image(&places, &at[rank..]), phases.in_window(&own, &at[rank..]));
    let factors = [
        padded(builder, image, &shape, [&[item.clone(), group.clone()], &in_image[..]].concat())?,
        padded(
            builder,
            weights,
            &shape,
            [&[group, 0.into(), filter % &phases.filters], &in_window[..]].concat(),
        )?,
    ];
    let is_real = is_inside(builder, &shape, &phases.unpadded(), |_| [in_image, in_window].concat())?;
    let mut sums = repair::real_products(builder, factors, is_real)?;
    for axis in (rank..shape.len()).rev() {
        sums = builder.apply(Op::Reduce { op: ReduceOp::Sum, source: sums, axes: vec![axis] })?;
    }
    Ok((sums, order))
}
