//! Cuts a map out of a GEMM's formulas: a prologue, or the epilogue.

use std::collections::HashMap;

use wavefuse_ir::index::flatten;
use wavefuse_ir::program::BufferId;
use wavefuse_ir::{Expr, TensorType};

use crate::formula::{
    AXES, BATCH, COLUMN, Domain, Entry, Formula, FormulaId, Fused, Write, position_or_push,
};

/// A map, with the buffer of each of its reads, and the group's number for each of its faults.
pub struct Cut {
    pub fused: Fused,
    pub reads: Vec<BufferId>,
    pub faults: Vec<usize>,
}

/// The map over `count` positions that stores `writes`. `point` gives the group's variables by the map's one,
/// and the formulas that are `stored` are loaded from tensors of the result's shape, which may be padded.
pub fn map(
    group: &Fused,
    count: Expr,
    point: &[Expr],
    stored: &HashMap<FormulaId, (BufferId, TensorType)>,
    writes: &[Write],
) -> Cut {
    let mut is_needed = vec![false; group.entries.len()];
    for write in writes {
        is_needed[write.value] = true;
    }
    for (id, entry) in group.entries.iter().enumerate().rev() {
        if is_needed[id] && !stored.contains_key(&id) {
            for operand in entry.formula.operands() {
                is_needed[operand] = true;
            }
        }
    }

    let position = Expr::variable(BATCH as u32, &count);
    let (mut reads, mut faults, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    let mut places = vec![0; group.entries.len()];
    for (id, entry) in group.entries.iter().enumerate().filter(|(id, _)| is_needed[*id]) {
        let mut formula = entry.formula.clone();
        match &mut formula {
            _ if stored.contains_key(&id) => {
                let read = position_or_push(&mut reads, stored[&id].clone());
                let (_, ty) = &stored[&id];
                let is_padded = ty.elements() != count;
                let offset = if is_padded { flatten(&point[..=COLUMN], &ty.shape) } else { position.clone() };
                formula = Formula::Load { read, offset };
            }
            Formula::Load { read, offset } => {
                *read = position_or_push(&mut reads, (BufferId(*read), group.reads[*read].clone()));
                *offset = offset.at(point);
            }
            Formula::Constant(_) => {}
            Formula::Index(value) => *value = value.at(point),
            Formula::Map(_, operands) => {
                *operands = operands.iter().map(|&operand| places[operand]).collect()
            }
            Formula::MultiplyAdd(operands) => *operands = operands.map(|operand| places[operand]),
            Formula::Padded { margins, inside, .. } => {
                *margins = margins.iter().map(|margin| margin.at(point)).collect();
                *inside = places[*inside];
            }
            Formula::Gather { index, source, fault, .. } => {
                (*index, *source) = (places[*index], places[*source]);
                *fault = position_or_push(&mut faults, *fault);
            }
            _ => unreachable!("a GEMM's group has no formula that spans a row"),
        }
        // The map has one variable in the place of all the domain's. Those of gathers stay as they are.
        let (of_gathers, of_domain) = (entry.variables >> AXES << AXES, entry.variables % (1 << AXES));
        let variables = of_gathers | u64::from(of_domain != 0) << BATCH;
        places[id] = entries.len();
        entries.push(Entry { formula, dtype: entry.dtype, variables, level: 0 });
    }

    let (reads, types) = reads.into_iter().unzip();
    let write =
        |write: &Write| Write { offset: write.offset.at(point), value: places[write.value], ..write.clone() };
    let fused = Fused {
        domain: Domain::Map,
        extents: std::array::from_fn(|axis| if axis == BATCH { count.clone() } else { 1.into() }),
        entries,
        reads: types,
        writes: writes.iter().map(write).collect(),
        crop: Vec::new(),
        faults: faults.iter().map(|&number| group.faults[number].clone()).collect(),
        ..*group
    };
    Cut { fused, reads, faults }
}
