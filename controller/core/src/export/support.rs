//! Which tool cannot carry which of a group's keys.
//!
//! Every field of a group is named here, so a new key does not compile until it is decided. For one that is said to be
//! carried, `controller/tests/controller/export_keys.rs` checks that each export does change with it.

use nodeprep_manifest::image::Join;

use super::Findings;
use crate::{
    fleet::{
        Capacity, Compute, FOLLOWS_CLUSTER, Group, Kind, ManagedBy,
        ManagedBy::{AutoMode, Capa, Eksctl, Karpenter, Nodeprep, Pulumi, Terraform},
        Strategy, Volume,
    },
    model::MaxUnavailable,
};

const AWS_CHOOSES_IMAGE: &str = "AWS chooses the image";
const NO_OWN_ROLL: &str = "it replaces no instance of a self-managed group";
pub(super) const NO_OWN_VERSION: &str = "EKS's image has the control plane's version there";

/// Refuses each key that the group sets and the tool cannot carry.
pub(super) fn check(group: &Group, findings: &mut Findings) {
    let Group {
        // Every tool carries these, itself or in the user data.
        name: _,
        delivery: _,
        registration: _,
        fetch_certs: _,
        // These describe no node.
        managed_by: _,
        is_pinned_by_export: _,
        placeholders: _,
        controls: _,
        written: _,
        is_implied: _,
        at: _,
        kind,
        ami,
        capacity,
        manifest,
        raw_node_config,
        raw_bottlerocket,
        compute,
    } = group;
    let Compute {
        // Every tool carries these.
        node_role: _,
        security_groups: _,
        size: _,
        capacity_reservation: _,
        // Each export checks these as it writes them, since it may carry a part.
        root_volume: _,
        tags: _,
        raw_karpenter: _,
        // It is for `nodeprep canary` alone.
        canary_instance_types: _,
        instance_profile,
        subnets,
        cluster_security_group,
        instance_types,
        release,
        kubernetes_version,
        volumes,
        hop_limit,
        key_pair,
        efa,
        placement,
        node_repair,
        max_unavailable,
        strategy,
        canary,
        soak,
        judge,
        raw_launch_template,
    } = compute;
    let tool = findings.tool;

    // The canary's keys steer nodeprep's own commands and nothing on a node, so they are not refused.
    for (key, is_set) in [
        ("canary", *canary > 1),
        ("soak", soak.is_some()),
        ("judge", judge.is_some()),
    ] {
        // `push` goes by them.
        if is_set && manifest.live.is_none() {
            let what = format!("{tool} starts no canary, so `rollout.{key}` has no effect there");
            findings.warn(group, &what, "try a change on a small group first");
        }
    }

    let mut refuse = |key: &str, why: Option<&str>| {
        if let Some(why) = why {
            findings.cannot_carry(group, key, why);
        }
    };
    refuse("kind", why_not_kind(tool, *kind));
    refuse("capacity", why_not_capacity(tool, *capacity));
    refuse("metadata.hop_limit", why_not_hop_limit(tool, *hop_limit));
    match manifest.os.image().join {
        Join::BootstrapSh => refuse("os", in_auto_mode(tool, AWS_CHOOSES_IMAGE)),
        Join::Nodeadm | Join::Settings => {}
    }
    if ami.is_some() {
        refuse("ami", in_auto_mode(tool, AWS_CHOOSES_IMAGE));
    }
    if release.as_ref().is_some_and(|release| release != "latest") {
        refuse("release", why_not_release(tool, *kind));
    }
    if is_fixed(kubernetes_version.as_deref()) {
        refuse("kubernetes_version", why_not_version(tool));
    }
    if instance_profile.is_some() {
        refuse("instance_profile", why_not_profile(tool, *kind));
    }
    if !cluster_security_group {
        refuse("cluster_security_group", why_always_cluster_group(tool));
    }
    if instance_types.len() > 1 {
        let why = "a pool with a launch template has only the first";
        refuse("instance_types", in_capa(tool, why));
    }
    for (name, volume) in volumes {
        let why = "its nodes have one data volume, which is `root_volume`";
        refuse("volumes", in_auto_mode(tool, why));
        let Volume {
            size_gib,
            iops: _,
            throughput: _,
            kms_key: _,
            snapshot,
        } = volume;
        if snapshot.is_some() {
            let why = in_capa(tool, "a pool's volumes start blank");
            refuse(&format!("volumes.{name}.snapshot"), why);
        }
        if size_gib.is_some_and(|size| size < 8) {
            let why = in_capa(tool, "the least is 8");
            refuse(&format!("volumes.{name}.size_gib"), why);
        }
    }
    if key_pair.is_some() {
        let why = "a node class has no key pair";
        refuse("key_pair", in_node_pools(tool, why));
    }
    if *efa {
        refuse("efa", why_not_efa(tool, subnets.len()));
    }
    if placement.is_some() {
        refuse("placement", in_capa(tool, "a pool has no placement group"));
    }
    if *node_repair == Some(true) {
        let why = "that is not a setting of one pool";
        refuse("node_repair", in_node_pools(tool, why));
    }
    if *max_unavailable != MaxUnavailable::default() && !replaces_nodes(tool, *kind) {
        refuse("rollout.max_unavailable", Some(NO_OWN_ROLL));
    }
    if let Some(strategy) = strategy {
        refuse("rollout.strategy", why_not_strategy(tool, *kind, *strategy));
    }
    if raw_launch_template.is_some() {
        refuse("raw.launch_template", why_not_raw_template(tool));
    }
    let no_user_data = in_auto_mode(tool, "there is no user data");
    if raw_node_config.is_some() {
        refuse("raw.node_config", no_user_data);
    }
    if raw_bottlerocket.is_some() {
        refuse("raw.bottlerocket", no_user_data);
    }
}

