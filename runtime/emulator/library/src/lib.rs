//! The emulator as a shared library that takes the place of `libamdhip64`.
//!
//! Its GPUs are those that `WAVEFUSE_EMULATED_GPUS` lists, as in `gfx1152:hip=6.3,gfx1032`.

use std::ffi::c_void;

use wavefuse_emulator::IssueCycles;

wavefuse_emulator::export_hip!();

/// [`wavefuse_emulator::main_loop`], for a caller that cannot link the emulator. Where that gives `None`, this gives zeros.
// SAFETY: no other library has a symbol of this name.
#[unsafe(no_mangle)]
pub extern "C" fn wavefuse_emulator_main_loop(function: *const c_void) -> IssueCycles {
    wavefuse_emulator::main_loop(function).unwrap_or_default()
}

/// What a device has executed, for a caller that cannot link the emulator.
#[repr(C)]
pub struct Totals {
    instructions: u64,
    matrix_instructions: u64,
    global_bytes: u64,
}

/// The totals of [`wavefuse_emulator::counters`].
// SAFETY: no other library has a symbol of this name.
#[unsafe(no_mangle)]
pub extern "C" fn wavefuse_emulator_totals(ordinal: i32) -> Totals {
    let counters = wavefuse_emulator::counters(ordinal);
    Totals {
        instructions: counters.instructions(),
        matrix_instructions: counters.matrix_instructions,
        global_bytes: counters.global_bytes_read + counters.global_bytes_written,
    }
}
