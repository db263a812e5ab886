//! What an export declares for one group, as plain values that can be compared.

use std::collections::BTreeMap;

use nodeprep_manifest::{Problem, string_enum};
use serde_json::{Value, json};

use super::{Findings, Format, Job};
use crate::{
    diagnostics::Diagnostics,
    fleet::{Fleet, Group},
    release::SignedUserData,
};

string_enum! {
    /// Each has its tool's own name. A group has at most one object of a kind.
    ObjectKind {
        Ec2NodeClass = "EC2NodeClass",
        AutoNodeClass = "NodeClass",
        NodePool = "NodePool",
        NodeGroup = "aws_eks_node_group",
        ScalingGroup = "aws_autoscaling_group",
        Template = "aws_launch_template",
        PlacementGroup = "aws_placement_group",
        Profile = "aws_iam_instance_profile",
        EksctlManaged = "managedNodeGroups",
        EksctlSelfManaged = "nodeGroups",
        MachinePool = "MachinePool",
        ManagedMachinePool = "AWSManagedMachinePool",
    }
}

impl ObjectKind {
    /// Whether the group's nodes end with it.
    pub fn has_nodes(self) -> bool {
        match self {
            Self::NodePool
            | Self::NodeGroup
            | Self::ScalingGroup
            | Self::EksctlManaged
            | Self::EksctlSelfManaged
            | Self::MachinePool
            | Self::ManagedMachinePool => true,
            Self::Ec2NodeClass
            | Self::AutoNodeClass
            | Self::Template
            | Self::PlacementGroup
            | Self::Profile => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Object {
    pub kind: ObjectKind,
    /// In the tool's own spelling.
    pub fields: Value,
}

impl Object {
    /// Of a Kubernetes resource, whose `metadata` reaches no node.
    pub fn of_resource(kind: ObjectKind, resource: &Value) -> Self {
        Self {
            kind,
            fields: json!({ "spec": resource["spec"] }),
        }
    }
}

/// The objects of the whole export for the group's `managed_by`. It reads no folder, and looks nothing up.
///
/// `release` is that of [`super::shipped`]'s group, which Auto Mode has none of. A key that the tool
/// cannot carry is left out, and one that it needs may be missing: only `export` refuses those.
pub fn objects(
    fleet: &Fleet,
    group: &Group,
    release: Option<SignedUserData>,
) -> Result<Vec<Object>, Problem> {
    let cannot = || {
        Problem::new(
            format!(
                "group `{}` cannot be exported to {}",
                group.name, group.managed_by
            ),
            format!("`nodeprep export {}` says why", group.managed_by),
        )
    };
    let format = Format::of(group.managed_by).ok_or_else(cannot)?;
    let mut releases = BTreeMap::new();
    if format.adapt.is_some() {
        releases.insert(group.name.clone(), release.ok_or_else(cannot)?);
    }
    let groups = [group];
    let job = Job::on_paper(fleet, &groups, releases);
    let mut unheard = Diagnostics::default();
    let mut findings = Findings::new(format.tool, &[], &mut unheard);
    let objects = (format.objects)(&job, group, &mut findings);
    if objects.is_empty() {
        return Err(cannot());
    }
    Ok(objects)
}
