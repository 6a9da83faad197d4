//! The order in which a node's elements lie in memory, read off the offsets that its views lead to.
//!
//! A reshape joins axes that need not be neighbours in memory. A group norm sees an NHWC image as
//! `[batch, groups, channels * pixels]`, which lies as `[batch, pixels, groups, channels]`. So an order lists
//! *digits*, which are axes or factors of axes.

use std::cmp::Reverse;

use wavefuse_ir::index::{axes, flatten};
use wavefuse_ir::{Builder, Expr, GraphError, NodeId, Op};

use crate::formula::permuted::MIN_RUN;
use crate::formula::repair::Repair;
use crate::formula::sharing::{divisors, exact_quotient, sample};
use crate::fuse::stored_copy;

/// How many views may lie between a node and the stored one that it shows. The builder merges most views of views,
/// so chains are short: padded ones stay apart.
const MAX_VIEWS: usize = 3;
/// How many steps along a digit are measured. A resize or a border repeats elements, so the first steps may be 0.
const MEASURED_STEPS: i64 = 64;
/// So many neighbours in memory make a vector of 16-bit elements.
pub const VECTOR_ELEMENTS: i64 = 8;

/// The part `position / unit % extent` of the position along an axis.
#[derive(Clone, PartialEq)]
pub struct Digit {
    pub axis: usize,
    pub unit: Expr,
    pub extent: Expr,
}

/// The digits of a shape, from the slowest in memory to the fastest.
#[derive(Clone)]
pub struct Order(pub Vec<Digit>);

impl Order {
    /// These axes of `shape`, whole.
    pub fn of_axes(shape: &[Expr], axes: impl IntoIterator<Item = usize>) -> Order {
        let whole = |axis: usize| Digit { axis, unit: 1.into(), extent: shape[axis].clone() };
        Order(axes.into_iter().map(whole).collect())
    }

    /// The shape of a tensor that is stored in this order.
    pub fn shape(&self) -> Vec<Expr> {
        self.0.iter().map(|digit| digit.extent.clone()).collect()
    }

    /// Whether it is the row-major order.
    pub fn is_written(&self) -> bool {
        let digits = self.0.iter().filter(|digit| digit.extent.high() > 1);
        digits.is_sorted_by_key(|digit| (digit.axis, Reverse(sample(&digit.unit, &[]))))
    }

    /// The position along `axis` of the element that has these digits.
    pub fn position(&self, axis: usize, digits: &[Expr]) -> Expr {
        let own = self.0.iter().zip(digits).filter(|(digit, _)| digit.axis == axis);
        own.map(|(digit, at)| at * &digit.unit).sum()
    }

    /// A view of `node` with an axis for each digit.
    pub fn arrange(&self, builder: &mut Builder, node: NodeId) -> Result<NodeId, GraphError> {
        let rank = builder.ty(node).rank();
        builder.view(node, &self.shape(), None, |at| (0..rank).map(|axis| self.position(axis, at)).collect())
    }

    /// The inverse of [`Self::arrange`]: a view of `stored` that has this shape.
    pub fn restore(
        &self,
        builder: &mut Builder,
        stored: NodeId,
        shape: &[Expr],
    ) -> Result<NodeId, GraphError> {
        builder.view(stored, shape, None, |at| {
            let value = |Digit { axis, unit, extent }: &Digit| {
                let is_leading = unit * extent == shape[*axis];
                if is_leading { &at[*axis] / unit } else { &at[*axis] / unit % extent }
            };
            self.0.iter().map(value).collect()
        })
    }

    /// A view of a copy of `node` that is stored in this order.
    pub fn copy(&self, builder: &mut Builder, node: NodeId) -> Result<NodeId, GraphError> {
        let (shape, arranged) = (builder.ty(node).shape.clone(), self.arrange(builder, node)?);
        let copy = stored_copy(builder, arranged)?;
        self.restore(builder, copy, &shape)
    }

    /// Joins each digit to the one before it, if that is the next greater one of its axis.
    fn joined(mut self) -> Order {
        self.0.dedup_by(|lower, upper| {
            let are_neighbours = lower.axis == upper.axis && &lower.unit * &lower.extent == upper.unit;
            if are_neighbours {
                (upper.unit, upper.extent) = (lower.unit.clone(), &upper.extent * &lower.extent);
            }
            are_neighbours
        });
        self
    }
}

/// Where the elements of a node lie.
pub struct Location {
    /// The node that holds them, which is no view.
    pub stored: NodeId,
    /// Whether that is a GEMM.
    is_gemm: bool,
    shape: Vec<Expr>,
    /// The position in `stored` of the element at each index.
    offset: Expr,
    /// The index in each node on the way there.
    indices: Vec<Expr>,
}

