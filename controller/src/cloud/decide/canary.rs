//! Plans a canary: a few nodes that boot exactly as the group's would, and that no real pod can land on.

use std::time::Duration;

use nodeprep_aws::{Size, Tags, TemplateRef, ec2::PlacementGroup, eks::Release};
use nodeprep_manifest::{
    Digest, Problem,
    kubelet::{Effect, Registration, Taint},
};
use serde_json::{Value, json};

use super::{
    APPLIED_TAG, Context, Flaw, Request, checks,
    image::{self, Choice},
    managed, placement, roll, self_managed, template,
    words::nodes,
};
use crate::{
    cloud::{
        CANARY_TAG, group_tags,
        plan::{Change, NewVersion, Op, Plan, Target, Verb, canary_key},
        progress::span,
        rollout::{
            canary::Trial,
            pool::{NODE_GROUP_LABEL, Unit},
        },
        store,
        world::World,
    },
    fleet::{Capacity, Group, Kind, Placement},
    names,
    release::Draft,
};

/// Longer than the 50 s after which Kubernetes notices a silent kubelet. Without the cluster it would show nothing.
const DEFAULT_SOAK: Duration = Duration::from_secs(60);

/// Adds the change that starts and judges the group's canary, unless that is turned off. The caller removes it.
pub(super) fn plan(context: Context, image: &Choice, plan: &mut Plan) -> Result<bool, Flaw> {
    let Context { world, group, supply, request, owned } = context;
    let compute = &group.compute;
    if compute.canary == 0 {
        plan.note(context.name(), "`rollout.canary` is 0, so nothing proves the change before the group gets it");
        return Ok(false);
    }
    let (name, unit) = (names::canary(&world.name, &group.name), unit(context, plan));
    check(context, &unit)?;
    let marked = marked(group);
    let draft = Draft::new(supply, &booting(&marked, image, &unit)).map_err(Flaw::Named)?;
    plan.stored.extend(store::items(&draft, &supply.signer));
    let placement = own_placement(context, &name)?;
    let data = data(Context { group: &marked, ..context }, image, &unit, placement.as_ref());

    let launch = (&compute.instance_types, &compute.subnets, &compute.node_role, group.capacity.as_str());
    let release = image.from_eks.as_ref().map(|(kind, image)| (kind, &image.release));
    let boot = (draft.user_data(None)?, supply.signer.id(), template::fields(&data), release);
    let sum = Digest::of(json!([unit.name(), compute.canary, launch, boot]).to_string()).short();
    let tags: Tags = group_tags(group).into_iter().chain([(CANARY_TAG.into(), sum.clone())]).collect();

    let soak = compute.soak.unwrap_or(if request.is_blind { Duration::ZERO } else { DEFAULT_SOAK });
    let trial = Trial { unit: unit.clone(), sum, manifest: draft.digest, soak, judge: compute.judge.clone() };
    let mut change = Change { details: describe(context, &trial), ..Change::new(Verb::Prove, "canary", unit.name()) };
    // What an apply that was cut off has made of this very canary is used.
    let is_sound = owned.canary.node_groups.iter().all(|found| matches!(&*found.status, "CREATING" | "ACTIVE"))
        && owned.canary.scaling_group.iter().all(|found| !found.deleting);
    let left = Some(&owned.canary).filter(|left| is_sound && left.is_of(&trial.sum));
    change.ops.extend(left.is_none().then_some(Op::RemoveCanary));
    if let Some(wanted) = placement.filter(|_| left.is_none_or(|left| left.placement_groups.is_empty())) {
        change.ops.push(Op::CreatePlacementGroup(PlacementGroup { tags: tags.clone(), ..wanted }));
    }
    if let Some(found) = left.and_then(|left| left.template.as_ref()) {
        let template = TemplateRef { id: found.id.clone(), version: "1".into() };
        plan.targets.insert(canary_key(&group.name), Target { template, latest: 1 });
    } else {
        let (template_name, template_tags, image_family) = (name, tags.clone(), None);
        let version =
            NewVersion { template_name, template_tags, data, image_family, follows: None, draft, envelope: None };
        change.ops.push(Op::NewVersion(version.into()));
    }
    if left.is_none_or(|left| left.units().is_empty()) {
        change.ops.push(start(Context { group: &marked, ..context }, image, &unit, tags, &mut change.details));
    } else {
        change.details.push("it is running already, from an apply that was cut off".into());
    }
    plan.add(context.name(), change.op(Op::Judge(trial.into())));
    Ok(true)
}

