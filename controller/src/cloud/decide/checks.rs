//! What can be known to fail before the first write.

use std::collections::BTreeSet;

use nodeprep_manifest::Problem;

use super::Context;
use crate::{
    cloud::{owner, world::World},
    fleet::{Capacity, Delivery, Fleet, Kind, clean_cluster_ca},
    launch,
};

pub(super) fn cluster(world: &World, fleet: &Fleet) -> Vec<Problem> {
    let (given, live) = (&fleet.cluster, &world.cluster);
    let mut problems = Vec::new();
    if !matches!(live.status.as_str(), "ACTIVE" | "UPDATING") {
        problems.push(Problem::new(format!("the cluster is {}", live.status), "wait until it is ACTIVE"));
    }
    for (key, given, live, why) in [
        ("endpoint", &given.endpoint, Some(live.endpoint.trim_end_matches('/').to_owned()), ""),
        (
            "certificate_authority",
            &given.certificate_authority,
            clean_cluster_ca(&live.certificate_authority),
            ", which has been rotated",
        ),
        ("service_cidr", &given.service_cidr, Some(live.service_cidr.clone()), ""),
    ] {
        if given
            .as_ref()
            .zip(live)
            .is_some_and(|(given, live)| *given != live && !(key == "endpoint" && given.eq_ignore_ascii_case(&live)))
        {
            let what = format!("`cluster.{key}` is not the cluster's{why}, so new nodes could not join");
            problems.push(Problem::new(
                what,
                "copy it from `aws eks describe-cluster`, or remove the key to have it looked up",
            ));
        }
    }
    problems
}

pub(super) fn role(world: &World, arn: &str) -> Option<Problem> {
    match world.referred.roles.get(arn) {
        None => {
            Some(Problem::new(format!("the role {arn} does not exist"), "create it; `nodeprep iam` lists its policies"))
        }
        Some((real, _)) if real != arn => {
            Some(Problem::new(format!("the role of that name is {real}, not {arn}"), "use that ARN"))
        }
        Some((_, trust)) if !trust.is_empty() && !trust.contains("ec2.") => Some(Problem::new(
            format!("EC2 cannot assume the role {arn}"),
            "add EC2's service principal to its trust policy",
        )),
        Some(_) => None,
    }
}

/// Whether instances of the group can be launched and can join.
pub(super) fn launch(context: Context) -> Vec<Problem> {
    let Context { world, group, .. } = context;
    let (compute, referred) = (&group.compute, &world.referred);
    let launches = group.kind != Kind::Template;
    let mut problems = Vec::new();
    let mut refuse = |what: String, remedy: &str| problems.push(Problem::new(what, remedy));

    if group.delivery == Some(Delivery::Baked) && group.ami.is_none() {
        refuse(
            "the agent is baked but there is no `ami`, and the stock image has no agent".into(),
            "set `ami`, or `agent = \"pulled\"`",
        );
    }
    let needs = [
        ("node_role", compute.node_role.is_none()),
        ("subnets", compute.subnets.is_empty()),
        ("instance_types", compute.instance_types.is_empty()),
    ];
    for (key, _) in needs.iter().filter(|(_, is_missing)| launches && *is_missing) {
        refuse(format!("`{key}` is missing"), "set it for the group, or under [defaults]");
    }
    for name in &compute.instance_types {
        match referred.instance_types.get(name) {
            None => refuse(format!("{} has no instance type {name}", world.region), "check its spelling"),
            Some(found) if compute.efa && found.efa_interfaces == 0 => {
                refuse(format!("{name} does not support EFA"), "choose another type, or remove `efa`")
            }
            Some(found) if !found.has_instance_store && group.manifest.disks.values().any(|disk| !disk.optional) => {
                refuse(
                    format!("{name} has no instance store, so its nodes would never join"),
                    "choose a type that has, or set `required = false` on the disk",
                );
            }
            Some(_) => {}
        }
    }
    let subnets =
        compute.subnets.iter().filter(|_| launches).map(|id| (id, referred.subnets.get(id).map(|subnet| &subnet.vpc)));
    for (id, vpc) in subnets.chain(compute.security_groups.iter().map(|id| (id, referred.security_groups.get(id)))) {
        match vpc {
            None => refuse(format!("{id} does not exist in {}", world.region), "check the id"),
            Some(vpc) if *vpc != world.cluster.vpc => refuse(
                format!("{id} is in {vpc}, but the cluster is in {}", world.cluster.vpc),
                "use one of the cluster's VPC",
            ),
            Some(_) => {}
        }
    }
    if let Some(name) = compute.key_pair.as_ref().filter(|name| !referred.key_pairs.contains_key(*name)) {
        refuse(format!("the key pair {name} does not exist in {}", world.region), "check its name");
    }
    if let Some(name) = &compute.instance_profile {
        match referred.profiles.get(name) {
            None => refuse(format!("the instance profile {name} does not exist"), "check its name, or remove the key"),
            Some(found) if launches && found.role != compute.node_role => {
                refuse(format!("the instance profile {name} does not hold `node_role`"), "make the two agree")
            }
            Some(_) => {}
        }
    }
    if launches && let Some(key) = launch::node_tags(group).keys().find(|key| key.len() > 128) {
        refuse(format!("the autoscaler's tag {key} is over 128 characters"), "shorten that label or taint");
    }
    // EKS puts five tags on its own Auto Scaling groups, and nodeprep six on its own.
    let tags = launch::node_tags(group).len() + if group.kind == Kind::Managed { 5 } else { 6 + compute.tags.len() };
    if launches && tags > 50 {
        refuse(
            format!(
                "its Auto Scaling group would need {tags} tags, one for each label and taint among them, and AWS allows 50"
            ),
            "use fewer labels, taints or tags",
        );
    }
    if group.kind == Kind::Managed {
        let taint_keys = group.registration.taints.iter().map(|taint| &taint.key);
        for key in group.registration.labels.keys().chain(taint_keys).filter(|key| key.len() > 63) {
            refuse(
                format!("EKS allows 63 characters in a key, its prefix included, and `{key}` has more"),
                "shorten it",
            );
        }
        for (key, _) in group.registration.labels.iter().filter(|(_, value)| value.is_empty()) {
            refuse(format!("EKS refuses the empty value of the label `{key}`"), "give it a value");
        }
    }
    let node_groups = context.owned.node_groups.iter().map(|found| &found.spec.subnets);
    let serving: Vec<&String> =
        node_groups.chain(context.owned.scaling_group.iter().map(|found| &found.launches.subnets)).flatten().collect();
    let raw = compute.raw_launch_template.iter().filter_map(|(raw, _)| raw["NetworkInterfaces"].as_array());
    let brings_address = raw.flatten().any(|interface| interface["AssociatePublicIpAddress"] == true);
    // EKS refuses such a subnet outright. Other nodes can do with a private endpoint and VPC endpoints.
    let needs_address =
        launches && !brings_address && (group.kind == Kind::Managed || !world.cluster.has_private_endpoint);
    for id in compute.subnets.iter().filter(|id| referred.stranding_subnets.contains(*id) && !serving.contains(id)) {
        if needs_address {
            refuse(
                format!("{id} is a public subnet without MapPublicIpOnLaunch, so its nodes could reach nothing"),
                "turn that on with `aws ec2 modify-subnet-attribute`, or use a private subnet",
            );
        }
    }
    problems.extend(compute.node_role.as_ref().filter(|_| launches).and_then(|arn| role(world, arn)));
    problems.extend(reservation(context));
    problems
}

