//! The wavefuse runtime, which executes programs on HIP, CUDA and the CPU.
