//! What `plan` prints and `apply` carries out: one list, so that the two cannot disagree.

use std::collections::BTreeMap;

use nodeprep_aws::{
    Bounds, Size, Tags, TemplateRef,
    autoscaling::Launches,
    ec2::PlacementGroup,
    eks::{AccessEntry, AutoMode, ConfigChange, NodeGroupSpec},
    iam::Profile,
};
use nodeprep_manifest::{Digest, Problem, envelope::Envelope, store::Address, words};
use serde::Serialize;
use serde_json::Value;

use super::{
    rollout::{canary::Trial, pool::Unit, roll::Roll},
    store::Item,
};
use crate::release::Draft;

/// The way from what AWS has to what the fleet file asks.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// What is worth knowing, but changes nothing.
    pub notes: Vec<Note>,
    /// What keeps the plan from being carried out.
    pub problems: Vec<Problem>,
    /// For each group whose template exists, the version that it is to use.
    pub targets: BTreeMap<String, Target>,
    /// Everything that the groups' user data refers to.
    pub stored: BTreeMap<Address, Item>,
}

/// A template version, and the newest one that the template is known to have.
#[derive(Debug, Clone)]
pub struct Target {
    pub template: TemplateRef,
    pub latest: i64,
}

words! {
    /// What happens to a resource.
    Verb {
        Create = "create",
        Change = "change",
        Replace = "replace",
        Delete = "delete",
        Wait = "wait",
        Prove = "prove",
    }
}

/// One resource's change, as people read it and as it is made.
#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub group: Option<String>,
    pub action: Verb,
    pub resource: &'static str,
    pub name: String,
    pub details: Vec<String>,
    /// Whether it undoes something that was done outside nodeprep.
    pub drift: bool,
    /// How many of the last `details` say how nodes are replaced, and not what differs.
    #[serde(skip)]
    pub method: usize,
    #[serde(skip)]
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Note {
    pub group: Option<String>,
    pub message: String,
}

/// One write, with the wait that follows it. Those that use a template use their group's [`Target`], or
/// in a change that proves something, the canary's.
#[derive(Debug, Clone)]
pub enum Op {
    Upload(Address, Item),
    SetAutoMode(AutoMode),
    CreatePlacementGroup(PlacementGroup),
    NewVersion(Box<NewVersion>),
    SetDefaultVersion,
    TagEc2(String, Retag),
    CreateProfile(String, Tags),
    SetRole {
        profile: String,
        old: Option<String>,
        new: String,
    },
    CreateAccessEntry(AccessEntry),
    CreateNodeGroup(Box<NodeGroupSpec>),
    TagNodeGroup(String, Retag),
    ConfigureNodeGroup(String, ConfigChange),
    /// Soaks and judges the canary that the ops before it have started.
    Judge(Box<Trial>),
    RemoveCanary,
    BeginRoll(Box<Roll>),
    Roll(Box<Roll>),
    /// Drops the journal of a roll whose group is being replaced.
    ForgetRoll,
    /// Puts these tags on the Auto Scaling groups that EKS made for a node group.
    TagForAutoscaler(String, Tags),
    CreateScalingGroup {
        name: String,
        launches: Launches,
        size: Size,
        tags: Tags,
    },
    UpdateScalingGroup {
        name: String,
        launches: Launches,
        bounds: Bounds,
    },
    TagScalingGroup(String, Retag),
    AwaitCluster,
    /// Waits until EKS says that a new node group's nodes have joined.
    AwaitActive(String),
    /// Waits for a new Auto Scaling group's nodes, each with this manifest.
    AwaitNodes(String, Digest),
    /// Waits for the nodes of a group that takes another's place.
    AwaitSuccessor(Unit),
    AwaitNodeGroup(String),
    /// Waits for a node group that is being made, and deletes it if the agent fails on one of its nodes.
    AwaitCreation(String),
    AwaitGone(Unit),
    /// Drains a group's nodes, this many at a time.
    Drain(Unit, usize),
    Delete(Unit),
    DeleteAccessEntry(String),
    DeleteProfile(Profile),
    DeletePlacementGroup(String),
    DeleteTemplate(String),
}

