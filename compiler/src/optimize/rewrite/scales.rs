//! Rules that fold a scale into weights, so that it is applied once, at load.
//!
//! The scaled weights are rounded in place of the result, and a zero can change its sign. They must also
//! fit their type. No weight is seen before load, so f16, whose range real weights fill, is never scaled;
//! the other floats have some thirty decades to spare, and are scaled unless a constant is extreme.

use egg::Id;
use wavefuse_ir::MapOp::{self, Add, Div, Mul, Sub};
use wavefuse_ir::index::axes;
use wavefuse_ir::{DType, Expr};

use super::egraph::{EGraph, ENode, cast, enodes, find, map, type_of, view};
use super::identities::orders;

/// How many views, sums and GEMMs may lie between a scale and the weights. The bound ends the search in a
/// class that is a view of itself.
const MAX_DEPTH: usize = 8;
/// A constant scale is folded only between this magnitude and its reciprocal. That takes six of the spare decades.
const MAX_SCALE: f64 = (1 << 20) as f64;
/// Constant weights are scaled only below this magnitude, which leaves room for the largest scale and a long sum.
const MAX_WEIGHT: f64 = 1e18;
/// An operand's scale is folded only into weights of less than so many times its elements. Beyond that, the copy
/// of the weights is a high price for the little work that it saves.
const MAX_COPY_RATIO: f64 = 256.0;

/// A factor or divisor that is one number, or varies along one axis.
#[derive(Clone)]
pub struct Scale {
    op: MapOp,
    source: Id,
    /// The place in `source`, where variable `variable` is the position along the scaled axis.
    index: Vec<Expr>,
    variable: usize,
    /// The axis of the scaled tensor along which it varies.
    axis: Option<usize>,
}

impl Scale {
    /// Each way to read an e-node as a tensor and its scale.
    pub fn all_in(egraph: &EGraph, enode: &ENode) -> Vec<(Id, Scale)> {
        let is_scaling = |&(op, _): &(MapOp, _)| op == Mul || (op == Div && enode.ty.dtype.is_float());
        let Some((op, operands)) = enode.as_map().filter(is_scaling) else { return Vec::new() };
        let read = |[scaled, scale]: [Id; 2]| {
            let as_view = |enode: &ENode| enode.as_view().map(|(source, index)| (source, index.to_vec()));
            let (source, index) =
                find(egraph, scale, as_view).unwrap_or_else(|| (scale, axes(&enode.ty.shape)));
            let mut varying =
                (0..enode.ty.rank()).filter(|&axis| index.iter().any(|at| at.uses_variable(axis as u32)));
            let (axis, None) = (varying.next(), varying.next()) else { return None };
            // The source of an empty view can be empty too, and is then no scale for anything else.
            let is_present =
                egraph[source].data.ty.shape.iter().zip(&index).all(|(extent, at)| at.is_within(extent));
            is_present.then(|| (scaled, Scale { op, source, index, variable: axis.unwrap_or(0), axis }))
        };
        orders(op, operands).filter_map(read).collect()
    }

    pub fn is_uniform(&self) -> bool {
        self.axis.is_none()
    }

    /// The tensor `class`, scaled.
    pub fn apply(&self, egraph: &mut EGraph, class: Id) -> Id {
        let ty = type_of(egraph, class);
        let position = self.axis.map(|axis| axes(&ty.shape).swap_remove(axis));
        let position = position.map_or(Vec::new(), |position| vec![position; self.variable + 1]);
        let source = cast(egraph, self.source, ty.dtype);
        let scale = view(egraph, source, &ty.shape, self.index.iter().map(|at| at.at(&position)).collect());
        map(egraph, self.op, &[class, scale])
    }

    /// The same scale on a tensor that has the scaled axis elsewhere.
    fn along(&self, axis: usize) -> Scale {
        Scale { axis: self.axis.map(|_| axis), ..self.clone() }
    }

    fn may_fold(&self, egraph: &EGraph) -> bool {
        let facts = &egraph[self.source].data;
        let is_moderate = |(least, greatest)| 1.0 / MAX_SCALE <= least && greatest <= MAX_SCALE;
        facts.known_at_load
            && facts.ty.dtype != DType::F16
            && (facts.ty.dtype.is_integer() || facts.magnitudes.is_none_or(is_moderate))
    }

