//! Deltas in the user's own terms. Nothing decides on what is written here.

use std::collections::BTreeSet;

use nodeprep_manifest::{Digest, Manifest, kubelet::Effect};
use serde_json::json;

use super::{
    delta::{Changed, Delta, Entry, Pinned},
    difference::{self, Difference},
    notice::Notice,
};
use crate::{launch, model::eks};

/// The lines that a plan or a history shows.
pub fn sentences(deltas: &[Delta]) -> Vec<String> {
    let is_field = |delta: &Delta| matches!(delta, Delta::Field(_) | Delta::OptionalField(_));
    let mut all = Vec::new();
    for run in deltas.chunk_by(|one, next| is_field(one) && is_field(next)) {
        if let [delta] = run {
            all.extend(lines(delta));
        } else {
            // A tag is named once, although three resources get it.
            all.extend(run.iter().flat_map(lines).collect::<BTreeSet<_>>());
        }
    }
    all
}

fn lines(delta: &Delta) -> Vec<String> {
    let line = match delta {
        Delta::Kind(Changed { old, new }) => format!("kind: {old} -> {new}"),
        Delta::NoTemplate => "it has no custom launch template, and EKS cannot give it one".into(),
        Delta::ForeignTemplate(id) => {
            format!("it uses the launch template {id}, and EKS cannot give it another")
        }
        Delta::TemplateVersion { from, to: Some(to) } => {
            format!("moves from template version {from} to version {to}")
        }
        Delta::TemplateVersion { from, to: None } => {
            format!("moves from template version {from} to the new one")
        }
        Delta::AmiType(Changed { old, new }) => {
            let [old, new] = [old, new].map(|it| it.as_deref().unwrap_or("CUSTOM"));
            format!("the AMI type: {old} -> {new}")
        }
        Delta::ImageRelease(Changed { old, new }) => image_change(
            [&old.release, &new.release],
            [Some(&old.version), Some(&new.version)],
        ),
        Delta::RefusedImageRelease(Changed { old, new }) => {
            format!(
                "EKS has refused to go back from release {} to {}",
                old.release, new.release
            )
        }
        Delta::InstanceTypes(types) => list("instance_types", types),
        Delta::Capacity(Changed { old, new }) => {
            let [old, new] = [old, new].map(|it| it.to_lowercase().replace('_', "-"));
            format!("capacity: {old} -> {new}")
        }
        Delta::Spot(true) => "capacity becomes spot".into(),
        Delta::Spot(false) => "capacity is no longer spot".into(),
        Delta::Subnets(subnets) => list("subnets", subnets),
        Delta::NodesLeaveSubnet => "its nodes leave a subnet".into(),
        Delta::Role(Changed { old, new }) => format!("node_role: {old} -> {new}"),
        Delta::Bounds(Changed { old, new }) => {
            format!(
                "size: {} to {} -> {} to {}",
                old.min, old.max, new.min, new.max
            )
        }
        Delta::GroupLabel(Entry { key, old, new }) => match (old, new) {
            (Some(old), Some(new)) => format!("label {key}: {old:?} -> {new:?}"),
            (None, Some(new)) => format!("label {key} = {new:?} added"),
            (_, None) => format!("label {key} removed"),
        },
        Delta::GroupTaintSet(it) => format!("taint {} set", taint(it)),
        Delta::GroupTaintRemoved(it) => format!("taint {} removed", taint(it)),
        Delta::EvictingTaint(it) => format!(
            "taint {} set, which in place would evict pods from all nodes at once",
            taint(it)
        ),
        Delta::Pace(pace) => {
            let surge = if pace.without_surge {
                "without"
            } else {
                "with"
            };
            format!(
                "rollout: max_unavailable {}, {surge} surge",
                pace.max_unavailable
            )
        }
        Delta::NodeRepair(true) => "node repair is turned on".into(),
        Delta::NodeRepair(false) => "node repair is turned off".into(),

        Delta::UnknownUserData => {
            "the user data was edited outside nodeprep, and is restored".into()
        }
        Delta::Manifest(pinned) => {
            let mut lines = pinned_entries(pinned);
            lines.push(digests(pinned.old.digest, pinned.new.digest));
            return lines;
        }
        Delta::ManifestPlace(Some(place)) => format!("the manifest moves to {place}"),
        Delta::ManifestPlace(None) => "the manifest moves to the user data".into(),
        Delta::Signer(Changed { old, new }) => format!("signer {old} -> {new}"),
        Delta::LaunchKey(action, id) => format!("trusted key {id} {action}"),
        Delta::AgentBinary(action, machine) => format!("agent for {machine} {action}"),
        Delta::AgentPlace(place) => format!("the agent moves to {place}"),
        Delta::AgentDelivery { is_pulled: true } => "the agent is now pulled".into(),
        Delta::AgentDelivery { is_pulled: false } => "the agent is now baked".into(),
        Delta::FetchCertificates => "the certificates for the first fetch changed".into(),
        Delta::ImageSettings(Changed { old, new }) => {
            let [old, new] = [old, new].map(|settings| json!({ "raw": settings }));
            let found = Difference::between("the image's own settings", &old, &new);
            return found.iter().flat_map(Difference::brief).collect();
        }
        Delta::ClusterCa => "the cluster's CA was rotated".into(),
        Delta::ClusterAddress => "the cluster's address in the user data changed".into(),
        Delta::LabelSet(label) | Delta::Label(label) => {
            format!("label {} {}", label.key, label.action())
        }
        Delta::Taint(action, taint) => format!("taint {taint} {action} at first registration"),

        Delta::Field(entry) | Delta::OptionalField(entry) => field(entry),

        Delta::LiveManifest(Changed { old, new }) => {
            let lines = manifest_entries(old, new);
            if !lines.is_empty() {
                return lines;
            }
            digests(Some(old.digest()), Some(new.digest()))
        }
        Delta::LiveKey(action, id) => format!("trusted key {id} {action} (live)"),
        Delta::LiveSigner(Changed { old, new }) => format!("signer {old} -> {new} (live)"),

        Delta::Exported(delta) => delta.to_string(),
    };
    vec![line]
}

