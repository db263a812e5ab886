//! Whether a group's instances can be launched, and can join. All of it is known before the first write.

use std::collections::BTreeSet;

use nodeprep_manifest::Problem;
use serde_json::Value;

use super::{Context, checks, placement};
use crate::{
    fleet::{Capacity, Delivery, Group, Kind},
    launch,
    model::ec2::WayOut,
    reach,
    world::World,
};

/// What EKS refuses in a node group, and Auto Scaling in its tags.
const RESERVED_LABELS: [&str; 3] = ["kubernetes.io/", "k8s.io/", "eks.amazonaws.com/"];
const LONGEST_EKS_KEY: usize = 63;
const LONGEST_TAG_KEY: usize = 128;
const MOST_TAGS: usize = 50;
/// How many tags EKS puts on its own Auto Scaling groups, and nodeprep on its own beside the group's.
const TAGS_OF_EKS: usize = 5;
const TAGS_OF_NODEPREP: usize = 4;

/// Everything that is in the way.
pub(super) fn check(context: Context) -> Vec<Problem> {
    let Context { world, group, .. } = context;
    let mut problems = Vec::new();
    baked_agent(group, &mut problems);
    required_keys(group, &mut problems);
    instance_types(world, group, &mut problems);
    vpc(world, group, &mut problems);
    key_pair(world, group, &mut problems);
    instance_profile(world, group, &mut problems);
    match group.kind {
        Kind::Managed => {
            autoscaler_tags(group, TAGS_OF_EKS, &mut problems);
            labels_and_taints_for_eks(group, &mut problems);
            // EKS refuses such a subnet outright.
            public_addresses(context, &mut problems);
            node_role(world, group, &mut problems);
        }
        Kind::SelfManaged => {
            let others = TAGS_OF_NODEPREP + context.tags().len();
            autoscaler_tags(group, others, &mut problems);
            // Its nodes can do with a private endpoint and VPC endpoints.
            if !world.cluster.has_private_endpoint {
                public_addresses(context, &mut problems);
            }
            node_role(world, group, &mut problems);
        }
        Kind::Template => {}
    }
    problems.extend(reservation(world, group));
    cluster_tags(world, group, &mut problems);
    efa(world, group, &mut problems);
    problems
}

fn baked_agent(group: &Group, problems: &mut Vec<Problem>) {
    if group.delivery == Some(Delivery::Baked) && group.ami.is_none() {
        problems.push(Problem::new(
            "the agent is baked but there is no `ami`, and the stock image has no agent",
            "set `ami`, or `agent = \"pulled\"`",
        ));
    }
}

fn required_keys(group: &Group, problems: &mut Vec<Problem>) {
    if !group.kind.has_instances() {
        return;
    }
    let compute = &group.compute;
    for (key, is_missing) in [
        ("node_role", compute.node_role.is_none()),
        ("subnets", compute.subnets.is_empty()),
        ("instance_types", compute.instance_types.is_empty()),
    ] {
        if is_missing {
            let remedy = if key == "instance_types" && !group.is_applied() {
                "set `rollout.canary_instance_types`, which leaves the export as it is"
            } else {
                "set it for the group, or under [defaults]"
            };
            problems.push(Problem::new(format!("`{key}` is missing"), remedy));
        }
    }
}

fn instance_types(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    let mut disks = group.manifest.disks.values();
    let needs_instance_store = disks.any(|disk| !disk.optional && disk.volume.is_none());
    for name in &group.compute.instance_types {
        let Some(found) = world.referred.instance_types.get(name) else {
            let what = format!("{} has no instance type {name}", world.region);
            problems.push(Problem::new(what, "check its spelling"));
            continue;
        };
        if group.compute.efa && found.efa_interfaces == 0 {
            problems.push(Problem::new(
                format!("{name} does not support EFA"),
                "choose another type, or remove `efa`",
            ));
        } else if needs_instance_store && !found.has_instance_store {
            problems.push(Problem::new(
                format!("{name} has no instance store, so its nodes would never join"),
                "choose a type that has, or set `required = false` on the disk",
            ));
        }
    }
}

/// Its subnets and security groups must exist, in the cluster's VPC.
fn vpc(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    let referred = &world.referred;
    if group.kind.has_instances() {
        for id in &group.compute.subnets {
            let vpc = referred.subnets.get(id).map(|found| &*found.vpc);
            problems.extend(outside_vpc(world, id, vpc));
        }
    }
    for id in &group.compute.security_groups {
        let vpc = referred.security_groups.get(id).map(|found| &*found.vpc);
        problems.extend(outside_vpc(world, id, vpc));
    }
}

fn outside_vpc(world: &World, id: &str, vpc: Option<&str>) -> Option<Problem> {
    let clusters = &world.cluster.vpc;
    match vpc {
        None => Some(Problem::new(
            format!("{id} does not exist in {}", world.region),
            "check the id",
        )),
        Some(vpc) if vpc != clusters => Some(Problem::new(
            format!("{id} is in {vpc}, but the cluster is in {clusters}"),
            "use one of the cluster's VPC",
        )),
        Some(_) => None,
    }
}

fn key_pair(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    if let Some(name) = &group.compute.key_pair
        && !world.referred.key_pairs.contains_key(name)
    {
        let what = format!("the key pair {name} does not exist in {}", world.region);
        problems.push(Problem::new(what, "check its name"));
    }
}

