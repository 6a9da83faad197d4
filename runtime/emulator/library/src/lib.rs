//! The emulator as a shared library that takes the place of `libamdhip64`.
//!
//! Its GPUs are those that `WAVEFUSE_EMULATED_GPUS` lists, as in `gfx1152:hip=6.3,gfx1032`.

wavefuse_emulator::export_hip!();
