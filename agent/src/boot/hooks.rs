//! What the agent does when systemd calls it from another unit.
//!
//! `bootstrap.sh` and nodeadm rewrite files after the agent has prepared them. A hook runs at the
//! last moment before a service starts, and if it fails the service does not start.

use nodeprep_manifest::report::{Code, Report};

use super::{outcome, record::Run};
use crate::{Result, engine::Task, join::BeforeKubelet, platform::Host, steps};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Moment {
    Containerd,
    Kubelet,
    /// The agent's own unit has ended.
    Stopped,
}

/// Returns the report of a failure, which it has also put on the console.
pub fn hook(host: &Host, moment: Moment) -> Result<Option<Report>> {
    let was_killed = |report: &Report| report.failure().is_some_and(|step| step.code == Some(Code::Interrupted));
    let report = match moment {
        Moment::Containerd => Some(Run::of(host, steps::before_containerd()).report),
        Moment::Kubelet => Some(Run::of(host, vec![Task::new(BeforeKubelet)]).report),
        Moment::Stopped => outcome::last(host)?.filter(was_killed),
    };
    Ok(report.filter(|report| report.failed_step.is_some()).inspect(|report| outcome::announce(host, report)))
}