/// Why EKS needs a new node group for these.
pub fn replacement_reasons(deltas: &[Delta]) -> Vec<String> {
    let mut reasons = Vec::new();
    for delta in deltas {
        let says_why = matches!(
            delta,
            Delta::NoTemplate
                | Delta::ForeignTemplate(_)
                | Delta::EvictingTaint(_)
                | Delta::RefusedImageRelease(_)
        );
        for line in lines(delta) {
            if says_why {
                reasons.push(line);
            } else {
                reasons.push(format!("{line}, which EKS cannot change in place"));
            }
        }
    }
    reasons
}

/// What differs between two pinned manifests, if both could be read.
pub fn pinned_entries(pinned: &Changed<Pinned>) -> Vec<String> {
    match (&pinned.old.manifest, &pinned.new.manifest) {
        (Some(old), Some(new)) => base_entries(old, new),
        _ => Vec::new(),
    }
}

/// What only moves between the base and the updates is neither added nor removed, and so is not listed.
fn base_entries(old: &Manifest, new: &Manifest) -> Vec<String> {
    let notices = Notice::of_sections(old, new);
    if notices.is_empty() {
        return manifest_entries(old, new);
    }
    let pinned_by_both = |manifest: &Manifest| {
        let widened = Manifest {
            live_sections: &old.live_sections | &new.live_sections,
            ..manifest.clone()
        };
        widened.base()
    };
    let mut lines: Vec<String> = notices.iter().map(Notice::to_string).collect();
    lines.extend(manifest_entries(&pinned_by_both(old), &pinned_by_both(new)));
    lines
}

fn manifest_entries(old: &Manifest, new: &Manifest) -> Vec<String> {
    let found = difference::manifest(old, new);
    found.iter().flat_map(Difference::brief).collect()
}

fn digests(old: Option<Digest>, new: Option<Digest>) -> String {
    let [old, new] = [old, new].map(|digest| digest.map_or("(none)".into(), |it| it.short()));
    format!("manifest {old} -> {new}")
}

fn list(key: &str, Changed { old, new }: &Changed<Vec<String>>) -> String {
    format!("{key}: {} -> {}", old.join(", "), new.join(", "))
}

fn field(Entry { key, old, new }: &Entry) -> String {
    let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or("(none)"));
    let tag = key
        .split_once("].Tags[")
        .and_then(|(_, tag)| tag.strip_suffix("].Value"));
    match tag {
        Some(tag) => format!("tag {tag}: {old} -> {new}"),
        None => format!("{key}: {old} -> {new}"),
    }
}

/// A node group's taint, as the fleet file spells it.
pub fn taint(taint: &eks::Taint) -> String {
    let effect = [
        Effect::NoSchedule,
        Effect::PreferNoSchedule,
        Effect::NoExecute,
    ]
    .into_iter()
    .find(|effect| launch::eks_effect(*effect) == taint.effect)
    .map_or(&*taint.effect, |it| it.as_str());
    if taint.value.is_empty() {
        format!("{}:{effect}", taint.key)
    } else {
        format!("{}={}:{effect}", taint.key, taint.value)
    }
}

/// A move between two images, each with its Kubernetes version if that is known.
pub fn image_change([old, new]: [&str; 2], kubernetes: [Option<&str>; 2]) -> String {
    match kubernetes {
        [Some(from), Some(to)] if from != to => {
            format!("image release: {old} -> {new}, Kubernetes {from} -> {to}")
        }
        [Some(_), Some(same)] => {
            format!("image release: {old} -> {new}, a patch of Kubernetes {same}")
        }
        _ => format!("image release: {old} -> {new}"),
    }
}
