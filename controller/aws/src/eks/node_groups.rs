//! Managed node groups.

use aws_sdk_eks::types::{
    self as sdk, LaunchTemplateSpecification, NodegroupScalingConfig, NodegroupUpdateConfig, NodegroupUpdateStrategies,
    UpdateLabelsPayload, UpdateTaintsPayload,
};

use super::{reason, update_id};
use crate::{Aws, Bounds, Result, Size, Tags, TemplateRef, call::found, some, word};

/// A taint, with its effect in EKS's spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    /// Its key.
    pub key: String,
    /// Its value, which may be empty.
    pub value: String,
    /// `NO_SCHEDULE`, `PREFER_NO_SCHEDULE` or `NO_EXECUTE`.
    pub effect: String,
}

/// How EKS replaces nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pace {
    /// How many at a time; 0 if someone set a percentage.
    pub max_unavailable: i32,
    /// Whether it ends an old node before it starts a new one.
    pub without_surge: bool,
}

/// An EKS image.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Release {
    /// The Kubernetes minor version.
    pub version: String,
    /// The image's release, such as `1.33.0-20260101`. A new group that is given none gets the newest.
    pub release: String,
}

/// What a node group is asked to be. Lists are sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeGroupSpec {
    /// Its name.
    pub name: String,
    /// The AMI type and release, unless its template names an image.
    pub image: Option<(String, Release)>,
    /// `ON_DEMAND`, `SPOT` or `CAPACITY_BLOCK`.
    pub capacity: String,
    /// Empty if its template names the type.
    pub instance_types: Vec<String>,
    /// Its subnets.
    pub subnets: Vec<String>,
    /// Its nodes' role.
    pub role: String,
    /// Its size.
    pub size: Size,
    /// Its labels.
    pub labels: Tags,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// How its nodes are replaced.
    pub pace: Pace,
    /// Its own tags.
    pub tags: Tags,
}

/// A node group as EKS has it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeGroup {
    /// What it was asked to be.
    pub spec: NodeGroupSpec,
    /// Its ARN.
    pub arn: String,
    /// `ACTIVE`, `DEGRADED` and so on.
    pub status: String,
    /// Its custom launch template.
    pub template: Option<TemplateRef>,
    /// The Auto Scaling groups that EKS made for it.
    pub scaling_groups: Vec<String>,
    /// Its health issues, each starting with its code.
    pub issues: Vec<String>,
}

/// What changes without replacing a node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ConfigChange {
    /// New bounds.
    pub bounds: Option<Bounds>,
    /// Labels to add or change.
    pub set_labels: Tags,
    /// Labels to remove.
    pub remove_labels: Vec<String>,
    /// Taints to add or change.
    pub set_taints: Vec<Taint>,
    /// Taints to remove.
    pub remove_taints: Vec<Taint>,
    /// A new pace.
    pub pace: Option<Pace>,
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

impl From<sdk::Nodegroup> for NodeGroup {
    fn from(group: sdk::Nodegroup) -> Self {
        let release = Release { version: word(group.version), release: word(group.release_version) };
        let size = group.scaling_config.map(|size| Size {
            min: size.min_size.unwrap_or(0),
            max: size.max_size.unwrap_or(0),
            desired: size.desired_size.unwrap_or(0),
        });
        let pace = group.update_config.map_or(Pace { max_unavailable: 1, without_surge: false }, |pace| Pace {
            max_unavailable: pace.max_unavailable.unwrap_or(0),
            without_surge: pace.update_strategy == Some(NodegroupUpdateStrategies::Minimal),
        });
        let taints = group.taints.into_iter().flatten().map(|taint| Taint {
            key: word(taint.key),
            value: word(taint.value),
            effect: word(taint.effect),
        });
        let scaling_groups = group.resources.and_then(|resources| resources.auto_scaling_groups).into_iter().flatten();
        let issues = group.health.and_then(|health| health.issues).into_iter().flatten();
        Self {
            spec: NodeGroupSpec {
                name: word(group.nodegroup_name),
                image: group
                    .ami_type
                    .filter(|kind| *kind != sdk::AmiTypes::Custom)
                    .map(|kind| (kind.as_str().into(), release)),
                capacity: word(group.capacity_type.or(Some(sdk::CapacityTypes::OnDemand))),
                instance_types: sorted(group.instance_types.into_iter().flatten()),
                subnets: sorted(group.subnets.into_iter().flatten()),
                role: word(group.node_role),
                size: size.unwrap_or_default(),
                labels: group.labels.into_iter().flatten().collect(),
                taints: sorted(taints),
                pace,
                tags: group.tags.into_iter().flatten().collect(),
            },
            arn: word(group.nodegroup_arn),
            status: word(group.status),
            template: group
                .launch_template
                .map(|template| TemplateRef { id: word(template.id), version: word(template.version) }),
            scaling_groups: sorted(scaling_groups.filter_map(|group| group.name)),
            issues: sorted(issues.map(|issue| reason(issue.code, issue.message, issue.resource_ids))),
        }
    }
}

fn taint_list(taints: &[Taint]) -> Option<Vec<sdk::Taint>> {
    let value = |taint: &Taint| Some(taint.value.clone()).filter(|value| !value.is_empty());
    some(taints.iter().map(|taint| {
        sdk::Taint::builder().key(&taint.key).set_value(value(taint)).effect(taint.effect.as_str().into()).build()
    }))
}

