//! Which security groups and subnets a group's nodes get.

use std::collections::BTreeSet;

use serde_json::Value;

use super::rules::Side;
use crate::{
    fleet::Group,
    model::{Tags, ec2::Version},
    world::{World, network::Network, version},
};

const GROUP_TERMS: &str = "securityGroupSelectorTerms";
const SUBNET_TERMS: &str = "subnetSelectorTerms";

/// What decides on them.
#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    File,
    /// The version that `apply` has made of an earlier file.
    Applied(&'a Version),
    /// A template of the user's own.
    Template(&'a Version),
    /// The `spec` of a node class of the user's own.
    Class(&'a Value),
}

/// Those that the keys `security_groups` and `cluster_security_group` give.
pub fn listed(world: &World, group: &Group) -> BTreeSet<String> {
    let mut ids: BTreeSet<String> = group.compute.security_groups.iter().cloned().collect();
    if group.compute.cluster_security_group {
        ids.extend(world.cluster.security_group.clone());
    }
    ids
}

/// The selectors that take the place of those keys, if there are any.
pub fn terms<'a>(group: &'a Group, source: Source<'a>) -> Option<&'a Value> {
    class(group, source)?.get(GROUP_TERMS)
}

fn class<'a>(group: &'a Group, source: Source<'a>) -> Option<&'a Value> {
    match source {
        Source::Class(spec) => Some(spec),
        Source::File if group.managed_by.uses_node_pools() => {
            group.compute.raw_karpenter.as_ref().map(|(raw, _)| raw)
        }
        Source::File | Source::Applied(_) | Source::Template(_) => None,
    }
}

pub fn side(world: &World, network: &Network, group: &Group, source: Source) -> Side {
    Side {
        groups: security_groups(world, network, group, source),
        subnets: subnets(network, group, source, &[]),
    }
}

fn security_groups(
    world: &World,
    network: &Network,
    group: &Group,
    source: Source,
) -> BTreeSet<String> {
    if let Some(terms) = terms(group, source) {
        let all = network.security_groups.iter();
        let selected = all.filter(|(id, it)| selects(terms, id, &it.name, &it.tags));
        return selected.map(|(id, _)| id.clone()).collect();
    }
    match source {
        Source::Applied(version) | Source::Template(version) => {
            let named = version::security_groups(version);
            if named.is_empty() {
                // EKS adds the cluster's group only where the template names none.
                world.cluster.security_group.iter().cloned().collect()
            } else {
                named.into_iter().collect()
            }
        }
        Source::File | Source::Class(_) => {
            let raw = group.compute.raw_launch_template.as_ref();
            match raw.and_then(|(raw, _)| raw["NetworkInterfaces"][0]["Groups"].as_array()) {
                Some(ids) => ids
                    .iter()
                    .filter_map(Value::as_str)
                    .map(Into::into)
                    .collect(),
                None => listed(world, group),
            }
        }
    }
}

/// The selectors that take the place of `subnets`, if there are any.
pub fn subnet_terms<'a>(group: &'a Group, source: Source<'a>) -> Option<&'a Value> {
    class(group, source)?.get(SUBNET_TERMS)
}

/// `deployed` are those that its node group or Auto Scaling group has. They count where the file does not decide.
pub fn subnets(
    network: &Network,
    group: &Group,
    source: Source,
    deployed: &[String],
) -> BTreeSet<String> {
    if let Some(terms) = subnet_terms(group, source) {
        let all = network.subnets.iter();
        let selected = all.filter(|(id, it)| selects(terms, id, "", &it.tags));
        return selected.map(|(id, _)| id.clone()).collect();
    }
    let listed = &group.compute.subnets;
    let is_of_file = match source {
        Source::File => !listed.is_empty(),
        Source::Applied(_) | Source::Template(_) | Source::Class(_) => deployed.is_empty(),
    };
    let ids = if is_of_file { listed } else { deployed };
    ids.iter().cloned().collect()
}

/// Whether its nodes get a public address, unless that is left to the subnet.
pub fn public_address(group: &Group, source: Source) -> Option<bool> {
    if let Some(spec) = class(group, source) {
        return spec["associatePublicIPAddress"].as_bool();
    }
    let data = match source {
        Source::Applied(version) | Source::Template(version) => &version.data,
        Source::File | Source::Class(_) => &group.compute.raw_launch_template.as_ref()?.0,
    };
    data["NetworkInterfaces"][0]["AssociatePublicIpAddress"].as_bool()
}

/// Any term will do, and each is an id, a name, or tags that must all match. Karpenter sends them to EC2 as
/// filters (`pkg/providers/securitygroup/securitygroup.go`).
fn selects(terms: &Value, id: &str, name: &str, tags: &Tags) -> bool {
    let has_tag = |(key, pattern): (&String, &Value)| {
        let pair = pattern.as_str().zip(tags.get(key));
        pair.is_some_and(|(pattern, value)| is_like(pattern, value))
    };
    let matches = |term: &Value| {
        if let Some(wanted) = term["id"].as_str() {
            wanted == id
        } else if let Some(pattern) = term["name"].as_str() {
            is_like(pattern, name)
        } else {
            let wanted = term["tags"].as_object();
            wanted.is_some_and(|wanted| wanted.iter().all(has_tag))
        }
    };
    terms.as_array().into_iter().flatten().any(matches)
}

/// An EC2 filter's value, in which `*` stands for any text and `?` for one character or none.
fn is_like(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // Each place in the text that the pattern so far can end at.
    let mut ends = BTreeSet::from([0]);
    for wanted in pattern.chars() {
        let mut next = BTreeSet::new();
        for end in ends {
            match wanted {
                '*' => next.extend(end..=text.len()),
                '?' => next.extend(end..=text.len().min(end + 1)),
                _ if text.get(end) == Some(&wanted) => {
                    next.insert(end + 1);
                }
                _ => {}
            }
        }
        ends = next;
    }
    ends.contains(&text.len())
}
