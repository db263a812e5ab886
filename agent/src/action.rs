//! What the agent can do to a node. Steps only list actions; this module carries them out.

use std::fmt;

use nodeprep_manifest::{Filesystem, report::Code};

use crate::{
    Failure, Result,
    host::{Command, Host, mounts, systemd::systemctl},
    steps::{restart::Debt, scripts::Invocation},
};

/// One change to a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Replace a file, atomically.
    Write {
        /// Where.
        path: String,
        /// With what.
        content: Vec<u8>,
        /// Its permission bits.
        mode: u32,
    },
    /// Remove a file or an empty directory.
    Remove(String),
    /// Make a symbolic link.
    Link {
        /// The link.
        path: String,
        /// What it points at.
        target: String,
    },
    /// Run a system tool.
    Run(Command),
    /// Run `systemctl` with these words, where systemd is running.
    Systemctl(Vec<&'static str>),
    /// Ask for a reload or restart after the steps that run side by side.
    Later(Debt),
    /// Mount a file system.
    Mount {
        /// Its device.
        device: String,
        /// Where.
        target: String,
        /// Its type.
        filesystem: Filesystem,
    },
    /// Copy a directory onto a disk, leaving the original.
    Seed {
        /// The directory.
        original: String,
        /// A directory whose files replace the original's.
        overlay: Option<String>,
        /// The copy.
        copy: String,
    },
    /// Bind one directory over another.
    Bind {
        /// The directory on the disk.
        source: String,
        /// The one that it covers.
        target: String,
    },
    /// Run a user's script, with its check and its retries.
    Script(Box<Invocation>),
    /// Run only a script's check. It changes nothing.
    Check(Box<Invocation>),
    /// Run EKS's bootstrap.
    Bootstrap(Command),
    /// Leave a mark that the next run will see.
    Mark(String),
    /// Leave a mark that work is done, once that work is safely on the disk.
    MarkDone(String),
    /// Remove a mark.
    Unmark(String),
}

impl Action {
    /// Whether this is the agent's own bookkeeping, which is not shown.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self, Self::Mark(_) | Self::MarkDone(_) | Self::Unmark(_))
    }

    /// Whether it can be carried out on this host. If not, it is listed as skipped.
    pub fn is_possible_on(&self, host: &Host) -> bool {
        match self {
            Self::Write { .. } | Self::Remove(_) | Self::Link { .. } => true,
            Self::Systemctl(_) | Self::Later(_) => host.has_systemd(),
            _ => host.is_live(),
        }
    }

    /// Fails if the action needs a program that is not there.
    pub(crate) fn preflight(&self) -> Result<()> {
        match self {
            Self::Run(command) => command.locate().map(drop),
            _ => Ok(()),
        }
    }

    /// Carries it out for `step`. Returns output that belongs in the report.
    pub(crate) fn perform(&self, host: &Host, step: &str) -> Result<Option<String>> {
        let root = &host.root;
        match self {
            Self::Write { path, content, mode } => root.write(path, content, *mode)?,
            Self::Remove(path) | Self::Unmark(path) => root.remove(path)?,
            Self::Link { path, target } => root.link(path, target)?,
            Self::Run(command) => drop(command.succeed(Some(step))?),
            Self::Systemctl(words) => drop(systemctl(words.iter().copied()).succeed(Some(step))?),
            Self::Later(debt) => root.write(&debt.mark(), b"", 0o644)?,
            Self::Mount { device, target, filesystem } => mounts::mount(root, device, target, Some(*filesystem))?,
            Self::Seed { original, overlay, copy } => mounts::seed(root, original, overlay.as_deref(), copy)?,
            Self::Bind { source, target } => mounts::mount(root, source, target, None)?,
            Self::Script(invocation) => return invocation.run(host, step).map(Some),
            Self::Check(invocation) => invocation.check(host, step)?,
            Self::Bootstrap(command) => {
                let finished = command.run(Some(step))?;
                if !finished.succeeded() {
                    return Err(finished.failure(Code::BootstrapFailed, "EKS's bootstrap"));
                }
            }
            Self::Mark(path) => root.write(path, b"", 0o644)?,
            Self::MarkDone(path) => {
                mounts::flush(&root.resolve("/")?).map_err(Failure::io("flush", "/"))?;
                root.write(path, b"", 0o644)?;
            }
        }
        Ok(None)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write { path, .. } | Self::Mark(path) | Self::MarkDone(path) => write!(f, "write {path}"),
            Self::Remove(path) | Self::Unmark(path) => write!(f, "remove {path}"),
            Self::Link { path, target } => write!(f, "link {path} to {target}"),
            Self::Run(command) | Self::Bootstrap(command) => write!(f, "run {command}"),
            Self::Systemctl(words) => write!(f, "run systemctl {}", words.join(" ")),
            Self::Later(debt) => write!(f, "then {debt}"),
            Self::Mount { device, target, filesystem } => {
                write!(f, "mount {device} at {target} ({filesystem}, noatime)")
            }
            Self::Seed { original, copy, .. } => write!(f, "copy {original} to {copy}"),
            Self::Bind { source, target } => write!(f, "bind {source} over {target}"),
            Self::Script(invocation) => write!(f, "run {invocation}"),
            Self::Check(invocation) => write!(f, "check script {}", invocation.script.name),
        }
    }
}
