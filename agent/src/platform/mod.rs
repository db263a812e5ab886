//! What the node runs on: its identity, its credentials, the services that it may ask, and its local disks. That is EC2, or a local VM that answers as it does.

mod aws;
pub(crate) mod config_test;
pub(crate) mod cri;
pub(crate) mod disks;
pub(crate) mod download;
pub(crate) mod ecr;
pub(crate) mod fetch;
mod host;
mod identity;
pub(crate) mod image_space;
pub(crate) mod kubelet;
pub(crate) mod kubernetes;
mod metadata;
pub(crate) mod packages;
mod route;
pub(crate) mod secrets;
mod sigv4;
pub(crate) mod stages;
pub(crate) mod state;

pub use host::{Endpoints, Host};
pub(crate) use route::Route;
