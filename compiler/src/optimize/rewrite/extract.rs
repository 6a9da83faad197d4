//! From an e-graph to a graph: one e-node for each class, with a shared class paid for once.
//!
//! The search starts from the graph that was loaded and changes one choice at a time. It counts each
//! class's users, so it knows exactly what a change adds and frees, and takes only those that save.

use egg::Id;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;
use wavefuse_ir::{Graph, GraphError, Node, NodeId, Op};

use super::cost::{self, Cost};
use super::egraph::{EGraph, ENode, Loaded, Operator};

/// How often each class that is in use gets to change its e-node. What is left is found from the next e-graph.
const MAX_SWEEPS: usize = 3;
/// The most classes that one change may bring in. This bounds the time that trying a change takes.
const MAX_NEW_CLASSES: usize = 512;

/// The cheapest graph that the search finds in an e-graph that was loaded from `graph`.
pub fn cheapest(loaded: &Loaded, graph: &Graph) -> Result<Graph, GraphError> {
    let mut choices = Choices::new(loaded);
    for _ in 0..MAX_SWEEPS {
        if !choices.sweep() {
            break;
        }
    }
    choices.build(graph, &loaded.classes)
}

/// An e-node for each class, with no cycle among them. Tables are indexed by canonical id.
struct Choices<'a> {
    egraph: &'a EGraph,
    outputs: Vec<Id>,
    chosen: Vec<&'a ENode>,
    users: Vec<u32>,
}

impl<'a> Choices<'a> {
    /// Chooses each class's oldest e-node: the loaded one if there is one, and its operands are older still.
    fn new(Loaded { egraph, outputs, .. }: &'a Loaded) -> Self {
        let mut chosen: Vec<&ENode> = egraph.nodes().iter().collect();
        for (id, enode) in egraph.nodes().iter().enumerate().rev() {
            chosen[usize::from(egraph.find(id.into()))] = enode;
        }
        let outputs: Vec<Id> = outputs.iter().map(|&output| egraph.find(output)).collect();
        let mut choices = Self { egraph, outputs: outputs.clone(), users: vec![0; chosen.len()], chosen };
        choices.count(outputs, 1);
        choices
    }

