//! The agent's command line, on scratch roots.

mod certs;
mod commands;
mod containerd_config;
mod disks;
mod hand_over;
mod mirrors;
mod node;
mod root;
mod trust;
