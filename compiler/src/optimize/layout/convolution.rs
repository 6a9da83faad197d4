//! Lays out one convolution, so that both operands of its GEMM are read in whole vectors.
//!
//! Its depth is written as `[channels, window..]`, and is put in the order in which the image lies. An image that has
//! its channels first is copied beforehand, where that costs less than gathering its windows one element at a time.
//! That copy also adds channels of zeros up to a whole vector, as the three of a photograph need.

use wavefuse_ir::index::{axes, element_count, unflatten};
use wavefuse_ir::{Builder, Expr, GraphError, Node, NodeId, Op, Scalar, TensorType};

use super::add_view;
use super::groups::JoinedGroups;
use super::order::{Digit, Location, Order, VECTOR_ELEMENTS};
use super::regions::Convolution;
use crate::formula::sharing::sample;
use crate::formula::vectors::VECTOR_BYTES;
use crate::fuse::stored_copy;

/// A GEMM reads each window once for about so many filters, the side of its tile.
const FILTERS_PER_READ: f64 = 128.0;
/// Copying an element, which reads and writes it in vectors, costs about as much as gathering so many.
const GATHERS_PER_COPY: f64 = 2.0;
/// The launch of a copy takes as long as gathering so many elements.
const GATHERS_PER_LAUNCH: f64 = 65_536.0;
/// Fewer channels make too short a vector to pay for a copy.
const MIN_CHANNELS: i64 = 4;
/// A tensor that is repeated less often than this is no filter.
const MIN_USES_OF_FILTERS: f64 = 32.0;
/// With fewer places in each image, a GEMM for each would leave much of its last tiles empty.
const MIN_PLACES_TO_STAY: i64 = 512;

