//! One group's resources on AWS, and which of its template's versions are in use.

use nodeprep_aws::{
    TemplateRef,
    autoscaling::ScalingGroup,
    ec2::{PlacementGroup, Template, Version},
    eks::NodeGroup,
};

use super::{CANARY_TAG, journal::Journal, rollout::pool::Unit};

/// One group's resources.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owned {
    pub template: Option<Template>,
    pub versions: Vec<Version>,
    /// More than one only during a replacement.
    pub node_groups: Vec<NodeGroup>,
    pub scaling_group: Option<ScalingGroup>,
    pub placement_groups: Vec<PlacementGroup>,
    pub canary: Remains,
}

/// What there is of a group's canary: nothing, unless an apply is under way or was cut off.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Remains {
    pub template: Option<Template>,
    pub node_groups: Vec<NodeGroup>,
    pub scaling_group: Option<ScalingGroup>,
    pub placement_groups: Vec<PlacementGroup>,
}

fn units(node_groups: &[NodeGroup], scaling_group: Option<&ScalingGroup>) -> Vec<Unit> {
    let managed = node_groups.iter().map(|group| Unit::NodeGroup(group.spec.name.clone()));
    managed.chain(scaling_group.map(|group| Unit::ScalingGroup(group.name.clone()))).collect()
}

impl Remains {
    fn sums(&self) -> impl Iterator<Item = &String> {
        let tags = (self.template.iter().map(|found| &found.tags))
            .chain(self.node_groups.iter().map(|found| &found.spec.tags))
            .chain(self.scaling_group.iter().map(|found| &found.tags))
            .chain(self.placement_groups.iter().map(|found| &found.tags));
        tags.filter_map(|tags| tags.get(CANARY_TAG))
    }

    pub fn is_empty(&self) -> bool {
        self.sums().next().is_none()
    }

    /// Whether all of it belongs to the canary that has this sum.
    pub fn is_of(&self, sum: &str) -> bool {
        self.sums().all(|found| found == sum)
    }

    pub fn units(&self) -> Vec<Unit> {
        units(&self.node_groups, self.scaling_group.as_ref())
    }
}

impl Owned {
    /// What runs its nodes.
    pub fn units(&self) -> Vec<Unit> {
        units(&self.node_groups, self.scaling_group.as_ref())
    }

    /// The roll that has not ended well yet, if there is one.
    pub fn journal(&self) -> Option<Journal> {
        Journal::read(&self.template.as_ref()?.tags)
    }

    /// Without what AWS and the autoscaler move by themselves.
    pub fn steady(&self) -> Self {
        let mut steady = self.clone();
        for group in &mut steady.node_groups {
            group.spec.size.desired = 0;
            group.issues.clear();
        }
        if let Some(group) = &mut steady.scaling_group {
            group.size.desired = 0;
            group.members.clear();
        }
        steady.canary = Remains { template: steady.canary.template, ..Remains::default() };
        steady
    }

    /// The version that a reference means, if it is to our template.
    pub fn version(&self, reference: &TemplateRef) -> Option<&Version> {
        let template = self.template.as_ref().filter(|template| template.id == reference.id)?;
        match reference.version.as_str() {
            "$Latest" => self.versions.last(),
            "$Default" | "" => self.numbered(template.default),
            number => self.numbered(number.parse().ok()?),
        }
    }

    pub fn numbered(&self, number: i64) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }

    /// The versions that groups launch from; without any, the default.
    pub fn in_use(&self) -> Vec<&Version> {
        let references = self
            .node_groups
            .iter()
            .filter_map(|group| group.template.as_ref())
            .chain(self.scaling_group.iter().map(|group| &group.launches.template));
        let used: Vec<&Version> = references.filter_map(|reference| self.version(reference)).collect();
        if used.is_empty() {
            self.template.iter().filter_map(|template| self.numbered(template.default)).collect()
        } else {
            used
        }
    }

    /// Those, and then the latest.
    pub fn current_versions(&self) -> impl Iterator<Item = &Version> {
        self.in_use().into_iter().chain(self.versions.last())
    }

    /// The template is made first and deleted last, so its versions tell whether a profile may exist.
    pub fn names_profile(&self, name: &str) -> bool {
        self.versions.iter().any(|version| version.data["IamInstanceProfile"]["Name"] == name)
    }

    pub fn had_profile(&self) -> bool {
        self.versions.iter().any(|version| version.data["IamInstanceProfile"].is_object())
    }
}
