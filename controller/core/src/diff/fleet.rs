//! How two fleet files differ, and which groups an `apply` would roll. Nothing is looked up.

use std::collections::{BTreeMap, BTreeSet};

use nodeprep_manifest::{Manifest, Problem, string_enum};
use serde::Serialize;
use serde_json::Value;

use crate::{
    change::{
        Changed, Cost, Delta, Notice,
        difference::{Difference, Memo},
        exported,
        offline::{self, Files, Lookup, Verdict},
    },
    fleet::{Delivery, FOLLOWS_CLUSTER, Fleet, Group, KeySource, ManagedBy},
};

string_enum! {
    /// What `apply` does to a group.
    Effect {
        /// It makes it.
        Created = "created",
        /// It replaces every node.
        Rolled = "rolled",
        /// It sends an update to the running nodes.
        Live = "live",
        /// It replaces no node.
        InPlace = "in-place",
        /// Another tool launches it from now on.
        Moved = "moved",
        /// It deletes it, but only with `--prune`.
        Dropped = "dropped",
        /// It deletes what runs its nodes and keeps the template, but only with `--prune`.
        Deleted = "deleted",
    }
}

#[derive(Debug, Serialize)]
pub struct GroupChange {
    pub name: String,
    pub managed_by: ManagedBy,
    pub effect: Effect,
    /// Of a group that both files give to the same tool, if its release differs.
    pub cost: Option<Cost>,
    /// If not, the cost is the highest that it may have, and `unchecked` says why.
    pub certain: bool,
    /// What differs in the objects that its tool is given.
    pub exported: Vec<exported::Delta>,
    pub changes: Vec<Difference>,
    pub warnings: Vec<Notice>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// To the keys that are no group's.
    pub changes: Vec<Difference>,
    /// Those that differ.
    pub groups: Vec<GroupChange>,
    pub groups_rolled: Vec<String>,
    pub unchecked: BTreeSet<String>,
}

impl Comparison {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.groups.is_empty()
    }
}

/// With no `old`, all is new. `only` are the groups of `--group`.
pub fn fleets(old: Option<&Fleet>, new: &Fleet, only: &[String]) -> Result<Comparison, Problem> {
    let settings = Difference::between(
        "the fleet's settings",
        &old.map_or(Value::Null, top),
        &top(new),
    );
    let mut run = Run {
        files: Files::new(old.unwrap_or(new), new)?,
        has_other_settings: settings.is_some(),
        memo: Memo::default(),
        open: BTreeMap::new(),
        unchecked: BTreeSet::new(),
    };
    let before = by_name(old.map_or(&[], |old| &old.groups));
    let after = by_name(&new.groups);
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).copied().collect();
    let mut groups = Vec::new();
    for name in names {
        if only.is_empty() || only.contains(name) {
            groups.extend(run.group(before.get(name).copied(), after.get(name).copied()));
        }
    }

    let mut unchecked = run.unchecked;
    for (lookup, names) in run.open {
        let noun = if names.len() == 1 { "group" } else { "groups" };
        unchecked.insert(format!(
            "{}, which decides the cost for {noun} {}",
            lookup.question(),
            names.join(", ")
        ));
    }
    unchecked.insert(format!(
        "{}; `nodeprep plan` does that",
        outside(new).join(", ")
    ));
    let rolled = groups.iter().filter(|it| it.effect == Effect::Rolled);
    Ok(Comparison {
        changes: settings.into_iter().collect(),
        groups_rolled: rolled.map(|it| it.name.clone()).collect(),
        groups,
        unchecked,
    })
}

fn by_name(groups: &[Group]) -> BTreeMap<&String, &Group> {
    groups.iter().map(|group| (&group.name, group)).collect()
}

/// The keys that are no group's, with each trusted key by its id.
fn top(fleet: &Fleet) -> Value {
    let mut written = fleet.written.clone();
    if !fleet.trust.is_empty() {
        written["signing"]["trust"] = fleet.trust.iter().map(|key| key.id()).collect();
    }
    written
}

/// What can change for nodes although the file stays as it is.
fn outside(fleet: &Fleet) -> Vec<&'static str> {
    let any = |test: fn(&Group) -> bool| fleet.groups.iter().any(test);
    let mut outside = Vec::new();
    if matches!(fleet.signing_key, Some(KeySource::File(_))) && fleet.trust.len() != 1 {
        outside.push("the signing key");
    }
    if any(|group| group.delivery == Some(Delivery::Pulled)) {
        outside.push("the agent's binary");
    }
    if any(|group| group.compute.release.as_deref() == Some("latest")) {
        outside.push("EKS's latest release");
    }
    if any(|group| group.compute.kubernetes_version.as_deref() == Some(FOLLOWS_CLUSTER)) {
        outside.push("the cluster's Kubernetes version");
    }
    outside.push("what is on AWS");
    outside
}

