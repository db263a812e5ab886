//! What the agent does when systemd calls it from another unit.
//!
//! `bootstrap.sh` and nodeadm rewrite files after the agent has prepared them. A hook runs at the
//! last moment before a service starts, and if it fails the service does not start.

use std::{collections::BTreeMap, env};

use nodeprep_manifest::{Mirror, report::Code};
use serde::de::DeserializeOwned;

use crate::{
    Failure, Plan, Result,
    action::Action,
    host::{Host, Root},
    steps::{
        kubelet::{self, HookData},
        mirrors,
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

/// Keeps the mirrors in use under whatever configuration containerd is about to read.
pub fn before_containerd(host: &Host) -> Result<Plan> {
    let wanted: Option<BTreeMap<String, Mirror>> = data(&host.root, mirrors::HOOK_DATA)?;
    let Some(wanted) = wanted else { return Ok(Plan::default()) };
    let mut plan = mirrors::files(host, &wanted)?;
    plan.actions.retain(|action| !matches!(action, Action::Later(_)));
    Ok(plan)
}

/// Adds our flags to those of EKS's own part, and keeps the kubeconfig where a stop cannot erase it.
pub fn before_kubelet(host: &Host) -> Result<Plan> {
    let root = &host.root;
    let mut plan = Plan::default();
    let Some(HookData { eks_part, keep_in }) = data(root, kubelet::HOOK_DATA)? else { return Ok(plan) };
    if let Some((dir, kubeconfig)) = keep_in.zip(root.read(&format!("{}/kubeconfig", kubelet::KUBELET_DIR))?) {
        let keep = plan.need_file(root, &format!("{dir}/kubeconfig"), kubeconfig, 0o600)?;
        plan.actions.extend(keep);
    }
    let Some(part) = eks_part else { return Ok(plan) };
    let theirs = env::var("KUBELET_EXTRA_ARGS").unwrap_or_default();
    let quoted = extend_flags(&theirs, &part.flags).replace('\\', "\\\\").replace('"', "\\\"");
    plan.own_file(root, KUBELET_ENV, Some(format!("KUBELET_EXTRA_ARGS=\"{quoted}\"\n")))?;
    if let Some(bytes) = root.read(SNAP_ARGS)? {
        let theirs = String::from_utf8(bytes)
            .map_err(|_| Failure::new(Code::BootstrapFailed, format!("{SNAP_ARGS} is not text")))?;
        plan.own_file(root, SNAP_ARGS, Some(extend_flags(theirs.trim_end(), &part.flags) + "\n"))?;
    }
    plan.actions.extend((!root.exists(&part.done)).then_some(Action::MarkDone(part.done)));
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
