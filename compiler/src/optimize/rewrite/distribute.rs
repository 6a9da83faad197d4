//! Rules that move a GEMM across a sum, in either direction.
//!
//! Both round differently, by an amount that is relative to the terms and not to their sum. Where an operand
//! is infinite, a result that was infinite can become NaN, or the reverse. Integers are exact.

use egg::Id;
use wavefuse_ir::DType;
use wavefuse_ir::MapOp::{Add, Sub};

use super::chain::{ordered_gemm, partial_dtype};
use super::egraph::{EGraph, ENode, cast, contract, enodes, find, map, type_of, view};
use super::scales::Scale;

/// How many sums, scales and views may lie between a GEMM and one inside its operand. A low-rank update
/// needs about four, and the bound ends the search in a class that is a view of itself.
const MAX_DEPTH: usize = 8;

/// `x @ (w ± s * (a @ b))` is `x @ w ± s * ((x @ a) @ b)`, on either side and through views.
/// The parts of f16 are kept in f32 under every rule set, as they can be far larger than their sum.
pub fn distribute_product(egraph: &mut EGraph, class: Id, enode: &ENode) -> Option<Id> {
    let operands = enode.as_gemm(egraph).filter(|_| !egraph[class].data.known_at_load)?;
    let dtype =
        if enode.ty.dtype == DType::F16 { DType::F32 } else { partial_dtype(egraph, enode.ty.dtype)? };
    let sum = [1, 0]
        .into_iter()
        .find_map(|side| Distribution { operands, side, dtype }.over(egraph, operands[side], &[], 0))?;
    Some(cast(egraph, sum, enode.ty.dtype))
}

/// A GEMM whose operand on `side` is being taken apart.
struct Distribution {
    operands: [Id; 2],
    side: usize,
    /// The type of the parts.
    dtype: DType,
}

impl Distribution {
    /// The operands with `part` in the place of the whole, seen through the same `views`, outermost first.
    fn operands_for(&self, egraph: &mut EGraph, part: Id, views: &[&ENode]) -> [Id; 2] {
        let mut operands = self.operands;
        operands[self.side] = views
            .iter()
            .rev()
            .fold(part, |source, &outer| egraph.add(ENode { operands: vec![source], ..outer.clone() }));
        operands
    }

    /// The GEMM with `part`, if that has a GEMM inside it.
    fn over(&self, egraph: &mut EGraph, part: Id, views: &[&ENode], depth: usize) -> Option<Id> {
        if depth > MAX_DEPTH || egraph[part].data.uses > 1 {
            return None;
        }
        enodes(egraph, part).iter().find_map(|enode| {
            if let Some((source, _)) = enode.as_view() {
                return self.over(egraph, source, &[views, &[enode]].concat(), depth + 1);
            }
            // With only views between them, two GEMMs are a plain chain, which has its own rule.
            if enode.as_gemm(egraph).is_some() && depth > views.len() {
                let operands = self.operands_for(egraph, part, views);
                return ordered_gemm(egraph, operands, [self.side == 0, self.side == 1], self.dtype);
            }
            if let Some((op @ (Add | Sub), summands)) = enode.as_map::<2>() {
                let gemms = summands.map(|summand| self.over(egraph, summand, views, depth + 1));
                return (gemms != [None; 2]).then(|| {
                    let gemms = [0, 1].map(|k| {
                        let operands = self.operands_for(egraph, summands[k], views);
                        gemms[k].unwrap_or_else(|| contract(egraph, operands, self.dtype))
                    });
                    map(egraph, op, &gemms)
                });
            }
            Scale::all_in(egraph, enode).into_iter().find_map(|(scaled, scale)| {
                let gemm = scale.is_uniform().then(|| self.over(egraph, scaled, views, depth + 1))??;
                Some(scale.apply(egraph, gemm))
            })
        })
    }
}

/// `x @ a ± x @ b` is `x @ (a ± b)`, on either side. `a ± b` is rounded to the type that [`partial_dtype`] gives.
pub fn factor_products(egraph: &mut EGraph, _: Id, enode: &ENode) -> Option<Id> {
    let (op @ (Add | Sub), summands) = enode.as_map::<2>()? else { return None };
    // A GEMM with a vector on the right is a view of one with a column.
    let as_view = |enode: &ENode| enode.as_view().map(|(source, index)| (source, index.to_vec()));
    let (gemms, index) = match summands.map(|summand| find(egraph, summand, as_view)) {
        [Some((a, index)), Some((b, other))] if index == other => ([a, b], Some(index)),
        _ => (summands, None),
    };
    let [a, b] = gemms.map(|gemm| find(egraph, gemm, |enode| enode.as_gemm(egraph)));
    // A GEMM that is added to itself is already made only once, so the risk would buy nothing.
    let (mut a, b) = a.zip(b).filter(|(a, b)| a != b)?;
    let side = [1, 0]
        .into_iter()
        .find(|&side| a[1 - side] == b[1 - side] && type_of(egraph, a[side]) == type_of(egraph, b[side]))?;
    let is_copy = egraph[a[side]].data.known_at_load && egraph[b[side]].data.known_at_load;
    let is_allowed = !is_copy || egraph.analysis.permissions.copies_of_weights;
    let dtype = partial_dtype(egraph, enode.ty.dtype).filter(|_| is_allowed)?;
    let summands = [a[side], b[side]].map(|summand| cast(egraph, summand, dtype));
    a[side] = map(egraph, op, &summands);
    let gemm = contract(egraph, a, dtype);
    let gemm = cast(egraph, gemm, enode.ty.dtype);
    Some(index.map_or(gemm, |index| view(egraph, gemm, &enode.ty.shape, index)))
}
