//! The agent's command line, on scratch roots.

mod bake_and_check;
mod certs;
mod commands;
mod containerd_config;
mod disks;
mod files;
mod hand_over;
mod mirrors;
mod node;
mod root;
mod system;
mod trust;
