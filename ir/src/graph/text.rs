//! The text form of graphs: one line for each node.

use std::fmt;

use super::{Graph, Node, NodeId, Op};
use crate::comma_separated;

impl Op {
    /// The operation's name in text and in errors.
    pub fn name(&self) -> String {
        match self {
            Op::Input(_) => "input".into(),
            Op::Const(_) => "const".into(),
            Op::Fill(_) => "fill".into(),
            Op::Iota(_) => "iota".into(),
            Op::Map(op, _) => op.to_string(),
            Op::View { .. } => "view".into(),
            Op::Reduce { op, .. } => format!("reduce_{op}"),
            Op::Contract { .. } => "contract".into(),
            Op::Gather { .. } => "gather".into(),
            Op::Scatter { combine: None, .. } => "scatter".into(),
            Op::Scatter { combine: Some(op), .. } => format!("scatter_{op}"),
            Op::Scan { op, .. } => format!("scan_{op}"),
            Op::Sort { descending, .. } => if *descending { "sort_descending" } else { "sort" }.into(),
        }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {{", self.signature)?;
        for requirement in &self.signature.requirements {
            // Every symbolic shape has a requirement on its size, which would drown the others.
            if requirement.non_negative.constant_term() < crate::index::MAX_EXTENT / 2 {
                writeln!(f, "  require {} >= 0", requirement.non_negative)?;
            }
        }
        for (id, Node { op, ty }) in self.nodes() {
            let operands = comma_separated(op.operands());
            let details = match op {
                Op::Input(input) => self.signature.inputs[*input].name.escape_debug().to_string(),
                Op::Const(tensor) => format!("{tensor:?}"),
                Op::Fill(value) => value.to_string(),
                Op::Iota(value) => value.to_string(),
                Op::Map(..) | Op::Contract { .. } => operands,
                Op::View { index, fill, .. } => {
                    let fill = fill.map(|fill| format!(" else {fill}")).unwrap_or_default();
                    format!("{operands}[{}]{fill}", comma_separated(index))
                }
                Op::Reduce { axes, .. } => format!("{operands} over {axes:?}"),
                Op::Gather { axis, .. }
                | Op::Scatter { axis, .. }
                | Op::Scan { axis, .. }
                | Op::Sort { axis, .. } => format!("{operands} along {axis}"),
            };
            writeln!(f, "  {id}: {ty} = {} {details}", op.name())?;
        }
        writeln!(f, "  return {}\n}}", comma_separated(&self.outputs))
    }
}
