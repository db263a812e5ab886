//! What a change means for nodes, with every value. `diff`, `plan` and `history` all show it through this.

mod fleet;
mod manifest;
pub mod show;
mod user_data;
mod values;

pub use fleet::{Comparison, Effect, GroupChange, fleets};
pub use manifest::{Difference, manifest};
pub use user_data::{delivery, entries, taints};
pub use values::Field;