    /// The tensor `class`, scaled with no work left for a run.
    fn fold(&self, egraph: &mut EGraph, class: Id, depth: usize) -> Option<Id> {
        let facts = egraph[class].data.clone();
        let enodes = if depth < MAX_DEPTH { enodes(egraph, class) } else { return None };
        // A broadcast is scaled at its source, which is smaller.
        if facts.known_at_load
            && facts.footprint_bytes.max(facts.ty.dtype.bytes() as f64) >= super::cost::bytes(&facts.ty)
        {
            let is_moderate = facts.magnitudes.is_none_or(|(_, greatest)| greatest <= MAX_WEIGHT);
            let scaled = is_moderate.then(|| self.apply(egraph, class))?;
            return egraph[scaled].data.known_at_load.then_some(scaled);
        }
        enodes.into_iter().find_map(|mut enode| {
            if let Some((source, index)) = enode.as_view() {
                let shape = &type_of(egraph, source).shape;
                let is_same = |axis: usize, k: usize| {
                    shape[k] == enode.ty.shape[axis] && index[k] == Expr::variable(axis as u32, &shape[k])
                };
                let axis = self.axis.map_or(Some(0), |axis| (0..index.len()).find(|&k| is_same(axis, k)))?;
                enode.operands[0] = self.along(axis).fold(egraph, source, depth + 1)?;
            } else if facts.uses > 1 {
                return None;
            } else if let Some((Add | Sub, [a, b])) = enode.as_map() {
                enode.operands = vec![self.fold(egraph, a, depth + 1)?, self.fold(egraph, b, depth + 1)?];
            } else {
                let [left, right] = enode.as_gemm(egraph)?;
                let is_on_columns = self.axis == Some(enode.ty.rank() - 1);
                let on_right = self.along(type_of(egraph, right).rank() - 1);
                match (is_on_columns || self.is_uniform())
                    .then(|| on_right.fold(egraph, right, depth + 1))
                    .flatten()
                {
                    Some(right) => enode.operands[1] = right,
                    None if is_on_columns => return None,
                    None => enode.operands[0] = self.fold(egraph, left, depth + 1)?,
                }
            }
            Some(egraph.add(enode))
        })
    }
}

/// `(x @ w + b) * s` is `x @ (w * s) + b * s`, also for `/ s`, and through views and further GEMMs.
pub fn fold_result_scale(egraph: &mut EGraph, class: Id, enode: &ENode) -> Option<Id> {
    if egraph[class].data.known_at_load {
        return None;
    }
    let mut scales = Scale::all_in(egraph, enode).into_iter();
    scales.find_map(|(scaled, scale)| scale.may_fold(egraph).then(|| scale.fold(egraph, scaled, 0))?)
}

/// `(x * s) @ w` is `x @ (s * w)`, also for `/ s` and on the other side, where `s` is one number or varies
/// along the axis that is summed.
pub fn fold_operand_scale(egraph: &mut EGraph, class: Id, enode: &ENode) -> Option<Id> {
    let operands = enode.as_gemm(egraph).filter(|_| !egraph[class].data.known_at_load)?;
    let summed_axes = [type_of(egraph, operands[0]).rank() - 1, type_of(egraph, operands[1]).rank() - 2];
    // Scaling a small operand in each run costs next to nothing, and spares a copy of weights that may be large.
    let is_worth_a_copy = |&side: &usize| {
        let [own, other] = [side, 1 - side].map(|side| type_of(egraph, operands[side]).elements().estimate());
        other < MAX_COPY_RATIO * own
    };
    Vec::from_iter((0..2).filter(is_worth_a_copy)).into_iter().find_map(|side| {
        let is_wanted = |(_, scale): &(Id, Scale)| {
            scale.may_fold(egraph) && scale.axis.is_none_or(|axis| axis == summed_axes[side])
        };
        let (scaled, scale) =
            find(egraph, operands[side], |enode| Scale::all_in(egraph, enode).into_iter().find(is_wanted))?;
        let mut enode = enode.clone();
        enode.operands[side] = scaled;
        enode.operands[1 - side] = scale.along(summed_axes[1 - side]).fold(egraph, operands[1 - side], 0)?;
        Some(egraph.add(enode))
    })
}
