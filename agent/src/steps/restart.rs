//! Reloads and restarts that other steps ask for, done once for all of them.
//!
//! A step records what it needs under `/run`, so a run that is cut off leaves the debt for the next.

use std::fmt;

use nodeprep_manifest::KNOWN_BINDS;

use super::{Context, proxy};
use crate::{Plan, Result, action::Action, host::systemd, paths, units};

/// Go programs read the system's roots once.
const ROOT_READERS: [&str; 4] =
    [units::CONTAINERD, "docker.service", "soci-snapshotter.service", "amazon-ssm-agent.service"];

/// Something that systemd must be told later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Debt {
    /// Unit files changed.
    Reload,
    /// The trust store changed.
    NewRoots,
    /// containerd's configuration changed.
    NewContainerdConfig,
    /// The proxy's variables changed.
    NewProxy,
    /// A service was stopped or held back for its disk.
    Start(&'static str),
}

impl Debt {
    pub(crate) fn mark(self) -> String {
        let name = match self {
            Self::Reload => "reload",
            Self::NewRoots => "roots",
            Self::NewContainerdConfig => "containerd-config",
            Self::NewProxy => "proxy",
            Self::Start(unit) => unit,
        };
        format!("{}/owed/{name}", paths::RUNTIME)
    }
}

impl fmt::Display for Debt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reload => f.write_str("reload systemd's units"),
            Self::NewRoots => f.write_str("restart containerd and other daemons that hold the old roots"),
            Self::NewContainerdConfig => f.write_str("restart containerd if it is running"),
            Self::NewProxy => f.write_str("restart containerd and other daemons that lack the proxy"),
            Self::Start(unit) => write!(f, "start {unit}"),
        }
    }
}

/// Pays [`Debt::Reload`] by itself.
pub(super) fn reload_now() -> Vec<Action> {
    vec![Action::Reload, Action::Unmark(Debt::Reload.mark())]
}

/// Pays for the unit files so far while the slow steps still run. [`plan`] pays for any later ones.
pub(super) fn reload(context: Context) -> Result<Plan> {
    if !context.host.root.exists(&Debt::Reload.mark()) {
        return Ok(Plan::default());
    }
    Ok(Plan { actions: reload_now(), ..Plan::about(Debt::Reload.to_string()) })
}

pub(super) fn plan(context: Context) -> Result<Plan> {
    let host = context.host;
    let starts = KNOWN_BINDS.iter().filter_map(|bind| bind.owner).map(Debt::Start);
    let all = [Debt::Reload, Debt::NewRoots, Debt::NewContainerdConfig, Debt::NewProxy].into_iter().chain(starts);
    let owed: Vec<Debt> = all.filter(|debt| host.root.exists(&debt.mark())).collect();
    if owed.is_empty() {
        return Ok(Plan::default());
    }
    let mut plan = Plan::about("bring running services up to date");
    plan.in_place = true;
    if owed.contains(&Debt::Reload) {
        plan.push(Action::Reload);
    }
    let is_stale = |unit| {
        owed.contains(&Debt::NewRoots)
            || (owed.contains(&Debt::NewProxy) && proxy::UNITS.contains(&unit))
            || (unit == units::CONTAINERD && owed.contains(&Debt::NewContainerdConfig))
    };
    let mut restart = vec!["restart"];
    for (name, unit) in ROOT_READERS.into_iter().zip(systemd::units(host, &ROOT_READERS)?) {
        if unit.running() && is_stale(name) {
            restart.push(name);
        }
    }
    let mut start = vec!["start"];
    start.extend(owed.iter().filter_map(|debt| if let Debt::Start(unit) = debt { Some(*unit) } else { None }));
    plan.actions.extend([restart, start].into_iter().filter(|words| words.len() > 1).map(Action::systemctl));
    plan.actions.extend(owed.iter().map(|debt| Action::Unmark(debt.mark())));
    Ok(plan)
}
