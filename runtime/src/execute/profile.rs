//! A run under observation: how long it and each of its steps take, and what each step writes.

use std::time::Duration;

use memmap2::MmapMut;
use rayon::prelude::*;
use wavefuse_ir::program::{BufferId, Executable, Role};
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{Tensor, TensorView};

use super::model::Model;
use super::run::Run;
use super::timing;
pub use super::timing::DURATION;
use crate::error::{Result, RuntimeError};

/// One launch or library call of a run.
#[derive(Clone, Debug)]
pub struct StepTime {
    /// The kernel's, or the library's.
    pub name: String,
    /// The median, by the device's clock.
    pub time: Duration,
    /// Which of the executable's kernels ran; none for a call.
    pub kernel: Option<usize>,
    /// The reads, then the writes.
    pub buffers: Vec<BufferId>,
}

/// What a buffer held once it was complete.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Which buffer.
    pub buffer: BufferId,
    /// The number and name of each step that wrote it; none if it was prepared at load.
    pub writers: Vec<(usize, String)>,
    /// Its elements.
    pub bytes: Vec<u8>,
}

impl Model {
    /// As [`Self::run`], many times over, with the median time of the launches alone, as a steady run replays them.
    pub fn time(&self, inputs: &[TensorView<'_>]) -> Result<(Vec<Tensor>, Duration)> {
        self.time_for(inputs, DURATION)
    }

    /// As [`Self::time`], with rounds that take about this long together.
    pub fn time_for(&self, inputs: &[TensorView<'_>], duration: Duration) -> Result<(Vec<Tensor>, Duration)> {
        // SAFETY: `execute` has placed every buffer.
        self.execute(inputs, |run| unsafe { time_replay(run, duration) })
    }

    /// As [`Self::time_for`], for a run that updates each output in place that can be.
    pub fn time_in_place(
        &self,
        inputs: &[TensorView<'_>],
        duration: Duration,
    ) -> Result<(Vec<Tensor>, Duration)> {
        // SAFETY: `execute` has placed every buffer.
        self.execute(inputs, |run| unsafe {
            let launch_plainly =
                |run: &mut Run<'_>| run.plan.steps.iter().try_for_each(|step| run.launch(step));
            launch_plainly(run)?;
            let Executable { updates, buffers, .. } = self.executable();
            for update in updates.iter().filter(|it| !it.is_element_wise && !it.is_of_temporary(buffers)) {
                run.skip_copy(update.output);
            }
            let time = time_replay(run, duration)?;
            // The rounds have updated the outputs over and over, so they are computed afresh.
            launch_plainly(run).map(|()| time)
        })
    }

    /// As [`Self::time_for`], with a timestamp between each two steps. Then it times a copy of `copied_bytes`
    /// within the device's memory in the same way, if there is room.
    pub fn time_steps(
        &self,
        inputs: &[TensorView<'_>],
        duration: Duration,
        copied_bytes: Option<u64>,
    ) -> Result<(Vec<StepTime>, Option<Duration>)> {
        let timed = self.execute(inputs, |run| {
            let plan = run.plan;
            // SAFETY: `execute` has placed every buffer.
            let times = timing::medians(run, duration, plan.steps.len(), |run, k| unsafe {
                run.launch(&plan.steps[k])
            })?;
            let steps = plan.steps.iter().zip(times).map(|(step, time)| StepTime {
                name: step.name.clone(),
                kernel: step.kernel,
                buffers: step.buffers.clone(),
                time,
            });
            let copy = match copied_bytes.map(|bytes| time_copy(run, duration, bytes)) {
                Some(Err(RuntimeError::OutOfMemory { .. })) => None,
                timed => timed.transpose()?,
            };
            Ok((steps.collect(), copy))
        });
        timed.map(|(_, times)| times)
    }

    /// Runs once, and copies each buffer that was computed before another takes its memory, in that order.
    pub fn snapshots(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Snapshot>> {
        let buffers = &self.executable().buffers;
        let is_output = |id: BufferId| matches!(buffers[id.0].role, Role::Output(_));
        let (outputs, mut snapshots) = self.execute(inputs, |run| {
            let (plan, mut snapshots) = (run.plan, Vec::new());
            for &buffer in plan.memory.lifetimes.keys().filter(|id| buffers[id.0].role == Role::Prepared) {
                snapshots.push(Snapshot { buffer, writers: Vec::new(), bytes: read(run, buffer)? });
            }
            let mut writers = vec![Vec::new(); buffers.len()];
            for (number, step) in plan.steps.iter().enumerate() {
                step.buffers[step.reads..]
                    .iter()
                    .for_each(|id| writers[id.0].push((number, step.name.clone())));
            }
            // What lies in an output's memory can only be read at the end, when a scatter has updated it.
            let is_kept = |id: &&BufferId| {
                let is_in_output = plan.memory.updated.get(id).is_some_and(|&result| is_output(result));
                plan.memory.lifetimes.contains_key(id) && !is_in_output
            };
            for (number, step) in plan.steps.iter().enumerate() {
                // SAFETY: `execute` has placed every buffer.
                unsafe { run.launch(step)? };
                for &buffer in step.buffers[step.reads..].iter().filter(is_kept) {
                    if writers[buffer.0].last().is_some_and(|&(last, _)| last == number) {
                        let writers = std::mem::take(&mut writers[buffer.0]);
                        let bytes = if is_output(buffer) { Vec::new() } else { read(run, buffer)? };
                        snapshots.push(Snapshot { buffer, writers, bytes });
                    }
                }
            }
            Ok(snapshots)
        })?;
        // An output may lie in the host's memory, from which nothing downloads.
        for snapshot in &mut snapshots {
            if let Role::Output(number) = buffers[snapshot.buffer.0].role {
                snapshot.bytes = outputs[number].bytes().to_vec();
            }
        }
        Ok(snapshots)
    }
}

/// # Safety
/// Every buffer of the plan must have its memory until the run ends.
unsafe fn time_replay(run: &mut Run<'_>, duration: Duration) -> Result<Duration> {
    // SAFETY: the caller's promise.
    let launch_all = |run: &mut Run<'_>| unsafe { run.launch_all() };
    // With this round, the one that is captured is among those that the timing leaves out.
    launch_all(run).and_then(|()| timing::median(run, duration, launch_all))
}

fn time_copy(run: &mut Run<'_>, duration: Duration, bytes: u64) -> Result<Duration> {
    let device = run.device;
    let (source, target) = (device.allocate(bytes)?, device.allocate(bytes)?);
    // The CPU copies on the thread that asks, and one core cannot use all of the memory's bandwidth.
    let is_cpu = device.description().isas[0].vendor == Vendor::Cpu;
    let part_bytes = bytes.div_ceil(if is_cpu { rayon::current_num_threads() as u64 } else { 1 });
    // SAFETY: the memory is this device's and has that size, and `median` waits however it ends. Without the
    // fill, pages that were never written could all be one page.
    unsafe {
        device.zero(run.stream(), source.handle, bytes).and_then(|()| run.wait())?;
        timing::median(run, duration, |run| {
            let stream = run.stream();
            let copy =
                |at| device.copy(stream, target.handle + at, source.handle + at, part_bytes.min(bytes - at));
            (0..bytes.div_ceil(part_bytes)).into_par_iter().try_for_each(|part| copy(part * part_bytes))
        })
    }
}

/// What a buffer in the device's own memory holds once the work so far is done.
fn read(run: &Run<'_>, buffer: BufferId) -> Result<Vec<u8>> {
    let length = run.plan.memory.lifetimes[&buffer].bytes;
    // HIP refuses a copy to memory that is registered in part, as the heap's may be.
    let mut pages = MmapMut::map_anon(length as usize)
        .map_err(|_| RuntimeError::OutOfMemory { requested_bytes: length, free_bytes: None })?;
    // SAFETY: both ends have this length, and outlive the wait.
    let queued = unsafe { run.device.download(run.stream(), &raw mut pages[..], run.addresses[buffer.0]) };
    queued.and(run.wait()).map(|()| pages.to_vec())
}
