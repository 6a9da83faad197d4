//! The wavefuse runtime, which executes programs on HIP, CUDA and the CPU.
//!
//! A [`Device`] does little: it allocates, copies and launches. All else is written once, in [`Model`].

mod arena;
pub mod cpu;
pub mod cuda;
mod device;
pub mod diagnosis;
mod error;
mod foreign;
pub mod hip;
pub mod layout;
mod machine;
mod model;
mod pass;
pub mod placement;
mod plan;
mod planner;
pub mod profile;
mod replace;
mod replay;
pub mod routing;
mod timing;

pub use device::{Description, Device, Function, Resource};
pub use error::RuntimeError;
pub use machine::Machine;
pub use model::Model;
pub use pass::Usage;
pub use plan::Gemm;
pub use planner::Planner;
pub use replace::{Destination, TemporaryFile, check_replaceable, remove_temporary_files_and, replace_file};

/// Locks a mutex even after a panic: each of this crate's is whole between any two statements.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
