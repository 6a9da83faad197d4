//! Runs AMD GPU machine code on the CPU, behind HIP's C interface.
