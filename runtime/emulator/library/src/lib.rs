//! The emulator as a shared library that takes the place of `libamdhip64`.
//!
//! Its GPUs are those that `WAVEFUSE_EMULATED_GPUS` lists, as in `gfx1152:hip=6.3,gfx1032`.

use std::ffi::c_void;

use wavefuse_emulator::IssueCycles;

wavefuse_emulator::export_hip!();

/// [`wavefuse_emulator::main_loop`], for a caller that cannot link the emulator. It gives zeros for nothing.
// SAFETY: no other library has a symbol of this name.
#[unsafe(no_mangle)]
pub extern "C" fn wavefuse_emulator_main_loop(function: *const c_void) -> IssueCycles {
    wavefuse_emulator::main_loop(function).unwrap_or_default()
}
