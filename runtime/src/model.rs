//! The executor: a program that is loaded on a device with its weights, and run from any thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wavefuse_ir::program::{BufferId, Executable, Role, Step};
use wavefuse_ir::{Bindings, Program, Requirement, Signature, Tensor, TensorView};

use crate::device::{Device, Function, Resource};
use crate::error::{Result, RuntimeError};
use crate::pass::{Pass, Usage, Workspace};
use crate::plan::{Gemm, Plan};
use crate::planner::Planner;
use crate::routing::Router;
use crate::{lock, timing};

/// A tensor in host memory that a model can keep, so that a device may read it in place.
pub trait HostTensor: Send + Sync {
    /// Its elements, which neither move nor change.
    fn view(&self) -> TensorView<'_>;
}

impl HostTensor for Tensor {
    fn view(&self) -> TensorView<'_> {
        Tensor::view(self)
    }
}

/// A buffer that is filled at load.
enum Resident {
    Allocated { memory: Resource, bytes: u64 },
    Aliased { alias: Resource, _owner: Arc<dyn HostTensor> },
}

impl Resident {
    fn address(&self) -> u64 {
        let (Resident::Allocated { memory, .. } | Resident::Aliased { alias: memory, .. }) = self;
        memory.handle
    }
}

/// A program on a device, with its weights bound.
pub struct Model {
    planner: Planner,
    signature: Signature,
    /// For each of the signature's inputs, how many before it are no weights.
    positions: Vec<usize>,
    residents: BTreeMap<BufferId, Resident>,
    load_usage: Usage,
    /// As many as there have been runs at one time.
    idle_workspaces: Mutex<Vec<Workspace>>,
    latest_run: Mutex<(Usage, Arc<Plan>)>,
    _modules: Vec<Resource>,
}

impl Model {
    /// Loads one of the program's executables, binds a tensor to each weight in order, and runs `prepare`.
    ///
    /// # Safety
    /// The machine code must do what the program says of it, as it does when wavefuse's compiler made it.
    pub unsafe fn load(
        device: Arc<dyn Device>,
        router: Arc<Router>,
        program: &Program,
        executable: &Executable,
        weights: &[Arc<dyn HostTensor>],
    ) -> Result<Self> {
        program.verify()?;
        if !device.runs(executable) {
            let product = &device.description().product;
            return Err(RuntimeError::Unavailable(format!(
                "{product} cannot run this {} code",
                executable.isa
            )));
        }
        let (signature, bindings) = bind_weights(&program.signature, weights)?;
        // SAFETY: the caller's promise.
        let modules = executable.modules.iter().map(|image| unsafe { device.load_module(image) });
        let modules = modules.collect::<Result<Vec<_>>>()?;
        let functions = executable.kernels.iter().map(|kernel| {
            // SAFETY: the module is this device's.
            let handle = unsafe { device.function(&modules[kernel.module], &kernel.name)? };
            Ok(Function { handle, workgroup_size: kernel.workgroup_size })
        });
        let functions = functions.collect::<Result<_>>()?;
        let positions = signature
            .inputs
            .iter()
            .scan(0, |count, input| Some(std::mem::replace(count, *count + usize::from(!input.is_weight))));
        let mut model = Model {
            positions: positions.collect(),
            planner: Planner::new(device, router, executable, functions, bindings),
            signature,
            residents: BTreeMap::new(),
            load_usage: Usage::default(),
            idle_workspaces: Mutex::default(),
            latest_run: Mutex::default(),
            _modules: modules,
        };
        let source = |buffer: &wavefuse_ir::program::Buffer| match buffer.role {
            Role::Input(number) if model.signature.inputs[number].is_weight => {
                Some(weights[number - model.positions[number]].clone())
            }
            Role::Constant(number) => Some(program.constants[number].clone() as Arc<dyn HostTensor>),
            _ => None,
        };
        let sources: Vec<_> = executable.buffers.iter().map(source).collect();
        model.prepare(&sources)?;
        Ok(model)
    }

    /// Fills the resident buffers, from each one's source on the host or by the steps of `prepare`. What
    /// only those steps read is on the device no longer than they need it.
    fn prepare(&mut self, sources: &[Option<Arc<dyn HostTensor>>]) -> Result<()> {
        let (Planner { device, executable, .. }, residents) = (&self.planner, &mut self.residents);
        let (plan, kept) = (self.planner.for_load()?, Step::reads(&executable.steps));
        let mut workspace = Workspace::new(&**device)?;
        let mut pass = Pass::begin(&**device, &plan, &mut workspace, vec![0; sources.len()])?;
        let prepared_bytes = |id: BufferId| {
            let is_prepared = executable.buffers[id.0].role == Role::Prepared;
            plan.lifetimes.get(&id).filter(|_| is_prepared).map(|lifetime| lifetime.bytes)
        };
        for (step, launch) in plan.steps.iter().enumerate() {
            for &id in &launch.buffers {
                make_resident(&mut pass, residents, id, sources[id.0].as_ref(), prepared_bytes(id))?;
            }
            // SAFETY: the arena and `residents` hold its buffers, and lose them only after a wait.
            unsafe { pass.launch(launch)? };
            for id in launch.buffers.iter().filter(|id| !kept.contains(id)) {
                if residents.contains_key(id) && plan.lifetimes[id].last == step {
                    pass.wait()?;
                    residents.remove(id);
                }
            }
        }
        for &id in &kept {
            make_resident(&mut pass, residents, id, sources[id.0].as_ref(), None)?;
        }
        let allocated = residents.values().map(|resident| match resident {
            Resident::Allocated { bytes, .. } => *bytes,
            Resident::Aliased { .. } => 0,
        });
        self.load_usage = Usage { device_bytes: allocated.sum(), arena_bytes: 0, ..pass.finish()? };
        Ok(())
    }

