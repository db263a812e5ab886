//! Auto Scaling groups of our own, with their instance profile and access entry.

use nodeprep_aws::{
    Bounds, Size, Tags,
    autoscaling::{Launches, ScalingGroup},
    eks::AccessEntry,
};
use nodeprep_manifest::{Digest, Problem, text::count};

use super::{APPLIED_TAG, Context, Kept, Switch, autoscaler, image, placement::Placed, template, versions, words};
use crate::{
    cloud::{
        group_tags,
        plan::{Change, Op, Plan, Retag, Verb},
    },
    fleet::Capacity,
};

const NODE_ENTRY: &str = "EC2_LINUX";

pub(super) fn plan(context: Context, placed: Option<&Placed>, plan: &mut Plan) -> Result<Kept, Problem> {
    let Context { group, owned, .. } = context;
    let role = group.compute.node_role.clone().unwrap_or_default();
    let found = owned.scaling_group.as_ref();
    let in_use = found.and_then(|found| owned.version(&found.launches.template));
    let switch = versions::plan(context, group.clone(), &image::choose(context, None)?, placed, in_use, plan)?;
    // The entry comes first, since running nodes take up a profile's new role.
    access_entry(context, &role, plan)?;
    let has_own_profile = group.compute.instance_profile.is_none();
    if has_own_profile {
        plan.add(context.name(), profile(context, role));
    }
    plan.add(
        context.name(),
        found.map_or_else(|| create(context, placed), |found| Ok(change(context, found, &switch)))?,
    );

    if !owned.node_groups.is_empty() {
        plan.note(context.name(), "the managed group goes once the new instances are in service; nodeprep cannot see whether they have joined");
        if let Some(found) = found {
            let wait = Change::new(Verb::Change, "Auto Scaling group", &found.name).say("its instances are awaited");
            plan.add(context.name(), wait.op(Op::AwaitInstances(found.name.clone())));
        }
    }

    let target = switch.to.map(|version| version.number.to_string());
    let behind =
        found.map_or(0, |found| found.in_service.iter().filter(|version| target.as_ref() != Some(version)).count());
    if behind > 0 {
        plan.note(
            context.name(),
            format!(
                "only new instances get the current template version; {} will keep an earlier one until replaced",
                count(behind, "node")
            ),
        );
    }
    Ok(Kept {
        scaling_group: true,
        profile: has_own_profile || behind > 0,
        has_stragglers: behind > 0,
        ..Kept::default()
    })
}

fn access_entry(context: Context, role: &str, plan: &mut Plan) -> Result<(), Problem> {
    let world = context.world;
    if !world.cluster.has_access_entries {
        return Err(Problem::new(
            "self-managed nodes join by an access entry, and the cluster's authentication mode is CONFIG_MAP",
            "switch it to API_AND_CONFIG_MAP",
        ));
    }
    match world.referred.access_entries.get(role) {
        Some(found) if found.kind != NODE_ENTRY => Err(Problem::new(
            format!("{role} has an access entry of type {}, and nodes need {NODE_ENTRY}", found.kind),
            "give the nodes a role of their own",
        )),
        None if !plan.changes.iter().any(|change| change.resource == "access entry" && change.name == role) => {
            let entry =
                AccessEntry { principal: role.into(), kind: NODE_ENTRY.into(), tags: group_tags(context.group) };
            plan.add(context.name(), Change::new(Verb::Create, "access entry", role).op(Op::CreateAccessEntry(entry)));
            Ok(())
        }
        _ => Ok(()),
    }
}

fn profile(context: Context, role: String) -> Change {
    let name = context.resource_name();
    let found = context.world.referred.profiles.get(&name);
    let old = found.and_then(|found| found.role.clone());
    let change = match found {
        Some(_) if old.as_ref() == Some(&role) => return Change::new(Verb::Change, "instance profile", name),
        Some(_) => Change::new(Verb::Change, "instance profile", &name)
            .say(format!("its role becomes {role}, within an hour also for running nodes")),
        None => Change::new(Verb::Create, "instance profile", &name)
            .say(format!("role {role}"))
            .op(Op::CreateProfile(name.clone(), group_tags(context.group))),
    };
    change.op(Op::SetRole { profile: name, old, new: role })
}

