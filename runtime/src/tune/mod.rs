//! Autotuning: gives each routed step to whichever computes it fastest, one of our kernels or a library.
//!
//! The [`Router`] of a device looks a step up in the tuning table. If it is not there, its candidates race on a
//! testbed with buffers of its own, and the ranking goes into the table.

mod budget;
mod comparison;
mod first_run;
mod key;
mod race;
mod referee;
mod router;
mod samples;
mod store;
mod table;
mod testbed;
mod tunableop;

pub(crate) use key::describe;
pub use race::Outcome;
pub(crate) use router::first_of;
pub use router::{Router, Settings, TuneError};
pub use store::{check_table, read_bytes, read_shipped_table, read_winners};
pub use table::Winners;
pub use tunableop::Import;
