//! What the applications have in common.

mod checkpoint;
#[cfg(feature = "chat")]
mod conversation;
mod export;
mod hub;
mod settings;
#[cfg(feature = "chat")]
mod template;
mod terminal;

use std::process::ExitCode;

pub use checkpoint::Checkpoint;
#[cfg(feature = "chat")]
pub use conversation::Conversation;
pub use export::{Export, save_tensors};
pub use settings::refuse_others;
pub use terminal::{printable, quoted};
use wavefuse::DType;

/// Every error ends up as a message.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Prints the error, if there is one.
pub fn conclude(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", printable(&error.to_string()));
    ExitCode::FAILURE
}

/// Parses the value of `--dtype`.
pub fn float_type(name: &str) -> Result<DType> {
    let found = [DType::F32, DType::F16, DType::BF16].into_iter().find(|dtype| dtype.name() == name);
    Ok(found.ok_or("it must be f32, f16 or bf16")?)
}
