//! Algebraic rewriting on an e-graph: a graph goes in, and one that costs no more comes out.
//!
//! The result has the same inputs and outputs, keeps every requirement, and fails on the same indices, as
//! no rule drops an operand that is not a constant. Every budget is a count, so the result is repeatable.

mod chain;
mod cost;
mod distribute;
mod egraph;
mod extract;
mod identities;
mod scales;
#[cfg(test)]
mod tests;
mod written_out;

use egg::Id;
use wavefuse_ir::{Builder, Graph, GraphError, Op, Requirement};

use crate::permissions::{Permissions, RuleSet};
use egraph::{EGraph, ENode, Loaded};

/// A directed rule. What it may change numerically is stated on its function.
struct Rule {
    #[cfg_attr(not(test), expect(dead_code, reason = "tests and the manual find a rule by its name"))]
    name: &'static str,
    /// The smallest set that has it.
    set: RuleSet,
    /// Adds another way to compute an e-node of a class, and gives the class of that.
    apply: fn(&mut EGraph, Id, &ENode) -> Option<Id>,
}

macro_rules! rules {
    ($($set:ident: $module:ident::$name:ident,)*) => {
        &[$(Rule { name: stringify!($name), set: RuleSet::$set, apply: $module::$name }),*]
    };
}

const RULES: &[Rule] = rules![
    Exact: identities::neutral_operand,
    Exact: identities::repeated_operand,
    Exact: identities::double_negation,
    Exact: identities::absorbed_negation,
    Exact: identities::already_whole,
    Exact: identities::lossless_cast,
    Exact: identities::exact_reciprocal,
    Accurate: chain::order_chain,
    Accurate: distribute::distribute_product,
    Accurate: distribute::factor_products,
    Reassociate: scales::fold_result_scale,
    Reassociate: scales::fold_operand_scale,
];

/// The compiler reads no constant with more elements, but treats it as a weight. So compiling, and finding
/// a program in a cache, take no longer for a model with more weights.
pub const MAX_READ_ELEMENTS: usize = 1 << 14;
/// How often the cheapest graph so far seeds a new e-graph, in which rules see its true sharing.
const MAX_EGRAPHS: usize = 6;
/// How often in one e-graph every rule is tried on every e-node. A round can open the way for another rule, but
/// longer sequences are left to the next e-graph, which is small again.
const MAX_ROUNDS: usize = 3;
/// Rules stop when the e-graph has this many e-nodes for each node of the graph, and `SPARE_ENODES` more. So
/// memory is linear in a large graph, and a small one still has room.
const ENODES_PER_NODE: usize = 8;
const SPARE_ENODES: usize = 4096;

/// The cheapest graph that `rules` lead to.
pub fn rewrite(graph: &Graph, rules: RuleSet) -> Graph {
    let allowed = Vec::from_iter(RULES.iter().filter(|rule| rule.set <= rules));
    let permissions = rules.permissions();
    match rules {
        RuleSet::None => graph.clone(),
        _ if permissions.written_out_layers => improve(&written_out::restate(graph), &allowed, permissions),
        _ => improve(graph, &allowed, permissions),
    }
}

/// The start of another graph with this one's signature: its requirements and inputs.
pub(crate) fn builder_for(graph: &Graph) -> Result<Builder, GraphError> {
    let signature = graph.signature();
    let mut builder = Builder::replacing(signature);
    for Requirement { non_negative, message, origin } in &signature.requirements {
        builder.set_origin(origin.0.clone());
        builder.require(non_negative.clone(), || message.clone())?;
    }
    let mut input_nodes = vec![None; signature.inputs.len()];
    for (id, node) in graph.nodes() {
        if let Op::Input(number) = node.op {
            input_nodes[number] = Some(id);
        }
    }
    for (input, node) in signature.inputs.iter().zip(input_nodes) {
        if let Some(id) = node {
            builder.stand_for(graph, id);
        }
        builder.input(&input.name, input.ty.clone(), input.is_weight)?;
    }
    Ok(builder)
}

fn improve(graph: &Graph, rules: &[&Rule], permissions: Permissions) -> Graph {
    let (mut best, mut loaded) = (graph.clone(), Loaded::new(graph, permissions));
    for _ in 0..MAX_EGRAPHS {
        if !saturate(&mut loaded.egraph, rules) {
            break;
        }
        // A form that is past one of the graph's limits, such as that on rank, is no improvement.
        let Ok(candidate) = extract::cheapest(&loaded, &best) else { break };
        let next = Loaded::new(&candidate, permissions);
        if next.cost >= loaded.cost {
            break;
        }
        (best, loaded) = (candidate, next);
    }
    best
}

/// Applies the rules until they find nothing new or a budget is spent. Says whether they found anything.
fn saturate(egraph: &mut EGraph, rules: &[&Rule]) -> bool {
    let max_enodes = egraph.nodes().len() * ENODES_PER_NODE + SPARE_ENODES;
    for round in 0..MAX_ROUNDS {
        let mut classes: Vec<Id> = egraph.classes().map(|class| class.id).collect();
        classes.sort_unstable();
        let mut equalities = Vec::new();
        // Users come first, so that a chain of GEMMs is met at its end.
        for class in classes.into_iter().rev() {
            for enode in egraph::enodes(egraph, class) {
                for rule in rules {
                    if egraph.nodes().len() < max_enodes {
                        equalities.extend((rule.apply)(egraph, class, &enode).map(|equal| (class, equal)));
                    }
                }
            }
        }
        let mut has_merged = false;
        for (class, equal) in equalities {
            has_merged |= egraph.union(class, equal);
        }
        egraph.rebuild();
        if !has_merged {
            return round > 0;
        }
    }
    true
}
