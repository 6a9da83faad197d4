//! Routes each matrix product to whoever computes it fastest: one of our kernels, or a library.
//!
//! The [`Router`] of a device looks a product up in the tuning table. If it is not there, the product's
//! candidates race in a trial on buffers of their own, and the ranking goes into the table.

pub(crate) mod key;
mod race;
mod router;
mod samples;
mod store;
mod table;
mod testbed;
mod tunableop;

pub use race::Outcome;
pub use router::{Router, Settings, TuneError};
pub use store::{check_table, read_bytes, read_shipped_table};
pub use tunableop::Import;
