//! Takes steps from their declarations to their proofs. It knows no step.

mod action;
pub(crate) mod actions;
mod converge;
mod declaration;
mod graph;
mod inputs;
mod plan;
mod proof;
pub(crate) mod reboot;
mod step;

pub use action::{Action, Subject};
pub(crate) use action::{Context, Differences, Effect};
pub(crate) use converge::{StepOutcome, converge};
pub(crate) use declaration::{Bake, Declaration, Importance, Order, Proof, Resource, UnderPods};
pub(crate) use graph::Graph;
pub(crate) use inputs::{ProxyEnvironment, Secrets};
pub use plan::Plan;
pub(crate) use proof::{check_step, prove};
pub(crate) use step::{Spec, Step, Task};
