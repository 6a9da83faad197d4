//! Loads a program onto a device as a [`Model`], and runs it.

pub(crate) mod model;
pub(crate) mod planner;
pub mod profile;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod timing;

pub use model::Model;
pub use planner::Planner;
pub use run::Usage;
