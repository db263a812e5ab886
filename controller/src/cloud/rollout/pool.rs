//! One group's instances beside their nodes, at one moment.

use std::fmt;

use nodeprep_aws::{
    Aws,
    autoscaling::{Member, ScalingGroup},
    eks::NodeGroup,
};
use nodeprep_kube::Node;
use nodeprep_manifest::{
    Digest,
    kubelet::{GROUP_LABEL, MANIFEST_LABEL},
};

use crate::{
    Result,
    cloud::{
        GROUP_TAG,
        kubernetes::{Kubernetes, is_draining},
    },
};

/// The label by which EKS names a node's group.
pub const NODE_GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

/// Something that runs nodes, by its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unit {
    NodeGroup(String),
    ScalingGroup(String),
}

impl Unit {
    pub fn name(&self) -> &str {
        let (Self::NodeGroup(name) | Self::ScalingGroup(name)) = self;
        name
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::NodeGroup(_) => "node group",
            Self::ScalingGroup(_) => "Auto Scaling group",
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name())
    }
}

/// An instance, its node, or both.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub member: Option<Member>,
    pub node: Option<Node>,
}

impl Machine {
    pub fn instance(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.id.as_str()).or_else(|| self.node.as_ref()?.instance.as_deref())
    }

    /// Its instance's id, or else its node's name.
    pub fn id(&self) -> &str {
        let name = self.node.as_ref().map(|node| node.name.as_str());
        self.member.as_ref().map(|member| member.id.as_str()).or(name).unwrap_or_default()
    }

    pub fn is_ready(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_ready)
    }

    pub fn is_draining(&self) -> bool {
        self.node.as_ref().is_some_and(is_draining)
    }

    pub fn manifest(&self) -> Option<&str> {
        self.node.as_ref()?.labels.get(MANIFEST_LABEL).map(String::as_str)
    }

    /// Whether it is Ready, and with the label of `manifest` if one is given.
    pub fn proves(&self, manifest: Option<Digest>) -> bool {
        self.is_ready() && manifest.is_none_or(|digest| self.manifest() == Some(&digest.short()))
    }

    /// One line of the live view.
    pub fn row(&self) -> String {
        let state = match (&self.node, &self.member) {
            _ if self.is_draining() => "draining",
            (Some(node), _) if node.is_ready => "Ready",
            (Some(_), _) => "not Ready",
            (None, Some(member)) if member.is_in_service => "running",
            (None, _) => "launching",
        };
        let zone = self.member.as_ref().map_or("", |member| &member.zone);
        format!("{}  {zone}  {state:9}  {}", self.id(), self.manifest().unwrap_or_default())
    }
}

/// A group as AWS and Kubernetes show it.
#[derive(Debug, Clone, Default)]
pub struct Pool {
    pub node_group: Option<NodeGroup>,
    /// Ours, or those that EKS made.
    pub scaling_groups: Vec<ScalingGroup>,
    pub machines: Vec<Machine>,
    /// Whether Kubernetes was asked, so that an instance without a node has not joined.
    pub is_seen: bool,
}

impl Pool {
    /// `None` if there is no such group.
    pub async fn observe(aws: &Aws, cluster: &str, api: Option<&Kubernetes<'_>>, unit: &Unit) -> Result<Option<Self>> {
        let mut pool = Self { is_seen: api.is_some(), ..Self::default() };
        let selector = match unit {
            Unit::NodeGroup(name) => {
                let Some(group) = aws.node_group(cluster, name).await? else { return Ok(None) };
                for name in &group.scaling_groups {
                    pool.scaling_groups.extend(aws.scaling_group(name).await?);
                }
                pool.node_group = Some(group);
                format!("{NODE_GROUP_LABEL}={name}")
            }
            Unit::ScalingGroup(name) => {
                let Some(group) = aws.scaling_group(name).await? else { return Ok(None) };
                let selector = format!("{GROUP_LABEL}={}", group.tags.get(GROUP_TAG).map_or("", String::as_str));
                pool.scaling_groups.push(group);
                selector
            }
        };
        let mut nodes = match api {
            Some(api) => api.nodes(&selector).await?,
            None => Vec::new(),
        };
        // Until the cloud controller has given a node its provider id, only its name says which instance it is.
        if nodes.iter().any(|node| node.instance.is_none()) {
            for group in &pool.scaling_groups {
                let instances = aws.instances("aws:autoscaling:groupName", &group.name).await?;
                for node in nodes.iter_mut().filter(|node| node.instance.is_none()) {
                    let found = instances.iter().find(|found| [&found.private_name, &found.id].contains(&&node.name));
                    node.instance = found.map(|found| found.id.clone());
                }
            }
        }
        Ok(Some(pool.joined(nodes)))
    }

    /// A node outlives its instance for a while, and then belongs to no machine.
    fn joined(mut self, mut nodes: Vec<Node>) -> Self {
        for member in self.scaling_groups.iter().flat_map(|group| &group.members) {
            let place = nodes.iter().position(|node| node.instance.as_ref() == Some(&member.id));
            self.machines.push(Machine { member: Some(member.clone()), node: place.map(|place| nodes.remove(place)) });
        }
        nodes.retain(|node| self.node_group.is_some() && (node.instance.is_none() || self.scaling_groups.is_empty()));
        self.machines.extend(nodes.into_iter().map(|node| Machine { member: None, node: Some(node) }));
        self
    }

    pub fn desired(&self) -> usize {
        let own = self.scaling_groups.first().map(|group| group.size.desired);
        self.node_group.as_ref().map(|group| group.spec.size.desired).or(own).unwrap_or(0).try_into().unwrap_or(0)
    }

    pub fn count(&self, holds: impl Fn(&Machine) -> bool) -> usize {
        self.machines.iter().filter(|machine| holds(machine)).count()
    }

    /// The nodes that are not simply Ready come first.
    pub fn rows(&self) -> Vec<String> {
        let mut machines: Vec<&Machine> = self.machines.iter().collect();
        machines.sort_by_key(|machine| machine.is_ready() && !machine.is_draining());
        machines.into_iter().map(Machine::row).collect()
    }

    /// Why instances are missing, if some are and the latest launch failed. It only explains, so it never fails.
    pub async fn launch_failure(&self, aws: &Aws) -> Option<String> {
        let is_short =
            |group: &&ScalingGroup| usize::try_from(group.size.desired).is_ok_and(|all| group.members.len() < all);
        aws.scaling_failure(&self.scaling_groups.iter().find(is_short)?.name).await.ok()?
    }
}
