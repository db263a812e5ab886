//! Nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::json;

use crate::{Client, Result, bounded};

/// kubectl's own page size.
const PAGE: u32 = 500;

/// A node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// The EC2 instance that its provider id names.
    pub instance: Option<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// Whether it is cordoned.
    pub is_cordoned: bool,
    /// Whether it is Ready.
    pub is_ready: bool,
    /// What kubelet says of its readiness.
    pub message: String,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap_or_default();
        Self {
            name: node.metadata.name.unwrap_or_default(),
            instance: spec
                .provider_id
                .and_then(|id| id.rsplit('/').next().map(Into::into))
                .filter(|id: &String| !id.is_empty()),
            labels: node.metadata.labels.unwrap_or_default(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            is_cordoned: spec.unschedulable == Some(true),
            is_ready: ready.status == "True",
            message: ready.message.unwrap_or_default(),
        }
    }
}

impl Client {
    fn node_api(&self) -> Api<core::Node> {
        Api::all(self.0.clone())
    }

    /// Whether the server answers, and lets the caller list nodes.
    pub async fn probe(&self) -> Result<()> {
        bounded(self.node_api().list(&ListParams::default().limit(1))).await.map(drop)
    }

    /// The nodes that a label selector matches.
    pub async fn nodes(&self, selector: &str) -> Result<Vec<Node>> {
        let (mut request, mut nodes) = (ListParams::default().labels(selector).limit(PAGE), Vec::new());
        loop {
            let page = bounded(self.node_api().list(&request)).await?;
            nodes.extend(page.items.into_iter().map(Node::from));
            request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if request.continue_token.is_none() {
                return Ok(nodes);
            }
        }
    }

    /// Cordons or uncordons a node, and in the same write sets or removes an annotation. The node may have gone.
    pub async fn cordon(&self, name: &str, is_cordoned: bool, annotation: (&str, Option<&str>)) -> Result<()> {
        let (key, value) = annotation;
        let patch = json!({ "metadata": { "annotations": { key: value } }, "spec": { "unschedulable": is_cordoned } });
        match bounded(self.node_api().patch(name, &PatchParams::default(), &Patch::Merge(patch))).await {
            Err(error) if error.status == Some(404) => Ok(()),
            result => result.map(drop),
        }
    }
}
