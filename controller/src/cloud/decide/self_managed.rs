//! Auto Scaling groups of our own, with their instance profile and access entry.

use nodeprep_aws::{
    Bounds, Size, Tags,
    autoscaling::{Launches, ScalingGroup},
    eks::AccessEntry,
};
use nodeprep_manifest::{Digest, Problem, text::count};

use super::{
    APPLIED_TAG, Context, Flaw, Kept, Switch, autoscaler, canary, image, placement::Placed, roll, template, versions,
    words,
};
use crate::{
    cloud::{
        group_tags,
        plan::{Change, Op, Plan, Retag, Verb},
        rollout::{
            pool::Unit,
            roll::{How, SelfManaged},
        },
    },
    fleet::Capacity,
    launch,
};

pub(super) const NODE_ENTRY: &str = "EC2_LINUX";

pub(super) fn plan(context: Context, placed: Option<&Placed>, plan: &mut Plan) -> Result<Kept, Flaw> {
    let Context { group, owned, request, .. } = context;
    let role = group.compute.node_role.clone().unwrap_or_default();
    let found = owned.scaling_group.as_ref();
    let in_use = found.and_then(|found| owned.version(&found.launches.template));
    let image = image::choose(context, None)?;
    let switch = versions::plan(context, group.clone(), &image, placed, in_use, plan)?;
    let (has_predecessor, no_roll) = (!owned.node_groups.is_empty(), request.manner.no_roll);
    if has_predecessor && no_roll {
        plan.note(context.name(), "it is to take its node group's place, which `--no-roll` leaves for later");
        return Ok(Kept::everything(context));
    }
    // The entry comes first, since running nodes take up a profile's new role.
    access_entry(context, &role, plan)?;
    let has_own_profile = group.compute.instance_profile.is_none();
    if has_own_profile {
        plan.add(context.name(), profile(context, role));
    }
    if has_predecessor && request.is_blind {
        plan.note(context.name(), "without the cluster, the managed group goes once the new instances are in service");
    }
    let mut kept = Kept { scaling_group: true, profile: has_own_profile, ..Kept::default() };
    let Some(found) = found else {
        let mut change = create(context, placed, switch.manifest)?;
        if has_predecessor && canary::plan(context, &image, plan)? {
            change.ops.insert(0, Op::RemoveCanary);
        }
        change.ops.extend(owned.journal().map(|_| Op::ForgetRoll));
        plan.add(context.name(), change);
        return Ok(kept);
    };

    let mut change = change(context, found, &switch);
    let moves = switch.to.is_none() || switch.to != in_use;
    let is_proving = moves && !roll::is_proven(context, &switch) && canary::plan(context, &image, plan)?;
    let versions = found.members.iter().map(|member| owned.version(&member.template));
    let behind: Vec<_> = versions.filter(|version| version.is_none() || *version != switch.to).collect();
    if no_roll || request.is_blind {
        change.ops.splice(..0, is_proving.then_some(Op::RemoveCanary));
        if !behind.is_empty() {
            let why = if no_roll { "because of `--no-roll`" } else { "without the cluster no node can be drained, so" };
            let behind = count(behind.len(), "node");
            plan.note(
                context.name(),
                format!("{why} only new instances get the current template version; {behind} will keep an earlier one"),
            );
            (kept.profile, kept.has_stragglers) = (true, true);
        }
    } else if moves || !behind.is_empty() || owned.journal().is_some() {
        let compute = &group.compute;
        let may_surge = !placed.is_some_and(|placed| placed.is_full)
            && roll::has_reserved(context.world, group, compute.max_unavailable);
        change.by(roll::pace(behind.len(), compute.max_unavailable, may_surge));
        let how = How::SelfManaged(SelfManaged {
            name: found.name.clone(),
            found: found.launches.clone(),
            max: compute.size.max,
            max_unavailable: compute.max_unavailable,
            may_surge,
        });
        let served = in_use.filter(|_| moves).or(behind.into_iter().flatten().max_by_key(|version| version.number));
        roll::forward(context, &mut change, how, &switch, served.map(|version| version.number), is_proving);
    }
    if has_predecessor {
        change.by("its nodes are awaited");
        change = change.op(Op::AwaitSuccessor(Unit::ScalingGroup(found.name.clone())));
    }
    plan.add(context.name(), change);
    Ok(kept)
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
            let entry = AccessEntry {
                principal: role.into(),
                kind: NODE_ENTRY.into(),
                created: None,
                tags: group_tags(context.group),
            };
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
pub(super) fn launches(context: Context) -> Launches {
    let compute = &context.group.compute;
    let mut subnets = compute.subnets.clone();
    subnets.sort();
    let instance_types =
        if template::own_instance_type(context).is_some() { Vec::new() } else { compute.instance_types.clone() };
    Launches { instance_types, subnets, spot: context.group.capacity == Capacity::Spot, ..Launches::default() }
}

fn tags(context: Context) -> Tags {
    let (size, launches) = (context.group.compute.size, launches(context));
    let applied = serde_json::json!([size.min, size.max, launches.subnets, launches.instance_types, launches.spot]);
    let applied = [(APPLIED_TAG.into(), Digest::of(applied.to_string()).short())];
    launch::scaling_group_tags(context.group).into_iter().chain(applied).chain(group_tags(context.group)).collect()
}

fn create(context: Context, placed: Option<&Placed>, manifest: Digest) -> Result<Change, Problem> {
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
            name: name.clone(),
            launches: launches(context),
            size: Size { min, max, desired },
            tags: tags(context),
        })
        .op(Op::AwaitNodes(name, manifest)))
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
    // A roll may have raised the greatest size. It lowers that itself, once it has drained its surge.
    let is_surged = context.owned.journal().is_some_and(|journal| journal.size.is_some());
    let (max, bound) =
        if is_surged { (size.max, size.max.max(found.size.desired)) } else { (found.size.max, size.max) };
    for (what, old, new) in [
        ("size", format!("{} to {max}", found.size.min), format!("{} to {}", size.min, size.max)),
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
            bounds: Bounds { min: size.min, max: bound },
        });
    }
    change
}
