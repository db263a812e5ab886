//! Turns one fleet file into signed manifests and the user data that carries them.
//!
//! [`fleet`] reads and checks the file, [`release`] signs one group's manifest, and [`user_data`]
//! wraps it for EC2. The commands are thin layers over those three.

pub mod cli;
mod commands;
mod error;
mod files;
pub mod fleet;
pub mod release;
mod style;
pub mod user_data;

pub use error::{Error, Result};
