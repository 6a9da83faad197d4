//! Restates a transposed convolution as an ordinary one, by *phases* (sub-pixel convolution).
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

use wavefuse_ir::index::element_count;
use wavefuse_ir::ops::{SPATIAL, Window};
use wavefuse_ir::{DType, Expr, Graph, NodeId, TensorType};

use super::transposed::TransposedConvolution;
use crate::formula::repair::MAX_REPAIRED_DEPTH;

/// A depthwise convolution with up to so many taps along each axis, and in all, is a stencil that a map writes out.
const MAX_STENCIL_SIDE: i64 = 8;
const MAX_STENCIL_TAPS: i64 = 64;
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
    pub convolution: TransposedConvolution,
    axes: Vec<Axis>,
    pub groups: Expr,
    /// The channels and the filters of one group.
    pub channels: Expr,
    pub filters: Expr,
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
        let elements = element_count(&self.unpadded()).estimate();
        let sums = element_count(&self.each(|axis| &axis.places * axis.stride)).estimate();
        sums * element_count(&self.depth()).estimate() < elements * (self.channels.estimate() + fold_cost)
    }

    fn each(&self, part: impl Fn(&Axis) -> Expr) -> Vec<Expr> {
        self.axes.iter().map(part).collect()
    }

    /// Whether each filter sees one channel, so that a GEMM would have no depth to speak of.
    pub fn is_depthwise(&self) -> bool {
        self.channels == 1.into()
            && self.groups != 1.into()
            && self.axes.iter().all(|axis| axis.taps <= MAX_STENCIL_SIDE)
            && element_count(&self.taps()).high() <= MAX_STENCIL_TAPS
    }

    pub fn places(&self) -> Vec<Expr> {
        self.each(|axis| axis.places.clone())
    }

    pub fn taps(&self) -> Vec<Expr> {
        self.each(|axis| axis.taps.into())
    }

    /// The extents of the image, and then those of the window.
    pub fn unpadded(&self) -> Vec<Expr> {
        [&self.convolution.counts[..], &self.sizes()].concat()
    }

    pub fn sizes(&self) -> Vec<Expr> {
        self.convolution.windows.iter().map(|window| window.size.clone()).collect()
    }

    /// The digits of the GEMM's depth: the taps, and then the channel.
    pub fn depth(&self) -> Vec<Expr> {
        [self.taps(), vec![self.channels.clone()]].concat()
    }

    /// The digits of its columns: the phases, and then the filter.
    pub fn columns(&self) -> Vec<Expr> {
        [self.each(|axis| axis.stride.into()), vec![self.filters.clone()]].concat()
    }

    /// Where in the image these taps lie at these places.
    pub fn in_image(&self, places: &[Expr], taps: &[Expr]) -> Vec<Expr> {
        let axes = self.axes.iter().zip(places).zip(taps);
        axes.map(|((axis, place), tap)| place + tap * axis.dilation - axis.before).collect()
    }

    /// Where in the window these taps of these phases lie.
    pub fn in_window(&self, phases: &[Expr], taps: &[Expr]) -> Vec<Expr> {
        let axes = self.axes.iter().zip(phases).zip(taps);
        axes.map(|((axis, phase), tap)| phase - tap * axis.stride + axis.last).collect()
    }

    /// The places and the phases of positions in the result.
    pub fn split(&self, positions: &[Expr]) -> (Vec<Expr>, Vec<Expr>) {
        let shifted = self.axes.iter().zip(positions).map(|(axis, at)| (at + axis.shift, axis.stride));
        shifted.map(|(at, stride)| (&at / stride, &at % stride)).unzip()
    }
}
