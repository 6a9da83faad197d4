//! From fused groups to the buffers and steps of an executable. Each distinct group is scheduled once, and
//! each distinct kernel is kept once, so the layers of a model share their code.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use wavefuse_ir::program::{
    Buffer, BufferId, Executable, ExecutableNotes, Launch, LaunchNote, Role, Route, Routed, Step, Update,
    ValueRange,
};
use wavefuse_ir::{DType, Graph, NodeId, Op, Target, Tensor, TensorType};

use crate::codegen::{self, CodegenError};
use crate::formula::{Domain, Fused};
use crate::fuse::{Fusion, Group};
use crate::in_place;
use crate::kernel::Kernel;
use crate::notes::{self, Turn};
use crate::permissions::{Breadth, Options};
use crate::schedule::gemm::blas::{self, LibraryRoute, Part};
use crate::schedule::{Schedule, Search, alternatives, subject};

/// An executable whose kernels are not yet machine code.
pub struct Lowered {
    pub kernels: Vec<Kernel>,
    /// The buffer of each node that is in memory.
    pub homes: BTreeMap<NodeId, BufferId>,
    target: &'static Target,
    buffers: Vec<Buffer>,
    prepare: Vec<Step>,
    steps: Vec<Step>,
    updates: Vec<Update>,
    notes: ExecutableNotes,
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
            updates: self.updates.clone(),
            notes: self.notes.clone(),
        })
    }
}

/// The data of the graph's constant nodes, in the order by which buffers refer to it.
pub fn constants(graph: &Graph) -> impl Iterator<Item = (NodeId, &Arc<Tensor>)> {
    graph.nodes().filter_map(|(id, node)| match &node.op {
        Op::Const(tensor) => Some((id, tensor)),
        _ => None,
    })
}

pub fn lower(fusion: &Fusion<'_>, target: &'static Target, options: &Options) -> Lowered {
    let graph = fusion.graph;
    let all_groups = || fusion.groups.iter().chain(fusion.copies.iter().map(|(_, copy)| copy));
    let distinct: HashSet<&Fused> = all_groups().map(|group| &group.fused).collect();
    let run_groups = all_groups().filter(|group| !group.is_prepare);
    let in_runs: HashSet<&Fused> = run_groups.map(|group| &group.fused).collect();
    let updating = all_groups().filter(|group| in_place::is_updating_reduction(fusion, group));
    let updating: HashSet<&Fused> = updating.map(|group| &group.fused).collect();
    let ways = |fused| {
        // What runs once is not timed, and a first run on the CPU only times a GEMM against the library.
        let is_raced = target.has_lanes() && in_runs.contains(fused);
        let breadth =
            if options.breadth == Breadth::Rivals && !is_raced { Breadth::Cheapest } else { options.breadth };
        let search = Search { target, breadth, winners: &subject::winners(fused, &options.winners) };
        let mut ways = rayon::join(|| alternatives(fused, target, search), || blas::routes(fused, target));
        if updating.contains(fused) {
            in_place::allow_overlap(fused, &mut ways.0);
        }
        ways
    };
    // Groups take very different times, so the threads share them out one by one.
    let schedules =
        Vec::from_iter(distinct).into_par_iter().with_max_len(1).map(|fused| (fused, ways(fused))).collect();
    let lowered = Lowered {
        kernels: vec![],
        homes: BTreeMap::new(),
        target,
        buffers: vec![],
        prepare: vec![],
        steps: vec![],
        updates: vec![],
        notes: ExecutableNotes::default(),
    };
    let mut lowerer = Lowerer {
        graph,
        lowered,
        schedules: &schedules,
        numbers: FxHashMap::default(),
        launch_notes: Vec::new(),
        updates: in_place::Updates::default(),
    };

    let inputs = graph.nodes().filter_map(|(id, node)| match node.op {
        Op::Input(number) => Some((id, Role::Input(number))),
        _ => None,
    });
    let constants = constants(graph).zip(0..).map(|((id, _), number)| (id, Role::Constant(number)));
    for (id, role) in inputs.chain(constants) {
        lowerer.home(id, role, &graph[id].ty);
    }
    let outputs = graph.outputs().iter().enumerate();
    let outputs: Vec<BufferId> =
        outputs.map(|(number, &id)| lowerer.buffer(Role::Output(number), &graph[id].ty)).collect();
    let copied = HashSet::<usize>::from_iter(fusion.copies.iter().map(|&(number, _)| number));
    for (number, &id) in fusion.outputs.iter().enumerate().filter(|(number, _)| !copied.contains(number)) {
        lowerer.lowered.homes.insert(id, outputs[number]);
    }

    // What is made at load is only kept if a run reads it.
    let in_runs = all_groups().filter(|group| !group.is_prepare);
    let read_in_runs: HashSet<NodeId> = in_runs.flat_map(|group| group.reads.iter().copied()).collect();
    for group in &fusion.groups {
        let mut writes = Vec::new();
        for &id in &group.writes {
            let is_kept = group.is_prepare && read_in_runs.contains(&id);
            let role = if is_kept { Role::Prepared } else { Role::Temporary };
            writes.push(lowerer.home(id, role, &graph[id].ty));
        }
        lowerer.append(group, writes);
    }
    for (number, copy) in &fusion.copies {
        lowerer.append(copy, vec![outputs[*number]]);
    }
    Lowered { updates: lowerer.updates.finish(&lowerer.lowered.buffers), ..lowerer.lowered }
}

