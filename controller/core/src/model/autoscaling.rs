//! Auto Scaling groups.

use serde::{Deserialize, Serialize};

use super::{Size, Tags, TemplateRef};

/// What a group launches, and where.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Launches {
    /// The template.
    pub template: TemplateRef,
    /// The instance types, in order of preference. Empty if the template names the only one.
    pub instance_types: Vec<String>,
    /// Whether those are bought as Spot.
    pub spot: bool,
    /// The subnets, sorted.
    pub subnets: Vec<String>,
}

/// An Auto Scaling group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScalingGroup {
    /// Its name.
    pub name: String,
    /// What it launches.
    pub launches: Launches,
    /// Its size.
    pub size: Size,
    /// Its tags.
    pub tags: Tags,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// Its instances that are starting or in service, by id.
    pub members: Vec<Member>,
    /// How many more are being terminated.
    pub terminating: usize,
    /// Whether it evens its zones out by itself, which ends nodes undrained.
    pub rebalances: bool,
}

/// An instance of a group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Member {
    /// Its id.
    pub id: String,
    /// Its type.
    pub instance_type: String,
    /// Its availability zone.
    pub zone: String,
    /// The template version that it was launched from.
    pub template: TemplateRef,
    /// Whether it is in service; else it is starting.
    pub is_in_service: bool,
}
