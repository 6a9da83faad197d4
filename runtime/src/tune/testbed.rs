//! Runs a routed step's candidates on buffers of its own, to read their results and to time them.
//!
//! A model's weights come from memory, not from a cache that the last call left warm. So timed runs rotate
//! through copies of the buffers. On a GPU each also follows a fill, which empties the caches further and
//! keeps the device busy while the host queues the run, so that the host's time is not counted.

use std::time::{Duration, Instant};

use wavefuse_ir::DType;
use wavefuse_ir::program::BufferId;

use super::comparison::Sample;
use super::samples::Recipe;
use crate::device::{Device, Resource};
use crate::error::{Result, RuntimeError};
use crate::memory::Staging;
use crate::memory::arena::ALIGNMENT;
use crate::plan::{FLAG_STRIDE, Plan, Site};

/// Copies of the buffers are made up to this size in all, and no more than [`MAX_COPIES`].
const ROTATION_BYTES: u64 = 64 << 20;
const MAX_COPIES: u64 = 4;
/// Bandwidth grows with the compute units, so this fill takes about 50 microseconds on any GPU.
const FILL_BYTES_PER_UNIT: u64 = 1 << 20;
/// Of a larger output, so many evenly spaced windows are compared, the first and the last included.
const WINDOWS: u64 = 32;
const WINDOW_BYTES: u64 = 8 << 10;

/// The copies of one of the step's buffers, side by side.
struct Rotating {
    id: BufferId,
    dtype: DType,
    bytes: u64,
    memory: Resource,
}

impl Rotating {
    fn stride(&self) -> u64 {
        self.bytes.next_multiple_of(ALIGNMENT)
    }
}

/// What one run of a candidate gave.
pub struct Trial {
    /// One for each output.
    pub samples: Vec<Sample>,
    /// Whether it set a fault flag.
    pub has_faulted: bool,
    /// By the device's clock.
    pub time: Duration,
    /// The host's time in queueing it, in which a library may have loaded its code.
    pub queueing: Duration,
}

/// What races that follow one another share, as it takes longer to set up than a small race does.
pub struct Track {
    /// With its size.
    fill: Option<(Resource, u64)>,
    staging: Staging,
    stream: Resource,
}

impl Track {
    pub fn new(site: &Site<'_>) -> Result<Self> {
        let device = &*site.code.device;
        let has_caches_to_empty = !site.is_on_cpu() && !site.code.is_emulated;
        let fill_bytes =
            spare_bytes(site).min(FILL_BYTES_PER_UNIT * u64::from(device.description().compute_units));
        let fill = || device.allocate(fill_bytes).ok().map(|memory| (memory, fill_bytes));
        Ok(Self {
            fill: (has_caches_to_empty && fill_bytes > 0).then(fill).flatten(),
            staging: Staging::default(),
            stream: device.create_stream()?,
        })
    }
}

/// Further copies and the fill only make the timing fairer, so they take at most a quarter of what is free.
fn spare_bytes(site: &Site<'_>) -> u64 {
    let free = site.code.device.free_and_total_bytes();
    free.map_or(u64::MAX, |[free, _]| free.saturating_sub(bytes(site)) / 4)
}

/// The buffers on which one step's candidates run.
pub struct Testbed<'a> {
    device: &'a dyn Device,
    inputs: Vec<Rotating>,
    outputs: Vec<Rotating>,
    copies: u64,
    turn: u64,
    addresses: Vec<u64>,
    /// With its size.
    arena: Option<(Resource, u64)>,
    fill: &'a Option<(Resource, u64)>,
    staging: &'a mut Staging,
    stream: &'a Resource,
}

/// The size of one copy of the step's buffers.
pub fn bytes(site: &Site<'_>) -> u64 {
    let buffers = site.routed.reads.iter().chain(&site.routed.writes);
    buffers.map(|&id| site.bytes(id)).fold(0, u64::saturating_add)
}

