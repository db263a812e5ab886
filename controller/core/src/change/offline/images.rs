//! Stand-ins for a group's image. Like the real one, it moves only when the file says so.

use crate::{
    fleet::{Cluster, FOLLOWS_CLUSTER, Group},
    kubelet::minor,
    launch::{self, Hardware},
    model::eks::ImageRelease,
    processors::Processors,
};

/// The Kubernetes version or the release that a group was made with, whichever that was.
const FIRST: &str = "first";
const LATEST: &str = "latest";

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Image {
    /// The file's `ami`.
    Named(String),
    /// One that AWS publishes, which the template names.
    LookedUp(String, ImageRelease),
    /// One that EKS supplies, by its AMI type and release.
    FromEks(String, ImageRelease),
}

impl Image {
    /// The image of `group`, which had `earlier` so far.
    pub fn of(group: &Group, cluster: &Cluster, earlier: Option<&Self>) -> Self {
        if let Some(id) = &group.ami {
            return Self::Named(id.clone());
        }
        let types = group.compute.instance_types.iter();
        let machines: Vec<Processors> = types.map(|name| Processors::named(name)).collect();
        let hardware = Hardware::of(group, &machines).ok();
        // No image suits those types, and a plan says so.
        let ami_type = hardware.map_or("none".into(), Hardware::ami_type);
        let present = match earlier {
            Some(Self::LookedUp(had, release) | Self::FromEks(had, release))
                if *had == ami_type =>
            {
                Some(release)
            }
            _ => None,
        };
        let mut release = release(group, cluster, present);
        if let (Some(hardware), Some(dated)) = (hardware, launch::dated(group)) {
            release.version = hardware.kubernetes_of(dated, &release.version).into();
        }
        if launch::needs_own_image(group) {
            Self::LookedUp(ami_type, release)
        } else {
            Self::FromEks(ami_type, release)
        }
    }

    /// What the template has for its id.
    pub fn id(&self) -> Option<String> {
        match self {
            Self::Named(id) => Some(id.clone()),
            Self::LookedUp(ami_type, it) => {
                Some(format!("{ami_type}.{}.{}", it.version, it.release))
            }
            Self::FromEks(..) => None,
        }
    }

    /// What the node group has.
    pub fn of_node_group(&self) -> Option<(String, ImageRelease)> {
        match self {
            Self::FromEks(ami_type, release) => Some((ami_type.clone(), release.clone())),
            Self::Named(_) | Self::LookedUp(..) => None,
        }
    }

    /// Whether a lookup may show the two to be one image.
    pub fn may_be(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(one), Self::Named(other)) => one == other,
            (Self::Named(_), Self::LookedUp(..)) | (Self::LookedUp(..), Self::Named(_)) => true,
            (Self::LookedUp(one_type, one), Self::LookedUp(other_type, other))
            | (Self::FromEks(one_type, one), Self::FromEks(other_type, other)) => {
                one_type == other_type && may_be_same(one, other)
            }
            (Self::FromEks(..), _) | (_, Self::FromEks(..)) => false,
        }
    }
}

fn release(group: &Group, cluster: &Cluster, present: Option<&ImageRelease>) -> ImageRelease {
    let version = match (group.compute.kubernetes_version.as_deref(), present) {
        // `cluster.version` is only the file's word for it, but a change of it hints at an upgrade.
        (Some(FOLLOWS_CLUSTER), _) => format!("cluster-{}", cluster.version.unwrap_or(0)),
        (Some(version), _) => version.into(),
        (None, Some(present)) => present.version.clone(),
        (None, None) => FIRST.into(),
    };
    let release = match (&group.compute.release, present) {
        (Some(release), _) => release,
        (None, Some(present)) if present.version == version => &present.release,
        (None, Some(_)) => LATEST,
        (None, None) => FIRST,
    };
    ImageRelease {
        release: release.into(),
        version,
    }
}

fn is_dated(image: &ImageRelease) -> bool {
    image.release != FIRST && image.release != LATEST
}

fn may_be_same(one: &ImageRelease, other: &ImageRelease) -> bool {
    let versions = minor(&one.version).zip(minor(&other.version));
    let has_other_version = versions.is_some_and(|(one, other)| one != other);
    let has_other_release = is_dated(one) && is_dated(other) && one.release != other.release;
    !has_other_version && !has_other_release
}
