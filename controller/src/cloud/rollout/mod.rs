//! The parts of a plan that put nodes at stake: proving a change, rolling it out, and going back.
//!
//! Each looks at a group, has a pure function of `nodeprep_core::rollout` decide, acts, and looks again.

pub mod active;
pub mod canary;
pub mod drain;
mod explain;
pub mod groups;
mod judge;
mod managed;
pub mod push;
pub mod roll;
mod self_managed;
pub mod shrink;

use std::time::Duration;

use nodeprep_core::Error;
use nodeprep_manifest::Problem;

/// What EKS allows a node for joining, and for being drained.
const NODE_WAIT: Duration = Duration::from_secs(900);
/// Auto Scaling goes on to other zones and types after a failed launch, which takes it a minute or so.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(120);

/// Why something that involves nodes did not come to its end.
#[derive(Debug)]
pub enum Stop {
    /// The nodes failed, or would not go. Only this is a reason to roll back.
    Nodes(Problem),
    /// nodeprep could not carry on, which says nothing of the change.
    Other(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<nodeprep_aws::Error> for Stop {
    fn from(error: nodeprep_aws::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Nodes(problem) => Self::Failed(problem),
            Stop::Other(error) => error,
        }
    }
}
