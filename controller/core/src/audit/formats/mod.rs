//! The audit in each form but JSON. Every text of a node's or a user's stays text in each.

pub mod csv;
pub mod html;
pub mod text;
mod words;
