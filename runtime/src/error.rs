//! Why a device could not be opened, or a program could not be loaded or run.

use wavefuse_ir::program::MalformedProgram;
use wavefuse_ir::{BindError, TensorError};

pub(crate) type Result<T> = std::result::Result<T, RuntimeError>;

/// Why a device could not be opened, or a program could not be loaded or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum RuntimeError {
    /// There is no such device here, or no usable driver for it.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "no HIP library (libamdhip64.so) is under ROCM_PATH or HIP_PATH, on the loader's path or in /opt/rocm*. \
         Install ROCm, or set WAVEFUSE_HIP_LIBRARY to the library's file"
    )]
    NoHip,
    #[error("{call} failed: {cause}")]
    Driver { call: &'static str, cause: String },
    /// `free_bytes` is what the driver says, if it does.
    #[error("the device has no room for {requested_bytes} more bytes")]
    OutOfMemory { requested_bytes: u64, free_bytes: Option<u64> },
    #[error(
        "the tensors are too large: kernel `{kernel}` would need a grid of {grid:?} workgroups, \
         and the device launches at most {limit:?}"
    )]
    Grid { kernel: String, grid: [u64; 2], limit: [u64; 2] },
    /// A kernel set a fault flag with this message.
    #[error("{0}")]
    Fault(String),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error(transparent)]
    Malformed(#[from] MalformedProgram),
}
