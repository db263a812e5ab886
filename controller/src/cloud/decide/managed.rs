//! EKS managed node groups.

use nodeprep_aws::{
    Bounds, Size,
    eks::{ConfigChange, NodeGroup, NodeGroupSpec, Pace, Taint},
};
use nodeprep_manifest::{
    Digest, Problem,
    kubelet::{Effect, Registration},
};

use super::{
    APPLIED_TAG, Context, Kept, Switch, autoscaler, health, image, placement::Placed, template, versions, words::nodes,
};
use crate::cloud::{
    group_tags,
    plan::{Change, Op, Plan, Retag, Verb},
};

const LONGEST_NAME: usize = 63;
/// Each effect, with EKS's spelling of it.
const EFFECTS: [(Effect, &str); 3] = [
    (Effect::NoSchedule, "NO_SCHEDULE"),
    (Effect::PreferNoSchedule, "PREFER_NO_SCHEDULE"),
    (Effect::NoExecute, "NO_EXECUTE"),
];

pub(super) fn plan(context: Context, placed: Option<&Placed>, plan: &mut Plan) -> Result<Kept, Problem> {
    let Context { group, owned, .. } = context;
    let mut spec = spec(context, placed);
    let ami_type = image::ami_type(context)?;
    let adopted = adopted(context)?;
    let is_broken = |found: &&NodeGroup| found.status.ends_with("_FAILED");
    let working = || owned.node_groups.iter().filter(|found| !is_broken(found)).chain(adopted);

    let mut staying = None;
    let mut reasons = Vec::new();
    for found in working() {
        reasons = needs_new_group(context, found, &spec, ami_type.as_deref());
        if reasons.is_empty() {
            let wanted = image::choose(context, Some(&found.spec))?.from_eks;
            match found
                .spec
                .image
                .as_ref()
                .zip(wanted)
                .filter(|((_, running), (_, wanted))| image::age(&wanted.release) < image::age(&running.release))
            {
                Some(((_, running), (_, wanted))) => {
                    reasons.push(format!("EKS cannot go back from release {} to {}", running.release, wanted.release))
                }
                None => staying = staying.or(Some(found)),
            }
        }
    }
    let serving = staying.or(working().next());
    // A successor keeps the image too, where EKS still makes groups of it.
    let is_still_made = |found: &&NodeGroup| {
        found.spec.image.as_ref().is_some_and(|(kind, image)| {
            Some(kind) == ami_type.as_ref() && image.version == context.world.cluster.version
        })
    };
    let image = image::choose(context, staying.or(serving.filter(is_still_made)).map(|found| &found.spec))?;
    spec.image.clone_from(&image.from_eks);
    spec.name = staying.map_or_else(|| free_name(context), |found| found.spec.name.clone());

    let mut adapted = group.clone();
    if image.id.is_some() {
        adapted.registration.labels.insert("eks.amazonaws.com/nodegroup".into(), spec.name.clone());
    } else {
        // EKS writes them into its own part of the user data, where it can change them in place.
        adapted.registration = Registration::default();
    }
    let in_use = serving.and_then(|found| owned.version(found.template.as_ref()?));
    let switch = versions::plan(context, adapted, &image, placed, in_use, plan)?;

    // A group that failed never recovers, and holds its name until it has gone.
    let mut kept = Kept::default();
    for found in owned.node_groups.iter().filter(is_broken) {
        let change = Change::new(Verb::Delete, "node group", &found.spec.name).say(format!(
            "it is {}: {}",
            found.status,
            found.issues.join("; ")
        ));
        plan.add(context.name(), change.op(Op::DeleteNodeGroup(found.spec.name.clone())));
        kept.node_groups.push(found.spec.name.clone());
    }
    match staying {
        Some(found) => {
            plan.add(context.name(), change(context, found, &spec, &switch));
            kept.node_groups.push(found.spec.name.clone());
            if found.status == "DEGRADED" {
                plan.note(
                    context.name(),
                    format!("it is DEGRADED: {}; {}", found.issues.join("; "), health::remedy(&found.issues)),
                );
                // What it was to replace stays until it is well.
                kept.node_groups.extend(owned.node_groups.iter().chain(adopted).map(|found| found.spec.name.clone()));
                (kept.scaling_group, kept.profile, kept.has_stragglers) = (true, true, true);
            }
        }
        None => plan.add(context.name(), create(context, spec, placed, serving, reasons)?),
    }
    Ok(kept)
}

