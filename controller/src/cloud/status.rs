//! How each group stands: which nodes run what, and what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use nodeprep_aws::Aws;
use nodeprep_core::{
    Result,
    diagnosis::{causes, console, health},
    expiry,
    fleet::Kind,
    model::{ec2::Version, eks::Issue},
    names::CANARY_TAG,
    planner::{history, placement},
    rollout::pool::{Machine, Pool},
    world::{World, journal::Journal, version},
};
use nodeprep_manifest::kubelet::GROUP_LABEL;
use serde::Serialize;
use time::OffsetDateTime;

use super::{kubernetes::Kubernetes, observe};

/// `diagnose` reads them all.
const MOST_CONSOLES: usize = 3;

/// One group.
#[derive(Debug, Serialize)]
pub struct Status {
    pub name: String,
    /// The `owner` of the file that made it.
    pub owner: Option<String>,
    /// What it is on AWS. Absent if nodeprep has made nothing for it.
    pub kind: Option<Kind>,
    /// EKS's word for a managed group, and one in its likeness for another.
    pub health: Option<String>,
    /// What is wrong, each with its remedy.
    pub issues: Vec<String>,
    pub desired: Option<usize>,
    /// The template version that new nodes get, and its manifest as in their label.
    pub version: Option<i64>,
    pub manifest: Option<String>,
    pub nodes: Vec<Tally>,
    pub zones: BTreeMap<String, usize>,
    pub placement: Option<String>,
    pub roll: Option<Journal>,
    pub has_canary: bool,
    /// What was changed outside nodeprep. Absent, as is `pending`, if no plan could be made.
    pub drift: Option<Vec<String>>,
    /// How many changes `apply` would make.
    pub pending: Option<usize>,
    /// Whether `apply` leaves it on a version that it was rolled back to.
    pub is_held: bool,
}

/// The nodes that have one manifest.
#[derive(Debug, Serialize)]
pub struct Tally {
    pub manifest: Option<String>,
    pub count: usize,
    /// Absent without the cluster.
    pub ready: Option<usize>,
}

fn manifest_of(version: &Version) -> Option<String> {
    Some(version::contents(version)?.settings.digest?.short())
}

/// Looks at a group's nodes, whoever has launched them.
pub async fn of(aws: &Aws, api: Option<&Kubernetes<'_>>, world: &World, group: &str) -> Result<Status> {
    let (owned, mut pools) = (world.of(group), Vec::new());
    for group_ref in owned.group_refs() {
        pools.extend(observe::pool(aws, &world.name, api, &group_ref).await?);
    }
    let mut machines: Vec<Machine> = pools.iter().flat_map(|pool| pool.machines.clone()).collect();
    if let Some(api) = api.filter(|_| pools.is_empty()) {
        let nodes = api.nodes(&format!("{GROUP_LABEL}={group},!{CANARY_TAG}")).await?;
        machines.extend(nodes.into_iter().map(|node| Machine { member: None, node: Some(node) }));
    }
    // Without a node's label, its launch tells.
    let unlabelled = machines.iter().filter(|machine| machine.manifest().is_none());
    let launched =
        observe::launched_versions(aws, unlabelled.filter_map(|it| Some(&it.member.as_ref()?.template))).await;
    let manifest = |machine: &Machine| {
        machine.manifest().map(Into::into).or_else(|| manifest_of(&launched(&machine.member.as_ref()?.template)?))
    };
    let manifests: Vec<Option<String>> = machines.iter().map(manifest).collect();
    let mut status = sum_up(world, group, &pools, &machines, &manifests, api.is_some());
    for pool in &pools {
        status
            .issues
            .extend(observe::launch_failure(aws, pool).await.map(|why| format!("the last launch failed: {why}")));
    }
    status.issues.extend(failures(aws, &machines).await);
    Ok(status)
}

