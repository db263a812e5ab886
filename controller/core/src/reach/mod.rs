//! Whether security groups and subnets let a group's nodes talk to the rest of the cluster.
//!
//! A node that they cut off still turns Ready and takes pods. terraform-aws-eks makes that the default for any
//! node of another tool: its nodes admit only their own group, and not the one that EKS made (`node_groups.tf`).

mod neighbours;
mod rules;
mod selection;
mod subnets;
mod wording;

use std::collections::BTreeSet;

use neighbours::{Neighbours, NodeCount, Purpose};
use nodeprep_manifest::{Problem, kubelet::Effect};
pub use rules::Passage;
use rules::{Firewall, Side, Traffic};
pub use selection::{Source, listed};
pub use subnets::{check_exported_subnets, check_routes, stranded};

use crate::{
    fleet::{Fleet, Group},
    model::{
        ec2::{Instance, SecurityGroup},
        eks::Cluster,
    },
    names,
    world::{Found, World, network::Network},
};

const DNS: [Traffic; 2] = [Traffic::Udp(53), Traffic::Tcp(53)];
/// It stands for any port that a pod listens on.
const PODS: Traffic = Traffic::Tcp(8080);
const API: Traffic = Traffic::Tcp(443);
const KUBELET: Traffic = Traffic::Tcp(10250);

#[derive(Debug, Default)]
pub struct Findings {
    /// Why the group must not be launched so.
    pub problems: Vec<Problem>,
    /// What is closed, and may be meant to be.
    pub notes: Vec<String>,
    /// What the rules and routes alone do not show.
    pub unchecked: Vec<String>,
    /// What could not be looked at.
    pub unread: Vec<String>,
}

impl Findings {
    /// The notes and what is unchecked, for a report that has no notes.
    pub fn open_questions(&self) -> Vec<String> {
        let notes = self.notes.iter();
        let of_notes = notes.map(|what| format!("whether it is meant that {what}"));
        of_notes.chain(self.unchecked.iter().cloned()).collect()
    }
}

/// What does not pass between the group and some other nodes, although it does among those.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Barrier {
    /// The group's pods do not reach DNS on them.
    Dns,
    /// They do not reach the pods on them.
    Outward,
    /// Their pods do not reach those of the group.
    Inward,
}

impl Barrier {
    /// The traffic that shows it.
    fn traffic(self) -> &'static [Traffic] {
        match self {
            Self::Dns => &DNS,
            Self::Outward => &[PODS],
            Self::Inward => &[DNS[0], DNS[1], PODS],
        }
    }
}

enum Link {
    Open,
    Closed(Barrier),
    Unknown,
}

/// Of the nodes of `group`, whose security groups come from `source`.
pub fn check(
    world: &World,
    network: &Network,
    fleet: &Fleet,
    group: &Group,
    source: Source,
) -> Findings {
    let mut found = Findings::default();
    let ours = selection::side(world, network, group, source);
    if ours.groups.is_empty() {
        if selection::terms(group, source).is_some() {
            found.problems.push(wording::nothing_selected(world));
        }
        return found;
    }
    let firewall = Firewall::of(&world.cluster, network);
    let all = neighbours::of(world, network, fleet, group);
    let links: Vec<Link> = all
        .iter()
        .map(|it| link(firewall, &ours, &it.side))
        .collect();
    let finds_dns = links
        .iter()
        .any(|it| !matches!(it, Link::Closed(Barrier::Dns)));
    let is_with_most = is_with_most(&ours, &all, &links);
    for (theirs, link) in all.iter().zip(&links) {
        match *link {
            Link::Open => {}
            Link::Unknown => found.unchecked.push(wording::undecided(&ours, theirs)),
            Link::Closed(barrier) => {
                let what = wording::closed(barrier, &ours, theirs);
                let is_harmful = match (theirs.purpose, barrier) {
                    (Purpose::General, Barrier::Dns) => true,
                    (Purpose::General, Barrier::Outward | Barrier::Inward) => takes_any_pod(group),
                    (Purpose::Dedicated, _) => !finds_dns,
                    (Purpose::Fargate, _) => false,
                };
                if is_harmful && !is_with_most && found.problems.is_empty() {
                    let remedy = wording::remedy(world, network, group, source, theirs);
                    found.problems.push(Problem::new(what, remedy));
                } else {
                    found.notes.push(what);
                }
            }
        }
    }
    match control_plane(world, firewall, &ours) {
        (Passage::Open, _) => {}
        (Passage::Unknown, _) => found
            .unchecked
            .push(wording::control_plane_undecided(&ours)),
        (Passage::Closed, traffic) => {
            let what = wording::control_plane(traffic, &ours);
            let is_open =
                |it: &&Neighbours| control_plane(world, firewall, &it.side).0 == Passage::Open;
            match all.iter().find(is_open) {
                Some(theirs) if found.problems.is_empty() => {
                    let remedy = wording::remedy(world, network, group, source, theirs);
                    found.problems.push(Problem::new(what, remedy));
                }
                Some(_) | None => found.notes.push(what),
            }
        }
    }
    found
        .problems
        .extend(tagged_twice(world, ours.groups, &network.security_groups));
    found
}

