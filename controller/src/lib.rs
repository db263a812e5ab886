//! The `nodeprep` command.
//!
//! The commands are thin layers over `nodeprep_core`. `cloud` observes AWS for its planner, and carries plans out.

pub mod cli;
#[cfg(feature = "aws")]
mod cloud;
mod commands;
pub mod help;
mod output;
