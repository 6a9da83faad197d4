//! The formats in which programs are stored, apart from the live types of `wavefuse-ir`.
//!
//! ```text
//! .wfp, version 3 ── version3 ──┐
//!                               ├── schema ── convert ── Program, Graph
//! .wfp, version 4 ◄─── file ────┘
//! ```
//!
//! A live type may change freely, as only `convert` knows both it and its stored form. The head of
//! `schema.rs` says how to store something new.

mod convert;
mod file;
mod schema;
mod source;
mod version3;

use std::collections::HashMap;
use std::sync::Arc;

pub use file::ProgramFile;
use prost::Message;
pub use source::{CompilerOptions, Source};
use wavefuse_ir::{Program, Tensor, TensorError};

type Result<T> = std::result::Result<T, FormatError>;

/// Why bytes are no program.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum FormatError {
    #[error("this is not a wavefuse program: it does not start as a .wfp file does")]
    Foreign,
    #[error("the program has format version {0}, but this wavefuse reads versions {oldest} to {newest}; {cure}",
        oldest = version3::VERSION,
        newest = file::VERSION,
        cure = if *.0 > file::VERSION { "a newer wavefuse wrote it" } else { "compile it again" })]
    Version(u32),
    #[error(
        "the program has {0} that this wavefuse does not know; a newer wavefuse wrote it, so upgrade, or \
         compile the model again"
    )]
    Unknown(String),
    #[error("the program is truncated: it has {found} bytes, and needs {expected}")]
    Truncated { expected: u64, found: usize },
    #[error("the program is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

fn damaged(reason: impl ToString) -> FormatError {
    FormatError::Damaged(reason.to_string())
}

/// A program with each constant replaced by its place among `tensors`, and with no origins, as the cache keeps
/// it. There is none if a constant is not among them.
pub fn encode_without_tensors(program: &Program, tensors: &[Arc<Tensor>]) -> Option<Vec<u8>> {
    let numbers: HashMap<_, _> = tensors.iter().zip(0..).collect();
    let constants = program.constants.iter().map(|tensor| numbers.get(tensor).copied());
    let notes = convert::store_notes(program).encode_to_vec();
    let program = convert::store_program(program, constants.collect::<Option<_>>()?);
    Some(schema::Contents { notes, program, ..Default::default() }.encode_to_vec())
}

/// The program that [`encode_without_tensors`] was given, with its constants taken from `tensors`.
pub fn decode_with_tensors(bytes: &[u8], tensors: &[Arc<Tensor>]) -> Result<Program> {
    let contents: schema::Contents = schema::decode(bytes)?;
    convert::restore_program(contents.program, &contents.notes, tensors)
}
