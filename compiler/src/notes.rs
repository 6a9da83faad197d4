//! Writes the notes that lead from launches and fault flags back to the graph: what a group computes, for which
//! nodes, and how many bytes and operations each of its launches takes. No generated code depends on them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use wavefuse_ir::index::element_count;
use wavefuse_ir::program::{
    Activation, Buffer, BufferId, FaultNote, Gemm, GroupNote, Launch, LaunchNote, Operand,
};
use wavefuse_ir::{Expr, Graph, MapOp, NodeId, Op, TensorType};

use crate::formula::{AXES, BATCH, COLUMN, DEPTH, Domain, Formula, Fused, INNER, ROW, fault_message};
use crate::fuse::Group;
use crate::kernel::{Address, Instruction, Kernel, Memory, Statement};

/// The note of a group that may run as these launches.
pub fn group(graph: &Graph, group: &Group, launches: Vec<LaunchNote>) -> GroupNote {
    // A mere copy to an output has no members.
    let mut nodes = if group.members.is_empty() { group.writes.clone() } else { group.members.clone() };
    nodes.sort_by_key(|&id| prominence(&graph[id].op));
    let gemms = Vec::from_iter(nodes.iter().filter_map(|&id| match graph[id].op {
        Op::Contract { left, right } => Some([left, right]),
        _ => None,
    }));
    let (head, tensors) = match (&group.fused.domain, &gemms[..], &graph[nodes[0]].op) {
        _ if group.members.is_empty() => (Some("copy".into()), vec![nodes[0]]),
        (Domain::Attention, &[[queries, keys], [_, values]], _) => {
            (Some("attention".into()), vec![queries, keys, values])
        }
        (_, [only], _) => (Some("GEMM".into()), only.to_vec()),
        (_, [first, ..], _) => (Some(format!("{} GEMMs", gemms.len())), first.to_vec()),
        (_, _, Op::Reduce { source, .. } | Op::Sort { source, .. }) => (None, vec![*source]),
        (_, _, Op::Map(MapOp::Cast(_), _)) => (Some("cast".into()), vec![nodes[0]]),
        (_, _, Op::View { .. } | Op::Fill(_) | Op::Iota(_)) => (Some("copy".into()), vec![nodes[0]]),
        _ => (None, vec![nodes[0]]),
    };
    // The word "attention" covers its softmax.
    let named = nodes.iter().filter(|_| !group.members.is_empty() && group.fused.domain != Domain::Attention);
    let named = named
        .map(|&id| &graph[id].op)
        .filter(|op| !matches!(op, Op::Contract { .. }) && prominence(op) <= Prominence::Arithmetic);
    GroupNote {
        operations: distinct(head.into_iter().chain(named.map(Op::name))),
        types: tensors.iter().map(|&id| graph[id].ty.clone()).collect(),
        nodes: distinct(nodes.iter().map(|&id| graph.written(id))),
        launches,
    }
}

/// How much an operation says about the kernel that it is in, the most telling first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Prominence {
    Gemm,
    OwnSchedule,
    Gather,
    Arithmetic,
    Cast,
    Movement,
}

fn prominence(op: &Op) -> Prominence {
    match op {
        Op::Contract { .. } => Prominence::Gemm,
        Op::Reduce { .. } | Op::Scatter { .. } | Op::Scan { .. } | Op::Sort { .. } => Prominence::OwnSchedule,
        Op::Gather { .. } => Prominence::Gather,
        Op::Map(MapOp::Cast(_), _) => Prominence::Cast,
        Op::Map(..) => Prominence::Arithmetic,
        Op::Input(_) | Op::Const(_) | Op::Fill(_) | Op::Iota(_) | Op::View { .. } => Prominence::Movement,
    }
}

fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}

/// The note of a group's fault flag, which has this message.
pub fn fault(graph: &Graph, group: &Group, flag: BufferId, message: &str) -> FaultNote {
    let sets_it = |id: &NodeId| match graph[*id].op {
        Op::Gather { source, axis, .. } => fault_message("gather", &graph[source].ty.shape[axis]) == message,
        Op::Scatter { axis, .. } => fault_message("scatter", &graph[*id].ty.shape[axis]) == message,
        _ => false,
    };
    FaultNote {
        flag,
        nodes: group.members.iter().copied().filter(sets_it).map(|id| graph.written(id)).collect(),
    }
}

