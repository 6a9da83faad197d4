//! Queues of work. Nothing is done until somebody waits, so a caller that forgets to wait sees poison.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::Cause;
use crate::device::{Device, lock};
use crate::dispatch::Launch;
use crate::hip::Status;
use crate::memory::Region;

/// When a stream reached a recorded event.
pub type Timestamp = Arc<OnceLock<Instant>>;

/// One end of a copy, whose length was checked when it was queued.
pub struct Span {
    pub pointer: *mut u8,
    /// Keeps the memory alive. Pageable memory has no region, and is copied before the call returns.
    pub region: Option<Arc<Region>>,
}

// SAFETY: the pointer is to plain bytes, which any thread may access.
unsafe impl Send for Span {}

pub enum Command {
    Copy { to: Span, from: Span, bytes: usize },
    Fill { to: Span, value: u8, bytes: usize },
    Launch(Launch),
    Record(Timestamp),
}

#[derive(Default)]
pub struct Stream {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Command>,
    /// Set by a failed launch. Work is dropped from then on, until a wait has reported it.
    failure: Option<Status>,
}

impl Stream {
    pub fn push(&self, command: Command) {
        lock(&self.state).queue.push_back(command);
    }

    /// Does all queued work, and keeps a failure for the next wait.
    pub fn drain(&self, device: &Device) {
        lock(&self.state).run(device, None);
    }

    /// Does the queued work, all of it or up to an event, and reports a failure once.
    pub fn wait(&self, device: &Device, until: Option<&Timestamp>) -> Result<(), Status> {
        let mut state = lock(&self.state);
        state.run(device, until);
        state.failure.take().map_or(Ok(()), Err)
    }
}

impl State {
    fn run(&mut self, device: &Device, until: Option<&Timestamp>) {
        while self.failure.is_some() || until.is_none_or(|timestamp| timestamp.get().is_none()) {
            match self.queue.pop_front() {
                None => break,
                Some(Command::Record(timestamp)) => _ = timestamp.set(Instant::now()),
                Some(_) if self.failure.is_some() => {}
                // SAFETY: each span is valid for `bytes`, and its memory is still alive.
                Some(Command::Copy { to, from, bytes }) => unsafe {
                    to.pointer.copy_from(from.pointer, bytes)
                },
                // SAFETY: as above.
                Some(Command::Fill { to, value, bytes }) => unsafe { to.pointer.write_bytes(value, bytes) },
                Some(Command::Launch(launch)) => self.failure = run_launch(device, &launch).err(),
            }
        }
    }
}

fn run_launch(device: &Device, launch: &Launch) -> Result<(), Status> {
    let memory = lock(&device.memory).clone();
    let instruction_limit = lock(&device.settings).instruction_limit;
    let (counters, fault) = launch.run(&memory, instruction_limit);
    *lock(&device.counters) += counters;
    let Some(fault) = fault else { return Ok(()) };
    let status = match fault.cause {
        Cause::OutsideAllocation { .. }
        | Cause::OutsideShared { .. }
        | Cause::OutsideScratch { .. }
        | Cause::ReadOnly { .. }
        | Cause::Misaligned { .. } => Status::IllegalAddress,
        _ => Status::LaunchFailure,
    };
    *lock(&device.fault) = Some(fault);
    Err(status)
}
