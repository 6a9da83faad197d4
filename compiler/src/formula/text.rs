//! The text form of a kernel's formulas.

use std::fmt;

use wavefuse_ir::comma_separated;

use super::{Domain, Formula, Fused};

impl Fused {
    /// The schedule's name, which starts the names of its kernels.
    pub fn kind(&self) -> &'static str {
        match self.domain {
            Domain::Map => "map",
            Domain::Reduce => "reduce",
            Domain::Contract => "contract",
            Domain::Attention => "attention",
            Domain::Scan(_) => "scan",
            Domain::Sort { .. } => "sort",
            Domain::Scatter { .. } => "scatter",
        }
    }
}

impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.extents.iter().enumerate().filter(|(_, extent)| extent.as_constant() != Some(1));
        writeln!(
            f,
            "{}({}) {{",
            self.kind(),
            comma_separated(ranges.map(|(axis, extent)| format!("#{axis} < {extent}")))
        )?;
        for (id, entry) in self.entries.iter().enumerate() {
            let operands =
                comma_separated(entry.formula.operands().iter().map(|operand| format!("e{operand}")));
            let text = match &entry.formula {
                Formula::Constant(value) => value.to_string(),
                Formula::Index(value) => value.to_string(),
                Formula::Load { read, offset } => format!("read{read}[{offset}]"),
                Formula::Map(op, _) => format!("{op} {operands}"),
                Formula::MultiplyAdd(_) => format!("multiply_add {operands}"),
                Formula::Padded { margins, fill, .. } => {
                    format!("{operands} if {margins:?} >= 0 else {fill}")
                }
                Formula::Gather { index, variable, source, .. } => {
                    format!("e{source} with #{variable} = e{index}")
                }
                Formula::Reduce(op, _) => format!("reduce_{op} {operands}"),
                Formula::ColumnTotal(op, _) => format!("column_{op} {operands}"),
                Formula::Line(_) => format!("{:?} {operands}", self.domain).to_lowercase(),
                Formula::Contract { .. } => format!("contract {operands}"),
                Formula::Repaired { sum, term } => format!("e{sum} unless NaN, else the sum of e{term}"),
            };
            writeln!(f, "  e{id}: {} = {text}", entry.dtype)?;
        }
        for (number, write) in self.writes.iter().enumerate() {
            writeln!(f, "  write{number}[{}] = e{}", write.offset, write.value)?;
        }
        if !self.crop.is_empty() {
            writeln!(f, "  written if {:?} >= 0", self.crop)?;
        }
        if let Domain::Scatter { index, update, offset, combine, .. } = &self.domain {
            let combine = combine.map(|op| format!("{op} with ")).unwrap_or_default();
            writeln!(f, "  write0[{offset}] = {combine}e{update} with #{} = e{index}", super::DEPTH)?;
        }
        writeln!(f, "}}")
    }
}
