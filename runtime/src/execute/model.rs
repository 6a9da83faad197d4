//! The executor: a program that is loaded on a device with its weights, and run from any thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use wavefuse_ir::program::{BufferId, Executable, NodeOrigins, Role, Step};
use wavefuse_ir::{Bindings, Program, Requirement, Shaped, Signature, Tensor, TensorView};

use super::in_place::{self, InPlace};
use super::planner::Planner;
use super::run::{Placed, Run, Usage};
use super::workspace::Workspace;
use crate::error::{Result, RuntimeError};
use crate::lock;
use crate::memory::{Decision, Need, Place, Placer, RawTensor, Resident, buffer_name, count_reads};
use crate::plan::{Gemm, LoadedCode, Plan};
use crate::tune::Router;

/// A program on a device, with its weights bound.
pub struct Model {
    placer: Placer,
    signature: Signature,
    origins: NodeOrigins,
    /// For each of the signature's inputs, how many before it are no weights.
    positions: Vec<usize>,
    /// How often a run reads each buffer.
    reads: Vec<u64>,
    residents: BTreeMap<BufferId, Resident>,
    load: (Usage, Vec<Placed>),
    /// As many as there have been runs at one time.
    idle_workspaces: Mutex<Vec<Workspace>>,
    latest_run: Mutex<(Usage, Vec<Placed>, Arc<Plan>)>,
    /// It is dropped last, as the graphs in the workspaces launch its code.
    planner: Planner,
}

impl Model {
    /// Loads one of the program's executables, binds a tensor to each weight in order, and runs `prepare`.
    ///
    /// # Safety
    /// The machine code must do what the program says of it, as it does when wavefuse's compiler made it.
    pub unsafe fn load(
        placer: Placer,
        router: Arc<Router>,
        program: &Program,
        executable: &Executable,
        weights: &[Arc<Tensor>],
    ) -> Result<Self> {
        program.verify()?;
        let device = placer.device.clone();
        if !device.runs(executable) {
            let name = &device.description().name;
            return Err(RuntimeError::Unavailable(format!("{name} cannot run this {} code", executable.isa)));
        }
        let (signature, bindings) = bind_weights(&program.signature, weights)?;
        let positions = signature
            .inputs
            .iter()
            .scan(0, |count, input| Some(std::mem::replace(count, *count + usize::from(!input.is_weight))));
        let mut located = executable.clone();
        program.locate_faults(&mut located);
        // SAFETY: the caller's promise.
        let code = unsafe {
            LoadedCode::new(device, router.is_emulated, router.catalog.clone(), located, bindings)?
        };
        let mut model = Model {
            positions: positions.collect(),
            planner: Planner::new(code, router),
            placer,
            signature,
            origins: program.origins.clone(),
            reads: count_reads(executable),
            residents: BTreeMap::new(),
            load: Default::default(),
            idle_workspaces: Mutex::default(),
            latest_run: Mutex::default(),
        };
        let source = |buffer: &wavefuse_ir::program::Buffer| match buffer.role {
            Role::Input(number) if model.signature.inputs[number].is_weight => {
                Some(weights[number - model.positions[number]].clone())
            }
            Role::Constant(number) => Some(program.constants[number].clone()),
            _ => None,
        };
        let sources: Vec<_> = executable.buffers.iter().map(source).collect();
        model.prepare(&sources)?;
        Ok(model)
    }

