//! Finds the operands that a library can read where they lie.

use wavefuse_ir::Expr;
use wavefuse_ir::index::{Atom, Monomial};
use wavefuse_ir::program::{BufferId, Operand};

use crate::formula::{AXES, BATCH, COLUMN, DEPTH, Formula, FormulaId, Fused, ROW};

/// The variables of an operand's rows and of its columns.
pub type Side = [usize; 2];
pub const LEFT: Side = [ROW, DEPTH];
pub const RIGHT: Side = [DEPTH, COLUMN];

/// The operand, if it is a load with even strides, one of which is 1, and its lines need not overlap.
pub fn in_place(fused: &Fused, formula: FormulaId, [row, column]: Side) -> Option<Operand> {
    let Formula::Load { read, offset } = &fused.entries[formula].formula else { return None };
    let (offset, strides) = strides(offset)?;
    let batch_stride = Some(&strides[BATCH]).filter(|stride| stride.is_non_negative())?;
    let is_single = |axis: usize| fused.extents[axis].high() <= 1;
    [(false, row, column), (true, column, row)].into_iter().find_map(|(is_transposed, outer, inner)| {
        let leading = if is_single(outer) { &fused.extents[inner] } else { &strides[outer] };
        let is_dense = is_single(inner) || strides[inner].as_constant() == Some(1);
        (is_dense && leading.high() > 0 && (leading - &fused.extents[inner]).high() >= 0).then(|| Operand {
            buffer: BufferId(*read),
            offset: offset.clone(),
            is_transposed,
            leading: leading.clone(),
            batch_stride: batch_stride.clone(),
        })
    })
}

/// Where the offset starts, and what a step of each variable adds, if that is the same everywhere.
fn strides(offset: &Expr) -> Option<(Expr, [Expr; AXES])> {
    let (mut start, mut strides) = (Expr::from(0), std::array::from_fn(|_| Expr::from(0)));
    for Monomial { atoms, coefficient } in offset.terms() {
        let (varying, atoms): (Vec<_>, Vec<_>) = atoms.iter().cloned().partition(Atom::has_variables);
        let total = match varying[..] {
            [] => &mut start,
            [Atom::Variable(id, _)] => strides.get_mut(id as usize)?,
            _ => return None,
        };
        *total = &*total + Monomial { atoms, coefficient: *coefficient };
    }
    Some((start, strides))
}