/// The note of a call of a BLAS library, which does only part of its group's work. Its nodes are left to fill in.
pub fn call(gemm: &Gemm, buffers: &[Buffer]) -> GroupNote {
    let [batch, m, n, k] = gemm.shape.extents();
    let matrices = |operand: &Operand, rows: &Expr, columns: &Expr| {
        let is_stack = *batch != 1.into() && operand.batch_stride != 0.into();
        TensorType::new(gemm.shape.dtype, is_stack.then_some(batch).into_iter().chain([rows, columns]))
    };
    let types = vec![matrices(&gemm.left, m, k), matrices(&gemm.right, k, n)];
    let others = gemm.bias.iter().chain([&gemm.result]).map(|id| &buffers[id.0].ty);
    let activation = gemm.activation.map(|Activation::GeluTanh| "gelu");
    let epilogue = Vec::from_iter(gemm.bias.map(|_| "add").into_iter().chain(activation));
    let launch = LaunchNote {
        kernel: None,
        buffers: [gemm.reads(), vec![gemm.result]].concat(),
        part: "BLAS call".into(),
        bytes: types.iter().chain(others).map(TensorType::bytes).sum(),
        flops: batch * m * n * (k * 2 + epilogue.len() as i64),
    };
    let operations = ["GEMM"].into_iter().chain(epilogue).map(String::from).collect();
    GroupNote { operations, types, nodes: Vec::new(), launches: vec![launch] }
}

/// A launch's place among those that compute some formulas together.
#[derive(Clone, Copy)]
pub struct Turn {
    pub is_first: bool,
    pub is_last: bool,
}

impl Turn {
    /// As a [`LaunchNote`] has it.
    fn part(self) -> &'static str {
        match (self.is_first, self.is_last) {
            (true, true) => "",
            (true, false) => "first part",
            (false, false) => "middle part",
            (false, true) => "last part",
        }
    }
}

/// The note of a launch of `kernel`, which has this turn in computing `fused`.
pub fn launch(launch: &Launch, kernel: &Kernel, fused: &Fused, turn: Turn, buffers: &[Buffer]) -> LaunchNote {
    let ids = [&launch.reads[..], &launch.writes].concat();
    let arguments = Vec::from_iter(ids.iter().map(|id| &buffers[id.0]));
    LaunchNote {
        kernel: Some(launch.kernel),
        part: turn.part().into(),
        bytes: bytes(fused, &kernel.body, &arguments, turn),
        flops: flops(fused, turn),
        buffers: ids,
    }
}

/// The bytes that a kernel moves. Every launch of a schedule is passed all its buffers, so only the kernel's code
/// tells which of them it uses. `arguments` are the reads, writes and faults of `fused`, and then the scratch.
fn bytes(fused: &Fused, body: &[Statement], arguments: &[&Buffer], turn: Turn) -> Expr {
    let mut accesses = BTreeSet::new();
    find_accesses(body, &mut accesses);
    let flags =
        fused.reads.len() + fused.writes.len()..fused.reads.len() + fused.writes.len() + fused.faults.len();
    let mut total = Expr::from(0);
    for (argument, _) in accesses.into_iter().filter(|(argument, _)| !flags.contains(argument)) {
        let ty = &arguments[argument].ty;
        let elements = match fused.domain {
            // A slice or a gather may load only a few elements of a large tensor.
            _ if argument < fused.reads.len() => {
                let loads = fused.entries.iter().filter_map(|entry| match entry.formula {
                    Formula::Load { read, .. } if read == argument => Some(points(fused, entry.variables)),
                    _ => None,
                });
                ty.elements().minimum(loads.sum::<Expr>())
            }
            Domain::Scatter { .. } if turn.is_last => {
                ty.elements().minimum(points(fused, mask(&[ROW, COLUMN])))
            }
            // A sort's launches read one half of the scratch, and write the other.
            Domain::Sort { .. } if argument >= flags.end => ty.elements() / 2,
            Domain::Sort { .. } => points(fused, mask(&[ROW, COLUMN])),
            _ => ty.elements(),
        };
        total = total + elements * ty.dtype.bytes() as i64;
    }
    total
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Load,
    Store,
}