    fn operands(&self, enode: &'a ENode) -> impl Iterator<Item = Id> + use<'a> {
        let egraph = self.egraph;
        enode.operands.iter().map(move |&operand| egraph.find(operand))
    }

    /// Gives each class one user more (`change` is 1) or less (-1). Returns the cost of the classes that
    /// thereby come into use or go out of it.
    fn count(&mut self, mut pending: Vec<Id>, change: i32) -> Cost {
        let mut cost = 0;
        while let Some(class) = pending.pop() {
            let (users, enode) = (&mut self.users[usize::from(class)], self.chosen[usize::from(class)]);
            let before = std::mem::replace(users, users.strict_add_signed(change));
            if before == 0 || *users == 0 {
                cost += cost::of_enode(self.egraph, class, enode);
                pending.extend(self.operands(enode));
            }
        }
        cost
    }

    /// Changes the e-node of a class that is in use, and returns how much the total grew.
    fn switch(&mut self, class: Id, new: &'a ENode) -> Cost {
        let old = std::mem::replace(&mut self.chosen[usize::from(class)], new);
        // Adding first stops the freeing at what both e-nodes need.
        let added = cost::of_enode(self.egraph, class, new) + self.count(self.operands(new).collect(), 1);
        added - cost::of_enode(self.egraph, class, old) - self.count(self.operands(old).collect(), -1)
    }

    /// Tries every e-node of every class in use, operands first. Says whether any was better.
    fn sweep(&mut self) -> bool {
        let egraph = self.egraph;
        // A settled class needs only settled ones, so the search for a cycle can stop there.
        let mut is_settled = vec![false; self.chosen.len()];
        let mut has_improved = false;
        for class in self.in_order() {
            let is_open = !is_settled[usize::from(class)] && self.users[usize::from(class)] > 0;
            for enode in egraph[class].iter().filter(|_| is_open && egraph[class].len() > 1) {
                let Some(needed) = self.open_below(enode, class, &is_settled) else { continue };
                let old = self.chosen[usize::from(class)];
                if self.switch(class, enode) < 0 {
                    for below in needed {
                        is_settled[usize::from(below)] = true;
                    }
                    has_improved = true;
                } else {
                    self.switch(class, old);
                }
            }
            is_settled[usize::from(class)] = true;
        }
        has_improved
    }

    /// The unsettled or unused classes that `enode` needs, unless `class` is among them or they are too many.
    /// An unused one can stand on a chain as long as the graph, which each try would count again.
    fn open_below(&self, enode: &'a ENode, class: Id, is_settled: &[bool]) -> Option<Vec<Id>> {
        let mut pending: Vec<Id> = self.operands(enode).collect();
        let mut needed = Vec::new();
        while let Some(next) = pending.pop() {
            if next == class || needed.len() > MAX_NEW_CLASSES {
                return None;
            }
            let is_open = !is_settled[usize::from(next)] || self.users[usize::from(next)] == 0;
            if is_open && !needed.contains(&next) {
                needed.push(next);
                pending.extend(self.operands(self.chosen[usize::from(next)]));
            }
        }
        Some(needed)
    }

    /// The classes in use, each after its operands, which come from left to right.
    fn in_order(&self) -> Vec<Id> {
        let vertex = |class: Id| NodeIndex::new(class.into());
        let mut uses = DiGraph::<(), ()>::new();
        for _ in &self.chosen {
            uses.add_node(());
        }
        for (class, &enode) in self.chosen.iter().enumerate().filter(|&(class, _)| self.users[class] > 0) {
            for operand in self.operands(enode) {
                uses.add_edge(NodeIndex::new(class), vertex(operand), ());
            }
        }
        let (mut search, mut order) = (DfsPostOrder::empty(&uses), Vec::new());
        for &output in &self.outputs {
            search.move_to(vertex(output));
            while let Some(class) = search.next(&uses) {
                order.push(Id::from(class.index()));
            }
        }
        order
    }

    /// The node of the loaded graph that each class in `order` stands for: the first that it holds, or if a rule
    /// made it, the one that its first user stands for. `classes` has the class of each node.
    fn stand_ins(&self, order: &[Id], classes: &[Id]) -> Vec<Option<NodeId>> {
        let mut held = vec![None; self.chosen.len()];
        for (node, &class) in classes.iter().enumerate() {
            held[usize::from(self.egraph.find(class))].get_or_insert(NodeId::new(node));
        }
        let mut nodes = held.clone();
        for &class in order.iter().rev() {
            for operand in self.operands(self.chosen[usize::from(class)]).map(usize::from) {
                nodes[operand] = held[operand].or(nodes[usize::from(class)]);
            }
        }
        nodes
    }

    fn build(&self, graph: &Graph, classes: &[Id]) -> Result<Graph, GraphError> {
        let signature = graph.signature();
        let mut builder = super::builder_for(graph)?;
        let mut built = vec![NodeId::new(0); self.chosen.len()];
        let order = self.in_order();
        let stand_ins = self.stand_ins(&order, classes);
        for class in order {
            builder.stand_for(graph, stand_ins[usize::from(class)].expect("it is an output, or has a user"));
            let enode = self.chosen[usize::from(class)];
            let mut operands = self.operands(enode).map(|operand| built[usize::from(operand)]);
            let mut next = || operands.next().expect("an e-node has its operator's operands");
            let op = match &enode.operator {
                Operator::Opaque(id) => graph[*id].op.with_operands(|_| next()),
                Operator::Number(value) => Op::Fill(*value),
                Operator::View(index) => Op::View { source: next(), index: index.clone(), fill: None },
                Operator::Contract => Op::Contract { left: next(), right: next() },
                Operator::Map(op) => Op::Map(*op, operands.collect()),
            };
            built[usize::from(class)] = builder.add(Node { op, ty: (*enode.ty).clone() })?;
        }
        let outputs = self.outputs.iter().map(|&output| built[usize::from(output)]);
        Ok(builder.finish_open(signature.outputs.iter().map(|output| output.name.as_str()).zip(outputs)))
    }
}
