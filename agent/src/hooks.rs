//! What the agent does when systemd calls it from another unit.
//!
//! `bootstrap.sh` and nodeadm rewrite files after the agent has prepared them. A hook runs at the
//! last moment before a service starts, and if it fails the service does not start.

use std::{collections::BTreeMap, env};

use nodeprep_manifest::{Mirror, Secret, report::Code};
use serde::de::DeserializeOwned;

use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, Root, secrets},
    paths,
    steps::{
        containerd,
        kubelet::{self, HookData},
        labels, mirrors,
    },
};

/// Read by kubelet's unit after the hook, and overrides the bootstrap's own variable.
const KUBELET_ENV: &str = "/run/nodeprep/kubelet.env";
/// The snap's wrapper reads kubelet's flags from here.
const SNAP_ARGS: &str = "/var/snap/kubelet-eks/current/args";
const TAINTS_FLAG: &str = "--register-with-taints=";

fn data<T: DeserializeOwned>(root: &Root, path: &str) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(Failure::io("parse", path));
    root.read(path)?.map(parse).transpose()
}

/// Keeps the manifest's settings in whatever configuration containerd is about to read.
pub fn containerd_settings(host: &Host) -> Result<Plan> {
    host.root.peek(containerd::HOOK_DATA).map_or(Ok(Plan::default()), |text| containerd::merged(&host.root, &text))
}

/// Keeps the mirrors in use under that configuration.
pub fn containerd_mirrors(host: &Host) -> Result<Plan> {
    let wanted: Option<BTreeMap<String, Mirror>> = data(&host.root, mirrors::HOOK_DATA)?;
    let Some(wanted) = wanted else { return Ok(Plan::default()) };
    let kept = |secret: &Secret| secrets::kept(host, secret).ok().flatten();
    let mut plan = mirrors::files(host, &wanted, |_, secret| Ok(kept(secret)))?;
    // Early in a boot the instance, and so its secrets, may not be known. What needs them stays as it is.
    let lacks_secret = wanted.values().flat_map(Mirror::secrets).any(|secret| kept(secret).is_none());
    plan.actions.retain(|action| match action {
        Action::Write { path, mode: 0o600, .. } => !lacks_secret || !host.root.exists(path),
        other => !matches!(other, Action::Later(_)),
    });
    Ok(plan)
}

/// Adds our flags to those of EKS's own part and the labels of scripts to any, and keeps the kubeconfig where a stop cannot erase it.
pub fn before_kubelet(host: &Host) -> Result<Plan> {
    let root = &host.root;
    let mut plan = Plan::default();
    let HookData { eks_part, keep_in } = data(root, kubelet::HOOK_DATA)?.unwrap_or_default();
    if let Some((dir, kubeconfig)) = keep_in.zip(root.read(&format!("{}/kubeconfig", kubelet::KUBELET_DIR))?) {
        let keep = plan.need_file(root, &format!("{dir}/kubeconfig"), kubeconfig, 0o600)?;
        plan.actions.extend(keep);
    }
    let (flags, done) = eks_part.map(|part| (part.flags, part.done)).unzip();
    let additions: Vec<Vec<String>> = flags.into_iter().chain(labels::flag(root).map(|flag| vec![flag])).collect();
    if additions.is_empty() {
        return Ok(plan);
    }
    let extend = |theirs: &str| additions.iter().fold(theirs.to_owned(), |all, ours| extend_flags(&all, ours));
    let variable = if root.exists(paths::NODEADM) { "NODEADM_KUBELET_ARGS" } else { "KUBELET_EXTRA_ARGS" };
    let quoted = extend(&env::var(variable).unwrap_or_default()).replace('\\', "\\\\").replace('"', "\\\"");
    plan.own_file(root, KUBELET_ENV, Some(format!("{variable}=\"{quoted}\"\n")))?;
    if let Some(bytes) = root.read(SNAP_ARGS)? {
        let theirs = String::from_utf8(bytes)
            .map_err(|_| Failure::new(Code::BootstrapFailed, format!("{SNAP_ARGS} is not text")))?;
        plan.own_file(root, SNAP_ARGS, Some(extend(theirs.trim_end()) + "\n"))?;
    }
    plan.actions.extend(done.filter(|done| !root.exists(done)).map(Action::MarkDone));
    Ok(plan)
}

/// Appends `ours` to `theirs`, once. Repeated labels add up, but a later list of taints replaces
/// an earlier one, so ours takes theirs in.
fn extend_flags(theirs: &str, ours: &[String]) -> String {
    let words = || theirs.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    if ours.first().is_some_and(|labels| words().any(|word| word == labels)) {
        return theirs.into();
    }
    let their_taints = words().filter_map(|word| word.strip_prefix(TAINTS_FLAG)).next_back().unwrap_or_default();
    let identity =
        |taint: &str| (taint.split(['=', ':']).next().map(str::to_owned), taint.rsplit(':').next().map(str::to_owned));
    let merged = ours.iter().map(|flag| match flag.strip_prefix(TAINTS_FLAG) {
        Some(taints) => {
            let kept = their_taints
                .split(',')
                .filter(|their| !their.is_empty() && taints.split(',').all(|our| identity(our) != identity(their)));
            kept.fold(flag.clone(), |flag, taint| format!("{flag},{taint}"))
        }
        None => flag.clone(),
    });
    merged.fold(theirs.to_owned(), |all, flag| format!("{all} {flag}")).trim_start().to_owned()
}

#[cfg(test)]
mod tests {
    use super::extend_flags;

    #[test]
    fn our_flags_follow_theirs_once_and_no_taint_is_lost() {
        let ours = ["--node-labels=a=1".to_owned(), "--register-with-taints=x=new:NoSchedule".to_owned()];
        let theirs = "--node-labels=eks=1 --register-with-taints=x=old:NoSchedule,y:NoExecute";
        let once = extend_flags(theirs, &ours);
        assert_eq!(once, format!("{theirs} --node-labels=a=1 --register-with-taints=x=new:NoSchedule,y:NoExecute"));
        assert_eq!(extend_flags(&once, &ours), once);
        assert_eq!(extend_flags("", &ours), ours.join(" "));
    }
}
