//! A command that makes a plan, with its arguments.

use nodeprep_core::{
    plan::Growth,
    planner::{Flags, Goal},
};
use nodeprep_manifest::keys::PublicKey;

use super::args::{Key, PlanArgs};

#[derive(Clone, Copy)]
pub enum Invocation<'a> {
    /// Also for `plan` and `status`, which show what `apply` would do.
    Apply(&'a PlanArgs),
    Destroy(Flags),
    Canary(&'a Key),
    Rollback {
        /// By default the last good release.
        to: Option<&'a str>,
        key: &'a Key,
        waves: Growth,
    },
    Push(&'a Key, Flags),
}

impl<'a> Invocation<'a> {
    /// Only a rollback reads `trust`, the keys that are trusted now.
    pub fn goal(self, trust: &'a [PublicKey]) -> Goal<'a> {
        match self {
            Self::Apply(_) | Self::Destroy(_) => Goal::Apply,
            Self::Canary(_) => Goal::Canary,
            Self::Rollback { to, .. } => Goal::Rollback { to, trust },
            Self::Push(..) => Goal::Push,
        }
    }
}
