//! Lets EKS's bootstrap run, exactly once.

use std::time::Duration;

use nodeprep_manifest::{Connection, Os, report::Code, rules};

use super::{Context, kubelet, labels, proxy, scripts};
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Command, Host, systemd},
    paths, units,
};

/// `bootstrap.sh` normally needs under a minute, but retries its EC2 call and the pause image.
const BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(420);

/// Where cloud-init keeps the shell parts of the user data.
const SHELL_PARTS: &str = "/var/lib/cloud/instance/scripts";

pub(super) fn plan(context: Context) -> Result<Plan> {
    let (host, manifest) = (context.host, context.manifest());
    if manifest.os == Os::Al2023 {
        return release(
            host,
            units::NODEADM_RUN,
            "the open gate lets nodeadm-run start containerd and kubelet",
            systemd::Unit::failed,
        );
    }
    let done = kubelet::bootstrapped(host)?;
    if host.root.exists(&done) {
        return release(
            host,
            kubelet::unit(manifest.os),
            "bootstrap.sh has run on this instance, so the open gate lets kubelet start",
            |unit| !unit.running(),
        );
    }
    let Some(connection) = &manifest.bootstrap else { return leave_to_eks(context) };
    if host.is_live() && !host.root.exists(paths::BOOTSTRAP_SH) {
        return Ok(Plan::about("there is no bootstrap.sh here to call"));
    }
    let mut plan = Plan::about("call bootstrap.sh, since EKS adds nothing to the user data of a custom image");
    if manifest.os == Os::Ubuntu && host.has_systemd() && host.root.exists("/run/snapd.socket") {
        plan.push(Action::Run(Command::new(["snap", "wait", "system", "seed.loaded"])));
    }
    bootstrap(context, &mut plan, Command::new([paths::BOOTSTRAP_SH]).args(arguments(context, connection)?))?;
    plan.push(Action::MarkDone(done));
    Ok(plan)
}

/// At boot `unit` is queued behind the agent. After a failed run it has met the shut gate, and is `stuck`.
fn release(host: &Host, unit: &'static str, summary: &str, stuck: fn(&systemd::Unit) -> bool) -> Result<Plan> {
    let mut plan = Plan::about(summary);
    plan.in_place = host.has_systemd();
    if host.has_systemd() && stuck(&systemd::unit(host, unit)?) {
        plan.push(Action::systemctl(["start", "--no-block", unit]));
    }
    Ok(plan)
}

/// cloud-init runs EKS's part once, after ours. If that chance passed before kubelet ever
/// started, the part is run again from cloud-init's own copy.
fn leave_to_eks(context: Context) -> Result<Plan> {
    let host = context.host;
    if !host.root.exists(paths::PARTS_SPENT) {
        let mut plan = Plan::about("EKS's own part of the user data calls bootstrap.sh next");
        plan.in_place = host.has_systemd();
        return Ok(plan);
    }
    for name in host.root.list(SHELL_PARTS)?.iter().rev() {
        let path = format!("{SHELL_PARTS}/{name}");
        if let Some(text) = host.root.peek(&path).filter(|text| text.contains(paths::BOOTSTRAP_SH)) {
            let mut plan = Plan::about("run EKS's part of the user data again, since it never got as far as kubelet");
            bootstrap(context, &mut plan, Command::new(scripts::interpreter(&text)).args([path]))?;
            plan.push(Action::MarkDone(kubelet::bootstrapped(host)?));
            return Ok(plan);
        }
    }
    let message = "no part of the user data calls bootstrap.sh; outside a managed node group, set `ami` so that the agent calls it";
    Err(Failure::new(Code::BootstrapFailed, message))
}

fn bootstrap(context: Context, plan: &mut Plan, command: Command) -> Result<()> {
    let env = proxy::environment(context, plan)?;
    plan.push(Action::Bootstrap(Command { env, timeout: BOOTSTRAP_TIMEOUT, is_tracked: true, ..command }));
    Ok(())
}

/// The name comes first, because an unknown flag before it would be taken for the name.
fn arguments(context: Context, connection: &Connection) -> Result<Vec<String>> {
    let manifest = context.manifest();
    let range = connection.service_cidr.as_str();
    let dns = rules::cluster_dns(range).map_err(Failure::rule(Code::ManifestInvalid, "bootstrap"))?;
    let flags: Vec<String> = kubelet::flags(context).into_iter().chain(labels::flag(&context.host.root)).collect();
    let (dns_text, flags) = (dns.to_string(), flags.join(" "));
    let mut words = vec![manifest.cluster.as_str()];
    words.extend(["--apiserver-endpoint", &connection.endpoint, "--b64-cluster-ca", &connection.certificate_authority]);
    words.extend(["--dns-cluster-ip", &dns_text]);
    if dns.is_ipv6() {
        words.extend(["--ip-family", "ipv6", "--service-ipv6-cidr", range]);
    } else if manifest.os == Os::Al2 {
        words.extend(["--service-ipv4-cidr", range]);
    }
    if manifest.kubelet.max_pods.is_some() {
        words.extend(["--use-max-pods", "false"]);
    }
    words.extend(["--kubelet-extra-args", &flags]);
    Ok(words.into_iter().map(str::to_owned).collect())
}
