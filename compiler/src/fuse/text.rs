//! Shows a fusion: as text with each group's formulas and the refused merges, and as a drawing.

use std::fmt;

use petgraph::dot::Dot;
use petgraph::graph::DiGraph;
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
    /// The kernels and the tensors between them, for Graphviz. Each box lists the nodes fused in it.
    pub fn dot(&self) -> String {
        let signature = self.graph.signature();
        let describe = |id: NodeId| match self.graph[id].op {
            Op::Input(input) => signature.inputs[input].name.clone(),
            ref op => format!("{id} {}", op.name()),
        };
        let mut drawing = DiGraph::<String, String>::new();
        let mut sources = vec![None; self.graph.nodes().len()];
        let mut connect =
            |drawing: &mut DiGraph<_, _>, reads: &[NodeId], label: String, writes: &[NodeId]| {
                let consumer = drawing.add_node(label);
                for &read in reads {
                    let source =
                        *sources[read.index()].get_or_insert_with(|| drawing.add_node(describe(read)));
                    drawing.add_edge(source, consumer, self.graph[read].ty.to_string());
                }
                writes.iter().for_each(|write| sources[write.index()] = Some(consumer));
            };
        for (number, group) in self.groups.iter().enumerate() {
            let members = group.members.iter().map(|&member| describe(member) + "\n");
            let label = format!("group {number}: {}\n{}", group.fused.kind(), members.collect::<String>());
            connect(&mut drawing, &group.reads, label, &group.writes);
        }
        for (output, &id) in signature.outputs.iter().zip(self.graph.outputs()) {
            connect(&mut drawing, &[id], output.name.clone(), &[]);
        }
        Dot::with_attr_getters(&drawing, &[], &|_, _| String::new(), &|_, _| "shape = box".into()).to_string()
    }
}
