//! `raw.karpenter`: fields under Karpenter's own names, each of which has one object that it belongs to.

use Target::{AutoNodeClass, ClassMetadata, Ec2NodeClass, NodePool, NodeTemplate, PoolMetadata};
use serde_json::{Map, Value, json};

use super::{
    definitions::{
        ANY_TEXT, CONNECTION_TRACKING, COUNT, CPU_OPTIONS, DISRUPTION, DURATION, DURATION_OR_NEVER,
        IMAGES, INTERFACES, LIMITS, METADATA, NAME, PLACEMENT, REQUIREMENTS, RESERVATIONS,
        SECURITY_GROUPS, SUBNETS, TAINTS, WEIGHT,
    },
    shape::{
        Flaws,
        Shape::{self, Flag, Unknown},
    },
};
use crate::{diagnostics::suggest, export::Findings, fleet::Group, json::merge};

/// Where a field goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Ec2NodeClass,
    AutoNodeClass,
    /// A NodePool's `spec`.
    NodePool,
    /// Its `spec.template.spec`.
    NodeTemplate,
    /// The `metadata` of either class.
    ClassMetadata,
    PoolMetadata,
}

const CLASSES: &[Target] = &[Ec2NodeClass, AutoNodeClass];
/// Of two fields for the same `metadata`, the later wins.
const FIELDS: [(&str, &[Target], Shape); 31] = [
    ("subnetSelectorTerms", CLASSES, SUBNETS),
    ("securityGroupSelectorTerms", CLASSES, SECURITY_GROUPS),
    ("capacityReservationSelectorTerms", CLASSES, RESERVATIONS),
    ("placementGroupSelector", CLASSES, PLACEMENT),
    ("role", CLASSES, NAME),
    ("amiSelectorTerms", &[Ec2NodeClass], IMAGES),
    ("associatePublicIPAddress", &[Ec2NodeClass], Flag),
    ("connectionTracking", &[Ec2NodeClass], CONNECTION_TRACKING),
    ("cpuOptions", &[Ec2NodeClass], CPU_OPTIONS),
    ("detailedMonitoring", &[Ec2NodeClass], Flag),
    ("ipPrefixCount", &[Ec2NodeClass], COUNT),
    ("networkInterfaces", &[Ec2NodeClass], INTERFACES),
    ("advancedCompute", &[AutoNodeClass], Unknown),
    ("advancedNetworking", &[AutoNodeClass], Unknown),
    ("advancedSecurity", &[AutoNodeClass], Unknown),
    ("networkPolicy", &[AutoNodeClass], ANY_TEXT),
    (
        "podSecurityGroupSelectorTerms",
        &[AutoNodeClass],
        SECURITY_GROUPS,
    ),
    ("podSubnetSelectorTerms", &[AutoNodeClass], SUBNETS),
    ("snatPolicy", &[AutoNodeClass], ANY_TEXT),
    ("disruption", &[NodePool], DISRUPTION),
    ("limits", &[NodePool], LIMITS),
    ("replicas", &[NodePool], COUNT),
    ("weight", &[NodePool], WEIGHT),
    ("requirements", &[NodeTemplate], REQUIREMENTS),
    ("startupTaints", &[NodeTemplate], TAINTS),
    ("expireAfter", &[NodeTemplate], DURATION_OR_NEVER),
    ("terminationGracePeriod", &[NodeTemplate], DURATION),
    ("context", &[Ec2NodeClass], ANY_TEXT),
    ("metadata", &[ClassMetadata, PoolMetadata], METADATA),
    ("classMetadata", &[ClassMetadata], METADATA),
    ("poolMetadata", &[PoolMetadata], METADATA),
];

/// Karpenter's fields that the fleet file has a key for.
const OURS: [(&str, &str); 10] = [
    (
        "userData",
        "`[[node.scripts]]`; the user data holds the gate",
    ),
    ("amiFamily", "`os`"),
    ("blockDeviceMappings", "`root_volume` and `volumes`"),
    ("instanceProfile", "`instance_profile`"),
    ("instanceStorePolicy", "`[node.disks]`"),
    ("kubelet", "`[node.kubelet]`"),
    ("labels", "the group's `labels`"),
    ("metadataOptions", "`metadata`"),
    ("tags", "the group's `tags`"),
    ("taints", "the group's `taints`"),
];

#[derive(Default)]
pub struct Raw {
    /// The fields that are in order.
    fields: Vec<(&'static [Target], String, Value)>,
    /// Those of an unknown name, or of the wrong type.
    pub refused: Map<String, Value>,
}

impl Raw {
    /// For a NodePool whose class is `class`.
    pub fn read(group: &Group, class: Target, findings: &mut Findings) -> Self {
        let mut read = Self::default();
        let Some((raw, at)) = &group.compute.raw_karpenter else {
            return read;
        };
        for (key, value) in raw
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            let path = format!("raw.karpenter.{}", key.escape_debug());
            let ours = OURS
                .iter()
                .find(|(name, _)| name == key)
                .map(|(_, instead)| format!("use {instead}"));
            let Some((_, targets, shape)) = FIELDS.iter().find(|(name, ..)| name == key) else {
                read.refused.insert(key.clone(), value.clone());
                let what = format!("`{path}` is not a field that can be set here");
                let remedy = ours.unwrap_or_else(|| suggest(key, &FIELDS.map(|(name, ..)| name)));
                findings.error(*at, group, &what, &remedy);
                continue;
            };
            let mut flaws = Flaws::default();
            shape.check(value, &path, &mut flaws);
            for problem in &flaws.warnings {
                findings.warn_at(*at, group, &problem.what, &problem.remedy);
            }
            for problem in &flaws.errors {
                findings.error(*at, group, &problem.what, &problem.remedy);
            }
            if !flaws.errors.is_empty() {
                read.refused.insert(key.clone(), value.clone());
            } else if CLASSES.contains(&targets[0]) && !targets.contains(&class) {
                findings.cannot_carry(group, &path, "its node class has no such field");
            } else {
                read.fields.push((*targets, key.clone(), value.clone()));
            }
        }
        read
    }

    /// That of the object which `target` is of, with its name.
    pub fn metadata(&self, name: String, target: Target) -> Value {
        let given = self.of(target);
        let mut metadata = json!({ "name": name });
        for value in FIELDS.iter().filter_map(|(key, ..)| given.get(key)) {
            merge(&mut metadata, value);
        }
        metadata
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|(_, key, _)| key == field)
    }

    pub fn of(&self, target: Target) -> Value {
        let fields = self
            .fields
            .iter()
            .filter(|(targets, ..)| targets.contains(&target));
        fields
            .map(|(_, key, value)| (key.clone(), value.clone()))
            .collect::<Map<_, _>>()
            .into()
    }
}