impl Location {
    pub fn of(builder: &Builder, node: NodeId) -> Location {
        let shape = builder.ty(node).shape.clone();
        let (mut stored, mut at, mut indices) = (node, axes(&shape), Vec::new());
        for _ in 0..MAX_VIEWS {
            let Op::View { source, index, .. } = &builder.node(stored).op else { break };
            (stored, at) = (*source, index.iter().map(|inner| inner.at(&at)).collect());
            indices.extend(at.iter().cloned());
        }
        let is_gemm = matches!(builder.node(stored).op, Op::Contract { .. })
            || Repair::of(|id| builder.node(id), stored).is_some();
        Location { stored, is_gemm, offset: flatten(&at, &builder.ty(stored).shape), shape, indices }
    }

    /// The order in which work on the node is best stored. A broadcast has no say in that.
    pub fn order(&self) -> Option<Order> {
        let long_axes = Vec::from_iter((0..self.shape.len()).filter(|&axis| self.shape[axis].high() > 1));
        if !long_axes.iter().all(|&axis| self.offset.uses_variable(axis as u32)) {
            return None;
        }
        let written = Order::of_axes(&self.shape, 0..self.shape.len());
        // Rows that are read in whole vectors may come in any order.
        if long_axes.last().is_none_or(|&last| self.is_dense(&written.0[last])) {
            return Some(written);
        }
        // One axis may be split. Splitting the rows, or two axes as a pixel shuffle would, leaves an image that no
        // window can slide along.
        let digits = self.sorted(Order(long_axes.iter().flat_map(|&axis| self.digits(axis)).collect()));
        let is_scattered = |&axis: &usize| {
            let runs = digits.0.chunk_by(|a, b| a.axis == b.axis);
            runs.filter(|run| run[0].axis == axis).count() > 1
        };
        let scattered = Vec::from_iter(long_axes.iter().copied().filter(is_scattered));
        let mut order = written.clone();
        let fastest = digits.0.last().expect("an axis is long");
        // The groups of a convolution lie apart, but its epilogue can store them side by side.
        let has_runs = fastest.unit == 1.into() && fastest.extent.low() >= MIN_RUN;
        if self.is_gemm && has_runs && scattered.contains(&fastest.axis) {
            let channels = order.0.remove(fastest.axis);
            return Some(Order([self.sorted(order).0, vec![channels]].concat()));
        }
        if let [axis] = scattered[..] {
            let parts = self.digits(axis);
            let splits_rows = Some(&axis) == long_axes.last() && parts.last() == Some(fastest);
            if !splits_rows && parts.iter().all(|digit| self.stride(digit) > 0) {
                order.0.splice(axis..=axis, parts);
            }
        }
        let order = self.sorted(order).joined();
        Some(if order.is_written() { written } else { order })
    }

    /// The factors into which views take an axis apart, the greatest unit first.
    pub fn digits(&self, axis: usize) -> Vec<Digit> {
        let position = Expr::variable(axis as u32, &self.shape[axis]);
        let mut digits = Order::of_axes(&self.shape, [axis]).0;
        for divisor in divisors(self.indices.clone(), &position) {
            let Digit { unit, extent, .. } = digits[0].clone();
            if let Some(lower) = exact_quotient(&divisor, &unit).filter(|lower| lower.high() > 1)
                && let Some(upper) = exact_quotient(&extent, &lower).filter(|upper| upper.high() > 1)
            {
                let parts =
                    [Digit { axis, unit: divisor, extent: upper }, Digit { axis, unit, extent: lower }];
                digits.splice(..1, parts);
            }
        }
        digits
    }

    /// The digits by their strides. Those that go nowhere come first.
    pub fn sorted(&self, mut order: Order) -> Order {
        order.0.sort_by_cached_key(|digit| Reverse(self.stride(digit).wrapping_sub(1)));
        order
    }

    /// Whether the first steps along a digit make a vector, or as much of one as it is long.
    pub fn is_dense(&self, digit: &Digit) -> bool {
        self.steps(digit).take(VECTOR_ELEMENTS as usize - 1).all(|step| step == 1)
    }

    /// The longest of the first steps along a digit.
    fn stride(&self, digit: &Digit) -> u64 {
        self.steps(digit).max().unwrap_or(0)
    }

    /// How far in memory each of the first steps along a digit goes, in the middle of the other axes.
    fn steps(&self, digit: &Digit) -> impl Iterator<Item = u64> {
        let mut index = Vec::from_iter(self.shape.iter().map(|extent| sample(extent, &[]) / 2));
        let (axis, unit) = (digit.axis, sample(&digit.unit, &[]));
        let mut offset_at = move |step: i64| {
            index[axis] = step.saturating_mul(unit);
            sample(&self.offset, &index)
        };
        let mut previous = offset_at(0);
        (1..sample(&digit.extent, &[]).min(MEASURED_STEPS + 1)).map(move |step| {
            let next = offset_at(step);
            next.abs_diff(std::mem::replace(&mut previous, next))
        })
    }
}