/// Adds each buffer argument that the statements load from or store to.
fn find_accesses(statements: &[Statement], accesses: &mut BTreeSet<(usize, Access)>) {
    for statement in statements {
        match statement {
            Statement::Define(_, Instruction::Load(Address { memory: Memory::Buffer(buffer), .. }))
            | Statement::Define(_, Instruction::BufferLoad { buffer, .. })
            | Statement::Copy { from: Address { memory: Memory::Buffer(buffer), .. }, .. } => {
                accesses.insert((*buffer, Access::Load));
            }
            Statement::Store(Address { memory: Memory::Buffer(buffer), .. }, _) => {
                accesses.insert((*buffer, Access::Store));
            }
            Statement::Define(
                _,
                Instruction::Atomic(_, Address { memory: Memory::Buffer(buffer), .. }, _),
            ) => {
                accesses.insert((*buffer, Access::Store));
            }
            Statement::If { body, .. } | Statement::Loop { body, .. } => find_accesses(body, accesses),
            _ => {}
        }
    }
}

/// The arithmetic of the formulas that falls to one launch. Where a reduction or a GEMM is split, the first launch
/// does it with all that feeds it, and the last does what follows. What a schedule repeats is counted once.
fn flops(fused: &Fused, turn: Turn) -> Expr {
    if fused.domain == Domain::Contract {
        // Sibling GEMMs may differ in their number of columns.
        return fused.by_width().iter().map(|part| flops_of_one_width(part, turn)).sum();
    }
    flops_of_one_width(fused, turn)
}

fn flops_of_one_width(fused: &Fused, turn: Turn) -> Expr {
    // How many operations are done at each point of a set of variables.
    let mut counts = BTreeMap::<u64, i64>::new();
    if turn.is_last && matches!(fused.domain, Domain::Scatter { combine: Some(_), .. }) {
        counts.insert(mask(&[ROW, COLUMN]), 1);
    }
    let mut is_early = vec![false; fused.entries.len()];
    for (id, entry) in fused.entries.iter().enumerate().rev() {
        is_early[id] |= match fused.domain {
            // A scatter's first launch fills the output, and its last applies the updates.
            Domain::Scatter { .. } => entry.uses(BATCH),
            _ => {
                matches!(
                    entry.formula,
                    Formula::Reduce(..)
                        | Formula::ColumnTotal(..)
                        | Formula::Contract { .. }
                        | Formula::Line(_)
                ) || (fused.has_column_totals() && entry.uses(ROW))
            }
        };
        for operand in entry.formula.operands() {
            is_early[operand] |= is_early[id];
        }
        let (variables, count) = match entry.formula {
            Formula::Contract { .. } if entry.uses(DEPTH) => (mask(&[BATCH, ROW, DEPTH, INNER]), 2),
            Formula::Contract { .. } => (mask(&[BATCH, ROW, COLUMN, DEPTH]), 2),
            Formula::Reduce(..) | Formula::ColumnTotal(..) if fused.domain == Domain::Reduce => {
                (mask(&[ROW, COLUMN]), 1)
            }
            Formula::Reduce(..) => (mask(&[BATCH, ROW, DEPTH]), 1),
            Formula::Line(_) if matches!(fused.domain, Domain::Scan(_)) => (entry.variables, 1),
            // The terms of a repair are seldom evaluated.
            _ if fused.domain == Domain::Contract
                && entry.uses(ROW)
                && entry.uses(COLUMN)
                && entry.uses(DEPTH) =>
            {
                continue;
            }
            Formula::MultiplyAdd(_) => (entry.variables, 2),
            Formula::Map(MapOp::Cast(_), _) => continue,
            Formula::Map(op, _) => (entry.variables, if op == MapOp::Fma { 2 } else { 1 }),
            _ => continue,
        };
        let is_this_turn = if is_early[id] { turn.is_first } else { turn.is_last };
        if is_this_turn {
            *counts.entry(variables).or_default() += count;
        }
    }
    counts.into_iter().map(|(variables, count)| points(fused, variables) * count).sum()
}

fn mask(variables: &[usize]) -> u64 {
    variables.iter().fold(0, |mask, variable| mask | 1 << variable)
}

/// How many values the variables of a mask take together. A gather's takes as many as its index does.
fn points(fused: &Fused, mut variables: u64) -> Expr {
    // An index may itself depend on the variable of a gather around it, which comes later among the formulas.
    if variables >> AXES != 0 {
        for entry in &fused.entries {
            if let Formula::Gather { variable, index, .. } = entry.formula
                && variables >> variable & 1 == 1
            {
                variables |= fused.entries[index].variables;
            }
        }
    }
    let used = (0..AXES).filter(|axis| variables >> axis & 1 == 1);
    element_count(&Vec::from_iter(used.map(|axis| fused.extents[axis].clone())))
}
