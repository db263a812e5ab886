//! Reboots or powers off the node.

use std::{thread::sleep, time::Duration};

use nodeprep_manifest::report::Report;

use crate::{
    Result,
    host::{Host, systemd::systemctl},
    outcome,
};

/// systemd ends the agent within seconds of a reboot's start.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);

/// Leaves the report, with no summary on the console: this is not yet the node's last word.
pub fn reboot(host: &Host, report: &Report) -> Result<()> {
    outcome::save(host, report)?;
    if host.has_systemd() {
        say(host, &format!("rebooting for {}, with the gate shut", report.failed_step.as_deref().unwrap_or_default()));
        ask("reboot");
    }
    if host.is_unit() {
        // Were the unit to end now, whatever waits for it would start, only to be cut off.
        sleep(SHUTDOWN_WAIT);
        outcome::announce(host, report);
    }
    Ok(())
}

pub fn off(host: &Host) {
    say(host, "powering off, as `on_failure` asks");
    ask("poweroff");
}

fn say(host: &Host, message: &str) {
    tracing::warn!("{message}");
    outcome::console(host, &format!("nodeprep: {message}\n"));
}

/// A failure leaves the node up with its gate shut, which is safe.
fn ask(verb: &str) {
    if let Err(failure) = systemctl(["--no-block", verb]).succeed(None) {
        tracing::error!("{failure}");
    }
}
