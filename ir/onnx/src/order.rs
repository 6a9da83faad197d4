//! Which of a graph's nodes its outputs need, and in what order. Files need not be sorted.

use std::collections::{HashMap, HashSet};

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, EdgeRef, Walker};

use crate::obstacle::quoted;
use crate::{Obstacle, proto};

/// How messages refer to a node.
pub fn place(node: &proto::Node) -> String {
    let operator = node.op_type.escape_debug();
    match node.output.first() {
        Some(output) if node.name.is_empty() => format!("the {operator} node that gives {}", quoted(output)),
        _ => format!("{operator} node {}", quoted(&node.name)),
    }
}

/// The names of a graph's initializers, dense and sparse.
pub fn initializer_names(graph: &proto::Graph) -> impl Iterator<Item = &str> {
    let sparse = graph.sparse_initializer.iter().filter_map(|tensor| tensor.values.as_ref());
    graph.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str())
}

pub fn names(values: &[proto::ValueInfo]) -> impl Iterator<Item = &str> {
    values.iter().map(|value| value.name.as_str())
}

/// A node with a long list of inputs, outputs or numbers counts once more for so many of them.
pub const NAMES_IN_A_NODE: usize = 64;

/// How many nodes these are, with those of their subgraphs.
pub fn size(nodes: &[proto::Node]) -> usize {
    let own = |node: &proto::Node| {
        let lists = node.attribute.iter().map(|it| 1 + it.ints.len() + it.floats.len() + it.strings.len());
        let graphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
        let names = node.input.len() + node.output.len() + lists.sum::<usize>();
        1 + names / NAMES_IN_A_NODE + graphs.map(graph_size).sum::<usize>()
    };
    nodes.iter().map(own).sum()
}

/// A graph without nodes counts too, as a loop may repeat it.
pub fn graph_size(graph: &proto::Graph) -> usize {
    let names = graph.input.len() + graph.output.len() + graph.initializer.len();
    (size(&graph.node) + names / NAMES_IN_A_NODE).max(1)
}

/// A node's inputs, and what its subgraphs read from outside.
fn reads(node: &proto::Node) -> Vec<&str> {
    let mut read: Vec<&str> = node.input.iter().map(String::as_str).collect();
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_deref()) {
        let results = graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let own: HashSet<&str> = names(&graph.input).chain(initializer_names(graph)).chain(results).collect();
        let inner = graph.node.iter().flat_map(reads).chain(names(&graph.output));
        read.extend(inner.filter(|name| !own.contains(name)));
    }
    read
}

/// The nodes that `outputs` need, each after those that it reads, and every name that is read.
pub fn needed<'a>(
    nodes: &'a [proto::Node],
    outputs: &[&'a str],
) -> Result<(Vec<&'a proto::Node>, HashSet<&'a str>), Obstacle> {
    let mut producers = HashMap::new();
    for (number, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), number).is_some() {
                return Err(Obstacle::new(format!("{} is defined twice", quoted(name))).at(&place(node)));
            }
        }
    }
    // An edge leads from each node to the producer of each name that it reads. One more node reads the outputs.
    let mut read_by = Vec::from_iter(nodes.iter().map(reads));
    read_by.push(outputs.to_vec());
    let mut dependencies = DiGraph::<(), &str>::new();
    let vertices = Vec::from_iter(read_by.iter().map(|_| dependencies.add_node(())));
    for (&reader, names) in vertices.iter().zip(&read_by) {
        for &name in names {
            if let Some(&producer) = producers.get(name) {
                dependencies.add_edge(reader, vertices[producer], name);
            }
        }
    }
    // This walk has a stack of its own, as a model may be deeper than the thread's.
    let mut sorted =
        Vec::from_iter(DfsPostOrder::new(&dependencies, vertices[nodes.len()]).iter(&dependencies));
    let read = HashSet::from_iter(sorted.iter().flat_map(|reader| &read_by[reader.index()]).copied());
    sorted.pop();

    // In post-order, only an edge that closes a cycle leads to a node that has not come yet.
    let mut passed = HashSet::<NodeIndex>::new();
    for &reader in &sorted {
        if let Some(edge) = dependencies.edges(reader).find(|edge| !passed.contains(&edge.target())) {
            let cause = format!("the graph has a cycle: {} depends on itself", quoted(edge.weight()));
            return Err(Obstacle::new(cause).at(&place(&nodes[edge.target().index()])));
        }
        passed.insert(reader);
    }
    // The file's own order is the one that its author knows, and often the one that needs least memory.
    if sorted.iter().all(|&reader| dependencies.neighbors(reader).all(|producer| producer < reader)) {
        sorted.sort();
    }
    Ok((sorted.into_iter().map(|vertex| &nodes[vertex.index()]).collect(), read))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outputs of the needed nodes, in order. Each node is its output's letter and then those of its inputs.
    fn order(nodes: &str) -> Result<String, String> {
        let node = |letters: &str| {
            let mut names = letters.chars().map(String::from);
            proto::Node { output: Vec::from_iter(names.next()), input: names.collect(), ..Default::default() }
        };
        let nodes = Vec::from_iter(nodes.split(' ').map(node));
        let (sorted, _) = needed(&nodes, &["y"]).map_err(|obstacle| obstacle.to_string())?;
        Ok(sorted.iter().map(|node| &*node.output[0]).collect())
    }

    #[test]
    fn a_sorted_file_keeps_its_order() {
        assert_eq!(order("a b u cb yca").unwrap(), "abcy");
    }

    #[test]
    fn an_unsorted_file_is_walked_in_the_order_of_each_nodes_inputs() {
        assert_eq!(order("ycabc a b cbd d").unwrap(), "bdcay");
    }

    #[test]
    fn only_a_cycle_that_an_output_needs_is_refused() {
        assert_eq!(order("ab ba y").unwrap(), "y");
        assert!(order("ab ba ya").unwrap_err().contains("`a` depends on itself"));
        assert!(order("yy").unwrap_err().contains("`y` depends on itself"));
    }
}
