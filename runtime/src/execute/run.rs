//! One run of a plan on a device: gives each buffer an address, launches, and collects the outputs and fault
//! flags. However a run ends, the device is done with its memory by then. The steps at load are a run too.

use std::ops::Range;
use std::sync::Arc;

use wavefuse_ir::program::BufferId;

use super::replay::Launches;
use super::workspace::Workspace;
use crate::device::{Device, Resource};
use crate::error::{Result, RuntimeError};
use crate::memory::{Decision, Location, Need, Place, Placer, RawTensor, release_file_pages};
use crate::plan::{FLAG_STRIDE, Plan, PlannedStep};

/// What a device did and held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Kernel launches.
    pub launches: u64,
    /// Bytes of tensors that were copied to or from the device.
    pub copied_bytes: u64,
    /// Bytes of tensors that it used where they lie in host memory.
    pub aliased_bytes: u64,
    /// Memory that was allocated on it.
    pub device_bytes: u64,
    /// The part of that which intermediate results need.
    pub arena_bytes: u64,
}

/// A tensor of the host's: its buffer, its size, and where it was put.
pub type Placed = (BufferId, u64, Decision);

pub struct Run<'a> {
    pub device: &'a dyn Device,
    pub plan: &'a Arc<Plan>,
    placer: &'a Placer,
    workspace: &'a mut Workspace,
    /// For each of the executable's buffers; 0 while it has no memory.
    pub addresses: Vec<u64>,
    arena: u64,
    aliases: Vec<Resource>,
    /// Each output that is not computed in place, and where it is computed.
    deliveries: Vec<(RawTensor, u64)>,
    overwrites_inputs: bool,
    /// Whether the steps that can raise no flag wait until those before them are known to have raised none.
    checks_faults_early: bool,
    /// The steps that would copy an input onto itself, in order.
    pub skipped: Vec<usize>,
    flags: Vec<u8>,
    usage: Usage,
    placed: Vec<Placed>,
    is_finished: bool,
}

impl<'a> Run<'a> {
    /// Places the plan's temporaries and clears its flags. `addresses` has the buffers that outlive it.
    pub fn begin(
        placer: &'a Placer,
        plan: &'a Arc<Plan>,
        workspace: &'a mut Workspace,
        mut addresses: Vec<u64>,
    ) -> Result<Self> {
        let device = &*placer.device;
        let arena = if plan.memory.arena_bytes > 0 {
            workspace.reserve(placer, None, plan.memory.arena_bytes)?
        } else {
            0
        };
        plan.memory.offsets.iter().for_each(|&(id, offset)| addresses[id.0] = arena + offset);
        let run = Run {
            device,
            plan,
            placer,
            workspace,
            addresses,
            arena,
            aliases: Vec::new(),
            deliveries: Vec::new(),
            overwrites_inputs: false,
            checks_faults_early: false,
            skipped: Vec::new(),
            flags: vec![0; plan.memory.faults.len() * FLAG_STRIDE],
            usage: Usage::default(),
            placed: Vec::new(),
            is_finished: false,
        };
        if !run.flags.is_empty() {
            // SAFETY: the flags lie at the start of the arena, which outlives the run.
            unsafe { device.zero(run.stream(), arena, run.flags.len() as u64)? };
        }
        Ok(run)
    }

    pub fn stream(&self) -> &Resource {
        &self.workspace.stream
    }

    /// Notes where a tensor of the host's was put.
    pub fn record(&mut self, id: BufferId, bytes: u64, decision: Decision) {
        match decision.place {
            Place::Aliased => self.usage.aliased_bytes += bytes,
            Place::Staged | Place::Uploaded => self.usage.copied_bytes += bytes,
            Place::Device => {}
        }
        self.placed.push((id, bytes, decision));
    }

    /// Copies host memory to the device.
    ///
    /// # Safety
    /// Both ends must be valid until the next wait.
    unsafe fn upload(&mut self, to: u64, from: Range<usize>) -> Result<()> {
        let Workspace { staging, stream, .. } = self.workspace;
        // SAFETY: the caller's promise.
        unsafe { staging.upload(self.device, stream, to, from) }
    }