/// What the comparisons of all groups share.
struct Run<'a> {
    files: Files<'a>,
    /// Whether the keys that are no group's differ.
    has_other_settings: bool,
    memo: Memo,
    /// The groups whose cost depends on each lookup.
    open: BTreeMap<Lookup, Vec<String>>,
    unchecked: BTreeSet<String>,
}

impl Run<'_> {
    /// `None` if the group stays as it is.
    fn group(&mut self, old: Option<&Group>, new: Option<&Group>) -> Option<GroupChange> {
        let (group, effect) = match (old, new) {
            (Some(old), Some(new)) if old.managed_by == new.managed_by => {
                return self.changed(old, new);
            }
            (Some(_), Some(new)) => (new, Effect::Moved),
            (None, Some(new)) => (new, Effect::Created),
            (old, None) => (old?, Effect::Dropped),
        };
        Some(GroupChange {
            name: group.name.clone(),
            managed_by: group.managed_by,
            effect,
            cost: None,
            certain: true,
            exported: Vec::new(),
            changes: new.map_or(Vec::new(), |new| self.differences(old, new)),
            warnings: Vec::new(),
        })
    }

    fn changed(&mut self, old: &Group, new: &Group) -> Option<GroupChange> {
        let is_as_written = old.written == new.written && old.manifest == new.manifest;
        let verdict = offline::verdict(&self.files, old, new);
        // What cannot be made is taken to differ only if the files do.
        let ships_the_same = match verdict.failure {
            None => verdict.cost.is_none(),
            Some(_) => !self.has_other_settings,
        };
        if is_as_written && ships_the_same {
            return None;
        }
        self.note_unchecked(&new.name, &verdict);
        let mut exported = Vec::new();
        for delta in &verdict.deltas {
            if let Delta::Exported(delta) = delta {
                exported.push(delta.clone());
            }
        }
        let effect = effect(&verdict);
        let mut warnings = Notice::of_sections(&old.manifest, &new.manifest);
        // New nodes run every script, so a roll that is certain leaves none out.
        let is_update = new.manifest.live.is_some() && old.manifest.base() == new.manifest.base();
        if is_update && (effect == Effect::Live || !verdict.open.is_empty()) {
            warnings.extend(Notice::of_update(&old.manifest, &new.manifest));
        }
        Some(GroupChange {
            name: new.name.clone(),
            managed_by: new.managed_by,
            effect,
            cost: verdict.cost,
            certain: verdict.open.is_empty() && verdict.failure.is_none(),
            exported,
            changes: self.differences(Some(old), new),
            warnings,
        })
    }

    fn note_unchecked(&mut self, name: &str, verdict: &Verdict) {
        for lookup in &verdict.open {
            self.open.entry(*lookup).or_default().push(name.into());
        }
        if let Some(problem) = &verdict.failure {
            self.unchecked.insert(format!(
                "what the nodes of group {name} get, which counts as changed: {}",
                problem.what
            ));
        }
        for delta in &verdict.deltas {
            if let Delta::Bounds(Changed { old, new }) = delta
                && new.max < old.max
            {
                self.unchecked.insert(format!(
                    "how many nodes group {name} has: any beyond {} are drained and terminated",
                    new.max
                ));
            }
        }
    }

    /// What the files say otherwise.
    fn differences(&mut self, old: Option<&Group>, new: &Group) -> Vec<Difference> {
        let written = old.map_or(&Value::Null, |old| &old.written);
        let settings = Difference::between("its settings", written, &new.written);
        let mut found: Vec<Difference> = settings.into_iter().collect();
        found.retain(|settings| !settings.fields.is_empty());
        let manifest = &new.manifest;
        let blank = Manifest {
            region: manifest.region.clone(),
            expires: manifest.expires.clone(),
            ..Manifest::new(&manifest.cluster, &manifest.group, manifest.os)
        };
        found.extend(
            self.memo
                .manifest(old.map_or(&blank, |old| &old.manifest), manifest),
        );
        found
    }
}

fn effect(verdict: &Verdict) -> Effect {
    let was_template = |delta: &Delta| matches!(delta, Delta::Kind(it) if !it.old.has_instances());
    if verdict.deltas.iter().any(was_template) {
        return Effect::Created;
    }
    match verdict.cost {
        None | Some(Cost::InPlace) => Effect::InPlace,
        Some(Cost::Live) => Effect::Live,
        Some(Cost::Roll | Cost::Replace) => Effect::Rolled,
        Some(Cost::Delete) => Effect::Deleted,
    }
}