/// A template version to make, with its template if the group has no [`Target`] yet.
#[derive(Debug, Clone)]
pub struct NewVersion {
    pub template_name: String,
    pub template_tags: Tags,
    /// Its data, still without user data.
    pub data: Value,
    /// What kind of image was looked up for it, if one was.
    pub image_family: Option<String>,
    /// The version that serves until this one does.
    pub follows: Option<i64>,
    pub draft: Draft,
    /// A valid envelope that exists already.
    pub envelope: Option<Envelope>,
}

/// A change of tags.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Retag {
    pub set: Tags,
    pub remove: Tags,
}

impl Retag {
    /// Other tools tag our resources too, so a tag that is not wanted goes only if it `was_ours`.
    pub fn between(actual: &Tags, wanted: &Tags, was_ours: impl Fn(&str, &str) -> bool) -> Self {
        let set = wanted.iter().filter(|(key, value)| actual.get(*key) != Some(value));
        let remove = actual.iter().filter(|(key, value)| !wanted.contains_key(*key) && was_ours(key, value));
        let owned = |(key, value): (&String, &String)| (key.clone(), value.clone());
        Self { set: set.map(owned).collect(), remove: remove.map(owned).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.remove.is_empty()
    }

    /// The words for it, given what was there.
    pub fn describe(&self, noun: &str, actual: &Tags) -> Vec<String> {
        let set = self.set.iter().map(|(key, value)| match actual.get(key) {
            Some(old) => format!("{noun} {key}: {old:?} -> {value:?}"),
            None => format!("{noun} {key} = {value:?} added"),
        });
        set.chain(self.remove.keys().map(|key| format!("{noun} {key} removed"))).collect()
    }
}

impl Change {
    pub fn new(action: Verb, resource: &'static str, name: impl Into<String>) -> Self {
        Self {
            group: None,
            action,
            resource,
            name: name.into(),
            details: Vec::new(),
            drift: false,
            method: 0,
            ops: Vec::new(),
        }
    }

    #[must_use]
    pub fn say(mut self, detail: impl Into<String>) -> Self {
        self.details.push(detail.into());
        self
    }

    #[must_use]
    pub fn op(mut self, op: Op) -> Self {
        self.ops.push(op);
        self
    }

    /// What differs.
    pub fn differences(&self) -> &[String] {
        &self.details[..self.details.len() - self.method]
    }

    /// Adds a detail of how nodes are replaced. No other may follow it.
    pub fn by(&mut self, method: impl Into<String>) {
        self.details.push(method.into());
        self.method += 1;
    }

    /// Adds a change of tags, unless it is empty.
    pub fn retag(&mut self, actual: &Tags, retag: Retag, op: impl FnOnce(Retag) -> Op) {
        if !retag.is_empty() {
            self.details.extend(retag.describe("tag", actual));
            self.ops.push(op(retag));
        }
    }
}

impl Plan {
    /// Adds a change, unless it does nothing.
    pub fn add(&mut self, group: Option<&str>, change: Change) {
        self.changes.extend((!change.ops.is_empty()).then(|| Change { group: group.map(Into::into), ..change }));
    }

    pub fn note(&mut self, group: Option<&str>, message: impl Into<String>) {
        self.notes.push(Note { group: group.map(Into::into), message: message.into() });
    }

    /// Whether AWS is in the middle of something, so that what follows is not known yet.
    pub fn must_wait(&self) -> bool {
        self.changes.iter().any(|change| change.action == Verb::Wait)
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.changes.iter().flat_map(|change| &change.ops)
    }

    pub fn turns_auto_mode_off(&self) -> bool {
        self.ops().any(|op| matches!(op, Op::SetAutoMode(mode) if !mode.enabled))
    }

    /// Whether any of it is done better with the cluster's own API.
    pub fn concerns_nodes(&self) -> bool {
        self.ops().any(|op| {
            matches!(
                op,
                Op::Judge(_)
                    | Op::RemoveCanary
                    | Op::Roll(_)
                    | Op::AwaitActive(_)
                    | Op::AwaitNodes(..)
                    | Op::AwaitSuccessor(_)
                    | Op::AwaitNodeGroup(_)
                    | Op::AwaitCreation(_)
                    | Op::Drain(..)
            )
        })
    }
}

/// The key in [`Plan::targets`] of a group's canary. No group's name holds a dot.
pub fn canary_key(group: &str) -> String {
    format!("{group}.canary")
}
