//! The manifest crate through its public interface.

mod boot;
mod certs;
mod envelope;
mod keys;
mod kubelet;
mod live;
mod payload;
mod report;
mod rules;
mod support;
