//! EKS Auto Mode.

use nodeprep_aws::eks::AutoMode;
use nodeprep_manifest::Problem;

use super::checks;
use crate::{
    cloud::{
        plan::{Change, Op, Plan, Verb},
        world::World,
    },
    fleet::Fleet,
};

pub(super) fn plan(world: &World, fleet: &Fleet, plan: &mut Plan) {
    let Some(given) = &fleet.cluster.auto_mode else { return };
    let (live, wanted) = (
        &world.cluster.auto_mode,
        AutoMode { enabled: given.enabled, node_pools: given.node_pools.clone(), node_role: given.node_role.clone() },
    );
    plan.problems.extend(wanted.node_role.as_ref().and_then(|arn| checks::role(world, arn)));
    if wanted.enabled && !world.cluster.has_access_entries {
        plan.problems.push(Problem::new(
            "Auto Mode needs access entries, and the cluster's authentication mode is CONFIG_MAP",
            "switch it to API_AND_CONFIG_MAP",
        ));
    }
    if let Some((old, new)) =
        live.node_role.as_ref().zip(wanted.node_role.as_ref()).filter(|(old, new)| live.enabled && old != new)
    {
        let what = format!("EKS cannot change Auto Mode's role from {old} to {new} while Auto Mode is on");
        plan.problems.push(Problem::new(what, "keep the role, or turn Auto Mode off first, which ends its nodes"));
    }

    let entry = wanted.node_role.as_ref().and_then(|role| world.referred.access_entries.get(role));
    if let Some(entry) = entry.filter(|entry| entry.kind != "EC2") {
        let what =
            format!("{} has an access entry of type {}, and Auto Mode's nodes need EC2", entry.principal, entry.kind);
        plan.problems.push(Problem::new(what, "give Auto Mode a role of its own"));
    }

    let change = |verb| Change::new(verb, "Auto Mode", &world.name);
    let mut change = match (live.enabled, wanted.enabled) {
        (false, false) => return,
        (true, true) if live.node_pools == wanted.node_pools => return,
        (true, true) => change(Verb::Change),
        (false, true) => change(Verb::Create)
            .say("compute, block storage and load balancing are turned on")
            .say("the cluster's own role needs Auto Mode's policies and sts:TagSession, which is not checked"),
        (true, false) => change(Verb::Delete)
            .say("DESTRUCTIVE: all its nodes are terminated and its load balancers deleted; its EBS volumes stay"),
    };
    let running = if live.enabled { &live.node_pools[..] } else { &[] };
    change.details.extend(
        wanted.node_pools.iter().filter(|pool| !running.contains(pool)).map(|pool| format!("node pool {pool} added")),
    );
    change.details.extend(
        running
            .iter()
            .filter(|pool| !wanted.node_pools.contains(pool))
            .map(|pool| format!("node pool {pool} removed, and its nodes terminated")),
    );
    plan.add(None, change.op(Op::SetAutoMode(wanted)));
}
