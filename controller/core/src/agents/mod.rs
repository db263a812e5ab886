//! Which agent nodes run, and whether it can take their manifest.
//!
//! Without `delivery.agent_version`, nodes pull the `binaries` at hand. With it, they pull those that `release::pin`
//! finds for that version, in the `lock` file or in the store's signed record. `needs` says which key takes which agent.

mod binaries;
pub mod lock;
pub mod needs;
mod version;

pub use binaries::{ARCHITECTURES, Agent, read};
pub use version::AgentVersion;
