//! The wavefuse runtime, which executes programs on HIP, CUDA and the CPU.
//!
//! A [`Device`] does little: it allocates, copies and launches. All else is written once, in [`Model`].

pub mod blas;
pub mod device;
pub mod diagnosis;
mod error;
pub mod execute;
mod machine;
pub mod memory;
pub mod plan;
mod replace;
pub mod tune;

pub use device::{Description, Device, Function, Resource};
pub use error::RuntimeError;
pub use execute::{Model, Planner, Usage};
pub use machine::Machine;
pub use plan::Gemm;
pub use replace::{Destination, TemporaryFile, check_replaceable, remove_temporary_files_and, replace_file};

/// Locks a mutex even after a panic: each of this crate's is whole between any two statements.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