/// Whether its security groups, and the control plane's, let an instance ask the cluster's API.
pub fn to_api(cluster: &Cluster, network: &Network, instance: &Instance) -> Passage {
    let firewall = Firewall::of(cluster, network);
    let own = Side {
        groups: instance.security_groups.iter().cloned().collect(),
        subnets: [instance.subnet.clone()].into(),
    };
    if cluster.has_private_endpoint {
        firewall.passage(&own, &side_of_control_plane(cluster), API)
    } else {
        firewall.way_out(&own, API)
    }
}

/// Fails if more than one of `ids` has the cluster's tag.
pub fn tagged_twice(
    world: &World,
    ids: BTreeSet<String>,
    known: &Found<SecurityGroup>,
) -> Option<Problem> {
    let tag = names::membership_tag(&world.name);
    let has_tag = |id: &String| known.get(id).is_some_and(|it| it.tags.contains_key(&tag));
    let tagged: Vec<String> = ids.into_iter().filter(has_tag).collect();
    if tagged.len() < 2 {
        return None;
    }
    Some(Problem::new(
        format!(
            "{} each have the tag {tag}, and load balancers fail on a node with two such groups",
            tagged.join(" and ")
        ),
        "set `cluster_security_group = false` if yours lets nodes reach the control plane, or take the tag off one",
    ))
}

/// Only what passes among `theirs` is asked for. An overlay network, or pods with groups of their own, need none of it.
fn link(firewall: Firewall, ours: &Side, theirs: &Side) -> Link {
    let mut link = Link::Open;
    for barrier in [Barrier::Dns, Barrier::Outward, Barrier::Inward] {
        for &traffic in barrier.traffic() {
            let between = match barrier {
                Barrier::Dns | Barrier::Outward => firewall.passage(ours, theirs, traffic),
                Barrier::Inward => firewall.passage(theirs, ours, traffic),
            };
            let among_them = firewall.passage(theirs, theirs, traffic);
            match (between, among_them) {
                (Passage::Open, _) => {}
                (Passage::Closed, Passage::Open | Passage::Unknown) => {
                    return Link::Closed(barrier);
                }
                // The group is to them what they are to each other.
                _ if ours.groups.is_superset(&theirs.groups) && among_them != Passage::Unknown => {}
                _ => link = Link::Unknown,
            }
        }
    }
    link
}

/// In a cluster that is split already, no choice suits every node. The group may then be like most of them.
fn is_with_most(ours: &Side, all: &[Neighbours], links: &[Link]) -> bool {
    let mut alike = NodeCount::default();
    let mut apart = NodeCount::default();
    for (theirs, link) in all.iter().zip(links) {
        if matches!(link, Link::Closed(_)) {
            apart.add(theirs.nodes);
        } else if theirs.side.groups == ours.groups {
            alike.add(theirs.nodes);
        }
    }
    alike > apart
}

fn takes_any_pod(group: &Group) -> bool {
    let taints = group.registration.taints.iter();
    let binding = taints.filter(|it| it.effect != Effect::PreferNoSchedule);
    Purpose::by_taints(binding.map(|it| &it.key)) == Purpose::General
}

fn side_of_control_plane(cluster: &Cluster) -> Side {
    let groups = cluster
        .security_group
        .iter()
        .chain(&cluster.other_security_groups);
    Side {
        groups: groups.cloned().collect(),
        subnets: cluster.subnets.iter().cloned().collect(),
    }
}

/// The worse of the two ways between `nodes` and the control plane, with the traffic that takes it.
fn control_plane(world: &World, firewall: Firewall, nodes: &Side) -> (Passage, Traffic) {
    let cluster = &world.cluster;
    let control_plane = side_of_control_plane(cluster);
    let to_api = firewall.passage(nodes, &control_plane, API);
    let to_kubelet = firewall.passage(&control_plane, nodes, KUBELET);
    // No security group guards a public endpoint.
    if cluster.has_private_endpoint && to_api <= to_kubelet {
        (to_api, API)
    } else {
        (to_kubelet, KUBELET)
    }
}
