//! What the agent can do to a node. Steps only list actions; this module carries them out.

use std::{fmt, sync::Arc};

use nodeprep_manifest::{Filesystem, Secret, report::Code};

use crate::{
    Failure, Result,
    host::{Command, Host, Route, mounts, secrets, selinux, systemd},
    steps::{
        files::{self, Placement},
        joined,
        packages::Installation,
        restart::Debt,
        scripts::Invocation,
        services, sysctl,
    },
    units,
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
    /// Put one of the manifest's files in place, atomically.
    Place(Box<Placement>),
    /// Keep a copy of the image's own file, which is about to be replaced.
    Keep(String),
    /// Put that copy back.
    Restore(String),
    /// Fetch a secret. The step is then planned again, with its value.
    Fetch(Secret, Arc<Route>),
    /// Remove a file or an empty directory.
    Remove(String),
    /// Rename the first to the second, in one step.
    Rename(String, String),
    /// Remove a mirror's directory, which first gets the second name so that it goes in one step.
    Discard(String, String),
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
    Systemctl(Vec<String>),
    /// Have systemd read its unit files again.
    Reload,
    /// Install packages.
    Install(Box<Installation>),
    /// Load or unload a module, on a node that has booted.
    Modprobe(Command),
    /// Set a kernel parameter, by name, on a node that has booted.
    Tune(String, String),
    /// Have units start on every boot.
    Enable(Vec<String>),
    /// Start units, and see that they stay active.
    Start(Vec<String>),
    /// Wait for units that systemd is starting by itself.
    Await(Vec<String>),
    /// Wait for kubelet's unit, and then for its health port, if it has one.
    AwaitKubelet(&'static str, Option<u16>),
    /// End the run, so that the node reboots.
    Reboot,
    /// Give a directory and all in it the SELinux labels that the policy names.
    Relabel(String),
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
    /// Wait for udev to link a new device.
    AwaitDevice(String),
    /// Leave a mark that the next run will see.
    Mark(String),
    /// Leave a mark that work is done, once that work is safely on the disk.
    MarkDone(String),
    /// Remove a mark.
    Unmark(String),
}

impl Action {
    pub(crate) fn systemctl<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Systemctl(words.into_iter().map(Into::into).collect())
    }

    /// Whether it leaves the node as it was.
    pub fn only_looks(&self) -> bool {
        matches!(self, Self::Check(_) | Self::Await(_) | Self::AwaitKubelet(..))
    }

    /// The file that it writes.
    pub(crate) fn written(&self) -> Option<&str> {
        match self {
            Self::Write { path, .. } | Self::Restore(path) | Self::Link { path, .. } => Some(path),
            Self::Place(placement) => Some(&placement.path),
            _ => None,
        }
    }

    /// Whether it writes or removes a unit or a drop-in of ours.
    pub(crate) fn changes_unit(&self) -> bool {
        matches!(self, Self::Write { path, .. } | Self::Remove(path) if path.starts_with(units::DIR))
    }

    /// Whether this is the agent's own bookkeeping, which is not shown.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self, Self::AwaitDevice(_) | Self::Mark(_) | Self::MarkDone(_) | Self::Unmark(_))
    }

    /// Whether it can be carried out on this host. If not, it is listed as skipped.
    pub fn is_possible_on(&self, host: &Host) -> bool {
        match self {
            Self::Write { .. }
            | Self::Remove(_)
            | Self::Rename(..)
            | Self::Discard(..)
            | Self::Link { .. }
            | Self::Keep(_)
            | Self::Restore(_) => true,
            Self::Place(placement) if placement.is_at_hand() => true,
            Self::Systemctl(_)
            | Self::Reload
            | Self::Later(_)
            | Self::Modprobe(_)
            | Self::Tune(..)
            | Self::Start(_)
            | Self::Await(_)
            | Self::AwaitKubelet(..) => host.has_systemd(),
            _ => host.is_live(),
        }
    }

    /// Fails if the action needs a program that is not there.
    pub(crate) fn preflight(&self) -> Result<()> {
        match self {
            Self::Run(command) | Self::Modprobe(command) => command.locate().map(drop),
            _ => Ok(()),
        }
    }

    /// Carries it out for `step`. Returns output that belongs in the report.
    pub(crate) fn perform(&self, host: &Host, step: &str) -> Result<Option<String>> {
        let root = &host.root;
        match self {
            Self::Write { path, content, mode } => root.write(path, content, *mode)?,
            Self::Remove(path) | Self::Unmark(path) => root.remove(path)?,
            Self::Rename(from, to) => root.rename(from, to)?,
            Self::Discard(dir, aside) => {
                // An overlay, as in a container build, cannot rename a directory of a lower layer.
                let dir = if root.rename(dir, aside).is_ok() { aside } else { dir };
                root.remove(&format!("{dir}/hosts.toml")).and_then(|()| root.remove(dir))?;
            }
            Self::Link { path, target } => root.link(path, target)?,
            Self::Place(placement) => placement.perform(host)?,
            Self::Keep(path) => files::keep(root, path)?,
            Self::Restore(path) => files::restore(root, path)?,
            Self::Fetch(secret, route) => drop(secrets::fetch(host, route, secret)?),
            Self::Run(command) | Self::Modprobe(command) => drop(command.succeed(Some(step))?),
            Self::Systemctl(words) => drop(systemd::systemctl([]).args(words).succeed(Some(step))?),
            Self::Reload => systemd::reload(step)?,
            Self::Install(installation) => installation.perform(host, step)?,
            Self::Tune(name, value) => sysctl::set(root, name, value)?,
            Self::Enable(units) => services::enable(step, units)?,
            Self::Start(units) => services::start(host, step, units, true)?,
            Self::Await(units) => services::start(host, step, units, false)?,
            Self::AwaitKubelet(unit, port) => joined::wait(host, unit, *port)?,
            Self::Reboot => {
                return Err(Failure::new(Code::Rebooting, "the script needs a reboot, after which the run carries on"));
            }
            Self::Relabel(dir) => selinux::relabel(host, &["-R"], &[dir])?,
            Self::Later(debt) => root.touch(&debt.mark())?,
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
            Self::AwaitDevice(path) => mounts::await_device(host, path),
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
            Self::Remove(path) | Self::Unmark(path) | Self::Discard(path, _) => write!(f, "remove {path}"),
            Self::Rename(from, to) => write!(f, "rename {from} to {to}"),
            Self::Link { path, target } => write!(f, "link {path} to {target}"),
            Self::Place(placement) => placement.fmt(f),
            Self::Keep(path) => write!(f, "keep the original {path}"),
            Self::Restore(path) => write!(f, "put the original {path} back"),
            Self::Fetch(secret, _) => write!(f, "fetch the secret {secret}"),
            Self::Install(installation) => installation.fmt(f),
            Self::Tune(name, value) => write!(f, "set {name} = {value}"),
            Self::Enable(units) => write!(f, "enable {}", units.join(", ")),
            Self::Start(units) => write!(f, "start {}", units.join(", ")),
            Self::Await(units) => write!(f, "wait for {}", units.join(", ")),
            Self::AwaitDevice(path) => write!(f, "wait for {path}"),
            Self::AwaitKubelet(unit, _) => write!(f, "wait for {unit}"),
            Self::Reboot => f.write_str("reboot, with the gate shut"),
            Self::Relabel(dir) => write!(f, "relabel {dir}"),
            Self::Run(command) | Self::Modprobe(command) | Self::Bootstrap(command) => write!(f, "run {command}"),
            Self::Systemctl(words) => write!(f, "run systemctl {}", words.join(" ")),
            Self::Reload => f.write_str("run systemctl daemon-reload"),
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
