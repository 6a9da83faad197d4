//! Loads a program onto a device as a [`Model`], and runs it.

mod in_place;
mod model;
mod planner;
pub mod profile;
mod replay;
mod run;
mod timing;
mod workspace;

pub use model::Model;
pub use planner::Planner;
pub use run::Usage;
