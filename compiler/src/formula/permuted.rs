//! Lets a GEMM's epilogue store an output whose axes are in another order than the GEMM's: the groups of a
//! convolution or the heads of an attention side by side, or the phases of a transposed one as neighbouring pixels.
//!
//! Views say where in the GEMM's result each element of the output is. A tile needs the reverse, which exists if they
//! only take axes apart into *digits* and put those together again. The output may lack a few positions at
//! the ends of an axis that is made of digits, and the GEMM is then *cropped*.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use wavefuse_ir::graph::MAX_INDEX_SIZE;
use wavefuse_ir::index::{Atom, Monomial, axes, element_count, flatten};
use wavefuse_ir::{Expr, NodeId, Op};

use super::Domain;
use super::sharing::exact_quotient;
use super::visit::Tracer;

/// So many neighbouring columns must stay neighbours in the output, or each store would move too few bytes.
pub const MIN_RUN: i64 = 4;

/// Where in an output the element of the GEMM's point goes.
pub(super) struct Permuted {
    pub index: Vec<Expr>,
    /// The distances to the output's edges that can be negative.
    pub crop: Vec<Expr>,
}

/// The part `(position + shift) / unit % extent` of the position along an axis of the output.
struct Digit {
    axis: usize,
    shift: i64,
    unit: Expr,
    extent: Expr,
}

impl Digit {
    fn of(atom: &Atom) -> Option<Self> {
        match atom {
            Atom::Variable(axis, extent) => {
                Some(Self { axis: *axis as usize, shift: 0, unit: 1.into(), extent: extent.clone() })
            }
            Atom::Div(whole, divisor) => {
                let Self { axis, shift, unit, extent } = Self::of_shifted(whole)?;
                let extent = exact_quotient(&extent, divisor).unwrap_or_else(|| extent.div_ceil(divisor));
                Some(Self { axis, shift, unit: unit * divisor, extent })
            }
            Atom::Mod(whole, extent) => Some(Self { extent: extent.clone(), ..Self::of_shifted(whole)? }),
            _ => None,
        }
    }

    /// A digit, or a whole position with a number added.
    fn of_shifted(dividend: &Expr) -> Option<Self> {
        let (shift, position) = (dividend.constant_term(), dividend - dividend.constant_term());
        match position.as_atom()? {
            atom if shift == 0 => Self::of(atom),
            Atom::Variable(axis, extent) if shift > 0 => {
                Some(Self { axis: *axis as usize, shift, unit: 1.into(), extent: extent + shift })
            }
            _ => None,
        }
    }
}

impl Tracer<'_> {
    /// The index in `output` of the element that the GEMM's point gives, if the two are in different orders.
    ///
    /// It is only a proposal. The trace from that index must then reach the GEMM at its very point, which proves that no
    /// two points share an element. As the uncropped output has as many elements as there are points, each is then written.
    pub(super) fn permuted_index(&self, output: NodeId) -> Option<Permuted> {
        let shape = &self.node(output).ty.shape;
        matches!(self.fused.domain, Domain::Contract | Domain::Attention).then_some(())?;
        let (gemm, reached) = self.gemm_beneath(output, axes(shape), &mut FxHashSet::default())?;
        let (sums, points) = (&self.node(gemm).ty.shape, self.node(gemm).ty.elements());
        let is_whole = element_count(shape) == points;
        (!is_whole || flatten(&reached, sums) != flatten(&axes(shape), shape)).then_some(())?;
        let (_, point) = self.visited.keys().find(|(id, _)| *id == gemm)?;

        let fastest_axis = shape.iter().rposition(|extent| extent.high() > 1)?;
        let (mut index, mut keeps_runs) = (vec![Expr::from(0); shape.len()], false);
        let (mut uncropped, mut shifts) = (shape.clone(), vec![0; shape.len()]);
        for (gemm_axis, (position, own)) in reached.iter().zip(point).enumerate() {
            for (atom, stride) in strides(position)? {
                let Digit { axis, shift, unit, extent } = Digit::of(&atom)?;
                let is_column = gemm_axis + 1 == point.len() && stride == 1.into();
                keeps_runs |=
                    is_column && axis == fastest_axis && unit == 1.into() && extent.low() >= MIN_RUN;
                if !is_whole && matches!(atom, Atom::Div(..)) {
                    (uncropped[axis], shifts[axis]) = (&extent * &unit, shift);
                }
                index[axis] = &index[axis] + own / stride % extent * unit;
            }
        }
        let is_inside = index.iter().zip(&uncropped).all(|(at, extent)| at.is_within(extent));
        // Only a GPU's tiles test for a crop.
        let may_crop = self.region.has_lanes && self.fused.domain == Domain::Contract;
        (keeps_runs && is_inside && (is_whole || may_crop && element_count(&uncropped) == points))
            .then_some(())?;

        let (index, mut crop) =
            (Vec::from_iter(index.iter().zip(shifts).map(|(at, shift)| at - shift)), Vec::new());
        for ((at, extent), uncropped) in index.iter().zip(shape).zip(&uncropped) {
            if extent != uncropped {
                crop.extend(
                    [at.clone(), extent - at - 1].into_iter().filter(|margin| !margin.is_non_negative()),
                );
            }
        }
        (is_whole || !crop.is_empty()).then_some(Permuted { index, crop })
    }

    /// A GEMM of the group that a node's element comes from through maps and views, and the index there.
    fn gemm_beneath(
        &self,
        id: NodeId,
        index: Vec<Expr>,
        seen: &mut FxHashSet<NodeId>,
    ) -> Option<(NodeId, Vec<Expr>)> {
        match &self.node(id).op {
            _ if (self.region.is_loaded)(id) || !seen.insert(id) => None,
            Op::Contract { .. } => Some((id, index)),
            Op::Map(_, operands) => {
                operands.iter().find_map(|&operand| self.gemm_beneath(operand, index.clone(), seen))
            }
            Op::View { source, index: inner, fill: None } => {
                let inner = Vec::from_iter(inner.iter().map(|at| at.at(&index)));
                (inner.iter().map(Expr::size).sum::<usize>() <= MAX_INDEX_SIZE).then_some(())?;
                self.gemm_beneath(*source, inner, seen)
            }
            _ => None,
        }
    }
}

/// Each atom of a position that varies, with what it is multiplied by. Every term must have exactly one.
fn strides(position: &Expr) -> Option<BTreeMap<Atom, Expr>> {
    let mut strides = BTreeMap::<Atom, Expr>::new();
    for Monomial { atoms, coefficient } in position.terms() {
        let (varying, atoms): (Vec<_>, Vec<_>) = atoms.iter().cloned().partition(Atom::has_variables);
        let [atom] = <[Atom; 1]>::try_from(varying).ok()?;
        let stride = strides.entry(atom).or_insert_with(|| 0.into());
        *stride = &*stride + Monomial { atoms, coefficient: *coefficient };
    }
    strides.values().all(|stride| stride.high() > 0).then_some(strides)
}
