//! Which of a graph's nodes its outputs need, and in what order. Files need not be sorted.

use std::collections::{HashMap, HashSet};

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
    let (mut sorted, mut read, mut is_done) = (Vec::new(), HashSet::new(), HashMap::new());
    // A depth-first walk with a stack of its own, as a model may be deeper than the thread's.
    let mut stack: Vec<(Option<usize>, std::vec::IntoIter<&str>)> =
        vec![(None, Vec::from(outputs).into_iter())];
    while let Some((number, unvisited)) = stack.last_mut() {
        let Some(name) = unvisited.next() else {
            if let Some(number) = *number {
                is_done.insert(number, true);
                sorted.push(number);
            }
            stack.pop();
            continue;
        };
        read.insert(name);
        let Some(&producer) = producers.get(name) else { continue };
        match is_done.get(&producer) {
            Some(true) => {}
            Some(false) => {
                let cause = format!("the graph has a cycle: {} depends on itself", quoted(name));
                return Err(Obstacle::new(cause).at(&place(&nodes[producer])));
            }
            None => {
                is_done.insert(producer, false);
                stack.push((Some(producer), reads(&nodes[producer]).into_iter()));
            }
        }
    }
    // The file's own order is the one that its author knows, and often the one that needs least memory.
    let is_forward = |&number: &usize| {
        reads(&nodes[number]).iter().filter_map(|name| producers.get(name)).all(|&producer| producer < number)
    };
    if sorted.iter().all(is_forward) {
        sorted.sort();
    }
    Ok((sorted.into_iter().map(|number| &nodes[number]).collect(), read))
}
