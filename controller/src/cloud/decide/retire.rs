//! Removes what is ours and no longer wanted: first what runs nodes, and last the template.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::text::count;

use super::{Kept, Request};
use crate::{
    cloud::{
        owner,
        plan::{Change, Op, Plan, Verb},
        resource_name,
        world::World,
    },
    fleet::Kind,
    names::CLUSTER_TAG,
};

/// A group that is in `kept` stays, with the resources named there. Any other in scope goes whole.
pub(super) fn plan(world: &World, request: Request, kept: &BTreeMap<&str, Kept>, busy: &[&str], plan: &mut Plan) {
    let nothing = Kept::default();
    let in_scope = world
        .owned
        .keys()
        .map(String::as_str)
        .chain(kept.keys().copied())
        .filter(|group| request.covers(group) && !busy.contains(group));
    let groups: BTreeMap<&str, &Kept> = in_scope.map(|group| (group, kept.get(group).unwrap_or(&nothing))).collect();
    let delete = |resource, name: &str, op| Change::new(Verb::Delete, resource, name).op(op);
    let ends = |nodes: i32| {
        format!(
            "{} will be terminated, whatever PodDisruptionBudgets say",
            count(nodes.try_into().unwrap_or(0), "node")
        )
    };

    let mut going = BTreeSet::new();
    for (&group, keeps) in &groups {
        let owned = world.of(group);
        let is_adopted = kept.contains_key(group) && request.adopt.iter().any(|name| name == group);
        let adopted = world.foreign_node_groups.iter().filter(|found| is_adopted && found.spec.name == group);
        for found in
            owned.node_groups.iter().chain(adopted).filter(|found| !keeps.node_groups.contains(&found.spec.name))
        {
            let name = &found.spec.name;
            plan.add(
                Some(group),
                delete("node group", name, Op::DeleteNodeGroup(name.clone())).say(ends(found.spec.size.desired)),
            );
            going.insert(name);
        }
        if let Some(found) = owned.scaling_group.as_ref().filter(|_| !keeps.scaling_group) {
            plan.add(
                Some(group),
                delete("Auto Scaling group", &found.name, Op::DeleteScalingGroup(found.name.clone()))
                    .say(ends(found.size.desired)),
            );
        }
    }

    // An entry serves every group with its role, managed ones too.
    let node_groups = world.owned.values().flat_map(|owned| &owned.node_groups).chain(&world.foreign_node_groups);
    let staying_groups = request.fleet.groups.iter().filter(|group| {
        group.kind != Kind::Template && (kept.contains_key(group.name.as_str()) || !request.covers(&group.name))
    });
    let needed: BTreeSet<&String> = node_groups
        .filter(|found| !going.contains(&found.spec.name))
        .map(|found| &found.spec.role)
        .chain(staying_groups.filter_map(|group| group.compute.node_role.as_ref()))
        .collect();
    // The role of a group that stays with older nodes, or that the file no longer describes, is not known.
    let is_known = |group: &str| match groups.get(group) {
        Some(keeps) => !(keeps.scaling_group && keeps.has_stragglers),
        None => request.fleet.groups.iter().any(|described| described.name == group) && !busy.contains(&group),
    };
    if world.owned.iter().all(|(group, owned)| owned.scaling_group.is_none() || is_known(group)) {
        let ours =
            world.referred.access_entries.values().filter(|entry| entry.tags.get(CLUSTER_TAG) == Some(&world.name));
        for entry in ours.filter(|entry| !needed.contains(&entry.principal)) {
            plan.add(None, delete("access entry", &entry.principal, Op::DeleteAccessEntry(entry.principal.clone())));
        }
    }

    for (&group, keeps) in &groups {
        let owned = world.of(group);
        let profile = world.referred.profiles.get(&resource_name(&world.name, group));
        if let Some(found) =
            profile.filter(|found| !keeps.profile && owner(&world.name, &found.tags).is_some_and(|name| name == group))
        {
            plan.add(Some(group), delete("instance profile", &found.name, Op::DeleteProfile(found.clone())));
        }
        // Instances that someone else launched from a template are not ended with it.
        let ends_its_nodes = !keeps.has_stragglers && (!owned.node_groups.is_empty() || owned.scaling_group.is_some());
        for found in owned.placement_groups.iter().filter(|found| keeps.placement_group.as_ref() != Some(&found.name)) {
            let occupants = world.referred.occupants.get(&found.name).into_iter().flatten();
            match occupants
                .filter(|instance| {
                    !ends_its_nodes || owner(&world.name, &instance.tags).is_none_or(|name| name != group)
                })
                .count()
            {
                0 => plan.add(
                    Some(group),
                    delete("placement group", &found.name, Op::DeletePlacementGroup(found.name.clone())),
                ),
                left => plan.note(
                    Some(group),
                    format!(
                        "the placement group {} is no longer wanted, and goes once its {} gone",
                        found.name,
                        count(left, "instance") + if left == 1 { " has" } else { " have" }
                    ),
                ),
            }
        }
        if let Some(found) = owned.template.as_ref().filter(|_| !kept.contains_key(group)) {
            plan.add(Some(group), delete("launch template", &found.name, Op::DeleteTemplate(found.id.clone())));
        }
    }
}
