//! Prepares an EKS node from a signed manifest, and lets it join only if that worked.
//!
//! Each [step](steps) observes the node and returns a list of [actions](action::Action). The
//! [engine](engine) carries the list out, then asks the step again: a step is proven when it has
//! nothing left to do. [`boot`] puts the steps in order and owns the gate.

pub mod accept;
pub mod action;
pub mod boot;
mod check;
pub mod cli;
mod engine;
mod failure;
mod hooks;
pub mod host;
pub mod install;
mod logging;
mod outcome;
pub mod paths;
mod plan;
mod power;
pub mod steps;
mod units;

pub use failure::{Failure, Result};
pub use plan::Plan;
