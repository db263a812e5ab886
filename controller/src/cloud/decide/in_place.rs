//! What EKS changes about a node group without replacing a node.

use nodeprep_aws::{
    Bounds,
    eks::{ConfigChange, NodeGroup, NodeGroupSpec, Taint},
};
use nodeprep_manifest::kubelet::Effect;

use super::{APPLIED_TAG, Context, autoscaler, words::nodes};
use crate::{
    cloud::plan::{Change, Op, Retag, Verb},
    launch,
};

pub(super) fn describe_taint(taint: &Taint) -> String {
    let mut effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute].into_iter();
    let effect =
        effects.find(|effect| launch::eks_effect(*effect) == taint.effect).map_or(&*taint.effect, |it| it.as_str());
    format!("{}{}{}:{effect}", taint.key, if taint.value.is_empty() { "" } else { "=" }, taint.value)
}

/// The request, and the words for it.
fn config(has: &NodeGroupSpec, wanted: &NodeGroupSpec) -> (ConfigChange, Vec<String>) {
    let labels = Retag::between(&has.labels, &wanted.labels, |_, _| true);
    let is_wanted =
        |taint: &&Taint| wanted.taints.iter().any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect));
    let (old, new) = (has.size, wanted.size);
    let config = ConfigChange {
        bounds: ((old.min, old.max) != (new.min, new.max)).then_some(Bounds { min: new.min, max: new.max }),
        set_labels: labels.set.clone(),
        remove_labels: labels.remove.keys().cloned().collect(),
        set_taints: wanted.taints.iter().filter(|taint| !has.taints.contains(taint)).cloned().collect(),
        remove_taints: has.taints.iter().filter(|taint| !is_wanted(taint)).cloned().collect(),
        pace: (has.pace != wanted.pace).then_some(wanted.pace),
    };
    let mut details = labels.describe("label", &has.labels);
    details.extend(config.bounds.map(|_| format!("size: {} to {} -> {} to {}", old.min, old.max, new.min, new.max)));
    details.extend(
        Some(old.desired.clamp(new.min, new.max))
            .filter(|&moved| moved != old.desired)
            .map(|moved| format!("it goes from {} to {moved}", nodes(old.desired))),
    );
    details.extend(config.set_taints.iter().map(|taint| format!("taint {} set", describe_taint(taint))));
    details.extend(config.remove_taints.iter().map(|taint| format!("taint {} removed", describe_taint(taint))));
    details.extend(config.pace.map(|pace| {
        format!(
            "rollout: max_unavailable {}, {} surge",
            pace.max_unavailable,
            if pace.without_surge { "without" } else { "with" }
        )
    }));
    (config, details)
}

pub(super) fn change(context: Context, found: &NodeGroup, wanted: &NodeGroupSpec) -> Change {
    let (has, name) = (&found.spec, &found.spec.name);
    let (config, details) = config(has, wanted);
    let is_reconfigured = config != ConfigChange::default();
    let mut change = Change { details, ..Change::new(Verb::Change, "node group", name) };
    let mut tags = context.retag(&has.tags, &wanted.tags);
    let applied = tags.set.remove_entry(APPLIED_TAG);
    change.retag(&has.tags, tags, |tags| Op::TagNodeGroup(found.arn.clone(), tags));
    if is_reconfigured {
        change.drift = applied.is_none();
        change.ops.extend(
            applied.map(|tag| Op::TagNodeGroup(found.arn.clone(), Retag { set: [tag].into(), ..Retag::default() })),
        );
        change.ops.push(Op::ConfigureNodeGroup(name.clone(), config));
    }

    let node_tags = launch::node_tags(context.group);
    let mut scaling_groups =
        found.scaling_groups.iter().filter_map(|name| context.world.referred.scaling_groups.get(name));
    if scaling_groups.any(|group| !autoscaler::retag(&group.tags, &node_tags).is_empty()) {
        change = change
            .say("the autoscaler's scale-from-zero tags are brought up to date")
            .op(Op::TagForAutoscaler(name.clone(), node_tags));
    }
    change
}
