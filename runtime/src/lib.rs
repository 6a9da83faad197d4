//! The wavefuse runtime, which executes programs on HIP, CUDA and the CPU.
//!
//! A [`Device`] does little: it allocates, copies and launches. All else is written once, for all devices. Each
//! folder imports only those above it, as `tests/folders.rs` checks:
//!
//! | Folder | Job |
//! |---|---|
//! | `replace` | Writes a file in one step, for the tuning table and for the command |
//! | [`device`] | The trait, and the CPU, CUDA and HIP behind it |
//! | [`memory`] | Where tensors lie: aliased or copied, the page table, staging, and packing an arena |
//! | [`blas`] | The libraries that compute a GEMM |
//! | [`plan`] | The steps and buffers for one set of sizes |
//! | [`tune`] | Which candidate computes each GEMM: timing them, and the table |
//! | [`execute`] | The [`Model`]: loading, running, replaying and profiling |
//! | [`diagnosis`] | Why a machine's AMD GPU cannot be used |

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
