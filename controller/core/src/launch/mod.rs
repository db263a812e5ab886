//! What a group's instances are launched with, whether `apply` makes them or an export describes them.

mod data;
mod hardware;

use std::collections::BTreeMap;

pub use data::{Known, TAGGED, data, first_efa_card, own_instance_type, volumes};
pub use hardware::{
    Hardware, SystemVolume, dated, has_own_versions, minor_version, os_of_ami_type,
    parameter_folder, system_volume,
};
use nodeprep_manifest::kubelet::{Effect, GROUP_LABEL};

use crate::{
    fleet::{Group, Kind, Placement},
    model::Tags,
    names,
    names::{CLUSTER_TAG, GROUP_TAG},
};

/// How the tags start from which Cluster Autoscaler learns an empty group's labels and taints.
pub const LABEL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/";
pub const TAINT_TAG: &str = "k8s.io/cluster-autoscaler/node-template/taint/";

/// The user's tags, and the two that make a resource nodeprep's.
pub fn group_tags(group: &Group) -> Tags {
    let ours = [
        (CLUSTER_TAG.into(), group.manifest.cluster.clone()),
        (GROUP_TAG.into(), group.name.clone()),
    ];
    group.compute.tags.clone().into_iter().chain(ours).collect()
}

/// Whether the template has to name an image, although the file names none.
pub fn needs_own_image(group: &Group) -> bool {
    match group.kind {
        Kind::SelfManaged => true,
        Kind::Managed | Kind::Template => {
            !group.manifest.os.image().is_from_eks || group.is_pinned_by_export
        }
    }
}

/// The name of a group's template.
pub fn name(group: &Group) -> String {
    names::resource(&group.manifest.cluster, &group.name)
}

/// The name of its own placement group. One cannot be changed, so each kind has its own name.
pub fn placement_name(group: &Group) -> Option<String> {
    let Some(Placement::Own {
        strategy,
        partitions,
        level,
    }) = &group.compute.placement
    else {
        return None;
    };
    let detail = partitions
        .map(|count| count.to_string())
        .or(level.clone())
        .map(|detail| format!("-{detail}"));
    Some(format!(
        "{}.{strategy}{}",
        name(group),
        detail.unwrap_or_default()
    ))
}

/// EKS's spelling.
pub fn eks_effect(effect: Effect) -> &'static str {
    match effect {
        Effect::NoSchedule => "NO_SCHEDULE",
        Effect::PreferNoSchedule => "PREFER_NO_SCHEDULE",
        Effect::NoExecute => "NO_EXECUTE",
    }
}

/// The tags that tell Cluster Autoscaler what the group's nodes would be.
pub fn node_tags(group: &Group) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    for (key, value) in &group.registration.labels {
        tags.insert(format!("{LABEL_TAG}{key}"), value.clone());
    }
    for taint in &group.registration.taints {
        let value = format!("{}:{}", taint.value, taint.effect);
        tags.insert(format!("{TAINT_TAG}{}", taint.key), value);
    }
    tags.insert(format!("{LABEL_TAG}{GROUP_LABEL}"), group.name.clone());
    tags
}

/// Those, and the tags by which it finds a self-managed group.
pub fn scaling_group_tags(group: &Group) -> BTreeMap<String, String> {
    let cluster = &group.manifest.cluster;
    let own = [
        (names::membership_tag(cluster), "owned".into()),
        (
            format!("k8s.io/cluster-autoscaler/{cluster}"),
            "owned".into(),
        ),
        ("k8s.io/cluster-autoscaler/enabled".into(), "true".into()),
    ];
    own.into_iter().chain(node_tags(group)).collect()
}