struct Lowerer<'a> {
    graph: &'a Graph,
    lowered: Lowered,
    /// Our own kernels for each group, and the routes through a BLAS library.
    schedules: &'a HashMap<&'a Fused, (Schedule, Vec<LibraryRoute>)>,
    /// The place of each distinct kernel in the executable.
    numbers: FxHashMap<&'a Kernel, usize>,
    /// Those of the group that is being appended.
    launch_notes: Vec<LaunchNote>,
    updates: in_place::Updates,
}

impl<'a> Lowerer<'a> {
    fn buffer(&mut self, role: Role, ty: &TensorType) -> BufferId {
        self.lowered.buffers.push(Buffer { role, ty: ty.clone() });
        BufferId(self.lowered.buffers.len() - 1)
    }

    /// The buffer of a node. If it has none yet, it gets a new one with this role.
    fn home(&mut self, id: NodeId, role: Role, ty: &TensorType) -> BufferId {
        if let Some(&buffer) = self.lowered.homes.get(&id) {
            return buffer;
        }
        let buffer = self.buffer(role, ty);
        self.lowered.homes.insert(id, buffer);
        buffer
    }

    /// Adds a group's steps, after those so far.
    fn append(&mut self, group: &Group, mut writes: Vec<BufferId>) {
        let flag = TensorType { dtype: DType::U32, shape: Vec::new() };
        for message in &group.fused.faults {
            let flag = self.buffer(Role::Fault(message.clone()), &flag);
            self.lowered.notes.faults.push(notes::fault(self.graph, group, flag, message));
            writes.push(flag);
        }
        let reads: Vec<BufferId> = group.reads.iter().map(|read| self.lowered.homes[read]).collect();
        if !group.is_prepare {
            self.updates.add(&group.fused, &self.schedules[&group.fused].0, &reads, &writes);
        }
        let noted = self.lowered.notes.groups.len();
        let steps = self.steps(&self.schedules[&group.fused].0, &group.fused, &reads, &writes, "");
        if group.is_prepare { &mut self.lowered.prepare } else { &mut self.lowered.steps }.extend(steps);
        let launches = std::mem::take(&mut self.launch_notes);
        let note = notes::group(self.graph, group, launches);
        for call in &mut self.lowered.notes.groups[noted..] {
            call.nodes.clone_from(&note.nodes);
        }
        self.lowered.notes.groups.push(note);
    }

