//! The paths and the unit text on a node, for both programs.

pub mod local_vm;
pub mod paths;
pub mod units;

/// The first line of a file that is ours alone.
pub const HEADER: &str = "# Written by nodeprep from the node's manifest.\n";
