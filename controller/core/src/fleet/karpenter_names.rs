//! The labels and taints that Karpenter keeps for itself.
//!
//! Source: aws/karpenter-provider-aws, `pkg/apis/crds/karpenter.sh_nodepools.yaml`.

use nodeprep_manifest::{Problem, kubelet::Taint};

use super::{Group, field::Field, keys::GroupKeys};
use crate::{
    diagnostics::{Diagnostics, closest},
    names::NODE_POOL_LABEL,
};

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
const HOSTNAME: &str = "kubernetes.io/hostname";
const OF_AWS: &str = "karpenter.k8s.aws";
/// The names in that domain which a pool may have.
const KNOWN_OF_AWS: &str = "capacity-reservation-id capacity-reservation-interruptible capacity-reservation-type ec2nodeclass \
    instance-accelerator-count instance-accelerator-manufacturer instance-accelerator-name instance-capability-flex \
    instance-category instance-cpu instance-cpu-manufacturer instance-cpu-sustained-clock-speed-mhz instance-ebs-bandwidth \
    instance-encryption-in-transit-supported instance-family instance-generation instance-gpu-count \
    instance-gpu-manufacturer instance-gpu-memory instance-gpu-name instance-hypervisor instance-local-nvme instance-memory \
    instance-network-bandwidth instance-size instance-tenancy nitro-sandbox placement-group-id placement-group-partition";
/// It puts these on nodes and takes them off. Source: kubernetes-sigs/karpenter, `pkg/apis/v1/taints.go`.
const OWN_TAINTS: [&str; 2] = ["karpenter.sh/unregistered", "karpenter.sh/disrupted"];

fn domain(key: &str) -> &str {
    key.split_once('/').map_or(key, |(domain, _)| domain)
}

/// Whether no version takes it as a pool's label or requirement. The definition goes by the domain's last letters.
fn is_restricted(key: &str) -> bool {
    key == HOSTNAME || (domain(key).ends_with("karpenter.sh") && key != CAPACITY_TYPE)
}

/// Whether it is in AWS's domain, and not one that Karpenter has so far.
fn is_unknown(key: &str) -> bool {
    let is_known = |name| key.split_once('/') == Some((OF_AWS, name));
    domain(key).ends_with(OF_AWS) && !KNOWN_OF_AWS.split(' ').any(is_known)
}

/// Why a NodePool cannot have this label.
pub fn refused_label(key: &str) -> Option<Problem> {
    if !is_restricted(key) && !is_unknown(key) {
        return None;
    }
    let remedy = if key == NODE_POOL_LABEL || key == HOSTNAME {
        "remove it; each node gets its own"
    } else {
        "use a prefix of your own"
    };
    Some(Problem::new(
        format!("Karpenter refuses a NodePool with the label `{key}`"),
        remedy,
    ))
}

/// Why a NodePool cannot have this among its permanent taints.
pub fn refused_taint(taint: &Taint) -> Option<Problem> {
    if !OWN_TAINTS.contains(&taint.key.as_str()) {
        return None;
    }
    Some(Problem::new(
        format!(
            "`{}` is Karpenter's own taint; in a NodePool it launches no node for a pod that does not tolerate it",
            taint.key
        ),
        "remove it; nodes get it when they need it",
    ))
}

pub(super) fn check(group: &Group, tree: Field<GroupKeys>, found: &mut Diagnostics) {
    let has_pool = group.managed_by.uses_node_pools();
    for (text, at) in tree.taints().texts() {
        let Ok(taint) = text.parse::<Taint>() else {
            continue;
        };
        match refused_taint(&taint) {
            Some(problem) if has_pool => found.error(at, problem),
            Some(_) if group.kind.has_instances() => {
                let what = format!(
                    "Karpenter takes `{}` only off its own nodes, so this group's would keep it",
                    taint.key
                );
                found.warn(at, Problem::new(what, "remove it"));
            }
            Some(_) | None => {}
        }
    }
    if !has_pool {
        return;
    }
    for (key, label) in tree.labels().entries() {
        if let Some(problem) = refused_label(key) {
            found.error(label.at(), problem);
        }
    }
    let raw = tree.raw().karpenter().given();
    let requirements = raw.and_then(|raw| raw.raw("requirements"));
    for requirement in requirements.into_iter().flat_map(|list| list.as_items()) {
        let Some(key) = requirement.raw("key").and_then(|key| key.as_text()) else {
            continue;
        };
        if is_restricted(key) {
            let what = format!("Karpenter refuses a NodePool with a requirement on `{key}`");
            found.error(requirement.at, Problem::new(what, "remove it"));
        } else if is_unknown(key) {
            let name = key.rsplit_once('/').map_or(key, |(_, name)| name);
            let remedy = match closest(name, KNOWN_OF_AWS.split(' ')) {
                Some(meant) => format!("did you mean `{OF_AWS}/{meant}`?"),
                None => "remove it, unless your Karpenter has that label".into(),
            };
            let what = format!(
                "Karpenter refuses a NodePool with a requirement on `{key}`, unless it is newer than nodeprep"
            );
            found.warn(requirement.at, Problem::new(what, remedy));
        }
    }
}
