//! Runs AMD GPU machine code on the CPU, behind HIP's C interface.
//!
//! [`attach`] plugs in a virtual GPU, and [`symbol`] stands in for `dlsym` on `libamdhip64`. From there
//! a caller uses HIP as it would on a real machine. The other functions tell what real HIP cannot: why
//! a kernel stopped, and what it executed.
//!
//! ```
//! let ordinal = wavefuse_emulator::attach("gfx1152")?;
//! let address = wavefuse_emulator::symbol("hipSetDevice").unwrap();
//! // SAFETY: this is the signature of `hipSetDevice`.
//! let set_device: extern "C" fn(i32) -> i32 = unsafe { std::mem::transmute(address) };
//! assert_eq!(set_device(ordinal), 0);
//! # Ok::<(), wavefuse_emulator::Error>(())
//! ```

mod chip;
mod code_object;
mod counters;
mod descriptor;
mod device;
mod disassembler;
mod dispatch;
mod fault;
mod global;
mod hip;
mod instructions;
mod memory;
mod operations;
mod shared;
mod simd;
mod startup;
mod stream;
mod syntax;
mod wave;
mod workgroup;

use std::ffi::c_void;

pub use counters::Counters;
pub use fault::{Cause, Fault};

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
}

/// The names that [`attach`] accepts.
pub fn chips() -> impl Iterator<Item = &'static str> {
    chip::CHIPS.iter().map(|chip| chip.name)
}

/// Plugs in a new virtual GPU and returns its HIP device ordinal. Devices share nothing.
///
/// `chip` is a gfx name in any letter case. `gfx942` is an MI300X, and `mi300a` the APU with that ISA.
pub fn attach(chip: &str) -> Result<i32, Error> {
    Chip::named(chip).map(Device::attach).ok_or_else(|| Error::UnknownChip { name: chip.to_owned() })
}

/// The address of the `extern "C"` function that `libamdhip64` exports under this name.
pub fn symbol(name: &str) -> Option<*const c_void> {
    hip::symbol(name)
}

/// Why the device's latest failed launch stopped. Ask after a wait has returned error 700 or 719.
pub fn take_fault(ordinal: i32) -> Option<Fault> {
    lock(&Device::get(ordinal)?.fault).take()
}

/// What the device has executed since it was attached. All zeros for an unknown ordinal.
pub fn counters(ordinal: i32) -> Counters {
    Device::get(ordinal).map(|device| *lock(&device.counters)).unwrap_or_default()
}

/// Makes one device act as under this HIP version, written `major * 10^7 + minor * 10^5 + patch`.
///
/// The default is 7.1. Before 6.4, code objects for generic ISAs are refused.
pub fn set_hip_version(ordinal: i32, version: i32) -> Result<(), Error> {
    lock(&Device::get(ordinal).ok_or(Error::UnknownDevice(ordinal))?.settings).hip_version = version;
    Ok(())
}

/// Sets how many instructions one wave may execute before it counts as a runaway loop (default 2^30).
pub fn set_instruction_limit(ordinal: i32, limit: u64) -> Result<(), Error> {
    lock(&Device::get(ordinal).ok_or(Error::UnknownDevice(ordinal))?.settings).instruction_limit = limit;
    Ok(())
}
