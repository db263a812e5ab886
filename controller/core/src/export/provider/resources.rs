//! The resources that `apply` would make, as the provider has them.
//!
//! None gets the tag `nodeprep/cluster`, so `apply` and `destroy` never take them for their own.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::kubelet::{GROUP_LABEL, Taint};
use serde_json::{Value, json};

use super::{CLUSTER, Link, Resource, Stack, Type, image, image::Image, link, resource, template};
use crate::{
    export::{Findings, Job, placeholders, role_name, support},
    fleet::{Capacity, Fleet, Group, Kind, Placement, Strategy},
    launch::{self, Hardware, Known},
    processors::Processors,
};

/// How many instances a rack-level spread group runs in one zone.
const SPREAD_PER_ZONE: i32 = 7;

/// The group whose user data these resources launch. A template of the user's own has an image only with `ami`.
pub fn adapt(fleet: &Fleet, group: &Group, user_data_only: bool) -> Group {
    let is_pinned_by_export = !user_data_only && image::needs_pin(group);
    placeholders::for_unknown_cluster(
        fleet,
        Group {
            is_pinned_by_export,
            ..group.clone()
        },
    )
}

/// `or` is the format's way out for a group that lacks a key.
pub fn stack<'a>(job: &Job<'a>, findings: &mut Findings, or: &str) -> Stack<'a> {
    findings.no_auto_mode(
        job,
        "it belongs to the cluster's own resource, which is not exported",
    );
    let cluster = &job.fleet.cluster;
    let mut stack = Stack {
        shared: vec![resource(
            Type::Cluster,
            CLUSTER,
            json!({ "name": cluster.name }),
        )],
        groups: Vec::new(),
    };
    let mut roles: BTreeSet<&String> = job
        .groups
        .iter()
        .filter(|group| group.kind.is_scaling_group())
        .filter_map(|group| group.compute.node_role.as_ref())
        .collect();
    // EKS makes the entry for a managed group's role itself.
    for group in &job.fleet.groups {
        if group.kind.is_node_group()
            && let Some(role) = &group.compute.node_role
        {
            roles.remove(role);
        }
    }
    for role in roles {
        let arguments =
            json!({ "cluster_name": cluster.name, "principal_arn": role, "type": "EC2_LINUX" });
        let comment =
            Some("Lets self-managed nodes join. If the role has an entry already, import that.");
        stack.shared.push(Resource {
            comment,
            ..resource(Type::AccessEntry, role_name(role), arguments)
        });
    }
    stack.groups.extend(
        job.groups
            .iter()
            .map(|&group| (group, of_group(job, group, findings, or))),
    );
    let all = stack
        .shared
        .iter_mut()
        .chain(stack.groups.iter_mut().flat_map(|(_, resources)| resources));
    for resource in all.filter(|resource| !matches!(resource.kind, Type::Profile | Type::Pin)) {
        if let Some(region) = &cluster.region {
            resource.arguments["region"] = json!(region);
        }
    }
    stack
}

/// The provider keeps a map's length under `%`, and passes over every key that starts so.
/// Source: hashicorp/terraform-plugin-sdk, `helper/schema/field_reader_diff.go`.
fn is_lost(tag: &str) -> bool {
    tag.starts_with('%')
}

fn tags(group: &Group) -> BTreeMap<String, String> {
    let kept = group
        .compute
        .tags
        .clone()
        .into_iter()
        .filter(|(key, _)| !is_lost(key));
    kept.chain([(GROUP_LABEL.into(), group.name.clone())])
        .collect()
}

