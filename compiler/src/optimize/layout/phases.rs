//! Lays out a transposed convolution as an ordinary one, by *phases* (sub-pixel convolution).
//!
//! With a stride of `s`, the position `s * q + r` of the result has the phase `r`. Only every `s`-th element of the
//! window reaches it:
//!
//! ```text
//! result[s * q + r] = x[q] * w[r] + x[q - 1] * w[r + s] + x[q - 2] * w[r + 2 * s] + ...
//! ```
//!
//! That is a convolution of stride 1 over the *places* `q`. All phases read the same windows, so they are more filters
//! of one GEMM, whose epilogue interleaves them (a pixel shuffle). No window is then written out.
//!
//! Zeros stand for an `x` beyond the image and for a `w` beyond the window. The graph multiplies neither, so the GEMM
//! has a [repair](crate::formula::repair).

use wavefuse_ir::index::{axes, element_count, flatten, unflatten};
use wavefuse_ir::ops::{SPATIAL, Window};
use wavefuse_ir::{Builder, DType, Expr, Graph, MapOp, Node, NodeId, Op, Scalar, TensorType};

use super::order::{Location, Order};
use super::transposed::TransposedConvolution;
use super::{Built, add_view};
use crate::formula::repair::{MAX_REPAIRED_DEPTH, Repair};
use crate::fuse::stored_copy;

/// To write an element of a window and to read it for the fold takes a GPU as long as so many multiply-adds: of
/// 16-bit floats, and of wider ones.
const FOLD_COST_IN_HALVES: f64 = 512.0;
const FOLD_COST_IN_WIDER: f64 = 64.0;

/// The phases along one axis. At place `q`, tap `t` of phase `r` multiplies `x[q + t * dilation - before]` by
/// `w[last - t * stride + r]`, for the position `q * stride + r - shift` of the result.
#[derive(Clone)]
struct Axis {
    stride: i64,
    dilation: i64,
    taps: i64,
    before: i64,
    last: i64,
    shift: i64,
    places: Expr,
}

