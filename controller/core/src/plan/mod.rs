//! What `plan` prints and `apply` carries out: one list, so that the two cannot disagree.

mod impact;
mod op;
pub mod progress;
mod push;
mod safeguards;
pub mod show;
pub mod stored;
mod unreached;

use std::collections::{BTreeMap, BTreeSet};

pub use impact::Impact;
use nodeprep_manifest::{Digest, Manifest, Problem, store::Address, string_enum};
pub use op::{CanaryCheck, How, Managed, NewVersion, Op, Retag, Roll, SelfManaged};
pub use push::{ChannelPush, Growth, Payload, Push, Waves};
pub use safeguards::{Checks, NoWayBack};
use serde::Serialize;
use stored::Item;
pub use unreached::{Unreached, Why};

use crate::{
    authority,
    change::Irreversible,
    model::{Tags, TemplateRef, kubernetes::Right},
    world::Question,
};

/// The way from what AWS has to what the fleet file asks.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// What is worth knowing, but changes nothing.
    pub notes: Vec<Note>,
    /// How far each exported group in scope is from the file. `apply` changes none of that.
    pub exported: Vec<progress::Progress>,
    /// Who does not trust the successor of the cluster's CA, while there is one.
    pub ca_rotation: Option<authority::Report>,
    /// What keeps the plan from being carried out.
    pub problems: Vec<Problem>,
    /// Why `apply` would stop before its first write, although the plan is sound: it lacks the Kubernetes API.
    pub blocker: Option<String>,
    /// The groups that stay on a version or an update that `rollback` took them to.
    pub held: BTreeSet<String>,
    /// What it has no answer to, and why if that is known.
    pub questions: BTreeMap<Question, Option<String>>,
    /// What carrying it out will not prove.
    pub unproven: BTreeSet<String>,
    /// For each group whose template exists, the version that it is to use.
    pub targets: BTreeMap<String, Target>,
    /// Everything that the groups' user data refers to.
    pub stored: BTreeMap<Address, Item>,
    /// For each `live` group that follows the file: the whole manifest of the user data that it is to have.
    pub live: BTreeMap<String, Manifest>,
    /// The store's objects that others may overwrite, as it found them. It is carried out only if they are still so.
    pub read: BTreeMap<Address, Option<Digest>>,
    /// The running nodes that do not get what is asked.
    pub unreached: BTreeSet<Unreached>,
    /// What going back leaves on running nodes: after this plan, or by it if it goes back.
    pub irreversible: BTreeSet<GroupIrreversible>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GroupIrreversible {
    pub group: String,
    #[serde(flatten)]
    pub what: Irreversible,
}

/// A template version, and the newest one that the template is known to have.
#[derive(Debug, Clone)]
pub struct Target {
    pub template: TemplateRef,
    pub latest: i64,
}

