//! Enables units, starts them, and sees that they stay active.

use std::time::Duration;

use nodeprep_manifest::{layout::units, report::Code};

use crate::{
    Failure, Result,
    engine::{Action, Context, Effect, actions::display},
    sys::{
        Access, Command, journal,
        systemd::{self, systemctl},
    },
};

/// Above the 90 s that systemd itself gives a unit.
const START_TIMEOUT: Duration = Duration::from_secs(100);
/// systemd calls a simple service active as soon as it has forked, so one that cannot start needs a moment to show it.
/// Source: systemd.service(5), `Type=`.
const SETTLE: Duration = Duration::from_secs(1);

/// The stems of the targets and services that end the boot. Source: systemd.special(7).
const ENDING_THE_BOOT: [&str; 10] = [
    "reboot",
    "soft-reboot",
    "ctrl-alt-del",
    "kexec",
    "poweroff",
    "halt",
    "shutdown",
    "exit",
    "runlevel0",
    "runlevel6",
];

/// Fails if starting one of `units` would stop kubelet or containerd.
pub struct SparePods {
    pub units: Vec<String>,
    pub kubelet: &'static str,
}

display!(SparePods, |_| "see that no unit stops kubelet");

impl Action for SparePods {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let is_needed = |unit: &String| [self.kubelet, units::CONTAINERD].contains(&unit.as_str());
        for name in &self.units {
            let stem = name.trim_start_matches("systemd-").split('.').next();
            if stem.is_some_and(|stem| ENDING_THE_BOOT.contains(&stem))
                || systemd::rivals(context.host, name)?.iter().any(is_needed)
            {
                let message = format!(
                    "starting {name} would stop kubelet or containerd, which no update does; remove it from `services`"
                );
                return Err(Failure::new(Code::NotLive, message));
            }
        }
        Ok(())
    }

    fn access(&self) -> Access {
        Access::Booted
    }

    fn effect(&self) -> Effect {
        Effect::Bookkeeping
    }
}

/// Has units start on every boot.
pub struct Enable(pub Vec<String>);

display!(Enable, |Self(units)| "enable {}", units.join(", "));

impl Action for Enable {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let finished = context
            .host
            .execute(&systemctl(["enable"]).args(&self.0), Some(context.step))?;
        let name = format!(
            "enabling {} (add its package to `packages`, or its unit to `files`)",
            self.0.join(", ")
        );
        if finished.succeeded() {
            Ok(())
        } else {
            Err(finished.failure(Code::ServiceFailed, &name))
        }
    }
}

pub struct Start {
    pub units: Vec<String>,
    /// Whether systemd is starting them by itself, so that this only waits.
    pub is_queued: bool,
}

display!(
    Start,
    |it| "{} {}",
    if it.is_queued { "wait for" } else { "start" },
    it.units.join(", ")
);

impl Action for Start {
    fn perform(&self, context: &mut Context) -> Result<()> {
        let host = context.host;
        let command = Command {
            timeout: START_TIMEOUT,
            ..systemctl(["start"]).args(&self.units)
        };
        let finished = host.execute(&command, Some(context.step))?;
        let started = systemd::units(host, &self.units)?;
        let mut settled = started.clone();
        if !self.is_queued && finished.succeeded() {
            host.sleep(SETTLE);
            settled = systemd::units(host, &self.units)?;
        }
        for (name, (before, unit)) in self.units.iter().zip(started.iter().zip(&settled)) {
            // One that keeps dying is active between its restarts, but with another process each time.
            let why = if unit.active() && unit.process == before.process {
                continue;
            } else if finished.timed_out() {
                "did not start in time; a unit that is ordered after the boot's end, cloud-final or kubelet needs a `joined` script"
            } else if unit.failed() || !finished.succeeded() {
                "failed to start"
            } else if unit.running() {
                "keeps restarting"
            } else {
                "ran, but did not stay active; give it `RemainAfterExit=yes`, or start it from a script"
            };
            return Err(Failure::new(Code::ServiceFailed, format!("{name} {why}"))
                .with_output(&journal::tail(host, name)));
        }
        Ok(())
    }

    fn access(&self) -> Access {
        Access::Booted
    }

    fn effect(&self) -> Effect {
        if self.is_queued {
            Effect::Check
        } else {
            Effect::Change
        }
    }
}