/// What the group launches, still without its template.
fn launches(context: Context) -> Launches {
    let compute = &context.group.compute;
    let mut subnets = compute.subnets.clone();
    subnets.sort();
    let instance_types =
        if template::own_instance_type(context).is_some() { Vec::new() } else { compute.instance_types.clone() };
    Launches { instance_types, subnets, spot: context.group.capacity == Capacity::Spot, ..Launches::default() }
}

fn tags(context: Context) -> Tags {
    let cluster = &context.world.name;
    let (size, launches) = (context.group.compute.size, launches(context));
    let applied = serde_json::json!([size.min, size.max, launches.subnets, launches.instance_types, launches.spot]);
    let own = [
        (APPLIED_TAG.into(), Digest::of(applied.to_string()).short()),
        (format!("kubernetes.io/cluster/{cluster}"), "owned".into()),
        (format!("k8s.io/cluster-autoscaler/{cluster}"), "owned".into()),
        ("k8s.io/cluster-autoscaler/enabled".into(), "true".into()),
    ];
    own.into_iter().chain(autoscaler::tags(context.group)).chain(group_tags(context.group)).collect()
}

fn create(context: Context, placed: Option<&Placed>) -> Result<Change, Problem> {
    let (compute, name) = (&context.group.compute, context.resource_name());
    let (min, max) = (compute.size.min, compute.size.max);
    let desired =
        context.owned.node_groups.first().map_or(compute.size.desired, |old| old.spec.size.desired).clamp(min, max);
    placed
        .filter(|_| !context.owned.node_groups.is_empty())
        .map_or(Ok(()), |placed| placed.takes_replacement(desired))?;
    Ok(Change::new(Verb::Create, "Auto Scaling group", &name)
        .say(format!(
            "{} ({min} to {max}) of {}, {}",
            words::nodes(desired),
            compute.instance_types.join(", "),
            context.group.capacity
        ))
        .op(Op::CreateScalingGroup {
            name,
            launches: launches(context),
            size: Size { min, max, desired },
            tags: tags(context),
        }))
}

fn change(context: Context, found: &ScalingGroup, switch: &Switch) -> Change {
    let (size, has, wanted) = (context.group.compute.size, &found.launches, launches(context));
    let mut change = Change::new(Verb::Change, "Auto Scaling group", &found.name);
    let mut retag = context.retag(&found.tags, &tags(context));
    retag.remove.extend(autoscaler::retag(&found.tags, &tags(context)).remove);
    let applied = retag.set.remove_entry(APPLIED_TAG);
    change.retag(&found.tags, retag, |tags| Op::TagScalingGroup(found.name.clone(), tags));

    let is_our_template = context.owned.template.as_ref().is_some_and(|template| template.id == has.template.id);
    let from = if is_our_template {
        has.template.version.clone()
    } else {
        format!("{} of {}", has.template.version, has.template.id)
    };
    let mut details = switch.leaving(&from).unwrap_or_default();
    change.drift = !details.is_empty() && (switch.drift || !is_our_template || has.template.version.starts_with('$'));
    for (what, old, new) in [
        ("size", format!("{} to {}", found.size.min, found.size.max), format!("{} to {}", size.min, size.max)),
        ("subnets", has.subnets.join(", "), wanted.subnets.join(", ")),
        ("instance_types", has.instance_types.join(", "), wanted.instance_types.join(", ")),
        ("spot", has.spot.to_string(), wanted.spot.to_string()),
    ] {
        change.drift |= old != new && applied.is_none();
        details.extend((old != new).then(|| format!("{what}: {old} -> {new}")));
    }
    if !details.is_empty() {
        change.details.extend(details);
        change.ops.extend(
            applied.map(|tag| Op::TagScalingGroup(found.name.clone(), Retag { set: [tag].into(), ..Retag::default() })),
        );
        change.ops.push(Op::UpdateScalingGroup {
            name: found.name.clone(),
            launches: wanted,
            bounds: Bounds { min: size.min, max: size.max },
        });
    }
    change
}
