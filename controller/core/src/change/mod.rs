//! The one answer to "what will this change do?".
//!
//! A [`Release`] is all that one group ships. Each of its parts is made from the fleet file, or read from
//! what is deployed. Comparing two gives [`Delta`]s, [`cost()`] looks them up in the table for the group's
//! kind, and [`sentences`] come last.

mod cost;
mod delta;
pub mod difference;
mod entries;
pub mod exported;
mod irreversible;
mod live;
pub mod live_part;
mod notice;
pub mod offline;
mod reference;
mod release;
pub mod settings;
mod tables;
mod template;
mod user_data;
mod values;
pub mod wording;

pub use cost::Cost;
pub use delta::{Changed, Delta, Entry, Pinned};
pub use irreversible::{Cause, Irreversible};
pub use live::LiveContent;
pub use notice::Notice;
pub use reference::reference;
pub use release::Release;
pub use settings::Settings;
pub use tables::cost;
pub use template::{Template, booting};
pub use user_data::{LaunchKeys, Nodes, UserData, envelope};
pub use values::Field;
pub use wording::sentences;