    /// `branch` tells which way each choice went that leads to the schedule. Routes in different branches compete
    /// with different rivals, so it is part of their key.
    fn steps(
        &mut self,
        schedule: &'a Schedule,
        fused: &Fused,
        reads: &[BufferId],
        writes: &[BufferId],
        branch: &str,
    ) -> Vec<Step> {
        match schedule {
            Schedule::Choose(test, alternatives) => {
                let [then, otherwise] = [0, 1].map(|way| {
                    self.steps(&alternatives[way], fused, reads, writes, &format!("{branch}/{way}"))
                });
                vec![Step::Choose { non_negative: test.clone(), then, otherwise }]
            }
            Schedule::Routes(routes) => match &routes[..] {
                // Reports list every GEMM, and libraries may compete for it.
                [only] if fused.domain != Domain::Contract => {
                    self.steps(&only.schedule, fused, reads, writes, branch)
                }
                _ => vec![Step::Routed(Box::new(self.routed(routes, fused, reads, writes, branch)))],
            },
            Schedule::Launches { launches, scratch } => {
                let scratch = scratch.iter().map(|ty| self.buffer(Role::Temporary, ty));
                let writes: Vec<BufferId> = writes.iter().copied().chain(scratch).collect();
                let mut steps = Vec::new();
                for (place, launch) in launches.iter().enumerate().filter(|(_, it)| it.grid[0].high() > 0) {
                    let step = Launch {
                        kernel: self.number(&launch.kernel),
                        grid: launch.grid.clone(),
                        reads: reads.to_vec(),
                        writes: writes.clone(),
                        scalars: launch.scalars.clone(),
                    };
                    let turn = Turn { is_first: place == 0, is_last: place + 1 == launches.len() };
                    let note = notes::launch(&step, &launch.kernel, fused, turn, &self.lowered.buffers);
                    self.launch_notes.push(note);
                    steps.push(Step::Launch(step));
                }
                steps
            }
        }
    }

    /// The step that holds our routes and those through a BLAS library.
    fn routed(
        &mut self,
        routes: &'a [crate::schedule::Route],
        fused: &Fused,
        reads: &[BufferId],
        writes: &[BufferId],
        branch: &str,
    ) -> Routed {
        let route = |route: &'a crate::schedule::Route| Route {
            name: route.name.clone(),
            conditions: route.conditions.clone(),
            cost: route.cost.clone(),
            steps: self.steps(&route.schedule, fused, reads, writes, branch),
        };
        let mut routes: Vec<Route> = routes.iter().map(route).collect();
        let through_blas = self.schedules[fused].1.iter();
        routes.extend(through_blas.map(|route| self.blas_route(route, [reads, writes].concat())));
        let ranges = subject::ranges(fused).into_iter().zip(reads);
        let ranges =
            ranges.filter_map(|(range, &buffer)| range.map(|[start, end]| ValueRange { buffer, start, end }));
        Routed {
            subject: subject::subject(fused),
            // A GEMM has the same routes in every branch.
            key: subject::key(fused) + if fused.domain == Domain::Contract { "" } else { branch },
            reads: reads.to_vec(),
            writes: writes[..fused.writes.len()].to_vec(),
            ranges: ranges.collect(),
            routes,
        }
    }

    /// `buffers` are the group's reads, writes and faults.
    fn blas_route(&mut self, route: &'a LibraryRoute, mut buffers: Vec<BufferId>) -> Route {
        buffers.extend(route.temporaries.iter().map(|ty| self.buffer(Role::Temporary, ty)));
        let real = |ids: &[BufferId]| Vec::from_iter(ids.iter().map(|id| buffers[id.0]));
        let (mut steps, mut stage) = (Vec::new(), "prologue");
        for part in &route.parts {
            match part {
                Part::Kernel { fused, schedule, reads, writes } => {
                    let noted = self.launch_notes.len();
                    steps.extend(self.steps(schedule, fused, &real(reads), &real(writes), ""));
                    for note in &mut self.launch_notes[noted..] {
                        note.part = stage.into();
                    }
                }
                Part::Gemm(gemm) => {
                    let mut gemm = gemm.clone();
                    let ids = [&mut gemm.left.buffer, &mut gemm.right.buffer, &mut gemm.result];
                    for id in ids.into_iter().chain(&mut gemm.bias) {
                        *id = buffers[id.0];
                    }
                    self.lowered.notes.groups.push(notes::call(&gemm, &self.lowered.buffers));
                    steps.push(Step::Gemm(gemm));
                    stage = "epilogue";
                }
            }
        }
        Route { name: route.name.clone(), conditions: route.conditions.clone(), cost: 0.into(), steps }
    }

    fn number(&mut self, kernel: &'a Kernel) -> usize {
        let kernels = &mut self.lowered.kernels;
        *self.numbers.entry(kernel).or_insert_with(|| {
            kernels.push(Kernel { name: format!("{}_{}", kernel.name, kernels.len()), ..kernel.clone() });
            kernels.len() - 1
        })
    }
}