pub(super) fn of_group(
    job: &Job,
    group: &Group,
    findings: &mut Findings,
    or: &str,
) -> Vec<Resource> {
    check(group, findings, or);
    let name = &group.name;
    let compute = &group.compute;
    let machines: Vec<Processors> = compute
        .instance_types
        .iter()
        .map(|name| Processors::named(name))
        .collect();
    let hardware = match Hardware::of(group, &machines) {
        Ok(hardware) => hardware,
        Err(problem) => {
            findings.error(group.at, group, &problem.what, &problem.remedy);
            return Vec::new();
        }
    };
    let mut resources = Vec::new();
    let mut add = |resource: Resource, attribute| {
        let kind = resource.kind;
        resources.push(resource);
        link(kind, name, attribute).value()
    };

    let placement = match &compute.placement {
        Some(Placement::Own {
            strategy,
            partitions,
            level,
        }) => {
            let arguments = json!({
                "name": launch::placement_name(group), "strategy": strategy, "partition_count": partitions,
                "spread_level": level, "tags": tags(group),
            });
            add(resource(Type::PlacementGroup, name, arguments), "name")
        }
        _ => json!(findings.existing_placement(group)),
    };
    let mut profile = Value::Null;
    if group.kind.is_scaling_group() && compute.instance_profile.is_none() {
        let role = compute.node_role.as_deref().map(role_name);
        let arguments = json!({ "name": launch::name(group), "role": role, "tags": tags(group) });
        profile = add(resource(Type::Profile, name, arguments), "name");
    }
    let image = image::plan(group, hardware, &mut resources, findings);

    let known = Known {
        image: image.id.clone(),
        root_device: group.manifest.os.image().root_device.into(),
        root_gib: None,
        other_devices: match launch::system_volume(group.manifest.os) {
            Some(system) => vec![system.device.into()],
            None => Vec::new(),
        },
        placement: json!({ "GroupName": placement }),
        profile,
        efa_type: None,
        is_ipv6: job.is_ipv6(),
        cluster_security_group: Some(
            link(
                Type::Cluster,
                CLUSTER,
                "vpc_config[0].cluster_security_group_id",
            )
            .value(),
        ),
        tags: tags(group),
    };
    let mut arguments = template::arguments(&launch::data(group, known));
    let user_data = Link::UserData(name.clone()).value();
    let own = json!({ "name": launch::name(group), "update_default_version": true, "user_data": user_data, "tags": tags(group) });
    crate::json::merge(&mut arguments, &own);
    resources.push(resource(Type::Template, name, arguments));
    match group.kind {
        Kind::Managed => resources.push(node_group(group, hardware, image)),
        Kind::SelfManaged => resources.push(scaling_group(group)),
        Kind::Template => {}
    }
    resources
}

fn check(group: &Group, findings: &mut Findings, or: &str) {
    let compute = &group.compute;
    if group.kind.has_instances() {
        findings.need_instances(group, or);
    }
    findings.need_image_to_bootstrap(group);
    support::check(group, findings);
    for key in compute.tags.keys() {
        if is_lost(key) {
            findings.cannot_carry(
                group,
                &format!("tags.{key}"),
                "the provider loses a key that starts with `%`",
            );
        }
    }
    let raw = compute.raw_launch_template.as_ref();
    if let Some((key, at)) = raw.and_then(|(raw, at)| Some((template::misnamed(raw)?, *at))) {
        findings.error(
            at,
            group,
            &format!("a launch template has no field `{}`", key.escape_debug()),
            "spell it as the EC2 API does",
        );
    }
    if compute.efa && raw.is_none_or(|(raw, _)| raw.get("NetworkInterfaces").is_none()) {
        let what = "`efa` gets one interface, since an export does not look up how many network cards a type has";
        findings.warn(
            group,
            what,
            "for a type with more, list them in `raw.launch_template.NetworkInterfaces`",
        );
    }
    if spread_room(group).is_some_and(|room| compute.size.max > room) {
        let what =
            "spread placement holds 7 instances for each zone, which is too few for `size.max`";
        findings.error(
            group.at,
            group,
            what,
            "lower it, add subnets in more zones, or use `partition`",
        );
    }
}

/// How many instances the group's own spread placement holds, if each subnet has a zone of its own.
fn spread_room(group: &Group) -> Option<i32> {
    let is_spread = matches!(&group.compute.placement, Some(Placement::Own { level: Some(level), .. }) if level == "rack");
    let zones = i32::try_from(group.compute.subnets.len())
        .ok()
        .filter(|&zones| zones > 0);
    zones
        .filter(|_| is_spread && group.kind.has_instances())
        .map(|zones| zones * SPREAD_PER_ZONE)
}