    /// Fills the resident buffers, from each one's source on the host or by the steps of `prepare`. What
    /// only those steps read is on the device no longer than they need it.
    fn prepare(&mut self, sources: &[Option<Arc<Tensor>>]) -> Result<()> {
        let (executable, placer, residents) =
            (&self.planner.code.executable, &self.placer, &mut self.residents);
        let (plan, kept) = (Arc::new(self.planner.for_load()?), Step::reads(&executable.steps));
        // SAFETY: the sources outlive this function.
        let _files = unsafe { placer.register_files(kept.iter().filter_map(|id| sources[id.0].as_ref())) };
        let mut workspace = Workspace::new(&*placer.device)?;
        let mut run = Run::begin(placer, &plan, &mut workspace, vec![0; sources.len()])?;
        let make_resident = |run: &mut Run<'_>, residents: &mut BTreeMap<_, Resident>, id: BufferId| {
            let (resident, upload) = match (&sources[id.0], plan.memory.lifetimes.get(&id)) {
                _ if residents.contains_key(&id) => return Ok(()),
                (Some(weight), _) if !weight.view().bytes().is_empty() => {
                    let (resident, decision) = placer.place_weight(weight, kept.contains(&id))?;
                    let upload =
                        (decision.place == Place::Uploaded).then(|| RawTensor::reading(&weight.view()));
                    run.record(id, resident.bytes, decision);
                    (resident, upload)
                }
                (None, Some(lifetime)) if executable.buffers[id.0].role == Role::Prepared => {
                    (placer.allocate_resident(lifetime.bytes)?, None)
                }
                _ => return Ok(()),
            };
            run.addresses[id.0] = residents.entry(id).or_insert(resident).address();
            // SAFETY: the memory has the weight's size, and leaves `residents` only after a wait.
            upload.map_or(Ok(()), |weight| unsafe { run.upload_weight(run.addresses[id.0], weight) })
        };
        for (step, launch) in plan.steps.iter().enumerate() {
            launch.buffers.iter().try_for_each(|&id| make_resident(&mut run, residents, id))?;
            // SAFETY: the arena and `residents` hold its buffers, and lose them only after a wait.
            unsafe { run.launch(launch)? };
            for id in launch.buffers.iter().filter(|id| !kept.contains(id)) {
                if residents.contains_key(id) && plan.memory.lifetimes[id].last == step {
                    run.wait()?;
                    residents.remove(id);
                }
            }
        }
        kept.iter().try_for_each(|&id| make_resident(&mut run, residents, id))?;
        let (usage, placed) = run.finish()?;
        placer.share(residents.iter().filter_map(|(id, resident)| Some((sources[id.0].as_ref()?, resident))));
        let device_bytes = residents.values().map(Resident::device_bytes).sum();
        self.load = (Usage { device_bytes, arena_bytes: 0, ..usage }, placed);
        Ok(())
    }

    /// The outputs for one tensor for each input that is no weight.
    pub fn run(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        // SAFETY: `execute` has placed every buffer.
        self.execute(inputs, |run| unsafe { run.launch_all() }).map(|(outputs, ())| outputs)
    }

    /// Computes the outputs into the caller's tensors.
    ///
    /// # Safety
    /// `bindings` must be what [`Self::bind`] gave for `inputs`, and `outputs` must have the types that follow.
    /// All must be valid until it returns. Nothing else may use an output, but an input may overlap it.
    pub unsafe fn run_into(
        &self,
        bindings: Bindings,
        inputs: &[RawTensor],
        outputs: &[RawTensor],
    ) -> Result<()> {
        // SAFETY: the caller's promise; `execute_into` has placed every buffer.
        unsafe { self.execute_into(self.planner.for_run(bindings)?, inputs, outputs, |run| run.launch_all()) }
    }

    /// Places every buffer, has `work` launch the kernels, and collects the outputs.
    pub(crate) fn execute<T>(
        &self,
        inputs: &[TensorView<'_>],
        work: impl FnOnce(&mut Run<'_>) -> Result<T>,
    ) -> Result<(Vec<Tensor>, T)> {
        let plan = self.planner.for_run(self.bind(inputs)?)?;
        let types = self.signature.outputs.iter().map(|output| &output.ty);
        let outputs = types.map(|ty| Ok(Tensor::zeros(ty.dtype, &ty.bound_shape(&plan.bindings))?));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let reading = Vec::from_iter(inputs.iter().map(RawTensor::reading));
        let writing = Vec::from_iter(outputs.iter_mut().map(RawTensor::writing));
        // SAFETY: the inputs are borrowed, and the outputs were made to fit.
        let result = unsafe { self.execute_into(plan, &reading, &writing, work)? };
        Ok((outputs, result))
    }

    /// # Safety
    /// As for [`Self::run_into`].
    unsafe fn execute_into<T>(
        &self,
        plan: Arc<Plan>,
        inputs: &[RawTensor],
        outputs: &[RawTensor],
        work: impl FnOnce(&mut Run<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut addresses = vec![0; self.reads.len()];
        self.residents.iter().for_each(|(id, resident)| addresses[id.0] = resident.address());
        // A failed run does not hand its workspace back, which frees the memory.
        let idle = lock(&self.idle_workspaces).pop();
        let mut workspace = idle.map_or_else(|| Workspace::new(&*self.placer.device), Ok)?;

        let mut run = Run::begin(&self.placer, &plan, &mut workspace, addresses)?;
        for &id in plan.memory.lifetimes.keys() {
            let role = &self.planner.code.executable.buffers[id.0].role;
            let (need, tensor) = match (Need::of(role, &self.signature, self.reads[id.0]), role) {
                (Ok(need @ Need::Input { .. }), &Role::Input(number)) => {
                    (need, &inputs[self.positions[number]])
                }
                (Ok(need), &Role::Output(number)) => (need, &outputs[number]),
                _ => continue,
            };
            let in_place = match need {
                Need::Output { .. } if inputs.iter().any(|input| input.overlaps(tensor)) => {
                    self.in_place(&plan, (id, tensor), inputs)
                }
                _ => None,
            };
            match in_place {
                Some(InPlace::Scattered) => run.skip_copy(id),
                Some(InPlace::Overwritten) => run.check_faults_early(),
                None => {}
            }
            // SAFETY: the caller's promise. No step loads an element of an input once it has been overwritten.
            unsafe { run.place(id, need, tensor, if in_place.is_some() { &[] } else { inputs })? };
        }
        for (temporary, result) in &plan.memory.updated {
            run.addresses[temporary.0] = run.addresses[result.0];
        }
        let result = work(&mut run)?;
        let (usage, placed) = run.finish()?;
        lock(&self.idle_workspaces).push(workspace);
        *lock(&self.latest_run) = (usage, placed, plan);
        Ok(result)
    }

    fn in_place(&self, plan: &Plan, output: (BufferId, &RawTensor), inputs: &[RawTensor]) -> Option<InPlace> {
        let Executable { updates, buffers, .. } = self.executable();
        let used = plan.memory.lifetimes.keys().filter_map(|&id| match buffers[id.0].role {
            Role::Input(number) if !self.signature.inputs[number].is_weight => {
                Some((id, &inputs[self.positions[number]]))
            }
            _ => None,
        });
        in_place::decide(plan, updates, output, &Vec::from_iter(used))
    }

    /// The sizes that the weights bind.
    pub fn weight_bindings(&self) -> &Bindings {
        &self.planner.code.weight_bindings
    }

    /// The sizes of a run with one tensor for each input that is no weight.
    pub fn bind(&self, inputs: &[impl Shaped]) -> Result<Bindings> {
        let mut bindings = self.planner.code.weight_bindings.clone();
        self.signature.bind_some(|input| !input.is_weight, inputs, &mut bindings)?;
        Ok(bindings)
    }

    /// Its code, through which its steps are tuned.
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// What it runs, without the modules.
    pub fn executable(&self) -> &Executable {
        &self.planner.code.executable
    }

    /// Where the nodes that its executable's notes name were written.
    pub fn origins(&self) -> &NodeOrigins {
        &self.origins
    }

    /// What loading took. Its memory is what stays on the device.
    pub fn load_usage(&self) -> Usage {
        self.load.0
    }

    /// What the latest run to succeed took on top of that, and its GEMMs.
    pub fn latest_run(&self) -> (Usage, Vec<Gemm>) {
        let (usage, _, plan) = &*lock(&self.latest_run);
        (*usage, plan.gemms.clone())
    }

    /// The candidate that each routed step took in the latest run to succeed.
    pub fn latest_candidates(&self) -> Vec<String> {
        lock(&self.latest_run).2.candidates.clone()
    }

    /// The name, size and place of each tensor of the host's that loading or the latest run used.
    pub fn placements(&self) -> Vec<(String, u64, Decision)> {
        let name =
            |id: &BufferId| buffer_name(&self.planner.code.executable.buffers[id.0].role, &self.signature);
        let named = |(id, bytes, decision): &Placed| Some((name(id)?, *bytes, decision.clone()));
        self.load.1.iter().chain(&lock(&self.latest_run).1).filter_map(named).collect()
    }
}

/// The symbols that the weights bind, and the signature that runs must then meet: a weight's extent that
/// depends on another input can only be checked there.
fn bind_weights(signature: &Signature, weights: &[Arc<Tensor>]) -> Result<(Signature, Bindings)> {
    let views: Vec<_> = weights.iter().map(|weight| weight.view()).collect();
    let (mut checked, mut bindings) = (signature.clone(), Bindings::new());
    signature.bind_some(|input| input.is_weight, &views, &mut bindings)?;
    for (weight, view) in signature.inputs.iter().filter(|input| input.is_weight).zip(&views) {
        for (extent, &found) in weight.ty.shape.iter().zip(view.shape()) {
            if !extent.symbols().iter().all(|symbol| bindings.contains_key(symbol)) {
                let message =
                    format!("the weight `{}` is {view:?}, which must be {}", weight.name, weight.ty);
                let excess = extent - found as i64;
                let bounds = [-excess.clone(), excess];
                checked.requirements.extend(bounds.map(|non_negative| Requirement {
                    non_negative,
                    message: message.clone(),
                    origin: Default::default(),
                }));
            }
        }
    }
    Ok((checked, bindings))
}
