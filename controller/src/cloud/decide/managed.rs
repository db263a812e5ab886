//! EKS managed node groups.

use nodeprep_aws::{
    Size,
    eks::{NodeGroup, NodeGroupSpec, Pace, Taint},
};
use nodeprep_manifest::{Digest, Problem, kubelet::Registration};

use super::{
    APPLIED_TAG, Context, Flaw, Kept, canary, health, image, in_place, placement::Placed, roll, template, versions,
    words::nodes,
};
use crate::{
    cloud::{
        group_tags,
        plan::{Change, Op, Plan, Verb},
        rollout::{
            pool::Unit,
            roll::{How, Managed},
        },
    },
    launch,
};

const LONGEST_NAME: usize = 63;

pub(super) fn plan(context: Context, placed: Option<&Placed>, plan: &mut Plan) -> Result<Kept, Flaw> {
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
                .filter(|((kind, running), (_, wanted))| age(kind, &wanted.release) < age(kind, &running.release))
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
    spec.name = staying.map_or_else(|| free_name(context, ""), |found| found.spec.name.clone());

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
        let unit = Unit::NodeGroup(found.spec.name.clone());
        let drain = (!context.request.manner.force).then(|| Op::Drain(unit.clone(), usize::MAX));
        plan.add(context.name(), Change { ops: drain.into_iter().chain([Op::Delete(unit)]).collect(), ..change });
        kept.node_groups.push(found.spec.name.clone());
    }
    let has_predecessor = working().any(|found| Some(found) != staying) || owned.scaling_group.is_some();
    let no_roll = context.request.manner.no_roll;
    let Some(found) = staying else {
        if has_predecessor && no_roll {
            plan.note(context.name(), "it needs a new node group, which `--no-roll` leaves for later");
            return Ok(Kept::everything(context));
        }
        let successor = has_predecessor.then(|| Op::AwaitSuccessor(Unit::NodeGroup(spec.name.clone())));
        let mut change = create(context, spec, placed, serving, reasons)?;
        change.ops.extend(successor);
        if has_predecessor && canary::plan(context, &image, plan)? {
            change.ops.insert(0, Op::RemoveCanary);
        }
        change.ops.extend(owned.journal().map(|_| Op::ForgetRoll));
        plan.add(context.name(), change);
        return Ok(kept);
    };

    let mut change = in_place::change(context, found, &spec);
    let mut moves = switch.leaving(found.template.as_ref().map_or("", |used| &used.version)).unwrap_or_default();
    moves.extend(release_move(&found.spec, &spec));
    if no_roll {
        if !moves.is_empty() {
            plan.note(context.name(), "because of `--no-roll`, it stays on its version, also for new nodes");
        }
    } else if !moves.is_empty() || owned.journal().is_some() {
        let is_proving =
            !moves.is_empty() && !roll::is_proven(context, &switch) && canary::plan(context, &image, plan)?;
        change.drift |= switch.drift && !moves.is_empty();
        change.details.extend(moves);
        let replaced = found.spec.size.desired.clamp(spec.size.min, spec.size.max);
        change.by(format!("{} will be replaced, {} at a time", nodes(replaced), spec.pace.max_unavailable));
        let image = spec.image.clone().map(|(_, image)| image);
        let how = How::Managed(Managed { name: spec.name.clone(), found: found.template.clone(), image });
        roll::forward(context, &mut change, how, &switch, in_use.map(|version| version.number), is_proving);
    }
    kept.node_groups.push(spec.name.clone());
    if found.status == "DEGRADED" {
        let (issues, remedy) = (found.issues.join("; "), health::remedy(&found.issues));
        plan.note(context.name(), format!("it is DEGRADED: {issues}; {remedy}"));
    }
    // What it was to replace stays until it is well.
    if found.status == "DEGRADED" || no_roll {
        kept = Kept::everything(context);
    } else if has_predecessor {
        change.by("its nodes are awaited");
        change = change.op(Op::AwaitSuccessor(Unit::NodeGroup(spec.name)));
    }
    plan.add(context.name(), change);
    Ok(kept)
}

/// Orders the releases of one AMI type. Bottlerocket's are a version and a commit, as in `1.40.1-807acc8b`.
fn age(ami_type: &str, release: &str) -> Vec<u32> {
    if ami_type.starts_with("BOTTLEROCKET") {
        release.split(['.', '-']).take(3).filter_map(|number| number.parse().ok()).collect()
    } else {
        image::age(release)
    }
}

/// The group as the file has it, still without its name and image.
pub(super) fn spec(context: Context, placed: Option<&Placed>) -> NodeGroupSpec {
    let (group, compute) = (context.group, &context.group.compute);
    let taint = |taint: &nodeprep_manifest::kubelet::Taint| Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: launch::eks_effect(taint.effect).into(),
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
    let taints: Vec<String> = spec.taints.iter().map(in_place::describe_taint).collect();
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

/// The group's name with `stem`, and with a number if another node group has that name or is to have it.
pub(super) fn free_name(context: Context, stem: &str) -> String {
    let (world, name) = (context.world, &context.group.name);
    let going = |found: &&NodeGroup| found.status.ends_with("_FAILED") && context.owned.node_groups.contains(found);
    let groups = world.owned.values().flat_map(|owned| &owned.node_groups).chain(&world.foreign_node_groups);
    let canaries =
        world.owned.iter().filter(|(group, _)| *group != name).flat_map(|(_, owned)| &owned.canary.node_groups);
    let siblings = context.request.fleet.groups.iter().map(|group| &group.name).filter(|other| *other != name);
    let taken: Vec<&String> =
        groups.filter(|found| !going(found)).chain(canaries).map(|found| &found.spec.name).chain(siblings).collect();
    [stem.to_owned()]
        .into_iter()
        .chain((2..).map(|number| format!("{stem}-{number}")))
        .map(|suffix| format!("{}{suffix}", &name[..name.len().min(LONGEST_NAME - suffix.len())]))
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
                "{} will be replaced: {} is made first, and {} is drained and goes when that is ready",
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
    let tags = Op::TagForAutoscaler(spec.name.clone(), launch::node_tags(context.group));
    let nodes = Op::AwaitActive(spec.name.clone());
    Ok(change.op(Op::CreateNodeGroup(spec.into())).op(nodes).op(tags))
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
