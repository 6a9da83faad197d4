//! Runs AMD GPU machine code on the CPU, behind HIP's C interface, or behind HSA's for AMD's own HIP.
//!
//! [`attach`] plugs in a virtual GPU, and [`symbol`] stands in for `dlsym` on `libamdhip64`. From there
//! a caller uses HIP as it would on a real machine. The other functions tell what real HIP cannot: why
//! a kernel stopped, what it executed, which calls were made and what is still held. They also make calls fail.
//!
//! ```
//! let ordinal = wavefuse_emulator::attach("gfx1152")?;
//! let address = wavefuse_emulator::symbol("hipSetDevice").unwrap();
//! // SAFETY: this is the signature of `hipSetDevice`.
//! let set_device: extern "C" fn(i32) -> i32 = unsafe { std::mem::transmute(address) };
//! assert_eq!(set_device(ordinal), 0);
//! # Ok::<(), wavefuse_emulator::Error>(())
//! ```

mod banks;
mod calls;
mod chip;
mod code_object;
mod counters;
mod descriptor;
mod device;
mod disassembler;
mod dispatch;
mod export;
mod fault;
mod global;
mod handles;
mod hip;
mod hsa;
mod instructions;
mod main_loop;
mod memory;
mod occupancy;
mod operations;
mod pages;
mod profile;
mod races;
mod sample;
mod scoreboard;
mod settings;
mod shared;
mod simd;
mod startup;
mod stream;
mod syntax;
mod views;
mod wave;
mod workgroup;

use std::ffi::c_void;
use std::ops::RangeInclusive;

pub use counters::Counters;
pub use fault::{Cause, Fault};
#[doc(hidden)]
pub use hip::table;
#[doc(hidden)]
pub use hsa::table as hsa_table;
pub use occupancy::Occupancy;
pub use profile::{IssueCycles, Load, Profile};
pub use settings::{ProfileFormat, Settings};

use chip::Chip;
use device::{Device, lock};

/// A request that names something that does not exist.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The name is none of [`chips`].
    #[error("the emulator has no chip `{name}`; it has {}", chips().collect::<Vec<_>>().join(", "))]
    UnknownChip {
        /// The name that was asked for.
        name: String,
    },
    /// No call of [`attach`] returned this ordinal.
    #[error("no emulated device has the ordinal {0}")]
    UnknownDevice(i32),
    /// The text after a chip's name is not one of the [`Settings`].
    #[error(
        "`{0}` is no setting of the emulator; they are written as hip=6.3, memory=512MiB, pinned=1GiB, \
         addresses=distinct, read-only=refused, instructions=1000, profile=on, profile=json, sample=4, \
         fail=hipMalloc and fail=hipMalloc@2"
    )]
    UnknownSetting(String),
    /// The name is not that of a HIP function that can fail.
    #[error("the emulator has no function `{0}` that can fail")]
    UnknownFunction(String),
}

/// What a device's user has made and not yet released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field counts what it names")]
pub struct Live {
    pub allocations: usize,
    pub host_allocations: usize,
    pub registrations: usize,
    pub modules: usize,
    pub streams: usize,
    pub events: usize,
    /// Captured and instantiated ones together.
    pub graphs: usize,
    pub allocated_bytes: u64,
    pub host_bytes: u64,
    pub registered_bytes: u64,
}

/// The names that [`attach`] accepts.
pub fn chips() -> impl Iterator<Item = &'static str> {
    chip::CHIPS.iter().map(|chip| chip.name)
}

/// Plugs in a new virtual GPU, makes it this thread's current device, and returns its HIP ordinal.
/// As in HIP, registered and pinned host memory is the whole process's. Devices share nothing else.
///
/// `device` is a gfx name in any letter case. `gfx942` is an MI300X, and `mi300a` the APU with that ISA.
/// [`Settings`] may follow, as in `gfx1152:memory=512MiB:hip=6.3`. With `fail=hipMalloc` every call of that
/// function fails, and with `fail=hipMalloc@2` the second.
pub fn attach(device: &str) -> Result<i32, Error> {
    let mut parts = device.split(':');
    let name = parts.next().unwrap_or_default();
    let chip = Chip::named(name).ok_or_else(|| Error::UnknownChip { name: name.to_owned() })?;
    let (mut settings, mut failures) = (Settings::of(chip), Vec::new());
    for part in parts {
        settings.apply(part, &mut failures).ok_or_else(|| Error::UnknownSetting(part.to_owned()))?;
    }
    let ordinal = Device::attach(chip, settings, failures);
    hip::CURRENT_DEVICE.set(Some(ordinal));
    Ok(ordinal)
}