/// The group as the file has it, still without its name and image.
fn spec(context: Context, placed: Option<&Placed>) -> NodeGroupSpec {
    let (group, compute) = (context.group, &context.group.compute);
    let taint = |taint: &nodeprep_manifest::kubelet::Taint| {
        let effect = EFFECTS.iter().find(|(effect, _)| *effect == taint.effect).map_or("", |(_, eks)| eks);
        Taint { key: taint.key.clone(), value: taint.value.clone(), effect: effect.into() }
    };
    let mut spec = NodeGroupSpec {
        capacity: group.capacity.eks_name().into(),
        instance_types: if template::own_instance_type(context).is_some() {
            Vec::new()
        } else {
            compute.instance_types.clone()
        },
        subnets: compute.subnets.clone(),
        role: compute.node_role.clone().unwrap_or_default(),
        size: Size { min: compute.size.min, max: compute.size.max, desired: compute.size.desired },
        labels: group.registration.labels.clone(),
        taints: group.registration.taints.iter().map(taint).collect(),
        pace: Pace {
            max_unavailable: compute.max_unavailable,
            without_surge: placed.is_some_and(|placed| placed.is_full),
        },
        tags: group_tags(group),
        ..NodeGroupSpec::default()
    };
    spec.subnets.sort();
    spec.taints.sort();
    let taints: Vec<String> = spec.taints.iter().map(describe_taint).collect();
    let applied = serde_json::json!([
        spec.size.min,
        spec.size.max,
        spec.labels,
        taints,
        spec.pace.max_unavailable,
        spec.pace.without_surge
    ]);
    spec.tags.insert(APPLIED_TAG.into(), Digest::of(applied.to_string()).short());
    spec
}

/// The node group of this name that is not ours, if the user asked to take it over.
fn adopted<'a>(context: Context<'a>) -> Result<Option<&'a NodeGroup>, Problem> {
    let name = &context.group.name;
    let found = context.world.foreign_node_groups.iter().find(|found| found.spec.name == *name);
    match found {
        Some(_) if context.request.adopt.contains(name) => Ok(found),
        Some(_) if context.owned.node_groups.is_empty() => Err(Problem::new(
            format!("the node group {name} exists without nodeprep's tags, and is left alone"),
            format!("rename the group, or replace that one with `--adopt {name}`"),
        )),
        _ => Ok(None),
    }
}

/// What EKS cannot change about `found`.
fn needs_new_group(context: Context, found: &NodeGroup, wanted: &NodeGroupSpec, ami_type: Option<&str>) -> Vec<String> {
    let has = &found.spec;
    let mut reasons = match &found.template {
        None => vec!["it has no custom launch template, and EKS cannot give it one".to_owned()],
        Some(used) if context.owned.template.as_ref().is_none_or(|ours| ours.id != used.id) => {
            vec![format!("it uses the launch template {}, and EKS cannot give it another", used.id)]
        }
        Some(_) => Vec::new(),
    };
    let mut instance_types =
        if wanted.instance_types.is_empty() { has.instance_types.clone() } else { wanted.instance_types.clone() };
    instance_types.sort();
    for (what, old, new) in [
        (
            "the AMI type",
            has.image.as_ref().map_or("CUSTOM", |(kind, _)| kind).to_owned(),
            ami_type.unwrap_or("CUSTOM").to_owned(),
        ),
        ("instance_types", has.instance_types.join(", "), instance_types.join(", ")),
        ("capacity", has.capacity.to_lowercase().replace('_', "-"), context.group.capacity.to_string()),
        ("subnets", has.subnets.join(", "), wanted.subnets.join(", ")),
        ("node_role", has.role.clone(), wanted.role.clone()),
    ] {
        reasons.extend((old != new).then(|| format!("{what}: {old} -> {new}, which EKS cannot change in place")));
    }
    reasons
}

fn free_name(context: Context) -> String {
    let (world, name) = (context.world, &context.group.name);
    let going = |found: &&NodeGroup| found.status.ends_with("_FAILED") && context.owned.node_groups.contains(found);
    let groups = world.owned.values().flat_map(|owned| &owned.node_groups).chain(&world.foreign_node_groups);
    let siblings = context.request.fleet.groups.iter().map(|group| &group.name).filter(|other| *other != name);
    let taken: Vec<&String> =
        groups.filter(|found| !going(found)).map(|found| &found.spec.name).chain(siblings).collect();
    let numbered = (2..)
        .map(|number| format!("-{number}"))
        .map(|suffix| format!("{}{suffix}", &name[..name.len().min(LONGEST_NAME - suffix.len())]));
    [name.clone()]
        .into_iter()
        .chain(numbered)
        .find(|candidate| !taken.contains(&candidate))
        .expect("the numbers do not run out")
}

