//! Nodes, pods, disruption budgets, and the caller's rights to them.

use std::collections::BTreeMap;

use nodeprep_manifest::{
    proof::{ANNOTATION, Record},
    string_enum, update,
};
use serde::{Deserialize, Serialize};

/// On a node that nodeprep is draining. Its value says whether someone had cordoned the node before.
pub const DRAINING: &str = "nodeprep/draining";

/// A node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// The EC2 instance that its provider id names.
    pub instance: Option<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// The keys of its taints.
    pub taints: Vec<String>,
    /// kubelet's version, such as `v1.33.0-eks-802817d`.
    pub kubelet: String,
    /// Whether it is cordoned.
    pub is_cordoned: bool,
    /// Whether it is Ready.
    pub is_ready: bool,
    /// How many volumes are attached to it.
    pub volumes: usize,
    /// What kubelet says of its readiness.
    pub message: String,
}

impl Node {
    /// Its agent's last check, if it has written one that can be read.
    pub fn record(&self) -> Option<Record> {
        serde_json::from_str(self.annotations.get(ANNOTATION)?).ok()
    }

    /// The serial of the update that it runs, by that record.
    pub fn update(&self) -> Option<u64> {
        self.record()?.update
    }

    /// The blocked modules that it still has, by that record.
    pub fn exposed(&self) -> Vec<String> {
        self.record().map_or(Vec::new(), |record| record.exposed)
    }

    /// The serial of the last update that it was asked for.
    pub fn requested(&self) -> Option<u64> {
        self.annotations.get(update::REQUEST)?.parse().ok()
    }

    /// `ec2`, `auto`, `fargate` or `hybrid`.
    pub fn compute_type(&self) -> &str {
        let label = self.labels.get("eks.amazonaws.com/compute-type");
        label.map_or("ec2", String::as_str)
    }

    /// Whether nodeprep has cordoned it.
    pub fn is_draining(&self) -> bool {
        self.is_cordoned && self.annotations.contains_key(DRAINING)
    }
}

/// Karpenter's record of a node that it wants.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeClaim {
    pub name: String,
    /// Whether Karpenter finds that it no longer matches its pool or its class.
    pub is_drifted: bool,
    /// The EC2 instance, once one is launched.
    pub instance: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Why none was launched, if Karpenter has tried.
    pub launch_failure: Option<String>,
    /// Why Karpenter has begun to take it away, such as `Underutilized`.
    pub disruption: Option<String>,
}

string_enum! {
    /// What Karpenter and Auto Mode launch nodes from.
    DeclaredKind {
        NodePool = "NodePool",
        Ec2NodeClass = "EC2NodeClass",
        AutoNodeClass = "NodeClass",
    }
}

/// A NodePool or a node class, as the cluster has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    pub name: String,
    /// With the API server's defaults.
    pub spec: serde_json::Value,
    /// Whether its status is still that of an earlier `spec`.
    pub is_pending: bool,
    /// What its condition `Ready` says, if that is false. No node is launched from it then.
    pub not_ready: Option<String>,
    /// The images that a class's selectors have found.
    pub images: Vec<String>,
}

impl Declared {
    /// Whether it is a class that gives its instances the role `arn`, which the instance profiles `profiles` hold.
    pub fn gives_role(&self, arn: &str, profiles: &[String]) -> bool {
        let name = |key: &str| self.spec[key].as_str()?.rsplit('/').next();
        let has_role = name("role").is_some_and(|role| arn.ends_with(&format!("/{role}")));
        has_role
            || profiles
                .iter()
                .any(|it| name("instanceProfile") == Some(it))
    }
}

/// A pod.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What tells it from an earlier pod of its name.
    pub uid: String,
    /// Whether it belongs to its node: a DaemonSet's pod, or the mirror of a static one.
    pub is_of_node: bool,
    /// Whether it has succeeded or failed.
    pub has_ended: bool,
    /// When its grace period ends, in seconds since 1970, if it is being deleted.
    pub ends_at: Option<i64>,
}

/// A PodDisruptionBudget that needs some of its pods to stay.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// `namespace/name`.
    pub name: String,
    /// How many pods it lets go now.
    pub allowed: usize,
    /// The node of each of its Ready pods that a drain would evict.
    pub nodes: Vec<String>,
}

string_enum! {
    /// A verb on a resource of the core API, in every namespace.
    Right {
        ListNodes = "list nodes",
        PatchNodes = "patch nodes",
        ListPods = "list pods",
        Evict = "create pods/eviction",
    }
}

impl Right {
    /// All that a drain takes.
    pub const DRAIN: [Self; 4] = [
        Self::ListNodes,
        Self::PatchNodes,
        Self::ListPods,
        Self::Evict,
    ];
}
