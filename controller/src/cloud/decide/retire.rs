//! Removes what is ours and no longer wanted: first what runs nodes, and last the template.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_aws::eks::NodeGroup;
use nodeprep_manifest::{Problem, text::count};

use super::{Kept, Request, words};
use crate::{
    cloud::{
        GROUP_TAG, owner,
        plan::{Change, Op, Plan, Retag, Verb},
        resource_name,
        rollout::pool::Unit,
        world::World,
    },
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

    let mut going = BTreeSet::new();
    for (&group, keeps) in &groups {
        let owned = world.of(group);
        let is_adopted = kept.contains_key(group) && request.adopt.iter().any(|name| name == group);
        let adopted = world.foreign_node_groups.iter().filter(|found| is_adopted && found.spec.name == group);
        for found in
            owned.node_groups.iter().chain(adopted).filter(|found| !keeps.node_groups.contains(&found.spec.name))
        {
            let name = &found.spec.name;
            let unit = Unit::NodeGroup(name.clone());
            let mut change = end(request, group, unit, found.spec.size.desired);
            if !owned.node_groups.contains(found) {
                // It becomes ours only now, so that a successor that fails leaves it as it was.
                let set = [(CLUSTER_TAG.into(), world.name.clone()), (GROUP_TAG.into(), group.into())].into();
                let tag = Op::TagNodeGroup(found.arn.clone(), Retag { set, ..Retag::default() });
                change.ops.insert(change.ops.len() - 1, tag);
            }
            plan.add(Some(group), change);
            going.insert(name);
        }
        if let Some(found) = owned.scaling_group.as_ref().filter(|_| !keeps.scaling_group) {
            plan.add(Some(group), end(request, group, Unit::ScalingGroup(found.name.clone()), found.size.desired));
        }
    }

    access_entries(world, request, &groups, &going, plan);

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
            let uses_it = |other: &&NodeGroup| other.template.as_ref().is_some_and(|used| used.id == found.id);
            for user in world.foreign_node_groups.iter().filter(uses_it) {
                let what = format!(
                    "the template {} would be deleted, but the node group {} uses it",
                    found.name, user.spec.name
                );
                plan.problems
                    .push(Problem::new(what, "delete that node group first, or keep the group in the fleet file"));
            }
            let mut change = delete("launch template", &found.name, Op::DeleteTemplate(found.id.clone()));
            if owned.node_groups.is_empty() && owned.scaling_group.is_none() {
                change = change.say("whatever else launches from it can no longer launch");
            }
            plan.add(Some(group), change);
        }
    }
}

/// Neither EKS nor Auto Scaling keeps to disruption budgets when it deletes a group, so it is drained first.
fn end(request: Request, group: &str, unit: Unit, nodes: i32) -> Change {
    let (change, nodes) = (Change::new(Verb::Delete, unit.kind(), unit.name()), words::nodes(nodes));
    if request.is_blind || request.manner.force {
        return change
            .say(format!("{nodes} will be terminated, whatever PodDisruptionBudgets say"))
            .op(Op::Delete(unit));
    }
    let in_file = request.groups.iter().find(|wanted| wanted.name == group);
    let at_once = in_file.map_or(1, |group| group.compute.max_unavailable).try_into().unwrap_or(1);
    change
        .say(format!("{nodes} will be drained within their PodDisruptionBudgets, and terminated"))
        .op(Op::Drain(unit.clone(), if request.destroys { usize::MAX } else { at_once }))
        .op(Op::Delete(unit))
}

/// An entry serves every node with its role, so it goes only when no node that is known could have that role.
fn access_entries(
    world: &World,
    request: Request,
    in_scope: &BTreeMap<&str, &Kept>,
    going: &BTreeSet<&String>,
    plan: &mut Plan,
) {
    let stays = |group: &str| !request.covers(group) || request.groups.iter().any(|wanted| wanted.name == group);
    let keeps_nodes = |group: &str| {
        world.of(group).scaling_group.is_some() && in_scope.get(group).is_none_or(|keeps| keeps.scaling_group)
    };
    let node_groups = world.owned.values().flat_map(|owned| &owned.node_groups).chain(&world.foreign_node_groups);
    let mut needed: BTreeSet<&String> =
        node_groups.filter(|found| !going.contains(&found.spec.name)).map(|found| &found.spec.role).collect();
    needed.extend(
        request
            .fleet
            .groups
            .iter()
            .filter(|group| stays(&group.name))
            .filter_map(|group| group.compute.node_role.as_ref()),
    );
    for group in world.owned.keys().filter(|group| keeps_nodes(group)) {
        match world.referred.profiles.get(&resource_name(&world.name, group)) {
            Some(profile) => needed.extend(&profile.role),
            // It has a profile of the user's, whose role is known only if this plan checked it.
            None if in_scope.contains_key(group.as_str()) => {}
            None => return,
        }
    }
    for entry in world.referred.access_entries.values().filter(|entry| !needed.contains(&entry.principal)) {
        // Nodes go on using a group's earlier role for up to an hour, or until they are replaced.
        if owner(&world.name, &entry.tags).is_some_and(|maker| !keeps_nodes(maker)) {
            let change = Change::new(Verb::Delete, "access entry", &entry.principal)
                .op(Op::DeleteAccessEntry(entry.principal.clone()));
            plan.add(
                None,
                change.say("any other node that uses this role, such as Karpenter's, is cut off from the cluster"),
            );
        }
    }
}