    /// The outputs for one tensor for each input that is no weight.
    pub fn run(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        // SAFETY: `execute` has placed every buffer.
        let launch_all = |pass: &mut Pass<'_>| unsafe { launch_all(pass) };
        self.execute(inputs, launch_all).map(|(outputs, ())| outputs)
    }

    /// As [`Self::run`], many times over, with the median time of the launches alone.
    pub fn time(&self, inputs: &[TensorView<'_>]) -> Result<(Vec<Tensor>, Duration)> {
        // SAFETY: `execute` has placed every buffer.
        self.execute(inputs, |pass| timing::median(pass, |pass| unsafe { launch_all(pass) }))
    }

    /// Places every buffer, has `work` launch the kernels, and collects the outputs.
    fn execute<T>(
        &self,
        inputs: &[TensorView<'_>],
        work: impl FnOnce(&mut Pass<'_>) -> Result<T>,
    ) -> Result<(Vec<Tensor>, T)> {
        let plan = self.plan(inputs)?;
        let types = self.signature.outputs.iter().map(|output| &output.ty);
        let outputs = types.map(|ty| Ok(Tensor::zeros(ty.dtype, &ty.bound_shape(&plan.bindings))?));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut addresses = vec![0; self.planner.executable.buffers.len()];
        self.residents.iter().for_each(|(id, resident)| addresses[id.0] = resident.address());
        // A failed run does not hand its workspace back, which frees the memory.
        let idle = lock(&self.idle_workspaces).pop();
        let mut workspace = idle.map_or_else(|| Workspace::new(&*self.planner.device), Ok)?;

        let mut unplaced: Vec<_> = outputs.iter_mut().map(Some).collect();
        let mut pass = Pass::begin(&*self.planner.device, &plan, &mut workspace, addresses)?;
        for &id in plan.lifetimes.keys() {
            match self.planner.executable.buffers[id.0].role {
                Role::Input(number) if !self.signature.inputs[number].is_weight => {
                    pass.input(id, &inputs[self.positions[number]])?;
                }
                Role::Output(number) => {
                    pass.output(id, unplaced[number].take().expect("an output has one buffer"))?;
                }
                _ => {}
            }
        }
        let result = work(&mut pass)?;
        let usage = pass.finish()?;
        lock(&self.idle_workspaces).push(workspace);
        *lock(&self.latest_run) = (usage, plan);
        Ok((outputs, result))
    }

    fn plan(&self, inputs: &[TensorView<'_>]) -> Result<Arc<Plan>> {
        let mut bindings = self.planner.bindings.clone();
        self.signature.bind_some(|input| !input.is_weight, inputs, &mut bindings)?;
        self.planner.for_run(bindings)
    }

    /// Its code, through which its products are tuned.
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// What loading took. Its memory is what stays on the device.
    pub fn load_usage(&self) -> Usage {
        self.load_usage
    }

    /// What the latest run to succeed took on top of that, and its matrix products.
    pub fn latest_run(&self) -> (Usage, Vec<Gemm>) {
        let (usage, plan) = &*lock(&self.latest_run);
        (*usage, plan.gemms.clone())
    }
}

/// # Safety
/// Every buffer of the plan must have its memory until the pass ends.
unsafe fn launch_all(pass: &mut Pass<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    pass.plan.steps.iter().try_for_each(|launch| unsafe { pass.launch(launch) })
}

/// Gives a buffer its memory, if it has none yet and is either a tensor of the host's or prepared.
fn make_resident<'a>(
    pass: &mut Pass<'a>,
    residents: &mut BTreeMap<BufferId, Resident>,
    id: BufferId,
    source: Option<&'a Arc<dyn HostTensor>>,
    prepared_bytes: Option<u64>,
) -> Result<()> {
    let view = source.map(|source| source.view());
    let bytes = view.as_ref().map(|view| view.bytes().len() as u64).or(prepared_bytes).unwrap_or(0);
    if bytes == 0 || residents.contains_key(&id) {
        return Ok(());
    }
    let alias = view.as_ref().and_then(|view| pass.alias(view.bytes(), view.dtype().bytes()));
    let resident = match alias.zip(source) {
        Some((alias, source)) => Resident::Aliased { alias, _owner: source.clone() },
        None => Resident::Allocated { memory: pass.device.allocate(bytes)?, bytes },
    };
    pass.addresses[id.0] = resident.address();
    match (&*residents.entry(id).or_insert(resident), view) {
        // SAFETY: the memory has the tensor's size, and leaves `residents` only after a wait.
        (Resident::Allocated { memory, .. }, Some(view)) => unsafe { pass.upload(memory.handle, &view) },
        _ => Ok(()),
    }
}

/// The symbols that the weights bind, and the signature that runs must then meet: a weight's extent that
/// depends on another input can only be checked there.
fn bind_weights(signature: &Signature, weights: &[Arc<dyn HostTensor>]) -> Result<(Signature, Bindings)> {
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
                checked.requirements.extend(
                    bounds.map(|non_negative| Requirement { non_negative, message: message.clone() }),
                );
            }
        }
    }
    Ok((checked, bindings))
}
