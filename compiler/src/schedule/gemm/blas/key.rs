//! Names what a GEMM has besides its shape, for the tuning table.

use std::collections::BTreeSet;

use super::operand::{LEFT, RIGHT};
use crate::formula::{Formula, Fused};

/// A letter for each operand (`t` if its columns lie side by side in memory, else `n`), the fused
/// operators, and a digest of how they connect. Sizes, offsets and constants have no part in it.
pub fn key(fused: &Fused) -> String {
    let letter = |[row, column]: [usize; 2]| if fused.is_denser_along(row, column) { 't' } else { 'n' };
    let siblings = fused.contractions().count();
    let (mut operators, mut structure) = (BTreeSet::new(), format!("{} {:?}", fused.kind(), fused.roots()));
    for entry in &fused.entries {
        let operator = match &entry.formula {
            Formula::Map(op, _) => op.to_string().chars().take_while(|c| c.is_alphanumeric()).collect(),
            Formula::MultiplyAdd(_) => "fma".into(),
            Formula::Padded { .. } => "pad".into(),
            Formula::Gather { .. } => "gather".into(),
            Formula::Reduce(op, _) => format!("reduce_{op}"),
            _ => String::new(),
        };
        // A window or a split axis makes a load dearer than a plain matrix.
        let digits = match &entry.formula {
            Formula::Load { offset, .. } => {
                offset.terms().iter().filter(|term| !term.atoms.is_empty()).count()
            }
            _ => 0,
        };
        structure += &format!(
            "{operator} {} {:?} {} {digits};",
            entry.dtype,
            entry.formula.operands(),
            entry.variables
        );
        operators.extend((!operator.is_empty()).then_some(operator));
    }
    // FNV-1a: unlike the standard library's hashers, it is the same in every build.
    let digest = structure
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let times = if siblings > 1 { format!(" x{siblings}") } else { String::new() };
    let operators: String = operators.iter().map(|operator| format!(" +{operator}")).collect();
    format!("{}{}{times}{operators} #{digest:08x}", letter(LEFT), letter(RIGHT))
}
