//! The controller's offline commands, through its command line.

mod bottlerocket;
mod build;
mod commands;
mod compute;
mod diff;
mod docs;
mod dry_run;
mod export;
mod export_formats;
mod folder;
mod import;
mod import_user_data;
mod inspect;
mod layers;
mod limits;
mod merge;
mod mistakes;
mod network;
mod node;
mod parsers;
mod programs;
mod rehearse;
mod secrets;
mod store;
mod text;
mod warnings;
