//! Makes sure that labels, taints and kubelet's settings will reach kubelet, whichever way the image joins.

use nodeprep_manifest::{Os, kubelet, report::Code};
use serde::{Deserialize, Serialize};

use super::Context;
use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, systemd},
    paths, units,
};

/// What the hook before kubelet needs.
pub const HOOK_DATA: &str = "/var/lib/nodeprep/hooks/kubelet.json";
pub const KUBELET_DIR: &str = "/var/lib/kubelet";
const CONFIG_DIR: &str = "/etc/nodeprep/kubelet.d";
const NODEADM_DROP_INS: &str = "/etc/eks/nodeadm.d";

/// The content of [`HOOK_DATA`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HookData {
    /// Where EKS's own part bootstraps: the flags to add to its own, and the mark that it got as far as kubelet.
    pub eks_part: Option<EksPart>,
    /// Where to keep a copy of the kubeconfig, if kubelet's directory is on a disk that a stop erases.
    pub keep_in: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EksPart {
    pub flags: Vec<String>,
    pub done: String,
}

pub(super) fn plan(context: Context) -> Result<Plan> {
    check_image(context.host, context.manifest().os)?;
    let mut plan = Plan::about(flags(context).join(" "));
    plan.in_place = true;
    match context.manifest().os {
        Os::Al2023 => through_nodeadm(&mut plan, context)?,
        Os::Al2 | Os::Ubuntu => through_bootstrap_sh(&mut plan, context)?,
        Os::Bottlerocket => {
            return Err(Failure::new(Code::WrongImage, "the manifest is for Bottlerocket, which runs no agent"));
        }
    }
    Ok(plan)
}

/// The flags that kubelet gets from us.
pub(super) fn flags(context: Context) -> Vec<String> {
    let manifest = context.manifest();
    let mut flags = kubelet::flags(manifest, context.verified.digest(), context.registration);
    if manifest.os != Os::Al2023 && !manifest.kubelet.config.is_empty() {
        flags.push(format!("--config-dir={CONFIG_DIR}"));
    }
    flags
}

pub(super) fn unit(os: Os) -> &'static str {
    if os == Os::Ubuntu { units::SNAP_KUBELET } else { units::KUBELET }
}

/// The mark that `bootstrap.sh` has run on this instance.
pub(super) fn bootstrapped(host: &Host) -> Result<String> {
    Ok(format!("{}/bootstrapped", host.instance_state()?))
}

/// Where the hook keeps files that belong in a new copy of the directory `bound`.
///
/// `bootstrap.sh` runs once, after the bind, so the kubeconfig that it fills in is on the
/// instance store and would be gone after a stop. nodeadm writes its own on every boot.
pub(super) fn kept_files(context: Context, bound: &str) -> Result<Option<String>> {
    let keeps = bound == KUBELET_DIR && context.manifest().os != Os::Al2023;
    keeps.then(|| Ok(format!("{}/kubelet", context.host.instance_state()?))).transpose()
}

/// nodeadm is looked for first, since AL2023 also has a `bootstrap.sh` that only prints a notice.
fn check_image(host: &Host, os: Os) -> Result<()> {
    let found = match (host.root.exists(paths::NODEADM), host.root.exists(paths::BOOTSTRAP_SH)) {
        _ if !host.is_live() => return Ok(()),
        (true, _) if os != Os::Al2023 => "joins through nodeadm; set `os = \"al2023\"`",
        (false, true) if os == Os::Al2023 => "joins through bootstrap.sh; set `os` to \"al2\" or \"ubuntu\"",
        (false, false) if host.has_systemd() => {
            "has neither nodeadm nor /etc/eks/bootstrap.sh; build it from an EKS image"
        }
        _ => return Ok(()),
    };
    Err(Failure::new(Code::WrongImage, format!("the manifest is for {os}, but this image {found}")))
}

/// User data carries the settings as a NodeConfig, which every nodeadm reads. A drop-in is the
/// fallback, as only newer ones read it and it makes them repeat their whole configuration.
fn through_nodeadm(plan: &mut Plan, context: Context) -> Result<()> {
    let (host, root, digest) = (context.host, &context.host.root, context.verified.digest());
    let path = format!("{NODEADM_DROP_INS}/90-nodeprep.json");
    let wanted = format!("{:#}\n", kubelet::node_config(context.manifest(), digest, context.registration, None));
    let label = format!("{}={}", kubelet::MANIFEST_LABEL, digest.short());
    if root.peek(paths::NODEADM_KUBELET_ENV).is_some_and(|flags| flags.contains(&label)) {
        plan.actions.extend(root.peek(&path).filter(|found| *found != wanted).map(|_| Action::Remove(path)));
    } else if systemd::unit(host, "nodeadm-config.service")?.failed() {
        let message = "nodeadm could not configure the node, so it will not run; its error is earlier on the console and in `journalctl -u nodeadm-config`";
        return Err(Failure::new(Code::BootstrapFailed, message));
    } else if root.exists(NODEADM_DROP_INS) {
        plan.own_file(root, &path, Some(wanted))?;
    } else if host.has_systemd() {
        let message = "the user data lacks this manifest's NodeConfig, and this nodeadm reads no drop-ins; use the user data that `nodeprep build` wrote";
        return Err(Failure::new(Code::WrongImage, message));
    } else {
        plan.in_place = false;
    }
    Ok(())
}

fn through_bootstrap_sh(plan: &mut Plan, context: Context) -> Result<()> {
    let (host, manifest) = (context.host, context.manifest());
    let config = (!manifest.kubelet.config.is_empty()).then(|| {
        let mut config = manifest.kubelet.config.clone();
        config.insert("apiVersion".into(), "kubelet.config.k8s.io/v1beta1".into());
        config.insert("kind".into(), "KubeletConfiguration".into());
        format!("{:#}\n", serde_json::Value::from(config))
    });
    plan.own_file(&host.root, &format!("{CONFIG_DIR}/50-nodeprep.conf"), config)?;

    let is_bound = manifest.disks.values().any(|disk| disk.bind.iter().any(|path| path == KUBELET_DIR));
    let data = HookData {
        eks_part: if manifest.bootstrap.is_none() {
            Some(EksPart { flags: flags(context), done: bootstrapped(host)? })
        } else {
            None
        },
        keep_in: if is_bound { kept_files(context, KUBELET_DIR)? } else { None },
    };
    plan.own_file(&host.root, HOOK_DATA, Some(format!("{:#}\n", serde_json::json!(data))))?;
    plan.unit_file(&host.root, &units::drop_in(unit(manifest.os), "hook"), Some(units::hook(host, units::KUBELET_HOOK)))
}
