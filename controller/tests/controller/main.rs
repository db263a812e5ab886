//! The controller's offline commands, through its command line.

mod build;
mod commands;
mod folder;
mod inspect;
mod limits;
mod merge;
mod mistakes;
mod rehearse;
mod secrets;
mod text;
mod warnings;