fn update_config(pace: Pace) -> NodegroupUpdateConfig {
    let strategy =
        if pace.without_surge { NodegroupUpdateStrategies::Minimal } else { NodegroupUpdateStrategies::Default };
    NodegroupUpdateConfig::builder().max_unavailable(pace.max_unavailable).update_strategy(strategy).build()
}

fn specification(template: &TemplateRef) -> LaunchTemplateSpecification {
    LaunchTemplateSpecification::builder().id(&template.id).version(&template.version).build()
}

impl Aws {
    /// The names of a cluster's node groups.
    pub async fn node_group_names(&self, cluster: &str) -> Result<Vec<String>> {
        pages!(self, "eks:ListNodegroups", cluster, self.eks.list_nodegroups().cluster_name(cluster), nodegroups)
    }

    /// The node group, if there is one.
    pub async fn node_group(&self, cluster: &str, name: &str) -> Result<Option<NodeGroup>> {
        let output = found(call!(
            self,
            "eks:DescribeNodegroup",
            name,
            self.eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(name)
        ))?;
        Ok(output.and_then(|output| output.nodegroup).map(Into::into))
    }

    /// Starts to create a node group.
    pub async fn create_node_group(&self, cluster: &str, spec: &NodeGroupSpec, template: &TemplateRef) -> Result<()> {
        let size = NodegroupScalingConfig::builder()
            .min_size(spec.size.min)
            .max_size(spec.size.max)
            .desired_size(spec.size.desired);
        let request = self
            .eks
            .create_nodegroup()
            .cluster_name(cluster)
            .nodegroup_name(&spec.name)
            .launch_template(specification(template))
            .set_ami_type(spec.image.as_ref().map(|(kind, _)| kind.as_str().into()))
            .set_release_version(
                spec.image.as_ref().map(|(_, image)| image.release.clone()).filter(|name| !name.is_empty()),
            )
            .capacity_type(spec.capacity.as_str().into())
            .set_instance_types(some(spec.instance_types.clone()))
            .set_subnets(some(spec.subnets.clone()))
            .node_role(&spec.role)
            .scaling_config(size.build())
            .set_labels(some(spec.labels.clone()))
            .set_taints(taint_list(&spec.taints))
            .update_config(update_config(spec.pace))
            .set_tags(some(spec.tags.clone()));
        call!(self, "eks:CreateNodegroup", &spec.name, request).map(drop)
    }

    /// Starts a change in place, and returns the update's id. `desired` goes with new bounds.
    pub async fn configure_node_group(
        &self,
        cluster: &str,
        name: &str,
        change: &ConfigChange,
        desired: Option<i32>,
    ) -> Result<String> {
        let size = change.bounds.map(|bounds| {
            NodegroupScalingConfig::builder()
                .min_size(bounds.min)
                .max_size(bounds.max)
                .set_desired_size(desired)
                .build()
        });
        let labels = UpdateLabelsPayload::builder()
            .set_add_or_update_labels(some(change.set_labels.clone()))
            .set_remove_labels(some(change.remove_labels.clone()));
        let taints = UpdateTaintsPayload::builder()
            .set_add_or_update_taints(taint_list(&change.set_taints))
            .set_remove_taints(taint_list(&change.remove_taints));
        let request = self
            .eks
            .update_nodegroup_config()
            .cluster_name(cluster)
            .nodegroup_name(name)
            .set_scaling_config(size)
            .set_labels((labels != Default::default()).then(|| labels.build()))
            .set_taints((taints != Default::default()).then(|| taints.build()))
            .set_update_config(change.pace.map(update_config));
        Ok(update_id(call!(self, "eks:UpdateNodegroupConfig", name, request)?.update))
    }

    /// Starts to replace the nodes, and returns the update's id. Without `image`, EKS would take its newest.
    pub async fn roll_node_group(
        &self,
        cluster: &str,
        name: &str,
        template: &TemplateRef,
        image: Option<&Release>,
    ) -> Result<String> {
        let request = self
            .eks
            .update_nodegroup_version()
            .cluster_name(cluster)
            .nodegroup_name(name)
            .launch_template(specification(template));
        let request = request
            .set_version(image.map(|image| image.version.clone()))
            .set_release_version(image.map(|image| image.release.clone()));
        Ok(update_id(call!(self, "eks:UpdateNodegroupVersion", name, request)?.update))
    }

    /// Starts to delete a node group.
    pub async fn delete_node_group(&self, cluster: &str, name: &str) -> Result<()> {
        found(call!(
            self,
            "eks:DeleteNodegroup",
            name,
            self.eks.delete_nodegroup().cluster_name(cluster).nodegroup_name(name)
        ))
        .map(drop)
    }

    /// Removes some tags of a node group, and then sets others.
    pub async fn tag_node_group(&self, arn: &str, set: &Tags, remove: &Tags) -> Result<()> {
        if let Some(keys) = some(remove.keys().cloned()) {
            call!(
                self,
                "eks:UntagResource",
                arn,
                self.eks.untag_resource().resource_arn(arn).set_tag_keys(Some(keys))
            )?;
        }
        if let Some(tags) = some(set.clone()) {
            call!(self, "eks:TagResource", arn, self.eks.tag_resource().resource_arn(arn).set_tags(Some(tags)))?;
        }
        Ok(())
    }
}