    /// Copies a weight to the device, and lets go of its pages if they are a file's, so that it is held once.
    ///
    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn upload_weight(&mut self, to: u64, weight: RawTensor) -> Result<()> {
        // SAFETY: the caller's promise. The host has read the weight by the time its copy is queued.
        unsafe {
            self.upload(to, weight.bytes.clone())?;
            release_file_pages(weight.view().bytes());
        }
        Ok(())
    }

    /// Gives the buffer of an input or output its memory. An output is filled once the run is finished.
    ///
    /// # Safety
    /// The tensor must have the buffer's size, and outlive the run. If it is an output, nothing else may use
    /// it but `inputs`, which must be all of the run's.
    pub unsafe fn place(
        &mut self,
        id: BufferId,
        need: Need,
        tensor: &RawTensor,
        inputs: &[RawTensor],
    ) -> Result<()> {
        let (bytes, is_output) = (tensor.bytes.len() as u64, matches!(need, Need::Output { .. }));
        let (decision, memory) = if is_output && inputs.iter().any(|input| input.overlaps(tensor)) {
            self.overwrites_inputs = true;
            let reason = "it overlaps an input, so it is computed elsewhere and then copied";
            let place = if tensor.location == Location::Host { Place::Staged } else { Place::Device };
            (Decision::new(place, reason), None)
        } else if tensor.location == Location::Device {
            let memory = Resource::unowned(tensor.bytes.start as u64);
            (Decision::new(Place::Device, "it is a tensor that stays on the device"), Some(memory))
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.reach_from_device(id, need, tensor) }
        };
        self.record(id, bytes, decision);
        if let Some(memory) = memory {
            self.addresses[id.0] = memory.handle;
            self.aliases.push(memory);
            return Ok(());
        }
        let copy = self.workspace.reserve(self.placer, Some(id), bytes)?;
        self.addresses[id.0] = copy;
        if is_output {
            self.deliveries.push((tensor.clone(), copy));
            return Ok(());
        }
        // SAFETY: the caller's promise; the copy has the tensor's size, and outlives the run.
        unsafe { self.upload(copy, tensor.bytes.clone()) }
    }

    /// The decision for a tensor in host memory, with its address on the device unless the device needs a copy.
    ///
    /// # Safety
    /// As for [`Self::place`].
    unsafe fn reach_from_device(
        &mut self,
        id: BufferId,
        need: Need,
        tensor: &RawTensor,
    ) -> (Decision, Option<Resource>) {
        let Workspace { memory, small_tensors, .. } = self.workspace;
        if let Some(decision) = self.placer.small_copy(need, tensor) {
            let is_output = matches!(need, Need::Output { .. });
            // SAFETY: the caller's promise; the run before this one has waited.
            let address = unsafe { small_tensors.place(self.placer, id, tensor.bytes.clone(), is_output) };
            if let Some(address) = address {
                return (decision, Some(Resource::unowned(address)));
            }
        }
        let has_room = memory.get(&Some(id)).is_some_and(|&(_, size)| size >= tensor.bytes.len() as u64);
        // SAFETY: the caller's promise; the run waits before it drops its aliases.
        unsafe { self.placer.place(need, tensor, has_room) }
    }

    /// # Safety
    /// Each buffer of the step that is not empty must have memory of its size until the next wait.
    pub unsafe fn launch(&mut self, step: &PlannedStep) -> Result<()> {
        // SAFETY: the caller's promise; the arena outlives the run.
        unsafe { queue_step(self.device, self.stream(), self.plan, step, &self.addresses, self.arena) }
    }

    /// Launches every step that is not skipped.
    ///
    /// # Safety
    /// Every buffer of the plan must have its memory until the run ends.
    pub unsafe fn launch_all(&mut self) -> Result<()> {
        let rest = if self.checks_faults_early { self.plan.memory.first_after_faults } else { 0 };
        // SAFETY: the caller's promise. The run before this one has waited, and so does the check of the flags.
        unsafe {
            if rest > 0 {
                self.launch_part(0..rest)?;
                self.await_flags()?;
            }
            self.launch_part(rest..self.plan.steps.len())
        }
    }

    /// # Safety
    /// As for [`Self::launch_all`] and [`Replays::queue`].
    unsafe fn launch_part(&mut self, part: Range<usize>) -> Result<()> {
        let Self { plan, ref addresses, arena, ref skipped, .. } = *self;
        let Workspace { replays, stream, .. } = self.workspace;
        // SAFETY: the caller's promise.
        unsafe { replays.queue(self.device, stream, Launches { plan, addresses, arena, part, skipped }) }
    }

    /// For a run whose later steps overwrite an input, which a run that fails must leave as it was.
    pub fn check_faults_early(&mut self) {
        self.checks_faults_early = true;
    }

    /// Leaves out the copy with which an [`Update`](wavefuse_ir::program::Update) of this output starts.
    pub fn skip_copy(&mut self, output: BufferId) {
        self.skipped.extend(self.plan.memory.lifetimes.get(&output).map(|lifetime| lifetime.first));
        self.skipped.sort_unstable();
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is this device's.
        unsafe { self.device.settle(self.stream()) }
    }

    /// Starts to copy the flags to the host. They are there once the staging has finished.
    fn download_flags(&mut self) -> Result<()> {
        let Workspace { staging, stream, .. } = self.workspace;
        let start = self.flags.as_mut_ptr().expose_provenance();
        // SAFETY: both ends have this size, and live until a wait of this run's, if only the one in `drop`.
        unsafe { staging.download(self.device, stream, start..start + self.flags.len(), self.arena) }
    }

    fn check_flags(&self) -> Result<()> {
        let mut flags = self.flags.chunks(FLAG_STRIDE).zip(&self.plan.memory.faults);
        let raised = flags.find(|(flag, _)| flag.iter().any(|&byte| byte != 0));
        raised.map_or(Ok(()), |(_, message)| Err(RuntimeError::Fault(message.clone())))
    }

    /// Waits for the steps so far, and fails if one has set a flag.
    fn await_flags(&mut self) -> Result<()> {
        self.download_flags()?;
        let Workspace { staging, stream, .. } = self.workspace;
        // SAFETY: the stream is this device's, and the ends of all its copies outlive the run.
        unsafe { staging.finish(self.device, stream)? };
        self.check_flags()
    }

    /// Waits for the outputs, and fails if a kernel has set a flag.
    pub fn finish(mut self) -> Result<(Usage, Vec<Placed>)> {
        if !self.flags.is_empty() && !self.checks_faults_early {
            // A run that fails leaves its inputs as they were.
            if self.overwrites_inputs { self.await_flags()? } else { self.download_flags()? }
        }
        let (device, Workspace { staging, small_tensors, stream, memory, .. }) =
            (self.device, &mut *self.workspace);
        let device_bytes = memory.values().map(|(_, bytes)| bytes).sum();
        // SAFETY: both ends of each copy have its size, and live until a wait here or the one in `drop`.
        unsafe {
            for (RawTensor { location, bytes, .. }, from) in self.deliveries.drain(..) {
                match location {
                    Location::Host => staging.download(device, stream, bytes, from)?,
                    Location::Device => device.copy(stream, bytes.start as u64, from, bytes.len() as u64)?,
                }
            }
            staging.finish(device, stream)?;
            small_tensors.deliver();
        }
        self.is_finished = true;
        self.check_flags()?;
        let (launches, arena_bytes) =
            ((self.plan.steps.len() - self.skipped.len()) as u64, self.plan.memory.arena_bytes);
        Ok((Usage { launches, device_bytes, arena_bytes, ..self.usage }, std::mem::take(&mut self.placed)))
    }
}

/// Queues a step of a plan, with the sizes of its buffers for a device that guards them.
///
/// # Safety
/// As for [`PlannedStep::queue`].
pub(super) unsafe fn queue_step(
    device: &dyn Device,
    stream: &Resource,
    plan: &Plan,
    step: &PlannedStep,
    addresses: &[u64],
    arena: u64,
) -> Result<()> {
    if step.kernel.is_some() {
        let bytes = |id| plan.memory.lifetimes.get(id).map_or(0, |lifetime| lifetime.bytes);
        device.declare_buffers(&|| step.buffers.iter().map(bytes).collect());
    }
    // SAFETY: the caller's promise.
    unsafe { step.queue(device, stream, addresses, arena) }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            // The error that cut the run short is the one to report.
            _ = self.wait();
        }
    }
}
