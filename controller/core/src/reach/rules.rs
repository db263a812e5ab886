//! Whether security groups let one kind of traffic from some machines to others.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{
    model::{
        ec2::{Rule, SecurityGroup},
        eks::Cluster,
    },
    world::network::Network,
};

/// Machines that have the same security groups.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Side {
    pub groups: BTreeSet<String>,
    /// Empty if they may be in any of the VPC's.
    pub subnets: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Udp(i32),
    Tcp(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    Closed,
    /// It depends on a prefix list, a security group or a subnet that is not known.
    Unknown,
    Open,
}

#[derive(Clone, Copy)]
pub struct Firewall<'a> {
    network: &'a Network,
    /// Whether pods have IPv6 addresses.
    is_ipv6: bool,
}

impl<'a> Firewall<'a> {
    pub fn of(cluster: &Cluster, network: &'a Network) -> Self {
        Self {
            network,
            is_ipv6: cluster.service_cidr.contains(':'),
        }
    }

    /// To a public address that is not known. Only a rule for every address is sure to cover it.
    pub fn way_out(self, from: &Side, traffic: Traffic) -> Passage {
        let mut best = Passage::Closed;
        for id in &from.groups {
            let Some(group) = self.network.security_groups.get(id) else {
                best = Passage::Unknown;
                continue;
            };
            for rule in group.outbound.iter().filter(|rule| covers(rule, traffic)) {
                if rule.ranges.iter().any(|range| range.ends_with("/0")) {
                    return Passage::Open;
                }
                if rule.has_prefix_list || !rule.ranges.is_empty() {
                    best = Passage::Unknown;
                }
            }
        }
        best
    }

    /// The sender's groups must let it out, and the receiver's in. Answers always pass.
    pub fn passage(self, from: &Side, to: &Side, traffic: Traffic) -> Passage {
        let out = self.allows(from, |group| &group.outbound, to, traffic);
        let into = self.allows(to, |group| &group.inbound, from, traffic);
        out.min(into)
    }

    fn allows(
        self,
        own: &Side,
        rules: fn(&SecurityGroup) -> &Vec<Rule>,
        other: &Side,
        traffic: Traffic,
    ) -> Passage {
        let mut least = Passage::Closed;
        let mut ranges = Vec::new();
        for id in &own.groups {
            let Some(group) = self.network.security_groups.get(id) else {
                least = Passage::Unknown;
                continue;
            };
            for rule in rules(group).iter().filter(|rule| covers(rule, traffic)) {
                if rule.groups.iter().any(|id| other.groups.contains(id)) {
                    return Passage::Open;
                }
                if rule.has_prefix_list {
                    least = Passage::Unknown;
                }
                ranges.extend(self.parsed(&rule.ranges));
            }
        }
        least.max(self.by_address(&IpNet::aggregate(&ranges), other))
    }

    fn by_address(self, allowed: &[IpNet], side: &Side) -> Passage {
        if allowed.is_empty() {
            return Passage::Closed;
        }
        if allowed.iter().any(|range| range.prefix_len() == 0) {
            return Passage::Open;
        }
        let is_anywhere = side.subnets.is_empty();
        let mut used = Vec::new();
        for (id, subnet) in &self.network.subnets {
            if is_anywhere || side.subnets.contains(id) {
                used.extend(self.parsed(&subnet.ranges));
            }
        }
        let is_allowed = |range: &IpNet| allowed.iter().any(|it| it.contains(range));
        if used.is_empty() {
            Passage::Unknown
        } else if used.iter().all(is_allowed) {
            Passage::Open
        } else if is_anywhere && used.iter().any(is_allowed) {
            Passage::Unknown
        } else {
            Passage::Closed
        }
    }

    /// Those of the pods' address family.
    fn parsed(self, ranges: &[String]) -> impl Iterator<Item = IpNet> {
        let all = ranges.iter().filter_map(|it| it.parse::<IpNet>().ok());
        all.filter(move |range| range.addr().is_ipv6() == self.is_ipv6)
    }
}

fn covers(rule: &Rule, traffic: Traffic) -> bool {
    let port = match (rule.protocol.as_str(), traffic) {
        ("-1", _) => return true,
        ("tcp" | "6", Traffic::Tcp(port)) | ("udp" | "17", Traffic::Udp(port)) => port,
        _ => return false,
    };
    rule.ports
        .is_none_or(|(first, last)| (first..=last).contains(&port))
}
