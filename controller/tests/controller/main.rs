//! The controller's offline commands, through its command line.

mod build;
mod commands;
mod compute;
mod docs;
mod folder;
mod inspect;
mod limits;
mod merge;
mod mistakes;
mod rehearse;
mod secrets;
mod store;
mod text;
mod warnings;
