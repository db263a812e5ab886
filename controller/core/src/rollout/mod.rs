//! The decisions that are made while nodes are at stake, each from one look at a group ([`pool`]).

pub mod pool;
pub mod step;
#[cfg(test)]
mod step_tests;
pub mod verdict;