fn create(
    context: Context,
    mut spec: NodeGroupSpec,
    placed: Option<&Placed>,
    replaced: Option<&NodeGroup>,
    reasons: Vec<String>,
) -> Result<Change, Problem> {
    let cluster_version = &context.world.cluster.version;
    if let Some((_, image)) = spec.image.as_ref().filter(|(_, image)| image.version != *cluster_version) {
        let what = format!(
            "EKS creates a node group only at the cluster's Kubernetes {cluster_version}, which the release {} is not",
            image.release
        );
        return Err(Problem::new(what, "change `release`"));
    }
    let mut change = Change::new(Verb::Create, "node group", &spec.name);
    let running =
        replaced.map(|old| old.spec.size.desired).or(context.owned.scaling_group.as_ref().map(|old| old.size.desired));
    spec.size.desired = running.unwrap_or(spec.size.desired).clamp(spec.size.min, spec.size.max);
    placed.filter(|_| running.is_some()).map_or(Ok(()), |placed| placed.takes_replacement(spec.size.desired))?;
    if let Some(old) = replaced {
        change = Change { action: Verb::Replace, details: reasons, ..change }
            .say(format!(
                "{} will be replaced: {} is made first, and {} goes when that is ready",
                nodes(old.spec.size.desired),
                spec.name,
                old.spec.name
            ))
            .say("the label eks.amazonaws.com/nodegroup changes with the name; nodeprep/group does not");
        change.details.extend(release_move(&old.spec, &spec));
    }
    let Size { min, max, desired } = spec.size;
    change.details.push(format!(
        "{} ({min} to {max}) of {}, {}",
        nodes(desired),
        context.group.compute.instance_types.join(", "),
        context.group.capacity
    ));
    change.details.extend(spec.image.iter().map(|(kind, image)| format!("image {kind}, release {}", image.release)));
    let tags = Op::TagForAutoscaler(spec.name.clone(), autoscaler::tags(context.group));
    Ok(change.op(Op::CreateNodeGroup(spec.into())).op(tags))
}

fn release_move(has: &NodeGroupSpec, wanted: &NodeGroupSpec) -> Option<String> {
    let ((_, old), (_, new)) = has.image.as_ref().zip(wanted.image.as_ref())?;
    let kubernetes = if old.version == new.version {
        String::new()
    } else {
        format!(", Kubernetes {} -> {}", old.version, new.version)
    };
    (old.release != new.release).then(|| format!("image release: {} -> {}{kubernetes}", old.release, new.release))
}

fn describe_taint(taint: &Taint) -> String {
    let effect = EFFECTS
        .iter()
        .find(|(_, eks)| *eks == taint.effect)
        .map_or(taint.effect.as_str(), |(effect, _)| effect.as_str());
    format!("{}{}{}:{effect}", taint.key, if taint.value.is_empty() { "" } else { "=" }, taint.value)
}

/// What changes without replacing a node, and the words for it.
fn in_place(has: &NodeGroupSpec, wanted: &NodeGroupSpec) -> (ConfigChange, Vec<String>) {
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

fn change(context: Context, found: &NodeGroup, wanted: &NodeGroupSpec, switch: &Switch) -> Change {
    let (has, name) = (&found.spec, &found.spec.name);
    let (config, details) = in_place(has, wanted);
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

    let node_tags = autoscaler::tags(context.group);
    let mut scaling_groups =
        found.scaling_groups.iter().filter_map(|name| context.world.referred.scaling_groups.get(name));
    if scaling_groups.any(|group| !autoscaler::retag(&group.tags, &node_tags).is_empty()) {
        change = change
            .say("the autoscaler's scale-from-zero tags are brought up to date")
            .op(Op::TagForAutoscaler(name.clone(), node_tags));
    }

    let mut moves =
        switch.leaving(found.template.as_ref().map_or("", |template| &template.version)).unwrap_or_default();
    change.drift |= switch.drift && !moves.is_empty();
    moves.extend(release_move(has, wanted));
    if !moves.is_empty() {
        change.details.extend(moves);
        let replaced = has.size.desired.clamp(wanted.size.min, wanted.size.max);
        let roll = Op::RollNodeGroup {
            name: name.clone(),
            from: found.template.clone(),
            image: wanted.image.clone().map(|(_, image)| image),
        };
        change = change
            .say(format!("{} will be replaced, {} at a time", nodes(replaced), wanted.pace.max_unavailable))
            .op(roll);
    }
    change
}
