//! The cluster's machines, and the part of the VPC that decides whether they reach each other.

use std::collections::BTreeMap;

use nodeprep_manifest::kubelet::GROUP_LABEL;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::model::{
    ec2::{Instance, Memo, SecurityGroup, Subnet},
    eks::NodeGroupSpec,
    host::Host,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The running machines, without the canaries.
    pub hosts: Vec<Host>,
    pub idle: Vec<IdleGroup>,
    /// All of the VPC's that this account is shown.
    pub security_groups: Found<SecurityGroup>,
    pub subnets: Found<Subnet>,
    /// Each group of a plan asks for these, and a cluster may have thousands of machines.
    #[serde(skip)]
    pub batches: Memo<Vec<Batch>>,
}

/// Machines that differ in nothing that their reach depends on.
#[derive(Debug, Clone)]
pub struct Batch {
    pub first: Host,
    pub count: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BatchKey<'a> {
    launcher: String,
    group_tag: Option<&'a str>,
    group_label: Option<&'a String>,
    compute_type: Option<&'a str>,
    taints: Option<&'a Vec<String>>,
    subnet: Option<&'a String>,
    security_groups: Option<&'a Vec<String>>,
}

impl<'a> BatchKey<'a> {
    fn of(host: &'a Host) -> Self {
        let node = host.node.as_ref();
        let instance = host.instance.as_ref();
        Self {
            launcher: host.launcher(),
            group_tag: host.tag(GROUP_LABEL),
            group_label: node.and_then(|it| it.labels.get(GROUP_LABEL)),
            compute_type: node.map(|it| it.compute_type()),
            taints: node.map(|it| &it.taints),
            subnet: instance.map(|it| &it.subnet),
            security_groups: instance.map(|it| &it.security_groups),
        }
    }
}

/// Somebody else's node group that has no machine just now, and what its next would get.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdleGroup {
    pub spec: NodeGroupSpec,
    pub security_groups: Vec<String>,
    pub hop_limit: Option<i32>,
}

impl Network {
    pub fn batches(&self) -> &[Batch] {
        self.batches.get_or(|| {
            let mut all: BTreeMap<BatchKey, Batch> = BTreeMap::new();
            for host in &self.hosts {
                let batch = all.entry(BatchKey::of(host)).or_insert_with(|| Batch {
                    first: host.clone(),
                    count: 0,
                });
                batch.count += 1;
            }
            all.into_values().collect()
        })
    }

    pub fn has_ready_node_in(&self, subnet: &str) -> bool {
        self.ready_in(subnet).next().is_some()
    }

    /// Whether a Ready node does without a public address there.
    pub fn has_private_node_in(&self, subnet: &str) -> bool {
        self.ready_in(subnet).any(|it| !it.has_public_address)
    }

    fn ready_in(&self, subnet: &str) -> impl Iterator<Item = &Instance> {
        let is_ready = |host: &&Host| host.node.as_ref().is_some_and(|it| it.is_ready);
        let ready = self.hosts.iter().filter(is_ready);
        let instances = ready.filter_map(|host| host.instance.as_ref());
        instances.filter(move |instance| instance.subnet == subnet)
    }
}
