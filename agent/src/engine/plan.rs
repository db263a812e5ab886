//! What one step has to do.

use nodeprep_manifest::layout::units;

use super::{
    action::{Action, Differences, Effect},
    actions::{Defer, Fail, Remove, Write},
    declaration::Resource,
};
use crate::{
    Failure,
    sys::{FileState, pending::Pending},
};

/// The actions that take a node from what a step observed to what the manifest asks.
#[derive(Default)]
pub struct Plan {
    /// What the step is about, in the user's terms. Empty if the manifest does not use the step.
    pub summary: String,
    /// The flags that kubelet gets, if this is its step.
    pub kubelet_flags: Vec<String>,
    /// Fetches what the decision lacks. The step is then observed again.
    pub(crate) inputs: Vec<Box<dyn Action>>,
    /// What to do, in order.
    pub(crate) actions: Vec<Box<dyn Action>>,
    /// What to do if a script's check among them fails.
    pub(crate) fallback: Vec<Box<dyn Action>>,
    /// The reloads and restarts among the actions.
    pub(crate) deferred: Vec<Defer>,
    /// What is provided once this many of the actions are done.
    pub(crate) milestone: Option<(usize, Resource)>,
    /// Whether the step found some of its work done already.
    pub(crate) in_place: bool,
    /// Whether the step can see the rest of its work only after these actions.
    pub(crate) partial: bool,
    /// What no action can put right under pods. A check fails with it, and a repair goes on to the other steps.
    pub(crate) unmet: Option<Failure>,
    /// See [`Self::differs`].
    pub(crate) differences: Differences,
}

impl Plan {
    pub(crate) fn about(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            ..Self::default()
        }
    }

    /// Whether the step has nothing to do and nothing to say.
    pub fn is_blank(&self) -> bool {
        self.summary.is_empty() && self.shown().next().is_none()
    }

    /// The actions that a person is shown.
    pub fn shown(&self) -> impl Iterator<Item = &(dyn Action + 'static)> {
        self.all()
            .filter(|action| action.effect() != Effect::Bookkeeping)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &(dyn Action + 'static)> {
        self.inputs.iter().chain(&self.actions).map(Box::as_ref)
    }

    pub(crate) fn push(&mut self, action: impl Action + 'static) {
        self.actions.push(Box::new(action));
    }

    /// Notes an item that is not as the manifest asks. A step that notes one must note them all, since the rest then
    /// count as proven. Anyone who may list Nodes reads `observed`.
    pub(crate) fn differs(&mut self, item: impl Into<String>, observed: impl Into<String>) {
        self.differences.insert(item.into(), observed.into());
    }

    /// Notes what no action can put right, and keeps the differences. Under pods a repair goes on to the other steps.
    /// Elsewhere the step fails, once it has seen all of its work.
    pub(crate) fn cannot_meet(&mut self, failure: Failure, is_serving: bool) {
        if !is_serving && !self.partial {
            self.push(Fail(failure.clone()));
        }
        self.unmet = Some(failure);
    }

    /// Adds the actions of `other`, and what it found in place.
    pub(crate) fn append(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.actions.extend(other.actions);
        self.deferred.extend(other.deferred);
        self.in_place |= other.in_place;
        self.partial |= other.partial;
        self.differences.extend(other.differences);
    }

    /// Lets the steps that need `resource` start once the actions so far are done.
    pub(crate) fn provide(&mut self, resource: Resource) {
        self.milestone = Some((self.actions.len(), resource));
    }

    /// Notes a reload or restart, once. It comes before the change that calls for it, in case the run is cut off.
    pub(crate) fn defer(&mut self, pending: Vec<Pending>, description: &str) {
        let action = Defer {
            pending,
            description: description.into(),
        };
        if !self.deferred.contains(&action) {
            self.deferred.push(action.clone());
            self.push(action);
        }
    }

    pub(crate) fn defer_reload(&mut self) {
        self.defer(vec![Pending::Reload], "reload systemd's units");
    }

    pub(crate) fn defer_containerd_restart(&mut self) {
        self.defer(
            Pending::restart_all(&[units::CONTAINERD]),
            "restart containerd if it is running",
        );
    }

    /// Makes a file hold `wanted`, or be gone if that is `None`. Says whether that takes an action.
    pub(crate) fn file_with_mode(
        &mut self,
        found: &FileState,
        wanted: Option<&[u8]>,
        mode: u32,
    ) -> bool {
        if found.matches(wanted, mode) {
            self.in_place |= found.exists();
            return false;
        }
        match wanted {
            Some(content) => self.push(Write {
                path: found.path.clone(),
                content: content.into(),
                mode,
            }),
            None => self.push(Remove(found.path.clone())),
        }
        true
    }

    /// The same for text that anyone may read.
    pub(crate) fn file(&mut self, found: &FileState, wanted: Option<&str>) -> bool {
        self.file_with_mode(found, wanted.map(str::as_bytes), 0o644)
    }

    /// The same for a unit or drop-in, which systemd has to read again.
    pub(crate) fn unit_file(&mut self, found: &FileState, wanted: Option<&str>) -> bool {
        if !found.matches(wanted.map(str::as_bytes), 0o644) {
            self.defer_reload();
        }
        self.file(found, wanted)
    }
}
