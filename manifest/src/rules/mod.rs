//! The rules for values that several sections, or the fleet file itself, have.
//!
//! Values that pass a rule are safe to put in a path, a unit file or a command line as they are.

mod basic;
mod kubernetes;
mod network;
mod node;

pub use basic::*;
pub use kubernetes::*;
pub use network::*;
pub use node::*;
