//! Shows a fusion: as text with each group's formulas and the refused merges, and as a drawing.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use wavefuse_ir::text::is_unprintable;
use wavefuse_ir::{NodeId, Op, comma_separated};

use super::Fusion;

impl fmt::Display for Fusion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, group) in self.groups.iter().chain(self.copies.iter().map(|(_, copy)| copy)).enumerate()
        {
            let (reads, writes) = (comma_separated(&group.reads), comma_separated(&group.writes));
            let when = if group.is_prepare { " at load" } else { "" };
            write!(f, "group {number}{when}: ({reads}) -> ({writes}) = {}", group.fused)?;
        }
        self.refusals
            .iter()
            .try_for_each(|(a, b, why)| writeln!(f, "groups {a} and {b} are not fused: {why}"))
    }
}

impl Fusion<'_> {
    /// The graph for Graphviz, with a box around each group. Views and fills are in each box that uses them,
    /// as each kernel works them out for itself.
    pub fn dot(&self) -> String {
        let (graph, signature) = (self.graph, self.graph.signature());
        let label = |id: NodeId| {
            let title = match &graph[id].op {
                Op::Input(input) => signature.inputs[*input].name.clone(),
                Op::Fill(value) => value.to_string(),
                op => format!("{id} {}", op.name()),
            };
            quoted(&[&title, &graph[id].ty.to_string()])
        };
        let given = graph.nodes().filter(|(_, node)| matches!(node.op, Op::Input(_) | Op::Const(_)));
        let mut names = HashMap::<NodeId, String>::new();
        let (mut lines, mut edges) = (Vec::new(), Vec::new());
        for (id, _) in given {
            lines.push(format!("n{} [label={}, shape=plaintext]", id.index(), label(id)));
            names.insert(id, format!("n{}", id.index()));
        }
        for (number, group) in self.groups.iter().enumerate() {
            let (when, style) = if group.is_prepare { (", at load", "dashed") } else { ("", "solid") };
            lines.push(format!("subgraph cluster_{number} {{"));
            lines.push(format!("  label=\"group {number}: {}{when}\"; style={style}", group.fused.kind()));
            names.extend(group.members.iter().map(|&id| (id, format!("n{}", id.index()))));
            let name = |id: NodeId| names.get(&id).cloned().unwrap_or(format!("n{}_{number}", id.index()));
            let (mut pending, mut drawn) = (BTreeSet::from_iter(group.members.clone()), Vec::new());
            // Operands come before their users, so each is met once.
            while let Some(id) = pending.pop_last() {
                let operands = graph[id].op.operands();
                edges.extend(operands.iter().map(|&operand| format!("{} -> {}", name(operand), name(id))));
                pending.extend(operands.into_iter().filter(|operand| !names.contains_key(operand)));
                drawn.push(format!("  {} [label={}]", name(id), label(id)));
            }
            lines.extend(drawn.into_iter().rev().chain(["}".into()]));
        }
        for (number, (output, id)) in signature.outputs.iter().zip(graph.outputs()).enumerate() {
            lines.push(format!("output{number} [label={}, shape=plaintext]", quoted(&[&output.name])));
            edges.push(format!("n{} -> output{number}", id.index()));
        }
        let body = String::from_iter(lines.iter().chain(&edges).map(|line| format!("  {line}\n")));
        format!("digraph {} {{\n{body}}}\n", quoted(&[&signature.name]))
    }
}

/// Lines as a string that Graphviz shows as it is. It reads backslashes, and HTML's entities too.
fn quoted(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        line.replace(is_unprintable, " ").replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", Vec::from_iter(lines.iter().map(escape)).join(r"\n"))
}
