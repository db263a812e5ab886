//! The tags from which Cluster Autoscaler learns what an empty group's nodes would be.

use nodeprep_aws::Tags;
use nodeprep_manifest::kubelet::GROUP_LABEL;

use crate::{cloud::plan::Retag, fleet::Group};

const LABEL: &str = "k8s.io/cluster-autoscaler/node-template/label/";
const TAINT: &str = "k8s.io/cluster-autoscaler/node-template/taint/";

pub(super) fn tags(group: &Group) -> Tags {
    let labels = group.registration.labels.iter().map(|(key, value)| (format!("{LABEL}{key}"), value.clone()));
    let taints = group
        .registration
        .taints
        .iter()
        .map(|taint| (format!("{TAINT}{}", taint.key), format!("{}:{}", taint.value, taint.effect)));
    labels.chain(taints).chain([(format!("{LABEL}{GROUP_LABEL}"), group.name.clone())]).collect()
}

/// Whether a tag is one of these.
pub(super) fn describes_nodes(key: &str) -> bool {
    key.starts_with(LABEL) || key.starts_with(TAINT)
}

/// The change that leaves exactly the `wanted` ones of these tags, and every other tag as it is.
pub fn retag(actual: &Tags, wanted: &Tags) -> Retag {
    Retag::between(actual, wanted, |key, _| describes_nodes(key))
}
