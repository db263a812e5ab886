//! The names and tags by which nodeprep knows its own resources. Later releases must keep reading them.

/// The tag that names a resource's cluster. Nothing without it is ever changed.
pub const CLUSTER_TAG: &str = "nodeprep/cluster";

/// What the name of every template, Auto Scaling group, instance profile and placement group
/// starts with. Neither a cluster's name nor a group's can hold a dot.
pub fn prefix(cluster: &str) -> String {
    // With a group's 63 characters, a name must stay within the 128 of templates and profiles.
    match cluster.len() {
        ..=54 => format!("nodeprep.{cluster}."),
        _ => format!("nodeprep.{}-{}.", &cluster[..41], nodeprep_manifest::Digest::of(cluster).short()),
    }
}

/// The name of the template, and of any Auto Scaling group, of a group's canary.
#[cfg(feature = "aws")]
pub fn canary(cluster: &str, group: &str) -> String {
    match group.len() {
        ..=53 => format!("{}{group}.canary", prefix(cluster)),
        _ => format!("{}{}-{}.canary", prefix(cluster), &group[..40], nodeprep_manifest::Digest::of(group).short()),
    }
}