/// A self-managed group's canary is self-managed too, if it can be judged and needs nothing that is yet to change.
/// Any other is a node group: EKS gives that an instance profile, and tells by itself whether its nodes have joined.
fn unit(context: Context, plan: &Plan) -> Unit {
    let Context { world, group, request, .. } = context;
    let role = group.compute.node_role.clone().unwrap_or_default();
    let profile = group.compute.instance_profile.clone().unwrap_or_else(|| context.resource_name());
    let has_profile = world.referred.profiles.get(&profile).is_some_and(|found| found.role.as_ref() == Some(&role));
    let has_entry =
        world.referred.access_entries.get(&role).is_some_and(|found| found.kind == self_managed::NODE_ENTRY)
            || plan.ops().any(|op| matches!(op, Op::CreateAccessEntry(entry) if entry.principal == role));
    if group.kind == Kind::SelfManaged && !request.is_blind && has_profile && has_entry {
        Unit::ScalingGroup(names::canary(&world.name, &group.name))
    } else {
        Unit::NodeGroup(managed::free_name(context, "-canary"))
    }
}

fn check(context: Context, unit: &Unit) -> Result<(), Problem> {
    let Context { world, group, owned, .. } = context;
    if owned.canary.is_empty() && !roll::has_reserved(world, group, group.compute.canary) {
        let remedy = "make room in it, or set `rollout.canary = 0`";
        return Err(Problem::new("its capacity reservation has no room for a canary", remedy));
    }
    // With its last node group, EKS takes a role out of aws-auth.
    let mut node_groups = world.owned.values().flat_map(|owned| &owned.node_groups).chain(&world.foreign_node_groups);
    let is_last = !node_groups.any(|found| Some(&found.spec.role) == group.compute.node_role.as_ref());
    if matches!(unit, Unit::NodeGroup(_)) && is_last && !world.cluster.has_access_entries && owned.units().is_empty() {
        return Err(Problem::new(
            "deleting its canary would take `node_role` out of aws-auth, and cut off every other node with that role",
            "switch the cluster's authentication mode to API_AND_CONFIG_MAP",
        ));
    }
    Ok(())
}

/// The group with the canary's label, taint and instance tag.
fn marked(group: &Group) -> Group {
    let mut marked = group.clone();
    let Registration { labels, taints } = &mut marked.registration;
    labels.insert(CANARY_TAG.into(), "true".into());
    let taint = Taint { key: CANARY_TAG.into(), value: "true".into(), effect: Effect::NoSchedule };
    taints.retain(|other| !other.clashes_with(&taint));
    taints.push(taint);
    marked.compute.tags.insert(CANARY_TAG.into(), "true".into());
    marked
}

/// The marked group as its user data has it. Nothing that differs from the real one is in the signed payload.
fn booting(marked: &Group, image: &Choice, unit: &Unit) -> Group {
    let mut group = Group { ami: image.id.clone(), ..marked.clone() };
    match unit {
        // EKS writes them into its own part of the user data.
        Unit::NodeGroup(_) if image.id.is_none() => group.registration = Registration::default(),
        Unit::NodeGroup(name) => drop(group.registration.labels.insert(NODE_GROUP_LABEL.into(), name.clone())),
        Unit::ScalingGroup(_) => {}
    }
    group
}

/// One of the same kind as the group's, in which the canary takes none of the group's places.
fn own_placement(context: Context, name: &str) -> Result<Option<PlacementGroup>, Problem> {
    let (strategy, partitions, level) =
        match (&context.group.compute.placement, placement::selected(context.world, context.group)?) {
            (Some(Placement::Own { strategy, partitions, level }), _) => (strategy, *partitions, level.clone()),
            (_, Some(found)) => (&found.strategy, found.partitions, found.level.clone()),
            _ => return Ok(None),
        };
    Ok(Some(PlacementGroup {
        name: name.into(),
        strategy: strategy.clone(),
        partitions: partitions.filter(|_| strategy == "partition"),
        level: level.filter(|_| strategy == "spread"),
        ..PlacementGroup::default()
    }))
}

fn data(context: Context, image: &Choice, unit: &Unit, placement: Option<&PlacementGroup>) -> Value {
    let mut data = template::data(context, image, None);
    if let Some(placement) = placement {
        data["Placement"]["GroupName"] = json!(placement.name);
    }
    if let (Unit::NodeGroup(_), Some(fields)) = (unit, data.as_object_mut()) {
        // EKS refuses these, and none bears on how a node boots.
        let banned = ["IamInstanceProfile", "HibernationOptions", "InstanceInitiatedShutdownBehavior"];
        let market = (context.group.capacity != Capacity::CapacityBlock).then_some("InstanceMarketOptions");
        fields.retain(|key, _| !banned.contains(&key.as_str()) && market != Some(key));
    }
    data
}

