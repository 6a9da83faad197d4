//! The one error type of the public API.

use std::path::{Path, PathBuf};

use wavefuse_ir::interpret::InterpretError;
use wavefuse_ir::text::printable;
use wavefuse_ir::{BindError, TensorError};
use wavefuse_runtime::RuntimeError;
use wavefuse_runtime::tune::TuneError;

/// Why something could not be built, compiled, loaded or run. Each message names the cause.
///
/// It is safe to print: control characters in the names of files, tensors and the like are written as escapes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph has a mistake. The message starts with its place, as `file:line:column`.
    #[error("{0}")]
    Graph(String),
    /// The name is no device's, or this machine has no such device, or no usable driver for it.
    #[error("{}", printable(.0))]
    Device(String),
    /// A target is unknown, or no code could be generated for it.
    #[error("{}", printable(.0))]
    Compile(String),
    /// A program has no code that the device runs, and could not be compiled for it.
    #[error("{}", printable(.0))]
    NoCode(String),
    /// Bytes are not a whole program of a version that this wavefuse reads.
    #[error("{}", printable(.0))]
    Program(String),
    /// An input or weight is missing, or is not of the type that the model expects.
    #[error("{}", printable(.0))]
    Input(String),
    /// A run failed: an index was out of range, or the driver reported an error.
    #[error("{}", printable(.0))]
    Run(String),
    /// The device has too little memory. It can still be used for less.
    #[error("the device is out of memory: {requested_bytes} more bytes are needed{}",
        .free_bytes.map(|free| format!(", and {free} are free")).unwrap_or_default())]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the allocation that failed.
        requested_bytes: u64,
        /// What the device had left, if its driver tells.
        free_bytes: Option<u64>,
    },
    /// A file could not be read or written, or does not hold what it should.
    #[error("{}: {cause}", printable(.path.display()))]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

// These are no `From`s, which would put the inner crates' types into the public API.
impl Error {
    pub(crate) fn graph(mistake: impl ToString) -> Self {
        Error::Graph(mistake.to_string())
    }

    pub(crate) fn compiler(cause: impl ToString) -> Self {
        Error::Compile(cause.to_string())
    }

    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Error::File { path: path.into(), cause: printable(cause) }
    }

    pub(crate) fn unwritable(path: &Path, cause: std::io::Error) -> Self {
        Error::file(path, format!("cannot be written: {cause}"))
    }

    pub(crate) fn bind(error: BindError) -> Self {
        Error::Input(error.to_string())
    }

    pub(crate) fn runtime(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Unavailable(_) | RuntimeError::NoHip => Error::Device(error.to_string()),
            RuntimeError::OutOfMemory { requested_bytes, free_bytes } => {
                Error::OutOfMemory { requested_bytes, free_bytes }
            }
            RuntimeError::Bind(error) => Error::bind(error),
            RuntimeError::Tensor(error) => Error::Tensor(error),
            RuntimeError::Malformed(_) => Error::Program(error.to_string()),
            RuntimeError::Driver { .. } | RuntimeError::Grid { .. } | RuntimeError::Fault(_) => {
                Error::Run(error.to_string())
            }
        }
    }

    pub(crate) fn tuning(error: TuneError) -> Self {
        match error {
            TuneError::Runtime(error) => Error::runtime(error),
            TuneError::Unwritable(ref path, _) => Error::file(path, &error),
        }
    }

    pub(crate) fn interpreter(error: InterpretError) -> Self {
        match error {
            InterpretError::Bind(error) => Error::bind(error),
            InterpretError::Tensor(error) => Error::Tensor(error),
            _ => Error::Run(error.to_string()),
        }
    }
}
