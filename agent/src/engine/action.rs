//! What the engine knows of an action.

use std::{collections::BTreeMap, fmt::Display};

use crate::{
    Result,
    platform::{Host, Route},
    sys::{Access, Command},
};

/// One thing to do on a node. It is displayed as in a plan: `write /etc/motd`.
pub trait Action: Display + Send + Sync {
    /// Carries it out.
    fn perform(&self, context: &mut Context) -> Result<()>;

    /// How much of a node it needs. Where there is less, it is listed as skipped.
    fn access(&self) -> Access {
        Access::Programs
    }

    /// What it means that a plan has it.
    fn effect(&self) -> Effect {
        Effect::Change
    }

    /// What it acts on.
    fn subject(&self) -> Subject<'_> {
        Subject::Other
    }
}

/// What was observed of each [item](nodeprep_manifest::section::Item) that differs, by the item's name.
pub type Differences = BTreeMap<String, String>;

/// What an action is given.
pub struct Context<'a> {
    pub(crate) host: &'a Host,
    pub(crate) route: &'a Route,
    /// The step's name, for the log.
    pub(crate) step: &'a str,
    /// Output that belongs in the step's report.
    pub(crate) output: String,
    /// What a check found to differ. As with [`Plan::differs`](super::Plan::differs), it notes every such item or none.
    pub(crate) differences: Differences,
}

/// The kinds of action, those that say most about what is missing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It changes the node, which therefore differs from its manifest.
    Change,
    /// It only looks or waits, and fails if what it sees is wrong.
    Check,
    /// It asks a later step for a reload or restart.
    Deferral,
    /// It is the agent's own note, and is not shown.
    Bookkeeping,
}

/// What an action acts on: for SELinux's labels, for finding a missing tool early, and for showing it.
pub enum Subject<'a> {
    /// A path that it writes, with the content if that is nodeprep's own text.
    Write(&'a str, Option<&'a [u8]>),
    /// A path that it removes.
    Remove(&'a str),
    /// A program that it runs.
    Run(&'a Command),
    /// The text of a script that it runs.
    Script(&'a str),
    /// Anything else.
    Other,
}

impl dyn Action {
    /// Whether it can be carried out on this host.
    pub(crate) fn is_possible_on(&self, host: &Host) -> bool {
        host.access() >= self.access()
    }
}