string_enum! {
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
    pub impact: Impact,
    /// The Kubernetes rights without which it must not start.
    #[serde(skip)]
    pub needs: BTreeSet<Right>,
    #[serde(skip)]
    pub ops: Vec<Op>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Note {
    pub group: Option<String>,
    pub message: String,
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
            impact: Impact::default(),
            needs: BTreeSet::new(),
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

    pub fn count(&mut self, impact: Impact) {
        self.impact += impact;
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
    pub fn add(&mut self, group: Option<&str>, mut change: Change) {
        if !change.ops.is_empty() {
            change.group = group.map(Into::into);
            self.changes.push(change);
        }
    }

    /// Adds a change that comes before all others.
    pub fn add_first(&mut self, group: &str, mut change: Change) {
        change.group = Some(group.into());
        self.changes.insert(0, change);
    }

    pub fn creates_access_entry(&self, role: &str) -> bool {
        self.ops()
            .any(|op| matches!(op, Op::CreateAccessEntry(entry) if entry.principal == role))
    }

    pub fn note(&mut self, group: Option<&str>, message: impl Into<String>) {
        self.notes.push(Note {
            group: group.map(Into::into),
            message: message.into(),
        });
    }

    /// Whether AWS is in the middle of something, so that what follows is not known yet.
    pub fn must_wait(&self) -> bool {
        self.changes
            .iter()
            .any(|change| change.action == Verb::Wait)
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.changes.iter().flat_map(|change| &change.ops)
    }

    pub fn turns_auto_mode_off(&self) -> bool {
        self.ops()
            .any(|op| matches!(op, Op::SetAutoMode(mode) if !mode.enabled))
    }

    pub fn ask(&mut self, question: Question) {
        self.questions.entry(question).or_default();
    }

    /// Asks for each of `missing`, and returns whether there was none.
    pub fn ask_all(&mut self, missing: BTreeSet<Question>) -> bool {
        let is_complete = missing.is_empty();
        for question in missing {
            self.ask(question);
        }
        is_complete
    }

    /// Whether it is unfinished for lack of something from the store.
    pub fn awaits_store(&self) -> bool {
        self.questions.keys().any(Question::is_of_store)
    }

    /// Whether everything in scope is as the file has it.
    pub fn is_current(&self) -> bool {
        self.changes.is_empty()
            && self.held.is_empty()
            && self.unreached.is_empty()
            && self.are_exports_current()
            && !self.awaits_successor()
    }

    /// Names the exposed nodes of exported groups too. `apply` does not, since they are not in its scope.
    pub fn include_exported_nodes(&mut self) {
        for progress in &self.exported {
            self.unreached.extend(progress.exposed().iter().cloned());
        }
    }

    /// Whether a group of the file lacks the successor of the cluster's CA, or may.
    pub fn awaits_successor(&self) -> bool {
        self.ca_rotation
            .as_ref()
            .is_some_and(authority::Report::is_due)
    }

    /// Everything that it could not check, or will not.
    pub fn unchecked(&self) -> Vec<String> {
        let open = self.questions.iter().map(|(question, why)| match why {
            Some(why) => format!("{question}: {why}"),
            None => question.to_string(),
        });
        let of_exports = self.exported.iter().flat_map(|it| it.unchecked());
        open.chain(self.unproven.iter().cloned())
            .chain(of_exports)
            .chain(self.ca_rotation.iter().flat_map(|it| it.unchecked.clone()))
            .collect()
    }

    /// Whether every exported group in scope is known to be as the file has it.
    pub fn are_exports_current(&self) -> bool {
        self.exported.iter().all(progress::Progress::is_current)
    }

    pub fn of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Change> {
        self.changes
            .iter()
            .filter(move |change| change.group.as_deref() == Some(group))
    }

    pub fn totals(&self) -> Totals {
        let mut by_group: BTreeMap<_, Impact> = BTreeMap::new();
        let mut all = Impact::default();
        for change in &self.changes {
            *by_group.entry(&change.group).or_default() += change.impact;
            all += change.impact;
        }
        let nodes_replaced = by_group.values().map(|impact| impact.replaced()).sum();
        // Nodes of a new group that take the place of an old one's count as replaced, and not as added and removed.
        let with_successor = nodes_replaced - all.rolled;
        Totals {
            nodes_replaced,
            nodes_added: all.added - with_successor,
            nodes_removed: all.removed - with_successor,
            capacity_lost: (all.removed - all.added).max(0),
            estimated_seconds: all.time.as_secs(),
        }
    }
}

/// What a whole plan does to nodes. A canary's count only towards the time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub nodes_replaced: i32,
    pub nodes_added: i32,
    pub nodes_removed: i32,
    /// How many fewer nodes the cluster ends with.
    pub capacity_lost: i32,
    pub estimated_seconds: u64,
}

/// The key in [`Plan::targets`] of a group's canary. No group's name holds a dot.
pub fn canary_key(group: &str) -> String {
    format!("{group}.canary")
}
