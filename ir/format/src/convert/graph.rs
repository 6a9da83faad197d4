//! Graphs, whose constants are kept beside them.

use std::sync::Arc;

use wavefuse_ir::{Graph, Node, NodeId, Op, Scalar, Tensor};

use super::{Stored, restore, stored_struct, variant};
use crate::{CompilerOptions, Result, damaged, schema};

pub fn store_graph(graph: &Graph, options: &CompilerOptions) -> schema::Graph {
    schema::Graph {
        signature: graph.signature().store(),
        nodes: graph.nodes().map(|(_, node)| store_node(node)).collect(),
        outputs: graph.outputs().iter().map(Stored::store).collect(),
        options: options.store(),
    }
}

/// The graph, verified. `constants` has a tensor for each constant node, in order.
pub fn restore_graph(form: schema::Graph, constants: &[Arc<Tensor>]) -> Result<(Graph, CompilerOptions)> {
    let mut constants = constants.iter();
    let nodes =
        form.nodes.into_iter().map(|node| restore_node(node, &mut constants)).collect::<Result<_>>()?;
    let graph = Graph::from_parts(restore(form.signature)?, nodes, restore(form.outputs)?);
    Ok((graph.map_err(damaged)?, restore(form.options)?))
}

fn store_node(Node { op, ty }: &Node) -> schema::Node {
    let stored = match op {
        Op::Input(number) => schema::Op::Input(number.store()),
        Op::Const(_) => schema::Op::Const(()),
        Op::Fill(value) => schema::Op::Fill(value.store()),
        Op::Iota(value) => schema::Op::Iota(value.store()),
        Op::Map(operator, _) => schema::Op::Map(operator.store()),
        Op::View { source: _, index, fill } => {
            schema::Op::View(schema::View { index: index.store(), fill: fill.store() })
        }
        Op::Reduce { op, source: _, axes } => {
            schema::Op::Reduce(schema::Reduce { op: op.store(), axes: axes.store() })
        }
        Op::Contract { left: _, right: _ } => schema::Op::Contract(()),
        Op::Gather { source: _, indices: _, axis } => {
            schema::Op::Gather(schema::Gather { axis: axis.store() })
        }
        Op::Scatter { target: _, indices: _, updates: _, axis, combine } => {
            schema::Op::Scatter(schema::Scatter { axis: axis.store(), combine: combine.store() })
        }
        Op::Scan { op, source: _, axis } => {
            schema::Op::Scan(schema::Scan { op: op.store(), axis: axis.store() })
        }
        Op::Sort { source: _, axis, descending } => {
            schema::Op::Sort(schema::Sort { axis: axis.store(), descending: *descending })
        }
    };
    schema::Node { ty: ty.store(), operands: op.operands().store(), op: Some(stored) }
}

fn restore_node(form: schema::Node, constants: &mut std::slice::Iter<'_, Arc<Tensor>>) -> Result<Node> {
    let operands: Vec<NodeId> = restore(form.operands)?;
    let op = match (variant(form.op, "a node")?, &operands[..]) {
        (schema::Op::Input(number), []) => Op::Input(restore(number)?),
        (schema::Op::Const(()), []) => {
            Op::Const(constants.next().ok_or_else(|| damaged("a tensor is missing"))?.clone())
        }
        (schema::Op::Fill(value), []) => Op::Fill(restore(value)?),
        (schema::Op::Iota(value), []) => Op::Iota(restore(value)?),
        (schema::Op::Map(operator), operands) => Op::Map(restore(operator)?, operands.to_vec()),
        (schema::Op::View(view), &[source]) => {
            Op::View { source, index: restore(view.index)?, fill: restore(view.fill)? }
        }
        (schema::Op::Reduce(reduce), &[source]) => {
            Op::Reduce { op: restore(reduce.op)?, source, axes: restore(reduce.axes)? }
        }
        (schema::Op::Contract(()), &[left, right]) => Op::Contract { left, right },
        (schema::Op::Gather(gather), &[source, indices]) => {
            Op::Gather { source, indices, axis: restore(gather.axis)? }
        }
        (schema::Op::Scatter(schema::Scatter { axis, combine }), &[target, indices, updates]) => {
            Op::Scatter { target, indices, updates, axis: restore(axis)?, combine: restore(combine)? }
        }
        (schema::Op::Scan(scan), &[source]) => {
            Op::Scan { op: restore(scan.op)?, source, axis: restore(scan.axis)? }
        }
        (schema::Op::Sort(sort), &[source]) => {
            Op::Sort { source, axis: restore(sort.axis)?, descending: sort.descending }
        }
        _ => return Err(damaged("a node has the wrong number of operands")),
    };
    Ok(Node { op, ty: restore(form.ty)? })
}

stored_struct!(CompilerOptions { rules, fuse });

impl Stored for NodeId {
    type Form = u32;

    fn store(&self) -> u32 {
        self.index() as u32
    }

    fn restore(form: u32) -> Result<Self> {
        Ok(NodeId::new(form as usize))
    }
}

impl Stored for Scalar {
    type Form = schema::Scalar;

    fn store(&self) -> schema::Scalar {
        schema::Scalar { dtype: self.dtype().store(), bits: self.bits() }
    }

    fn restore(form: schema::Scalar) -> Result<Self> {
        Ok(Scalar::from_bits(restore(form.dtype)?, form.bits))
    }
}
