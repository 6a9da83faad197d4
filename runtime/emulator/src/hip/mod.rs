//! HIP's C interface: what all of its functions share.
//!
//! A function's name is HIP's, in snake case and without the prefix. Pointer arguments may be null,
//! which is an error, and must otherwise be valid as HIP's documentation asks.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "HIP documents its functions")]

mod captures;
mod devices;
mod graphs;
mod memory;
mod modules;
mod registration;
mod stand_ins;
mod status;
mod streams;
pub mod table;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use modules::FUNCTIONS;
pub use status::Status;

use crate::Live;
use crate::device::{Device, lock};
use crate::handles::{Handle, Handles};
use crate::memory::{MEMORY, Origin};

thread_local! {
    /// Nothing until the thread chooses. It then uses device 0, whose log and failures leave it out.
    pub static CURRENT_DEVICE: Cell<Option<i32>> = const { Cell::new(None) };
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

/// The function of this name, in any letter case, if it can fail.
pub fn function_named(name: &str) -> Option<&'static str> {
    const INFALLIBLE: [&str; 3] =
        ["hipThreadExchangeStreamCaptureMode", "emulatorReach", "emulatorBufferBytes"];
    let can_fail = |known: &&str| !known.contains("Error") && !INFALLIBLE.contains(known);
    table::NAMES.iter().copied().filter(can_fail).find(|known| known.eq_ignore_ascii_case(name))
}

pub fn live(device: &Device) -> Live {
    let memory = lock(&MEMORY).filtered(|region| region.owner == device.ordinal);
    Live {
        allocations: memory.of(Origin::Device).count(),
        host_allocations: memory.of(Origin::Host).count(),
        registrations: memory.of(Origin::Registered).count(),
        modules: modules::MODULES.count(device),
        streams: streams::STREAMS.count(device),
        events: streams::EVENTS.count(device),
        graphs: graphs::GRAPHS.count(device) + graphs::EXECUTABLES.count(device),
        allocated_bytes: memory.bytes(device.ordinal, Origin::Device),
        host_bytes: memory.bytes(device.ordinal, Origin::Host),
        registered_bytes: memory.bytes(device.ordinal, Origin::Registered),
    }
}

/// Runs the body of an exported function, and turns its outcome, even a panic, into a status code.
fn call(name: &'static str, body: impl FnOnce() -> Result<(), Status>) -> i32 {
    call_on(CURRENT_DEVICE.get(), name, body)
}

fn call_on(ordinal: Option<i32>, name: &'static str, body: impl FnOnce() -> Result<(), Status>) -> i32 {
    let injected = ordinal.and_then(Device::get).and_then(|device| lock(&device.calls).note(name));
    let run = || catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Status::Unknown)).err();
    let failure = injected.or_else(|| run().map(|status| status as i32));
    // As from HIP 7.0, the last error outlives later successes.
    failure.inspect(|&status| LAST_ERROR.set(status)).unwrap_or(Status::Success as i32)
}

fn current_device() -> Result<&'static Device, Status> {
    Device::get(CURRENT_DEVICE.get().unwrap_or(0)).ok_or(Status::NoDevice)
}

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// An argument through which a function returns a value. It has the ABI of a pointer that may be null.
type Output<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn output<T>(place: Output<T>, value: impl FnOnce() -> Result<T, Status>) -> Result<(), Status> {
    place.ok_or(Status::InvalidValue)?.write(value()?);
    Ok(())
}
