//! What an EKS node must be: the manifest, its rules, its signed envelope and the boot report.
//!
//! The controller and the agent share this crate, so they cannot disagree on a format or a rule.
//! It does no I/O and reads no clock.

pub mod certs;
mod digest;
pub mod envelope;
pub mod keys;
pub mod kubelet;
mod model;
mod problem;
pub mod report;
pub mod rules;
mod secret;
pub mod settings;
pub mod store;
mod system;
pub mod text;
mod validate;

pub use digest::Digest;
pub use model::*;
pub use problem::Problem;
pub use secret::{Keeper, Secret};
pub use system::{File, Module, Proxy, Source};