impl<'a> Testbed<'a> {
    pub fn new(site: &Site<'a>, Track { fill, staging, stream }: &'a mut Track) -> Result<Self> {
        let (code, device) = (site.code, &*site.code.device);
        let needed = bytes(site);
        if needed > u64::MAX / 2 {
            return Err(RuntimeError::OutOfMemory { requested_bytes: needed, free_bytes: None });
        }
        let copies = (ROTATION_BYTES.min(spare_bytes(site)) / needed.max(1)).clamp(1, MAX_COPIES);
        let allocate = |ids: &[BufferId]| -> Result<Vec<Rotating>> {
            let sized = ids.iter().map(|&id| (id, site.bytes(id))).filter(|&(_, bytes)| bytes > 0);
            let buffers = sized.map(|(id, bytes)| {
                let memory = device.allocate(copies * bytes.next_multiple_of(ALIGNMENT))?;
                Ok(Rotating { id, dtype: code.executable.buffers[id.0].ty.dtype, bytes, memory })
            });
            buffers.collect()
        };
        Ok(Self {
            device,
            inputs: allocate(&site.routed.reads)?,
            outputs: allocate(&site.routed.writes)?,
            copies,
            turn: 0,
            addresses: vec![0; code.executable.buffers.len()],
            arena: None,
            fill,
            staging,
            stream,
        })
    }

    /// Waits for whatever `queue` has queued, even if it then failed.
    fn complete<T>(&mut self, queue: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let queued = queue(self);
        // SAFETY: the stream is this device's, and copies that were cut short are forgotten after the wait.
        let done =
            queued.and_then(|value| unsafe { self.staging.finish(self.device, self.stream) }.map(|()| value));
        done.inspect_err(|_| {
            // SAFETY: as above.
            _ = unsafe { self.device.settle(self.stream) };
            *self.staging = Staging::default();
        })
    }

    pub fn fill_inputs(&mut self, site: &Site<'_>, recipe: Recipe) -> Result<()> {
        for number in 0..self.inputs.len() {
            let input = &self.inputs[number];
            let (start, total) = (input.memory.handle, self.copies * input.stride());
            // One period is uploaded, and the device doubles it until the memory is full.
            let range = site.routed.ranges.iter().find(|range| range.buffer == input.id);
            let range = range.map(|it| it.start.evaluate(site.bindings)..it.end.evaluate(site.bindings));
            let period = recipe.period(number, input.dtype, range, total / input.dtype.bytes() as u64);
            // SAFETY: each copy lies inside the allocation, apart from its source, and is waited for.
            self.complete(|Testbed { device, staging, stream, .. }| unsafe {
                let from = period.as_ptr().expose_provenance();
                staging.upload(*device, stream, start, from..from + period.len())?;
                let doubling =
                    std::iter::successors(Some(period.len() as u64), |filled| filled.checked_mul(2));
                (doubling.take_while(|&filled| filled < total)).try_for_each(|filled| {
                    device.copy(stream, start + filled, start, filled.min(total - filled))
                })
            })?;
        }
        Ok(())
    }

