//! From fused groups to the buffers and steps of an executable. Each distinct group is scheduled once, and
//! each distinct kernel is kept once, so the layers of a model share their code.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rayon::prelude::*;
use wavefuse_ir::program::{Buffer, BufferId, Executable, GemmShape, Launch, Product, Role, Route, Step};
use wavefuse_ir::{DType, NodeId, Op, Target, Tensor, TensorType};

use crate::codegen::{self, CodegenError};
use crate::formula::{BATCH, COLUMN, DEPTH, Formula, Fused, ROW};
use crate::fuse::{Fusion, Group};
use crate::kernel::Kernel;
use crate::schedule::{Schedule, schedule};

/// An executable whose kernels are not yet machine code.
pub struct Lowered {
    pub kernels: Vec<Kernel>,
    /// The buffer of each node that is in memory.
    pub homes: BTreeMap<NodeId, BufferId>,
    target: &'static Target,
    buffers: Vec<Buffer>,
    prepare: Vec<Step>,
    steps: Vec<Step>,
}

impl Lowered {
    pub fn generate(&self) -> Result<Executable, CodegenError> {
        let codegen::Code { modules, kernels, cpu_features } = codegen::generate(&self.kernels, self.target)?;
        Ok(Executable {
            isa: self.target.name.into(),
            cpu_features,
            modules,
            kernels,
            buffers: self.buffers.clone(),
            prepare: self.prepare.clone(),
            steps: self.steps.clone(),
        })
    }
}

/// The data of the graph's constant nodes, in the order by which buffers refer to it.
pub fn constants(graph: &wavefuse_ir::Graph) -> impl Iterator<Item = (NodeId, &Arc<Tensor>)> {
    graph.nodes().filter_map(|(id, node)| match &node.op {
        Op::Const(tensor) => Some((id, tensor)),
        _ => None,
    })
}

pub fn lower(fusion: &Fusion<'_>, target: &'static Target) -> Lowered {
    let graph = fusion.graph;
    let groups = fusion.groups.iter().chain(fusion.copies.iter().map(|(_, copy)| copy));
    let distinct: std::collections::HashSet<&Fused> = groups.map(|group| &group.fused).collect();
    let schedules = distinct.into_par_iter().map(|fused| (fused, schedule(fused, target))).collect();
    let lowered = Lowered {
        kernels: vec![],
        homes: BTreeMap::new(),
        target,
        buffers: vec![],
        prepare: vec![],
        steps: vec![],
    };
    let mut lowerer = Lowerer { lowered, schedules: &schedules, numbers: HashMap::new() };

    let inputs = graph.nodes().filter_map(|(id, node)| match node.op {
        Op::Input(number) => Some((id, Role::Input(number))),
        _ => None,
    });
    let constants = constants(graph).zip(0..).map(|((id, _), number)| (id, Role::Constant(number)));
    for (id, role) in inputs.chain(constants) {
        let buffer = lowerer.buffer(role, &graph[id].ty);
        lowerer.lowered.homes.insert(id, buffer);
    }
    let outputs = graph.outputs().iter().enumerate();
    let outputs: Vec<BufferId> =
        outputs.map(|(number, &id)| lowerer.buffer(Role::Output(number), &graph[id].ty)).collect();
    let mut in_place: Vec<_> =
        graph.outputs().iter().copied().zip(outputs.iter().copied()).map(Some).collect();
    fusion.copies.iter().for_each(|(number, _)| in_place[*number] = None);
    lowerer.lowered.homes.extend(in_place.into_iter().flatten());

    let in_runs = fusion
        .groups
        .iter()
        .filter(|group| !group.is_prepare)
        .chain(fusion.copies.iter().map(|(_, copy)| copy));
    let read_in_runs: std::collections::HashSet<NodeId> =
        in_runs.flat_map(|group| group.reads.iter().copied()).collect();
    for group in &fusion.groups {
        let home = |&id: &NodeId| {
            let role =
                if group.is_prepare && read_in_runs.contains(&id) { Role::Prepared } else { Role::Temporary };
            let buffer = lowerer
                .lowered
                .homes
                .get(&id)
                .copied()
                .unwrap_or_else(|| lowerer.buffer(role, &graph[id].ty));
            lowerer.lowered.homes.insert(id, buffer);
            buffer
        };
        let writes = group.writes.iter().map(home).collect();
        lowerer.append(group, writes);
    }
    fusion.copies.iter().for_each(|(number, copy)| lowerer.append(copy, vec![outputs[*number]]));
    lowerer.lowered
}