fn template_links(group: &Group) -> [Value; 2] {
    ["id", "latest_version"].map(|attribute| link(Type::Template, &group.name, attribute).value())
}

fn node_group(group: &Group, hardware: Hardware, image: Image) -> Resource {
    let compute = &group.compute;
    let [id, version] = template_links(group);
    let taint = |taint: &Taint| json!({ "key": taint.key, "value": (!taint.value.is_empty()).then_some(&taint.value), "effect": launch::eks_effect(taint.effect) });
    let is_full = spread_room(group).is_some_and(|room| {
        // An update adds up to two instances for each zone, or as many as may be unavailable.
        // Source: "Understand each phase of node updates" in EKS's user guide.
        let zones = room / SPREAD_PER_ZONE;
        let surge = compute.max_unavailable.of(compute.size.max).max(2 * zones);
        compute.size.max + surge > room
    });
    let strategy = match compute.strategy {
        Some(Strategy::Surge) => Some("DEFAULT"),
        Some(Strategy::Minimal) => Some("MINIMAL"),
        None => is_full.then_some("MINIMAL"),
    };
    let arguments = json!({
        "cluster_name": group.manifest.cluster,
        "node_group_name": group.name,
        "node_role_arn": compute.node_role,
        "subnet_ids": compute.subnets,
        "instance_types": launch::own_instance_type(group).is_none().then_some(&compute.instance_types),
        "capacity_type": group.capacity.eks_name(),
        "ami_type": image.id.is_null().then(|| hardware.ami_type()),
        "release_version": image.release,
        "version": image.kubernetes,
        "launch_template": { "id": id, "version": version },
        "scaling_config": { "min_size": compute.size.min, "max_size": compute.size.max, "desired_size": compute.size.desired },
        "update_config": {
            "max_unavailable": compute.max_unavailable.nodes(),
            "max_unavailable_percentage": compute.max_unavailable.percent(),
            "update_strategy": strategy,
        },
        "node_repair_config": { "enabled": compute.node_repair },
        "labels": group.registration.labels,
        "taint": group.registration.taints.iter().map(taint).collect::<Vec<_>>(),
        "tags": tags(group),
    });
    Resource {
        ignored: Some("scaling_config[0].desired_size"),
        ..resource(Type::NodeGroup, &group.name, arguments)
    }
}

fn scaling_group(group: &Group) -> Resource {
    let compute = &group.compute;
    let [id, version] = template_links(group);
    let tag = |(key, value)| json!({ "key": key, "value": value, "propagate_at_launch": false });
    let all_tags: BTreeMap<_, _> = launch::scaling_group_tags(group)
        .into_iter()
        .chain(tags(group))
        .collect();
    let mut arguments = json!({
        "name": launch::name(group),
        "min_size": compute.size.min,
        "max_size": compute.size.max,
        "desired_capacity": compute.size.desired,
        "vpc_zone_identifier": compute.subnets,
        // It would end nodes undrained.
        "suspended_processes": ["AZRebalance"],
        "tag": all_tags.into_iter().map(tag).collect::<Vec<_>>(),
    });
    if launch::own_instance_type(group).is_some() {
        arguments["launch_template"] = json!({ "id": id, "version": version });
    } else {
        arguments["mixed_instances_policy"] = json!({
            "instances_distribution": {
                "on_demand_percentage_above_base_capacity": if group.capacity == Capacity::Spot { 0 } else { 100 },
                "spot_allocation_strategy": "price-capacity-optimized",
            },
            "launch_template": {
                "launch_template_specification": { "launch_template_id": id, "version": version },
                "override": compute.instance_types.iter().map(|name| json!({ "instance_type": name })).collect::<Vec<_>>(),
            },
        });
    }
    let comment = Some("A new template version reaches new instances only.");
    Resource {
        comment,
        ignored: Some("desired_capacity"),
        ..resource(Type::ScalingGroup, &group.name, arguments)
    }
}
