//! Waits for kubelet, for the scripts that need it.

use std::{
    net::{Ipv4Addr, TcpStream},
    thread::sleep,
    time::{Duration, Instant},
};

use nodeprep_manifest::report::Code;

use super::{Context, kubelet};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, systemd},
};

/// The bootstrap may still have its EC2 call and its pause image ahead of it.
const UNIT_WAIT: Duration = Duration::from_secs(600);
/// kubelet opens its health port once it has begun to register. An image may have moved the port, so this wait may lapse.
const PORT_WAIT: Duration = Duration::from_secs(60);
const HEALTH_PORT: u64 = 10248;

pub(super) fn plan(context: Context) -> Result<Plan> {
    let manifest = context.manifest();
    let port = manifest.kubelet.config.get("healthzPort").and_then(|port| port.as_u64()).unwrap_or(HEALTH_PORT);
    let mut plan = Plan::about("the scripts that follow need a running kubelet");
    plan.in_place = context.host.has_systemd();
    plan.push(Action::AwaitKubelet(kubelet::unit(manifest.os), port.try_into().ok().filter(|&port| port != 0)));
    Ok(plan)
}

pub(crate) fn wait(host: &Host, unit: &str, port: Option<u16>) -> Result<()> {
    if !within(UNIT_WAIT, || Ok(systemd::unit(host, unit)?.active()))? {
        let message = format!("{unit} has not started in 10 minutes; see the bootstrap's output on the console");
        return Err(Failure::new(Code::BootstrapFailed, message));
    }
    within(PORT_WAIT, || Ok(port.is_none_or(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()))).map(drop)
}

fn within(limit: Duration, holds: impl Fn() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        sleep(Duration::from_secs(1));
    }
    Ok(true)
}