/// Attaches each device that `WAVEFUSE_EMULATED_GPUS` lists, with commas between, and makes the first
/// current. It is for a shared library, which can only tell of a mistake on standard error.
pub extern "C" fn attach_from_environment() {
    const VARIABLE: &str = "WAVEFUSE_EMULATED_GPUS";
    let list = std::env::var_os(VARIABLE).unwrap_or_default();
    for device in list.to_string_lossy().split(',').map(str::trim).filter(|device| !device.is_empty()) {
        _ = attach(device).inspect_err(|error| eprintln!("{VARIABLE}: {error}"));
    }
    hip::CURRENT_DEVICE.set(Some(0));
}

/// The ordinal of the device that this thread last attached or chose with `hipSetDevice`.
pub fn current() -> Option<i32> {
    hip::CURRENT_DEVICE.get()
}

/// The address of the `extern "C"` function that `libamdhip64` exports under this name.
pub fn symbol(name: &str) -> Option<*const c_void> {
    table::symbol(name)
}

/// Why the device's latest failed launch stopped. Ask after a wait has returned error 700 or 719.
pub fn take_fault(ordinal: i32) -> Option<Fault> {
    lock(&Device::get(ordinal)?.fault).take()
}

/// What the device has executed since it was attached. All zeros for an unknown ordinal.
pub fn counters(ordinal: i32) -> Counters {
    Device::get(ordinal).map(|device| *lock(&device.counters)).unwrap_or_default()
}

/// Does `work`, and gives the profile of each launch that the device has run meanwhile, in order.
pub fn profile<T>(ordinal: i32, work: impl FnOnce() -> T) -> Result<(T, Vec<Profile>), Error> {
    let profiles = &device(ordinal)?.profiles;
    *lock(profiles) = Some(Vec::new());
    let outcome = work();
    Ok((outcome, lock(profiles).take().unwrap_or_default()))
}

/// The issue cycles of one trip through the main loop of a function that `hipModuleGetFunction` gave, read from its
/// code. That is the innermost loop with the most matrix cycles. Nothing if it has no such loop, or is no function.
pub fn main_loop(function: *const c_void) -> Option<IssueCycles> {
    main_loop::issue_cycles(hip::FUNCTIONS.get(function.addr()).ok()?.1.program())
}

fn device(ordinal: i32) -> Result<&'static Device, Error> {
    Device::get(ordinal).ok_or(Error::UnknownDevice(ordinal))
}

/// Changes how one device behaves from now on.
pub fn configure(ordinal: i32, change: impl FnOnce(&mut Settings)) -> Result<(), Error> {
    device(ordinal).map(|device| change(&mut lock(&device.settings)))
}

/// What the device holds now.
pub fn live(ordinal: i32) -> Result<Live, Error> {
    device(ordinal).map(hip::live)
}

/// The HIP functions that were called on the device since this was last asked: the latest 65,536, in order.
pub fn take_calls(ordinal: i32) -> Result<Vec<&'static str>, Error> {
    Ok(std::mem::take(&mut lock(&device(ordinal)?.calls).log).into())
}

/// Makes calls of a function on this device do nothing and return `status`. The next call is number 1.
pub fn fail_calls(
    ordinal: i32,
    function: &str,
    calls: RangeInclusive<u64>,
    status: i32,
) -> Result<(), Error> {
    let function =
        hip::function_named(function).ok_or_else(|| Error::UnknownFunction(function.to_owned()))?;
    lock(&device(ordinal)?.calls).failures.push(calls::Failure::new(function, calls, status));
    Ok(())
}

/// Undoes every [`fail_calls`], and tells how many calls they have failed.
pub fn stop_failing(ordinal: i32) -> Result<u64, Error> {
    let mut calls = lock(&device(ordinal)?.calls);
    calls.failures.clear();
    Ok(std::mem::take(&mut calls.failed))
}