/// Whether someone else has a name that the group needs.
pub(super) fn names(context: Context) -> Vec<Problem> {
    let Context { world, group, .. } = context;
    let (name, referred, mut problems) = (context.resource_name(), &world.referred, Vec::new());
    let is_self_managed = group.kind == Kind::SelfManaged;
    for (kind, tags) in [
        ("launch template", referred.templates.get(&name).map(|found| &found.tags)),
        ("Auto Scaling group", referred.scaling_groups.get(&name).map(|found| &found.tags)),
        ("instance profile", referred.profiles.get(&name).filter(|_| is_self_managed).map(|found| &found.tags)),
    ] {
        if tags.is_some_and(|tags| owner(&world.name, tags) != Some(&group.name)) {
            problems.push(Problem::new(
                format!("the {kind} {name} exists without nodeprep's tags, and is left alone"),
                "delete it, or rename the group",
            ));
        }
    }
    problems
}

/// The zones that the group's nodes are launched in. None are known for a mere template.
pub(super) fn zones<'a>(context: Context<'a>) -> BTreeSet<&'a str> {
    let subnets = context.group.compute.subnets.iter().filter(|_| context.group.kind != Kind::Template);
    subnets.filter_map(|id| context.world.referred.subnets.get(id)).map(|subnet| subnet.zone.as_str()).collect()
}

fn reservation(context: Context) -> Option<Problem> {
    let (compute, id) = (&context.group.compute, context.group.compute.capacity_reservation.as_ref()?);
    let Some(found) = context.world.referred.reservations.get(id) else {
        return Some(Problem::new(
            format!("the reservation {id} does not exist in {}", context.world.region),
            "check the id",
        ));
    };
    if compute.instance_types.iter().any(|name| *name != found.instance_type) {
        Some(Problem::new(format!("{id} holds only {}", found.instance_type), "list that type alone"))
    } else if zones(context).iter().any(|zone| *zone != found.zone) {
        Some(Problem::new(format!("{id} is in {} alone", found.zone), "list only subnets of that zone"))
    } else if found.is_block != (context.group.capacity == Capacity::CapacityBlock) {
        Some(Problem::new(
            format!("{id} is {}a Capacity Block", if found.is_block { "" } else { "not " }),
            "make `capacity` agree",
        ))
    } else {
        None
    }
}