struct Lowerer<'a> {
    lowered: Lowered,
    schedules: &'a HashMap<&'a Fused, Schedule>,
    numbers: HashMap<&'a Kernel, usize>,
}

impl<'a> Lowerer<'a> {
    fn buffer(&mut self, role: Role, ty: &TensorType) -> BufferId {
        self.lowered.buffers.push(Buffer { role, ty: ty.clone() });
        BufferId(self.lowered.buffers.len() - 1)
    }

    fn append(&mut self, group: &Group, mut writes: Vec<BufferId>) {
        let flag = TensorType { dtype: DType::U32, shape: Vec::new() };
        writes.extend(
            group.fused.faults.iter().map(|message| self.buffer(Role::Fault(message.clone()), &flag)),
        );
        let reads: Vec<BufferId> = group.reads.iter().map(|read| self.lowered.homes[read]).collect();
        let steps = self.steps(&self.schedules[&group.fused], &group.fused, &reads, &writes);
        if group.is_prepare { &mut self.lowered.prepare } else { &mut self.lowered.steps }.extend(steps);
    }

    fn steps(
        &mut self,
        schedule: &'a Schedule,
        fused: &Fused,
        reads: &[BufferId],
        writes: &[BufferId],
    ) -> Vec<Step> {
        match schedule {
            Schedule::Choose(test, alternatives) => {
                let [then, otherwise] =
                    alternatives.each_ref().map(|schedule| self.steps(schedule, fused, reads, writes));
                vec![Step::Choose { non_negative: test.clone(), then, otherwise }]
            }
            Schedule::Routes(routes) => {
                let route = |route: &'a crate::schedule::Route| Route {
                    name: route.name.clone(),
                    conditions: route.conditions.clone(),
                    steps: self.steps(&route.schedule, fused, reads, writes),
                };
                let routes = routes.iter().map(route).collect();
                let contractions =
                    fused.entries.iter().filter(|it| matches!(it.formula, Formula::Contract { .. }));
                vec![Step::Product(Box::new(Product {
                    shape: gemm_shape(fused).expect("only a product has routes"),
                    count: contractions.count(),
                    key: String::new(),
                    reads: reads.to_vec(),
                    writes: writes[..fused.writes.len()].to_vec(),
                    routes,
                }))]
            }
            Schedule::Launches { launches, scratch } => {
                let scratch = scratch.iter().map(|ty| self.buffer(Role::Temporary, ty));
                let writes: Vec<BufferId> = writes.iter().copied().chain(scratch).collect();
                let step = |launch: &'a crate::schedule::Launch| {
                    Step::Launch(Launch {
                        kernel: self.number(&launch.kernel),
                        grid: launch.grid.clone(),
                        reads: reads.to_vec(),
                        writes: writes.clone(),
                        scalars: launch.scalars.clone(),
                    })
                };
                launches.iter().filter(|launch| launch.grid[0].high() > 0).map(step).collect()
            }
        }
    }

    fn number(&mut self, kernel: &'a Kernel) -> usize {
        let kernels = &mut self.lowered.kernels;
        *self.numbers.entry(kernel).or_insert_with(|| {
            kernels.push(Kernel { name: format!("{}_{}", kernel.name, kernels.len()), ..kernel.clone() });
            kernels.len() - 1
        })
    }
}

fn gemm_shape(fused: &Fused) -> Option<GemmShape> {
    let [left, ..] = fused.contraction()?;
    let [batch, m, n, k] = [BATCH, ROW, COLUMN, DEPTH].map(|axis| fused.extents[axis].clone());
    Some(GemmShape { dtype: fused.entries[left].dtype, batch, m, n, k })
}