/// Adds the GEMM `weights @ windows` of this type. Gives the node that is stored, and its order.
pub fn lay_out(
    builder: &mut Builder,
    convolution: &Convolution,
    [weights, windows]: [NodeId; 2],
    ty: &TensorType,
    has_matrix_units: bool,
) -> Result<(NodeId, Order), GraphError> {
    let Convolution { group_axes, item_axes, .. } = convolution;
    let (filter_axis, place_axis) = (ty.rank() - 2, ty.rank() - 1);
    let items = element_count(&Order::of_axes(&ty.shape, item_axes.iter().copied()).shape());

    // The windows may lack the axes of a batch of one.
    let own = builder.ty(windows).shape.clone();
    let own_batch = own.len() - 2;
    let shape = [&ty.shape[..filter_axis], &own[own_batch..]].concat();
    let mut windows =
        builder.view(windows, &shape, None, |at| [&at[..own_batch], &at[filter_axis..]].concat())?;
    let matrix_axes = || group_axes.iter().copied().chain([filter_axis, place_axis]);
    let mut packed = Order::of_axes(&builder.ty(weights).shape, matrix_axes()).arrange(builder, weights)?;

    let reads = (ty.shape[filter_axis].estimate() / FILTERS_PER_READ).ceil();
    let gathers = reads * element_count(&shape).estimate();
    let packing = if convolution.has_known_weights { 0.0 } else { copy_cost(builder.ty(packed)) };
    if let Some(image) = Image::worth_copying(builder, windows)
        && gathers > packing + copy_cost(builder.ty(image.node))
    {
        [packed, windows] = image.copy(builder, [packed, windows])?;
    }
    let [shape, packed_shape] = [windows, packed].map(|operand| builder.ty(operand).shape.clone());

    let location = Location::of(builder, windows);
    let digits = location.sorted(Order(location.digits(filter_axis)));
    let has_dense_depth = digits.0.last().is_some_and(|fastest| location.is_dense(fastest));
    let depth_axis = packed_shape.len() - 1;
    if !digits.is_written() && gathers > packing {
        let reordered = |at: &[Expr], axis: usize| {
            let mut index = at.to_vec();
            index[axis] = digits.position(filter_axis, &unflatten(&at[axis], &digits.shape()));
            index
        };
        windows = builder.view(windows, &shape, None, |at| reordered(at, filter_axis))?;
        packed = builder.view(packed, &packed_shape, None, |at| reordered(at, depth_axis))?;
    }
    // As `windows.T @ weights.T`, the items of the batch are more rows, and the channels come last.
    let swapped = || group_axes.iter().chain(item_axes).copied().chain([place_axis, filter_axis]);
    let (rows, mut order) = (Order::of_axes(&shape, swapped()), Order::of_axes(&ty.shape, swapped()));

    // Every matrix unit multiplies floats of 16 bits.
    let dtype = builder.ty(packed).dtype;
    let has_idle_units =
        has_matrix_units && dtype.is_float() && dtype.bytes() == 2 && ty.dtype == dtype.widened();
    let channels = digits.0.last().filter(|_| has_idle_units && has_dense_depth && gathers > packing);
    if let Some(joined) = channels.and_then(|channels| JoinedGroups::of(&packed_shape, &channels.extent)) {
        let (group, left) = (order.0[0].clone(), rows.arrange(builder, windows)?);
        order.0[0] = Digit { unit: joined.count.into(), extent: &group.extent / joined.count, ..group };
        order.0.insert(order.0.len() - 1, Digit { extent: joined.count.into(), ..group });
        return Ok((joined.add_gemm(builder, [left, packed])?, order));
    }
    // Weights that come with their channels last can be read as they are.
    let (matrix, weights) =
        (Order::of_axes(&packed_shape, [depth_axis - 1, depth_axis]), Location::of(builder, packed));
    if gathers > packing && !matrix.0.iter().any(|axis| axis.extent.high() > 1 && weights.is_dense(axis)) {
        packed = stored_copy(builder, packed)?;
    }

    let places = sample(&ty.shape[place_axis], &[]);
    let fills_tiles = items == 1.into() || places >= MIN_PLACES_TO_STAY;
    if convolution.ends_as_written && places > 1 && (fills_tiles || !has_dense_depth) {
        let for_each_item = [&ty.shape[..place_axis], &shape[filter_axis..place_axis]].concat();
        let left = Order::of_axes(&for_each_item, matrix_axes()).restore(builder, packed, &for_each_item)?;
        let stored = builder.add(Node { op: Op::Contract { left, right: windows }, ty: ty.clone() })?;
        return Ok((stored, Order::of_axes(&ty.shape, 0..ty.rank())));
    }
    let (left, right) = (rows.arrange(builder, windows)?, builder.transpose(packed, -1, -2)?);
    let ty = TensorType::new(ty.dtype, order.shape());
    Ok((builder.add(Node { op: Op::Contract { left, right }, ty })?, order))
}

/// The same operand of a map. If it repeats a small tensor that lies across the map's rows, as the filters of a
/// depthwise convolution do once the channels are last, it shows a copy of that which lies along them.
pub fn pack_filters(builder: &mut Builder, operand: NodeId, is_known: bool) -> Result<NodeId, GraphError> {
    let Node { op: Op::View { index, .. }, ty } = builder.node(operand).clone() else { return Ok(operand) };
    let varying = (0..ty.rank()).filter(|&axis| index.iter().any(|at| at.uses_variable(axis as u32)));
    let order = Order::of_axes(&ty.shape, varying);
    let Some(row) = order.0.last().filter(|row| row.axis + 1 == ty.rank()) else { return Ok(operand) };
    let filters = TensorType::new(ty.dtype, order.shape());
    let is_small = filters.elements().estimate() * MIN_USES_OF_FILTERS <= ty.elements().estimate();
    // A lane gathers each weight once for several places.
    let pays = is_known || ty.elements().estimate() > MIN_USES_OF_FILTERS * copy_cost(&filters);
    if order.0.len() < 2 || !is_small || !pays || Location::of(builder, operand).is_dense(row) {
        return Ok(operand);
    }
    order.copy(builder, operand)
}

/// What a copy of such a tensor costs, in gathered elements.
fn copy_cost(ty: &TensorType) -> f64 {
    GATHERS_PER_LAUNCH + GATHERS_PER_COPY * ty.elements().estimate()
}

