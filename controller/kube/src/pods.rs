//! Pods and their eviction.

use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, EvictParams, ListParams};

use crate::{Client, Result, bounded};

/// A pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Whether it belongs to its node: a DaemonSet's pod, or the mirror of a static one.
    pub is_of_node: bool,
    /// Whether it has succeeded or failed.
    pub has_ended: bool,
    /// When its grace period ends, in seconds since 1970, if it is being deleted.
    pub ends_at: Option<i64>,
}

/// The answer to an eviction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is going, or has gone.
    Granted,
    /// Not now, for this reason.
    Refused(String),
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let metadata = pod.metadata;
        let is_mirror = metadata.annotations.is_some_and(|all| all.contains_key("kubernetes.io/config.mirror"));
        let mut owners = metadata.owner_references.into_iter().flatten();
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            is_of_node: is_mirror || owners.any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet"),
            has_ended: matches!(pod.status.and_then(|status| status.phase).as_deref(), Some("Succeeded" | "Failed")),
            ends_at: metadata.deletion_timestamp.map(|time| time.0.as_second()),
        }
    }
}

impl Client {
    /// The pods on a node.
    pub async fn pods(&self, node: &str) -> Result<Vec<Pod>> {
        let request = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let found = bounded(Api::<core::Pod>::all(self.0.clone()).list(&request)).await?;
        Ok(found.items.into_iter().map(Into::into).collect())
    }

    /// Asks for a pod's eviction, which the server grants only within its disruption budgets.
    pub async fn evict(&self, pod: &Pod) -> Result<Eviction> {
        let pods = Api::<core::Pod>::namespaced(self.0.clone(), &pod.namespace);
        let Err(error) = bounded(pods.evict(&pod.name, &EvictParams::default())).await else {
            return Ok(Eviction::Granted);
        };
        match error.status {
            Some(404) => Ok(Eviction::Granted),
            // 500 is the answer for a pod that two budgets cover, and 409 for a budget that is being written.
            Some(409 | 429 | 500) => Ok(Eviction::Refused(error.message)),
            // A namespace that is being deleted takes no eviction, and ends its pods itself.
            Some(403) if error.message.contains("being terminated") => Ok(Eviction::Refused(error.message)),
            _ => Err(error),
        }
    }
}
