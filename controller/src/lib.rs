//! Turns one fleet file into signed manifests and the user data that carries them.
//!
//! [`fleet`] reads and checks the file, [`release`] signs one group's manifest, and [`user_data`]
//! wraps it for EC2. `cloud` plans and applies a fleet on AWS, `export` writes it for another tool, and
//! `import` reads another tool's. The commands are thin layers over those.

pub mod cli;
#[cfg(feature = "aws")]
mod cloud;
mod commands;
mod error;
mod export;
mod files;
pub mod fleet;
pub mod import;
mod json;
mod launch;
mod names;
mod policy;
pub mod release;
mod signer;
mod style;
pub mod user_data;

pub use error::{Error, Result};