/// Whether a `kubernetes_version` names one, instead of following the cluster.
pub(super) fn is_fixed(version: Option<&str>) -> bool {
    version.is_some_and(|version| version != FOLLOWS_CLUSTER)
}

// Each function below gives the reason for a refusal, or `None` if the tool carries the key.

fn in_auto_mode(tool: ManagedBy, why: &str) -> Option<&str> {
    match tool {
        AutoMode => Some(why),
        Nodeprep | Terraform | Pulumi | Karpenter | Eksctl | Capa => None,
    }
}

fn in_node_pools(tool: ManagedBy, why: &str) -> Option<&str> {
    tool.uses_node_pools().then_some(why)
}

fn in_capa(tool: ManagedBy, why: &str) -> Option<&str> {
    match tool {
        Capa => Some(why),
        Nodeprep | Terraform | Pulumi | Karpenter | AutoMode | Eksctl => None,
    }
}

fn why_not_kind(tool: ManagedBy, kind: Kind) -> Option<&'static str> {
    match tool {
        Capa if !kind.is_node_group() => Some("it is exported as a managed group"),
        Eksctl if !kind.has_instances() => {
            Some("it makes no template without a group, so this is exported as a managed one")
        }
        Nodeprep | Terraform | Pulumi | Karpenter | AutoMode | Eksctl | Capa => None,
    }
}

fn why_not_capacity(tool: ManagedBy, capacity: Capacity) -> Option<&'static str> {
    match capacity {
        Capacity::CapacityBlock => in_capa(tool, "a pool is on demand or Spot"),
        Capacity::OnDemand | Capacity::Spot => None,
    }
}

fn why_not_hop_limit(tool: ManagedBy, hops: i32) -> Option<&'static str> {
    match tool {
        AutoMode if hops != 1 => Some("it is always 1"),
        Eksctl if hops > 2 => Some("it sets only 1 or 2"),
        Nodeprep | Terraform | Pulumi | Karpenter | AutoMode | Eksctl | Capa => None,
    }
}

fn why_not_release(tool: ManagedBy, kind: Kind) -> Option<&'static str> {
    match tool {
        AutoMode => Some(AWS_CHOOSES_IMAGE),
        Eksctl if kind.is_scaling_group() => {
            Some("it pins a self-managed group's image only by `ami`")
        }
        Nodeprep | Terraform | Pulumi | Karpenter | Eksctl | Capa => None,
    }
}

fn why_not_version(tool: ManagedBy) -> Option<&'static str> {
    match tool {
        AutoMode | Eksctl => Some(NO_OWN_VERSION),
        // Karpenter's export refuses it with the image, for a reason that depends on `raw.karpenter`.
        Karpenter => None,
        Nodeprep | Terraform | Pulumi | Capa => None,
    }
}

fn why_not_profile(tool: ManagedBy, kind: Kind) -> Option<&'static str> {
    let why = "EKS makes a managed group's own";
    match tool {
        Capa => Some(why),
        Eksctl if !kind.is_scaling_group() => Some(why),
        Nodeprep | Terraform | Pulumi | Karpenter | AutoMode | Eksctl => None,
    }
}

fn why_always_cluster_group(tool: ManagedBy) -> Option<&'static str> {
    match tool {
        Capa => Some("it always adds the cluster's security group"),
        Eksctl => Some("it adds the cluster's security groups itself"),
        Nodeprep | Terraform | Pulumi | Karpenter | AutoMode => None,
    }
}

fn why_not_efa(tool: ManagedBy, subnets: usize) -> Option<&'static str> {
    match tool {
        AutoMode => Some("its interfaces are not exported; see `raw.karpenter.advancedNetworking`"),
        Capa => Some("a pool has no EFA interfaces"),
        Eksctl if subnets > 1 => Some("it gives EFA only to a group with one subnet"),
        // Karpenter's export refuses it unless `raw.karpenter` lists the interfaces.
        Karpenter => None,
        Nodeprep | Terraform | Pulumi | Eksctl => None,
    }
}

fn replaces_nodes(tool: ManagedBy, kind: Kind) -> bool {
    match tool {
        Terraform | Pulumi | Eksctl => !kind.is_scaling_group(),
        Nodeprep | Karpenter | AutoMode | Capa => true,
    }
}

fn why_not_strategy(tool: ManagedBy, kind: Kind, strategy: Strategy) -> Option<&'static str> {
    if !replaces_nodes(tool, kind) {
        return Some(NO_OWN_ROLL);
    }
    match strategy {
        Strategy::Surge => None,
        Strategy::Minimal => match tool {
            Karpenter | AutoMode => Some("it always starts a node before it ends one"),
            Capa => Some("a pool always surges"),
            Eksctl => Some("its groups always surge"),
            Nodeprep | Terraform | Pulumi => None,
        },
    }
}

fn why_not_raw_template(tool: ManagedBy) -> Option<&'static str> {
    match tool {
        Karpenter | AutoMode | Eksctl | Capa => Some("it writes its launch templates itself"),
        Nodeprep | Terraform | Pulumi => None,
    }
}