impl Axis {
    /// The phases with the fewest taps, for a result of this extent. With both a stride and a dilation there are none.
    fn of(window: &Window, extent: &Expr) -> Option<Self> {
        let (&Window { stride, dilation, .. }, size) = (window, window.size.as_constant()?);
        let padding = window.padding[0].as_constant()?;
        let shifted = |shift: i64| {
            let lead = padding - shift;
            let before = (size - 1 - lead).div_euclid(stride);
            let (taps, places) = (before + (lead + stride - 1).div_euclid(stride) + 1, extent + shift);
            let (last, places) = (before * stride + lead, places.div_ceil(stride));
            Self { stride, dilation, taps, before, last, shift, places }
        };
        match (stride, dilation) {
            (1, _) => Some(Self { before: (size - 1).checked_mul(dilation)? - padding, ..shifted(0) }),
            // Without a shift there is often one place fewer.
            (_, 1) => [0, padding.rem_euclid(stride)].map(shifted).into_iter().min_by_key(|axis| axis.taps),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Phases {
    convolution: TransposedConvolution,
    axes: Vec<Axis>,
    groups: Expr,
    /// The channels and the filters of one group.
    channels: Expr,
    filters: Expr,
}

impl Phases {
    /// Those of the transposed convolution that gives a node, if a GPU is faster by them than by the fold.
    pub fn of(graph: &Graph, result: NodeId, known: &[bool]) -> Option<Self> {
        let (convolution, shape) = (TransposedConvolution::of(graph, result)?, &graph[result].ty.shape);
        let TensorType { dtype, shape: weights } = &graph[convolution.weights].ty;
        let axes = convolution.windows.iter().zip(&shape[SPATIAL..]);
        let axes = axes.map(|(window, extent)| Axis::of(window, extent)).collect::<Option<_>>()?;
        let (groups, channels) = (weights[1].clone(), weights[3].clone());
        let phases = Self { convolution, axes, filters: &shape[1] / &groups, groups, channels };
        let is_possible = dtype.is_float()
            && !known[phases.convolution.image.index()]
            && element_count(&phases.depth()).high() <= MAX_REPAIRED_DEPTH;
        (is_possible && phases.pay(*dtype)).then_some(phases)
    }

    /// Whether the multiply-adds of the padding cost less than the fold.
    fn pay(&self, dtype: DType) -> bool {
        let fold_cost = if dtype.bytes() == 2 { FOLD_COST_IN_HALVES } else { FOLD_COST_IN_WIDER };
        let elements = element_count(&[&self.convolution.counts[..], &self.sizes()].concat()).estimate();
        let sums = element_count(&self.each(|axis| &axis.places * axis.stride)).estimate();
        sums * element_count(&self.depth()).estimate() < elements * (self.channels.estimate() + fold_cost)
    }

    fn each(&self, part: impl Fn(&Axis) -> Expr) -> Vec<Expr> {
        self.axes.iter().map(part).collect()
    }

    fn sizes(&self) -> Vec<Expr> {
        self.convolution.windows.iter().map(|window| window.size.clone()).collect()
    }

    /// The digits of the GEMM's depth: the taps, and then the channel.
    fn depth(&self) -> Vec<Expr> {
        [self.each(|axis| axis.taps.into()), vec![self.channels.clone()]].concat()
    }

    /// The digits of its columns: the phases, and then the filter.
    fn columns(&self) -> Vec<Expr> {
        [self.each(|axis| axis.stride.into()), vec![self.filters.clone()]].concat()
    }

    /// Where in the image a term lies at these places.
    fn in_image(&self, places: &[Expr], term: &Expr) -> Vec<Expr> {
        let axes = self.axes.iter().zip(places).zip(unflatten(term, &self.depth()));
        axes.map(|((axis, place), tap)| place + tap * axis.dilation - axis.before).collect()
    }

    /// Where in the window a term of a column lies.
    fn in_window(&self, column: &Expr, term: &Expr) -> Vec<Expr> {
        let axes =
            self.axes.iter().zip(unflatten(column, &self.columns())).zip(unflatten(term, &self.depth()));
        axes.map(|((axis, phase), tap)| phase - tap * axis.stride + axis.last).collect()
    }

    /// Adds the GEMM, of the shape `[groups, items, places.., columns]`, and gives its repaired sums. `built` has the
    /// builder's node for each of the graph's.
    pub fn add_sums(&self, builder: &mut Builder, built: &[NodeId], ty: &TensorType) -> Built {
        let lines =
            [vec![self.groups.clone(), ty.shape[0].clone()], self.each(|it| it.places.clone())].concat();
        let left = self.add_windows(builder, built[self.convolution.image.index()], &lines)?;
        let right = self.add_weights(builder, built[self.convolution.weights.index()])?;
        let [columns, depth] = [self.columns(), self.depth()].map(|digits| element_count(&digits));
        let ty = TensorType::new(ty.dtype, [&lines[..], &[columns]].concat());
        let gemm = builder.add(Node { op: Op::Contract { left, right }, ty: ty.clone() })?;

        let (shape, column, term) = ([&ty.shape[..], &[depth]].concat(), lines.len(), lines.len() + 1);
        let unpadded = [&self.convolution.counts[..], &self.sizes()].concat();
        let everywhere = builder.fill(Scalar::one(DType::Bool), &unpadded)?;
        let is_real = builder.view(everywhere, &shape, Some(Scalar::zero(DType::Bool)), |at| {
            [self.in_image(&at[SPATIAL..column], &at[term]), self.in_window(&at[column], &at[term])].concat()
        })?;
        let left = builder.view(left, &shape, None, |at| [&at[..column], &at[term..]].concat())?;
        let right =
            builder.view(right, &shape, None, |at| [0, term, column].map(|it| at[it].clone()).into())?;
        let factors = [builder.cast(left, ty.dtype)?, builder.cast(right, ty.dtype)?];
        let (products, zeros) =
            (builder.map(MapOp::Mul, &factors)?, builder.fill(Scalar::zero(ty.dtype), &shape)?);
        let terms = builder.map(MapOp::Select, &[is_real, products, zeros])?;
        Repair::add(builder, gemm, terms)
    }

    /// The GEMM's left operand. The image is copied unless it has its channels last.
    fn add_windows(&self, builder: &mut Builder, image: NodeId, lines: &[Expr]) -> Built {
        let shape =
            [&[lines[1].clone(), &self.groups * &self.channels], &self.convolution.counts[..]].concat();
        let mut image = builder.reshape(image, &shape)?;
        let order = Order::of_axes(&shape, [0].into_iter().chain(SPATIAL..shape.len()).chain([1]));
        if !Location::of(builder, image).is_dense(&order.0[shape.len() - 1]) {
            let arranged = order.arrange(builder, image)?;
            let copy = stored_copy(builder, arranged)?;
            image = order.restore(builder, copy, &shape)?;
        }
        let ty = TensorType::new(builder.ty(image).dtype, [lines, &[element_count(&self.depth())]].concat());
        let at = axes(&ty.shape);
        let [group, item, places @ .., term] = &at[..] else {
            unreachable!("it has a group, an item and a term")
        };
        let channel = group * &self.channels + term % &self.channels;
        let index = [vec![item.clone(), channel], self.in_image(places, term)].concat();
        add_view(
            builder,
            Node { op: Op::View { source: image, index, fill: Some(Scalar::zero(ty.dtype)) }, ty },
        )
    }

    /// The GEMM's right operand, which is packed with its depth last.
    fn add_weights(&self, builder: &mut Builder, weights: NodeId) -> Built {
        let window = [&[self.filters.clone()], &self.sizes()[..]].concat();
        let shape = [&[self.groups.clone(), self.channels.clone()], &window[..]].concat();
        let weights = builder.view(weights, &shape, None, |at| {
            vec![0.into(), at[0].clone(), flatten(&at[2..], &window), at[1].clone()]
        })?;
        let packed = [self.groups.clone(), element_count(&self.columns()), element_count(&self.depth())];
        let packed = builder.view(weights, &packed, Some(Scalar::zero(builder.ty(weights).dtype)), |at| {
            let [group, column, term] = at else { unreachable!("it has three axes") };
            [vec![group.clone(), term % &self.channels, column % &self.filters], self.in_window(column, term)]
                .concat()
        })?;
        let packed = stored_copy(builder, packed)?;
        builder.transpose(packed, -1, -2)
    }

    /// A view of the sums as the result of this shape.
    pub fn interleave(&self, builder: &mut Builder, sums: NodeId, shape: &[Expr]) -> Built {
        builder.view(sums, shape, None, |at| {
            let (mut places, mut column) = (Vec::new(), Vec::new());
            for (axis, position) in self.axes.iter().zip(&at[SPATIAL..]) {
                places.push((position + axis.shift) / axis.stride);
                column.push((position + axis.shift) % axis.stride);
            }
            column.push(&at[1] % &self.filters);
            [vec![&at[1] / &self.filters, at[0].clone()], places, vec![flatten(&column, &self.columns())]]
                .concat()
        })
    }
}