    /// Runs a candidate once.
    pub fn run(&mut self, plan: &Plan) -> Result<Trial> {
        self.reserve(plan)?;
        let windows = |output: &Rotating| {
            let (count, bytes) = if output.bytes <= WINDOWS * WINDOW_BYTES {
                (1, output.bytes)
            } else {
                (WINDOWS, WINDOW_BYTES)
            };
            let (start, size) = (output.memory.handle, output.dtype.bytes() as u64);
            let last = (output.bytes - bytes) / size;
            (bytes as usize, (0..count).map(move |window| start + last * window / (WINDOWS - 1) * size))
        };
        let empty = |output| {
            let (bytes, starts) = windows(output);
            Sample { dtype: output.dtype, bytes: vec![0; bytes * starts.count()] }
        };
        let mut samples = Vec::from_iter(self.outputs.iter().map(empty));
        let mut flags = vec![0_u8; plan.memory.faults.len() * FLAG_STRIDE];
        // SAFETY: all memory is the testbed's or the samples', has these sizes, and is waited for.
        let (span, queueing) = self.complete(|this| unsafe {
            // What an earlier candidate wrote must not pass for this one's work.
            let arena = this.arena.iter().map(|(memory, _)| (memory, plan.memory.arena_bytes));
            for (memory, bytes) in
                this.outputs.iter().map(|output| (&output.memory, output.bytes)).chain(arena)
            {
                (bytes > 0).then(|| this.device.zero(this.stream, memory.handle, bytes)).transpose()?;
            }
            let start = Instant::now();
            let timed = (this.queue(plan, 0)?, start.elapsed());
            for (output, sample) in this.outputs.iter().zip(&mut samples) {
                let (bytes, starts) = windows(output);
                for (to, from) in sample.bytes.chunks_mut(bytes).zip(starts) {
                    let to = to.as_mut_ptr().expose_provenance();
                    this.staging.download(this.device, this.stream, to..to + bytes, from)?;
                }
            }
            if let Some((arena, _)) = this.arena.as_ref().filter(|_| !flags.is_empty()) {
                let to = flags.as_mut_ptr().expose_provenance();
                this.staging.download(this.device, this.stream, to..to + flags.len(), arena.handle)?;
            }
            Ok(timed)
        })?;
        Ok(Trial {
            samples,
            has_faulted: flags.iter().any(|&byte| byte != 0),
            time: self.elapsed(&span)?,
            queueing,
        })
    }

    /// Times one run of each plan, which must have been [run](Self::run) before.
    pub fn time(&mut self, plans: &[&Plan]) -> Result<Vec<Duration>> {
        plans.iter().try_for_each(|plan| self.reserve(plan))?;
        let spans = self.complete(|this| {
            // SAFETY: all memory is the testbed's, suits these plans, and is waited for.
            let spans = plans.iter().map(|plan| unsafe {
                if let Some((memory, bytes)) = this.fill {
                    this.device.zero(this.stream, memory.handle, *bytes)?;
                }
                this.turn += 1;
                this.queue(plan, this.turn % this.copies)
            });
            spans.collect::<Result<Vec<_>>>()
        })?;
        spans.iter().map(|span| self.elapsed(span)).collect()
    }

    fn reserve(&mut self, plan: &Plan) -> Result<()> {
        if self.arena.as_ref().map_or(0, |(_, bytes)| *bytes) < plan.memory.arena_bytes {
            // The old memory goes first, since both may not fit.
            self.arena = None;
            self.arena = Some((self.device.allocate(plan.memory.arena_bytes)?, plan.memory.arena_bytes));
        }
        Ok(())
    }

    /// Queues the plan on a copy of the buffers, between two timestamps.
    ///
    /// # Safety
    /// The plan must be of the testbed's step, the arena must suit it, and the caller must wait.
    unsafe fn queue(&mut self, plan: &Plan, copy: u64) -> Result<[Resource; 2]> {
        let arena = self.arena.as_ref().map_or(0, |(memory, _)| memory.handle);
        plan.memory.offsets.iter().for_each(|&(id, offset)| self.addresses[id.0] = arena + offset);
        for buffer in self.inputs.iter().chain(&self.outputs) {
            self.addresses[buffer.id.0] = buffer.memory.handle + copy * buffer.stride();
        }
        // SAFETY: the caller's promise.
        unsafe {
            let start = self.device.timestamp(self.stream)?;
            plan.steps
                .iter()
                .try_for_each(|step| step.queue(self.device, self.stream, &self.addresses, arena))?;
            Ok([start, self.device.timestamp(self.stream)?])
        }
    }

    fn elapsed(&self, [start, end]: &[Resource; 2]) -> Result<Duration> {
        // SAFETY: the timestamps are this device's, and were waited for.
        unsafe { self.device.elapsed(start, end) }
    }
}