fn instance_profile(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    let Some(name) = &group.compute.instance_profile else {
        return;
    };
    match world.referred.profiles.get(name) {
        None => problems.push(Problem::new(
            format!("the instance profile {name} does not exist"),
            "check its name, or remove the key",
        )),
        Some(found) if group.kind.has_instances() && found.role != group.compute.node_role => {
            let what = format!("the instance profile {name} does not hold `node_role`");
            problems.push(Problem::new(what, "make the two agree"));
        }
        Some(_) => {}
    }
}

fn node_role(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    if let Some(arn) = &group.compute.node_role {
        problems.extend(checks::role(world, arn));
    }
}

/// Its Auto Scaling group gets a tag for each label and taint, beside so many `others`.
fn autoscaler_tags(group: &Group, others: usize, problems: &mut Vec<Problem>) {
    let tags = launch::node_tags(group);
    if let Some(key) = tags.keys().find(|key| key.len() > LONGEST_TAG_KEY) {
        let what = format!("the autoscaler's tag {key} is over {LONGEST_TAG_KEY} characters");
        problems.push(Problem::new(what, "shorten that label or taint"));
    }
    let all = tags.len() + others;
    if all > MOST_TAGS {
        let what = format!(
            "its Auto Scaling group would need {all} tags, one for each label and taint among them, and AWS allows {MOST_TAGS}"
        );
        problems.push(Problem::new(what, "use fewer labels, taints or tags"));
    }
}

fn labels_and_taints_for_eks(group: &Group, problems: &mut Vec<Problem>) {
    let labels = &group.registration.labels;
    let taint_keys = group.registration.taints.iter().map(|taint| &taint.key);
    for key in labels.keys().chain(taint_keys) {
        if key.len() > LONGEST_EKS_KEY {
            let what = format!(
                "EKS allows {LONGEST_EKS_KEY} characters in a key, its prefix included, and `{key}` has more"
            );
            problems.push(Problem::new(what, "shorten it"));
        }
    }
    for key in labels.keys() {
        if RESERVED_LABELS.iter().any(|start| key.starts_with(start)) {
            let what = format!("EKS refuses the prefix of a managed group's label `{key}`");
            problems.push(Problem::new(what, "use a prefix of your own"));
        }
    }
    for (key, value) in labels {
        if value.is_empty() {
            let what = format!("EKS refuses the empty value of the label `{key}`");
            problems.push(Problem::new(what, "give it a value"));
        }
    }
}

/// A subnet that the group has nodes in already is not held against it.
fn public_addresses(context: Context, problems: &mut Vec<Problem>) {
    let Context {
        world,
        group,
        owned,
        ..
    } = context;
    let mut interfaces = raw_interfaces(group).as_array().into_iter().flatten();
    if interfaces.any(|interface| interface["AssociatePublicIpAddress"] == true) {
        return;
    }
    let managed = owned.node_groups.iter().map(|it| &it.spec.subnets);
    let self_managed = owned.scaling_groups.iter().map(|it| &it.launches.subnets);
    let in_use: Vec<&String> = managed.chain(self_managed).flatten().collect();
    for id in &group.compute.subnets {
        let subnet = world.referred.subnets.get(id);
        if world.referred.ways_out.get(id) == Some(&WayOut::Public)
            && subnet.is_some_and(|it| !it.gives_public_address)
            && !in_use.contains(&id)
        {
            problems.push(reach::stranded(id));
        }
    }
}

fn raw_interfaces(group: &Group) -> &Value {
    match &group.compute.raw_launch_template {
        Some((raw, _)) => &raw["NetworkInterfaces"],
        None => &Value::Null,
    }
}

fn cluster_tags(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    let ids = reach::listed(world, group);
    problems.extend(reach::tagged_twice(
        world,
        ids,
        &world.referred.security_groups,
    ));
}

fn efa(world: &World, group: &Group, problems: &mut Vec<Problem>) {
    if !group.compute.efa || !raw_interfaces(group).is_null() {
        return;
    }
    let referred = &world.referred;
    let mut found = reach::listed(world, group)
        .into_iter()
        .filter_map(|id| referred.security_groups.get(&id));
    if !found.any(|found| found.allows_itself) {
        problems.push(Problem::new(
            "EFA needs a security group that allows all traffic to and from itself, and its nodes have none",
            "add one to `security_groups`; an outbound rule for 0.0.0.0/0 does not cover EFA",
        ));
    }
    let names = group.compute.instance_types.iter();
    let types = names.filter_map(|name| referred.instance_types.get(name));
    let cards: BTreeSet<_> = types.map(launch::first_efa_card).collect();
    if cards.len() > 1 {
        problems.push(Problem::new(
            "its instance types take EFA on different cards",
            "make a group for each",
        ));
    }
}

fn reservation(world: &World, group: &Group) -> Option<Problem> {
    let id = group.compute.capacity_reservation.as_ref()?;
    let Some(found) = world.referred.reservations.get(id) else {
        let what = format!("the reservation {id} does not exist in {}", world.region);
        return Some(Problem::new(what, "check the id"));
    };
    let mut types = group.compute.instance_types.iter();
    if types.any(|name| *name != found.instance_type) {
        let what = format!("{id} holds only {}", found.instance_type);
        return Some(Problem::new(what, "list that type alone"));
    }
    let zones = placement::zones(world, group);
    if zones.iter().any(|zone| *zone != found.zone) {
        let what = format!("{id} is in {} alone", found.zone);
        return Some(Problem::new(what, "list only subnets of that zone"));
    }
    if found.is_block != (group.capacity == Capacity::CapacityBlock) {
        let not = if found.is_block { "" } else { "not " };
        let what = format!("{id} is {not}a Capacity Block");
        return Some(Problem::new(what, "make `capacity` agree"));
    }
    None
}