/// What the agent says on those machines that are not known to be Ready.
async fn failures(aws: &Aws, machines: &[Machine]) -> Vec<String> {
    let doubted = machines.iter().filter(|machine| !machine.is_ready()).filter_map(Machine::instance);
    let read = async |id| {
        let output = aws.console(id).await.ok()??;
        let failure = causes::agent_failure(id, &console::read(&output).said)?;
        Some(format!("{failure}\n  {}", failure.remedy))
    };
    join_all(doubted.take(MOST_CONSOLES).map(read)).await.into_iter().flatten().collect()
}

fn sum_up(
    world: &World,
    group: &str,
    pools: &[Pool],
    machines: &[Machine],
    manifests: &[Option<String>],
    is_seen: bool,
) -> Status {
    let owned = world.of(group);
    let tally = |manifest: &Option<String>| {
        let those = || machines.iter().zip(manifests).filter(|(_, has)| *has == manifest);
        let ready = is_seen.then(|| those().filter(|(machine, _)| machine.is_ready()).count());
        Tally { manifest: manifest.clone(), count: those().count(), ready }
    };
    let mut zones = BTreeMap::new();
    for member in machines.iter().filter_map(|machine| machine.member.as_ref()) {
        *zones.entry(member.zone.clone()).or_default() += 1;
    }
    let desired = (!pools.is_empty()).then(|| pools.iter().map(Pool::desired).sum());
    let up = machines.iter().filter(|machine| !is_seen || machine.is_ready()).count();
    let is_short = desired.is_some_and(|desired| up < desired);

    let mut issues = Vec::new();
    for found in owned.node_groups.iter().filter(|found| !found.issues.is_empty()) {
        issues.push(format!("{}; {}", Issue::join(&found.issues), health::remedy(&found.issues)));
    }
    issues.extend((is_seen && is_short).then(|| "some nodes are not Ready; `nodeprep diagnose` says why".into()));
    issues.extend(owned.journal().map(|open| format!("{}; `apply` or `rollback` takes it up", open.describe())));
    issues.extend(
        (!owned.canary.is_empty())
            .then(|| "it has a canary; unless an apply is at work, the next one sees to it".into()),
    );
    for machine in machines.iter().filter(|machine| machine.is_draining()) {
        issues.extend(machine.node.as_ref().map(|node| format!("nodeprep has cordoned {}", node.name)));
    }

    let deployed =
        owned.in_use().into_iter().filter_map(|version| history::envelope(world, &version::contents(version)?));
    for manifest in deployed.filter_map(|envelope| envelope.unverified_manifest().ok()) {
        issues.extend(expiry::describe(&manifest, OffsetDateTime::now_utc()));
    }

    let (kind, health) = match (owned.node_groups.first(), owned.scaling_groups.first()) {
        (Some(_), _) => {
            let states: Vec<&str> = owned.node_groups.iter().map(|found| found.status.as_str()).collect();
            (Some(Kind::Managed), Some(states.join(", ")))
        }
        (_, Some(found)) if found.deleting => (Some(Kind::SelfManaged), Some("DELETING".into())),
        (_, Some(_)) => (Some(Kind::SelfManaged), Some(if is_short { "DEGRADED" } else { "ACTIVE" }.into())),
        _ => (owned.template.as_ref().map(|_| Kind::Template), None),
    };
    let version = owned.in_use().first().copied();
    let named = version.map(|version| &version.data["Placement"]);
    let is_named = |found: &&_| named.is_some_and(|named| placement::is_named(found, named));
    Status {
        name: group.into(),
        owner: owned.owner().map(Into::into),
        is_held: false,
        kind,
        health,
        issues,
        desired,
        version: version.map(|version| version.number),
        manifest: version.and_then(manifest_of),
        nodes: BTreeSet::from_iter(manifests).into_iter().map(tally).collect(),
        zones,
        placement: (world.placement_groups.iter().find(is_named))
            .map(|found| format!("{} ({})", found.name, placement::describe(found))),
        roll: owned.journal(),
        has_canary: !owned.canary.is_empty(),
        drift: None,
        pending: None,
    }
}
