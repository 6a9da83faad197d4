//! Routes each matrix product to whoever computes it fastest: one of our kernels, or a library.
//!
//! The [`Router`] of a device looks a product up in the tuning table. If it is not there, the product's
//! candidates race in a trial on buffers of their own, and the ranking goes into the table.

mod candidate;
pub mod cpu;
pub mod cublaslt;
mod key;
mod provider;
mod race;
pub mod rocm;
mod router;
mod samples;
mod store;
mod table;
mod trial;
mod tunableop;

pub(crate) use candidate::{Candidate, OURS, Site, split};
pub use provider::{Addresses, BlasMatrix, Call, Layout, Libraries, Problem, Provider, Search};
pub use race::Outcome;
pub use router::{Router, Settings, TuneError};
pub use store::{check_table, read_bytes, read_shipped_table};
pub use tunableop::Import;