/// The tensor that a convolution's windows show.
struct Image {
    node: NodeId,
    channel_axis: usize,
    /// How many channels of zeros make its own a whole number of vectors.
    added_channels: i64,
}

impl Image {
    /// The image, if its windows cannot be read in vectors but those of a copy could. Windows of one element are
    /// read in vectors along the places.
    fn worth_copying(builder: &Builder, windows: NodeId) -> Option<Image> {
        let Node { op: Op::View { source, index, fill }, ty } = builder.node(windows) else { return None };
        let (depth_axis, place_axis) = (ty.rank() - 2, ty.rank() - 1);
        let movers = |at: &Expr| [depth_axis, place_axis].map(|axis| at.uses_variable(axis as u32));
        index.iter().find(|at| movers(at) == [true, true])?;
        let channel_axis = index.iter().position(|at| movers(at) == [true, false])?;

        let location = Location::of(builder, windows);
        let (channel_digits, window_digits): (Vec<_>, Vec<_>) =
            location.digits(depth_axis).into_iter().partition(|digit| {
                let mut at = vec![0; ty.rank()];
                let first = sample(&index[channel_axis], &at);
                at[depth_axis] = sample(&digit.unit, &[]);
                sample(&index[channel_axis], &at) != first
            });
        // Patches, as a vision transformer takes them, have rows that are whole vectors.
        let is_vector =
            |digit: &Digit| digit.extent.is_multiple_of(VECTOR_ELEMENTS) && location.is_dense(digit);
        if fill.is_none() && window_digits.iter().any(is_vector) {
            return None;
        }
        let channels = element_count(&Order(channel_digits.clone()).shape());
        // More channels are more depth, if they are its slowest digit and all of the image's.
        let depth = &ty.shape[depth_axis];
        let can_grow = channels == builder.ty(*source).shape[channel_axis]
            && index[channel_axis] == Expr::variable(depth_axis as u32, depth) / (depth / &channels);
        let added_channels = channels.as_constant().filter(|_| can_grow).map_or(0, |channels| {
            let vector = (VECTOR_BYTES / ty.dtype.bytes()).min((channels as usize).next_power_of_two());
            (channels as usize).next_multiple_of(vector) as i64 - channels
        });
        let is_dense = channel_digits.iter().any(|digit| location.is_dense(digit));
        let gains = channels.high() + added_channels >= MIN_CHANNELS && (!is_dense || added_channels > 0);
        gains.then_some(Image { node: *source, channel_axis, added_channels })
    }

    /// The operands of the same convolution of a copy that has the channels last.
    fn copy(
        &self,
        builder: &mut Builder,
        [weights, windows]: [NodeId; 2],
    ) -> Result<[NodeId; 2], GraphError> {
        let Node { op, mut ty } = builder.node(windows).clone();
        let Op::View { index, fill, .. } = op else { unreachable!("windows are a view") };
        let (mut shape, mut matrix) =
            (builder.ty(self.node).shape.clone(), builder.ty(weights).shape.clone());
        let depth_axis = ty.rank() - 2;
        let added_depth = &ty.shape[depth_axis] / &shape[self.channel_axis] * self.added_channels;
        shape[self.channel_axis] = &shape[self.channel_axis] + self.added_channels;
        ty.shape[depth_axis] = &ty.shape[depth_axis] + added_depth;
        *matrix.last_mut().expect("it is a matrix") = ty.shape[depth_axis].clone();
        let zero = Some(Scalar::zero(ty.dtype));
        let image = builder.view(self.node, &shape, zero, <[Expr]>::to_vec)?;
        let weights = builder.view(weights, &matrix, zero, <[Expr]>::to_vec)?;

        let others = (0..shape.len()).filter(|&axis| axis != self.channel_axis);
        let order = Order::of_axes(&shape, others.chain([self.channel_axis]));
        let source = order.copy(builder, image)?;
        let index = index.iter().map(|at| at.at(&axes(&ty.shape))).collect();
        Ok([weights, add_view(builder, Node { op: Op::View { source, index, fill }, ty })?])
    }
}
