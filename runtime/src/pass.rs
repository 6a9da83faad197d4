//! One pass through a plan on a device: gives each buffer an address, launches, and collects the
//! outputs and fault flags. However a pass ends, the device is done with its memory by then.

use std::collections::BTreeMap;

use wavefuse_ir::program::BufferId;
use wavefuse_ir::{Tensor, TensorView};

use crate::device::{Device, Resource};
use crate::error::{Result, RuntimeError};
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

/// A stream and device memory that serve one pass at a time, and grow to fit the largest.
pub struct Workspace {
    /// The staging of an input or output, or for `None` the arena, with its size.
    memory: BTreeMap<Option<BufferId>, (Resource, u64)>,
    stream: Resource,
}

impl Workspace {
    pub fn new(device: &dyn Device) -> Result<Self> {
        Ok(Self { memory: BTreeMap::new(), stream: device.create_stream()? })
    }

    fn reserve(&mut self, device: &dyn Device, owner: Option<BufferId>, bytes: u64) -> Result<u64> {
        // The old memory goes first, since both may not fit.
        let kept = self.memory.remove(&owner).filter(|&(_, size)| size >= bytes);
        let memory = kept.map_or_else(|| device.allocate(bytes).map(|memory| (memory, bytes)), Ok)?;
        Ok(self.memory.entry(owner).or_insert(memory).0.handle)
    }
}

pub struct Pass<'a> {
    pub device: &'a dyn Device,
    pub plan: &'a Plan,
    workspace: &'a mut Workspace,
    /// For each of the executable's buffers; 0 while it has no memory.
    pub addresses: Vec<u64>,
    arena: u64,
    aliases: Vec<Resource>,
    downloads: Vec<(&'a mut [u8], u64)>,
    flags: Vec<u8>,
    usage: Usage,
    is_finished: bool,
}

impl<'a> Pass<'a> {
    /// Places the plan's temporaries and clears its flags. `addresses` has the buffers that outlive it.
    pub fn begin(
        device: &'a dyn Device,
        plan: &'a Plan,
        workspace: &'a mut Workspace,
        mut addresses: Vec<u64>,
    ) -> Result<Self> {
        let arena =
            if plan.arena_bytes > 0 { workspace.reserve(device, None, plan.arena_bytes)? } else { 0 };
        plan.offsets.iter().for_each(|&(id, offset)| addresses[id.0] = arena + offset);
        let pass = Pass {
            device,
            plan,
            workspace,
            addresses,
            arena,
            aliases: Vec::new(),
            downloads: Vec::new(),
            flags: vec![0; plan.faults.len() * FLAG_STRIDE],
            usage: Usage::default(),
            is_finished: false,
        };
        if !pass.flags.is_empty() {
            // SAFETY: the flags lie at the start of the arena, which outlives the pass.
            unsafe { device.zero(pass.stream(), arena, pass.flags.len() as u64)? };
        }
        Ok(pass)
    }

    pub fn stream(&self) -> &Resource {
        &self.workspace.stream
    }

    /// The device's address for host memory whose elements it can use in place.
    pub fn alias(&mut self, host: *const [u8], element_bytes: usize) -> Option<Resource> {
        let alias = host.addr().is_multiple_of(element_bytes).then(|| self.device.alias(host))??;
        self.usage.aliased_bytes += host.len() as u64;
        Some(alias)
    }

    /// Copies a tensor to the device.
    ///
    /// # Safety
    /// `to` must have room for it, and live until the next wait.
    pub unsafe fn upload(&mut self, to: u64, tensor: &TensorView<'a>) -> Result<()> {
        self.usage.copied_bytes += tensor.bytes().len() as u64;
        // SAFETY: the caller's promise; the tensor outlives the pass.
        unsafe { self.device.upload(self.stream(), to, tensor.bytes()) }
    }

    /// Gives a buffer host memory if it can, or else staging, whose address it returns.
    fn place(&mut self, id: BufferId, host: *const [u8], element_bytes: usize) -> Result<Option<u64>> {
        if let Some(alias) = self.alias(host, element_bytes) {
            self.addresses[id.0] = alias.handle;
            self.aliases.push(alias);
            return Ok(None);
        }
        self.addresses[id.0] = self.workspace.reserve(self.device, Some(id), host.len() as u64)?;
        Ok(Some(self.addresses[id.0]))
    }

    pub fn input(&mut self, id: BufferId, tensor: &TensorView<'a>) -> Result<()> {
        let staging = self.place(id, tensor.bytes(), tensor.dtype().bytes())?;
        // SAFETY: the staging was sized for the tensor, and outlives the pass.
        staging.map_or(Ok(()), |staging| unsafe { self.upload(staging, tensor) })
    }

    /// Has `tensor` hold the buffer's elements once the pass is finished.
    pub fn output(&mut self, id: BufferId, tensor: &'a mut Tensor) -> Result<()> {
        let (element_bytes, bytes) = (tensor.dtype().bytes(), tensor.bytes_mut());
        if let Some(staging) = self.place(id, &raw mut *bytes, element_bytes)? {
            self.downloads.push((bytes, staging));
        }
        Ok(())
    }

    /// # Safety
    /// Each buffer of the step that is not empty must have memory of its size until the next wait.
    pub unsafe fn launch(&mut self, step: &PlannedStep) -> Result<()> {
        // SAFETY: the caller's promise; the arena outlives the pass.
        unsafe { step.queue(self.device, self.stream(), &self.addresses, self.arena) }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is this device's.
        unsafe { self.device.wait(self.stream()) }
    }

    /// Waits for the outputs, and fails if a kernel has set a flag.
    pub fn finish(mut self) -> Result<Usage> {
        let flags = (!self.flags.is_empty()).then_some((&raw mut self.flags[..], self.arena));
        self.usage.copied_bytes += self.downloads.iter().map(|(to, _)| to.len() as u64).sum::<u64>();
        for (to, from) in self.downloads.iter_mut().map(|(to, from)| (&raw mut **to, *from)).chain(flags) {
            // SAFETY: both ends have this size and live until the wait below, or the one in `drop`.
            unsafe { self.device.download(&self.workspace.stream, to, from)? };
        }
        self.is_finished = true;
        self.wait()?;
        let mut flags = self.flags.chunks(FLAG_STRIDE).zip(&self.plan.faults);
        if let Some((_, message)) = flags.find(|(flag, _)| flag.iter().any(|&byte| byte != 0)) {
            return Err(RuntimeError::Fault(message.clone()));
        }
        let device_bytes = self.workspace.memory.values().map(|(_, bytes)| bytes).sum();
        let (launches, arena_bytes) = (self.plan.steps.len() as u64, self.plan.arena_bytes);
        Ok(Usage { launches, device_bytes, arena_bytes, ..self.usage })
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            // The error that cut the pass short is the one to report.
            _ = self.wait();
        }
    }
}