/// The call that starts the marked group's canary. Its size is fixed, so that no autoscaler moves it.
fn start(context: Context, image: &Choice, unit: &Unit, tags: Tags, details: &mut Vec<String>) -> Op {
    let count = context.group.compute.canary;
    let (name, size) = (unit.name().to_owned(), Size { min: count, max: count, desired: count });
    if matches!(unit, Unit::ScalingGroup(_)) {
        return Op::CreateScalingGroup { name, launches: self_managed::launches(context), size, tags };
    }
    let mut spec = managed::spec(context, None);
    (spec.name, spec.size, spec.image) = (name, size, image.from_eks.clone());
    spec.tags.extend(tags);
    spec.tags.remove(APPLIED_TAG);
    if context.group.kind != Kind::Managed {
        // The others are in its user data, where EKS's narrower rules do not apply.
        spec.labels.retain(|key, _| key == CANARY_TAG);
        spec.taints.retain(|taint| taint.key == CANARY_TAG);
    }
    let version = &context.world.cluster.version;
    if let Some((_, release)) = spec.image.as_mut().filter(|(_, release)| release.version != *version) {
        details.push(format!(
            "it runs the newest image for Kubernetes {version}, not {}: EKS makes no new group of an older version",
            release.release
        ));
        *release = Release { version: version.clone(), release: String::new() };
    }
    Op::CreateNodeGroup(spec.into())
}

fn describe(context: Context, trial: &Trial) -> Vec<String> {
    let compute = &context.group.compute;
    let soak = if trial.soak.is_zero() { String::new() } else { format!(", and stay so for {}", span(trial.soak)) };
    let proof = if context.request.is_blind {
        format!("without the cluster, it must be ACTIVE in EKS with no failure on its console{soak}")
    } else {
        format!("it must be Ready with manifest {}{soak}", trial.manifest.short())
    };
    let what = format!("{} in a temporary {}, tainted {CANARY_TAG}", nodes(compute.canary), trial.unit.kind());
    let judge = trial.judge.as_ref().map(|_| "`rollout.judge` must pass too".into());
    [what, proof].into_iter().chain(judge).chain(["it is removed either way".into()]).collect()
}

/// Among one group's changes, nothing but the access entry that it needs comes before a canary.
pub(super) fn put_first(changes: &mut [Change]) {
    if changes.iter().any(|change| change.action == Verb::Prove) {
        let is_entry = |change: &Change| matches!(change.ops[..], [Op::CreateAccessEntry(_)]);
        changes.sort_by_key(|change| (!is_entry(change), change.action != Verb::Prove));
    }
}

/// Removes, before anything else, each canary that was left behind and that the plan does not take up.
pub(super) fn sweep(world: &World, request: Request, plan: &mut Plan) {
    for (group, owned) in world.owned.iter().filter(|(group, owned)| request.covers(group) && !owned.canary.is_empty())
    {
        if !plan.changes.iter().any(|change| change.action == Verb::Prove && change.group.as_ref() == Some(group)) {
            let name =
                owned.canary.units().first().map_or(names::canary(&world.name, group), |unit| unit.name().into());
            let change = Change::new(Verb::Delete, "canary", name).say("it was left by an apply that was cut off");
            plan.changes.insert(0, Change { group: Some(group.clone()), ..change.op(Op::RemoveCanary) });
        }
    }
}

/// The plan of `nodeprep canary`: each group's canary and nothing else, whoever runs the group itself.
pub fn alone(world: &World, request: Request) -> Plan {
    let mut plan = Plan { problems: checks::cluster(world, request.fleet), ..Plan::default() };
    let Some(supply) = request.supply else { return plan };
    for group in request.groups {
        let context = Context { world, request, supply, group, owned: world.of(&group.name) };
        let problems = checks::launch(context);
        let result = if problems.is_empty() { prove(context, &mut plan).err() } else { None };
        plan.problems.extend(problems.into_iter().map(Flaw::Bare).chain(result).map(|flaw| flaw.of(&group.name)));
    }
    plan
}

fn prove(context: Context, plan: &mut Plan) -> Result<(), Flaw> {
    let kind = image::ami_type(context)?;
    let mut specs = context.owned.node_groups.iter().map(|found| &found.spec);
    let running = specs.find(|spec| spec.image.as_ref().map(|(kind, _)| kind) == kind.as_ref());
    if self::plan(context, &image::choose(context, running)?, plan)? {
        plan.changes.last_mut().into_iter().for_each(|change| change.ops.push(Op::RemoveCanary));
    }
    Ok(())
}
